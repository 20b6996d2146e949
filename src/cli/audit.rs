//! `sentinel audit`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::Timestamp;
use sentinel_actors::json::{self, Object, RawValue};
use serde::Deserialize;

use super::api::Api;
use super::output::{print_json, text_at};
use super::progress::Progress;
use crate::terminal;

/// The CSV's columns, each with the paths in a record that may hold its value.
const COLUMNS: [(&str, &[&str]); 16] = [
    ("id", &["id"]),
    ("at", &["at"]),
    ("type", &["type"]),
    ("subject", &["data.call", "data.job", "data.grant", "data.file", "data.server", "data.name"]),
    ("status", &["data.status"]),
    ("principal", &["data.principal"]),
    ("name", &["data.name", "data.tool"]),
    ("decision", &["data.verdict.decision"]),
    ("rule", &["data.verdict.rule"]),
    ("reason", &["data.detail", "data.verdict.reason"]),
    ("by", &["data.by"]),
    ("note", &["data.note"]),
    ("arguments", &["data.args", "data.summary"]),
    ("result", &["data.result"]),
    ("hash", &["hash"]),
    ("data", &["data"]),
];

#[derive(clap::Subcommand)]
pub enum Action {
    /// List calls, newest first
    List(Filter),
    /// List changes of the config, grants and accepted tools, newest first
    Changes {
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Check that no record has been edited, removed or reordered, and print the heads of the chains
    Verify {
        /// Also compare with the heads that an earlier verify printed
        #[arg(long, value_name = "FILE")]
        heads: Option<PathBuf>,
    },
    /// Write every record to standard output
    Export {
        #[arg(long, value_enum, default_value_t = Format::Jsonl)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Such as EXECUTED, PENDING or BLOCKED
    #[arg(long)]
    status: Option<String>,
    /// ALLOW, APPROVAL_REQUIRED or BLOCK
    #[arg(long)]
    decision: Option<String>,
    /// Who made the call
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// A tool's name, in which * matches any text
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// What the MCP client calls itself
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// A session, as `approvals list` and the console show it
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// A time such as 2031-05-02T14:00:00Z, or an age such as 2h
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<String>,
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Jsonl,
    Csv,
}

pub fn parse_since(text: &str) -> Result<String> {
    let time = humantime::parse_duration(text).map(|age| Timestamp::now() - age).ok();
    let time = time.or_else(|| {
        [text, &format!("{text}T00:00:00Z")]
            .iter()
            .find_map(|text| humantime::parse_rfc3339_weak(text).ok())
            .map(Into::into)
    });
    time.map(|time| time.to_string()).context("use a time such as 2031-05-02T14:00:00Z, or an age such as 2h")
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    match action {
        Action::List(filter) => list(api, filter).await,
        Action::Changes { limit } => changes(api, limit).await,
        Action::Verify { heads } => verify(api, heads).await,
        Action::Export { format } => match export(api, format).await {
            // A closed pipe, as when the output goes to `head`, is not an error.
            Err(error)
                if error
                    .downcast_ref::<std::io::Error>()
                    .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
            {
                Ok(ExitCode::SUCCESS)
            }
            other => other,
        },
    }
}

async fn list(
    api: &Api,
    Filter { status, decision, principal, tool, client, session, since, limit }: Filter,
) -> Result<ExitCode> {
    let query = "query($status: String, $decision: String, $principal: String, $tool: String, $client: String, $session: String, $since: DateTime, $after: String, $limit: Int!) { \
        toolCalls(status: $status, decision: $decision, principal: $principal, toolName: $tool, client: $client, session: $session, since: $since, after: $after, limit: $limit) { next \
        calls { id createdAt principal client session door toolName status detail argsRedacted result reviewer grantId approvalNote decision { decision reason policyCitations } } } }";
    let filter = Object::new()
        .with("status", &status)
        .with("decision", &decision)
        .with("principal", &principal)
        .with("tool", &tool)
        .with("client", &client)
        .with("session", &session)
        .with("since", &since);
    let (mut calls, mut after) = (Vec::<json::Raw>::new(), None::<String>);
    while calls.len() < limit {
        let page = api
            .ask(query, filter.clone().with("after", &after).with("limit", &(limit - calls.len()).min(1000)))
            .await?;
        let page = Object::open_or_empty(Some(&page));
        calls.extend(page.read::<Vec<_>>("calls").unwrap_or_default());
        after = page.read("next");
        if after.is_none() {
            break;
        }
    }
    let columns = [
        ("ID", "id"),
        ("AT", "createdAt"),
        ("WHO", "principal"),
        ("TOOL", "toolName"),
        ("STATUS", "status"),
        ("ARGUMENTS", "argsRedacted"),
    ];
    api.print_table(&json::raw(&calls), &columns, "No such calls.");
    if after.is_some() {
        say_there_is_more(limit);
    }
    Ok(ExitCode::SUCCESS)
}

/// It goes to standard error, so that a program still reads only the list.
fn say_there_is_more(limit: usize) {
    eprintln!("These are the newest {limit}. There are more in history; raise --limit to see them.");
}

async fn changes(api: &Api, limit: usize) -> Result<ExitCode> {
    let query = "query($after: String) { changes(after: $after, limit: 100) { id createdAt kind by summary details } }";
    let mut all = Vec::<json::Raw>::new();
    while all.len() <= limit {
        let after = all.last().map(|last| text_at(&Object::open_or_empty(Some(last)), "id"));
        let page: Vec<_> = json::read(&api.ask(query, Object::new().with("after", &after)).await?).unwrap_or_default();
        if page.is_empty() {
            break;
        }
        all.extend(page);
    }
    let shown = &all[..limit.min(all.len())];
    match shown {
        _ if api.wants_json => print_json(&json::raw(&shown)),
        [] => terminal::print("No changes are recorded."),
        _ => shown.iter().for_each(|change| print_change(&Object::open_or_empty(Some(change)))),
    }
    if all.len() > limit {
        say_there_is_more(limit);
    }
    Ok(ExitCode::SUCCESS)
}

fn print_change(change: &Object) {
    let by = change.read::<String>("by").map(|name| format!(" (by {name})")).unwrap_or_default();
    terminal::print(&terminal::visible(&format!(
        "{}  {}{by}",
        text_at(change, "createdAt"),
        text_at(change, "summary")
    )));
    for line in change.read::<Vec<String>>("details").unwrap_or_default() {
        terminal::print(&format!("    {}", terminal::visible(&line)));
    }
}

async fn heads(api: &Api) -> Result<Vec<String>> {
    Ok(json::read(&api.ask("{ auditHeads }", Object::new()).await?).unwrap_or_default())
}

/// Parses the node id and sequence number at the start of a record id or a chain head.
fn chain_position(id: &str) -> Vec<u64> {
    id.split(':').take(2).filter_map(|part| part.parse().ok()).collect()
}

async fn record_count(api: &Api) -> Result<f64> {
    Ok(json::read(&api.ask("{ auditRecordCount }", Object::new()).await?).unwrap_or_default())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VerifyPage {
    chained: f64,
    indexed: f64,
    fault: Option<String>,
    pruned_heads: Vec<String>,
    next: Option<String>,
}

/// Reads the chain heads from the saved output of an earlier `audit verify`, in text or JSON form.
fn read_saved_heads(path: &PathBuf) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let heads: Vec<String> = match serde_json::from_str::<Object>(&text) {
        Ok(report) => report.read("heads").unwrap_or_default(),
        Err(_) => text
            .lines()
            .map(|line| line.trim_start_matches('\u{feff}').trim())
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect(),
    };
    anyhow::ensure!(
        !heads.is_empty(),
        "{} holds no heads; make it with `sentinel audit verify > FILE`",
        path.display()
    );
    Ok(heads.join("\n"))
}

async fn verify(api: &Api, saved: Option<PathBuf>) -> Result<ExitCode> {
    let query = "query($after: String, $heads: String) { verifyAudit(after: $after, heads: $heads) { chained indexed fault prunedHeads next } }";
    // The heads are read first, so that everything up to them has been checked when they are printed.
    let heads = heads(api).await?;
    let (mut saved, total, mut progress) =
        (saved.as_ref().map(read_saved_heads).transpose()?, record_count(api).await?, Progress::start());
    let (mut after, mut chained, mut indexed, mut pruned) = (None, 0.0, 0.0, Vec::new());
    let fault = loop {
        let page: VerifyPage = serde_json::from_str(
            api.ask(query, Object::new().with("after", &after).with("heads", &saved.take())).await?.get(),
        )?;
        (after, chained, indexed) = (page.next, chained + page.chained, indexed + page.indexed);
        pruned.extend(page.pruned_heads);
        if after.is_none() {
            break page.fault;
        }
        progress.show(format_args!(
            "Verifying {total} records: {:.0}%",
            ((chained + indexed) * 50.0 / total.max(1.0)).min(99.0)
        ));
    };
    drop(progress);
    if api.wants_json {
        let heads = if fault.is_none() { heads } else { Vec::new() };
        print_json(&json::raw(
            &serde_json::json!({"ok": fault.is_none(), "records": chained as u64, "fault": fault, "heads": heads, "prunedHeads": pruned}),
        ));
    } else if let Some(fault) = &fault {
        terminal::print(&format!("FAILED: {}", terminal::visible(fault)));
    } else {
        terminal::print(&format!(
            "# ok: {chained} records verified. Keep these heads elsewhere, for `sentinel audit verify --heads FILE`."
        ));
        pruned.iter().for_each(|head| terminal::print(&format!("# not compared, because it has been pruned: {head}")));
        heads.iter().for_each(|head| terminal::print(head));
    }
    Ok(if fault.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Escapes a CSV cell. Text that a spreadsheet would treat as a formula gets a leading apostrophe.
fn csv_cell(text: &str) -> String {
    let shown = terminal::visible(text);
    if shown.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{shown}")
    } else {
        shown
    }
}

fn csv_lines(rows: impl Iterator<Item = [String; COLUMNS.len()]>) -> Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| csv.write_record(row))?;
    Ok(csv.into_inner()?)
}

fn row(record: &RawValue) -> [String; COLUMNS.len()] {
    let record = Object::open_or_empty(Some(record));
    let data = record.child("data");
    let text =
        |path: &&str| path.strip_prefix("data.").map_or_else(|| text_at(&record, path), |path| text_at(&data, path));
    COLUMNS.map(|(_, paths)| csv_cell(&paths.iter().map(text).find(|text| !text.is_empty()).unwrap_or_default()))
}

async fn export(api: &Api, format: Format) -> Result<ExitCode> {
    let (total, mut progress, mut out) =
        (record_count(api).await?, Progress::start(), BufWriter::with_capacity(1 << 16, std::io::stdout()));
    let (mut after, mut written) = (None::<String>, 0);
    // On a busy server no page is ever empty, so the export stops once it reaches the last head as of now.
    let end = heads(api).await?.last().map(|head| chain_position(head));
    if matches!(format, Format::Csv) {
        out.write_all(&csv_lines([COLUMNS.map(|(name, _)| name.into())].into_iter())?)?;
    }
    loop {
        let page = api
            .ask("query($after: String) { auditRecords(after: $after) }", Object::new().with("after", &after))
            .await?;
        let records: Vec<&RawValue> = serde_json::from_str(page.get())?;
        let Some(last) = records.last() else { break };
        progress.clear();
        match format {
            Format::Jsonl => records
                .iter()
                .try_for_each(|record| writeln!(out, "{}", terminal::visible(&record.get().replace('\t', " "))))?,
            Format::Csv => out.write_all(&csv_lines(records.iter().map(|record| row(record)))?)?,
        }
        (after, written) = (Some(text_at(&Object::open_or_empty(Some(last)), "id")), written + records.len());
        progress.show(format_args!("Exported {written} of {total} records"));
        if after.as_deref().map(chain_position) >= end {
            break;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
