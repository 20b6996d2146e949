//! The HTTP front ends of `sentinel serve`.

mod agent;
mod body;
mod connections;
mod cors;
mod graphql;
mod guard;
mod health;
mod login;
mod mcp;
mod oauth;
mod pages;
pub mod runner;
mod sessions;
mod socket;
mod sse;
mod stream;
mod tls;
mod websocket;

use std::net::TcpListener;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::middleware::{Condition, from_fn};
use actix_web::{App, HttpServer, web};
use futures_util::TryFutureExt;
use sentinel_actors::internal::worker;

use crate::node::Node;
use crate::oidc::Verifier;
use connections::Connections;
use sessions::Sessions;

pub use login::LoginLink;

#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT_MS: u32 = 120_000;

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
    let has_cors = !node.settings.load().cors_origins.is_empty();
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
    // Each spelling of a path gets its own resource, because actix matches a resource that has several patterns with a
    // regular expression.
    let mcp = |path: &str| web::resource(path).post(mcp::post).get(mcp::get).delete(mcp::delete);
    let graphql = |path: &str| web::resource(path).post(graphql::post).get(graphql::get);
    let accepting = state.clone();
    let server = HttpServer::new(move || {
        worker::register();
        App::new()
            .app_data(state.clone())
            .wrap_fn(|request, service| {
                service.call(request).map_ok(|response| stream::with_back_pressure(oauth::with_challenge(response)))
            })
            .wrap(Condition::new(has_cors, from_fn(cors::middleware)))
            .service(mcp("/mcp"))
            .service(graphql("/graphql"))
            .service(mcp("/mcp/"))
            .service(graphql("/graphql/"))
            .service(web::resource("/sse").get(sse::open))
            .service(web::resource("/messages").post(sse::post))
            .service(web::resource("/agent/run").get(agent::run).post(agent::run))
            .service(web::resource("/agent/crew/run").get(agent::crew).post(agent::crew))
            .service(web::resource("/agent/autogen/run").get(agent::autogen).post(agent::autogen))
            .service(web::resource("/").get(async || pages::console()))
            .service(web::resource("/console/login").post(login::post))
            .service(web::resource("/healthz").to(health::alive))
            .service(web::resource("/readyz").to(health::ready))
            .service(web::resource(["/metrics", "/metrics/"]).get(health::metrics))
            .service(web::resource("/assets/{name}").get(pages::asset))
            .configure(oauth::routes)
    });
    // By default, one core is left free for the ledger's writer.
    let spare_cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().max(2) - 1);
    let workers = workers.unwrap_or_else(spare_cores);
    // Accepted sockets inherit this. It closes a connection whose client has stopped reading, which frees its replies.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&listener, UNREAD_TIMEOUT_MS)?;
    let settings = accepting.node.settings.clone();
    let server = server
        .workers(workers)
        // The default lets a few connections that never finish their TLS handshake keep all others out.
        .max_connection_rate(accepting.connections.max_accepted())
        .max_connections(accepting.connections.max_accepted().div_ceil(workers))
        .on_connect(move |stream, data| accepting.connections.accepted(stream, data))
        .disable_signals()
        .shutdown_timeout(2)
        .keep_alive(Duration::from_secs(75))
        .tcp_nodelay(true)
        // This lets the server detect that a modern client has disconnected, which cancels its call.
        .h1_allow_half_closed(false);
    let has_tls = settings.load().certificate.is_some();
    Ok(if has_tls {
        server.listen_rustls_0_23(listener, tls::server_config(settings)?)?
    } else {
        server.listen(listener)?
    }
    .run())
}
