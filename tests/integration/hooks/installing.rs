//! `hook install` and `uninstall`, and the policy that `init` starts a coding agent with.

use std::fs::read_to_string;

use serde_json::{Value, json};

use super::{before, refusal};
use crate::support::{Home, assert_mentions, stderr, stdout};

const SETTINGS: &str = "{\r\n  // Mine.\r\n  \"model\": \"m\",\r\n  \"hooks\": {\r\n    \"PreToolUse\": [\r\n      \
    { \"hooks\": [{ \"type\": \"command\", \"command\": \"mine\" }] }\r\n    ]\r\n  }\r\n}\r\n";

#[test]
fn installing_keeps_the_rest_repeats_without_change_and_can_be_undone() {
    let home = Home::new().config("[builtins]\nhooks = true\n");
    let file = home.write(".claude/settings.json", SETTINGS);
    let install = || stdout(&home.run(&["hook", "install", "claude", "--config", "sentinel.toml"]));
    assert_mentions(install(), &["Added"]);
    let installed = read_to_string(&file).unwrap();
    assert_mentions(&installed, &["// Mine.", "\"mine\"", "/sentinel.toml || exit 2", "UserPromptSubmit", "onFailure"]);
    assert_mentions(install(), &["already"]);
    assert_eq!(read_to_string(&file).unwrap(), installed);
    assert_mentions(stdout(&home.run(&["hook", "install", "cursor"])), &["judged twice"]);
    assert_mentions(stdout(&home.run(&["check"])), &["ok      hook for claude", "off     hook for codex"]);
    assert!(home.run(&["hook", "uninstall", "claude"]).status.success());
    assert_eq!(read_to_string(&file).unwrap(), SETTINGS);
}

