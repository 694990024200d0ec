//! `convoke serve` and `convoke mcp serve`: starts the front ends and the background tasks.

use crate::a2a::push::deliver_notifications;
use crate::error::{ApiError, Error};
use crate::http::listener::{accept_connections, bind_socket, resolve_address};
use crate::http::middleware::check_request;
use crate::http::openapi::document_route;
use crate::http::route::{Route, into_router};
use crate::service::auth::create_first_token;
use crate::service::health::probe_periodically;
use crate::service::live_text::relay_live_text;
use crate::service::pool::poll_due_runs;
use crate::service::reload::reload_on_change;
use crate::service::subscriptions::poll_subscribed_runs;
use crate::service::triggers::run_triggers;
use crate::service::{Service, ServiceConfig};
use crate::{a2a, console, mcp, monitoring, openai, outreach, rest};
use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use convoke_runtime::SchedulerContext;
use futures::future::BoxFuture;
use std::net::SocketAddr;
use std::path::PathBuf;
use tokio::net::TcpListener;

/// A server that has bound its port, and has not yet accepted a request.
pub struct Server {
    service: Service,
    socket: TcpListener,
    router: Router,
    /// Created before the address is announced, so that no later change to the cluster file is missed.
    reloader: BoxFuture<'static, ()>,
    pub address: SocketAddr,
    /// Where the store's first token was written, if this start created it.
    pub first_token: Option<PathBuf>,
}

impl Server {
    /// Binds the port. `listen` overrides the cluster file's `server.listen`.
    pub fn bind(config: ServiceConfig, listen: Option<String>) -> BoxFuture<'static, Result<Server, Error>> {
        Box::pin(async move {
            let listen = listen.unwrap_or_else(|| config.cluster.service.listen.clone());
            let addresses = resolve_address(&listen).await?;
            if config.no_auth && addresses.iter().any(|address| !address.ip().is_loopback()) {
                return Err(Error::Usage(format!(
                    "`--no-auth` is allowed on loopback only, and {listen} can be reached from other machines"
                )));
            }
            let service = Service::new(config)?;
            let reloader = Box::pin(reload_on_change(service.clone()));
            let (socket, address) = bind_socket(&addresses)?;
            service.register_worker().await?;
            let registering = outreach::register_addresses(&service);
            let creating_token =
                async { if service.no_auth { Ok(None) } else { create_first_token(&service.store).await } };
            // The router is built last, while the first two wait for the store's threads.
            let building_router = async { router(&service) };
            let (registered, first_token, router) =
                tokio::join!(biased; registering, creating_token, building_router);
            registered?;
            Ok(Server { address, socket, router, reloader, first_token: first_token?, service })
        })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.service.current().scheme(), self.address)
    }

    /// A link that signs one browser in to the console as an admin. `person` becomes part of its token's name.
    pub fn sign_in_link(&self, person: &str) -> String {
        format!(
            "{}/signin?code={}",
            self.service.current().settings().url.clone().unwrap_or_else(|| self.local_url()),
            self.service.new_sign_in_code(person)
        )
    }

    /// The address for links, if the cluster file gives none.
    fn local_url(&self) -> String {
        if self.address.ip().is_unspecified() {
            format!("{}://localhost:{}", self.service.current().scheme(), self.address.port())
        } else {
            self.url()
        }
    }

    /// What an external scheduler needs to send runs to this process. `None` if there is no such scheduler.
    pub fn scheduler_link(&self) -> Option<SchedulerContext> {
        self.service.scheduler_link()
    }

    /// Serves until [`ServiceConfig::drain`] is canceled and the active runs have stopped.
    ///
    /// The future is boxed, or the caller's crate would compile every route again.
    pub fn serve(self) -> BoxFuture<'static, ()> {
        Box::pin(self.serve_until_drained())
    }

    async fn serve_until_drained(self) {
        let local_url = self.local_url();
        let service = self.service;
        service.spawn_background(poll_due_runs(service.clone(), |_| true));
        service.spawn_background(run_triggers(service.clone()));
        service.spawn_background(poll_subscribed_runs(service.clone()));
        service.spawn_background(relay_live_text(service.clone()));
        service.spawn_background(outreach::run(service.clone(), local_url));
        service.spawn_background(self.reloader);
        service.spawn_background(probe_periodically(service.clone()));
        service.spawn_background(deliver_notifications(service.clone()));
        tokio::join!(accept_connections(&service, self.socket, self.router), service.drain_when_requested());
    }
}

/// The routes that the OpenAPI document describes.
fn listed_routes() -> Vec<Route> {
    let mut routes = rest::routes();
    routes.extend(a2a::routes());
    routes.extend(mcp::routes());
    routes.extend(openai::routes());
    routes.extend(monitoring::routes());
    routes.push(document_route(listed_routes));
    routes
}

fn router(service: &Service) -> Router {
    into_router(listed_routes())
        .merge(a2a::unlisted_router())
        .merge(console::router())
        .fallback(async || ApiError::not_found("there is no such route. /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            ApiError::new(405, "usage", "this route takes another method. /openapi.json lists them")
        })
        .layer(from_fn_with_state(service.clone(), check_request))
        .layer(from_fn(openai::reshape_errors))
        .with_state(service.clone())
}

/// Serves the exposed agents as MCP tools until stdin ends. It resumes only the runs that its client waits
/// for.
pub fn serve_mcp_on_stdio(config: ServiceConfig) -> Result<BoxFuture<'static, ()>, Error> {
    let service = Service::new(config)?;
    let subscriptions = service.subscriptions.clone();
    service.spawn_background(poll_due_runs(service.clone(), move |run| subscriptions.has_subscriber(run)));
    service.spawn_background(relay_live_text(service.clone()));
    service.spawn_background(reload_on_change(service.clone()));
    Ok(Box::pin(async move {
        tokio::join!(mcp::serve_stdio(&service), service.drain_when_requested());
    }))
}
