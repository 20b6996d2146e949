//! JSON-RPC 2.0 envelopes around raw payloads.

use std::borrow::Cow;
use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize};

use crate::protocol::json::{self, Object, Raw, RawValue};

/// An id is repeated in every answer, also in a refusal that no quota can hold back.
pub const MAX_ID_BYTES: usize = 1024;

pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Used only by legacy revisions.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Used only by legacy revisions.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// The request was not carried out. This is Sentinel's own code, outside the range that the protocol reserves.
    pub const NOT_CARRIED_OUT: i64 = -31000;
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message} (code {code})")]
pub struct RpcError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Raw>,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(code::METHOD_NOT_FOUND, format!("Method not found: {method:.100}"))
    }

    #[must_use]
    pub fn with_data(mut self, data: &impl Serialize) -> Self {
        self.data = Some(json::raw(data));
        self
    }

    /// Reads a peer's error, and keeps its text whatever shape it has.
    pub fn read(error: &RawValue) -> Self {
        json::read(error).filter(|error: &Self| !error.message.is_empty()).unwrap_or_else(|| {
            let members = Object::open_or_empty(Some(error));
            let code = members.get("code").and_then(|code| code.get().trim_matches('"').parse::<f64>().ok());
            let message = members.get("message").filter(|message| !["null", "\"\""].contains(&message.get()));
            let message = message.unwrap_or(error);
            let message = json::string(message).unwrap_or(message.get().into());
            let data = members.get("data").or(code.is_none().then_some(error)).map(RawValue::to_owned);
            Self { data, ..Self::new(code.map_or(code::INTERNAL_ERROR, |code| code as i64), message) }
        })
    }

    /// Whether only a modern peer could have sent this.
    pub fn is_modern(&self) -> bool {
        (code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH).contains(&self.code)
    }
}

/// The result or error that answers a request.
pub type Answer = Result<Raw, RpcError>;

#[derive(Debug)]
pub enum Message<'a> {
    Request {
        id: &'a RawValue,
        method: Cow<'a, str>,
        params: Option<&'a RawValue>,
    },
    Notification {
        method: Cow<'a, str>,
        params: Option<&'a RawValue>,
    },
    /// The id is `null` when the peer could not read the request's id.
    Response {
        id: &'a RawValue,
        answer: Result<&'a RawValue, RpcError>,
    },
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "keep_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "keep_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn keep_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, RpcError> {
        let invalid = |problem: &str| RpcError::invalid_request(format!("Invalid request: {problem}"));
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(invalid("a message must be a JSON object"));
        }
        let malformed = |error: &dyn Display| RpcError::new(code::PARSE_ERROR, format!("Parse error: {error}"));
        let text = str::from_utf8(text).map_err(|error| malformed(&error))?;
        let envelope: Envelope = serde_json::from_str(text).map_err(|error| malformed(&error))?;
        if envelope.jsonrpc.is_none_or(|version| version.get() != "\"2.0\"") {
            return Err(invalid("\"jsonrpc\" must be \"2.0\""));
        }
        let Envelope { id, method, params, result, error, .. } = envelope;
        // Some servers repeat the method in their answer.
        if let Some(method) = method.filter(|_| params.is_some() || (result.is_none() && error.is_none())) {
            let method = json::string(method).ok_or_else(|| invalid("\"method\" must be a string"))?;
            return match id {
                None => Ok(Self::Notification { method, params }),
                Some(id) if id.get().len() > MAX_ID_BYTES => {
                    Err(invalid(&format!("\"id\" is longer than the limit of {MAX_ID_BYTES} bytes")))
                }
                Some(id) if is_id(id) => Ok(Self::Request { id, method, params }),
                Some(_) => Err(invalid("\"id\" must be a string or an integer")),
            };
        }
        let answer = match (error, result) {
            (Some(error), _) => Err(RpcError::read(error)),
            (None, Some(result)) => Ok(result),
            (None, None) => return Err(invalid("a message needs \"method\", \"result\" or \"error\"")),
        };
        Ok(Self::Response { id: id.unwrap_or(RawValue::NULL), answer })
    }
}

fn is_id(id: &RawValue) -> bool {
    id.get().starts_with('"') || id.get().parse::<f64>().is_ok_and(|id| id.fract() == 0.0)
}

/// Encodes complete messages. The output has no line breaks, so it suits both stdio and event streams.
pub mod encode {
    use super::{RawValue, RpcError, Serialize, json};

    pub fn request(id: &(impl Serialize + ?Sized), method: &str, params: &(impl Serialize + ?Sized)) -> Vec<u8> {
        let capacity = json::size(params) + method.len() + 96;
        Line::new(capacity).member("id", id).member("method", method).member("params", params).end()
    }

    pub fn notification(method: &str, params: &(impl Serialize + ?Sized)) -> Vec<u8> {
        Line::new(128).member("method", method).member("params", params).end()
    }

    pub fn response(id: &RawValue, answer: Result<&RawValue, &RpcError>) -> Vec<u8> {
        match answer {
            Ok(result) => Line::new(result.get().len() + 96).member("id", id).member("result", result).end(),
            Err(error) => Line::new(256).member("id", id).member("error", error).end(),
        }
    }

    struct Line(Vec<u8>);

    impl Line {
        fn new(capacity: usize) -> Self {
            let mut text = Vec::with_capacity(capacity);
            text.extend_from_slice(br#"{"jsonrpc":"2.0""#);
            Self(text)
        }

        fn member(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
            for piece in [",\"", name, "\":"] {
                self.0.extend_from_slice(piece.as_bytes());
            }
            serde_json::to_writer(&mut self.0, value).expect("our own types serialize, and a Vec takes any write");
            self
        }

        fn end(mut self) -> Vec<u8> {
            self.0.push(b'}');
            crate::protocol::mcp::framing::flatten(&mut self.0);
            self.0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn an_id_keeps_its_type_and_its_digits() {
        for id in ["\"7\"", "7", "-1", "123456789012345678901234567890"] {
            let request = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#);
            let Ok(Message::Request { id: read, .. }) = Message::parse(request.as_bytes()) else { panic!("{id}") };
            let reply = encode::response(read, Ok(&literal("{\r\n}")));
            assert_eq!(String::from_utf8(reply).unwrap(), format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{  }}}}"#));
        }
    }

    #[test]
    fn an_error_keeps_its_text_in_any_shape() {
        for (error, code, message) in [
            (r#""disk full""#, code::INTERNAL_ERROR, "disk full"),
            (r#"{"code":"ENOSPC","message":"disk full"}"#, code::INTERNAL_ERROR, "disk full"),
            (r#"{"code":-32602.0,"message":{"why":"disk full"}}"#, code::INVALID_PARAMS, r#"{"why":"disk full"}"#),
            (r#"{"code":"7","detail":"disk full"}"#, 7, r#"{"code":"7","detail":"disk full"}"#),
        ] {
            let read = RpcError::read(&literal(error));
            assert_eq!((read.code, &*read.message), (code, message));
        }
    }

    #[test]
    fn refuses_what_is_not_json_rpc() {
        for (text, expected) in [
            (r#"{"level":"info"}"#, code::INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, code::INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":1}"#, code::INVALID_REQUEST),
            (r#"["2.0",1,"ping"]"#, code::INVALID_REQUEST),
            (r#"{"jsonrpc":"#, code::PARSE_ERROR),
        ] {
            assert_eq!(Message::parse(text.as_bytes()).unwrap_err().code, expected, "{text}");
        }
    }
}
