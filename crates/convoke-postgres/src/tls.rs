//! Setting up TLS from `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, with the meanings that libpq gives
//! them.

use crate::UrlError;
use crate::url::Settings;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_postgres::config::SslMode;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

pub(crate) fn configure(settings: &Settings) -> Result<(SslMode, ClientConfig), UrlError> {
    let trusts_system = settings.get("sslrootcert") == Some("system");
    let mode = settings.get("sslmode").unwrap_or(if trusts_system { "verify-full" } else { "prefer" });
    let root_file = file_for(settings, "sslrootcert", "root.crt");
    let (ssl_mode, authorities) = match (mode, root_file) {
        ("verify-full", Some(path)) if !trusts_system => {
            (SslMode::Require, Some(read_certificates(path, "sslrootcert")?))
        }
        ("verify-full", _) => (SslMode::Require, Some(rustls_native_certs::load_native_certs().certs)),
        // Anybody can get a certificate that the system trusts, so it proves nothing unless its name is
        // checked.
        _ if trusts_system => {
            return Err(UrlError("has `sslrootcert=system`, which needs `sslmode=verify-full`".into()));
        }
        ("verify-ca", None) => {
            let why =
                "has `sslmode=verify-ca` and no `sslrootcert`. Name the authority, or use `verify-full`";
            return Err(UrlError(why.into()));
        }
        ("verify-ca" | "require", Some(path)) => {
            (SslMode::Require, Some(read_certificates(path, "sslrootcert")?))
        }
        ("require", None) => (SslMode::Require, None),
        ("prefer" | "allow", _) => (SslMode::Prefer, None),
        ("disable", _) => (SslMode::Disable, None),
        _ => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(UrlError(format!("has an `sslmode` that is not {modes}")));
        }
    };
    let is_socket = settings.get("host").is_some_and(|host| host.starts_with('/'));
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        authorities,
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let unusable = |error: Error| UrlError(format!("has TLS settings that cannot be used: {error}"));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (
        file_for(settings, "sslcert", "postgresql.crt"),
        file_for(settings, "sslkey", "postgresql.key"),
    ) {
        (None, _) => builder.with_no_client_auth(),
        (Some(_), None) => return Err(UrlError("has an `sslcert` and no `sslkey`".into())),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key)
                .map_err(|error| UrlError(format!("has an `sslkey` that cannot be read: {error}")))?;
            builder
                .with_client_auth_cert(read_certificates(certificate, "sslcert")?, key)
                .map_err(unusable)?
        }
    };
    Ok((if is_socket { SslMode::Disable } else { ssl_mode }, config))
}

/// The file that the parameter names, or else libpq's default file if that exists.
fn file_for(settings: &Settings, parameter: &str, default_name: &str) -> Option<PathBuf> {
    if let Some(path) = settings.get(parameter) {
        return Some(path.into());
    }
    let path = dirs::home_dir()?.join(".postgresql").join(default_name);
    path.exists().then_some(path)
}

fn read_certificates(path: PathBuf, parameter: &str) -> Result<Vec<CertificateDer<'static>>, UrlError> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_file_iter(&path).and_then(Iterator::collect);
    let why = match certificates {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds no certificate".into(),
        Err(error) => error.to_string(),
    };
    Err(UrlError(format!("has an `{parameter}`, {}, that cannot be read: {why}", path.display())))
}

/// Checks a server's certificate as strictly as the `sslmode` asks.
#[derive(Debug)]
struct Verifier {
    /// The only certificate authorities to trust. With `None`, any certificate is accepted.
    authorities: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(authorities) = &self.authorities else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(end_entity)?;
        // A self-signed certificate may be given as its own authority.
        if !authorities.contains(end_entity) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
