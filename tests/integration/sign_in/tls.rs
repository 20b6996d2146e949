//! `[tls]`.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::support::{Home, assert_mentions, http, stderr, stdout, wait_until};

const CONFIG: &str = "public_url = 'https://sentinel.test/'\n[tls]\ncert = 'chain.pem'\nkey = 'key.pem'\n";

/// The files are written as Windows saves them.
fn new_certificate(home: &Home) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["sentinel.test".into()]).unwrap();
    for (file, text) in [("key.pem", made.signing_key.serialize_pem()), ("chain.pem", made.cert.pem())] {
        home.write(file, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    made.cert.der().clone()
}

fn presents(url: &str, certificate: &CertificateDer) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let config = ClientConfig::builder_with_provider(sentinel_actors::net::crypto_provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let mut connection = ClientConnection::new(Arc::new(config), "sentinel.test".try_into().unwrap()).unwrap();
    connection.complete_io(&mut std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap()).is_ok()
}

#[test]
fn serves_only_https_and_takes_a_renewed_certificate() {
    let home = Home::new().config(CONFIG);
    let first = new_certificate(&home);
    let sentinel = home.serve();
    assert!(presents(&sentinel.url, &first));
    assert!(http::request("GET", &format!("{}/healthz", sentinel.url), &[], "").is_err());
    assert_mentions(sentinel.log(), &["Console: https://sentinel.test/#login="]);
    assert_mentions(stdout(&home.run(&["call", "fs.list_dir"])), &["EXECUTED"]);

    let second = new_certificate(&home);
    wait_until("the new certificate", || presents(&sentinel.url, &second));
    home.write("key.pem", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    wait_until("the refusal", || sentinel.log().contains("is not a usable key"));
    assert!(presents(&sentinel.url, &second));
    assert_mentions(stderr(&home.run(&["serve", "--port", "0"])), &["key.pem is not a usable key"]);
}
