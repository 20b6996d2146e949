#[path = "../../../actors/src/builtin/sandbox/profile.rs"]
mod profile;
#[path = "../../../actors/src/builtin/sandbox/shell.rs"]
mod shell;

use std::panic;
use std::sync::Once;

use profile::Profile;
use shell::Classification::{Denied, Listed, Unlisted};

use crate::util::shell::{Line, commands_within};

/// brush-parser panics on some lines, and the sandbox takes those for unlisted. Any other panic stops the fuzzer.
fn tolerate_library_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let abort = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !panic.location().is_some_and(|place| place.file().contains("brush-parser")) {
                abort(panic);
            }
        }));
    });
}

/// No line hides a command that comes before or after it, and quoted text is never a command. Nothing is run.
pub fn shell_line(input: &[u8]) {
    let Some([line]) = crate::parts(input) else { return };
    let profile = Profile {
        auto_approve: ["ls", "cat", "git status"].map(String::from).into(),
        always_deny: ["halt -f", "> log"].map(String::from).into(),
    };
    tolerate_library_panics();
    let classify = |line: &str| panic::catch_unwind(|| shell::classify(line, &profile)).unwrap_or(Unlisted);
    if classify(line) == Listed {
        assert_ne!(classify(&format!("touch x; {line}")), Listed);
        assert_ne!(classify(&format!("{line}\n\ntouch x")), Listed);
        assert!(matches!(classify(&format!("{line}\n\nhalt -f")), Denied(_)));
    }
        // The matchers of rules read a line with the same parser, and also look inside programs that run others.
    let commands = Line::parse(line).commands;
    assert!(commands.iter().flat_map(commands_within).all(|inner| inner.assignments <= inner.words.len()));
    // Brackets and backquotes count towards the limits on nesting even inside quotes. No shell can be given a NUL.
    if line.matches(['(', '{', '[', '`']).count() <= 3 && !line.contains('\0') {
        assert_eq!(classify(&format!("cat '{}'", line.replace('\'', r"'\''"))), Listed);
    }
}
