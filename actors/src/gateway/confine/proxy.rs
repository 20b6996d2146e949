//! The HTTP proxy that is a confined server's only way out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::{Host, Position, Url};

use super::Jailer;
use super::hosts::{self, HostPattern};

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 128;
const MAX_HOST_BYTES: usize = 253;
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
const REPLACED_HEADERS: [&str; 5] = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];

#[derive(Debug, PartialEq)]
struct Request {
    host: Host,
    port: u16,
    is_tunnel: bool,
    /// What the host gets first.
    start: Vec<u8>,
}

pub(super) async fn serve(
    listener: impl Future<Output = io::Result<TcpListener>>,
    hosts: Arc<[HostPattern]>,
    jailer: Arc<Jailer>,
) {
    let listener = match listener.await {
        Ok(listener) => listener,
        Err(error) => return log::warn!("server {} has no proxy: {error}", jailer.server),
    };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => drop(connections.spawn(relay(client, hosts.clone(), jailer.clone()))),
                // The process is short of file descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn relay(mut client: TcpStream, hosts: Arc<[HostPattern]>, jailer: Arc<Jailer>) -> io::Result<()> {
    let opened = timeout(OPEN_TIMEOUT, open(&mut client, &hosts, &jailer)).await;
    match opened.unwrap_or_else(|_| Err(("504 Gateway Timeout", "no connection was made in time".into()))) {
        Ok((mut server, request)) => {
            if request.is_tunnel {
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            }
            server.write_all(&request.start).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
        Err((status, why)) => {
            let body = format!("Sentinel's proxy: {why}\n");
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            client.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
            client.shutdown().await?;
            // Closing with a request's body unread would reset the connection, and the client would lose the answer.
            timeout(Duration::from_secs(1), tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
        }
    }
}

/// The error is a status and a sentence.
async fn open(
    client: &mut TcpStream,
    hosts: &[HostPattern],
    jailer: &Jailer,
) -> Result<(TcpStream, Request), (&'static str, String)> {
    let mut received = Vec::with_capacity(4096);
    let request = loop {
        let has_more =
            received.len() < MAX_HEAD_BYTES && client.read_buf(&mut received).await.is_ok_and(|count| count > 0);
        match parse(&received) {
            Ok(Some(request)) => break request,
            Ok(None) if has_more => {}
            _ => return Err(("400 Bad Request", "it takes CONNECT, and requests for a whole http:// URL".into())),
        }
    };
    let shown = format!("{}:{}", request.host, request.port);
    let refuse = async |why| {
        jailer.refuse(shown.clone(), why).await;
        Err(("403 Forbidden", format!("{shown} is refused: {why}")))
    };
    // The name is not even looked up before it is known to be listed, since a lookup can carry data out.
    if !hosts.iter().any(|pattern| pattern.matches(&request.host, request.port)) {
        return refuse("it is not in the server's `confine.hosts`").await;
    }
    let unreachable = |error| ("502 Bad Gateway", format!("cannot reach {shown}: {error}"));
    let addresses = tokio::net::lookup_host(&*shown).await.map_err(unreachable)?;
    let addresses: Vec<SocketAddr> = addresses.filter(|address| hosts::may_reach(hosts, *address)).collect();
    if addresses.is_empty() {
        return refuse("it leads to a private address, which must itself be in the server's `confine.hosts`").await;
    }
    let server = TcpStream::connect(&addresses[..]).await.map_err(unreachable)?;
    let _ = (server.set_nodelay(true), client.set_nodelay(true));
    Ok((server, request))
}

/// Returns `Ok(None)` while the head is not complete.
fn parse(received: &[u8]) -> Result<Option<Request>, ()> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(received).map_err(drop)? else { return Ok(None) };
    let (method, target) = head.method.zip(head.path).ok_or(())?;
    let (is_tunnel, mut start) = (method == "CONNECT", Vec::new());
    let (host, port) = if is_tunnel {
        hosts::split(target).ok_or(())?
    } else {
        let url = Url::parse(target).ok().filter(|url| url.scheme() == "http").ok_or(())?;
        let (path, authority) =
            (&url[Position::BeforePath..Position::AfterQuery], &url[Position::BeforeHost..Position::AfterPort]);
        // The client's next request may be for another host, so the connection is used once.
        start.extend(format!("{method} {path} HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n").bytes());
        for header in
            head.headers.iter().filter(|it| !REPLACED_HEADERS.iter().any(|name| it.name.eq_ignore_ascii_case(name)))
        {
            start.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        start.extend(b"\r\n");
        hosts::split(authority).ok_or(())?
    };
    start.extend(&received[length..]);
    let port = port.or((!is_tunnel).then_some(80)).filter(|_| host.to_string().len() <= MAX_HOST_BYTES).ok_or(())?;
    Ok(Some(Request { host, port, is_tunnel, start }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_plain_request_goes_to_the_host_of_its_url_whatever_its_header_says() {
        let sent = b"POST http://u:p@A.test:81/x?y HTTP/1.1\r\nHost: b.test\r\nProxy-Connection: keep-alive\r\nX: 1\r\n\r\nbody";
        let request = parse(sent).unwrap().unwrap();
        assert_eq!((request.host.to_string(), request.port), ("a.test".into(), 81));
        assert_eq!(request.start, b"POST /x?y HTTP/1.1\r\nHost: a.test:81\r\nConnection: close\r\nX: 1\r\n\r\nbody");
        assert_eq!(parse(b"GET /x HTTP/1.1\r\n\r\n"), Err(()));
        assert_eq!(parse(b"CONNECT a.test HTTP/1.1\r\n\r\n"), Err(()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_tunnel_opens_only_once_its_head_is_whole(host in "[a-z]{1,9}[.]test", port: u16, rest: Vec<u8>, cut in 0..30usize) {
            let head = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: x\r\n\r\n");
            prop_assert_eq!(parse(&head.as_bytes()[..cut]), Ok(None));
            let expected = Request { host: Host::Domain(host), port, is_tunnel: true, start: rest.clone() };
            prop_assert_eq!(parse(&[head.as_bytes(), &rest].concat()), Ok(Some(expected)));
        }
    }
}
