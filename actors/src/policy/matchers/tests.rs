use Decision::{Allow, ApprovalRequired, Block};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::policy::{FileSystem, Policy, Rule, Subject};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};

/// One rule for every tool. A call that it does not match is held.
struct Case {
    policy: Policy,
    files: FileSystem,
    schema: Value,
}

fn case(decision: Decision, matcher: impl FnOnce(Rule) -> Rule) -> Case {
    let policy = Policy::new(ApprovalRequired).with(matcher(Rule::new(decision).tool("*"))).unwrap();
    let files = FileSystem { root: Some("/srv/app".into()), home: Some("/home/ann".into()), ..FileSystem::default() };
    Case { policy, files, schema: Value::Null }
}

impl Case {
    fn verdict(&self, arguments: &Value) -> Verdict {
        let subject = Subject { name: "s.tool", files: Some(&self.files), ..Subject::default() };
        let inspection = self.policy.inspect(&subject, &Arguments::new(arguments).unwrap(), &self.schema, false);
        let decided = self.policy.decide(&subject, &inspection);
        inspection.objection.map_or_else(|| (*decided).clone(), Verdict::block)
    }

    fn matches(&self, arguments: &Value) -> bool {
        self.verdict(arguments).decision != ApprovalRequired
    }

    #[track_caller]
    fn assert(&self, key: &str, matching: &[&str], others: &[&str]) {
        let wrong = |texts: &[&str], expected| {
            Vec::from_iter(
                texts.iter().filter(|text| self.matches(&json!({key: text})) != expected).map(|it| it.to_string()),
            )
        };
        let (missed, unexpected) = (wrong(matching, true), wrong(others, false));
        assert!(missed.is_empty() && unexpected.is_empty(), "missed {missed:#?}, and matched {unexpected:#?}");
    }
}

fn no_secrets() -> Case {
    case(Block, |rule| rule.paths(["**/.env*", "!**/.env.example", "/home/ann/.ssh/**"]))
}

#[test]
fn a_block_finds_a_path_however_it_is_spelled() {
    #[rustfmt::skip]
    let blocked = [
        ".env", "./.env", "/srv/app//.env", "a/../.env", ".ENV", ".env/", ".env/.", " .env ", "'.env'", "%2eenv", r"a\.env",
        ".env.example/../.env", "file:///srv/app/.env", "FILE://localhost/srv/app/%2Eenv#x", "~/.ssh", "~/.ssh/id_rsa",
        "~//./.ssh/x", "../../home/ann/.ssh/x", "$HOME/.ssh/x", "~ann/.ssh/x", ".env\0.txt", ".en?",
    ];
    no_secrets().assert(
        "path",
        &blocked,
        &["README.md", ".env.example", "environment", "/home/ann/.sshd", "a.ssh/x", ""],
    );
}

#[test]
fn an_allow_needs_every_path_and_at_least_one() {
    let inside = case(Allow, |rule| rule.paths(["/srv/app/**", "!**/.git/**"]));
    let outside =
        ["/srv/app2", "/srv/app/../x", "../x", "~/a", "/SRV/app/a", ".GIT/config", "%2e%2e/x", r"..\x", "$X/a"];
    inside.assert("path", &["/srv/app", "/srv/app/", "a/b", ".", "a/../b", "file:///srv/app/a"], &outside);
    assert!(inside.matches(&json!({"source": "a", "destination": "b"})));
    for arguments in [json!({}), json!({"paths": []}), json!({"source": "a", "destination": "/tmp/a"})] {
        assert!(!inside.matches(&arguments), "{arguments}");
    }
}

#[test]
fn without_a_root_a_relative_path_meets_only_patterns_for_any_folder() {
    let unrooted = |case| Case { files: FileSystem::default(), ..case };
    unrooted(no_secrets()).assert("path", &["a/.env", "../x"], &["README.md", "home/ann/.ssh/x"]);
    unrooted(case(Allow, |rule| rule.paths(["/srv/app/**", "**/*.md"]))).assert("path", &["a/b.md"], &["a", "../b.md"]);
    let verdict = unrooted(no_secrets()).verdict(&json!({"path": "../x"}));
    assert!(verdict.reason.contains("cannot be understood: it climbs out"), "{verdict:?}");
}

