//! TLS, through rustls.

mod certificates;
mod stream;

use std::io;
use std::sync::Arc;

pub use certificates::{CertificateError, Certificates};
use rustls::CipherSuite::{
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, TLS13_AES_128_GCM_SHA256,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::NoServerSessionStorage;
pub(crate) use stream::{handshake, is_spoken};
pub(crate) use tokio_rustls::TlsAcceptor as Acceptor;

/// Also starts the thread that takes up renewed certificates.
pub(crate) fn acceptor(certificates: Arc<Certificates>) -> io::Result<Acceptor> {
    let watched = certificates.clone();
    std::thread::Builder::new().name("certificates".into()).spawn(move || watched.watch())?;

    // Every byte served passes through the cipher, so the cheapest sound one comes first, whatever the client prefers.
    let cheapest =
        [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256];
    let mut provider = default_provider();
    provider.cipher_suites.sort_by_key(|suite| !cheapest.contains(&suite.suite()));
    let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    let mut config = builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(certificates);
    config.ignore_client_order = true;
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    // Tickets let clients resume with no memory of ours.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Ticketer::new().map_err(io::Error::other)?;
    Ok(Arc::new(config).into())
}
