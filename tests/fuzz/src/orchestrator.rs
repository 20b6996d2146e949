#[path = "../../../actors/src/orchestrator/model/reply.rs"]
mod reply;
#[path = "../../../actors/src/orchestrator/task.rs"]
mod task;

use std::collections::HashSet;

use reply::ReplyBuilder;
use serde_json::{Value, json};

use crate::protocol::json::Object;
use crate::types::arguments::Arguments;

/// Any task can be parsed, and a quoted value arrives as it was.
pub fn tasks(input: &[u8]) {
    let Some([text]) = crate::parts(input) else { return };
    let properties = Object::new().with("s", &json!({"type": "string"}));
    let arguments = |task: &str| task::parse(task, true).ok()??.arguments(&properties).ok();
    arguments(text);
    let quoted = format!(r#"a.b s="{}""#, text.replace('\\', r"\\").replace('"', r#"\""#));
    assert_eq!(arguments(&quoted).unwrap().parse::<Value>().unwrap(), json!({"s": text}));
}

/// Whatever chunks a model sends, the message that goes back to it is well formed.
pub fn replies(input: &[u8]) {
    let mut builder = ReplyBuilder::default();
    for chunk in serde_json::Deserializer::from_slice(input).into_iter().map_while(Result::<Value, _>::ok) {
        // A chunk without choices stands for its delta, which spares the fuzzer the envelope.
        let is_whole = chunk.get("choices").is_some();
        let _ = builder.push(if is_whole { chunk } else { json!({"choices": [{"delta": chunk}]}) });
    }
    let reply = builder.finish(input.len());
    let message = Object::open(&reply.message).unwrap();
    let echoed: Vec<Object> = message.read("tool_calls").unwrap_or_default();
    assert_eq!(message.string("role").as_deref(), Some("assistant"));
    assert!(message.has("content") || !echoed.is_empty());
    assert_eq!(echoed.len(), reply.calls.len());
    assert_eq!(echoed.len(), reply.calls.iter().map(|call| &call.id).collect::<HashSet<_>>().len());
    for (echo, call) in echoed.iter().zip(&reply.calls) {
        let function = echo.child("function");
        let name = function.string("name").unwrap();
        assert_eq!(echo.string("id").unwrap(), call.id);
        assert!((1..=64).contains(&name.len()));
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
        function.string("arguments").unwrap().parse::<Arguments>().unwrap();
    }
}
