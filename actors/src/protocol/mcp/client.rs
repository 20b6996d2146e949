//! The revision, capabilities and other details that an MCP client has declared.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Answer, Revision, meta};
use crate::protocol::json::{Object, Raw, RawValue};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub revision: Revision,
    pub capabilities: Raw,
    pub abilities: Abilities,
    pub info: Option<Raw>,
    /// The lowest log level that the client wants. With `None`, it receives no log messages.
    pub log_level: Option<LogLevel>,
    /// Identifies the client's session, if it has one. This is not a credential.
    #[serde(default)]
    pub session: Option<String>,
    /// A stored call has none.
    #[serde(skip)]
    pub channel: Option<Arc<dyn Channel>>,
    /// See [`Client::name`].
    #[serde(skip)]
    pub name: OnceLock<Option<String>>,
}

pub type Soon<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Reaches a client's session outside any call.
pub trait Channel: Send + Sync + std::fmt::Debug {
    /// Returns `None` if the client cannot be reached.
    fn ask(&self, method: String, params: Raw) -> Soon<Option<Answer>>;

    /// Returns `true` when the client next says that its roots have changed, or `false` when its session ends.
    fn roots_changed(&self) -> Soon<bool>;

    fn closed(&self) -> Soon<()>;
}

impl Client {
    pub fn new(revision: Revision, capabilities: Option<&RawValue>, info: Option<&RawValue>) -> Self {
        let capabilities = Object::open_or_empty(capabilities);
        Self {
            revision,
            abilities: Abilities::declared_in(&capabilities),
            capabilities: capabilities.to_raw(),
            info: info.map(RawValue::to_owned),
            log_level: None,
            session: None,
            channel: None,
            name: OnceLock::new(),
        }
    }

    /// What the client calls itself. It is read once, because every call records it.
    pub fn name(&self) -> Option<&str> {
        self.name.get_or_init(|| Object::open(self.info.as_deref()?)?.read("name")).as_deref()
    }

    /// Whether the client has declared the tasks capability, in the form that its revision uses.
    pub fn has_tasks(&self) -> bool {
        let capabilities = Object::open_or_empty(Some(&self.capabilities));
        match self.revision {
            Revision::V2025_11_25 => capabilities.has("tasks"),
            Revision::V2026_07_28 => capabilities.child("extensions").has(meta::TASKS_EXTENSION),
            _ => false,
        }
    }

    /// The capabilities that a server may rely on through Sentinel, which itself stands between them for tasks.
    pub(crate) fn relayed_capabilities(&self) -> Object<'_> {
        let mut capabilities = Object::open_or_empty(Some(&self.capabilities));
        capabilities.take("tasks");
        let mut extensions = capabilities.child("extensions");
        extensions.take(meta::TASKS_EXTENSION);
        match extensions.to_raw_if_any() {
            Some(extensions) => capabilities.set("extensions", &extensions),
            None => drop(capabilities.take("extensions")),
        }
        capabilities
    }

    pub fn wants_log(&self, message: &Object) -> bool {
        self.log_level.is_some_and(|least| message.read::<LogLevel>("level").is_none_or(|level| level >= least))
    }
}

/// The kinds of server-to-client request that a client supports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Abilities {
    forms: bool,
    urls: bool,
    sampling: bool,
    sampling_tools: bool,
    roots: bool,
    /// It shows the views of MCP Apps.
    #[serde(default)]
    pub views: bool,
}

impl Abilities {
    /// What a server is told whose callers differ. It lacks views, whose tools would confuse a model without them.
    pub const ALL: Self =
        Self { forms: true, urls: true, sampling: true, sampling_tools: true, roots: true, views: false };

    /// Packs the flags into a byte. A session id includes this byte, so any node can recover the flags from the id.
    pub fn to_bits(self) -> u8 {
        let flags = [self.views, self.forms, self.urls, self.sampling, self.sampling_tools, self.roots];
        flags.into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag))
    }

    pub fn from_bits(bits: u8) -> Self {
        let [views, forms, urls, sampling, sampling_tools, roots] =
            [5, 4, 3, 2, 1, 0].map(|place| bits >> place & 1 == 1);
        Self { forms, urls, sampling, sampling_tools, roots, views }
    }

    fn declared_in(capabilities: &Object) -> Self {
        let elicitation = capabilities.child("elicitation");
        Self {
            // A bare `"elicitation": {}` means forms.
            forms: elicitation.has("form") || (capabilities.has("elicitation") && !elicitation.has("url")),
            urls: elicitation.has("url"),
            sampling: capabilities.has("sampling"),
            sampling_tools: capabilities.child("sampling").has("tools"),
            roots: capabilities.has("roots"),
            views: capabilities.child("extensions").has(meta::UI_EXTENSION),
        }
    }

    pub fn to_capabilities(self) -> Object<'static> {
        let declare = |members: &[(&'static str, bool, &Object)]| {
            let declared = members.iter().filter(|(_, able, _)| *able);
            declared.fold(Object::new(), |all, (name, _, detail)| all.with(*name, detail))
        };
        let yes = Object::new();
        let elicitation = declare(&[("form", self.forms, &yes), ("url", self.urls, &yes)]);
        let sampling = declare(&[("tools", self.sampling_tools, &yes)]);
        let views = Object::new().with("mimeTypes", &["text/html;profile=mcp-app"]);
        declare(&[
            ("extensions", self.views, &Object::new().with(meta::UI_EXTENSION, &views)),
            ("elicitation", self.forms || self.urls, &elicitation),
            ("sampling", self.sampling, &sampling),
            ("roots", self.roots, &yes),
        ])
    }

    pub fn can_answer(self, method: &str, params: &Object) -> bool {
        match method {
            "elicitation/create" if params.string("mode").as_deref() == Some("url") => self.urls,
            "elicitation/create" => self.forms,
            "sampling/createMessage" if params.has("tools") => self.sampling_tools,
            "sampling/createMessage" => self.sampling,
            "roots/list" => self.roots,
            _ => false,
        }
    }
}