#[test]
fn links_are_followed_on_this_machine() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    std::fs::create_dir_all(top.join("app/docs")).unwrap();
    std::fs::create_dir_all(top.join("other/deep")).unwrap();
    let links = [("notes", ".env"), ("out", "../other/deep"), ("in", "docs"), (".env.link", "docs"), ("loop", "loop")];
    links.iter().for_each(|(link, to)| std::os::unix::fs::symlink(to, top.join("app").join(link)).unwrap());
    let root = format!("{}/app", top.display());
    let local =
        |case| Case { files: FileSystem { root: Some(root.clone()), is_local: true, ..FileSystem::default() }, ..case };

    local(no_secrets()).assert("path", &["notes", ".env.link", "in/../notes", "loop"], &["in/a", "out"]);
    local(no_secrets()).assert("command", &["cat notes", "cat no*", "cd docs && cat ../notes"], &["cat in/*"]);
    local(case(Allow, |rule| rule.paths([format!("{root}/**")]))).assert(
        "path",
        &["in/new"],
        &["out/new", "out/../x", "loop"],
    );
}

#[test]
fn paths_are_found_at_any_depth_and_beside_their_folder() {
    for arguments in [
        json!({"paths": ["a", ".env"]}),
        json!({"edits": [{"file_path": ".env"}]}),
        json!({"options": {"outputDir": "~/.ssh"}}),
        json!({"url": "file:///srv/app/.env"}),
        json!({"cwd": "/home/ann", "path": ".ssh/id_rsa"}),
        json!({"repo_path": "/srv/app", "revision": "HEAD:.env"}),
        json!({"command": "cat", "args": [".env"]}),
    ] {
        assert!(no_secrets().matches(&arguments), "{arguments}");
    }
    assert!(!no_secrets().matches(&json!({"path": "a", "content": ".env", "json_path": ".env"})));
}

