//! The places that a path may name.
//!
//! Servers read the same text in different ways, so a path has several spellings. A block needs one of them to match,
//! and an allow needs all that are real.

use std::borrow::Cow;
use std::io::ErrorKind;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

use crate::policy::uri;
use crate::protocol::json::fold_case;
use crate::util::{paths, wildcard};

/// These two are Linux's limits.
const MAX_PATH_BYTES: usize = 4096;
const MAX_LINKS: usize = 40;
/// How many file names one call may have looked up.
const MAX_LOOKUPS: usize = 200_000;
/// How many of the files that a shell pattern matches are looked at.
const MAX_EXPANDED: usize = 1000;

const CLIMBS_OUT: &str =
    "it climbs out of a folder that is not known; give the server a `root`, or send an absolute path";
const UNKNOWN_START: &str = "it starts at a variable, or at a home folder that is not known";
const HAS_NUL: &str = "it has a NUL character";
const TOO_LONG: &str = "it is longer than any path";
const UNKNOWN_LINK: &str = "its symbolic links cannot be followed";

/// Where a server's paths lead.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileSystem {
    /// Where relative paths start, if the config says so.
    pub root: Option<String>,
    /// Where else they may start: a child's working folder, and the folders among its arguments.
    pub likely_roots: Vec<String>,
    pub home: Option<String>,
    /// It is this machine's, so its links can be followed.
    pub is_local: bool,
    /// The folder on this machine that the server calls `root`, if that is another.
    pub real_root: Option<std::path::PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// An argument, which the server may tidy up before it opens it.
    Argument,
    /// A word of a command.
    Word,
    /// A word that the shell replaces with the files that it matches.
    Pattern,
}

pub(in crate::policy) struct Spelling {
    /// Absolute, unless nothing says where it starts.
    pub exact: String,
    pub folded: String,
    pub has_wildcards: bool,
    /// It is what a server would really open, with the links followed.
    pub is_real: bool,
}

/// macOS, and some servers, take an accented letter and its two-part form for the same.
pub(in crate::policy) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { ComposingNormalizerBorrowed::new_nfc().normalize(text) }
}

pub(in crate::policy) fn folded(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { fold_case(&composed(text)).collect() }
}

pub(super) fn is_file_uri(text: &str) -> bool {
    // URL parsers drop tabs and line breaks.
    let letters = text.chars().skip_while(|letter| *letter <= ' ').filter(|letter| !"\t\r\n".contains(*letter));
    letters.take(5).map(|letter| letter.to_ascii_lowercase()).eq("file:".chars())
}

/// A long path can still name a file once its `.` and `..` are resolved. One that stays too long is cut just past the limit.
pub(super) fn shortened(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_PATH_BYTES {
        return text.into();
    }
    let mut normal = paths::normalize(text.trim());
    normal.truncate(normal.ceil_char_boundary(MAX_PATH_BYTES + 1));
    normal.into()
}

/// `folder` is where the call itself says that a relative path starts. The text says why it is not understood.
pub(super) fn read(
    text: &str,
    style: Style,
    folder: Option<&str>,
    files: &FileSystem,
    links: &mut Links,
) -> (Vec<Spelling>, Option<&'static str>) {
    let mut path = Path { style, files, links, spellings: Vec::new(), problem: None };
    let text = shortened(text);
    if text.len() > MAX_PATH_BYTES {
        return (Vec::new(), Some(TOO_LONG).filter(|_| style == Style::Argument));
    }
    for reading in readings(&text, style) {
        match folder.filter(|_| !reading.starts_with(['/', '~'])) {
            Some(folder) if !folder.is_empty() => {
                readings(folder, style).iter().for_each(|at| path.place(&format!("{at}/{reading}")))
            }
            _ => path.place(&reading),
        }
    }
    (path.spellings, path.problem)
}

