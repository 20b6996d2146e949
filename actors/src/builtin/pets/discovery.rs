//! Reads the discovery file, where the app publishes its address. Errors never quote the file's content.

use std::net::SocketAddrV4;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde::Deserialize;

const MAX_FILE_BYTES: u64 = 16_384;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Address {
    Unix(PathBuf),
    Tcp(SocketAddrV4),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DiscoveryFile {
    protocol: String,
    protocol_version: u32,
    endpoint: String,
    token: String,
    #[serde(rename = "appVersion")]
    _app_version: String,
    #[serde(rename = "pid")]
    _pid: std::num::NonZeroU64,
    platform: String,
}

fn location() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(file) = variable("OPENPETS_DISCOVERY_FILE") {
        return Some(file);
    }
    if cfg!(target_os = "macos") {
        return Some(std::env::home_dir()?.join("Library/Application Support/OpenPets/runtime/ipc.json"));
    }
    let is_private = |folder: &PathBuf| {
        folder.symlink_metadata().is_ok_and(|found| {
            found.is_dir() && found.uid() == rustix::process::getuid().as_raw() && found.mode() & 0o777 == 0o700
        })
    };
    match variable("XDG_RUNTIME_DIR").filter(is_private) {
        Some(folder) => Some(folder.join("openpets/ipc.json")),
        None => Some(
            variable("XDG_CONFIG_HOME")
                .or_else(|| Some(std::env::home_dir()?.join(".config")))?
                .join("OpenPets/runtime/ipc.json"),
        ),
    }
}

fn address(endpoint: &str) -> Option<Address> {
    if let Some(socket) = endpoint.strip_prefix("tcp://") {
        let is_local = |socket: &SocketAddrV4| {
            socket.port() > 0 && (socket.ip().is_loopback() || socket.ip().is_private() || socket.ip().is_link_local())
        };
        return socket.parse().ok().filter(is_local).map(Address::Tcp);
    }
    let path = Path::new(endpoint);
    let (file, folder) = (path.file_name()?.to_str()?, path.parent()?.file_name()?.to_str()?);
    let is_plain =
        endpoint.len() <= 240 && path.is_absolute() && !["..", "://", "\0"].iter().any(|mark| endpoint.contains(mark));
    let is_app_folder = folder == "openpets" || (folder.starts_with("openpets-") && endpoint.starts_with("/tmp/"));
    (is_plain && is_app_folder && file.starts_with("openpets-") && file.ends_with(".sock"))
        .then(|| Address::Unix(path.into()))
}

/// Returns the app's address and token. Call it before every request: the app creates a new token each time it starts.
pub(super) fn discover() -> Result<(Address, SecretString), &'static str> {
    const ABSENT: &str = "The OpenPets app is not running; open it and try again";
    let file = location().ok_or(ABSENT)?;
    let found = file.metadata().map_err(|_| ABSENT)?;
    let read = || {
        let text = (found.is_file() && found.len() <= MAX_FILE_BYTES).then(|| std::fs::read(&file).ok())??;
        let DiscoveryFile { protocol, protocol_version, endpoint, token, platform, .. } =
            serde_json::from_slice(&text).ok()?;
        let address = address(&endpoint)?;
        let is_reachable = match &*platform {
            "darwin" => cfg!(target_os = "macos"),
            "linux" => cfg!(target_os = "linux"),
            // Sentinel may run in WSL and reach the Windows app over TCP.
            "win32" => cfg!(target_os = "linux") && matches!(address, Address::Tcp(_)),
            _ => false,
        };
        (protocol == "openpets-ipc" && protocol_version == 1 && (16..=256).contains(&token.len()) && is_reachable)
            .then(|| (address, token.into()))
    };
    read().ok_or("The OpenPets app's discovery file is not valid; restart the app")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_apps_own_kinds_of_endpoint_are_taken() {
        for endpoint in [
            "/run/user/1/openpets/openpets-7.sock",
            "/tmp/openpets-1/openpets-7.sock",
            "tcp://127.0.0.1:9",
            "tcp://172.31.0.1:65535",
        ] {
            assert!(address(endpoint).is_some(), "{endpoint}");
        }
        let sockets = [
            "/run/docker.sock",
            "/var/openpets-1/openpets-7.sock",
            "/a/../openpets/openpets-7.sock",
            "openpets/openpets-7.sock",
        ];
        for endpoint in sockets.into_iter().chain([
            "tcp://localhost:9",
            "tcp://192.0.2.1:9",
            "tcp://127.0.0.1:0",
            "tcp://127.0.0.1:9/x",
        ]) {
            assert_eq!(address(endpoint), None, "{endpoint}");
        }
    }
}
