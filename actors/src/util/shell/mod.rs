//! Splits a shell line into its simple commands. Nothing is run or expanded.
//!
//! Syntax that shells read in different ways, or that could hide a command, makes a line unreadable.

mod search;
mod wrappers;

use brush_parser::word::{self, TildeExpr, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token, TokenizerOptions};

pub(crate) use search::search_pattern;
pub(crate) use wrappers::commands_within;

/// Tokens take many times the memory of their text.
const MAX_LINE_BYTES: usize = 256 * 1024;
/// Nesting is limited because the parser recurses, and backtracks over nested expansions.
const MAX_EXPANSIONS: usize = 64;
const MAX_BRACKETS_IN_WORD: usize = 200;
/// Inside an expansion, each bracket can multiply the parser's work by three, and an array's index by twenty.
const MAX_EXPANSION_WEIGHT: usize = 10;
const EXPANSION_MARKS: [&str; 3] = ["$(", "${", "$["];

/// A placeholder for a part of a word whose value only the shell knows.
pub(crate) const UNKNOWN: char = '\u{fffd}';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Word {
    /// Without its quotes. The home folder is written `~`, and the working folder `.`.
    pub text: String,
    /// Part of it comes from a variable or a substitution.
    pub is_expanded: bool,
    /// It has unquoted wildcards or braces, so the shell may replace it with several words.
    pub is_pattern: bool,
}

impl Word {
    pub fn literal(text: &str) -> Self {
        Self { text: text.into(), is_expanded: text.contains(UNKNOWN), is_pattern: false }
    }

    pub fn is_literal(&self) -> bool {
        !self.is_expanded && !self.is_pattern
    }