/// The texts that a server may take this one for.
fn readings(text: &str, style: Style) -> Vec<Cow<'_, str>> {
    let mut all = vec![Cow::Borrowed(text)];
    let mut vary = |habit: &dyn Fn(&str) -> Cow<str>| {
        for at in 0..all.len() {
            let varied = habit(&all[at]);
            if !all.contains(&varied) {
                all.push(varied.into_owned().into());
            }
        }
    };
    if style == Style::Argument {
        vary(&|text| text.trim_matches(|letter: char| letter.is_whitespace() || "\"'\u{feff}".contains(letter)).into());
    }
    if style == Style::Argument && !is_file_uri(text) {
        vary(&|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
        vary(&|text| if text.contains('\\') { text.replace('\\', "/").into() } else { text.into() });
    }
    if !text.is_ascii() {
        vary(&composed);
        vary(&|text| DecomposingNormalizerBorrowed::new_nfd().normalize(text));
    }
    if !all.iter().any(|text| is_file_uri(text)) {
        return all;
    }
    let of_uri = |text: &str| {
        let uri::Readings { bare, literal, lenient } = uri::readings(text);
        let raw = text.trim().get(5..).map(|rest| percent_encoding::percent_decode_str(rest).decode_utf8_lossy());
        let rests =
            lenient.into_iter().chain([bare, literal]).filter_map(|uri| Some(uri.split_once(':')?.1.to_owned()));
        // A server that only cuts off the scheme takes a host for the first folder.
        let without_host = |rest: String| match rest.strip_prefix("//") {
            Some(rest) => match rest.strip_prefix("localhost/") {
                Some(path) => vec![format!("/{path}")],
                None => vec![rest[rest.find('/').unwrap_or(rest.len())..].to_owned(), rest.to_owned()],
            },
            None => vec![rest],
        };
        Vec::from_iter(rests.chain(raw.map(Cow::into_owned)).flat_map(without_host).filter(|path| !path.is_empty()))
    };
    let mut paths: Vec<_> =
        all.iter().flat_map(|text| if is_file_uri(text) { of_uri(text) } else { vec![text.to_string()] }).collect();
    paths.sort_unstable();
    paths.dedup();
    paths.into_iter().map(Cow::Owned).collect()
}

struct Path<'a> {
    style: Style,
    files: &'a FileSystem,
    links: &'a mut Links,
    spellings: Vec<Spelling>,
    problem: Option<&'static str>,
}

impl Path<'_> {
    fn doubt(&mut self, problem: &'static str) {
        self.problem.get_or_insert(problem);
    }

    /// Finds where one reading starts.
    fn place(&mut self, text: &str) {
        if text.contains('\0') {
            self.doubt(HAS_NUL);
        }
        let text = text.split('\0').next().unwrap_or(text);
        let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        let is_variable = self.style == Style::Argument
            && first
                .strip_prefix('$')
                .is_some_and(|name| name.starts_with(|it: char| it.is_ascii_uppercase() || it == '{'));
        let is_user =
            first.strip_prefix('~').is_some_and(|user| user.starts_with(|it: char| it.is_alphabetic() || it == '-'));
        let is_home = first == "~" || (is_variable && ["$HOME", "${HOME}"].contains(&first));
        if (is_variable || is_user || is_home) && !(first == "~" && self.files.home.is_some()) {
            self.doubt(UNKNOWN_START);
        }
        match (&self.files.home, &self.files.root) {
            (Some(home), _) if is_home || is_user => self.follow(&format!("{home}{rest}"), true),
            _ if text.starts_with('/') => self.follow(text, true),
            _ if matches!(first.as_bytes(), [drive, b':'] if drive.is_ascii_alphabetic()) => {
                self.add(&format!("/{text}"), true)
            }
            (_, Some(root)) => self.follow(&format!("{root}/{text}"), true),
            (_, None) => {
                let relative = paths::normalize(text);
                if paths::within(&relative, "..").is_some() {
                    self.doubt(CLIMBS_OUT);
                }
                self.add(&relative, true);
                self.files.likely_roots.iter().for_each(|root| self.follow(&format!("{root}/{text}"), false));
            }
        }
    }

    /// `is_certain` is false for a path whose start is only a guess.
    fn follow(&mut self, absolute: &str, is_certain: bool) {
        let written = paths::normalize(absolute);
        self.add(&written, is_certain && !self.files.is_local);
        if !self.files.is_local {
            return;
        }
        // The system follows a link before the `..` after it, and many servers resolve the `..` first.
        let with_dots = absolute.contains("..").then_some(absolute);
        let matched = if self.style == Style::Pattern { self.links.expand(&written) } else { Vec::new() };
        for path in [&*written].into_iter().chain(with_dots).chain(matched.iter().map(String::as_str)) {
            match self.links.real(path) {
                Some(real) => self.add(&real, is_certain || real != written),
                None => self.doubt(UNKNOWN_LINK),
            }
        }
        matched.iter().for_each(|path| self.add(path, false));
    }

    fn add(&mut self, path: &str, is_real: bool) {
        let (exact, has_wildcards) = (composed(path), self.style != Style::Word && path.contains(['*', '?', '[']));
        match self.spellings.iter_mut().find(|known| known.exact == exact) {
            Some(known) => known.is_real |= is_real,
            None => self.spellings.push(Spelling {
                folded: folded(&exact),
                has_wildcards,
                exact: exact.into_owned(),
                is_real,
            }),
        }
    }
}

