//! Which certificates outgoing connections trust.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier};

use super::is_loopback;

static NO_ROOTS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| trusting(RootCertStore::empty()));

/// Reading the system's certificates takes tens of milliseconds, so it is deferred until the first https URL.
static SYSTEM_ROOTS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    trusting(roots)
});

/// A port on loopback, and the settings that trust only its certificate.
static PINNED: OnceLock<(Option<u16>, Arc<ClientConfig>)> = OnceLock::new();

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions")
}

fn trusting(roots: RootCertStore) -> Arc<ClientConfig> {
    Arc::new(builder().with_root_certificates(roots).with_no_client_auth())
}

pub(super) fn config_for(url: &http::Uri) -> Arc<ClientConfig> {
    match PINNED.get() {
        _ if url.scheme_str() != Some("https") => NO_ROOTS.clone(),
        Some((port, pinned)) if *port == url.port_u16() && url.host().is_some_and(is_loopback) => pinned.clone(),
        _ => SYSTEM_ROOTS.clone(),
    }
}

/// Makes this process trust exactly one certificate on one loopback port. A command reaches the `serve` of its own
/// machine that way, although the certificate is for the public name.
pub fn pin_certificate(port: Option<u16>, certificate: CertificateDer<'static>) {
    let verifier = Arc::new(Pinned(certificate, crypto_provider()));
    let config = builder().dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let _ = PINNED.set((port, Arc::new(config)));
}

#[derive(Debug)]
struct Pinned(CertificateDer<'static>, Arc<CryptoProvider>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let other = || rustls::Error::General("the certificate is not the one under [tls] in the config".into());
        (*presented == self.0).then(ServerCertVerified::assertion).ok_or_else(other)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.1.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.1.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.signature_verification_algorithms.supported_schemes()
    }
}
