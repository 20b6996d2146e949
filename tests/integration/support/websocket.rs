//! A client of GraphQL over `graphql-transport-ws`.

use std::net::TcpStream;

use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use super::{Sentinel, TIMEOUT};

pub struct Socket(WebSocket<TcpStream>);

impl Socket {
    /// A connection that has sent nothing yet.
    #[track_caller]
    pub fn open(sentinel: &Sentinel) -> Self {
        let host = sentinel.url.trim_start_matches("http://");
        let mut request = format!("ws://{host}/graphql").into_client_request().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", "graphql-transport-ws".parse().unwrap());
        let stream = TcpStream::connect(host).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(tungstenite::client(request, stream).unwrap().0)
    }

    /// Opens a connection and waits for its acknowledgement. The key goes in `connection_init`, as from a browser.
    #[track_caller]
    pub fn connect(sentinel: &Sentinel, key: Option<&str>) -> Self {
        let mut socket = Self::open(sentinel);
        let payload = key.map(|key| json!({"Authorization": format!("Bearer {key}")}));
        socket.send(json!({"type": "connection_init", "payload": payload}));
        assert_eq!(socket.receive(), json!({"type": "connection_ack"}));
        socket
    }

    #[track_caller]
    pub fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).unwrap();
    }

    /// Starts an operation of any kind.
    #[track_caller]
    pub fn subscribe(&mut self, id: &str, query: &str, variables: Value) {
        self.send(json!({"type": "subscribe", "id": id, "payload": {"query": query, "variables": variables}}));
    }

    /// Returns once the operations sent so far have begun. None of them may have an event meanwhile.
    #[track_caller]
    pub fn settle(&mut self) {
        self.subscribe("settle", "{ ping }", json!({}));
        assert_eq!(self.next_of("settle"), "pong");
        self.expect_complete("settle");
    }

    /// The next message of the protocol.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return serde_json::from_str(&text).unwrap(),
                Message::Ping(_) | Message::Pong(_) => {}
                other => panic!("expected a message, and got {other:?}"),
            }
        }
    }

    /// Returns the only field of the next message, which must be a result of this operation.
    #[track_caller]
    pub fn next_of(&mut self, id: &str) -> Value {
        let mut message = self.receive();
        assert!(message["type"] == "next" && message["id"] == id, "expected a result of {id}: {message}");
        super::data(message["payload"].take())
    }

    #[track_caller]
    pub fn expect_complete(&mut self, id: &str) {
        assert_eq!(self.receive(), json!({"type": "complete", "id": id}));
    }

    /// Sends a ping frame, and waits for its pong.
    #[track_caller]
    pub fn ping(&mut self) {
        self.0.send(Message::Ping("there?".into())).unwrap();
        while self.0.read().unwrap() != Message::Pong("there?".into()) {}
    }

    /// Waits for the server's own keep-alive, and answers it.
    #[track_caller]
    pub fn await_ping(&mut self) {
        let message = self.0.read().unwrap();
        assert!(message.is_ping(), "{message:?}");
        self.0.flush().unwrap();
    }

    /// The code with which the server closes the connection.
    #[track_caller]
    pub fn close_code(mut self) -> u16 {
        loop {
            if let Message::Close(frame) = self.0.read().unwrap() {
                return frame.unwrap().code.into();
            }
        }
    }
}
