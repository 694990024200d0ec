//! TLS for the HTTP clients that are built for one run or one request. Left to itself, each would read and keep its own
//! copy of the system's certificates.

use reqwest::{Client, ClientBuilder};
use rustls_platform_verifier::Verifier;
use std::sync::{Arc, Mutex, PoisonError};
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{ClientConfig, Error};

static CONFIG: Mutex<Option<ClientConfig>> = Mutex::new(None);

/// Starts an HTTP client that trusts the system's certificates, as they were when they were last read.
pub fn http_client_builder() -> Result<ClientBuilder, Error> {
    let mut cached = CONFIG.lock().unwrap_or_else(PoisonError::into_inner);
    let config = match &*cached {
        Some(config) => config.clone(),
        None => cached.insert(read_config()?).clone(),
    };
    Ok(Client::builder().tls_backend_preconfigured(config))
}

/// Makes the next client read the system's certificates again.
pub fn forget_system_certificates() {
    *CONFIG.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

fn read_config() -> Result<ClientConfig, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(Verifier::new(provider.clone())?);
    // rustls calls any verifier but its own dangerous. This is the one that reqwest uses by default.
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A resumed session would let a server link the requests of different users.
    config.resumption = Resumption::disabled();
    Ok(config)
}
