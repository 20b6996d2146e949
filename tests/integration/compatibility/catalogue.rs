//! Which tools are listed, and under which names.

use super::*;

#[test]
fn a_server_that_cannot_announce_changes_is_listed_again_and_pins_still_apply() {
    for (revision, ttl, keys) in [(NEWEST_LEGACY, None, "health_interval = '200ms'"), (MODERN, Some(100), "")] {
        let home = Home::new();
        let list = |tools: Value| home.write("tools", &json!({"tools": tools, "ttlMs": ttl}).to_string());
        let file = list(json!([tool("echo"), tool("pid")]));
        let upstream = Fixture::new().revisions(&[revision]).serve_http().intercept(move |request| {
            let listed = is(request, "tools/list").then(|| std::fs::read_to_string(&file).unwrap())?;
            serde_json::from_str(&listed)
                .map_or(response(500, "", ""), |listed| response(200, "", answer(request, listed)))
        });
        let sentinel = home.serve_allowing(upstream.toml("s") + keys);
        let client = Client::connect(&sentinel, NEWEST_LEGACY);
        let names = || client.tool_names().into_iter().filter(|name| name.starts_with("s__")).collect::<Vec<_>>();
        assert_eq!(names(), ["s__echo", "s__pid"]);

        list(
            json!([tool("echo"), tool("fail"), {"name": "pid", "description": "New", "inputSchema": {"type": "object"}}]),
        );
        wait_until("the new list", || names() == ["s__echo", "s__fail"]);
        assert_mentions(&sentinel.propose("s.pid", json!({}))["reason"], &["withheld"]);

        home.write("tools", "");
        wait_until("a failed listing", || {
            names() == ["s__echo", "s__fail"] && sentinel.server("s")["error"].is_string()
        });
        assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
    }
}

#[test]
fn a_long_name_is_shortened_without_a_prefix_too_and_both_spellings_work() {
    let long = "a_very_long_name".repeat(4);
    let sentinel = Home::new().serve_allowing(Fixture::new().extra_tools(&[&long]).toml("s") + "prefix = ''");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let short = client.tool_names().into_iter().find(|name| name.starts_with("a_very")).unwrap();
    assert_eq!(short.len(), 48);
    [&short, &long].iter().for_each(|name| assert_eq!(text(&client.call(name, json!({}))), "{}"));
    assert_eq!(column(&sentinel.records().into(), "toolName"), [&*long, &long]);
}

#[test]
fn the_management_tools_of_docker_s_gateway_are_withheld_unless_the_config_names_them() {
    let home = Home::new();
    let by_command =
        Fixture::new().extra_tools(&["mcp-exec", "code-mode", "mcp-find"]).log_to(home.path().join("calls"));
    let by_listing = Fixture::new().extra_tools(&["mcp-exec", "mcp-add"]).serve_http();
    let sentinel = home.serve_allowing(
        by_command.toml_behind("a", r#": docker mcp gateway run ; exec "$@""#)
            + "except_tools = ['!mcp-find']\n"
            + &by_listing.toml("b")
            + &Fixture::new().extra_tools(&["code-mode"]).toml("other"),
    );
    for tool in ["a.mcp-exec", "a.code-mode", "a.code-mode-mine", "a.mcp-add", "b.mcp-exec"] {
        assert_mentions(sentinel.propose(tool, json!({})), &["BLOCKED", "Docker's gateway"]);
    }
    assert!(entries(home.path().join("calls")).is_empty());
    ["a.mcp-find", "b.echo", "other.code-mode"].iter().for_each(|tool| drop(sentinel.execute(tool, json!({}))));
    assert!(!Client::connect(&sentinel, NEWEST_LEGACY).tool_names().iter().any(|name| name.ends_with("mcp-exec")));
    assert_mentions(sentinel.log(), &["server a: mcp-exec, code-mode of Docker's gateway"]);
}
