//! Binds the port and accepts connections, with TLS and with timeouts for slow clients.

use crate::error::Error;
use crate::service::Service;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_io_timeout::TimeoutStream;
use tokio_util::either::Either;
use tokio_util::task::TaskTracker;

/// The backlog is long, so that a burst of connections waits and is not dropped.
const BACKLOG: u32 = 4096;
/// How long responses in progress get to finish once the server has closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Resolves the value of `--listen`. A port alone means loopback.
pub(crate) async fn resolve_address(listen: &str) -> Result<Vec<SocketAddr>, Error> {
    let listen = if listen.parse::<u16>().is_ok() { format!("127.0.0.1:{listen}") } else { listen.into() };
    let addresses = tokio::net::lookup_host(&listen).await.map_err(|error| {
        Error::Usage(format!(
            "cannot listen on `{listen}`: {error}. Write an address and a port, such as 127.0.0.1:8700"
        ))
    })?;
    Ok(addresses.collect())
}

/// Binds one of the addresses, preferring IPv4. Returns the socket and its actual address.
pub(crate) fn bind_socket(addresses: &[SocketAddr]) -> Result<(TcpListener, SocketAddr), Error> {
    let Some(address) = addresses.iter().min_by_key(|address| address.is_ipv6()) else {
        return Err(Error::Usage("the name to listen on has no address".into()));
    };
    listen_on(address).map_err(|error| {
        Error::Setup(format!("cannot listen on {address}: {error}. Choose another address with `--listen`"))
    })
}

fn listen_on(address: &SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(*address)?;
    let listener = socket.listen(BACKLOG)?;
    let bound_address = listener.local_addr()?;
    Ok((listener, bound_address))
}

/// Accepts connections until the service closes. That includes the drain, so callers can still read their
/// runs.
pub(crate) async fn accept_connections(service: &Service, socket: TcpListener, router: Router) {
    let connections = TaskTracker::new();
    while let Some(accepted) = service.closed.run_until_cancelled(socket.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                connections.spawn(serve_connection(service.clone(), stream, router.clone()));
            }
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(socket);
    connections.close();
    if tokio::time::timeout(CLOSE_TIMEOUT, connections.wait()).await.is_err() {
        tracing::debug!("some connections were still open at shutdown");
    }
}

/// Returns `None` if the connection fails. That is not logged, since only its client is affected.
async fn serve_connection(service: Service, stream: TcpStream, router: Router) -> Option<()> {
    // An open connection must not keep this version of the cluster file alive after a reload.
    let tls = service.current().tls.clone();
    let timeout = Duration::from(service.current().settings().client_timeout);
    stream.set_nodelay(true).ok()?;
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(timeout));
    let stream = match tls {
        Some(tls) => {
            let handshake = tokio::time::timeout(timeout, tls.accept(Box::pin(stream)));
            Either::Left(Box::new(handshake.await.ok()?.ok()?))
        }
        None => Either::Right(Box::pin(stream)),
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if service.closed.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok()?;
    }
    Some(())
}
