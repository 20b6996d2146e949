//! Server discovery through `--mcp-config` and `--harness`, for compatibility with mcp-sentinel.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;

use crate::config::import::{self, Entry};
use crate::config::variable;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OUTPUT_BYTES: u64 = 4 * 1024 * 1024;

#[derive(clap::Args)]
pub struct Options {
    /// Also take the servers of this file
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    /// Also take the servers that this agent program reports [default: custom with --mcp-config, else none]
    #[arg(long)]
    harness: Option<Harness>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Harness {
    Codex,
    Opencode,
    Custom,
    None,
}

/// Returns the servers that these flags select. They are read only once, at start-up.
pub async fn servers(Options { mcp_config, harness }: Options) -> Result<Vec<Entry>> {
    let here = std::env::current_dir()?;
    match (harness, mcp_config) {
        (None | Some(Harness::Custom), Some(file)) => Ok(import::read(&file, &[], None)?.entries),
        (Some(Harness::Custom), None) => bail!("--harness custom needs --mcp-config FILE"),
        (None | Some(Harness::None), _) => Ok(Vec::new()),
        (Some(Harness::Opencode), _) => import::entries(
            &here.join("opencode.json"),
            run_for_json(Path::new("opencode"), &["debug", "config"]).await?,
        ),
        (Some(Harness::Codex), _) => {
            let listed = run_for_json(&codex(), &["mcp", "list", "--json"]).await?;
            let entry = |server: &Value| {
                let mut entry = server["transport"].as_object()?.clone();
                let outer_keys =
                    ["enabled", "enabled_tools", "disabled_tools", "startup_timeout_sec", "tool_timeout_sec"];
                entry.extend(outer_keys.map(|key| (key.to_owned(), server[key].clone())));
                Some((server["name"].as_str()?.to_owned(), entry.into()))
            };
            let servers: Map<_, _> = listed
                .as_array()
                .context("`codex mcp list --json` did not print a list")?
                .iter()
                .filter_map(entry)
                .collect();
            import::entries(&here.join("codex"), json!({"mcp_servers": servers}))
        }
    }
}

fn codex() -> PathBuf {
    let on_path = std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect::<Vec<_>>();
    let fallbacks = ["/opt/homebrew/bin".into(), "/usr/local/bin".into()]
        .into_iter()
        .chain(std::env::home_dir().map(|home| home.join(".codex/bin")));
    let found =
        || on_path.into_iter().chain(fallbacks).map(|folder| folder.join("codex")).find(|program| program.is_file());
    ["CODEX_BIN", "CODEX_CLI_PATH"]
        .into_iter()
        .find_map(variable)
        .map(PathBuf::from)
        .or_else(found)
        .unwrap_or_else(|| "codex".into())
}

async fn run_for_json(program: &Path, args: &[&str]) -> Result<Value> {
    let run = async {
        let mut command = tokio::process::Command::new(program);
        let mut child = command
            .args(args)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let mut output = Vec::new();
        child.stdout.take().context("it has no output")?.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output).await?;
        ensure!(output.len() as u64 <= MAX_OUTPUT_BYTES, "it printed more than {MAX_OUTPUT_BYTES} bytes");
        let status = child.wait().await?;
        ensure!(status.success(), "it ended with {status}");
        serde_json::from_slice(&output).map_err(|error| anyhow!("its output is not JSON, at line {}", error.line()))
    };
    let reported =
        tokio::time::timeout(TIMEOUT, run).await.unwrap_or_else(|_| Err(anyhow!("it took more than {TIMEOUT:?}")));
    reported.with_context(|| format!("cannot get the servers from `{} {}`", program.display(), args.join(" ")))
}