    fn push_unknown(&mut self) {
        self.text.push(UNKNOWN);
        self.is_expanded = true;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Command {
    pub words: Vec<Word>,
    /// How many of the first words set a variable.
    pub assignments: usize,
    /// What it is redirected from and to.
    pub files: Vec<Word>,
    /// It writes to a file, or may set a variable, whatever its program does.
    pub has_side_effects: bool,
}

#[derive(Default)]
pub(crate) struct Line {
    /// Includes the commands inside subshells and substitutions. For an unreadable line, those that were found.
    pub commands: Vec<Command>,
    /// Every word and operator as it was written.
    pub tokens: Vec<String>,
    /// Whether the line starts a job, or uses any syntax besides lists and pipelines.
    pub has_other_syntax: bool,
    pub is_unreadable: bool,
}

/// The state of reading one list of commands.
#[derive(Default)]
struct List {
    command: Command,
    /// What ends each compound command that is open. A process substitution also keeps the command that it is part of.
    open: Vec<(&'static str, Command)>,
    /// A command has begun since the last separator.
    has_command: bool,
    /// The last separator was a pipe, `&&` or `||`.
    needs_command: bool,
}

type Tokens<'a> = std::iter::Peekable<std::slice::Iter<'a, Token>>;

impl Line {
    pub fn parse(text: &str) -> Self {
        let expansions = || EXPANSION_MARKS.iter().map(|mark| text.matches(mark).count()).sum::<usize>();
        let read = || {
            let mut line = Self::default();
            line.is_unreadable |= line.read(text).is_none();
            line
        };
        let is_within_limits = text.len() <= MAX_LINE_BYTES && expansions() <= MAX_EXPANSIONS && !text.contains('\0');
        // The parser panics on some malformed lines.
        let line = is_within_limits.then(|| std::panic::catch_unwind(read).ok()).flatten();
        let mut line = line.unwrap_or_else(|| Self { is_unreadable: true, ..Self::default() });
        line.has_other_syntax |= line.is_unreadable;
        line
    }

    fn read(&mut self, text: &str) -> Option<()> {
        let tokens = tokenize(text)?;
        self.tokens.extend(tokens.iter().map(|token| token.to_str().to_owned()));
        let (mut tokens, mut list) = (tokens.iter().peekable(), List::default());
        while let Some(token) = tokens.next() {
            let read = match token {
                Token::Word(..) if is_file_descriptor(token, tokens.peek()) => Some(()),
                Token::Word(word, _) => self.word(&mut list, word),
                Token::Operator(operator, _) if is_redirection(operator) => {
                    self.redirection(&mut list, operator, &mut tokens)
                }
                Token::Operator(operator, _) => self.separator(&mut list, operator, tokens.peek()),
            };
            // Reading goes on, so that the rest of the line's commands are found.
            self.is_unreadable |= read.is_none();
        }
        self.end_command(&mut list);
        (list.open.is_empty() && !list.needs_command).then_some(())
    }

    fn end_command(&mut self, list: &mut List) {
        let command = std::mem::take(&mut list.command);
        if !command.words.is_empty() || !command.files.is_empty() || command.has_side_effects {
            self.commands.push(command);
        }
    }

    fn word(&mut self, list: &mut List, written: &str) -> Option<()> {
        if list.command.words.is_empty() {
            let innermost = list.open.last().map(|(end, _)| *end);
            let is_in_place = match written {
                "!" => Some(true),
                "if" | "while" | "until" | "{" | "for" | "select" => {
                    let end = [("if", "fi"), ("{", "}")].into_iter().find(|(start, _)| *start == written);
                    list.open.push((end.map_or("done", |(_, end)| end), Command::default()));
                    list.command.has_side_effects |= matches!(written, "for" | "select");
                    Some(true)
                }
                "then" | "elif" | "else" => Some(innermost == Some("fi")),
                "do" => Some(innermost == Some("done")),
                "fi" | "done" | "}" => Some(list.open.pop().is_some() && innermost == Some(written)),
                "case" | "esac" | "function" | "coproc" => Some(false),
                _ => None,
            };
            if let Some(is_in_place) = is_in_place {
                self.has_other_syntax = true;
                list.has_command = matches!(written, "fi" | "done" | "}");
                if matches!(written, "for" | "select") {
                    list.command.words.push(Word::literal(written));
                }
                return is_in_place.then_some(());
            }
        }
        (list.has_command, list.needs_command) = (true, false);
        let command = &mut list.command;
        command.assignments += usize::from(command.assignments == command.words.len() && is_assignment(written));
        let (word, is_read) = self.unquote(written, command);
        command.words.push(word);
        is_read.then_some(())
    }

    fn separator(&mut self, list: &mut List, operator: &str, next: Option<&&Token>) -> Option<()> {
        self.has_other_syntax |= !["|", "||", "&&", ";", "\n"].contains(&operator);
        self.end_command(list);
        let had_command = std::mem::take(&mut list.has_command);
        let is_in_place = match operator {
            "\n" => true,
            ";" | "&" => had_command,
            "|" | "|&" | "||" | "&&" => {
                list.needs_command = true;
                had_command
            }
            "(" => {
                list.open.push((")", Command::default()));
                // After a word it defines a function or an array. Two of them start arithmetic, where quotes protect nothing.
                !had_command && next.is_none_or(|next| next.to_str() != "(")
            }
            ")" => {
                let (end, outer) = list.open.pop()?;
                (list.command, list.has_command) = (outer, true);
                end == ")" && !list.needs_command
            }
            _ => false,
        };
        is_in_place.then_some(())
    }

    fn redirection(&mut self, list: &mut List, operator: &str, tokens: &mut Tokens) -> Option<()> {
        if tokens.next_if(|next| matches!(next, Token::Operator(bracket, _) if bracket == "(")).is_some() {
            self.has_other_syntax = true;
            list.command.words.push(Word::literal(&UNKNOWN.to_string()));
            list.open.push((")", std::mem::take(&mut list.command)));
            list.has_command = false;
            return matches!(operator, "<" | ">").then_some(());
        }
        (list.has_command, list.needs_command) = (true, false);
        let mut next_word = || tokens.next_if(|token| matches!(token, Token::Word(..))).map(Token::to_str);
        let written = next_word()?;
        if matches!(operator, "<<" | "<<-") {
            self.has_other_syntax = true;
            let (body, _end) = (next_word()?, next_word()?);
            return self.here_document(written, body, &mut list.command);
        }
        let (target, is_read) = self.unquote(written, &mut list.command);
        let is_harmless = match (operator, &*target.text) {
            ("<&" | ">&", "0" | "1" | "2" | "-") | (_, "/dev/null") => true,
            (operator, file) => {
                // Bash opens a connection for these names, and a variable could hold one.
                let may_connect =
                    target.is_expanded || ["/dev/tcp/", "/dev/udp/"].iter().any(|at| file.starts_with(at));
                list.command.has_side_effects |= operator != "<<<" && (operator != "<" || may_connect);
                list.command.files.push(target);
                operator == "<"
            }
        };
        // A shell that lacks `&>` reads it as the end of a command, and runs the words that follow.
        let hides_command = operator.starts_with('&') && matches!(tokens.peek(), Some(Token::Word(..)));
        self.has_other_syntax |= !is_harmless || operator.starts_with('&');
        (is_read && !hides_command).then_some(())
    }

    fn here_document(&mut self, written_end: &str, body: &str, command: &mut Command) -> Option<()> {
        let end = written_end.trim_matches(['\'', '"', '\\']);
        let is_quoted = end != written_end;
        let is_plain = !end.is_empty() && end.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        // Shells differ on whether such a line, or one that a backslash continues, ends the document.
        let may_end_early =
            body.lines().any(|line| line.trim_start().starts_with(end)) || (!is_quoted && body.contains("\\\n"));
        if !is_plain || may_end_early {
            return None;
        }
        if is_quoted || !(body.contains('`') || EXPANSION_MARKS.iter().any(|mark| body.contains(mark))) {
            return Some(());
        }
        let pieces = is_cheap_to_parse(body).then(|| word::parse_heredoc(body, &ParserOptions::default()).ok())??;
        self.join(body, pieces, true, &mut Word::default(), command)
    }

    /// Also says whether all of the word could be read.
    fn unquote(&mut self, written: &str, command: &mut Command) -> (Word, bool) {
        if !written.contains(['\'', '"', '\\', '$', '`', '~', '(']) {
            return (Word { is_pattern: has_pattern(written), ..Word::literal(written) }, true);
        }
        let quoted = written.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        if let Some(text) = quoted.filter(|text| !text.contains('\'')) {
            return (Word::literal(text), true);
        }
        if let Some(text) = quoted_document(written) {
            self.has_other_syntax = true;
            self.commands.push(Command { words: vec![Word::literal("cat")], ..Command::default() });
            return (Word::literal(text), true);
        }
        let mut word = Word::default();
        let pieces = is_cheap_to_parse(written).then(|| word::parse(written, &ParserOptions::default()).ok()).flatten();
        let is_read = pieces.and_then(|pieces| self.join(written, pieces, false, &mut word, command)).is_some();
        if !is_read {
            word.push_unknown();
        }
        word.is_expanded |= word.text.contains(UNKNOWN);
        (word, is_read)
    }

    fn join(
        &mut self,
        written: &str,
        pieces: Vec<WordPieceWithSource>,
        is_quoted: bool,
        word: &mut Word,
        command: &mut Command,
    ) -> Option<()> {
        let mut unquoted = String::new();
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let source = written.get(start_index..end_index)?;
            match piece {
                WordPiece::Text(text) => {
                    // What is left of an expansion here is one that the parser does not know.
                    self.is_unreadable |= text.contains('`') || EXPANSION_MARKS.iter().any(|mark| text.contains(mark));
                    word.text += &text;
                    unquoted += if is_quoted { "" } else { &text };
                }
                WordPiece::SingleQuotedText(text) => word.text += &text,
                WordPiece::EscapeSequence(text) => word.text += text.get(1..)?.trim_start_matches('\n'),
                WordPiece::AnsiCQuotedText(text) => {
                    self.has_other_syntax = true;
                    word.text += &decode_escapes(&text)?;
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.join(written, inner, true, word, command)?;
                }
                WordPiece::TildeExpansion(TildeExpr::WorkingDir) => word.text.push('.'),
                WordPiece::TildeExpansion(_) => word.text += source,
                // Between backquotes, a backslash makes the shell read the text differently.
                WordPiece::BackquotedCommandSubstitution(_) if source.contains('\\') => return None,
                WordPiece::CommandSubstitution(inner) | WordPiece::BackquotedCommandSubstitution(inner) => {
                    self.is_unreadable |= self.read(&inner).is_none();
                    word.text.push(if inner.trim() == "pwd" { '.' } else { UNKNOWN });
                    word.is_expanded = true;
                }
                WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                    self.has_other_syntax |= source.contains('(');
                    variable(source, word, command)?;
                }
            }
        }
        word.is_pattern |= has_pattern(&unquoted);
        // In zsh, the brackets after a pattern can hold a command.
        (!unquoted.contains('(')).then_some(())
    }
}

/// The text of `"$(cat <<'EOF' … EOF)"`, which is how coding agents write a commit message.
fn quoted_document(written: &str) -> Option<&str> {
    let (end, rest) = written.strip_prefix("\"$(cat <<'")?.split_once("'\n")?;
    let text = rest.strip_suffix(")\"")?.trim_end().strip_suffix(end)?.strip_suffix('\n')?;
    // The Bash of macOS ends the substitution at a bracket in the text, unless it has seen that bracket opened.
    let is_opened = |before: &str| {
        before
            .rsplit_once('(')
            .is_some_and(|(start, inside)| !start.ends_with('\\') && !inside.contains(['\'', '"', '`', '\n']))
    };
    let is_plain = !end.is_empty()
        && end.chars().all(is_name_letter)
        && !text.lines().any(|line| line.trim_start().starts_with(end));
    (is_plain && text.rsplit(')').skip(1).all(is_opened)).then_some(text.trim_end_matches('\n'))
}

/// Adds a variable, or arithmetic, to a word. Returns `None` if it could run a command.
fn variable(source: &str, word: &mut Word, command: &mut Command) -> Option<()> {
    let inside = source.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).or(source.get(1..))?;
    let (name, rest) = inside.split_at(inside.find(|letter| !is_name_letter(letter)).unwrap_or(inside.len()));
    let is_arithmetic = source.starts_with("$((") && !source[3..].contains("$(");
    if inside.contains(['`', '\'']) || (inside.contains('(') && !is_arithmetic) {
        return None;
    }
    let default = rest.trim_start_matches(':').strip_prefix(['-', '+']);
    // The other forms can assign, or evaluate a variable's value as code.
    command.has_side_effects |= inside.len() > 1 && !rest.is_empty() && default.is_none_or(|text| text.contains('$'));
    word.is_expanded = true;
    match name {
        "HOME" => word.text.push('~'),
        "PWD" => word.text.push('.'),
        _ => word.text.extend([UNKNOWN].into_iter().chain(default.unwrap_or_default().chars())),
    }
    Some(())
}

