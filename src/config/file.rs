//! The shape of `sentinel.toml`.

use std::collections::BTreeMap;

use sentinel_actors::Role;
pub use sentinel_actors::internal::HumanDuration;
use sentinel_actors::internal::{Chat, Crew, FlowTable, Graph, MaskTable, OneOrMany, PolicyTable, Sharing, ToolTable};
use sentinel_actors::mcp::Revision;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::sign_in::{AuthTable, OAuthTable, TlsTable};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub import: Vec<Spanned<String>>,
    pub public_url: Option<Spanned<String>>,
    pub tls: Option<TlsTable>,
    pub auth: AuthTable,
    pub search_path: Vec<Spanned<String>>,
    pub servers: BTreeMap<Spanned<String>, ServerTable>,
    pub policy: PolicyTable,
    pub tools: Vec<ToolTable>,
    pub masks: Vec<MaskTable>,
    pub flow: FlowTable,
    pub limits: Vec<Spanned<LimitTable>>,
    pub polls: PollsTable,
    pub approvals: Approvals,
    pub keys: Option<BTreeMap<Spanned<String>, KeyTable>>,
    pub builtins: Builtins,
    pub sandbox: SandboxTable,
    pub pets: PetsTable,
    pub model: ModelTable,
    pub runs: RunsTable,
    pub graphs: BTreeMap<Spanned<String>, Graph>,
    pub crews: BTreeMap<Spanned<String>, Crew>,
    pub chats: BTreeMap<Spanned<String>, Chat>,
    pub ledger: Ledger,
    pub audit: Audit,
    pub mcp: Mcp,
    pub registration: Registration,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTable {
    pub command: Option<Spanned<String>>,
    pub args: Vec<Spanned<Scalar>>,
    pub env: BTreeMap<String, Spanned<Scalar>>,
    pub env_file: Option<Spanned<String>>,
    pub cwd: Option<Spanned<String>>,
    pub root: Option<Spanned<String>>,
    pub confine: Option<ConfineTable>,
    pub url: Option<Spanned<String>>,
    pub headers: BTreeMap<String, Spanned<Scalar>>,
    pub transport: Option<Transport>,
    pub oauth: Option<Spanned<OAuthTable>>,
    pub protocol: Option<Revision>,
    pub prefix: Option<String>,
    pub enabled: Option<bool>,
    pub pin: Option<bool>,
    pub only_tools: Option<Vec<String>>,
    pub except_tools: Vec<String>,
    pub timeout: Option<HumanDuration>,
    pub startup_timeout: Option<HumanDuration>,
    pub health_interval: Option<HumanDuration>,
    pub max_in_flight: Option<std::num::NonZeroU32>,
    pub instances: Sharing,
    pub idle_timeout: Option<HumanDuration>,
    pub max_instances: Option<std::num::NonZeroUsize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfineTable {
    pub read: Option<Spanned<OneOrMany>>,
    pub write: Option<Spanned<OneOrMany>>,
    pub hosts: Option<Spanned<OneOrMany>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Http,
    Sse,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    pub hold: Option<HumanDuration>,
    pub expire: Option<HumanDuration>,
    pub max_pending: Option<usize>,
    pub max_grant: Option<HumanDuration>,
    pub webhook: Option<WebhookTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyTable {
    pub role: Role,
    #[serde(default)]
    pub groups: OneOrMany,
    pub secret: Option<Spanned<String>>,
    pub sha256: Option<Spanned<OneOrMany>>,
    /// A date or a time, with or without quotes.
    pub expires: Option<Spanned<toml::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Builtins {
    pub files: Option<Spanned<FolderOrSwitch>>,
    pub poll: Option<bool>,
    pub sandbox: bool,
    pub pets: bool,
    pub hooks: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxTable {
    pub profiles: Vec<String>,
    pub timeout: Option<HumanDuration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PetsTable {
    pub pet: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a folder in quotes, true or false")]
pub enum FolderOrSwitch {
    Folder(String),
    Switch(bool),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ledger {
    pub folder: Option<Spanned<String>>,
    pub url: Option<Spanned<String>>,
    pub durability: Durability,
    pub retain: Option<HumanDuration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub file: Option<Spanned<String>>,
    pub url: Option<Spanned<String>>,
    pub headers: BTreeMap<String, Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookTable {
    pub url: Spanned<String>,
    pub secret: Option<Spanned<String>>,
    pub console_url: Option<Spanned<String>>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Normal,
    Full,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mcp {
    pub max_message_size: Option<ByteSize>,
    pub tools: ToolListing,
    pub startup_wait: Option<HumanDuration>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolListing {
    #[default]
    All,
    Search,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registration {
    pub allow_hosts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LimitTable {
    pub tool: Option<OneOrMany>,
    #[serde(default)]
    pub per: Per,
    pub rate: Option<Spanned<String>>,
    pub concurrent: Option<std::num::NonZeroU32>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    #[default]
    Principal,
    All,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PollsTable {
    pub max_live: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTable {
    pub url: Option<Spanned<String>>,
    pub name: Option<Spanned<String>>,
    pub api_key: Option<Spanned<String>>,
    pub stream: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunsTable {
    pub orchestrator: Option<String>,
    pub max_steps: Option<std::num::NonZeroU64>,
    pub max_tokens: Option<std::num::NonZeroU64>,
    pub timeout: Option<HumanDuration>,
    pub max_live: Option<usize>,
}

/// A string, or a number or boolean that was written without its quotes.
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            toml::Value::Boolean(truth) => Ok(Self(truth.to_string())),
            other => Err(D::Error::custom(format!("found {}, expected a string in quotes", other.type_str()))),
        }
    }
}

/// A number of bytes, such as `1048576` or `"16MiB"`.
#[derive(Clone, Copy)]
pub struct ByteSize(pub usize);

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Scalar::deserialize(deserializer)?.0.to_lowercase();
        let (digits, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
        let units =
            [("", 1), ("b", 1), ("kb", 1000), ("kib", 1 << 10), ("mb", 1_000_000), ("mib", 1 << 20), ("gib", 1 << 30)];
        let size = units
            .iter()
            .find(|(name, _)| *name == unit.trim())
            .and_then(|(_, scale)| digits.parse::<usize>().ok()?.checked_mul(*scale));
        size.filter(|size| *size >= 1024)
            .map(Self)
            .ok_or_else(|| D::Error::custom("expected a size of at least 1 KiB, such as \"16MiB\""))
    }
}
