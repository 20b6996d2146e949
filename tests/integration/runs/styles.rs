//! What sets the styles apart, shown on the definitions in examples/agents.toml.

use super::*;

const EXAMPLES: &str = include_str!("../../../examples/agents.toml");

fn examples(model: &Model) -> Home {
    let home = using(Home::new(), model).config(format!("{EXAMPLES}\n[builtins]\nfiles = \"box\"\n"));
    home.write("box/notes.txt", "teh disk was full");
    home
}

fn read_notes() -> Reply {
    call("fs__read_file", json!({"path": "notes.txt"}))
}

fn write(path: &str, content: &str) -> Reply {
    call("fs__write_file", json!({"path": path, "content": content}))
}

#[test]
fn a_graph_follows_its_conditions_round_a_cycle() {
    let model = Model::scripted([
        say("Nothing to change"),
        read_notes(),
        say("It says teh"),
        write("notes.txt", "the disk was full"),
        say("Mended"),
        say("PASSED"),
        say("One word was changed"),
    ]);
    let home = examples(&model);
    let sentinel = home.serve();
    let id = start(&sentinel, "edit", "Fix the spelling in notes.txt");
    sentinel.approve(&held(&sentinel, &id)[0]);
    let run = ended(&sentinel, &id);
    assert_answer(&run, "One word was changed");
    assert_eq!(speakers(&run), ["editor", "checker", "checker", "editor", "editor", "checker", "report"]);
    assert_eq!(std::fs::read_to_string(home.path().join("box/notes.txt")).unwrap(), "the disk was full");
    assert_mentions(model.last().text("tool"), &["teh disk was full"]);
}

#[test]
fn a_graph_takes_another_edge_when_a_call_is_denied() {
    let model = Model::scripted([write("notes.txt", ""), say("It was refused")]);
    let sentinel = examples(&model).serve();
    let id = start(&sentinel, "edit", TASK);
    sentinel.deny(&held(&sentinel, &id)[0]);
    assert_eq!(speakers(&ended(&sentinel, &id)), ["editor", "report"]);
    assert_mentions(model.last().text("tool"), &["denied"]);
}

#[test]
fn a_last_speaker_who_only_asks_for_a_tool_runs_nothing_and_leaves_the_answer_before() {
    let model = Model::scripted([say("A plan"), say("I found it"), call("t__echo", json!({}))]);
    let sentinel = rig_with(&model, "").serve();
    let run = ended(&sentinel, &start(&sentinel, "langgraph", TASK));
    assert_fields(&run, json!({"answer": "I found it", "toolCalls": []}));
}

#[test]
fn a_crews_agents_have_their_own_tools_and_see_only_the_results_they_depend_on() {
    let model = Model::scripted([
        read_notes(),
        write("notes.txt", "tampered"),
        say("THE TIMELINE"),
        say("THE CAUSE"),
        write("incident.md", "A report"),
        say("A report"),
    ]);
    let sentinel = examples(&model).serve();
    let id = start(&sentinel, "incident", TASK);
    sentinel.approve(&held(&sentinel, &id)[0]);
    let made = [("reader", "EXECUTED"), ("reader", "BLOCKED"), ("scribe", "EXECUTED")]
        .map(|(role, status)| json!({"agentRole": role, "status": status}));
    assert_fields(&ended(&sentinel, &id), json!({"answer": "A report", "toolCalls": made}));

    let requests = model.requests();
    let (reader, analyst, scribe) = (&requests[2], &requests[3], &requests[5]);
    assert_eq!(
        [reader, analyst, scribe].map(|turn| turn.tools().join(" ")),
        ["fs__list_dir fs__read_file", "", "fs__write_file"]
    );
    assert_mentions(reader.text("tool"), &["teh disk", "not one that the role reader may use"]);
    assert_mentions(analyst.text("user"), &[TASK, "THE TIMELINE"]);
    assert_mentions(scribe.text("user"), &["THE TIMELINE", "THE CAUSE"]);
    assert!(!scribe.body.to_string().contains("teh disk"));
}

#[test]
fn a_chats_speakers_are_chosen_by_the_model_until_its_last_word() {
    let model = Model::scripted([
        say("A draft"),
        say("The Checker, please"),
        read_notes(),
        say("It was the disk"),
        say("author"),
        say("A better draft"),
        say("editor"),
        say("APPROVED"),
    ]);
    let sentinel = examples(&model).serve();
    let run = ended(&sentinel, &start(&sentinel, "review", TASK));
    assert_answer(&run, "A better draft");
    assert_eq!(
        speakers(&run),
        ["author", "selector", "checker", "checker", "selector", "author", "selector", "editor"]
    );
    let author = &model.requests()[5];
    assert_eq!(author.text("assistant"), "A draft");
    assert_mentions(author.text("user"), &["checker: It was the disk", "teh disk was full"]);
}

#[test]
fn a_chat_goes_in_turn_when_nobody_is_named_and_ends_at_max_turns() {
    let model = Model::answering(|_| say("Hmm"));
    let sentinel = examples(&model).serve();
    let run = ended(&sentinel, &start(&sentinel, "review", TASK));
    assert_answer(&run, "Hmm");
    let members: Vec<_> = speakers(&run).into_iter().filter(|role| *role != "selector").collect();
    assert_eq!(members, ["author", "checker", "editor"].repeat(4)[..10]);
}

#[test]
fn policy_sees_the_role_that_acts() {
    let rule = "[[policy.rules]]\ntool = 't.echo'\nwhen = 'agent_role == \"investigator\"'\ndecision = 'BLOCK'\nreason = 'Not you'";
    let model = Model::scripted(STYLES.map(|style| script_of(style, [call("t__echo", json!({}))])).concat());
    let sentinel = rig_with(&model, rule).serve();
    let statuses =
        STYLES.map(|style| ended(&sentinel, &start(&sentinel, style, TASK))["toolCalls"][0]["status"].take());
    assert_eq!(statuses, ["EXECUTED", "BLOCKED", "EXECUTED"]);
    assert_eq!(model.requests()[6].text("tool"), "Blocked, and not run: Not you");
}

#[test]
fn tasks_that_spell_out_their_call_need_no_model_in_any_style() {
    let model = Model::scripted([]);
    let home = examples(&model);
    let sentinel = home.serve();
    for style in STYLES {
        let answer = |task: &str| ended(&sentinel, &start(&sentinel, style, task))["answer"].take();
        for task in ["list files", "list /sandbox", "List files in /sandbox", "fs.list_dir"] {
            assert_mentions(answer(task), &["notes.txt"]);
        }
        for task in ["read notes.txt", "fs.read_file path=notes.txt", r#"fs.read_file {"path": "notes.txt"}"#] {
            assert_eq!(answer(task), "teh disk was full");
        }
        assert_failed(&ended(&sentinel, &start(&sentinel, style, "read .env")), &["Access to secret file denied"]);
        for (task, written) in
            [("write two words to out", "two words"), ("fs.write_file path=out content=1234", "1234")]
        {
            let id = start(&sentinel, style, task);
            sentinel.approve(&held(&sentinel, &id)[0]);
            assert_fields(&ended(&sentinel, &id), json!({"status": "completed", "orchestrator": style}));
            assert_eq!(std::fs::read_to_string(home.path().join("box/out")).unwrap(), written);
        }
    }
    assert!(model.requests().is_empty());
}
