use serde_json::Value;

use crate::protocol::json::{self, Object, RawValue};
use crate::redact::Secrets;

const SECRET: &str = "Zq7Wx9Kv";
/// These are the limits on a document and on an answer, with room for the note that says what was cut.
const MAX_DOCUMENT_BYTES: usize = 64 * 1024 + 128;
const MAX_ANSWER_BYTES: usize = 4 * 1024 + 128;

/// The canonical form, the indented form and an opened object all mean what serde reads from the original.
pub fn json(input: &[u8]) {
    let is_accepted = json::check(input).is_ok();
    let Ok(raw) = serde_json::from_slice::<&RawValue>(input) else { return assert!(!is_accepted) };
    let canonical_of = |text: &str| json::canonical(serde_json::from_str(text).unwrap());
    let (canonical, pretty) = (json::canonical(raw), json::pretty(raw));
    assert_eq!(canonical_of(&canonical), canonical);

    let Ok(value) = serde_json::from_slice::<Value>(input) else { return assert!(!is_accepted) };
    let read = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!((&read(&canonical), &read(&pretty)), (&value, &value));
    assert_eq!(canonical_of(&pretty), canonical);
    assert_eq!(json::check(canonical.as_bytes()).is_ok(), is_accepted);
    let sorted = value.to_string();
    assert_eq!(canonical_of(&format!("{value:#}")), sorted);
    // Only a duplicate key makes serde drop a member, and every member has one colon outside its strings.
    let colons = |text: &str| text.matches(':').count();
    assert_eq!(colons(&canonical) == colons(&sorted), is_accepted);

    assert_eq!(Object::open(raw).is_some(), value.is_object());
    if let (Some(object), Some(members)) = (Object::open(raw), value.as_object()) {
        assert_eq!(json::canonical(&object.to_raw()), canonical);
        assert!(members.iter().all(|(key, member)| object.read::<Value>(key).as_ref() == Some(member)));
    }
}

/// A redacted document is valid JSON, is bounded, and lacks a planted secret.
///
/// In the input, `~` stands for the secret. The first few `^` stand for long text, so that the limits are in reach.
pub fn redaction(input: &[u8]) {
    let Some([text]) = crate::parts::<1>(input).filter(|[text]| !text.contains("Zq7")) else { return };
    let text = text.replace('~', SECRET).replacen('^', &"x ".repeat(2000), 24);

    let mut secrets = Secrets::default();
    secrets.add(SECRET);
    let answer = secrets.redact_answer(&text);
    assert!(!answer.contains(SECRET), "{answer}");
    // A marker is longer than the shortest secret that it replaces.
    assert!(answer.len() <= 4 * MAX_ANSWER_BYTES);
    assert!(!secrets.excerpt(&text, input.len() / 2).contains(SECRET));

    let document = format!(r#"{{"password":"{SECRET}","rest":{text}}}"#);
    let Ok(document) = serde_json::from_str::<&RawValue>(&document) else { return };
    let shown = Secrets::default().redact(document);
    // A rewrite that is not valid JSON would be shown as `null`.
    assert!(shown.get().starts_with('{') && shown.get().len() <= MAX_DOCUMENT_BYTES);
    assert!(!json::canonical(&shown).contains(SECRET), "{shown}");
}
