//! Accepts connections, and speaks HTTP on them. `actix_web::HttpServer` would do this, but cannot pace a connection.

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use actix_http::{HttpService, Protocol};
use actix_server::{GracefulShutdownSignal, Server};
use actix_service::{ServiceFactory, ServiceFactoryExt, apply_fn_factory, fn_service, map_config};
use actix_tls::accept::max_concurrent_tls_connect;
use actix_tls::accept::rustls_0_23::{Acceptor, TlsStream};
use actix_web::dev::AppConfig;
use actix_web::web;
use sentinel_actors::internal::worker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::pacing::{Paced, Turns};
use super::routes::app;
use super::{State, shortcut, tls};

#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT_MS: u32 = 120_000;
const KEEP_ALIVE: Duration = Duration::from_secs(75);
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the rest of a refused body is read, so that a client that is still sending it can see the refusal.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const SHUTDOWN_TIMEOUT_SECONDS: u64 = 2;

pub fn start(state: web::Data<State>, listener: TcpListener, workers: usize) -> io::Result<Server> {
    // Accepted sockets inherit this. It closes a connection whose client has stopped reading, which frees its replies.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&listener, UNREAD_TIMEOUT_MS)?;
    let max_accepted = state.connections.max_accepted();
    let server = Server::build()
        .workers(workers)
        .max_concurrent_connections(max_accepted.div_ceil(workers))
        .disable_signals()
        .shutdown_timeout(SHUTDOWN_TIMEOUT_SECONDS);
    let stopping = server.graceful_shutdown_signal();
    if state.node.settings.load().certificate.is_none() {
        let service = move || http(state.clone(), stopping.clone(), |stream: &TcpStream| stream);
        return Ok(server.listen("http", listener, service)?.run());
    }
    // The default lets a few connections that never finish their TLS handshake keep all others out.
    max_concurrent_tls_connect(max_accepted);
    let acceptor = Acceptor::new(tls::server_config(state.node.settings.clone())?);
    let service = move || {
        let http = http(state.clone(), stopping.clone(), |stream: &TlsStream<TcpStream>| stream.get_ref().0);
        acceptor.clone().map_err(drop).and_then(http)
    };
    Ok(server.listen("https", listener, service)?.run())
}

/// The service of one worker, which is made on that worker's thread.
fn http<T: AsyncRead + AsyncWrite + Unpin + 'static>(
    state: web::Data<State>,
    stopping: GracefulShutdownSignal,
    socket: fn(&T) -> &TcpStream,
) -> impl ServiceFactory<T, Config = (), Response = (), Error = (), InitError = ()> {
    worker::register();
    crate::allocator::cache_on_this_thread();
    let (turns, shared) = (Turns::start(), state.clone());
    let router = map_config(app(state.clone()), |()| AppConfig::default());
    let paced = fn_service(move |stream: T| {
        let _ = socket(&stream).set_nodelay(true);
        let peer = socket(&stream).peer_addr().ok();
        std::future::ready(Ok((Paced::new(stream, turns.clone()), Protocol::Http1, peer)))
    });
    let http = HttpService::build()
        .keep_alive(KEEP_ALIVE)
        .client_request_timeout(HEAD_TIMEOUT)
        .client_disconnect_timeout(DISCONNECT_TIMEOUT)
        // This lets the server detect that a modern client has disconnected, which cancels its call.
        .h1_allow_half_closed(false)
        .graceful_shutdown_signal(move || {
            let stopping = stopping.clone();
            async move { stopping.notified().await }
        })
        .on_connect_ext(move |paced: &Paced<T>, data| state.connections.accepted(socket(&paced.stream), data))
        .finish(apply_fn_factory(router, move |request, router| shortcut::call(&shared, request, router)));
    paced.and_then(http).map_err(drop)
}