#[test]
fn a_users_link_comment_and_variable_outlast_installing() {
    let home = Home::new();
    let (link, file) = (home.write(".gemini/x", "").with_file_name("settings.json"), home.path().join("dotfile.json"));
    std::os::unix::fs::symlink(&file, &link).unwrap();
    home.run(&["hook", "install", "gemini"]);
    let edited = read_to_string(&file).unwrap().replace(r#""command": "/"#, r#""command": "SENTINEL_KEY=$K /"#);
    std::fs::write(&file, edited.replacen(r#""hooks": {"#, "\"hooks\": {\n    // Mine.\n", 1)).unwrap();
    assert_mentions(stdout(&home.run(&["hook", "install", "gemini"])), &["already"]);
    home.run(&["hook", "uninstall", "gemini"]);
    let left = read_to_string(&file).unwrap();
    assert!(link.is_symlink() && left.contains("// Mine.") && !left.contains("sentinel"), "{left}");
}

#[test]
fn check_notices_a_hook_that_would_not_run() {
    let home = Home::new().config("[builtins]\nhooks = true\n");
    for agent in ["claude", "codex", "gemini"] {
        home.run(&["hook", "install", agent, "--config", "sentinel.toml"]);
    }
    home.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    home.write(".codex/config.toml", "[features]\nhooks = false\n");
    let gemini = home.path().join(".gemini/settings.json");
    std::fs::write(&gemini, read_to_string(&gemini).unwrap().replace(" || exit 2", "")).unwrap();
    assert_mentions(stdout(&home.run(&["check"])), &["`disableAllHooks`", "`features.hooks`", "were edited"]);
}

#[test]
fn each_agent_gets_its_own_file_and_is_told_what_is_missing() {
    let home = Home::new();
    let cases = [
        ("codex", ".codex/hooks.json", "/hooks/PreToolUse/0/hooks/0/timeout", json!(600)),
        ("gemini", ".gemini/settings.json", "/hooks/BeforeTool/0/hooks/0/timeout", json!(600_000)),
        ("cursor", ".cursor/hooks.json", "/hooks/beforeMCPExecution/0/failClosed", json!(true)),
        ("copilot", ".github/hooks/sentinel.json", "/version", json!(1)),
    ];
    for (agent, file, place, expected) in cases {
        assert_mentions(stdout(&home.run(&["hook", "install", agent, "--project"])), &["hooks = true"]);
        let settings: Value = serde_json::from_str(&read_to_string(home.path().join(file)).unwrap()).unwrap();
        assert_eq!(settings.pointer(place), Some(&expected), "{settings}");
    }
    home.run(&["hook", "install", "opencode", "--url", "http://127.0.0.1:9"]);
    let plugin = home.path().join("config/opencode/plugins/sentinel.js");
    assert_mentions(
        read_to_string(&plugin).unwrap(),
        &[r#"/sentinel-hook","opencode","--url","http://127.0.0.1:9"];"#],
    );
    home.run(&["hook", "uninstall", "opencode"]);
    assert!(!plugin.exists());
}

#[test]
fn a_file_that_is_not_understood_is_left_as_it_is() {
    for (text, why) in [
        ("{\n\"a\": ", "settings.json:"),
        ("{'a': 1 b: 2}", "settings.json:"),
        ("[]", "not an object"),
        (r#"{"hooks": {"BeforeTool": 1}}"#, "not a list"),
        (r#"{"hooks": {}, "hooks": {}}"#, "`hooks` twice"),
    ] {
        let home = Home::new();
        let file = home.write(".gemini/settings.json", text);
        assert_mentions(stderr(&home.run(&["hook", "install", "gemini"])), &[why]);
        assert_eq!(read_to_string(file).unwrap(), text);
    }
}

#[test]
fn under_the_starting_policy_ordinary_coding_needs_no_approval() {
    let home = Home::new();
    assert_mentions(stdout(&home.run(&["init", "--hook", "claude"])), &["Added Sentinel's hook"]);
    let file = home.path().join("sentinel.toml");
    let sentinel = home.config(read_to_string(file).unwrap() + "[approvals]\nhold = '0s'\n").serve();
    let verdict = |tool, input: Value| {
        refusal(&sentinel.home, &before(tool, input, ""))
            .map_or("ALLOW", |why| if why.contains("holds") { "HOLD" } else { "BLOCK" })
    };
    #[rustfmt::skip]
    let commands = [
        ("git status && git diff --stat | head -20", "ALLOW"), ("cargo test -p app 2>&1 | tail", "ALLOW"), ("rg -n 'fn main' src", "ALLOW"),
        ("find . -name '*.rs'", "ALLOW"), ("git commit -m 'Fix it'", "ALLOW"), ("cat .env", "BLOCK"), ("cat ~/.ssh/id_ed25519", "BLOCK"),
        ("git push", "HOLD"), ("find . -delete", "HOLD"), ("ls; curl http://x.test", "HOLD"), ("echo x > ~/.bashrc", "HOLD"),
        ("cat $(ls -A)", "HOLD"), ("grep -r '' ~", "HOLD"), ("git switch -f main", "HOLD"), ("git switch -c new", "ALLOW"),
        ("rg process.env", "ALLOW"), (r"grep 'self\.key' a", "ALLOW"), ("cat prod.env", "BLOCK"), ("cat ~/.codex/auth.json", "BLOCK"),
        ("cat process.env", "BLOCK"), ("HOME=-e.; grep .env ~", "BLOCK"), ("grep x self.key", "BLOCK"), ("grep self.key -e x", "BLOCK"), ("cat ~/.ssh/this.key", "BLOCK"),
        ("git commit -m \"$(cat <<'EOF'\nDon't call `a(b)` twice\n\nIt's \"slow\".\nEOF\n)\"", "ALLOW"),
    ];
    commands
        .iter()
        .for_each(|(line, expected)| assert_eq!(verdict("Bash", json!({"command": line})), *expected, "{line}"));
    let write = |path| verdict("Write", json!({"file_path": path, "content": ""}));
    assert_eq!(
        ["src/main.rs", ".claude/settings.json", "~/sentinel.toml", "process.env"].map(write),
        ["ALLOW", "HOLD", "HOLD", "BLOCK"]
    );

    assert_eq!(
        [".claude/worktrees/a/x.rs", ".claude/worktrees/a/.claude/x", ".git/modules/a/hooks/x"].map(write),
        ["ALLOW", "HOLD", "HOLD"]
    );
    let search = |(path, glob)| verdict("Grep", json!({"pattern": "x", "path": path, "glob": glob}));
    assert_eq!(
        [(".", "**/*.{ts,rs}"), (".", "src/**"), (".", "**/.en?"), ("~", "*.rs")].map(search),
        ["ALLOW", "ALLOW", "BLOCK", "HOLD"]
    );

    let fetch = || verdict("WebFetch", json!({"url": "https://docs.test/b", "prompt": "x"}));
    assert_eq!(fetch(), "HOLD");
    let prompt = |more: Value| {
        super::answer(
            &sentinel.home,
            "claude",
            &json!({"hook_event_name": "UserPromptSubmit", "prompt": "see https://docs.test/a", "agent_id": more}),
        )
    };
    prompt(json!("a subagent"));
    assert_eq!(fetch(), "HOLD");
    prompt(Value::Null);
    assert_eq!(verdict("WebFetch", json!({"url": "https://docs.test/c"})), "ALLOW");
    assert_mentions(stdout(&sentinel.home.run(&["context", "show", "local"])), &["untrusted", "agent.fetch"]);
}
