//! Tasks and definitions that are wrong.

use super::*;
use crate::support::{assert_error_code, stderr};

#[test]
fn a_task_that_cannot_be_done_is_refused_with_the_cause_and_leaves_no_run() {
    let sentinel = Home::new().env("OPENAI_API_KEY", "a-key-alone-names-no-server").serve();
    for (task, causes) in [
        (r#"fs.read_file {"path": }"#, &["JSON", "column 23"][..]),
        ("fs.read_file {\n\"path\": }", &["JSON", "line 2"]),
        (r#"fs.read_file path="a b"#, &["quote", "column 19"]),
        ("read 'a b", &["quote", "column 6"]),
        ("fs.read_file path=a path=b", &["`path` is given again", "column 21"]),
        (TASK, &["OPENAI_API_BASE", "OPENAI_MODEL_NAME"]),
        (" ", &["A task is"]),
    ] {
        for style in STYLES {
            let refused = sentinel.graphql(START, json!({"task": task, "name": style}));
            assert_error_code(&refused, "INVALID");
            assert_mentions(refused, causes);
        }
    }
    assert_eq!(data(sentinel.admin("{ runs { id } }", json!({}))), json!([]));
}

#[test]
fn a_wrong_definition_fails_at_load_with_its_line() {
    let graph = |nodes: &str| format!("[graphs.mine]\nstart = 'a'\n{nodes}");
    let crew = |task: &str| {
        format!("[crews.mine]\nagents.a.goal = 'Go'\ntasks = [{{ name = 't', description = 'Do', {task} }}]")
    };
    for (toml, cause) in [
        (graph("nodes.a.edges = [{ to = 'nowhere' }]"), "`nowhere`, which is not a node"),
        (graph("nodes.b.prompt = 'Hello'"), "starts at `a`"),
        (graph("nodes = { a = {}, b = {} }"), "no path leads from the start to `b`"),
        (graph("nodes.a.tools = ['*']"), "has tools, but no edge"),
        (graph("nodes.a.promt = 'Hello'"), "prompt"),
        (crew("agent = 'ghost'"), "names the agent `ghost`"),
        (crew("agent = 'a', context = ['t']"), "not an earlier task"),
        ("[chats.mine]\nmembers = []".into(), "at least one member"),
        ("[chats.mine]\nmembers = [{ name = 'a', prompt = 'Go', tools = ['['] }]".into(), "glob"),
        (graph("nodes.a = {}\n") + &crew("agent = 'a'"), "has that name"),
    ] {
        let refused = Home::new().config(&toml).run(&["serve", "--port", "0"]);
        assert!(!refused.status.success(), "{toml}");
        assert_mentions(stderr(&refused), &["sentinel.toml:", cause]);
    }
}

#[test]
fn a_wrong_variable_stops_start_up() {
    for (name, value) in [("ORCHESTRATOR", "swarm"), ("OPENAI_API_BASE", "not a url")] {
        let refused = Home::new().env("OPENAI_MODEL_NAME", "any").env(name, value).run(&["serve", "--port", "0"]);
        assert!(!refused.status.success());
        assert_mentions(stderr(&refused), &[name]);
    }
}
