//! The table of results, in Markdown.

use std::time::Duration;

const HEADINGS: [&str; 7] = ["scenario", "calls/s", "p50", "p99", "CPU per call", "memory", "one caller's p50"];

pub struct Round {
    pub calls_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub cpu_per_call: Option<Duration>,
    pub memory: Option<u64>,
    pub p50_alone: Duration,
}

pub struct Row {
    pub name: &'static str,
    pub rounds: Vec<Round>,
}

impl Row {
    fn cells(&self) -> [String; HEADINGS.len()] {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        [
            self.name.into(),
            self.median("", |round| Some(round.calls_per_second)),
            self.median(" µs", |round| Some(micros(round.p50))),
            self.median(" µs", |round| Some(micros(round.p99))),
            self.median(" µs", |round| round.cpu_per_call.map(micros)),
            self.median(" MB", |round| round.memory.map(|bytes| bytes as f64 / 1e6)),
            self.median(" µs", |round| Some(micros(round.p50_alone))),
        ]
    }

    /// Empty where nothing was measured.
    fn median(&self, unit: &str, figure: impl Fn(&Round) -> Option<f64>) -> String {
        let mut figures: Vec<_> = self.rounds.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        let Some(last) = figures.len().checked_sub(1) else { return String::new() };
        format!("{:.0}{unit}", figures[last / 2].midpoint(figures[last.div_ceil(2)]))
    }
}

pub fn print<'a>(rows: impl Iterator<Item = &'a Row>) {
    print_table(HEADINGS, rows.map(Row::cells));
}

pub fn print_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut lines = vec![headings.map(String::from), headings.map(|_| "---".into())];
    lines.extend(rows);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default();
    for line in &lines {
        let cells = line.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    println!();
}
