//! The HTTP front ends of `sentinel serve`.

mod agent;
mod body;
mod connections;
mod cors;
mod credentials;
mod graphql;
mod guard;
mod health;
mod listener;
mod login;
mod mcp;
mod oauth;
mod pacing;
mod pages;
mod routes;
pub mod runner;
mod sessions;
mod shortcut;
mod socket;
mod sse;
mod stream;
mod tls;
mod websocket;

use std::net::TcpListener;

use actix_web::dev::Server;
use actix_web::web;

use crate::node::Node;
use crate::oidc::Verifier;
use connections::Connections;
use sessions::Sessions;

pub use login::LoginLink;

pub struct State {
    node: Node,
    connections: Connections,
    sessions: Sessions,
    sse_streams: sse::Streams,
    login_link: LoginLink,
    tokens: Verifier,
    /// Whether the listener is bound to a loopback address, which only this machine can reach.
    is_loopback: bool,
}

pub fn serve(
    node: Node,
    login_link: LoginLink,
    listener: TcpListener,
    workers: Option<usize>,
) -> std::io::Result<Server> {
    let state = web::Data::new(State {
        node,
        connections: Connections::new(),
        sessions: Sessions::default(),
        sse_streams: sse::Streams::default(),
        login_link,
        tokens: Verifier::default(),
        is_loopback: listener.local_addr()?.ip().is_loopback(),
    });
    actix_web::rt::spawn(oauth::keep_keys_fresh(state.clone()));
    let watcher = state.clone();
    actix_web::rt::spawn(async move {
        let State { node, sessions, .. } = &**watcher;
        let close_revoked = || {
            sessions.close_revoked(&node.runtime);
            false
        };
        node.runtime.config().wait_until(close_revoked).await;
    });
    // By default, one core is left free for the ledger's writer.
    let spare_cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().max(2) - 1);
    listener::start(state, listener, workers.unwrap_or_else(spare_cores))
}
