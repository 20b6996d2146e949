//! The ways in which OpenAI-compatible servers differ.

use std::time::Duration;

use super::model::{delta, events};
use super::*;

/// A rig whose server also lists these tools.
fn rig_listing(model: &Model, tools: Vec<Value>) -> Rig {
    let mut rig = rig_with(model, "");
    let catalogue = rig.home.write("catalogue.json", &json!({"tools": tools}).to_string());
    rig.fixture = rig.fixture.featured("t").catalogue(catalogue);
    rig.configured(&format!("{SOLO}{RULES}"))
}

#[test]
fn a_new_id_starts_a_new_call_whatever_the_index_and_the_finish_reason() {
    let piece = |id: Option<&str>, arguments: &str| {
        delta(json!({"tool_calls": [{"index": 0, "id": id, "function": {"name": "t__echo", "arguments": arguments}}]}))
    };
    let stream = events([
        json!({"choices": [], "prompt_filter_results": []}),
        piece(Some("a"), r#"{"n":"#),
        piece(None, "1}"),
        piece(Some("b"), r#"{"n":"#),
        piece(Some("b"), "2}"),
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
    ]);
    let model = Model::scripted([Reply::Stream(format!(": keep-alive\n\n{}", stream.trim_end())), say("Done")]);
    let rig = rig_with(&model, "");
    let run = solo(&rig.serve());
    assert_answer(&run, "Done");
    assert_eq!(column(&model.last().messages("tool").into(), "content"), [r#"{"n":1}"#, r#"{"n":2}"#]);
    assert_eq!(rig.received().len(), 2);
    assert!(run["inputTokens"].as_u64() > Some(100), "usage that is not reported is estimated: {run}");
}

#[test]
fn arguments_may_be_an_object_missing_or_empty_and_broken_ones_run_nothing() {
    let functions = [
        json!({"name": "t__echo", "arguments": {"n": 1}}),
        json!({"name": "t__echo"}),
        json!({"name": "t__echo", "arguments": ""}),
        json!({"name": "t__echo", "arguments": r#"{"a":"#}),
        json!({"name": "t__echo", "arguments": r#"{"a":1,"a":2}"#}),
        json!({"name": "t__strict", "arguments": ""}),
        json!({"name": "no such.tool", "arguments": "{}"}),
        json!({"arguments": "{}"}),
    ];
    let model = Model::scripted([ask_for(functions.map(|function| json!({"function": function}))), say("Done")]);
    let strict = json!({"name": "strict", "inputSchema": {"type": "object", "required": ["city"]}});
    let rig = rig_listing(&model, vec![strict]);
    assert_answer(&solo(&rig.serve()), "Done");
    let told = column(&model.last().messages("tool").into(), "content");
    assert_eq!(told[..3], [r#"{"n":1}"#, "{}", "{}"]);
    let causes = ["not a valid JSON", "not a valid JSON", "city is required", "no such tool", "no such tool"];
    told[3..].iter().zip(causes).for_each(|(told, cause)| assert_mentions(told, &["not run", cause]));
    assert_eq!((told.len(), rig.received().len()), (8, 3));
}

#[test]
fn a_call_written_as_text_is_never_run() {
    let written = r#"{"name": "t__echo", "arguments": {"n": 1}}"#;
    let texts = [written.into(), format!("<tool_call>{written}</tool_call>"), format!("```json\n{written}\n```")];
    let relayed = [call("t__repeat", json!({"text": texts[1], "times": 1})), say("t.echo n=1")];
    let model = Model::scripted([&texts.each_ref().map(|text| say(text))[..], &relayed].concat());
    let rig = rig_with(&model, "");
    let sentinel = rig.serve();
    for text in &texts {
        assert_failed(&solo(&sentinel), &["as text", "--jinja", "stream = false", text]);
    }
    assert!(rig.received().is_empty());
    assert_fields(&solo(&sentinel), json!({"answer": "t.echo n=1", "toolCalls": [{"toolName": "t.repeat"}]}));
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_server_with_tools_switched_off_is_quoted_and_not_asked_again() {
    for status in [400, 500] {
        let model = Model::answering(move |_| refuse(status, "tools param requires --jinja flag"));
        assert_failed(&solo(&rig_with(&model, "").serve()), &[&status.to_string(), "requires --jinja flag"]);
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn a_strict_server_accepts_no_tools_a_bare_tool_and_an_empty_result() {
    let model = Model::scripted(script_of("langgraph", [call("t__repeat", json!({"text": "", "times": 0}))]));
    let sentinel = rig_listing(&model, vec![json!({"name": "bare", "inputSchema": {}})]).serve();
    assert_answer(&ended(&sentinel, &start(&sentinel, "langgraph", TASK)), "All done");
    let requests = model.requests();
    assert_eq!(requests[0].body.get("tools"), None);
    let bare = json!({"name": "t__bare", "parameters": {"type": "object", "properties": {}}});
    assert!(requests[1].functions().contains(&&bare), "{}", requests[1].body);
}

#[test]
fn too_many_tools_are_an_error_before_the_model_is_asked() {
    let model = Model::scripted([]);
    let tools = (0..116).map(|number| json!({"name": format!("more{number}"), "inputSchema": {"type": "object"}}));
    assert_failed(&solo(&rig_listing(&model, tools.collect()).serve()), &["129 tools", "128", "narrow"]);
    assert!(model.requests().is_empty());
}

#[test]
fn awkward_schemas_are_adapted_for_the_model_alone_and_a_refused_one_is_left_out_by_name() {
    let schemas = [
        ("list", json!({"type": "object", "properties": {"all": {"type": "array"}}, "required": []})),
        ("either", json!({"type": "object", "oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]})),
        ("hopeless", json!({"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}})),
    ];
    let model = Model::answering(|request| match request.messages("tool").len() {
        _ if request.tools().contains(&"t__hopeless") => refuse(400, "Invalid schema for function 't__hopeless'"),
        0 => call("t__echo", json!({})),
        _ => say("Done"),
    });
    let tools = schemas.iter().map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
    let sentinel = rig_listing(&model, tools.collect()).serve();
    assert_fields(&solo(&sentinel), json!({"answer": "Done", "toolCalls": [{"status": "EXECUTED"}]}));
    assert_mentions(sentinel.log(), &["refused the tool t__hopeless"]);

    let last = model.last();
    let offered = |name: &str| &last.functions().into_iter().find(|tool| tool["name"] == name).unwrap()["parameters"];
    assert_eq!(*offered("t__list"), json!({"type": "object", "properties": {"all": {"type": "array", "items": {}}}}));
    assert_eq!(*offered("t__either"), json!({"type": "object", "properties": {"a": {}, "b": {}}}));
    let listed = data(sentinel.admin(r#"{ mcpTools(serverName: "t") { inputSchema } }"#, json!({})));
    assert!(listed.as_array().unwrap().contains(&json!({"inputSchema": schemas[1].1})), "{listed}");
}

#[test]
fn a_busy_server_is_asked_again_no_sooner_than_it_says() {
    let model = Model::scripted([Reply::Http(429, "retry-after: 1\r\n", String::new()), say("Done")]);
    assert_answer(&solo(&rig_with(&model, "").serve()), "Done");
    let requests = model.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[test]
fn a_stream_that_breaks_off_is_asked_for_again_and_its_half_is_not_used() {
    let half = delta(json!({"tool_calls": [tool_call("a", "t__echo", json!({}))]}));
    let failure = json!({"error": {"message": "overloaded"}});
    let model =
        Model::scripted([Reply::Stream(events([half.clone()])), Reply::Stream(events([half, failure])), say("Done")]);
    assert_fields(&solo(&rig_with(&model, "").serve()), json!({"answer": "Done", "toolCalls": []}));
}

#[test]
fn the_key_goes_to_the_model_and_nowhere_else() {
    let key = "a-canary-that-opens-the-model";
    let model = Model::scripted([refuse(401, &format!("Incorrect API key: {key}"))]);
    let sentinel = rig_with(&model, "").home.env("OPENAI_API_KEY", key).env("LOG_LEVEL", "trace").serve();
    let run = solo(&sentinel);
    assert_failed(&run, &["401", "Incorrect API key"]);
    assert_mentions(model.last().head, &[&format!("authorization: Bearer {key}")]);
    assert_eq!(model.last().body["model"], "scripted");
    assert!(!format!("{run}{}", sentinel.log()).contains(key));
}

#[test]
fn a_reply_that_was_cut_short_runs_nothing_and_is_no_answer() {
    let ending = |reason| json!({"choices": [{"delta": {}, "finish_reason": reason}]});
    let half_call = delta(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "t__echo"}}]}));
    let model = Model::scripted([
        Reply::Stream(events([half_call, ending("length")])),
        Reply::Stream(events([delta(json!({"content": "It is"})), ending("content_filter")])),
    ]);
    let rig = rig_with(&model, "");
    let sentinel = rig.serve();
    ["length", "content_filter"].iter().for_each(|reason| assert_failed(&solo(&sentinel), &["cut short", reason]));
    assert!(rig.received().is_empty());
}

#[test]
fn streamed_reasoning_goes_back_in_whole_blocks() {
    let thought = |more: Value| delta(json!({"reasoning_details": [more]}));
    let text = |text, signature| json!({"type": "reasoning.text", "index": 0, "format": "f", "text": text, "signature": signature});
    let sealed = |data| json!({"type": "reasoning.encrypted", "index": 1, "data": data});
    let fragments = [text("I ", ""), text("think", ""), text("", "signed"), sealed("a"), sealed("b")].map(thought);
    let call = delta(json!({"tool_calls": [tool_call("a", "t__echo", json!({}))]}));
    let model =
        Model::scripted([Reply::Stream(events(fragments.into_iter().chain([call])) + "data: [DONE]\n\n"), say("Done")]);
    assert_answer(&solo(&rig_with(&model, "").serve()), "Done");
    assert_eq!(
        model.last().messages("assistant")[0]["reasoning_details"],
        json!([text("I think", "signed"), sealed("a"), sealed("b")])
    );
}

#[test]
fn a_router_s_error_keeps_its_provider_s_words() {
    let error = |raw: &str| {
        let error = json!({"message": "Provider returned error", "metadata": {"raw": raw, "provider_name": "Acme"}});
        Reply::Http(400, "", json!({"error": error}).to_string())
    };
    let model = Model::scripted([error("bad schema for t__pid"), error("the prompt is too long")]);
    assert_failed(&solo(&rig_with(&model, "").serve()), &["Acme", "the prompt is too long"]);
    assert!(!model.last().tools().contains(&"t__pid"));
}

#[test]
fn an_overload_is_waited_out() {
    let model = Model::scripted([vec![refuse(503, "overloaded"); 5], vec![say("Done")]].concat());
    assert_answer(&solo(&rig_with(&model, "").serve()), "Done");
}
