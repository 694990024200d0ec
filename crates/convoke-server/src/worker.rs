//! `convoke worker`: the part of a server that works on runs, with none of its front ends.

use crate::service::{Launch, Service};
use crate::{Error, guard, health, listener, metrics, pool, reload};
use axum::middleware::from_fn_with_state;
use convoke_runtime::Handover;
use futures::future::BoxFuture;
use std::net::SocketAddr;
use tokio::net::TcpListener;

/// One that the store knows of, and that has not yet taken a run.
pub struct Worker {
    service: Service,
    socket: Option<(TcpListener, SocketAddr)>,
    reloading: BoxFuture<'static, ()>,
}

impl Worker {
    /// At `listen`, it answers `/healthz`, `/readyz` and `/metrics`.
    pub fn enlist(launch: Launch, listen: Option<String>) -> BoxFuture<'static, Result<Worker, Error>> {
        Box::pin(async move {
            let socket = match listen {
                Some(listen) => Some(listener::bind(&listener::resolve(&listen).await?)?),
                None => None,
            };
            let service = Service::new(launch)?;
            let reloading = Box::pin(reload::follow(service.clone()));
            service.enlist().await?;
            Ok(Worker { service, socket, reloading })
        })
    }

    pub fn url(&self) -> Option<String> {
        self.socket.as_ref().map(|(_, address)| format!("{}://{address}", self.service.current().scheme()))
    }

    pub fn hand_over(&self) -> Option<Handover> {
        self.service.hand_over()
    }

    /// Until [`Launch::drain`] is canceled and the runs at work have come to rest.
    pub fn work(self) -> BoxFuture<'static, ()> {
        let Worker { service, socket, reloading } = self;
        Box::pin(async move {
            service.in_background(pool::sweep(service.clone(), |_| true));
            service.in_background(health::probe(service.clone()));
            service.in_background(reloading);
            let answer = async {
                let Some((socket, _)) = socket else { return };
                let routes = health::routes().route("/metrics", axum::routing::get(metrics::scrape));
                let routes = routes.layer(from_fn_with_state(service.clone(), guard::screen));
                listener::accept(&service, socket, routes.with_state(service.clone())).await
            };
            tokio::join!(answer, service.wind_down());
        })
    }
}
