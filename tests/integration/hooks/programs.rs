//! `sentinel hook` and `sentinel-hook`, together and each without the other.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{HOOK_PROGRAM, before, send_to};
use crate::support::{Home, assert_mentions, stdout};

const CONFIG: &str = "[builtins]\nhooks = true\n[[policy.rules]]\ntool = 'agent.read'\ndecision = 'ALLOW'\n";

/// Puts a program in a folder that does not have the other one.
fn alone(home: &Home, program: &str, name: &str) -> String {
    let copy = home.path().join(name);
    // A process that another test starts meanwhile would inherit a file that this one has open, and keep it busy.
    assert!(Command::new("cp").arg(program).arg(&copy).status().unwrap().success());
    copy.display().to_string()
}

fn read_event() -> String {
    before("Read", json!({"file_path": "/srv/app/a"}), "").to_string()
}

#[test]
fn the_small_program_alone_needs_a_running_serve_and_denies_without_one() {
    let home = Home::new().config(CONFIG);
    let program = alone(&home, HOOK_PROGRAM, "sentinel-hook");
    let send = |home: &Home, event: &str| stdout(&send_to(home.program(&program).arg("claude"), event));
    assert_mentions(send(&home, &read_event()), &["\"deny\"", "no `serve` is running", "cannot be started"]);
    assert_eq!(send(&home, r#"{"hook_event_name": "UserPromptSubmit", "prompt": "hello"}"#).trim(), "{}");

    let sentinel = home.serve();
    assert_eq!(send(&sentinel.home, &read_event()).trim(), "{}");
    assert_eq!(stdout(&send_to(sentinel.home.command().args(["hook", "claude"]), &read_event())).trim(), "{}");
}

#[test]
fn installing_names_the_small_program_if_it_is_there_and_replaces_the_other_command() {
    let home = Home::new().config(CONFIG);
    let (program, file) = (alone(&home, env!("CARGO_BIN_EXE_sentinel"), "sentinel-copy"), ".claude/settings.json");
    let counts = || {
        let settings = fs::read_to_string(home.path().join(file)).unwrap();
        [" hook claude", "/sentinel-hook claude"].map(|command| settings.matches(command).count())
    };
    assert!(home.program(&program).args(["hook", "install", "claude"]).output().unwrap().status.success());
    assert_eq!(counts(), [4, 0]);
    home.run(&["hook", "install", "claude"]);
    assert_eq!(counts(), [0, 4]);

    let (file, moved) = (home.path().join(file), alone(&home, HOOK_PROGRAM, "sentinel-hook"));
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(HOOK_PROGRAM, &moved)).unwrap();
    assert_mentions(stdout(&home.run(&["check"])), &["/sentinel is gone"]);
}
