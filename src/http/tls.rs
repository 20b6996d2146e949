//! `[tls]`: the certificate that `serve` presents. A reload reads it again.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use sentinel_actors::net::crypto_provider;

use crate::config::{Settings, Source, TlsFiles};

impl TlsFiles {
    /// The server's own certificate comes first.
    pub fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        let problem = || format!("{} holds no certificate in PEM form ([tls] cert)", self.certificate.display());
        let text = Source::read(&self.certificate)?.text;
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().with_context(problem)?;
        ensure!(!chain.is_empty(), problem());
        Ok(chain)
    }

    pub fn load(&self) -> Result<CertifiedKey> {
        // The parser's error may quote the file.
        let key = PrivateKeyDer::from_pem_slice(Source::read(&self.key)?.text.as_bytes()).ok();
        let key = key.with_context(|| {
            format!("{} holds no unencrypted private key in PEM form ([tls] key)", self.key.display())
        })?;
        CertifiedKey::from_der(self.chain()?, key, &crypto_provider()).with_context(|| {
            format!(
                "{} is not a usable key for the first certificate in {}",
                self.key.display(),
                self.certificate.display()
            )
        })
    }
}

struct Current(Arc<ArcSwap<Settings>>);

impl std::fmt::Debug for Current {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the certificate in force")
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.load().certificate.clone()
    }
}

pub fn server_config(settings: Arc<ArcSwap<Settings>>) -> std::io::Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
    let mut config =
        builder.map_err(std::io::Error::other)?.with_no_client_auth().with_cert_resolver(Arc::new(Current(settings)));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}
