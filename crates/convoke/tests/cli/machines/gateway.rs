//! What a hosted Temporal has in front of it: TLS that demands a client's certificate, and a check of the API key.

use crate::served::EXECUTOR;
use axum::body::Body;
use convoke_testkit::Project;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::error::Error;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

pub(super) const NAME: &str = "temporal.test";
pub(super) const API_KEY: &str = "key-7f3a9c51";

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Writes `ca.pem`, `cert.pem` and `key.pem` for a client, and gives the gateway's address.
pub(super) fn before(temporal: String, project: &Project) -> String {
    let tls = acceptor(project).expect("certificates can be made");
    let socket = EXECUTOR.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
    let address = socket.local_addr().expect("it is bound").to_string();
    EXECUTOR.spawn(async move {
        while let Ok((client, _)) = socket.accept().await {
            tokio::spawn(relay(tls.clone(), client, temporal.clone()));
        }
    });
    address
}

fn acceptor(project: &Project) -> Outcome<TlsAcceptor> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "authority");
    let (authority, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate = CertificateParams::new([NAME.into()])?.signed_by(&key, &authority)?;
    project.write("ca.pem", authority.pem());
    project.write("cert.pem", certificate.pem());
    project.write("key.pem", key.serialize_pem());

    let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
    roots.add(authority.der().clone())?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

async fn relay(tls: TlsAcceptor, client: TcpStream, temporal: String) -> Outcome<()> {
    let (client, server) = (tls.accept(client).await?, TcpStream::connect(temporal).await?);
    let (onward, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(server)).await?;
    tokio::spawn(connection);
    let pass = service_fn(move |request: Request<Incoming>| {
        let mut onward = onward.clone();
        async move {
            if request.headers().get("authorization").is_some_and(|key| *key == format!("Bearer {API_KEY}")) {
                return onward.send_request(request).await.map(|reply| reply.map(Body::new));
            }
            let refusal =
                Response::builder().header("content-type", "application/grpc").header("grpc-status", 16);
            Ok(refusal
                .header("grpc-message", "Request unauthorized.")
                .body(Body::empty())
                .expect("valid headers"))
        }
    });
    let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(http.serve_connection(TokioIo::new(client), pass).await?)
}
