//! The secrets in a server's config reach that server, and nothing else.

use std::net::{SocketAddr, TcpListener};

use rustix::net::{AddressFamily, SocketType};
use serde_json::json;

use crate::fixture::Fixture;
use crate::support::database::readable_text;
use crate::support::mcp::{Client, ERAS};
use crate::support::{Home, stderr, stdout, wait_until};

const CANARY: &str = "canary";

#[test]
fn no_secret_reaches_logs_the_ledger_status_or_errors() {
    // This listener closes every connection. It keeps its port so that no other test can take it.
    let closing = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = closing.local_addr().unwrap();
    std::thread::spawn(move || closing.incoming().for_each(drop));
    // A port that is bound but not listening refuses connections.
    let not_listening = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&not_listening, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let closed = SocketAddr::try_from(rustix::net::getsockname(&not_listening).unwrap()).unwrap();
    let remote = |address: SocketAddr| json!({"url": format!("http://{address}/mcp?k=canary-c4e2-query"), "headers": {"X-Team": "canary-08d9-header"}});
    let home = Home::on_sqlite().env("FROM_SHELL", "canary-7f3a-env").env("LOG_LEVEL", "trace");
    let (dying, fixture) = (home.write("dying.sh", "echo \"said $SETTING $*\" >&2; exit 1"), Fixture::new());
    let ((variable, options), command) = (fixture.env(), fixture.command());
    let config = json!({"policy": {"default": "ALLOW"}, "servers": {
        "dying": {
            "command": "/bin/sh",
            "args": [dying, "--with", "canary-91bc-arg", "--opt=canary-55d1-joined"],
            "env": {"SETTING": "${FROM_SHELL}"},
        },
        "crashing": {"command": command[0], "args": command[1..], "env": {variable: options, "SETTING": "${FROM_SHELL}"}},
        "missing": {"command": "/no/such/program", "args": ["--token", "canary-20aa-arg"]},
        "rude": remote(address),
        "closed": remote(closed),
    }});
    let home = home.config(toml::to_string(&config).unwrap());
    let sentinel = home.serve();
    sentinel.wait_for_server("dying", |status| status["stderrTail"].as_str().unwrap().contains("said"));
    sentinel.ready("crashing");

    let mut seen = Vec::new();
    for server in ["dying", "missing", "rude", "closed"] {
        sentinel.wait_for_server(server, |status| status["error"].is_string());
        seen.push(sentinel.propose(&format!("{server}.echo"), json!({})).to_string());
        seen.push(
            sentinel
                .admin(&format!("mutation {{ syncMcpTools(serverName: \"{server}\") {{ toolCount }} }}"), json!({}))
                .to_string(),
        );
        for client in ERAS.map(|revision| Client::connect(&sentinel, revision)) {
            seen.push(client.call_raw(&format!("{server}__echo"), "{}").body);
        }
    }
    seen.push(sentinel.propose("crashing.crash", json!({"last_words": "dying of canary-7f3a-env"})).to_string());
    wait_until("the last words to be logged", || sentinel.log().contains("dying of"));
    seen.push(sentinel.admin("{ mcpServers { baseUrl error stderrTail } }", json!({})).to_string());
    seen.extend(
        sentinel.records().iter().map(|call| format!("{} {} {}", call["argsRedacted"], call["detail"], call["result"])),
    );
    seen.extend(["/metrics", "/readyz"].map(|path| sentinel.get(path, &[]).body));
    seen.extend(["check", "servers"].map(|command| home.run(&[command])).map(|run| stdout(&run) + &stderr(&run)));
    sentinel.terminate();
    seen.push(sentinel.log());
    let stored = readable_text(&home);
    assert!(stored.contains("crashing.crash"));
    assert!(!stored.contains(CANARY), "the data folder holds a secret");
    let leaks: Vec<_> = seen.iter().flat_map(|text| text.lines()).filter(|line| line.contains(CANARY)).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn a_mistake_in_the_config_does_not_quote_its_secrets() {
    for table in [
        "url = \"http://127.0.0.1/\"\nheaders = \"canary\"",
        "url = \"htp:/canary\"",
        "url = \"http://127.0.0.1/\"\nheaders = { A = \"canary\\n\\u0001\" }",
        "command = \"x\"\nenv = { A = \"canary }",
        "command = \"x\"\nargs = \"--token canary\"",
        "command = \"x\"\nenv = { A = \"${canary\" }",
    ] {
        let checked = Home::new().config(format!("[servers.s]\n{table}\n")).run(&["check"]);
        let said = stdout(&checked) + &stderr(&checked);
        assert!(!checked.status.success() && said.contains("sentinel.toml:") && !said.contains(CANARY), "{said}");
    }
}
