//! What each statement in a piece of SQL does.
//!
//! The database is not known, and databases disagree on where a string or a comment ends. So the text is read in
//! several dialects, and a statement that any of them finds is a target.

use sqlparser::ast::Statement;
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

/// A syntax tree takes hundreds of times the memory of its text.
const MAX_SQL_BYTES: usize = 256 * 1024;
/// The parser recurses, and backtracks over some nested forms.
const MAX_DEPTH: usize = 32;
const PARSER_STACK_BYTES: usize = 8 << 20;
/// A chain such as `1+1+1` makes a tree as deep as it is long, and dropping that recurses.
const STACK_BYTES_PER_BYTE: usize = 256;

const WRITE_WORDS: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "TRUNCATE"];
const SCHEMA_WORDS: &[&str] = &["CREATE", "ALTER", "DROP", "TRUNCATE"];
/// SQL Server needs no semicolon before these, so a parser for another database may take one for an alias.
#[rustfmt::skip]
const OTHER_WORDS: &[&str] = &[
    "EXEC", "EXECUTE", "GRANT", "REVOKE", "DENY", "SHUTDOWN", "KILL", "DBCC", "RECONFIGURE", "COMMIT", "ROLLBACK",
];
/// SQLite's pragmas that only describe the database.
#[rustfmt::skip]
const READING_PRAGMAS: &[&str] = &[
    "table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo", "foreign_key_list", "database_list",
];
/// These read unless they are given a value.
const SETTING_PRAGMAS: &[&str] =
    &["user_version", "schema_version", "foreign_keys", "journal_mode", "page_count", "page_size"];
/// The parser lacks most of the forms that these statements have.
const UNPARSED_STATEMENTS: &[&str] = &["PRAGMA", "REINDEX", "VACUUM"];
/// Writing to these changes SQLite's schema.
const SCHEMA_TABLES: &[&str] = &["sqlite_master", "sqlite_schema"];

const DOES_NOT_PARSE: &str = "it does not parse as SQL";
const IS_AMBIGUOUS: &str = "databases disagree on where its strings or comments end";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(in crate::policy) enum SqlKind {
    Read,
    Write,
    Schema,
    Other,
}

/// A statement's text, and all that it does.
type Statements = Vec<(String, Vec<SqlKind>)>;

pub(super) fn statements(text: &str) -> Result<Statements, &'static str> {
    if text.len() > MAX_SQL_BYTES {
        return Err("it is longer than the limit of 256 KiB");
    }
    let stack = PARSER_STACK_BYTES + text.len() * STACK_BYTES_PER_BYTE;
    let read = || stacker::maybe_grow(stack, stack, || in_every_dialect(text));
    std::panic::catch_unwind(read).unwrap_or(Err(DOES_NOT_PARSE))
}

fn in_every_dialect(text: &str) -> Result<Statements, &'static str> {
    let dialects: [&dyn Dialect; 5] =
        [&PostgreSqlDialect {}, &SQLiteDialect {}, &MySqlDialect {}, &MsSqlDialect {}, &GenericDialect {}];
    let is_ambiguous =
        text.contains(['\\', '#', '$', '[', '`', '\0', '\r']) || text.contains("--") || text.contains("/*");
    let (mut found, mut risk_seen, mut risk_unseen) = (None::<Statements>, 0, 0);
    for dialect in dialects {
        let mut tokens = Vec::new();
        let is_whole = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens).is_ok();
        if tokens.iter().any(|token| hides_code(&token.token)) {
            return Err(IS_AMBIGUOUS);
        }
        let risk = risk(&tokens);
        let Some(statements) = is_whole.then(|| parse(dialect, tokens)).flatten() else {
            risk_unseen = risk.max(risk_unseen);
            continue;
        };
        risk_seen = risk.max(risk_seen);
        match &mut found {
            None if !is_ambiguous => return Ok(statements),
            None => found = Some(statements),
            Some(known) => {
                let is_known = |kind: &SqlKind| known.iter().any(|(_, kinds)| kinds.contains(kind));
                let is_new =
                    [SqlKind::Read, SqlKind::Write, SqlKind::Schema, SqlKind::Other].map(|kind| !is_known(&kind));
                known.extend(
                    statements.into_iter().filter(|(_, kinds)| kinds.iter().any(|kind| is_new[*kind as usize])),
                );
            }
        }
    }
    // A database may well run what the parser for its dialect refuses.
    found.ok_or(DOES_NOT_PARSE).and_then(|found| if risk_unseen > risk_seen { Err(IS_AMBIGUOUS) } else { Ok(found) })
}

/// MySQL and MariaDB run what is in these comments. Databases differ on which characters end a line.
fn hides_code(token: &Token) -> bool {
    match token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) => text.starts_with('!') || text.starts_with("M!"),
        Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) => comment.trim_end().contains(['\r', '\0']),
        _ => false,
    }
}

/// The unquoted words that are not a function or a column's name after a dot.
fn keywords(tokens: &[TokenWithSpan]) -> Vec<&str> {
    let tokens: Vec<_> = significant(tokens).collect();
    let keyword = |(at, token): (usize, &&'_ Token)| {
        let Token::Word(word) = token else { return false };
        let is_function = tokens.get(at + 1) == Some(&&Token::LParen) && is_in(&["INSERT", "TRUNCATE"], &word.value);
        word.quote_style.is_none() && !is_function && (at == 0 || *tokens[at - 1] != Token::Period)
    };
    let kept = tokens.iter().enumerate().filter(|it| keyword(*it));
    kept.filter_map(|(_, token)| if let Token::Word(word) = *token { Some(&*word.value) } else { None }).collect()
}

