//! Builds the server's TLS configuration from the files that `server.tls` names.

use convoke_spec::service::TlsSettings;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};

/// Why the files under `server.tls` cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("{} holds no PEM certificate", .path.display())]
    NoCertificate { path: PathBuf },
    #[error("cannot read {}: {cause}", .path.display())]
    UnreadableCertificate { path: PathBuf, cause: pem::Error },
    #[error("cannot read a private key from {}: {cause}", .path.display())]
    UnreadableKey { path: PathBuf, cause: pem::Error },
    #[error("cannot use {}: {cause}", .path.display())]
    UnusableClientCa { path: PathBuf, cause: VerifierBuilderError },
    #[error("`cert` and `key` cannot be used together: {0}")]
    KeyMismatch(rustls::Error),
    #[error(transparent)]
    ProtocolVersions(rustls::Error),
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|cause| TlsError::UnreadableCertificate { path: path.into(), cause })?;
    if certificates.is_empty() {
        return Err(TlsError::NoCertificate { path: path.into() });
    }
    Ok(certificates)
}

/// With `client_ca`, the acceptor requires a certificate from each client.
pub(crate) fn tls_acceptor(
    TlsSettings { cert, key, client_ca }: &TlsSettings,
) -> Result<TlsAcceptor, TlsError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(TlsError::ProtocolVersions)?;
    let builder = match client_ca {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_certificates(path)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                .build()
                .map_err(|cause| TlsError::UnusableClientCa { path: path.clone(), cause })?;
            builder.with_client_cert_verifier(verifier)
        }
        None => builder.with_no_client_auth(),
    };
    let private_key = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| TlsError::UnreadableKey { path: key.clone(), cause })?;
    let config =
        builder.with_single_cert(read_certificates(cert)?, private_key).map_err(TlsError::KeyMismatch)?;
    Ok(Arc::new(config).into())
}
