//! The built-in servers. They are real MCP servers: Convoke reaches them over a pipe inside the process, and
//! other hosts over stdio.

mod files;
mod functions;
#[cfg(unix)]
mod shell;
mod sql;
mod web;

use crate::Surroundings;
use convoke_core::settings::Builtin;
use convoke_core::skills::Bounds;
use futures::future::BoxFuture;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServiceExt};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

/// The key in a call's `_meta` for its [`Bounds`].
pub(crate) const BOUNDS: &str = "convoke/bounds";
/// The key in a result's `_meta` for the version of the file that was read or written.
pub(crate) const VERSION: &str = "convoke/version";

fn bounds(context: &RequestContext<RoleServer>) -> Result<Bounds, String> {
    context.meta.get(BOUNDS).map_or(Ok(Bounds::default()), |bounds| {
        Bounds::deserialize(bounds).map_err(|error| error.to_string())
    })
}

/// Starts the server, and gives the client's end of its pipe. It ends when that is dropped.
pub(crate) async fn start(
    builtin: &Builtin,
    timeout: Duration,
    surroundings: &Surroundings,
) -> Result<DuplexStream, String> {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    tokio::spawn(serve(builtin, timeout, surroundings, true, tokio::io::split(theirs)).await?);
    Ok(ours)
}

/// Serves until stdin ends. An error follows "the server `x`".
pub fn serve_on_stdio<'a>(
    builtin: &'a Builtin,
    timeout: Duration,
    surroundings: &'a Surroundings,
) -> BoxFuture<'a, Result<(), String>> {
    Box::pin(async move {
        serve(builtin, timeout, surroundings, false, (tokio::io::stdin(), tokio::io::stdout())).await?.await;
        Ok(())
    })
}

type Pipe = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

async fn serve(
    builtin: &Builtin,
    timeout: Duration,
    surroundings: &Surroundings,
    has_skills: bool,
    (input, output): (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
) -> Result<BoxFuture<'static, ()>, String> {
    let server = match builtin {
        Builtin::Files { root, write } => files::Files::open(root, *write, surroundings)?.into_dyn(),
        Builtin::Sql { url, max_rows } => {
            let server = sql::Sql::new(url, *max_rows, timeout);
            server.check().await?;
            server.into_dyn()
        }
        Builtin::Functions(all) if all.is_empty() => {
            return Err(
                "has no functions. They come from a Rust program that embeds the cluster, so run that".into(),
            );
        }
        Builtin::Functions(all) => functions::Functions(all.clone()).into_dyn(),
        Builtin::Web { allow, max_bytes } => web::Web::new(allow, *max_bytes, timeout).into_dyn(),
        #[cfg(unix)]
        Builtin::Shell(settings) => {
            shell::Shell::new(settings, timeout, surroundings, has_skills)?.into_dyn()
        }
        #[cfg(not(unix))]
        Builtin::Shell(_) => return Err("needs a Unix system".into()),
    };
    let pipe: Pipe = (Box::new(input), Box::new(output));
    Ok(Box::pin(async move {
        if let Ok(service) = server.serve(pipe).await {
            drop(service.waiting().await);
        }
    }))
}

fn config(name: &str, capabilities: ServerCapabilities) -> ServerConfig {
    ServerConfig::new(capabilities)
        .with_server_info(Implementation::new(format!("convoke-{name}"), env!("CARGO_PKG_VERSION")))
}

/// Gives a tool a description that depends on the server's settings.
fn describe<S>(tools: &mut ToolRouter<S>, name: &str, description: String) {
    if let Some(route) = tools.map.get_mut(name) {
        route.attr.description = Some(description.into());
    }
}

fn with_tools(name: &str) -> ServerConfig {
    config(name, ServerCapabilities::builder().enable_tools().build())
}

/// With links followed as far as the path exists, so that it can be compared with others.
fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolved = path
        .ancestors()
        .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.unwrap_or(path).components().collect()
}
