use proptest::prelude::*;

use super::*;

fn shown(commands: &[Command]) -> Vec<String> {
    let words = |command: &Command| Vec::from_iter(command.words.iter().map(|word| word.text.replace(UNKNOWN, "?")));
    commands.iter().map(|command| words(command).join(" ")).collect()
}

#[test]
fn every_simple_command_is_found() {
    for (text, expected) in [
        ("a 1 | b && c; d &\ne", &["a 1", "b", "c", "d", "e"][..]),
        ("(a; { b; }) 2>&1", &["a", "b"]),
        ("a $(b `c`) \"$(d)\"", &["c", "b ?", "d", "a ? ?"]),
        ("a \"$(cat <<'E'\nIt's `b(c)` $(d)\n\nE\n)\" e", &["cat", "a It's `b(c)` $(d) e"]),
        ("a \"$(cat <<E\n$(b)\nE\n)\"", &["b", "cat", "a ?"]),
        ("a <(b) c", &["b", "a ? c"]),
        ("if a; then b; else ! c; fi", &["a", "b", "c"]),
        ("for x in 1; do a $x; done", &["for x in 1", "a ?"]),
        ("a <<E | b\n$(c)\nE\nd <<'E'\n$(e)\nE", &["c", "a", "b", "d"]),
        ("a 2>/dev/null 2 >/dev/null # b", &["a 2"]),
        ("'a'\"b\"\\c $'\\x64\\145' ${X:-f} $HOME/g ~/h", &["abc de ?f ~/g ~/h"]),
    ] {
        let line = Line::parse(text);
        assert_eq!(
            (shown(&line.commands), line.is_unreadable),
            (Vec::from_iter(expected.iter().map(|it| it.to_string())), false),
            "{text}"
        );
    }
}

#[test]
fn what_could_hide_a_command_is_unreadable() {
    for text in [
        "a 'open",
        "a &&",
        "| a",
        "(a",
        "a )",
        "then a",
        "a() { b; }",
        "(( a '$(b)' ))",
        "a ${x:-$(b)}",
        "a $(( $(b) ))",
        "a `b \"\\$(c)\"`",
        "a $'\\'; b; c '\\'",
        "a *(e:b:)",
        "a &>/dev/null b",
        "a <<E\nE\\\n\nb\nE",
        "case x in x) a;; esac",
        "a\0b",
    ] {
        assert!(Line::parse(text).is_unreadable, "{text:?}");
    }
}

#[test]
fn writing_and_assigning_are_noticed() {
    let has_effects = |text| Line::parse(text).commands.iter().any(|it| it.has_side_effects || it.assignments > 0);
    for text in
        ["a >f", "a >>f", "a >&f", "a <>f", "(a) >f", "X=1 a", "X+=1", "a ${X:=1}", "a ${X@P}", "a </dev/tcp/h/1"]
    {
        assert!(has_effects(text), "{text}");
    }
    for text in ["a <f", "a >/dev/null 2>&1", "a X=1", "a $X ${Y} $? ${Z:-1}", "a <<<b"] {
        assert!(!has_effects(text), "{text}");
    }
}

#[test]
fn wrappers_are_looked_through() {
    let within = |text| shown(&commands_within(&Line::parse(text).commands[0]));
    for text in [
        "sudo -u root rm x",
        "/usr/bin/env A=1 nice -n 5 rm x",
        "timeout 5 rm x",
        "bash -lc 'ls; rm x'",
        "eval rm x",
        "ssh host 'rm x'",
        "env -S'rm x'",
        "su root -c 'rm x'",
        "find . -exec rm x ';'",
    ] {
        assert!(within(text).contains(&"rm x".into()), "{text}: {:?}", within(text));
    }
    assert_eq!(within("xargs rm"), ["rm ?"]);
    assert_eq!(within("sudo ls $X"), ["ls ?"]);
    for text in ["sh", "bash -s x", "sh -c \"$X\"", "sudo sudo sudo sudo sudo sudo rm"] {
        assert!(within(text).contains(&"?".into()), "{text}");
    }
    assert!(within("bash build.sh").is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn quoted_text_is_one_word(text in "[ -~\n]{0,12}") {
        let line = Line::parse(&format!("a '{}'", text.replace('\'', r"'\''")));
        prop_assume!(!line.is_unreadable);
        prop_assert_eq!(line.commands.len(), 1);
        prop_assert_eq!(&line.commands[0].words[1..], [Word::literal(&text)]);
    }

    #[test]
    fn no_readable_line_hides_a_command_on_a_later_one(text in "[a;|&()<>'\"$`{}# \\\\]{0,8}") {
        let has_marker = |line: &Line| shown(&line.commands).contains(&"marker".into());
        let longer = Line::parse(&format!("{text}\n\nmarker"));
        prop_assert!(Line::parse(&text).is_unreadable || longer.is_unreadable || has_marker(&longer), "{:?}", text);
    }
}
