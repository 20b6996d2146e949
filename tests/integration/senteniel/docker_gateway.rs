//! The behaviour of Docker's MCP gateway, simulated by a script that a tool runner starts.

use serde_json::json;

use super::runner::{Runner, SYNC, calls, tools_of};
use crate::fixture::{Fixture, Quirk, entries};
use crate::support::{Home, assert_fields, assert_mentions, data, stderr, wait_until};

/// `SERVER` stands for the fixture's command.
const GATEWAY: &str = r#"
shift 2
echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
case "$*" in
*--profile*--servers* | *--enable-all-servers*--servers*) echo "cannot use those flags together" >&2; exit 1 ;;
*no-such-server*) ;;
*) exec SERVER "$@" ;;
esac
while read -r line; do
    case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[]}' ;;
    *'"id":'*) answer='"error":{"code":-32601,"message":"unknown"}' ;;
    *) continue ;;
    esac
    id=${line#*'"id":'}
    echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$answer}"
done
"#;

/// Here `docker` is the shell, so `docker mcp …` runs the script `mcp` in the working folder.
fn docker(home: Home, script: &str, flags: &str) -> Home {
    std::os::unix::fs::symlink("/bin/sh", home.path().join("docker")).unwrap();
    home.write("mcp", script);
    let rules = json!({"openbnb.": {"decision": "APPROVAL_REQUIRED"}, "gh.": {"decision": "ALLOW"}});
    let markers = json!({"openbnb-airbnb": ["airbnb_"], "github-official": ["add_", "issue_", "list_", "search_"]});
    home.env("MCP_STDIO_CMD", format!("./docker mcp gateway run {flags}"))
        .env("MCP_STDIO_SERVER_TOOL_MARKERS", markers.to_string())
        .env("MCP_STDIO_SERVER_PREFIX_OVERRIDES", r#"{"openbnb-airbnb": "openbnb", "github-official": "gh"}"#)
        .env("POLICY_PREFIX_RULES", rules.to_string())
}

fn gateway(home: Home, fixture: Fixture, flags: &str) -> Home {
    let fixture = fixture.extra_tools(&["airbnb_search", "list_issues"]).log_to(home.path().join("calls"));
    let (command, (variable, options)) = (fixture.command(), fixture.env());
    let script = GATEWAY.replace("SERVER", &shlex::try_join(command.iter().map(String::as_str)).unwrap());
    docker(home, &script, flags).env(&variable, options)
}

#[test]
fn two_logical_servers_are_synced_governed_and_called_through_the_runner() {
    let home = gateway(Home::new(), Fixture::new(), "");
    let runner = Runner::start(&home);
    // Without the fixture's variable, a child of `serve` itself could not answer.
    let sentinel = runner.client().env(&Fixture::new().env().0, "").serve();
    for (server, tool) in [("openbnb-airbnb", "openbnb.airbnb_search"), ("github-official", "gh.list_issues")] {
        assert_eq!(data(sentinel.graphql(SYNC, json!({"name": server})))["toolCount"], 1);
        assert_eq!(tools_of(&sentinel, server), [tool]);
    }
    let held = sentinel.hold("openbnb.airbnb_search", json!({"location": "Oslo"}));
    assert_eq!(sentinel.execute("gh.list_issues", json!({"repo": "a"})), r#"{"repo":"a"}"#);
    assert_eq!(calls(&home).len(), 1);
    assert_eq!(sentinel.approve(&held)["finalStatus"], "EXECUTED");
    assert_fields(
        &json!(calls(&home)),
        json!([
            {"name": "list_issues", "words": "--servers github-official"},
            {"name": "airbnb_search", "words": "--servers openbnb-airbnb", "arguments": {"location": "Oslo"}},
        ]),
    );
}

#[test]
fn a_gateway_that_is_pulling_images_outlasts_the_timeout_of_a_call() {
    let home = Home::new();
    let (pulled, journal) = (home.path().join("pulled"), home.path().join("journal"));
    let fixture = Fixture::new().quirk(Quirk::StartsAfter(pulled)).journal_to(&journal);
    let home = gateway(home, fixture, "").env("MCP_STDIO_TIMEOUT", "0.2");
    let runner = Runner::start(&home);
    let sentinel = runner.client().serve();
    let starts = || entries(&journal).iter().filter(|entry| entry.get("started").is_some()).count();
    std::thread::scope(|scope| {
        let sync = scope.spawn(|| data(sentinel.graphql(SYNC, json!({"name": "github-official"}))));
        wait_until("the gateway to start", || starts() == 1);
        assert_eq!(sentinel.propose("gh.list_issues", json!({}))["finalStatus"], "FAILED");
        home.write("pulled", "");
        assert_eq!(sync.join().unwrap()["toolCount"], 1);
    });
    assert_eq!((starts(), calls(&home).len()), (1, 0));
}

#[test]
fn a_command_that_chooses_its_servers_gets_no_servers_flag() {
    for flags in ["--profile work", "--enable-all-servers"] {
        let home = gateway(Home::new(), Fixture::new(), flags);
        let runner = Runner::start(&home);
        let sentinel = runner.client().serve();
        data(sentinel.graphql(SYNC, json!({"name": "github-official"})));
        sentinel.execute("gh.list_issues", json!({}));
        assert_eq!(calls(&home)[0]["words"], flags);
    }
}

#[test]
fn flags_that_the_gateway_refuses_or_takes_dangerously_stop_start_up() {
    for (flags, problem) in [
        ("--servers=", "tools that add servers"),
        ("--servers ''", "tools that add servers"),
        ("--profile work --servers a", "--profile"),
        ("--servers=a --enable-all-servers", "--enable-all-servers"),
    ] {
        let home = docker(Home::new(), "", flags).env("TOOL_BACKEND", "mcp_stdio");
        for command in ["tool-runner", "serve"] {
            let refused = home.run(&[command, "--port", "0"]);
            assert!(!refused.status.success());
            assert_mentions(stderr(&refused), &["MCP_STDIO_CMD", problem]);
        }
    }
}

#[test]
fn a_name_that_the_gateway_does_not_know_is_pointed_out() {
    let runner = Runner::start(&gateway(Home::new(), Fixture::new(), ""));
    let sentinel = runner.client().serve();
    assert_eq!(data(sentinel.graphql(SYNC, json!({"name": "no-such-server"})))["toolCount"], 0);
    assert_mentions(&sentinel.server("no-such-server")["error"], &["offers no tools", "check the name"]);
}

#[test]
fn a_missing_plugin_is_explained() {
    // Docker 28 prints the first message when run without flags, and the second when run with them.
    for (server, complaint) in [
        ("gateway", "docker: unknown command: docker mcp\n\nRun 'docker --help' for more information"),
        ("github", "unknown flag: --servers\n\nUsage:  docker [OPTIONS]\n\nRun 'docker --help' for more information"),
    ] {
        let home = docker(Home::new(), &format!("echo \"{complaint}\" >&2; exit 1"), "");
        let runner = Runner::start(&home);
        for serving in [runner.client(), home.env("TOOL_BACKEND", "mcp_stdio")] {
            let failed = serving.serve().graphql(SYNC, json!({"name": server}));
            assert_mentions(&failed["errors"][0]["message"], &["`docker mcp` plugin is not", "~/.docker/cli-plugins"]);
        }
    }
}
