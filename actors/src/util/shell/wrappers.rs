//! The commands that a command runs in turn, as `sudo`, `xargs` and `sh -c` do.

use super::{Command, Line, UNKNOWN, Word, file_name};

const MAX_DEPTH: usize = 4;
/// How many places in one command are tried as the start of another.
const MAX_STARTS: usize = 16;
const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"];
/// These join their words, and have a shell read the result.
const EVALUATORS: &[&str] = &["eval", "watch", "ssh", "parallel"];
/// Programs that run a command which follows their options.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "caffeinate", "command", "doas", "env", "exec", "fakeroot", "ionice", "ltrace", "nice", "noglob",
    "nohup", "nsenter", "pkexec", "prlimit", "script", "setpriv", "setsid", "stdbuf", "strace", "sudo", "systemd-run", "time",
    "toybox", "trap", "unbuffer", "unshare", "xargs",
];
/// These take one word of their own before the command.
const WRAPPERS_WITH_OPERAND: &[&str] = &["chroot", "chrt", "flock", "runuser", "ssh", "su", "taskset", "timeout"];
/// The options of `find` and `fd` that a command follows.
const EXEC_OPTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir", "--exec", "--exec-batch"];

/// Every command that this one may run, at any depth. One that cannot be told has [`UNKNOWN`] as its program.
pub(crate) fn commands_within(command: &Command) -> Vec<Command> {
    let mut found = Found { commands: Vec::new(), starts_left: MAX_STARTS };
    found.look_inside(&command.words[command.assignments..], 0);
    found.commands
}

struct Found {
    commands: Vec<Command>,
    starts_left: usize,
}

fn unknown() -> Word {
    Word::literal(&UNKNOWN.to_string())
}

impl Found {
    fn look_inside(&mut self, words: &[Word], depth: usize) {
        let Some((program, rest)) = words.split_first() else { return };
        let program = file_name(&program.text).to_lowercase();
        let is = |programs: &[&str]| programs.contains(&&*program);
        if is(SHELLS) {
            return self.look_inside_shell(rest, depth);
        }
        let is_wrapper = is(WRAPPERS) || is(WRAPPERS_WITH_OPERAND) || is(EVALUATORS);
        let starts = if is_wrapper { starts(rest, is(WRAPPERS_WITH_OPERAND)) } else { Vec::new() };
        for inner in starts.into_iter().map(|start| &rest[start..]) {
            if is(EVALUATORS) || inner[0].text.contains(char::is_whitespace) {
                self.add_text(&Vec::from_iter(inner.iter().map(|word| &*word.text)).join(" "), depth);
            } else {
                // xargs adds words from its input.
                self.add(inner.iter().cloned().chain((program == "xargs").then(unknown)).collect(), depth);
            }
        }
        // `env -S'…'` and `su --command='…'` carry a line inside an option.
        for option in rest.iter().filter(|word| is_wrapper && word.text.starts_with('-')) {
            let value = option.text.split_once('=').map(|(_, value)| value).or(option.text.get(2..));
            value.filter(|value| value.contains(' ')).inspect(|value| self.add_text(value, depth));
        }
        for at in (0..rest.len()).filter(|at| EXEC_OPTIONS.contains(&&*rest[*at].text)) {
            let inner = rest[at + 1..].iter().take_while(|word| ![";", "+"].contains(&&*word.text));
            self.add(inner.map(|word| if word.text == "{}" { unknown() } else { word.clone() }).collect(), depth);
        }
    }

    fn look_inside_shell(&mut self, rest: &[Word], depth: usize) {
        let is_option = |word: &&Word| word.text.starts_with(['-', '+']);
        let has_flag = |flag| {
            rest.iter().filter(is_option).any(|option| !option.text.starts_with("--") && option.text.contains(flag))
        };
        let mut operands = rest.iter().filter(|word| !is_option(word));
        if has_flag('c') {
            return operands.for_each(|text| self.add_text(&text.text, depth));
        }
        // A shell without a script reads its commands from its input.
        let has_script = operands.any(|file| file.is_literal() && !file.text.starts_with("/dev/"));
        let only_prints = rest.iter().any(|word| ["--version", "--help"].contains(&&*word.text));
        if !only_prints && (!has_script || has_flag('s')) {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        self.commands.push(Command { words: vec![unknown()], ..Command::default() });
    }

    fn has_room(&mut self, depth: usize) -> bool {
        if self.starts_left == 0 || depth >= MAX_DEPTH {
            self.give_up();
            return false;
        }
        self.starts_left -= 1;
        true
    }

    fn add(&mut self, words: Vec<Word>, depth: usize) {
        if !words.is_empty() && self.has_room(depth) {
            self.look_inside(&words, depth + 1);
            self.commands.push(Command { words, ..Command::default() });
        }
    }

    fn add_text(&mut self, text: &str, depth: usize) {
        if !self.has_room(depth) {
            return;
        }
        let line = Line::parse(text);
        if line.is_unreadable {
            self.give_up();
        }
        for command in line.commands {
            self.look_inside(&command.words[command.assignments..], depth + 1);
            self.commands.push(command);
        }
    }
}

/// Where a wrapper's command may start. A word after an option is either that option's value or the program.
fn starts(words: &[Word], mut has_operand: bool) -> Vec<usize> {
    let (mut starts, mut follows_option) = (Vec::new(), false);
    for (at, Word { text, .. }) in words.iter().enumerate() {
        let is_setting = text.split_once('=').is_some_and(|(name, _)| !name.contains(char::is_whitespace));
        if text.starts_with('-') || is_setting {
            follows_option = !is_setting && text != "--";
            continue;
        }
        starts.push(at);
        if !std::mem::take(&mut follows_option) && !std::mem::take(&mut has_operand) {
            break;
        }
    }
    starts
}
