//! Rewrites ("lifts") inline objects, such as `args: {path: "/sandbox"}`, into the JSON strings that the `JSON` scalar
//! accepts.
//!
//! juniper rejects an object where it expects a scalar. The schema has no input objects, so every inline object is
//! meant as a `JSON` value.
//!
//! juniper also rejects a nullable variable for a non-null argument that has a default, which GraphQL allows. Such a
//! variable is replaced by its value, or else by that default.
//!
//! And it rejects an integer above 32 bits for a `Float`, so such an integer gets a decimal point.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use juniper::parser::{Lexer, ScalarToken, StringLiteral, Token};
use sentinel_actors::json::{self, MAX_DEPTH, Object};

/// The arguments of type `JSON`, which take inline lists as well.
const JSON_ARGUMENTS: [&str; 2] = ["args", "until"];
const MAX_TOKENS: usize = 200_000;
/// Limits the total size of inlined variables. A variable can be repeated inside an object, which could otherwise make
/// a small request huge.
const MAX_INLINED_BYTES: usize = 32 * 1024 * 1024;

/// The default of each argument that has one, by the names of its field and of itself.
static DEFAULTS: LazyLock<HashMap<(&str, &str), &str>> = LazyLock::new(|| {
    let fields =
        include_str!("../schema.graphql").lines().filter_map(|line| line.trim().split_once("):")?.0.split_once('('));
    let arguments = fields.flat_map(|(field, arguments)| arguments.split(", ").map(move |argument| (field, argument)));
    arguments
        .filter_map(|(field, argument)| Some(((field, argument.split_once(':')?.0), argument.split_once("! = ")?.1)))
        .collect()
});

struct Lifter<'a> {
    tokens: Vec<(Token<'a>, Range<usize>)>,
    next: usize,
    given: &'a Object<'a>,
    /// The declared variables, with their defaults as JSON.
    declared: HashMap<&'a str, Option<String>>,
    /// The variables that are nullable and have no default.
    optional: HashSet<&'a str>,
    inlined: HashSet<&'a str>,
    inlined_bytes: usize,
}

/// Rewrites the document's inline objects. If the lexer rejects the document, it is returned unchanged so that the
/// parser reports the error.
pub(crate) fn lift<'a>(document: &'a str, variables: &'a Object<'a>) -> Result<Cow<'a, str>, String> {
    let mut tokens = Vec::new();
    // The lexer's positions count characters, not bytes. They only increase, so one pass converts them.
    let mut starts = document.char_indices().map(|(byte, _)| byte).enumerate().peekable();
    let mut byte_of = |character: usize| {
        while starts.next_if(|(passed, _)| *passed < character).is_some() {}
        starts.peek().map_or(document.len(), |(_, byte)| *byte)
    };
    for token in Lexer::new(document) {
        let Ok(token) = token else { return Ok(Cow::Borrowed(document)) };
        if tokens.len() >= MAX_TOKENS {
            return Err(format!("The document has more than {MAX_TOKENS} tokens; send large arguments as variables"));
        }
        if matches!(token.item, Token::Scalar(ScalarToken::String(StringLiteral::Block(text))) if indent_splits_char(text))
        {
            return Err("A block string's indentation mixes in non-ASCII spaces; send the text as a variable".into());
        }
        tokens.push((token.item, byte_of(token.span.start.index())..byte_of(token.span.end.index())));
    }
    let lifter = Lifter {
        tokens,
        next: 0,
        given: variables,
        declared: HashMap::new(),
        optional: HashSet::new(),
        inlined: HashSet::new(),
        inlined_bytes: 0,
    };
    let mut edits = lifter.edits()?;
    if edits.is_empty() {
        return Ok(Cow::Borrowed(document));
    }
    edits.sort_by_key(|(range, _)| range.start);
    let (mut lifted, mut copied) = (String::new(), 0);
    // An edit inside a removed definition is skipped.
    for (range, replacement) in edits {
        if range.start >= copied {
            lifted.push_str(&document[copied..range.start]);
            // After an empty string, one more quote would open a block string.
            lifted.extend(lifted.ends_with('"').then_some(' '));
            lifted.push_str(&replacement);
            copied = range.end;
        }
    }
    Ok(Cow::Owned(lifted + &document[copied..]))
}