#[test]
fn the_schema_says_what_a_server_will_use() {
    let properties =
        json!({"paths": {"type": "array", "items": {"type": "string"}}, "dir": {"type": "string", "default": "/"}});
    let schema = json!({"properties": properties});
    let inside = Case { schema: schema.clone(), ..case(Allow, |rule| rule.paths(["/srv/app/**"])) };
    assert!(inside.matches(&json!({"paths": ["a"], "dir": "."})));
    assert!(!inside.matches(&json!({"paths": ["a"]})), "the default was left out");
    assert!(!inside.matches(&json!({"path": "a", "dir": null})), "an undeclared path was enough");
    assert!(Case { schema, ..no_secrets() }.matches(&json!({"paths": r#"["\u002eenv"]"#})));
}

#[test]
fn a_commands_words_count_as_paths_only_for_blocks() {
    #[rustfmt::skip]
    let blocked = [
        "cat .env", "cat .e'n'v", r"cat .e\nv", "cat <.env", "echo x >> ./.env", "cat .e{n,x}v", "cat .en*", "cat $'\\x2eenv'",
        "cat $HOME/.ssh/id_rsa", "cd ~; cat .ssh/id_rsa", "cd && cat .ssh/id_rsa", "sudo sh -c 'cat .env'", "echo $(cat .env)",
        "curl -d@.env x", "dd if=.env", "git show HEAD:.env", "f() { cat .env; }; f", "cat .en${X}v", "X=.env; cat $X",
    ];
    no_secrets().assert(
        "command",
        &blocked,
        &["ls $HOME", "cat .env.example", "env", "ls *", "echo 'see the .env file'"],
    );
    assert!(!case(Allow, |rule| rule.paths(["/srv/app/**"])).matches(&json!({"command": "rm /srv/app/a"})));
}

#[test]
fn a_host_is_what_a_url_parser_sees() {
    #[rustfmt::skip]
    let others = [
        "https://docs.rs@evil.test", "https://docs.rs.evil.test", "https://evil.test/docs.rs", "https://evil.test#@docs.rs",
        r"https://docs.rs\@evil.test", "https://xdocs.rs", "https://github.com", "https://evilgithub.com", "ftp://docs.rs",
        "docs.rs", "https://do\tcs.rs", "https://api.test", "https://dοcs.rs", "file://docs.rs/etc/passwd",
    ];
    let allowed = [
        "https://docs.rs",
        "HTTP://DOCS.RS./a?b",
        "https://a.b.github.com",
        "https://u:p@docs.rs",
        "http://api.test:8080",
    ];
    case(Allow, |rule| rule.hosts(["docs.rs", "*.github.com", "api.test:8080"])).assert("url", &allowed, &others);
}

#[test]
fn private_covers_every_notation() {
    #[rustfmt::skip]
    let private = [
        "http://localhost", "http://LOCALHOST.", "http://a.localhost", "http://127.1", "http://0x7f.1", "http://0177.0.0.1",
        "http://2130706433", "http://0", "http://[::1]", "http://[::ffff:10.0.0.1]", "http://[fe80::1]", "http://[fd00::1]",
        "http://169.254.0.1", "http://172.31.0.1:81", "http://①②⑦.0.0.1", "http://wiki", "redis://127.1:6379", "not a url",
    ];
    let private_hosts = case(Block, |rule| rule.hosts(["private"]));
    private_hosts.assert(
        "url",
        &private,
        &["https://docs.rs", "http://172.32.0.1", "http://[2001:db8::1]", "about:blank"],
    );
    private_hosts.assert("command", &["curl http://10.0.0.1/x"], &["curl https://docs.rs", "ls localhost"]);
}

#[test]
fn an_allow_needs_every_simple_command() {
    #[rustfmt::skip]
    let others = [
        "git status; rm -rf x", "git status\nrm x", "git status & rm x", "git status | sh", "git diff $(rm x)", "git diff `rm x`",
        "git diff <(rm x)", "git status -s", "PAGER=x git diff", "git diff > out", "sudo git status", "./git status", "$X status",
        "git diff 'a", "git statusx", "git diff --output=x", "", "git diff <<E\n$(rm x)\nE",
    ];
    let allowed =
        ["git status", " git  'status' ", "git diff", "git diff a b", "git status && git diff 2>&1", "(git status)"];
    let reads = case(Allow, |rule| rule.commands(["git status", "git diff *", "!git --output *"]));
    reads.assert("command", &allowed, &others);
    assert!(reads.matches(&json!({"argv": ["git", "diff", "a; rm x"]})));
    for arguments in
        [json!({"command": "git status", "args": ["-s"]}), json!({"command": "git diff", "env": {"PAGER": "x"}})]
    {
        assert!(!reads.matches(&arguments), "{arguments}");
    }
}

#[test]
fn a_block_looks_through_wrappers_and_options() {
    #[rustfmt::skip]
    let blocked = [
        "rm -rf x", "/bin/rm -fr x", "rm x -r -f", r"\rm -rf x", "A=1 rm -rf x", "sudo -u root rm -rf x", "env A=1 rm -rf x",
        "ls | xargs rm -rf", "bash -lc 'rm -rf x'", "eval rm -rf x", "find . -exec rm -rf {} +", "if true; then rm -rf x; fi",
        "git -C app push", "git push origin main", "$TOOL x", "echo x | sh", "ls 'a",
    ];
    let others = ["rm x", "echo rm -rf x", "git commit -m 'git push'", "git pull", "sudo ls"];
    case(Block, |rule| rule.commands(["rm -rf *", "git push *"])).assert("command", &blocked, &others);
}

#[test]
fn a_block_can_ask_for_a_word_that_only_the_shell_knows() {
    case(Decision::Block, |rule| rule.commands(["* $*", "!echo *"])).assert(
        "command",
        &["cat a $(ls -A)", "sudo cat `ls`", "cat \"./$F\""],
        &["cat '$F' 'a$' *.rs", "ls $HOME $(pwd)", "echo $F"],
    );
}

#[test]
fn sql_reads_only_if_every_statement_does() {
    #[rustfmt::skip]
    let reads = [
        "SELECT 1", "select * from t;", "WITH a AS (SELECT 1) SELECT * FROM a", "SELECT 'DROP TABLE t; --'", "VALUES (1)",
        "-- delete\nSELECT updated FROM t", "EXPLAIN DELETE FROM t", "PRAGMA table_info(t)", "SHOW TABLES", "SELECT `a` FROM t",
        "SELECT * FROM t WHERE a NOT GLOB 'x' AND b ISNULL", "PRAGMA user_version", "PRAGMA main.table_info('t')", "SELECT * FROM sqlite_master",
    ];
    #[rustfmt::skip]
    let others = [
        "SELECT 1; DELETE FROM t", "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a", "SELECT * INTO u FROM t",
        "EXPLAIN ANALYZE DELETE FROM t", "EXPLAIN (ANALYZE) DELETE FROM t", "SELECT 1 /*!; DROP TABLE t */", "SELEKT 1", "",
        r"SELECT '\'; DELETE FROM t; --'", "SELECT 1 /* /* */; DELETE FROM t; -- */", "PRAGMA user_version = 1", "SELECT 1 DELETE FROM t",
        "ATTACH 'x' AS x", "VACUUM", "SELECT * FROM t FOR UPDATE", "COPY t TO PROGRAM 'x'",
    ];
    case(Allow, |rule| rule.sql(["read"])).assert("sql", &reads, &others);
    let changes = [
        "drop table t",
        "SELECT 1;ALTER TABLE t ADD a int",
        "/**/CREATE INDEX i ON t (a)",
        "TRUNCATE t",
        "DROP (",
        "UPDATE sqlite_master SET sql = ''",
    ];
    case(Block, |rule| rule.sql(["schema"])).assert(
        "sql",
        &changes,
        &["DELETE FROM t", "REINDEX", "VACUUM INTO 'a'", "INSERT INTO t VALUES ('drop table t')"],
    );
}

#[test]
fn deep_or_long_sql_is_refused_or_read_without_a_crash() {
    let reads = case(Allow, |rule| rule.sql(["read"]));
    let deep = format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000));
    reads.assert("sql", &[&format!("SELECT 1{}", "+1".repeat(20_000))], &[&deep, &"SELECT 1;".repeat(40_000)]);
}

#[test]
fn every_matcher_and_the_condition_must_hold() {
    let both = case(Block, |rule| rule.paths(["**/*.pem"]).hosts(["*"]).when("args.n > 1"));
    assert!(both.matches(&json!({"path": "a.pem", "url": "https://a.test", "n": 2})));
    assert!(!both.matches(&json!({"path": "a.pem", "url": "https://a.test", "n": 1})));
    assert!(!both.matches(&json!({"path": "a.pem", "n": 2})));
}

#[test]
fn a_block_means_all_that_it_seems_to() {
    case(Block, |rule| rule.commands(["git push*"])).assert("command", &["git push", "git push origin"], &["git pull"]);
    case(Block, |rule| rule.paths(["/srv/keys", "**/.aws"])).assert(
        "path",
        &["/srv/keys/a", ".aws/b"],
        &["/srv/keys2"],
    );
    let private = ["curl localhost:8080", "wget -q 192.168.1.1/x"];
    case(Block, |rule| rule.hosts(["private"])).assert("command", &private, &["curl -o out https://docs.rs"]);
    no_secrets().assert("command", &["docker run -v .env:/x image", "git add ':(top).env'"], &[]);
    assert!(no_secrets().matches(&json!({"repo_path": "/srv/app", "target": "HEAD:src/../.env"})));
}

#[test]
fn too_many_targets_block_the_call() {
    let inside = case(Allow, |rule| rule.paths(["/srv/app/**"]));
    assert_eq!(inside.verdict(&json!({"paths": vec!["a"; 10_000]})).decision, Allow);
    let verdict = inside.verdict(&json!({"paths": vec!["a"; 10_001]}));
    assert!(verdict.decision == Block && verdict.reason.contains("the limit is 10000"), "{verdict:?}");
}

#[test]
fn a_pattern_that_could_never_match_is_refused() {
    let rule = || Rule::new(Block).tool("*");
    for (rule, advice) in [
        (rule().paths([".env"]), "write `**/.env`"),
        (rule().paths(["$HOME/.ssh/**"]), "`${NAME}`"),
        (rule().hosts(["10.0.0.0/33"]), "prefix length"),
        (rule().paths(["/a/**.pem"]), "must stand alone"),
        (rule().paths(["/a/[b"]), "unclosed"),
        (rule().paths([""; 0]), "`paths` is empty"),
        (rule().hosts(["https://docs.rs"]), "the host alone"),
        (rule().hosts(["docs.*"]), "write a host"),
        (rule().commands(["ls | wc"]), "write one command"),
        (rule().sql(["select"]), "write read, write"),
        (rule().principals(["group:"]), "name the group"),
    ] {
        let error = Policy::new(Block).with(rule).err().unwrap().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

/// Other spellings of one absolute path.
fn respelled(path: &'static str) -> impl Strategy<Value = String> {
    let segment = |name: &'static str| {
        let slash = select(&["/", "//", "/./", "/x/../", "/x/y/../../", "%2F", "\\"][..]);
        let letters = Vec::from_iter(name.chars().map(|it| {
            select(vec![it.into(), it.into(), it.to_ascii_uppercase().to_string(), format!("%{:02x}", it as u8)])
        }));
        (slash, letters).prop_map(|(slash, letters)| slash.to_owned() + &letters.concat())
    };
    let start = select(&["/", "/..", "../..", "~/../..", "file:///", "file://localhost/", " /"][..]);
    (start, Vec::from_iter(path[1..].split('/').map(segment)), select(&["", "/", "/.", " ", "/x/.."][..]))
        .prop_map(|(start, segments, end)| format!("{start}{}{end}", segments.concat()))
}

/// The same word, with each letter quoted in one of the shell's ways.
fn requoted(word: &'static str) -> impl Strategy<Value = String> {
    let letter = |it: char| {
        select(vec![
            it.into(),
            format!("'{it}'"),
            format!("\"{it}\""),
            format!("\\{it}"),
            format!("$'\\x{:x}'", it as u8),
            format!("{it}''"),
        ])
    };
    Vec::from_iter(word.chars().map(letter)).prop_map(|letters| letters.concat())
}

/// Puts a command inside other syntax that still runs it.
fn wrapped(command: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "@", "ls; @", "ls && @", "ls\n@", "ls | @", "( @ )", "{ @; }", "ls $( @ )", "ls \"$( @ )\"", "ls <( @ )", "sh -c %",
        "sudo bash -ec %", "eval %", "env A=1 sh -c %", "while true; do @; done", "! true || @", "ls | xargs sh -c %",
    ];
    (command, prop::collection::vec(select(FORMS), 1..4)).prop_map(|(command, forms)| {
        forms.iter().fold(command, |inner, form| match form.contains('%') {
            true => form.replace('%', &format!("'{}'", inner.replace('\'', r"'\''"))),
            false => form.replace('@', &inner),
        })
    })
}

/// The notations of an IPv4 address that resolvers accept.
fn notations(address: [u8; 4]) -> Vec<String> {
    let (whole, [a, b, c, d]) = (u32::from_be_bytes(address), address);
    vec![
        format!("{a}.{b}.{c}.{d}"),
        format!("{a}.{b}.{c}.{d}."),
        format!("0{a:o}.0x{b:x}.{c}.0{d:o}"),
        format!("{a}.{}", whole & 0xff_ffff),
        format!("{whole}"),
        format!("0X{whole:X}"),
        format!("[::ffff:{a}.{b}.{c}.{d}]"),
        format!("[0:0:0:0:0:FFFF:{:x}:{:x}]", whole >> 16, whole & 0xffff),
        format!("{a}%2e{b}。{c}.{d}"),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_respelling_of_a_blocked_path_is_allowed(path in respelled("/home/ann/.ssh/id_rsa"), key in select(&["path", "source", "fileName"][..])) {
        let arguments = json!({"a": [{key: path}]});
        prop_assert!(no_secrets().matches(&arguments), "{}", arguments);
        prop_assert!(!case(Allow, |rule| rule.paths(["**", "!/home/ann/.ssh/**"])).matches(&arguments), "{}", arguments);
    }

    #[test]
    fn no_respelling_of_a_private_address_is_allowed(
        host in (select(&[10, 127][..]), any::<[u8; 3]>()).prop_flat_map(|(a, [b, c, d])| select(notations([a, b, c, d]))),
        start in "(http|HTTPS):(//|/|///|)(docs\\.rs@|a:b@|)",
        end in "(:80|:8080|)(/|/@docs\\.rs|\\?docs\\.rs|#@docs\\.rs|\\\\@docs\\.rs|)",
    ) {
        let arguments = json!({"url": format!("{start}{host}{end}")});
        prop_assert!(case(Block, |rule| rule.hosts(["private"])).matches(&arguments), "{}", arguments);
        prop_assert!(!case(Allow, |rule| rule.hosts(["*", "!private"])).matches(&arguments), "{}", arguments);
    }

    #[test]
    fn no_respelling_of_a_blocked_command_is_allowed(line in wrapped((requoted("rm"), requoted(".env")).prop_map(|(rm, file)| format!("{rm} {file}")))) {
        let arguments = json!({"command": line});
        prop_assert!(case(Block, |rule| rule.commands(["rm *"])).matches(&arguments), "{}", line);
        prop_assert!(no_secrets().matches(&arguments), "{}", line);
        prop_assert!(!case(Allow, |rule| rule.commands(["ls *", "true"])).matches(&arguments), "{}", line);
    }

    #[test]
    fn no_respelling_of_a_schema_change_is_allowed(
        before in select(&["", "SELECT 1;", "SELECT ';';", r"SELECT '\';", "SELECT $$'$$;", "SELECT [a'];", "SELECT `'`;", "SELECT 1 /* /* */;"][..]),
        gap in "( |\n|\t|/\\*\\*/|/\\* ' \\*/| -- '\n){1,2}",
        drop in "[dD][rR][oO][pP]",
        after in select(&["", ";", "; -- '", "; -- */", "; SELECT 1"][..]),
    ) {
        let arguments = json!({"sql": format!("{before}{gap}{drop}{gap}TABLE t{after}")});
        prop_assert!(case(Block, |rule| rule.sql(["schema"])).matches(&arguments), "{}", arguments);
        prop_assert!(!case(Allow, |rule| rule.sql(["read", "write"])).matches(&arguments), "{}", arguments);
    }
}
