//! What Docker's MCP gateway needs said in plainer words.

use std::path::Path;

use crate::util::process::Program;

/// The Docker CLI takes the unknown plugin's name, or else its flags, for its own.
const PLUGIN_IS_MISSING: [&str; 3] = ["is not a docker command", "unknown command: docker mcp", "'docker --help'"];

pub(in crate::gateway) fn diagnose(program: &Program, stderr: &str) -> Option<&'static str> {
    let is_gateway = Path::new(&program.command).ends_with("docker") && program.args.iter().any(|word| word == "mcp");
    let lacks_plugin = PLUGIN_IS_MISSING.iter().any(|sign| stderr.contains(sign));
    (is_gateway && lacks_plugin).then_some(
        "Docker is installed, but its `docker mcp` plugin is not. Turn on the MCP Toolkit in Docker Desktop, or put the docker-mcp program in ~/.docker/cli-plugins",
    )
}