/// Whether a block string's common indentation ends inside a character. juniper strips the indentation by bytes, and
/// would panic.
fn indent_splits_char(block: &str) -> bool {
    let lines = || block.strip_suffix(r#"""""#).unwrap_or(block).lines().skip(1);
    let indents = lines().filter_map(|line| line.find(|letter: char| !letter.is_whitespace()));
    indents.min().is_some_and(|indent| lines().any(|line| indent < line.len() && !line.is_char_boundary(indent)))
}

fn is_large_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<i32>().is_err()
}

impl<'a> Lifter<'a> {
    fn at(&self, index: usize) -> Token<'a> {
        self.tokens.get(index).map_or(Token::EndOfFile, |(token, _)| *token)
    }

    fn take(&mut self) -> Token<'a> {
        self.next += 1;
        self.at(self.next - 1)
    }

    /// Returns the byte range from token `first` to the last token consumed.
    fn range_from(&self, first: usize) -> Range<usize> {
        self.tokens[first].1.start..self.tokens[self.next.min(self.tokens.len()) - 1].1.end
    }

    fn edits(mut self) -> Result<Vec<(Range<usize>, String)>, String> {
        let (mut edits, mut lists, mut used) = (Vec::new(), Vec::new(), HashSet::new());
        // Definitions and their defaults are read first, because a fragment may precede the operation that declares its
        // variables.
        while self.next < self.tokens.len() {
            if self.take() == Token::ParenOpen && self.at(self.next) == Token::Dollar {
                lists.push(self.definitions(&mut edits)?);
            }
        }
        self.next = 0;
        let (mut in_arguments, mut field) = (false, "");
        while self.next < self.tokens.len() {
            let here = self.next;
            let is_json_argument =
                || here >= 2 && matches!(self.at(here - 2), Token::Name(name) if JSON_ARGUMENTS.contains(&name));
            match (self.at(here), self.at(here + 1)) {
                (Token::ParenOpen, Token::Dollar) => {
                    while !matches!(self.take(), Token::ParenClose | Token::EndOfFile) {}
                }
                (Token::CurlyOpen, _) if in_arguments => edits.push(self.literal()?),
                (Token::BracketOpen, _) if in_arguments && is_json_argument() => edits.push(self.literal()?),
                (Token::Scalar(ScalarToken::Int(digits)), _) if is_large_integer(digits) && !is_json_argument() => {
                    self.next += 1;
                    edits.push((self.range_from(here), format!("{digits}.0")));
                }
                (Token::Dollar, Token::Name(name))
                    if self.optional.contains(name)
                        && let (Token::Name(argument), Token::Colon) =
                            (self.at(here.wrapping_sub(2)), self.at(here.wrapping_sub(1)))
                        && let Some(default) = DEFAULTS.get(&(field, argument)) =>
                {
                    let mut value = String::new();
                    let is_given = self.value(0, &mut value)?;
                    let literal = match value {
                        _ if value.starts_with(['{', '[']) => json::text(&value),
                        _ if is_large_integer(&value) => value + ".0",
                        _ => value,
                    };
                    edits.push((self.range_from(here), format!(" {} ", if is_given { &literal } else { *default })));
                }
                (token, following) => {
                    self.next += 1;
                    match (token, following) {
                        (Token::Name(name), Token::ParenOpen) => field = name,
                        (Token::ParenOpen | Token::ParenClose, _) => in_arguments = token == Token::ParenOpen,
                        (Token::Dollar, Token::Name(name)) => drop(used.insert(name)),
                        _ => {}
                    }
                }
            }
        }
        // A variable that was used only inside objects is now unused. That would fail validation, so its definition is
        // removed.
        let is_now_unused = |name: &str| self.inlined.contains(name) && !used.contains(name);
        for (whole, definitions) in lists {
            if !definitions.is_empty() && definitions.iter().all(|(name, _)| is_now_unused(name)) {
                edits.push((whole, " ".into()));
            } else {
                edits.extend(
                    definitions
                        .into_iter()
                        .filter(|(name, _)| is_now_unused(name))
                        .map(|(_, range)| (range, " ".into())),
                );
            }
        }
        Ok(edits)
    }

    /// Reads `$a: Int = 1, $b: JSON)`, and returns the byte ranges of the whole list and of each definition.
    fn definitions(&mut self, edits: &mut Vec<(Range<usize>, String)>) -> Result<Definitions<'a>, String> {
        let (open, mut definitions) = (self.next - 1, Vec::new());
        while let (Token::Dollar, Token::Name(name)) = (self.at(self.next), self.at(self.next + 1)) {
            let (first, mut default) = (self.next, None);
            self.next += 2;
            while !matches!(self.at(self.next), Token::Dollar | Token::ParenClose | Token::EndOfFile) {
                if self.take() == Token::Equals {
                    let (start, mut value) = (self.next, String::new());
                    self.value(0, &mut value)?;
                    edits.extend(
                        (self.at(start) == Token::CurlyOpen).then(|| (self.range_from(start), json::text(&value))),
                    );
                    edits.extend(is_large_integer(&value).then(|| (self.range_from(start), format!("{value}.0"))));
                    default = Some(value);
                }
            }
            if default.is_none() && self.at(self.next - 1) != Token::ExclamationMark {
                self.optional.insert(name);
            }
            self.declared.insert(name, default);
            definitions.push((name, self.range_from(first)));
        }
        if self.at(self.next) == Token::ParenClose {
            self.next += 1;
        }
        Ok((self.range_from(open), definitions))
    }

    fn literal(&mut self) -> Result<(Range<usize>, String), String> {
        let (first, mut value) = (self.next, String::new());
        self.value(0, &mut value)?;
        Ok((self.range_from(first), json::text(&value)))
    }

    /// Appends one value as JSON. For a variable without a value, writes `null` and returns `false`.
    fn value(&mut self, depth: usize, out: &mut String) -> Result<bool, String> {
        if depth >= MAX_DEPTH {
            return Err(format!("An inline value reaches the depth limit of {MAX_DEPTH}"));
        }
        match self.take() {
            Token::Scalar(ScalarToken::String(text)) => {
                out.push_str(&json::text(&text.parse().map_err(|error| error.to_string())?))
            }
            Token::Scalar(ScalarToken::Int(digits) | ScalarToken::Float(digits)) => {
                // The lexer lets through some numbers that neither GraphQL nor JSON allows.
                serde_json::from_str::<&json::RawValue>(digits).map_err(|_| format!("`{digits}` is not a number"))?;
                out.push_str(digits);
            }
            Token::Name(word @ ("true" | "false" | "null")) => out.push_str(word),
            Token::Name(word) => out.push_str(&json::text(word)),
            Token::Dollar => return self.variable(out),
            Token::BracketOpen => self
                .members(['[', ']'], Token::BracketClose, out, |this, out| this.value(depth + 1, out).map(|_| true))?,
            Token::CurlyOpen => self.members(['{', '}'], Token::CurlyClose, out, |this, out| {
                let (Token::Name(key), Token::Colon) = (this.take(), this.take()) else {
                    return Err("An inline object takes `name: value`, with no quotes around the name".into());
                };
                out.push_str(&json::text(key));
                out.push(':');
                this.value(depth + 1, out)
            })?,
            _ => return Err("An inline object or list is malformed, or is not closed".into()),
        }
        Ok(true)
    }

    fn members(
        &mut self,
        [open, close]: [char; 2],
        end: Token,
        out: &mut String,
        member: impl Fn(&mut Self, &mut String) -> Result<bool, String>,
    ) -> Result<(), String> {
        out.push(open);
        let start = out.len();
        while self.at(self.next) != end {
            let before = out.len();
            out.extend((before > start).then_some(','));
            if !member(self, out)? {
                out.truncate(before);
            }
        }
        self.next += 1;
        out.push(close);
        Ok(())
    }

    fn variable(&mut self, out: &mut String) -> Result<bool, String> {
        let Token::Name(name) = self.take() else { return Err("A variable's name must follow `$`".into()) };
        let default = self.declared.get(name).ok_or_else(|| format!("Variable \"${name}\" is not defined"))?;
        let value = self.given.get(name).map(|value| value.get()).or(default.as_deref());
        self.inlined_bytes += value.map_or(0, str::len);
        if self.inlined_bytes > MAX_INLINED_BYTES {
            return Err(format!("The variables inside inline objects come to more than {MAX_INLINED_BYTES} bytes"));
        }
        out.push_str(value.unwrap_or("null"));
        self.inlined.insert(name);
        Ok(value.is_some())
    }
}

