use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::names;
use crate::ledger::StoredServer;
use crate::policy::RuleSet;
use crate::protocol::json::Object;
use crate::redact::Secrets;
use crate::types::tool::ToolServer;

/// A server, and how it is placed in the catalogue. It stops when the last call that holds it ends.
pub(crate) struct Mount {
    pub name: Arc<str>,
    /// What precedes its tools' own names, such as `files.`; empty for none.
    pub prefix: String,
    /// Its own names may start with the prefix already, which is then not doubled.
    pub absorbs_prefix: bool,
    /// Other prefixes under which its tools may be called.
    pub aliases: Vec<String>,
    pub server: Arc<dyn ToolServer>,
    /// Its URL, or a stand-in; safe to show.
    pub location: String,
    /// Equal on two nodes exactly when they would reach the same server.
    pub fingerprint: String,
    pub stored: StoredServer,
    pub start: Start,
    pub selection: Selection,
    /// It also receives names that it does not list.
    pub takes_unlisted: bool,
    pub timeout: Duration,
    /// Its held calls expire after this long, if that is sooner than the others.
    pub max_wait: Option<Duration>,
    pub is_pollable: bool,
    /// Its tools are withheld if their definitions change.
    pub pins: bool,
    /// What it means if it lists no tools, where that is worth saying.
    pub when_empty: Option<String>,
    /// The tool that is not listed, that only the server itself proposes, and that always waits for a person.
    pub internal_tool: Option<&'static str>,
    pub max_in_flight: usize,
    pub slots: Arc<Semaphore>,
    pub default_rules: Option<RuleSet>,
    pub base_folder: Option<&'static str>,
    pub secrets: Secrets,
}

/// When a server is first listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    AtOnce,
    OnDemand,
    /// Only by an explicit sync.
    OnSync,
}

impl Mount {
    /// What follows this server's prefix in any spelling of a name.
    pub(super) fn strip_prefix<'a>(&self, name: &'a str) -> Option<&'a str> {
        if self.prefix.is_empty() {
            return None;
        }
        let mut prefixes = std::iter::once(&self.prefix).chain(&self.aliases);
        prefixes
            .find_map(|prefix| name.strip_prefix(prefix))
            .or_else(|| name.strip_prefix(&names::exposed_stem(&self.prefix)))
    }
}

/// Which of a server's tools are taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    Named {
        only: Option<Vec<String>>,
        except: Vec<String>,
    },
    /// Those with one of these texts in their name, title or description, in any case.
    Marked {
        markers: Vec<String>,
        all_if_none: bool,
    },
}

impl Default for Selection {
    fn default() -> Self {
        Self::Named { only: None, except: Vec::new() }
    }
}

impl Selection {
    pub(super) fn admits_name(&self, name: &str) -> bool {
        let Self::Named { only, except } = self else { return false };
        only.as_ref().is_none_or(|only| only.iter().any(|unchanged| unchanged == name))
            && !except.iter().any(|dropped| dropped == name)
    }

    pub(super) fn admits(&self, definition: &Object) -> bool {
        let Self::Marked { markers, .. } = self else {
            return definition.string("name").is_some_and(|name| self.admits_name(&name));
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
