use super::names::as_clients_spell;
use crate::protocol::json::Object;
use crate::util::spelling::did_you_mean;
use crate::util::wildcard;

/// Which of a server's tools the catalogue includes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    Named {
        only: Option<Vec<String>>,
        /// Patterns, of which the last that matches decides. One that starts with `!` takes a tool back in.
        except: Vec<String>,
    },
    /// The tools whose name, title or description contains one of the markers, ignoring case.
    Marked { markers: Vec<String>, all_if_none: bool },
}

impl Default for Selection {
    fn default() -> Self {
        Self::Named { only: None, except: Vec::new() }
    }
}

impl Selection {
    pub(super) fn includes_name(&self, name: &str) -> bool {
        let Self::Named { only, except } = self else { return false };
        let spellings = [name, &as_clients_spell(name)];
        let matches = |pattern| spellings.iter().any(|name| wildcard::matches(pattern, name));
        let is_taken_back = except.iter().rev().find_map(|pattern| match pattern.strip_prefix('!') {
            Some(taken_back) if pattern != name => matches(taken_back).then_some(true),
            _ => matches(pattern).then_some(false),
        });
        only.as_ref().is_none_or(|only| only.iter().any(|included| included == name)) && is_taken_back != Some(false)
    }

    /// The entries that match none of a server's tools, each after its key.
    pub(super) fn mistakes(&self, tools: &[String]) -> Vec<(&'static str, String)> {
        let Self::Named { only, except } = self else { return Vec::new() };
        let is_known = |entry: &str| tools.iter().any(|tool| tool == entry || as_clients_spell(tool) == entry);
        let only = only.iter().flatten().filter(|entry| !tools.contains(entry)).map(|entry| ("only_tools", entry));
        let except = except.iter().filter(|entry| !entry.contains(['*', '?', '!']) && !is_known(entry));
        let mistake = |(key, entry): (&'static str, &String)| {
            let advice = did_you_mean(entry, tools.iter().map(String::as_str));
            (key, format!("`{key}` names `{entry}`, which the server does not offer{advice}"))
        };
        only.chain(except.map(|entry| ("except_tools", entry))).map(mistake).collect()
    }

    /// Whether the config asks for this very tool, as opposed to including it among others.
    pub(super) fn names(&self, name: &str) -> bool {
        match self {
            Self::Named { only, except } => {
                only.iter().flatten().any(|included| included == name)
                    || except.iter().any(|pattern| pattern.strip_prefix('!') == Some(name))
            }
            Self::Marked { markers, all_if_none } => !all_if_none && markers.iter().any(|marker| marker == name),
        }
    }

    pub(super) fn includes(&self, definition: &Object) -> bool {
        let Self::Marked { markers, .. } = self else {
            return definition.string("name").is_some_and(|name| self.includes_name(&name));
        };
        let annotations = definition.child("annotations");
        let texts = ["name", "title", "description"]
            .map(|key| definition.string(key))
            .into_iter()
            .chain([annotations.string("title")]);
        let texts: Vec<_> = texts.flatten().map(|text| text.to_lowercase()).collect();
        markers.iter().any(|marker| texts.iter().any(|text| text.contains(&marker.to_lowercase())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pattern_that_matches_decides() {
        let except = ["write*", "!write_note*", "write_notes", "a_b"].map(String::from).into();
        let selection = Selection::Named { only: None, except };
        let names = ["read", "write_file", "write_note", "write_notes", "a.b"];
        assert_eq!(names.map(|name| selection.includes_name(name)), [true, false, true, false, false]);
    }
}
