//! The OpenPets app's wire protocol and its lease. Each request uses a new connection.

use std::time::Duration;

use futures_util::future::BoxFuture;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use uuid::Uuid;

use super::discovery::{Address, discover};
use super::speech::sanitised;
use crate::lease::Lease;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LINE_BYTES: u64 = 16_384;

/// A failed request to the app. The message is safe to show, because it contains no path or token.
#[derive(Debug, thiserror::Error)]
pub(super) enum AppError {
    #[error("unknown_lease")]
    UnknownLease,
    #[error("{0}")]
    Other(String),
}

impl From<&str> for AppError {
    fn from(reason: &str) -> Self {
        Self::Other(sanitised(reason))
    }
}

pub(super) async fn request(method: &str, params: Value) -> Result<Value, AppError> {
    let (address, token) = discover()?;
    let token = token.expose_secret();
    let line = format!(
        "{}\n",
        json!({"id": Uuid::new_v4(), "version": 1, "token": token, "method": method, "params": params})
    );
    let exchanged = async {
        match address {
            Address::Unix(path) => exchange(UnixStream::connect(path), &line).await,
            Address::Tcp(socket) => exchange(TcpStream::connect(socket), &line).await,
        }
    };
    let mut reply = timeout(REQUEST_TIMEOUT, exchanged).await.map_err(|_| "The app did not answer in time")??;
    match (reply["ok"].as_bool(), reply["error"]["code"].as_str(), reply["error"]["message"].as_str()) {
        (Some(true), ..) => Ok(reply["result"].take()),
        (_, Some("unknown_lease"), _) => Err(AppError::UnknownLease),
        (_, _, message) => Err(message.filter(|message| !message.contains(token)).unwrap_or_default().into()),
    }
}

async fn exchange<S: AsyncRead + AsyncWrite + Unpin>(
    connecting: impl Future<Output = std::io::Result<S>>,
    line: &str,
) -> Result<Value, &'static str> {
    let connected = timeout(CONNECT_TIMEOUT, connecting).await.ok().and_then(Result::ok);
    let (mut stream, mut reply) =
        (connected.ok_or("The OpenPets app does not answer; open it and try again")?, Vec::new());
    let round_trip = async {
        stream.write_all(line.as_bytes()).await?;
        BufReader::new(stream.take(MAX_LINE_BYTES)).read_until(b'\n', &mut reply).await
    };
    round_trip.await.ok().filter(|count| *count > 0).ok_or("The app closed the connection")?;
    serde_json::from_slice(&reply).map_err(|_| "The app's answer is too large, or is not valid")
}

pub(super) fn lease_id(lease: &Value) -> &Value {
    &lease["leaseId"]
}

pub(super) struct App {
    pub pet: Option<String>,
    /// The app uses this and the process id to refresh our existing lease instead of granting a second one.
    nonce: Uuid,
}

impl App {
    pub fn new(pet: Option<String>) -> Self {
        Self { pet, nonce: Uuid::new_v4() }
    }
}

impl Lease for App {
    /// The lease object that the app returned.
    type Grant = Value;
    const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

    fn acquire(&self) -> BoxFuture<'_, Result<Value, String>> {
        let mut params = json!({"clientPid": std::process::id(), "sessionNonce": self.nonce});
        self.pet.iter().for_each(|pet| params["requestedPetId"] = json!(pet));
        Box::pin(async {
            let lease = request("lease.acquire", params).await.map_err(|error| error.to_string())?;
            if lease_id(&lease).is_string() { Ok(lease) } else { Err("The app's answer holds no lease".into()) }
        })
    }

    fn renew(&self, lease: Value) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async {
            request("lease.heartbeat", json!({"leaseId": lease_id(&lease)}))
                .await
                .map(|_| lease)
                .map_err(|error| error.to_string())
        })
    }

    fn release(&self, lease: Value) -> BoxFuture<'_, ()> {
        Box::pin(async move { drop(request("lease.release", json!({"leaseId": lease_id(&lease)})).await) })
    }
}
