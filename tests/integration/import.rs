//! `import` of the clients' own config files.

use std::fs;

use serde_json::{Value, json};

use crate::fixture::{Fixture, entries};
use crate::support::mcp::{Client, NEWEST_LEGACY};
use crate::support::{Home, Sentinel, data, stderr, stdout};

/// A value that would be corrupted if it were expanded twice, or before parsing.
const AWKWARD: &str = r#"q"b\n $EMPTY ${EMPTY} {env:EMPTY}"#;
const EVERY_SPELLING: &str = "$SET|${SET}|${env:SET}|{env:SET}";

fn home() -> Home {
    Home::new().env("SET", AWKWARD).env("EMPTY", "").env("TOKEN", "t0ken")
}

/// An entry for the fixture, which logs `word` with each call.
fn child(home: &Home, word: &str, more: Value) -> Value {
    let fixture = Fixture::new().log_to(home.path().join("calls"));
    let (variable, options) = fixture.env();
    // The wrapper goes in a script file, so that no dialect expands its `$0`.
    let command = fixture.command();
    let script = home.write("run.sh", &command[2].replace("$0", &command[3]));
    let mut entry = json!({"command": "/bin/sh", "args": [script, word], "env": {variable: options}});
    entry.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    entry
}

fn in_opencode(entry: Value) -> Value {
    json!({"type": "local", "command": [entry["command"], entry["args"][0], entry["args"][1]], "environment": entry["env"]})
}

fn serve(home: &Home, file: &str, document: Value) -> Sentinel {
    let text = if file.ends_with(".toml") { toml::to_string(&document).unwrap() } else { document.to_string() };
    home.write(file, &text);
    home.serve_allowing(format!("import = [\"{file}\"]"))
}

