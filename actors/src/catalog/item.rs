//! One thing that a server offers, and what a name resolves to.

use std::sync::Arc;

use super::Mount;
use super::server_listing::{Descriptor, Descriptors};
use crate::policy::{Subject, uri};
use crate::protocol::json::{Raw, RawValue};
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

/// A listed tool, prompt, resource or resource template.
pub struct Item {
    /// The name used by policy and the ledger.
    pub name: Arc<str>,
    /// The name shown to MCP clients.
    pub exposed: Arc<str>,
    /// The unprefixed name, while an earlier server that may offer it too has not been listed.
    pub(super) alias: Option<Arc<str>>,
    pub(crate) kind: Kind,
    pub(crate) mount: Arc<Mount>,
    pub(crate) descriptor: Arc<Descriptor>,
    /// The listing that it is part of.
    pub(super) listing: Arc<Descriptors>,
    /// The definition with its view's URI qualified, if that had to be done.
    pub(super) with_qualified_view: Option<Raw>,
}

impl Item {
    pub fn server(&self) -> &str {
        &self.mount.name
    }

    pub fn server_id(&self) -> &str {
        &self.mount.stored.id
    }

    /// Whether its server is on this machine.
    pub fn is_local(&self) -> bool {
        self.mount.files.is_local
    }

    pub fn id(&self) -> &str {
        &self.descriptor.stored.id
    }

    pub fn first_seen(&self) -> Timestamp {
        self.descriptor.stored.created_at
    }

    /// The definition from the server, which contains the server's unprefixed name for the item.
    pub fn definition(&self) -> &RawValue {
        &self.descriptor.definition
    }

    /// The definition whose URIs lead back to its server when a client reads them.
    pub fn definition_for_clients(&self) -> &RawValue {
        self.with_qualified_view.as_deref().unwrap_or(self.definition())
    }

    pub(crate) fn target(&self) -> Target {
        let Self { kind, name, alias, mount, descriptor, .. } = self;
        Target {
            kind: *kind,
            name: name.clone(),
            alias: alias.clone(),
            own_name: descriptor.own_name.clone(),
            mount: mount.clone(),
            descriptor: Some(descriptor.clone()),
        }
    }
}

/// The server and item that a call is routed to.
#[derive(Clone)]
pub(crate) struct Target {
    pub kind: Kind,
    pub name: Arc<str>,
    alias: Option<Arc<str>>,
    pub own_name: Arc<str>,
    pub mount: Arc<Mount>,
    /// `None` for a name that the server does not list.
    pub descriptor: Option<Arc<Descriptor>>,
}

impl Target {
    pub(super) fn unlisted(kind: Kind, mount: &Arc<Mount>, own_name: &str) -> Self {
        let name = match kind {
            Kind::Resource => uri::normalize(own_name).into(),
            _ => format!("{}{own_name}", mount.prefix).into(),
        };
        Self { kind, name, alias: None, own_name: own_name.into(), mount: mount.clone(), descriptor: None }
    }

    pub fn subject<'a>(&'a self, principal: &'a str) -> Subject<'a> {
        Subject {
            kind: self.kind,
            name: &self.name,
            server: &self.mount.name,
            principal,
            groups: &[],
            agent_role: "",
            alias: self.alias.as_deref(),
            sent_uri: None,
            annotations: self.descriptor.as_ref().and_then(|descriptor| descriptor.annotations.as_deref()),
            definition: self.definition(),
            files: Some(&self.mount.files),
            has_no_targets: false,
            base_folder: self.mount.base_folder,
            defaults: self.mount.default_rules.as_ref(),
            context: None,
        }
    }

    pub fn has_no_targets(&self) -> bool {
        self.descriptor.as_ref().is_some_and(|descriptor| descriptor.has_no_targets(self.kind))
    }

    pub fn input_schema(&self) -> Option<&serde_json::Value> {
        self.descriptor.as_ref().map(|descriptor| descriptor.input_schema(self.kind))
    }

    /// Returns the reason for refusing calls if the tool's definition differs from the pinned one.
    pub fn withheld(&self) -> Option<String> {
        let (server, tool) =
            (&self.mount.name, &self.descriptor.as_ref().filter(|descriptor| descriptor.stored.is_withheld)?.own_name);
        let words = shlex::try_join([&**server, tool]).unwrap_or_default();
        Some(format!(
            "The definition of {} has changed since it was pinned, so it is withheld. An approver can review the change in the console or with `sentinel pins`, and accept it with `sentinel pins accept {words}`",
            self.name
        ))
    }

    pub fn is_internal_tool(&self) -> bool {
        self.mount.internal_tool == Some(&self.own_name)
    }

    pub fn definition(&self) -> Option<&RawValue> {
        self.descriptor.as_ref().map(|descriptor| &*descriptor.definition)
    }

    /// Whether it is still what a person approved. A new release may reword a built-in tool without changing what it does.
    pub fn is_defined_as(&self, digest: Option<&str>) -> bool {
        (self.mount.is_built_in || self.definition_digest() == digest) && self.withheld().is_none()
    }

    pub fn definition_digest(&self) -> Option<&str> {
        self.descriptor.as_ref().map(|descriptor| &*descriptor.digest)
    }
}

pub(crate) enum Resolution {
    Found(Target),
    /// The name belongs to this server, but its listing is unavailable for the given reason.
    Unavailable(Target, String),
    /// No server offers the name. The string is the error message.
    Unknown(String),
}

impl Resolution {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Found(target) | Self::Unavailable(target, _) => Some(target),
            Self::Unknown(_) => None,
        }
    }

    /// Returns the target, whether or not its server is up.
    pub fn into_target(self) -> Option<Target> {
        match self {
            Self::Found(target) | Self::Unavailable(target, _) => Some(target),
            Self::Unknown(_) => None,
        }
    }
}
