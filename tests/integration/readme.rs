//! The README's walk-through, run as it is printed.

use std::fs;

use crate::support::{Home, stderr, stdout};

const README: &str = include_str!("../../README.md");

fn is_call_id(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn follow_the_walk_through(home: &Home) {
    let (block, _) = README.split_once("```console").unwrap().1.split_once("\n```").unwrap();
    let mut last_id = String::new();
    for step in block.split("\n$ sentinel ").skip(1) {
        let (command, printed) = step.split_once('\n').unwrap();
        let words = shlex::split(command).unwrap();
        let output =
            home.run(&words.iter().map(|word| if word == "ID" { &*last_id } else { word }).collect::<Vec<_>>());
        let said = stdout(&output) + &stderr(&output);
        last_id = said.split_whitespace().find(|word| is_call_id(word)).unwrap_or_else(|| panic!("{said}")).to_owned();
        assert_eq!(said.replace(&last_id, "ID").trim_end(), printed);
    }
    assert_eq!(fs::read_to_string(home.path().join("sandbox/hello.txt")).unwrap(), "Hello");
}

#[test]
fn the_walk_through_works_as_printed() {
    let home = Home::new();
    let sentinel = home.serve();
    follow_the_walk_through(&home);
    assert!(sentinel.get("/metrics", &[]).body.contains("fs.write_file"), "the calls did not go through the server");
}

#[test]
fn the_walk_through_also_works_with_no_server() {
    follow_the_walk_through(&Home::new());
}
