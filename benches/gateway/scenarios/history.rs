//! Measures a ledger with a long history: the latency of the console's pages, and the cost of the commands that read
//! the whole history.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Target;
use crate::api::Api;
use crate::process::{Process, peak_memory};
use crate::report::megabytes;
use crate::workload::Workload;
use crate::{echo, load, report, sentinel};

pub const NAME: &str = "history";

const ADMIN_KEY: &str = "the-admin-key-of-the-benchmark";
const CALLERS: u16 = 64;
/// The number of held calls, which is as many as the console lists. They are the oldest calls, so a search reaches them
/// last.
const HELD_CALLS: usize = 200;
const REPEATS: usize = 21;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

const RULES: &str = r#"
[[policy.rules]]
tool = "bench.echo"
when = "args.message.startsWith('held ')"
decision = "APPROVAL_REQUIRED"

[[policy.rules]]
tool = "bench.echo"
when = "size(args.message) < 1000"
decision = "ALLOW"
"#;
/// A rule that changes one decision in a hundred when it is placed before [`RULES`].
const STRICTER: &str = r#"
[[policy.rules]]
tool = "bench.echo"
when = "has(args.message) && args.message.contains('00 of the run')"
decision = "BLOCK"
"#;

/// The query that each page sends when it opens. `CALL` stands for [`CALL`], and `OLDEST` for the id of the oldest
/// call.
const PAGES: [(&str, &str); 10] = [
    ("pendingApprovals", "pendingApprovals { CALL }"),
    (
        "approvals",
        r#"pendingApprovals(limit: 200) { CALL } toolCalls(decision: "APPROVAL_REQUIRED", limit: 30) { calls { CALL } }"#,
    ),
    ("activity", "toolCalls(limit: 50) { next calls { CALL } } decisionCounts { at allowed held blocked }"),
    ("activity, by status", r#"toolCalls(status: "PENDING", limit: 50) { next calls { CALL } }"#),
    ("activity, a search that finds nothing", r#"toolCalls(toolName: "*absent*", limit: 50) { next calls { CALL } }"#),
    ("the oldest call", "toolCall(id: OLDEST) { CALL args result timeline { at status by note detail late } }"),
    ("servers", "mcpServers { name baseUrl state toolCount restarts stderrTail } toolChanges { serverName diff }"),
    ("polls", "polls(limit: 50) { id createdAt status principal server tool until pollCount }"),
    ("runs", "agentRuns(limit: 50) { id createdAt orchestrator principal status task stepCount }"),
    ("policy", "policyRules { number label serverName covers when decision risk reason hits warning }"),
];
const CALL: &str = "id toolName principal door status argsRedacted createdAt decision { risk }";

pub async fn run(calls: usize) -> Result<()> {
    let (_upstream, upstream) = echo::start_http()?;
    // The system's temporary folder may be in memory, which would make the ledger look faster than it is.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let home = folder.path();
    fs::write(home.join("sentinel.toml"), format!("[servers.bench]\n{}\n{RULES}", echo::http_config(upstream)))?;
    fs::write(home.join("candidate.toml"), format!("{STRICTER}{RULES}"))?;
    let (oldest, calls) = fill(home, calls).await?;

    let (server, address) = serve(home)?;
    let (mut api, mut pages) = (Api::connect(address).await?.with_key(ADMIN_KEY), Vec::new());
    for (page, fields) in PAGES {
        let query = format!("{{ {} }}", fields.replace("CALL", CALL).replace("OLDEST", &oldest.to_string()));
        pages.push(time_page(&mut api, page, &query).await?);
    }
    drop((api, server));
    let commands = [
        ("audit verify", "# ok"),
        ("audit export", r#"{"id":"#),
        ("audit export --format csv", "id,at,"),
        ("policy replay candidate.toml", &format!("{calls} calls replayed")),
    ];
    let commands: Vec<_> =
        commands.iter().map(|(args, expected)| time_command(home, args, expected)).collect::<Result<_>>()?;

    let size = fs::metadata(home.join("sentinel/sentinel.db"))?.len();
    println!("{calls} calls, in a database of {}\n", megabytes(Some(size)));
    report::print_table(["page", "first", "median", "slowest"], pages);
    report::print_table(["command", "time", "its peak memory", "server before", "server's peak"], commands);
    Ok(())
}

fn program(home: &Path) -> Command {
    let mut command = Command::new(sentinel::binary());
    command.current_dir(home).env_clear().env("HOME", home).env("XDG_DATA_HOME", home);
    command.env("SENTINEL_ADMIN_KEY", ADMIN_KEY);
    command
}

fn serve(home: &Path) -> Result<(Process, SocketAddr)> {
    Process::listening(program(home).args(["serve", "--port", "0"]).stdout(Stdio::null()))
}

/// Fills the ledger. Returns the id of the oldest call and the number of calls made, which is slightly over `wanted`.
async fn fill(home: &Path, wanted: usize) -> Result<(Value, usize)> {
    let (gateway, address) = serve(home)?;
    let (mut api, mut held) = (Api::connect(address).await?.with_key(ADMIN_KEY), Vec::new());
    for number in 0..HELD_CALLS {
        let call = format!(r#"proposeToolCall(tool: "{}", args: {{message: "held {number}"}})"#, sentinel::TOOL);
        let mut decision =
            api.ask(&format!("mutation {{ it: {call} {{ toolCallId finalStatus }} }}"), json!({})).await?;
        ensure!(decision["finalStatus"] == "PENDING", "{decision}");
        held.push(decision["toolCallId"].take());
    }
    let workload = Workload::Mcp { tool: sentinel::MCP_TOOL };
    let target = Target::new(address, workload, Some(gateway), Vec::new());
    let (mut made, mut seconds) = (HELD_CALLS, 0.1);
    while made < wanted {
        let sample = load::run(&target, CALLERS, Duration::from_secs_f64(seconds)).await?;
        made += sample.calls();
        seconds = (wanted.saturating_sub(made) as f64 / sample.calls_per_second()).min(10.0);
        eprintln!("{made} of {wanted} calls");
    }
    Ok((held.swap_remove(0), made))
}

async fn time_page(api: &mut Api, page: &str, query: &str) -> Result<[String; 4]> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        api.ask(query, json!({})).await?;
        times.push(began.elapsed());
    }
    let first = times[0];
    times.sort_unstable();
    let shown = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
    Ok([page.into(), shown(first), shown(times[REPEATS / 2]), shown(times[REPEATS - 1])])
}

/// Times a command against a fresh server, so that the server's peak memory is due to this command alone. A line of the
/// output must start with `expected`.
fn time_command(home: &Path, args: &str, expected: &str) -> Result<[String; 5]> {
    let (server, address) = serve(home)?;
    let resident = || server.usage().map(|usage| usage.memory);
    let (before, began) = (resident(), Instant::now());
    let url = format!("http://{address}");
    let mut child = program(home).args(args.split(' ')).args(["--url", &url]).stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(child.stdout.take().context("it has no output")?);
    let (mut peak, mut server_peak) = (None, before);
    let has_expected = thread::scope(|scope| {
        let reader = scope
            .spawn(|| output.lines().try_fold(false, |seen, line| io::Result::Ok(seen | line?.starts_with(expected))));
        while !reader.is_finished() {
            (peak, server_peak) = (peak.max(peak_memory(child.id())), server_peak.max(resident()));
            thread::sleep(SAMPLE_INTERVAL);
        }
        matches!(reader.join(), Ok(Ok(true)))
    });
    ensure!(child.wait()?.success() && has_expected, "`sentinel {args}` failed, or did not print {expected:?}");
    let time = format!("{:.1} s", began.elapsed().as_secs_f64());
    Ok([args.into(), time, megabytes(peak), megabytes(before), megabytes(server_peak)])
}
