#[path = "../../../actors/src/builtin/sandbox/profile.rs"]
mod profile;
#[path = "../../../actors/src/builtin/sandbox/shell.rs"]
mod shell;

use profile::Profile;
use shell::Classification::{Denied, Listed};

/// No line hides a command that comes before or after it, and quoted text is never a command. Nothing is run.
pub fn shell_line(input: &[u8]) {
    let Some([line]) = crate::parts(input) else { return };
    let profile = Profile {
        auto_approve: ["ls", "cat", "git status"].map(String::from).into(),
        always_deny: ["halt -f", "> log"].map(String::from).into(),
    };
    let classify = |line: &str| shell::classify(line, &profile);
    if classify(line) == Listed {
        assert_ne!(classify(&format!("touch x; {line}")), Listed);
        assert_ne!(classify(&format!("{line}\n\ntouch x")), Listed);
        assert!(matches!(classify(&format!("{line}\n\nhalt -f")), Denied(_)));
    }
    // Brackets and backquotes count towards the limits on nesting even inside quotes.
    if line.matches(['(', '{', '[', '`']).count() <= 12 {
        assert_eq!(classify(&format!("cat '{}'", line.replace('\'', r"'\''"))), Listed);
    }
}
