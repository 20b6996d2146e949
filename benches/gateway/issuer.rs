//! An OIDC issuer that publishes one key, and a token signed with it.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;

use crate::wire::Connection;

/// Returns the `[auth.oidc]` table and an agent's token.
pub fn start() -> Result<(String, String)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}", listener.local_addr()?);
    let key = Ed25519KeyPair::from_seed_unchecked(&[1; 32]).map_err(|error| anyhow!("{error}"))?;
    let public = json!({"kty": "OKP", "crv": "Ed25519", "kid": "1", "x": BASE64.encode(key.public_key())});
    // One document serves as both the metadata and the key set.
    let document =
        json!({"issuer": url, "jwks_uri": url, "authorization_endpoint": url, "token_endpoint": url, "keys": [public]});
    tokio::spawn(serve(tokio::net::TcpListener::from_std(listener)?, document.to_string()));

    let claims =
        json!({"iss": url, "aud": "bench", "sub": "caller", "exp": u32::MAX, "roles": ["staff"], "groups": ["dev"]});
    let message = [json!({"alg": "EdDSA", "kid": "1"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let table = format!("[auth.oidc]\nissuer = '{url}'\naudience = 'bench'\nroles = {{ agent = ['staff'] }}\n");
    Ok((table, format!("{message}.{}", BASE64.encode(key.sign(message.as_bytes())))))
}

async fn serve(listener: tokio::net::TcpListener, document: String) -> Result<()> {
    loop {
        let mut connection = Connection::new(listener.accept().await?.0)?;
        connection.receive().await?;
        connection.send("HTTP/1.1 200 OK\r\nconnection: close\r\n", &document).await?;
    }
}