/// Decodes the inside of `$'…'`. An escaped quote is refused, because it ends the text in a shell that lacks this form.
fn decode_escapes(text: &str) -> Option<String> {
    let (mut decoded, mut rest) = (String::new(), text);
    while let Some((before, escape)) = rest.split_once('\\') {
        let first = escape.chars().next()?;
        let number = |digits: &str, radix, max| {
            let length = digits.chars().take(max).take_while(|digit| digit.is_digit(radix)).count();
            let letter = char::from_u32(u32::from_str_radix(&digits[..length], radix).ok()?)?;
            Some((letter, escape.len() - digits.len() + length)).filter(|_| letter != '\0')
        };
        let (letter, length) = match first {
            'n' => ('\n', 1),
            't' => ('\t', 1),
            'r' => ('\r', 1),
            '\\' | '"' => (first, 1),
            'x' => number(&escape[1..], 16, 2)?,
            'u' => number(&escape[1..], 16, 4)?,
            'U' => number(&escape[1..], 16, 8)?,
            _ => number(escape, 8, 3)?,
        };
        decoded.extend(before.chars().chain([letter]));
        rest = &escape[length..];
    }
    Some(decoded + rest)
}

/// The tokenizer allocates without end if the text stops on the line that opens a here-document with an empty
/// delimiter. A final line break prevents that, provided that no backslash escapes it.
fn tokenize(text: &str) -> Option<Vec<Token>> {
    let tokenize = |text: &str| brush_parser::uncached_tokenize_str(text, &TokenizerOptions::default()).ok();
    if !text.contains("<<") {
        return tokenize(text);
    }
    let ending = if text.ends_with('\\') { " \n" } else { "\n" };
    let mut tokens = tokenize(&format!("{text}{ending}"))?;
    tokens.pop_if(|last| last.to_str() == "\n");
    Some(tokens)
}

