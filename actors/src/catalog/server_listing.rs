//! What one server offers.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::freshness::Freshness;
use super::{Mount, Selection, docker, links, uris};
use crate::ledger::StoredTool;
use crate::policy::Tool;
use crate::protocol::json::{self, Object, Raw};
use crate::types::tool::{Kind, Listing};

#[derive(Clone)]
pub(crate) struct ServerListing {
    pub mount: Arc<Mount>,
    pub state: ListingState,
}

#[derive(Clone)]
pub(crate) enum ListingState {
    /// No listing has been requested yet.
    Unlisted,
    /// The first listing is in progress, and started at this time.
    Listing(Instant),
    /// No listing has succeeded, for this reason.
    Failed(String),
    /// The last successful listing, and the error if the latest refresh failed.
    Listed(Arc<Descriptors>, Option<String>),
}

impl ServerListing {
    pub fn descriptors(&self) -> Option<&Arc<Descriptors>> {
        match &self.state {
            ListingState::Listed(descriptors, _) => Some(descriptors),
            _ => None,
        }
    }

    pub(super) fn serves_resources(&self) -> bool {
        self.descriptors().is_some_and(|descriptors| descriptors.serves_resources)
    }

    pub fn error(&self) -> Option<&str> {
        match &self.state {
            ListingState::Failed(error) | ListingState::Listed(_, Some(error)) => Some(error),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Descriptors {
    /// Indexed by [`Kind`]. Each list is sorted by name.
    pub by_kind: [Vec<Arc<Descriptor>>; 3],
    pub templates: Vec<Arc<Descriptor>>,
    pub instructions: Option<String>,
    pub freshness: Freshness,
    /// A list other than the tools is still to come.
    pub is_partial: bool,
    serves_resources: bool,
    /// It has pages for hosts to show, as the MCP Apps extension describes.
    pub has_views: bool,
    pub is_docker_gateway: bool,
    /// The gateway's management tools that were left out.
    pub withheld_management: Vec<String>,
    /// For each entry of `only_tools` or `except_tools` that matches no tool, its key and what is wrong with it.
    pub selection_mistakes: Vec<(&'static str, String)>,
}

#[derive(Clone)]
pub(crate) struct Descriptor {
    pub own_name: Arc<str>,
    pub definition: Raw,
    pub annotations: Option<Raw>,
    /// Parsed on the first call, since most tools are never called.
    input_schema: OnceLock<serde_json::Value>,
    has_no_targets: OnceLock<bool>,
    /// A hash of the definition that ignores the order of its keys.
    pub digest: String,
    pub stored: StoredTool,
}

impl Descriptors {
    /// Keeps the entries that are selected and well formed, and logs the malformed ones.
    pub(super) fn from(listing: Listing, mount: &Mount) -> Self {
        let Listing { tools, prompts, resources, templates, instructions, serves_resources, is_partial, lifetime } =
            listing;
        let names: Vec<String> =
            tools.iter().map(|tool| Object::open_or_empty(Some(tool)).read("name").unwrap_or_default()).collect();
        let is_docker_gateway =
            mount.is_docker_gateway || docker::is_gateway_listing(|tool| names.iter().any(|name| name == tool));
        let selection_mistakes = mount.selection.mistakes(&names);
        let (management, tools): (Vec<_>, Vec<_>) = names
            .into_iter()
            .zip(tools)
            .partition(|(name, _)| is_docker_gateway && docker::is_withheld(name, &mount.selection));
        let tools = tools.into_iter().map(|(_, tool)| tool).collect();
        let tools = select(tools, &mount.selection);
        let by_kind = [(Kind::Tool, tools), (Kind::Prompt, prompts), (Kind::Resource, resources)]
            .map(|(kind, definitions)| descriptors(definitions, kind.name_member(), kind == Kind::Tool, &mount.name));
        let templates = descriptors(templates, "uriTemplate", false, &mount.name);
        let has_views = by_kind[Kind::Tool as usize].iter().any(|tool| links::has_view(&tool.definition))
            || by_kind[Kind::Resource as usize]
                .iter()
                .chain(&templates)
                .any(|resource| uris::is_view(&resource.own_name));
        Self {
            by_kind,
            templates,
            instructions,
            freshness: Freshness::of(lifetime),
            is_partial,
            serves_resources,
            has_views,
            is_docker_gateway,
            selection_mistakes,
            withheld_management: management.into_iter().map(|(name, _)| name).collect(),
        }
    }

    pub fn of(&self, kind: Kind) -> &[Arc<Descriptor>] {
        &self.by_kind[kind as usize]
    }

    /// Counts the tools, excluding withheld ones and the server's internal tool.
    pub fn tool_count(&self, mount: &Mount) -> usize {
        self.of(Kind::Tool)
            .iter()
            .filter(|tool| mount.internal_tool != Some(&*tool.own_name) && !tool.stored.is_withheld)
            .count()
    }

    pub(super) fn differ_in(&self, other: &Self, kind: Kind) -> bool {
        let digests = |descriptors: &Self| -> Vec<_> {
            let templates = descriptors.templates.iter().filter(|_| kind == Kind::Resource);
            descriptors
                .of(kind)
                .iter()
                .chain(templates)
                .map(|descriptor| (descriptor.digest.clone(), descriptor.stored.is_withheld))
                .collect()
        };
        digests(self) != digests(other)
    }
}

fn select(tools: Vec<Raw>, selection: &Selection) -> Vec<Raw> {
    let (selected, others): (Vec<_>, _) =
        tools.into_iter().partition(|tool| Object::open(tool).is_none_or(|tool| selection.includes(&tool)));
    match selection {
        Selection::Marked { all_if_none: true, .. } if selected.is_empty() => others,
        _ => selected,
    }
}

fn descriptors(definitions: Vec<Raw>, name_member: &str, needs_schema: bool, server: &str) -> Vec<Arc<Descriptor>> {
    let mut seen = HashSet::new();
    let mut descriptors = Vec::new();
    for definition in definitions {
        match Descriptor::read(definition, name_member, needs_schema) {
            Ok(descriptor) if seen.insert(descriptor.own_name.clone()) => descriptors.push(Arc::new(descriptor)),
            Ok(_) => {}
            Err(problem) => log::warn!("server {server}: {problem}, so it is left out"),
        }
    }
    descriptors.sort_by(|one, other| one.own_name.cmp(&other.own_name));
    descriptors
}

impl Descriptor {
    /// The JSON Schema of the arguments. A prompt lists its arguments by name, so its schema is made from those.
    pub fn input_schema(&self, kind: Kind) -> &serde_json::Value {
        self.input_schema.get_or_init(|| {
            let definition = Object::open_or_empty(Some(&self.definition));
            if kind != Kind::Prompt {
                return definition.read("inputSchema").unwrap_or_default();
            }
            let arguments: Vec<Object> = definition.read("arguments").unwrap_or_default();
            let named = arguments.iter().filter_map(|argument| Some((argument.read("name")?, true.into())));
            serde_json::json!({"properties": named.collect::<serde_json::Map<_, _>>()})
        })
    }

    pub fn has_no_targets(&self, kind: Kind) -> bool {
        let tool = || Tool::new(&self.own_name, self.input_schema(kind), Some(&self.definition), &[]);
        kind != Kind::Resource && *self.has_no_targets.get_or_init(|| tool().has_no_targets())
    }

    fn read(definition: Raw, name_member: &str, needs_schema: bool) -> Result<Self, String> {
        let mut members = Object::open_or_empty(Some(&definition));
        let name = members.string(name_member).filter(|name| !name.is_empty() && !name.contains(char::is_control));
        let own_name: Arc<str> = name.ok_or_else(|| format!("an entry has no usable {name_member:?}"))?.into();
        // One tool without an object schema makes strict clients reject the whole list.
        let mut repaired = None;
        if needs_schema && members.child("inputSchema").string("type").as_deref() != Some("object") {
            let schema = members.get("inputSchema").filter(|schema| schema.get() != "null");
            let schema = schema.map_or(Some(Object::new()), Object::open).filter(|schema| !schema.has("type"));
            let schema =
                schema.ok_or_else(|| format!("the inputSchema of the tool {own_name} does not describe an object"))?;
            let schema = schema.with("type", "object").to_raw();
            members.set("inputSchema", &schema);
            repaired = Some(members.to_raw());
        }
        let annotations = members.get("annotations").map(ToOwned::to_owned);
        let definition = repaired.unwrap_or(definition);
        let digest = blake3::hash(json::canonical(&definition).as_bytes()).to_hex()[..32].to_owned();
        Ok(Self {
            own_name,
            definition,
            annotations,
            input_schema: OnceLock::new(),
            has_no_targets: OnceLock::new(),
            digest,
            stored: StoredTool::default(),
        })
    }
}
