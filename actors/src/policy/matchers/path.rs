//! The patterns of `paths`.

use globset::{GlobBuilder, GlobMatcher};

use super::{Certainty, Patterns};
use crate::policy::targets::{Links, Spelling, composed, folded};
use crate::util::{paths, wildcard};

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];
/// How many paths are tried for one that has wildcards of its own.
const MAX_INSTANCES: usize = 64;

pub(super) struct PathPattern {
    globs: Vec<Glob>,
    certainty: Certainty,
    /// The shortest name that each of its segments matches.
    names: Vec<String>,
}

/// Most paths fail one of the two tests on text, which are much cheaper than the matcher.
struct Glob {
    start: String,
    part: String,
    matcher: GlobMatcher,
}

impl Glob {
    fn compile(text: &str) -> Result<Self, String> {
        let glob = GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build();
        let plain = text.split(['[', '{', '\\']).next().unwrap_or_default();
        let mut parts = plain.split(['*', '?']);
        Ok(Self {
            start: parts.next().unwrap_or_default().into(),
            part: parts.map(|part| part.trim_matches('/')).max_by_key(|part| part.len()).unwrap_or_default().into(),
            matcher: glob.map_err(|error| error.kind().to_string())?.compile_matcher(),
        })
    }

    fn matches(&self, path: &str) -> bool {
        path.starts_with(&self.start) && path.contains(&self.part) && self.matcher.is_match(path)
    }
}

impl PathPattern {
    pub fn compile(text: &str, certainty: Certainty) -> Result<Self, String> {
        Self::of(Self::resolve(text, certainty)?, certainty)
    }

    /// The globs that a pattern stands for now: as it is written, and with the links in its folder followed.
    pub fn resolve(text: &str, certainty: Certainty) -> Result<Vec<String>, String> {
        let anchored = match text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => {
                let home = std::env::home_dir().ok_or("there is no home folder; set HOME")?;
                paths::escape_glob(&home.to_string_lossy()) + rest
            }
            None if text.starts_with('/') || text.starts_with("**") => text.into(),
            None if text.starts_with('$') => {
                return Err("write a variable as `${NAME}`, and the home folder as `~`".into());
            }
            None => {
                let name = text.trim_start_matches("file://").trim_start_matches('/');
                return Err(format!("it must start with `/`, `~/`, `./` or `**/`; for any folder, write `**/{name}`"));
            }
        };
        if anchored.split('/').any(|segment| segment.contains("**") && segment != "**" && !segment.contains(['{', '}']))
        {
            return Err("`**` must stand alone between slashes, as in `**/*.pem`".into());
        }
        // Whoever blocks a folder by its name also means what is in it.
        let is_named =
            certainty == Certainty::Possibly && !anchored.rsplit('/').next().unwrap_or_default().contains(['*', '?']);
        let normal = paths::normalize(&if anchored.ends_with('/') || is_named { anchored + "/**" } else { anchored });
        let mut texts = vec![normal.clone()];
        texts.extend(with_links_followed(&normal, certainty).filter(|real| *real != normal));
        Ok(texts)
    }

    /// Takes resolved globs as they are, whatever has become of the file system.
    pub fn of(mut texts: Vec<String>, certainty: Certainty) -> Result<Self, String> {
        let normal = texts.first().cloned().unwrap_or_default();
        texts.extend(
            texts
                .clone()
                .iter()
                .filter_map(|text| text.strip_suffix("/**"))
                .filter(|it| !it.is_empty())
                .map(Into::into),
        );
        let cased = |text: &String| if certainty == Certainty::Surely { composed(text).into() } else { folded(text) };
        let names =
            cased(&normal).split('/').map(|segment| segment.replace('*', "")).filter(|it| !it.is_empty()).collect();
        Ok(Self {
            globs: texts.iter().map(|text| Glob::compile(&cased(text))).collect::<Result<_, _>>()?,
            certainty,
            names,
        })
    }

    fn matches(&self, spelling: &Spelling) -> bool {
        let matches = |path: &str| self.globs.iter().any(|glob| glob.matches(path));
        match self.certainty {
            Certainty::Surely => matches(&spelling.exact),
            Certainty::Possibly => {
                matches(&spelling.folded)
                    || (spelling.has_wildcards && self.instances(&spelling.folded).iter().any(|path| matches(path)))
            }
        }
    }

    /// What a path such as `.en?` becomes if its wildcards stand for the names in this pattern.
    fn instances(&self, path: &str) -> Vec<String> {
        let mut instances = vec![String::new()];
        for (at, segment) in path.split('/').enumerate() {
            // A lone `*` would stand for any name, and so meet every pattern.
            let is_specific = segment.contains(['*', '?', '[']) && segment != "*";
            let names = self
                .names
                .iter()
                .map(String::as_str)
                .filter(|name| is_specific && wildcard::shell_matches(segment, name));
            let choices: Vec<_> = names.chain([segment]).collect();
            let slash = if at == 0 { "" } else { "/" };
            if let [only] = choices[..] {
                instances.iter_mut().for_each(|start| start.extend([slash, only]));
                continue;
            }
            let longer =
                instances.iter().flat_map(|start| choices.iter().map(move |name| format!("{start}{slash}{name}")));
            instances = longer.take(MAX_INSTANCES).collect();
        }
        instances
    }
}

/// A pattern also covers the place that its folder really is. One that allows a single file does not follow that file.
fn with_links_followed(pattern: &str, certainty: Certainty) -> Option<String> {
    let end = match (pattern.find(SPECIAL), certainty) {
        (None, Certainty::Possibly) => pattern.len(),
        (special, _) => pattern[..special.unwrap_or(pattern.len())].rfind('/')?,
    };
    let real = Links::default().real(pattern.get(..end).filter(|folder| folder.starts_with('/'))?)?;
    Some(paths::normalize(&(paths::escape_glob(&real) + &pattern[end..])))
}

pub(super) fn allows(patterns: &Patterns<PathPattern>, spellings: &[Spelling]) -> bool {
    let mut real = spellings.iter().filter(|spelling| spelling.is_real).peekable();
    real.peek().is_some()
        && real.all(|spelling| patterns.includes(|pattern| pattern.matches(spelling)))
        && !spellings.iter().any(|spelling| patterns.excepted.iter().any(|pattern| pattern.matches(spelling)))
}

pub(super) fn stops(patterns: &Patterns<PathPattern>, spellings: &[Spelling]) -> bool {
    spellings.iter().any(|spelling| patterns.matches(|pattern| pattern.matches(spelling)))
}
