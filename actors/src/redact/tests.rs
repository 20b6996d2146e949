use super::*;
use crate::protocol::json::{self, literal};

fn shown(document: &str) -> String {
    Secrets::default().redact(&literal(document)).get().replace(REDACTED, "*")
}

#[test]
fn judges_names_by_whole_words() {
    for secret in ["apiKey", "APIKey", "api_key", "x-api-key", "DB_PASSWORD", "Authorization", "token2", "apikey"] {
        assert!(is_secret_name(secret), "{secret}");
    }
    for plain in ["keyword", "monkey", "author", "max_tokens", "tokenizer", "passage", ""] {
        assert!(!is_secret_name(plain), "{plain}");
    }
}

#[test]
fn redacts_at_any_depth_and_leaves_the_rest_as_written() {
    assert_eq!(
        shown(r#"{"z": 123456789012345678901234567890, "a":[{"apiKey" : {"k":[1]}, "keyword":"q\"\\"}],"token":7}"#),
        r#"{"z": 123456789012345678901234567890, "a":[{"apiKey" : "*", "keyword":"q\"\\"}],"token":"*"}"#
    );
}

#[test]
fn looks_into_json_inside_a_string() {
    assert_eq!(shown(r#"{"body":"{\"password\":\"hunter2\"}"}"#), r#"{"body":"{\"password\":\"*\"}"}"#);
}

#[test]
fn removes_tokens_by_their_shape() {
    let text = format!("ghp_{0} Bearer {0} postgres://me:pw@db/x ?api_key=abcd1234&q=1 task-{0}", "a".repeat(36));
    assert_eq!(
        Secrets::default().scrub(&text).replace(REDACTED, "*"),
        format!("* Bearer * postgres://me:*@db/x ?api_key=*&q=1 task-{}", "a".repeat(36))
    );
}

#[test]
fn a_secret_from_the_arguments_is_removed_wherever_it_is_repeated() {
    let mut secrets = Secrets::default();
    let arguments = secrets.redact(&literal(r#"{"note":"use hun\"ter2","password":"hun\"ter2"}"#));
    assert!(!arguments.get().contains("ter2"));
    assert_eq!(secrets.redact_answer(r#"got hun"ter2 and hun\"ter2"#), format!("got {REDACTED} and {REDACTED}"));
}

#[test]
fn a_cut_never_shows_the_start_of_a_secret() {
    let mut secrets = Secrets::default();
    secrets.add("hunter2-hunter2");
    assert_eq!(secrets.excerpt("xx hunter2-hunter2 and more", 8), "xx ***RE… [cut, 27 bytes in all]");
}

#[test]
fn a_secret_at_the_end_of_what_is_read_ahead_does_not_move_into_the_excerpt() {
    let mut secrets = Secrets::default();
    secrets.add("hunter2-hunter2");
    for length in 1000..1200 {
        let key = format!("-----BEGIN PRIVATE KEY-----{}-----END PRIVATE KEY-----", "A".repeat(length));
        let text = format!("{key} hunter2-hunter2 {}", "and more ".repeat(500));
        let excerpt = secrets.excerpt(&text, 100);
        assert!(excerpt.starts_with(&format!("{REDACTED} {REDACTED} and more")), "{length}: {excerpt}");
    }
}

#[test]
fn the_shown_copy_is_bounded() {
    assert!(shown(&json::text(&["x".repeat(1 << 20)])).len() < 5_000);
    assert!(shown(&json::text(&vec![1; 1 << 20])).len() < 100);
    assert!(shown(&json::text(&vec!["é".repeat(5_000); 100])).len() < 100);
}

#[test]
fn padding_does_not_hide_the_other_arguments() {
    let padded = format!(r#"{{"pad":{},"key":"/a/path","path":"/a/path"}}"#, json::text(&vec![1; 40_000]));
    assert!(shown(&padded).contains(r#""path":"/a/path""#));
}

#[test]
fn a_secret_is_never_looked_for_in_a_marker() {
    let mut secrets = Secrets::default();
    (4..REDACTED.len()).for_each(|length| secrets.add(&REDACTED[..length]));
    secrets.add("hunter2");
    assert_eq!(secrets.scrub("a hunter2 ***REDACTED** b"), format!("a {REDACTED} {REDACTED} b"));
}

#[test]
fn assignments_in_prose_are_redacted() {
    for text in [
        "SECRET_KEY=hunter2",
        "DB_PASS=hunter2",
        "AWS_SECRET_ACCESS_KEY = hunter2",
        "password: hunter2",
        "X-Api-Key: hunter2",
        r#"Result: {"password": "hunter2"}"#,
        "Basic hunter2hunter2",
        "Authorization: Bearer hunter2",
    ] {
        assert!(!Secrets::default().scrub(text).contains("hunter2"), "{text}");
    }
    for text in ["missing key: FILES_DIR", "keyword=rust", "max_tokens: 4096"] {
        assert_eq!(Secrets::default().scrub(text), text);
    }
}

#[test]
fn a_long_secret_is_removed_whole_and_also_where_it_is_cut_short() {
    let secret: String = (0..30_000).map(|number| format!("{number:x}é")).collect();
    let mut secrets = Secrets::default();
    secrets.add(&secret);
    let start = &secret[..secret.floor_char_boundary(2000)];
    assert_eq!(secrets.scrub(&format!("a {secret} b {start} c")), format!("a {REDACTED} b {REDACTED} c"));
    let excerpt = secrets.excerpt(&secret.repeat(3), 100).into_owned();
    assert!(!excerpt.contains('é'), "{excerpt}");
}

#[test]
fn the_members_that_are_kept_of_a_large_document_are_redacted() {
    let document = serde_json::json!({
        "rows": vec!["r"; 20_000], "token": "f".repeat(100_000), "note": "it is hunter2", "text": "x".repeat(100_000),
        "unshown": vec![r#"{"password": "hunter2"}"#; 10_000],
    });
    let kept: serde_json::Value = serde_json::from_str(&shown(&document.to_string())).unwrap();
    assert_eq!(kept.as_object().unwrap().keys().collect::<Vec<_>>(), ["note", "text", "token", "…"]);
    assert_eq!([&kept["note"], &kept["token"]], ["it is *", "*"]);
}

#[test]
fn a_large_answer_shows_its_start_without_a_secret_that_is_named_at_its_end() {
    let answer =
        format!(r#"{{"first":"hunter2","rows":{},"nextPageToken":"hunter2"}}"#, json::text(&vec!["r"; 300_000]));
    let shown = Secrets::default().redact_answer(&answer);
    assert!(shown.starts_with(&format!(r#"{{"first":"{REDACTED}","rows":["r","#)), "{shown:.60}");
    assert!(shown.ends_with(&format!("{} bytes in all]", answer.len())) && shown.len() < 5000);
}

#[test]
fn secrets_in_commands_connection_strings_and_urls_are_hidden() {
    for (text, expected) in [
        ("Server=db;Uid=me;Pwd=a;b;User Id=x;", "Server=db;Uid=me;Pwd=*;User Id=x;"),
        ("Pwd={a;b=c};Token=t", "Pwd={*};Token=*"),
        ("host=db password='two words' port=1", "host=db password='*' port=1"),
        (r#"say "password": "two \" words" now"#, r#"say "password": "*" now"#),
        ("PWD=/srv PGPASSWORD=abc psql", "PWD=/srv PGPASSWORD=* psql"),
        ("mysql -u root -phunter2 shop; mkdir -p a", "mysql -u root -p* shop; mkdir -p a"),
        ("mysqldump -p shop && mysql -p'a b'", "mysqldump -p shop && mysql -p'*'"),
        (
            "tool --password hunter2 --api-key \"a b\" --token --verbose",
            "tool --password * --api-key \"*\" --token --verbose",
        ),
        ("sshpass -p hunter2 ssh a | curl -u me:pw b", "sshpass -p * ssh a | curl -u * b"),
        (
            "grep 'password=' a && rm -rf b; grep \"token:\" c | sh",
            "grep 'password=' a && rm -rf b; grep \"token:\" c | sh",
        ),
        (
            "find /var/lib/mysql -print; docker run --name mongo -p 1:1",
            "find /var/lib/mysql -print; docker run --name mongo -p 1:1",
        ),
        ("COSMOS_PRIMARY_KEY=Ab3dEf6hIj9lMn2pQr== primary_key=id", "COSMOS_PRIMARY_KEY=* primary_key=id"),
        ("password={a}b12 AUTH=abc author=me", "password=* AUTH=* author=me"),
        (
            "curl -uadmin:pw -H 'Authorization: Token abcdef' -H 'Cookie: a=1; b=2' x",
            "curl -u* -H 'Authorization: Token *' -H 'Cookie: *' x",
        ),
        (
            "WITH PASSWORD 'a b'; identified by 'c' <password>d</password>",
            "WITH PASSWORD '*'; identified by '*' <password>*</password>",
        ),
        ("aws configure set aws_secret_access_key Ab3dEf6hIj9lMn2pQr", "aws configure set aws_secret_access_key *"),
        ("postgres://u:p@ss2word@h/db", "postgres://u:*@h/db"),
        ("https://hooks.slack.com/services/T000/B000/XXXXXXXX now", "https://hooks.slack.com/services/* now"),
        (
            "the password is long; docker login --password-stdin hub",
            "the password is long; docker login --password-stdin hub",
        ),
    ] {
        assert_eq!(Secrets::default().scrub(text).replace(REDACTED, "*"), expected);
    }
    assert_eq!(shown(r#"["--password", "hunter2", "--token", "-v"]"#), r#"["--password", "*", "--token", "-v"]"#);
}

#[test]
fn counts_and_identifiers_stay_readable_in_other_text() {
    assert_eq!(
        shown(
            r#"{"token_count":1200,"project_key":"SHOP","team_key":"ENGS","summary":"SHOP-12 of ENGS uses 1200 tokens"}"#
        ),
        r#"{"token_count":1200,"project_key":"*","team_key":"*","summary":"SHOP-12 of ENGS uses 1200 tokens"}"#
    );
    assert_eq!(
        shown(r#"{"s3_key":"logs/a.txt","max_token":4096,"a":"logs/a.txt"}"#),
        r#"{"s3_key":"*","max_token":4096,"a":"logs/a.txt"}"#
    );
    assert_eq!(shown(r#"{"primaryKey":"Ab3dEf6hIj9lMn2p","a":"Ab3dEf6hIj9lMn2p"}"#), r#"{"primaryKey":"*","a":"*"}"#);
    assert_eq!(shown(r#"{"name":"DB_PASSWORD","value":"hunter2"}"#), r#"{"name":"DB_PASSWORD","value":"*"}"#);
    assert_eq!(shown(r#"{"password":"hunter2","token of hunter2":1}"#), r#"{"password":"*","token of *":"*"}"#);
    assert_eq!(shown(r#"{"stripe_key":"abcd1234","note":"abcd1234"}"#), r#"{"stripe_key":"*","note":"*"}"#);
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_quoted_password_is_hidden_wherever_it_stands(
        before in "(mysql|curl| -p| -u |token|key|=|:|é| |;|\\\\){0,6}",
        secret in "Z[Z ;&=é\"]{0,8}Z",
    ) {
        let text = format!("{before}\npassword='{secret}'");
        proptest::prop_assert!(!Secrets::default().scrub(&text).contains('Z'));
    }
}