#[track_caller]
fn word_of(home: &Home, sentinel: &Sentinel, server: &str) -> String {
    sentinel.execute(&format!("{server}.echo"), json!({}));
    entries(home.path().join("calls")).pop().unwrap()["words"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_down(sentinel: &Sentinel, server: &str, cause: &str) {
    let status = sentinel.wait_for_server(server, |status| status["error"].is_string());
    assert!(status["error"].as_str().unwrap().contains(cause), "{status}");
}

fn server_names(sentinel: &Sentinel) -> Vec<String> {
    let servers = data(sentinel.admin("{ mcpServers { name } }", json!({})));
    let mut names: Vec<_> =
        servers.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect();
    names.sort();
    names
}

#[test]
fn each_dialect_expands_its_own_references_once() {
    for (file, key, expected, reference) in [
        ("Claude/claude_desktop_config.json", "mcpServers", EVERY_SPELLING, None),
        (".codex/config.toml", "mcp_servers", EVERY_SPELLING, None),
        (".mcp.json", "mcpServers", "$SET|@|${env:SET}|{env:SET}", Some("${V}")),
        (".cursor/mcp.json", "mcpServers", "$SET|${SET}|@|{env:SET}", Some("${env:V}")),
        (".vscode/mcp.json", "servers", "$SET|${SET}|@|{env:SET}", Some("${env:V}")),
        (".gemini/settings.json", "mcpServers", "@|@|${env:SET}|{env:SET}", Some("$V")),
        ("opencode.json", "mcp", "$SET|${SET}|$@|@", Some("{env:V}")),
    ] {
        let home = home();
        let entry = |word: &str| {
            let entry = child(&home, word, json!({}));
            if key == "mcp" { in_opencode(entry) } else { entry }
        };
        let mut servers = json!({"set": entry(&format!(r#"{EVERY_SPELLING} "\ 5$"#))});
        if let Some(reference) = reference {
            servers["empty"] = entry(&format!("<{}>", reference.replace('V', "EMPTY")));
            servers["unset"] = entry(&reference.replace('V', "MISSING"));
        }
        let sentinel = serve(&home, file, json!({key: servers}));
        assert_eq!(word_of(&home, &sentinel, "set"), format!(r#"{} "\ 5$"#, expected.replace('@', AWKWARD)), "{file}");
        if reference.is_some() {
            assert_eq!(word_of(&home, &sentinel, "empty"), "<>", "{file}");
            assert_down(&sentinel, "unset", "server unset: the variable MISSING is not set");
        }
    }
}

#[test]
fn defaults_folders_and_files_are_filled_in() {
    let home = home();
    let (here, entry) = (home.path().display(), |word| child(&home, word, json!({})));
    let sentinel = serve(&home, ".mcp.json", json!({"mcpServers": {"s": entry("${MISSING:-a b}|${TOKEN:-c}")}}));
    assert_eq!(word_of(&home, &sentinel, "s"), "a b|t0ken");

    let servers = json!({"s": entry("${userHome}|${workspaceFolder}"), "asks": entry("${input:key}")});
    let sentinel = serve(&home, "project/.vscode/mcp.json", json!({"servers": servers}));
    assert_eq!(word_of(&home, &sentinel, "s"), format!("{here}|{here}/project"));
    assert_down(&sentinel, "asks", "${input:key}");

    home.write("token.txt", &format!("{AWKWARD}\n"));
    let sentinel =
        serve(&home, "opencode.jsonc", json!({"mcp": {"servers": {"s": in_opencode(entry("{file:token.txt}"))}}}));
    assert_eq!(word_of(&home, &sentinel, "s"), AWKWARD);
}

#[test]
fn a_child_gets_its_variables_and_its_folder() {
    let home = home();
    home.write("work/.env", "\u{feff}FILED=pa$HOME word\r\nPORT=1\r\n");
    let script = home.write("report.sh", r#"echo "$FILED|$PORT|${NULL-unset}|$TOKEN|$(pwd)" > "$HOME/seen""#);
    let seen = |file, document| {
        home.write("seen", "");
        let sentinel = serve(&home, file, document);
        sentinel.wait_for_server("s", |status| status["exitCode"] == 0);
        crate::support::wait_for("the report", || {
            fs::read_to_string(home.path().join("seen")).ok().filter(|seen| !seen.is_empty())
        })
    };
    let (env, here) = (json!({"PORT": 8080, "NULL": null}), home.path().display());
    let entry = json!({"command": "sh", "args": [script], "env": env, "envFile": "${workspaceFolder}/work/.env", "cwd": "work"});
    assert_eq!(
        seen(".vscode/mcp.json", json!({"servers": {"s": entry}})),
        format!("pa$HOME word|8080|unset||{here}/work\n")
    );
    let entry = json!({"command": "sh", "args": [script], "env_vars": ["TOKEN"]});
    assert_eq!(seen(".codex/config.toml", json!({"mcp_servers": {"s": entry}})), format!("||unset|t0ken|{here}\n"));
}

#[test]
fn remote_entries_send_their_headers() {
    let bearer = |value: &str| json!({"Authorization": format!("Bearer {value}")});
    for (file, key, url_key, mut entry) in [
        (".mcp.json", "mcpServers", "url", json!({"type": "http", "headers": bearer("${TOKEN}")})),
        (".cursor/mcp.json", "mcpServers", "url", json!({"headers": bearer("${env:TOKEN}")})),
        (".vscode/mcp.json", "servers", "url", json!({"type": "http", "headers": bearer("${env:TOKEN}")})),
        (".gemini/settings.json", "mcpServers", "httpUrl", json!({"headers": bearer("$TOKEN")})),
        ("opencode.json", "mcp", "url", json!({"type": "remote", "headers": bearer("{env:TOKEN}")})),
        (".codex/config.toml", "mcp_servers", "url", json!({"bearer_token_env_var": "TOKEN"})),
        (".codex/config.toml", "mcp_servers", "url", json!({"http_headers": bearer("t0ken")})),
        (".codex/config.toml", "mcp_servers", "url", json!({"env_http_headers": {"Authorization": "WHOLE"}})),
    ] {
        let remote = Fixture::new().serve_http();
        entry[url_key] = json!(remote.url);
        serve(&home().env("WHOLE", "Bearer t0ken"), file, json!({key: {"s": entry}})).execute("s.echo", json!({}));
        assert!(remote.requests().iter().all(|request| request.headers["authorization"] == "Bearer t0ken"), "{file}");
    }
}

#[test]
fn a_server_that_is_switched_off_stays_off_however_that_is_spelled() {
    let home = home();
    let entry = |more| child(&home, "", more);
    let servers = json!({
        "on": entry(json!({"disabled": false, "enabled": "True"})),
        "a": entry(json!({"disabled": true})),
        "b": entry(json!({"enabled": false})),
        "c": entry(json!({"disabled": "true"})),
        "d": entry(json!({"enabled": 0})),
        "excluded": entry(json!({})),
        "unclear": entry(json!({"disabled": "later"})),
        "untimed": entry(json!({"timeout": "n/a"})),
    });
    let sentinel =
        serve(&home, ".gemini/settings.json", json!({"mcpServers": servers, "mcp": {"excluded": ["excluded"]}}));
    assert_eq!(server_names(&sentinel), ["on", "unclear", "untimed"]);
    sentinel.ready("on");
    assert_down(&sentinel, "unclear", "\"disabled\" must be true or false");
    assert_down(&sentinel, "untimed", "\"timeout\" must be a number");
}

#[test]
fn a_filtered_tool_is_neither_listed_nor_callable() {
    let home = home();
    let filtered = |only: &str, except: &str| child(&home, "", json!({only: ["echo", "pid"], except: ["pid"]}));
    let off = ["mirror", "fail", "wait_for", "crash", "hang", "shout", "repeat", "pid"];
    let off: Value = off.into_iter().map(|tool| (format!("s_{tool}"), false)).collect();
    for (file, document) in [
        (".gemini/settings.json", json!({"mcpServers": {"s": filtered("includeTools", "excludeTools")}})),
        (".codex/config.toml", json!({"mcp_servers": {"s": filtered("enabled_tools", "disabled_tools")}})),
        ("opencode.json", json!({"mcp": {"s": in_opencode(child(&home, "", json!({})))}, "tools": off})),
    ] {
        let sentinel = serve(&home, file, document);
        sentinel.ready("s");
        let mut names = Client::connect(&sentinel, NEWEST_LEGACY).tool_names();
        names.retain(|name| name.starts_with("s__"));
        assert_eq!(names, ["s__echo"], "{file}");
        assert_ne!(sentinel.propose("s.pid", json!({}))["finalStatus"], "EXECUTED", "{file}");
    }
    assert!(entries(home.path().join("calls")).is_empty());
}

#[test]
fn sentinel_does_not_import_itself() {
    let (home, remote) = (home(), Fixture::new().serve_http());
    let servers = json!({
        "gate": {"command": "/opt/none/sentinel", "args": ["mcp"], "env": {"SENTINEL_KEY": "${input:key}"}},
        "listed": {"command": ["sentinel", "--config", "x", "mcp"]},
        "wrapped": {"command": "/bin/sh", "args": ["-c", "exec /opt/none/sentinel mcp"]},
        "Sentinel": {"url": remote.url},
        "other": {"url": remote.url},
    });
    assert_eq!(server_names(&serve(&home, ".vscode/mcp.json", json!({"servers": servers}))), ["other"]);
}

#[test]
fn files_load_however_they_were_saved() {
    let (home, remote) = (home(), Fixture::new().serve_http());
    let json = format!(
        "{{ // mine\n/* all */ \"servers\": {{\"café\": {{\"url\": \"{}\", \"timeout\": \"9000\",}},}},\n}}",
        remote.url
    );
    let savers: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.replace('\n', "\r").into(),
    ];
    for save in savers {
        fs::write(home.path().join("mcp.json"), save(&json)).unwrap();
        fs::write(home.path().join("sentinel.toml"), save("# é\nimport = [\"mcp.json\"]\n")).unwrap();
        let checked = home.run(&["check"]);
        assert!(stdout(&checked).contains("ok      café: "), "{checked:?}");
        assert_eq!(fs::read(home.path().join("mcp.json")).unwrap(), save(&json));
    }
}

#[test]
fn a_real_mistake_is_named_with_its_place() {
    let home = home().config("import = [\"mcp.json\"]");
    for (text, place, cause) in [
        ("{\n  \"servers\": {\"a\": }\n}", "mcp.json:2:", ""),
        ("{\n  “servers”: {}\n}", "mcp.json:2:", "curly quotes"),
        ("```json\n{}\n```", "mcp.json:1:1", "Markdown fence"),
    ] {
        home.write("mcp.json", text);
        let checked = home.run(&["check"]);
        assert!(
            !checked.status.success() && stderr(&checked).contains(place) && stderr(&checked).contains(cause),
            "{checked:?}"
        );
    }
}
