//! Accepting connections, with TLS and with time limits on slow clients.

use crate::Error;
use crate::service::Service;
use axum::Router;
use convoke_spec::service::Tls;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_util::either::Either;
use tokio_util::task::TaskTracker;

/// A burst waits here to be answered, where a short backlog would drop it.
const BACKLOG: u32 = 4096;
/// How long replies that are on their way get at the very end.
const FAREWELL: Duration = Duration::from_secs(2);

/// A port alone means loopback.
pub(crate) async fn resolve(listen: &str) -> Result<Vec<SocketAddr>, Error> {
    let listen = if listen.parse::<u16>().is_ok() { format!("127.0.0.1:{listen}") } else { listen.into() };
    let wrong = |why| {
        Error::Usage(format!(
            "cannot listen on `{listen}`: {why}. Write an address and a port, such as 127.0.0.1:8700"
        ))
    };
    Ok(tokio::net::lookup_host(&listen).await.map_err(wrong)?.collect())
}

pub(crate) fn bind(addresses: &[SocketAddr]) -> Result<(TcpListener, SocketAddr), Error> {
    let address = addresses.iter().min_by_key(|address| address.is_ipv6());
    let address = address.ok_or_else(|| Error::Usage("the name to listen on has no address".into()))?;
    let socket = listen(address).and_then(|socket| socket.local_addr().map(|address| (socket, address)));
    socket.map_err(|why| {
        Error::Setup(format!("cannot listen on {address}: {why}. Choose another address with `--listen`"))
    })
}

fn listen(address: &SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(*address)?;
    socket.listen(BACKLOG)
}

pub(crate) fn tls(Tls { cert, key, client_ca }: &Tls) -> Result<TlsAcceptor, String> {
    let certificates = |path: &Path| match CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(chain) if chain.is_empty() => Err(format!("{} holds no PEM certificate", path.display())),
        chain => chain.map_err(|why| format!("cannot read {}: {why}", path.display())),
    };
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|why| why.to_string())?;
    let config = match client_ca {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                .build()
                .map_err(|why| format!("cannot use {}: {why}", path.display()))?;
            config.with_client_cert_verifier(verifier)
        }
        None => config.with_no_client_auth(),
    };
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|why| format!("cannot read a private key from {}: {why}", key.display()))?;
    let config = config
        .with_single_cert(certificates(cert)?, private)
        .map_err(|why| format!("`cert` and `key` cannot be used together: {why}"))?;
    Ok(Arc::new(config).into())
}

/// Goes on through the drain, so that callers can still read their runs.
pub(crate) async fn accept(service: &Service, socket: TcpListener, routes: Router) {
    let connections = TaskTracker::new();
    while let Some(accepted) = service.closed.run_until_cancelled(socket.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(connections.spawn(converse(service.clone(), stream, routes.clone()))),
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(socket);
    connections.close();
    drop(tokio::time::timeout(FAREWELL, connections.wait()).await);
}

/// A connection's failure is its client's business, so none is reported.
async fn converse(service: Service, stream: TcpStream, routes: Router) -> Option<()> {
    let (tls, patience) = {
        let current = service.current();
        (current.tls.clone(), Duration::from(current.settings().client_timeout))
    };
    stream.set_nodelay(true).ok()?;
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(patience));
    let stream = match tls {
        Some(tls) => Either::Left(Box::new(
            tokio::time::timeout(patience, tls.accept(Box::pin(stream))).await.ok()?.ok()?,
        )),
        None => Either::Right(Box::pin(stream)),
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if service.closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok()?;
    }
    Some(())
}