fn significant(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &Token> {
    tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon))
}

fn is_in(list: &[&str], word: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Counts what could make the text do more than one query does.
fn risk(tokens: &[TokenWithSpan]) -> usize {
    let statements =
        tokens.split(|token| token.token == Token::SemiColon).filter(|it| significant(it).next().is_some());
    let is_risky = |word: &&str| [WRITE_WORDS, SCHEMA_WORDS, OTHER_WORDS].iter().any(|list| is_in(list, word));
    statements.count() + keywords(tokens).into_iter().filter(is_risky).count()
}

fn parse(dialect: &dyn Dialect, tokens: Vec<TokenWithSpan>) -> Option<Statements> {
    let mut parser =
        Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(respelled(&tokens));
    let mut statements = Vec::new();
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        let start = parser.index().min(tokens.len());
        let is_end = |parser: &Parser| matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF);
        let statement = match &parser.peek_token_ref().token {
            Token::EOF => return Some(statements),
            Token::Word(word) if is_in(UNPARSED_STATEMENTS, &word.value) => {
                while !is_end(&parser) {
                    parser.advance_token();
                }
                None
            }
            _ => Some(parser.parse_statement().ok().filter(|_| is_end(&parser))?),
        };
        let own = &tokens[start..parser.index().min(tokens.len())];
        let text: String = own.iter().map(|token| token.token.to_string()).collect();
        let mut kinds = if statement.is_none() && is_reading_pragma(own) {
            vec![SqlKind::Read]
        } else {
            kinds(statement.as_ref(), &keywords(own))
        };
        let names_schema =
            significant(own).any(|token| matches!(token, Token::Word(word) if is_in(SCHEMA_TABLES, &word.value)));
        kinds.extend((names_schema && kinds == [SqlKind::Write]).then_some(SqlKind::Schema));
        statements.push((text.trim().into(), kinds));
    }
}

/// Gives the parser SQLite's operators in forms that it knows. The tokens keep their positions.
fn respelled(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let respell = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) if word.quote_style.is_none() && is_in(&["GLOB"], &word.value) => Token::make_keyword("LIKE"),
        Token::Word(word) if word.quote_style.is_none() && is_in(&["ISNULL"], &word.value) => {
            Token::make_keyword("NOTNULL")
        }
        other => other.clone(),
    };
    tokens.iter().map(|token| TokenWithSpan::new(respell(token), token.span)).collect()
}

fn is_reading_pragma(tokens: &[TokenWithSpan]) -> bool {
    let tokens: Vec<_> = significant(tokens).collect();
    let is = |token: &Token, list| matches!(token, Token::Word(word) if is_in(list, &word.value));
    let ([pragma, _, Token::Period, name, rest @ ..] | [pragma, name, rest @ ..]) = &tokens[..] else { return false };
    is(pragma, &["PRAGMA"])
        && match rest {
            [] => is(name, READING_PRAGMAS) || is(name, SETTING_PRAGMAS),
            [Token::LParen, _, Token::RParen] | [Token::Eq, _] => is(name, READING_PRAGMAS),
            _ => false,
        }
}

fn kinds(statement: Option<&Statement>, words: &[&str]) -> Vec<SqlKind> {
    use SqlKind::{Other, Read, Schema, Write};
    let has = |list| words.iter().any(|word| is_in(list, word));
    let starts_with = |list| words.first().is_some_and(|word| is_in(list, word));
    // A statement can hold others, as WITH and PREPARE do. Each of them has its own keyword.
    let with_inner = |own| {
        let inner = [(WRITE_WORDS, Write), (SCHEMA_WORDS, Schema), (OTHER_WORDS, Other)];
        let mut kinds: Vec<_> = inner.into_iter().filter(|(list, _)| has(list)).map(|(_, kind)| kind).collect();
        if kinds.is_empty() || (own != Read && !kinds.contains(&own)) {
            kinds.insert(0, own);
        }
        kinds
    };
    match statement {
        None => with_inner(Other),
        Some(Statement::Query(_)) => with_inner(Read),
        Some(Statement::Explain { statement, analyze, options, .. }) => {
            let is_harmless = |name: &str| is_in(&["FORMAT", "VERBOSE", "COSTS", "SETTINGS", "BUFFERS"], name);
            let only_plans = !analyze && options.iter().flatten().all(|option| is_harmless(&option.name.value));
            match **statement {
                Statement::Insert(_) | Statement::Update { .. } | Statement::Delete(_) | Statement::Query(_) => {
                    if only_plans {
                        vec![Read]
                    } else {
                        with_inner(Read)
                    }
                }
                // SQLite carries out some pragmas even while it explains them.
                _ => with_inner(Other),
            }
        }
        Some(Statement::ExplainTable { .. }) => with_inner(Read),
        _ if starts_with(&["SHOW"]) => vec![Read],
        _ if starts_with(&["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "LOAD", "TRUNCATE"]) => with_inner(Write),
        _ if starts_with(&["CREATE", "ALTER", "DROP", "RENAME", "COMMENT"]) => vec![Schema],
        _ if starts_with(&["GRANT", "REVOKE", "DENY"]) => vec![Other],
        // COPY also reads and writes the server's files, and runs programs.
        _ if starts_with(&["COPY"]) => vec![Write, Other],
        _ => with_inner(Other),
    }
}
