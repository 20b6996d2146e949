//! Parses a client's messages, and the version and capabilities that it declares.

use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::{Client, Era, Message, Revision, RpcError, code, meta};

const MAX_BATCH_MESSAGES: usize = 64;

pub enum Inbound<'a> {
    One(Message<'a>),
    Batch(Vec<Result<Message<'a>, RpcError>>),
}

impl<'a> Inbound<'a> {
    /// Parses a message or a batch. An error includes the id for the response, which is null if no id can be read.
    pub fn parse(text: &'a [u8]) -> Result<Self, (&'a RawValue, RpcError)> {
        let refuse = |error| (id_in(text).unwrap_or(RawValue::NULL), error);
        json::check(text).map_err(|error| refuse(RpcError::new(code::PARSE_ERROR, format!("Parse error: {error}"))))?;
        if !text.trim_ascii_start().starts_with(b"[") {
            return Message::parse(text).map(Self::One).map_err(refuse);
        }
        let members: Vec<&RawValue> = serde_json::from_slice(text).unwrap_or_default();
        if !(1..=MAX_BATCH_MESSAGES).contains(&members.len()) {
            return Err(refuse(RpcError::invalid_request(format!(
                "A batch holds from 1 to {MAX_BATCH_MESSAGES} messages"
            ))));
        }
        Ok(Self::Batch(members.into_iter().map(|member| Message::parse(member.get().as_bytes())).collect()))
    }
}

fn id_in(text: &[u8]) -> Option<&RawValue> {
    match Message::parse(text) {
        Ok(Message::Request { id, .. }) => Some(id),
        _ => None,
    }
}

/// Builds the client's description from the params of its `initialize`.
pub fn legacy_client(params: Option<&RawValue>) -> Client {
    let params = Object::open_or_empty(params);
    Client::new(
        Revision::negotiate(&params.string("protocolVersion").unwrap_or_default()),
        params.get("capabilities"),
        params.get("clientInfo"),
    )
}

pub fn is_modern(params: Option<&RawValue>) -> bool {
    params.is_some_and(|params| params.get().contains("\"_meta\"")) && {
        let params = Object::open_or_empty(params);
        let entries = params.child("_meta");
        entries.has(meta::PROTOCOL_VERSION) || entries.has(meta::CLIENT_CAPABILITIES)
    }
}

/// Returns the revision that a modern request names, after checking that its `_meta` has the required entries.
pub fn stated_version(params: &Object) -> Result<String, RpcError> {
    let entries = params.child("_meta");
    let missing = |key| RpcError::invalid_params(format!("params._meta must hold {key}"));
    let version = entries.read(meta::PROTOCOL_VERSION).ok_or_else(|| missing(meta::PROTOCOL_VERSION))?;
    entries.get(meta::CLIENT_CAPABILITIES).and_then(Object::open).ok_or_else(|| missing(meta::CLIENT_CAPABILITIES))?;
    Ok(version)
}

pub fn modern_client(params: &Object) -> Result<Client, RpcError> {
    let requested = stated_version(params)?;
    let Some(revision) = Revision::parse(&requested).filter(|revision| revision.era() == Era::Modern) else {
        let versions = serde_json::json!({"supported": [Revision::MODERN], "requested": format!("{requested:.100}")});
        return Err(RpcError::new(
            code::UNSUPPORTED_VERSION,
            "Unsupported protocol version; older revisions open with initialize",
        )
        .with_data(&versions));
    };
    let entries = params.child("_meta");
    let log_level = entries.read(meta::LOG_LEVEL);
    if log_level.is_none() && entries.has(meta::LOG_LEVEL) {
        return Err(RpcError::invalid_params(format!("{} is not a log level", meta::LOG_LEVEL)));
    }
    Ok(Client {
        log_level,
        ..Client::new(revision, entries.get(meta::CLIENT_CAPABILITIES), entries.get(meta::CLIENT_INFO))
    })
}
