//! The table of results, in Markdown.

use std::time::Duration;

const HEADINGS: [&str; 8] =
    ["scenario", "calls/s", "share of nginx", "p50", "p99", "CPU per call", "memory", "one caller's p50"];

pub struct Round {
    pub calls_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub cpu_per_call: Option<Duration>,
    pub memory: Option<u64>,
    pub p50_alone: Duration,
}

pub struct Row {
    pub name: String,
    pub rounds: Vec<Round>,
}

impl Row {
    fn cells(&self, nginx: Option<f64>) -> [String; HEADINGS.len()] {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        [
            self.name.clone(),
            self.format_median("", |round| Some(round.calls_per_second)),
            self.calls_per_second().zip(nginx).map(|(own, nginx)| format!("{:.2}", own / nginx)).unwrap_or_default(),
            self.format_median(" µs", |round| Some(micros(round.p50))),
            self.format_median(" µs", |round| Some(micros(round.p99))),
            self.format_median(" µs", |round| round.cpu_per_call.map(micros)),
            self.format_median(" MB", |round| round.memory.map(|bytes| bytes as f64 / 1e6)),
            self.format_median(" µs", |round| Some(micros(round.p50_alone))),
        ]
    }

    fn calls_per_second(&self) -> Option<f64> {
        self.median(|round| Some(round.calls_per_second))
    }

    /// Formats the median with its unit, or returns an empty string if nothing was measured.
    fn format_median(&self, unit: &str, figure: impl Fn(&Round) -> Option<f64>) -> String {
        self.median(figure).map(|median| format!("{median:.0}{unit}")).unwrap_or_default()
    }

    fn median(&self, figure: impl Fn(&Round) -> Option<f64>) -> Option<f64> {
        let mut figures: Vec<_> = self.rounds.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        let last = figures.len().checked_sub(1)?;
        Some(figures[last / 2].midpoint(figures[last.div_ceil(2)]))
    }
}

/// Formats a size in MB, or returns an empty string if nothing was measured.
pub fn megabytes(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!("{:.1} MB", bytes as f64 / 1e6)).unwrap_or_default()
}

pub fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

pub fn print(rows: &[&Row]) {
    let nginx = rows.iter().find(|row| row.name == "nginx").and_then(|row| row.calls_per_second());
    print_table(HEADINGS, rows.iter().map(|row| row.cells(nginx)));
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