/// Looks paths up on this machine, within one call's limit.
#[derive(Default)]
pub(in crate::policy) struct Links {
    lookups: usize,
}

impl Links {
    pub(super) fn is_exhausted(&self) -> bool {
        self.lookups > MAX_LOOKUPS
    }

    fn count(&mut self) -> Option<()> {
        self.lookups += 1;
        (!self.is_exhausted()).then_some(())
    }

    /// Follows the links in an absolute path. Unlike `canonicalize`, it works for a file that does not exist yet, also
    /// at the end of a link.
    pub fn real(&mut self, path: &str) -> Option<String> {
        let (mut real, mut rest, mut at) = (String::with_capacity(path.len()), Cow::Borrowed(path), 0);
        let (mut links, mut missing) = (0, 0_usize);
        while at < rest.len() {
            let end = rest[at..].find('/').map_or(rest.len(), |slash| at + slash);
            let (name, parent) = (&rest[at..end], real.len());
            at = end + 1;
            match name {
                "" | "." => {}
                ".." => {
                    real.truncate(real.rfind('/').unwrap_or(0));
                    missing = missing.saturating_sub(1);
                }
                // This link leads elsewhere in the server's process than in Sentinel's.
                "cwd" if links > 0 && real.starts_with("/proc/") => return None,
                _ if missing > 0 => {
                    real.extend(["/", name]);
                    missing += 1;
                }
                _ => {
                    real.extend(["/", name]);
                    self.count().filter(|()| parent < MAX_PATH_BYTES - 256)?;
                    match std::fs::read_link(&real) {
                        Ok(target) => {
                            links += 1;
                            let target = target.to_str().filter(|_| links <= MAX_LINKS)?;
                            real.truncate(if target.starts_with('/') { 0 } else { parent });
                            (rest, at) = (format!("{target}{}", &rest[end..]).into(), 0);
                        }
                        // This error says that the file exists, and is not a link.
                        Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                        Err(_) => missing = 1,
                    }
                }
            }
        }
        Some(if real.is_empty() { "/".into() } else { real })
    }

    /// The files that a shell would put in the place of this absolute pattern.
    fn expand(&mut self, pattern: &str) -> Vec<String> {
        let mut matched = vec![String::new()];
        for segment in pattern.split('/').skip(1) {
            if !segment.contains(['*', '?', '[']) {
                matched.iter_mut().for_each(|path| path.extend(["/", segment]));
                continue;
            }
            let mut next = Vec::new();
            for folder in &matched {
                let entries = std::fs::read_dir(format!("{folder}/")).into_iter().flatten().flatten();
                let names = entries.map_while(|entry| self.count().map(|()| entry.file_name()));
                let names = names.filter_map(|name| name.into_string().ok());
                next.extend(
                    names.filter(|name| wildcard::shell_matches(segment, name)).map(|name| format!("{folder}/{name}")),
                );
                next.truncate(MAX_EXPANDED);
            }
            matched = next;
        }
        matched
    }
}
