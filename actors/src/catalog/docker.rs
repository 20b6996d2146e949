//! Docker's MCP gateway has management tools that start servers and run other tools by name, which no rule would see.

use super::Selection;

#[rustfmt::skip]
const MANAGEMENT_TOOLS: &[&str] = &[
    "code-mode", "find-tools", "mcp-activate-profile", "mcp-add", "mcp-catalog", "mcp-config-set", "mcp-create-profile",
    "mcp-exec", "mcp-find", "mcp-registry-import", "mcp-remove", "mcp-session-name",
];

/// Whether a command line starts the gateway, directly or through a shell.
pub(crate) fn is_gateway<'a>(command: impl IntoIterator<Item = &'a String>) -> bool {
    let words: Vec<_> = command.into_iter().flat_map(|part| part.split_whitespace()).collect();
    words.windows(3).any(|three| three[0].ends_with("mcp") && three[1..] == ["gateway", "run"])
}

/// Recognizes a gateway that is reached by URL, or through a script.
pub(super) fn is_gateway_listing(has_tool: impl Fn(&str) -> bool) -> bool {
    has_tool("mcp-exec") && has_tool("mcp-add")
}

pub(super) fn is_withheld(tool: &str, selection: &Selection) -> bool {
    // The tool `code-mode` makes further tools, whose names start with its own.
    let tool = if tool.starts_with("code-mode-") && !selection.names(tool) { "code-mode" } else { tool };
    MANAGEMENT_TOOLS.contains(&tool) && !selection.names(tool)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_gateway_however_it_is_started() {
        let is = |words: &[&str]| is_gateway(&words.iter().map(ToString::to_string).collect::<Vec<_>>());
        assert!(is(&["docker", "mcp", "gateway", "run", "--profile", "a"]));
        assert!(is(&["/opt/docker-mcp", "gateway", "run"]));
        assert!(is(&["sh", "-c", "exec docker mcp gateway run"]));
        assert!(!is(&["docker", "run", "mcp/fetch"]));
    }
}
