#[path = "../../../src/config/env_file.rs"]
mod env_file;
#[path = "../../../src/config/expand.rs"]
mod expand;
#[path = "../../../src/config/source.rs"]
mod source;

mod locate {
    pub fn home() -> anyhow::Result<std::path::PathBuf> {
        anyhow::bail!("there is no home folder")
    }
}

use source::Source;

/// Every name is one word, and a quoted value arrives as it was.
pub fn env_files(input: &[u8]) {
    let Some([text]) = crate::parts(input) else { return };
    let parse = |text: String| env_file::parse(&Source { text, ..Source::empty() });
    for (name, _) in parse(text.into()).unwrap_or_default() {
        assert!(!name.is_empty() && !name.contains(char::is_whitespace) && !name.contains('='));
    }
    let quoted = format!("A=\"{}\"\nB=1", text.replace('\\', r"\\").replace('"', r#"\""#));
    assert_eq!(parse(quoted).unwrap(), [("A".into(), text.into()), ("B".into(), "1".into())]);
}

/// Any text can be escaped, and a variable's value is not expanded again.
pub fn expansion(input: &[u8]) {
    let Some([text]) = crate::parts(input) else { return };
    let expand = |written: &str| expand::expand(written, |name| (name == "A").then(|| text.to_owned()));
    // `${file:PATH}` would read whichever file the fuzzer named.
    if !text.contains("file:") {
        let _ = expand(text);
    }
    assert_eq!(expand(&text.replace('$', "${$}")).as_deref(), Ok(text));
    assert_eq!(expand("${A}").as_deref(), Ok(text));
}