type Definitions<'a> = (Range<usize>, Vec<(&'a str, Range<usize>)>);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn lifted(document: &str, variables: &str) -> Result<String, String> {
        lift(document, &serde_json::from_str(variables).unwrap()).map(Cow::into_owned)
    }

    #[test]
    fn an_inline_object_becomes_a_string_of_json() {
        assert_eq!(
            lifted(
                r#"{ f(tool: "é{", args: {n: 123456789012345678901, l: [1.5 RED null], s: """a"b"""}) { id } }"#,
                "{}"
            )
            .unwrap(),
            r#"{ f(tool: "é{", args: "{\"n\":123456789012345678901,\"l\":[1.5,\"RED\",null],\"s\":\"a\\\"b\"}") { id } }"#
        );
    }

    #[test]
    fn a_large_integer_can_be_a_float() {
        let document = "mutation($t: Float = 2147483648) { f(a: -5000000000, b: 2147483647, c: $t) }";
        assert_eq!(
            lifted(document, "{}").unwrap(),
            "mutation($t: Float = 2147483648.0) { f(a: -5000000000.0, b: 2147483647, c: $t) }"
        );
    }

    #[test]
    fn variables_inside_are_filled_in_and_their_definitions_dropped() {
        assert_eq!(
            lifted("mutation($p: String, $t: String!, $d: Int = 2, $no: Int) { f(tool: $t, args: {p: $p, no: $no, t: $t, d: $d}) }", r#"{"p":"a","t":"b"}"#).unwrap(),
            r#"mutation( , $t: String!,  ,  ) { f(tool: $t, args: "{\"p\":\"a\",\"t\":\"b\",\"d\":2}") }"#
        );
        assert_eq!(
            lifted("mutation M($p: JSON = {a: 1}) { f(args: {p: $p}) }", "{}").unwrap(),
            r#"mutation M  { f(args: "{\"p\":{\"a\":1}}") }"#
        );
    }

    #[test]
    fn a_nullable_variable_may_stand_where_the_argument_has_a_default() {
        let lifted = |variables| lifted("query($n:Int){polls(limit:$n){id}}", variables).unwrap();
        assert_eq!(
            [lifted(r#"{"n":3}"#), lifted("{}")],
            ["query {polls(limit: 3 ){id}}", "query {polls(limit: 20 ){id}}"]
        );
    }

    #[test]
    fn an_object_does_not_merge_with_the_string_before_it() {
        assert_eq!(lifted(r#"{ f(args: ""{}"") }"#, "{}").unwrap(), r#"{ f(args: "" "{}""") }"#);
    }

    #[test]
    fn bad_literals_are_named() {
        assert!(lifted("{ f(args: {p: $p}) }", "{}").unwrap_err().contains("\"$p\" is not defined"));
        assert!(lifted(r#"{ f(args: {"p": 1}) }"#, "{}").unwrap_err().contains("no quotes"));
        for number in ["01", "0-15e6"] {
            assert_eq!(
                lifted(&format!("{{ f(args: {{n: {number}}}) }}"), "{}"),
                Err(format!("`{number}` is not a number"))
            );
        }
        assert!(lifted(&format!("{{ f(args: {}", "[".repeat(10_000)), "{}").unwrap_err().contains("depth limit"));
    }

    #[test]
    fn a_block_string_that_juniper_would_panic_on_is_refused() {
        let inline = |text: &str| lifted(&format!(r#"{{ f(args: {{a: """{text}"""}}) }}"#), "{}");
        for text in ["\n a\n\u{a0}b", "\n  a\n\u{3000}\n  b"] {
            assert!(inline(text).unwrap_err().contains("indentation"));
            assert!(lifted(&format!(r#"{{ f(tool: """{text}""") }}"#), "{}").unwrap_err().contains("indentation"));
        }
        assert!(inline("\n a\n \u{a0}b\n").unwrap().contains("a\\\\n\u{a0}b"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, cases: 4000, ..Config::default() })]

        #[test]
        fn no_document_is_left_with_an_object_among_its_arguments(document in r#"(\(|\)|\{|\}|\[|\]|\$a|\$|:|=|args:|a:|1|"é"| ){0,16}"#) {
            if let Ok(once) = lifted(&document, r#"{"a":[1]}"#) {
                prop_assert!(!once.contains("(args:{") || once.contains("($"), "{}", once);
            }
        }
    }
}
