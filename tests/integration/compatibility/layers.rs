//! An import means what its client means, with every layer of that client's settings.

use super::*;

/// Writes the files. In each, `SERVER` stands for a server's entry and `PROJECT` for the project's folder.
fn write(home: &Home, files: &[(&str, &str)]) {
    let args = home.listing("s", &["read", "write", "write.all"].map(tool));
    for (path, text) in files {
        let server = match () {
            () if path.ends_with(".toml") => format!("{{ command = 'sh', args = {args} }}"),
            () if path.contains("opencode") => {
                json!({"type": "local", "command": ["sh", args[0], args[1]]}).to_string()
            }
            () => json!({"command": "sh", "args": args}).to_string(),
        };
        home.write(path, &text.replace("SERVER", &server).replace("PROJECT", &home.path().join("p").to_string_lossy()));
    }
}

fn tools(sentinel: &Sentinel) -> String {
    let names = column(&data(sentinel.admin("{ tools(all: true) { name } }", json!({}))), "name");
    names
        .into_iter()
        .filter(|name| !["mcp_sentinel", "fs.", "agent."].iter().any(|prefix| name.starts_with(prefix)))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Checks which tools come of the first file, through `import` and through `init`, for a config in the project `p`.
#[track_caller]
fn assert_tools(files: &[(&str, &str)], expected: &str) {
    let home = Home::new();
    write(&home, files);
    let config = home.write("p/sentinel.toml", &format!("import = ['../{}']\n[policy]\ndefault = 'ALLOW'", files[0].0));
    let home = home.env("SENTINEL_CONFIG", &config);
    let sentinel = home.serve();
    assert_eq!(tools(&sentinel), expected, "import of {files:?}");
    for tool in ["up.write", "off.read"].into_iter().filter(|tool| !expected.split(' ').any(|name| name == *tool)) {
        assert_eq!(sentinel.propose(tool, json!({}))["finalStatus"], "BLOCKED", "{tool} of {files:?}");
    }
    sentinel.terminate();
    std::fs::remove_file(config).unwrap();
    assert!(home.run(&["init", files[0].0]).status.success());
    assert_eq!(tools(&home.serve()), expected, "init from {files:?}");
}

const BOTH: &str = r#"{"mcpServers": {"up": SERVER, "off": SERVER}}"#;
const ALL_OF_UP: &str = "up.read up.write up.write.all";

#[test]
fn claude_code() {
    let project = ("p/.mcp.json", BOTH);
    let local = r#"{"disabledMcpjsonServers": ["off"], "permissions": {"deny": ["mcp__up__write", "Bash(rm *)"]}}"#;
    assert_tools(&[project, ("p/.claude/settings.local.json", local)], "up.read up.write.all");
    assert_tools(
        &[project, (".claude/settings.json", r#"{"permissions": {"deny": ["mcp__off", "mcp__up__write_all"]}}"#)],
        "up.read up.write",
    );
    let user =
        r#"{"projects": {"PROJECT": {"disabledMcpServers": ["off"]}, "/elsewhere": {"disabledMcpServers": ["up"]}}}"#;
    assert_tools(&[project, (".claude.json", user)], ALL_OF_UP);
    assert_tools(
        &[
            project,
            (
                "p/.claude/settings.json",
                r#"{"allowedMcpServers": [{"serverName": "up"}], "permissions": {"deny": ["mcp__*__w*"]}}"#,
            ),
        ],
        "up.read",
    );
    let own = r#"{"mcpServers": {"off": SERVER}, "projects": {"PROJECT": {"mcpServers": {"up": SERVER}, "disabledMcpServers": ["off"]}}}"#;
    assert_tools(&[(".claude.json", own)], ALL_OF_UP);
    let below = ("p/.claude/settings.json", r#"{"disabledMcpjsonServers": ["off"]}"#);
    assert_tools(&[(".mcp.json", BOTH), below, (".claude.json", r#"{"history": ["cut \ud83d"]}"#)], ALL_OF_UP);
}

#[test]
fn gemini_cli() {
    let states = (".gemini/mcp-server-enablement.json", r#"{"Off": {"enabled": false}, "up": {"enabled": true}}"#);
    let settings =
        r#"{"mcpServers": {"up": SERVER, "off": SERVER}, "tools": {"exclude": ["write", "run_shell_command(rm)"]}}"#;
    assert_tools(&[("p/.gemini/settings.json", settings), states], "up.read up.write.all");
    let project = r#"{"mcp": {"excluded": ["off"]}, "tools": {"exclude": ["mcp_up_write*"]}}"#;
    assert_tools(&[(".gemini/settings.json", BOTH), ("p/.gemini/settings.json", project)], "up.read");
}

#[test]
fn opencode() {
    let with = |rules: &str| format!(r#"{{"mcp": {{"up": SERVER, "off": SERVER}}, "permission": {rules}}}"#);
    assert_tools(
        &[("p/opencode.json", &with(r#"{"up_write": "deny", "off*": "deny", "up_read": "ask"}"#))],
        "up.read up.write.all",
    );
    assert_tools(&[("p/opencode.json", &with(r#"{"off_read": "allow", "*": "deny", "up_r*": "allow"}"#))], "up.read");
    let (user, project) = (
        with(r#"{"up_write*": "deny"}"#),
        r#"{"mcp": {"off": {"enabled": false}}, "permission": {"up_write": "allow"}}"#,
    );
    assert_tools(
        &[
            ("p/opencode.json", &project.replace(r#""mcp": {"#, r#""mcp": {"up": {"enabled": true}, "#)),
            ("config/opencode/opencode.json", &user),
        ],
        "up.read up.write",
    );
    let (all_allowed, denying) = (with(r#"{"*": "allow"}"#), r#"{"permission": {"*": "ask", "off*": "deny"}}"#);
    assert_tools(&[("p/opencode.json", &all_allowed), (".opencode/opencode.json", denying)], ALL_OF_UP);
    let of_agent =
        with(r#"{"up*": "deny"}, "agent": {"build": {"tools": {"up*": true}, "permission": {"off*": "deny"}}}"#);
    assert_tools(&[("p/opencode.json", &of_agent)], ALL_OF_UP);
    // A project that is not imported can only take away.
    assert_tools(&[("config/opencode/opencode.json", &user), ("p/opencode.json", project)], "up.read");
}

#[test]
fn codex_cursor_and_roo() {
    let of_roo = "config/Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json";
    assert_tools(&[(of_roo, BOTH), ("p/.roo/mcp.json", r#"{"mcpServers": {"off": {"disabled": true}}}"#)], ALL_OF_UP);
    let user = (".codex/config.toml", "[mcp_servers]\nup = SERVER\noff = SERVER");
    let project = "[mcp_servers.off]\nenabled = false\n[mcp_servers.up]\ndisabled_tools = ['write']";
    assert_tools(&[user, ("p/.codex/config.toml", project)], "up.read up.write.all");
    assert_tools(&[("p/.codex/config.toml", project), user], "up.read up.write.all");
    assert_tools(
        &[user, ("p/.codex/config.toml", "[mcp_servers]\nup.command = 'false'\noff.enabled_tools = []")],
        ALL_OF_UP,
    );
    let rules = r#"{"permissions": {"deny": ["Mcp(off:*)", "Mcp(*:write*)"]}}"#;
    assert_tools(&[("p/.cursor/mcp.json", BOTH), (".cursor/cli-config.json", rules)], "up.read");
}

#[test]
fn a_switch_takes_effect_when_it_is_saved_and_an_unreadable_one_is_an_error() {
    let home = Home::new();
    write(&home, &[(".mcp.json", BOTH)]);
    let sentinel = home.serve_allowing("import = ['.mcp.json']");
    home.write(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["off"]}"#);
    wait_until("the server to go", || tools(&sentinel) == ALL_OF_UP);
    home.write(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["off"#);
    assert_mentions(stderr(&home.run(&["check"])), &["settings.local.json:1:"]);
}

#[test]
fn opencode_s_variable_switches_tools_off() {
    let home = Home::new().env("OPENCODE_PERMISSION", r#"{"off*": "deny"}"#);
    write(&home, &[("opencode.json", r#"{"mcp": {"up": SERVER, "off": SERVER}}"#)]);
    assert_eq!(tools(&home.serve_allowing("import = ['opencode.json']")), ALL_OF_UP);
}

#[test]
fn claude_code_s_local_entry_comes_before_the_project_s() {
    let (home, project) = (Home::new(), r#"{"mcpServers": {"up": {"command": "false"}}}"#);
    write(
        &home,
        &[("p/.mcp.json", project), (".claude.json", r#"{"projects": {"PROJECT": {"mcpServers": {"up": SERVER}}}}"#)],
    );
    assert_eq!(tools(&home.serve_allowing("import = ['p/.mcp.json', '.claude.json']")), ALL_OF_UP);
}

#[test]
fn a_timeout_is_in_the_unit_of_its_client() {
    for (file, amount, expected) in [
        ("cline_mcp_settings.json", 60, "1m"),
        (".roo/mcp.json", 7200, "2h"),
        (".gemini/settings.json", 3000, "3s"),
        ("copy.json", 1800, "30m"),
        ("copy.json", 60_000, "1m"),
    ] {
        let home = Home::new();
        home.write(
            file,
            &json!({"mcpServers": {"s": {"command": "true", "timeout": amount, "disabled": true}}}).to_string(),
        );
        assert!(home.run(&["init", file]).status.success());
        assert_mentions(
            std::fs::read_to_string(home.path().join("sentinel.toml")).unwrap(),
            &[&format!("\ntimeout = \"{expected}\"")],
        );
    }
}

#[test]
fn codex_s_own_values_beat_inherited_ones_and_unset_ones_are_left_out() {
    let (home, remote) = (Home::new().env("TARGET", "production").env("REGION", "north"), Fixture::new().serve_http());
    let files = home.listing("s", &[tool("read")]);
    let script = home.write(
        "start.sh",
        &format!(r#"echo "$TARGET $REGION ${{UNSET-unset}}" > seen; exec sh {} {}"#, files[0], files[1]),
    );
    let child = json!({"command": "sh", "args": [script], "env": {"TARGET": "test"}, "env_vars": ["TARGET", "REGION", "UNSET"]});
    let servers = json!({"child": child, "remote": {"url": remote.url, "env_http_headers": {"x-region": "REGION", "x-unset": "UNSET"}}});
    home.write(".codex/config.toml", &toml::to_string(&json!({"mcp_servers": servers})).unwrap());
    let sentinel = home.serve_allowing("import = ['.codex/config.toml']");
    assert_eq!(["child.read", "remote.echo"].map(|tool| sentinel.execute(tool, json!({}))), ["done", "{}"]);
    assert_eq!(std::fs::read_to_string(home.path().join("seen")).unwrap(), "test north unset\n");
    let headers = remote.requests().pop().unwrap().headers;
    assert_eq!((&*headers["x-region"], headers.get("x-unset")), ("north", None));
}
