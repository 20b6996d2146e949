//! Explains a confusing startup error of Docker's MCP gateway.

use std::path::Path;

use crate::util::process::Program;

/// What the Docker CLI prints without the plugin, when it parses the plugin's name or flags as its own.
const MISSING_PLUGIN_MESSAGES: [&str; 3] =
    ["is not a docker command", "unknown command: docker mcp", "'docker --help'"];

pub(in crate::gateway) fn diagnose(program: &Program, stderr: &str) -> Option<&'static str> {
    let is_gateway = Path::new(&program.command).ends_with("docker") && program.args.iter().any(|word| word == "mcp");
    let lacks_plugin = MISSING_PLUGIN_MESSAGES.iter().any(|message| stderr.contains(message));
    (is_gateway && lacks_plugin).then_some(
        "Docker is installed, but its `docker mcp` plugin is not. Turn on the MCP Toolkit in Docker Desktop, or put the docker-mcp program in ~/.docker/cli-plugins",
    )
}
