//! `convoke worker`: a process that works on runs, and has none of the server's front ends.

use crate::error::Error;
use crate::http::listener::{accept_connections, bind_socket, resolve_address};
use crate::http::middleware::check_request;
use crate::http::route::into_router;
use crate::monitoring;
use crate::service::health::probe_periodically;
use crate::service::live_text::relay_live_text;
use crate::service::pool::poll_due_runs;
use crate::service::reload::reload_on_change;
use crate::service::{Service, ServiceConfig};
use axum::middleware::from_fn_with_state;
use convoke_runtime::SchedulerContext;
use futures::future::BoxFuture;
use std::net::SocketAddr;
use tokio::net::TcpListener;

/// A worker process that is registered in the store, and has not yet taken a run.
pub struct Worker {
    service: Service,
    socket: Option<(TcpListener, SocketAddr)>,
    reloader: BoxFuture<'static, ()>,
}

impl Worker {
    /// Registers the worker in the store. With `listen`, it also serves `/healthz`, `/readyz` and `/metrics`.
    pub fn register(
        config: ServiceConfig,
        listen: Option<String>,
    ) -> BoxFuture<'static, Result<Worker, Error>> {
        Box::pin(async move {
            let socket = match listen {
                Some(listen) => Some(bind_socket(&resolve_address(&listen).await?)?),
                None => None,
            };
            let service = Service::new(config)?;
            let reloader = Box::pin(reload_on_change(service.clone()));
            service.register_worker().await?;
            Ok(Worker { service, socket, reloader })
        })
    }

    pub fn url(&self) -> Option<String> {
        self.socket.as_ref().map(|(_, address)| format!("{}://{address}", self.service.current().scheme()))
    }

    /// What an external scheduler needs to send runs to this process. `None` if there is no such scheduler.
    pub fn scheduler_link(&self) -> Option<SchedulerContext> {
        self.service.scheduler_link()
    }

    /// Works until [`ServiceConfig::drain`] is canceled and the active runs have stopped.
    pub fn work(self) -> BoxFuture<'static, ()> {
        let Worker { service, socket, reloader } = self;
        Box::pin(async move {
            service.spawn_background(poll_due_runs(service.clone(), |_| true));
            service.spawn_background(probe_periodically(service.clone()));
            service.spawn_background(relay_live_text(service.clone()));
            service.spawn_background(reloader);
            let serve_monitoring = async {
                let Some((socket, _)) = socket else { return };
                let router = into_router(monitoring::routes())
                    .layer(from_fn_with_state(service.clone(), check_request))
                    .with_state(service.clone());
                accept_connections(&service, socket, router).await
            };
            tokio::join!(serve_monitoring, service.drain_when_requested());
        })
    }
}