/// Weighs the opening brackets from a word's first expansion on. A square one counts as three.
fn is_cheap_to_parse(word: &str) -> bool {
    let start = EXPANSION_MARKS.iter().filter_map(|mark| word.find(mark)).min();
    let rest = &word[start.unwrap_or(word.len())..];
    rest.matches(['(', '{']).count() + 3 * rest.matches('[').count() <= MAX_EXPANSION_WEIGHT
        && word.matches(['(', '{', '[']).count() <= MAX_BRACKETS_IN_WORD
}

fn is_redirection(operator: &str) -> bool {
    operator.contains(['<', '>'])
}

/// Whether the word is the `2` of `2>&1`.
fn is_file_descriptor(word: &Token, next: Option<&&Token>) -> bool {
    let Some(Token::Operator(operator, place)) = next else { return false };
    matches!(word.to_str().as_bytes(), [b'0'..=b'9'])
        && operator.starts_with(['<', '>'])
        && word.location().end.index == place.start.index
}

fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn is_assignment(written: &str) -> bool {
    let rest = written.trim_start_matches(is_name_letter);
    rest.len() < written.len() && (rest.starts_with('=') || (rest.starts_with(['+', '[']) && rest.contains('=')))
}

fn has_pattern(unquoted: &str) -> bool {
    let after = |opening| unquoted.split_once(opening).map_or("", |(_, rest)| rest);
    let has_braces = after('{').contains('}') && (after('{').contains(',') || after('{').contains(".."));
    unquoted.contains(['*', '?']) || after('[').contains(']') || has_braces
}

pub(crate) fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

#[cfg(test)]
mod tests;
