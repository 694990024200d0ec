//! `convoke serve`: HTTP, the A2A and MCP endpoints, and the console.
//! Internal to Convoke: nothing here is a stable API.
//!
//! Every front end (`rest`, `a2a`, `mcp`, `console`) goes through `desk`, which decides who may do what.

mod a2a;
mod auth;
mod console;
mod desk;
mod guard;
mod handover;
mod health;
mod listener;
mod mcp;
mod metrics;
mod pool;
mod problem;
mod reload;
mod rest;

mod service;
mod triggers;
mod watch;
mod worker;

pub use auth::issue_token;
pub use service::Launch;
pub use worker::Worker;

use axum::Router;
use axum::middleware::from_fn_with_state;
use convoke_runtime::Handover;
use futures::future::BoxFuture;
use problem::Problem;
use service::Service;
use std::net::SocketAddr;
use std::path::PathBuf;
use tokio::net::TcpListener;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags or the cluster file must be mended.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
}

/// A server that has its port, and has not yet taken a request.
pub struct Server {
    service: Service,
    socket: TcpListener,
    /// It watches from before the address is told to anyone.
    reloading: BoxFuture<'static, ()>,
    pub address: SocketAddr,
    /// Where the first token was written, if this start made it.
    pub first_token: Option<PathBuf>,
}

impl Server {
    /// `listen` takes the place of the file's `server.listen`.
    pub fn bind(launch: Launch, listen: Option<String>) -> BoxFuture<'static, Result<Server, Error>> {
        Box::pin(async move {
            let listen = listen.unwrap_or_else(|| launch.cluster.service.listen.clone());
            let addresses = listener::resolve(&listen).await?;
            if launch.no_auth && addresses.iter().any(|address| !address.ip().is_loopback()) {
                return Err(Error::Usage(format!(
                    "`--no-auth` is allowed on loopback only, and {listen} can be reached from other machines"
                )));
            }
            let service = Service::new(launch)?;
            let reloading = Box::pin(reload::follow(service.clone()));
            let (socket, address) = listener::bind(&addresses)?;
            service.enlist().await?;
            let first_token = if service.no_auth { None } else { auth::first_token(&service.store).await? };
            Ok(Server { address, service, socket, reloading, first_token })
        })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.service.current().scheme(), self.address)
    }

    pub fn hand_over(&self) -> Option<Handover> {
        self.service.hand_over()
    }

    /// Until [`Launch::drain`] is canceled and the runs at work have come to rest.
    ///
    /// It is boxed, or the caller's crate would compile every route again.
    pub fn serve(self) -> BoxFuture<'static, ()> {
        Box::pin(self.take_requests())
    }

    async fn take_requests(self) {
        let service = self.service;
        let routes = Router::new()
            .merge(rest::routes())
            .merge(a2a::routes())
            .merge(mcp::routes())
            .merge(health::routes())
            .merge(console::routes())
            .route("/metrics", axum::routing::get(metrics::scrape))
            .fallback(async || Problem::not_found("there is no such route. /openapi.json lists them"))
            .method_not_allowed_fallback(async || {
                Problem::new(405, "usage", "this route takes another method. /openapi.json lists them")
            })
            .layer(from_fn_with_state(service.clone(), guard::screen))
            .with_state(service.clone());
        service.in_background(pool::sweep(service.clone(), |_| true));
        service.in_background(triggers::fire(service.clone()));
        service.in_background(watch::follow(service.clone()));
        service.in_background(self.reloading);
        service.in_background(health::probe(service.clone()));
        service.in_background(a2a::push::deliver(service.clone()));
        tokio::join!(listener::accept(&service, self.socket, routes), service.wind_down());
    }
}

/// Offers the exposed agents as MCP tools until stdin ends. It works only on the runs that it is asked for.
pub fn serve_mcp_on_stdio(launch: Launch) -> Result<BoxFuture<'static, ()>, Error> {
    let service = Service::new(launch)?;
    let watchers = service.watchers.clone();
    service.in_background(pool::sweep(service.clone(), move |run| watchers.has(run)));
    service.in_background(reload::follow(service.clone()));
    Ok(Box::pin(async move {
        tokio::join!(mcp::on_stdio(&service), service.wind_down());
    }))
}
