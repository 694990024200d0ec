//! Starts a built-in server from its settings. Each server is a module below this one.
//!
//! In those modules, the doc comments on `#[tool]` methods and on the fields of their arguments are sent to models
//! as the tools' descriptions. Changing one changes a prompt.

mod files;
mod functions;
mod knowledge;
#[cfg(unix)]
mod shell;
mod sql;
mod web;

pub use knowledge::open_knowledge;

use crate::environment::RunEnvironment;
use crate::error::StartError;
use crate::paths::ProtectedPaths;
use convoke_core::config::settings::Builtin;
use futures::future::BoxFuture;
use rmcp::ServiceExt;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

const PIPE_BUFFER_BYTES: usize = 1 << 16;

/// The server's input and output. They are boxed so that rmcp's service is compiled only once.
type Pipe = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// What a server needs besides its own settings.
pub struct ServerSetup {
    /// Its name in the cluster file.
    pub name: String,
    /// The time limit for each call.
    pub timeout: Duration,
    pub protected: ProtectedPaths,
    pub environment: Arc<RunEnvironment>,
    /// Where it may keep what it can make again, such as an index.
    pub data_folder: std::path::PathBuf,
    pub secrets: convoke_core::Secrets,
}

/// Who the server's client is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Host {
    Convoke,
    /// Another MCP host. It has no skills, so it is not offered the tool that runs their scripts.
    External,
}

/// Starts the server as a task in this process, and returns the client's end of its pipe. The server ends when that
/// end is dropped.
pub fn start_in_process<'a>(
    builtin: &'a Builtin,
    setup: ServerSetup,
) -> BoxFuture<'a, Result<DuplexStream, StartError>> {
    Box::pin(async move {
        let (client_end, server_end) = tokio::io::duplex(PIPE_BUFFER_BYTES);
        let (input, output) = tokio::io::split(server_end);
        let serving = prepare(builtin, setup, Host::Convoke, input, output).await?;
        tokio::spawn(serving);
        Ok(client_end)
    })
}

/// Serves another MCP host on this process's stdin and stdout, until stdin ends.
pub fn serve_on_stdio<'a>(builtin: &'a Builtin, setup: ServerSetup) -> BoxFuture<'a, Result<(), StartError>> {
    Box::pin(async move {
        let input = tokio::io::stdin();
        let output = tokio::io::stdout();
        let serving = prepare(builtin, setup, Host::External, input, output).await?;
        serving.await;
        Ok(())
    })
}

/// Checks that the server can work with its settings, and returns the future that runs it.
async fn prepare(
    builtin: &Builtin,
    setup: ServerSetup,
    host: Host,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<BoxFuture<'static, ()>, StartError> {
    let timeout = setup.timeout;
    let server = match builtin {
        Builtin::Files { root, write } => {
            files::FilesServer::open(root.as_deref(), *write, &setup)?.into_dyn()
        }
        Builtin::Sql { url: None, max_rows } => {
            sql::SqlServer::for_workspace(&setup.environment, *max_rows, timeout)?.into_dyn()
        }
        Builtin::Sql { url: Some(url), max_rows } => {
            let server = sql::SqlServer::new(url, *max_rows, timeout);
            server.check_connection().await?;
            server.into_dyn()
        }
        Builtin::Functions(functions) if functions.is_empty() => {
            return Err(StartError::new(
                "has no functions. They come from a Rust program that embeds the cluster, so run that",
            ));
        }
        Builtin::Functions(functions) => {
            functions::FunctionsServer { functions: functions.clone() }.into_dyn()
        }
        Builtin::Knowledge(settings) => {
            knowledge::KnowledgeServer(open_knowledge(settings, &setup)?).into_dyn()
        }
        Builtin::Web { allow, max_bytes } => web::WebServer::new(allow, *max_bytes, timeout).into_dyn(),
        #[cfg(unix)]
        Builtin::Shell(settings) => {
            let has_skills = host == Host::Convoke;
            shell::ShellServer::new(settings, setup, has_skills)?.into_dyn()
        }
        #[cfg(not(unix))]
        Builtin::Shell(_) => return Err(StartError::new("needs a Unix system")),
    };
    let pipe: Pipe = (Box::new(input), Box::new(output));
    Ok(Box::pin(async move {
        let service = match server.serve(pipe).await {
            Ok(service) => service,
            Err(error) => {
                tracing::debug!(%error, "the client of a built-in server did not complete the handshake");
                return;
            }
        };
        if let Err(error) = service.waiting().await {
            tracing::warn!(%error, "a built-in server ended abnormally");
        }
    }))
}

/// What a server tells a client about itself.
fn server_info(name: &str, capabilities: ServerCapabilities) -> ServerConfig {
    ServerConfig::new(capabilities)
        .with_server_info(Implementation::new(format!("convoke-{name}"), env!("CARGO_PKG_VERSION")))
}

/// [`server_info`] for a server that offers only tools.
fn tool_server_info(name: &str) -> ServerConfig {
    server_info(name, ServerCapabilities::builder().enable_tools().build())
}

/// Gives a tool a description that depends on the server's settings, and so cannot be a doc comment.
fn set_description<S>(tools: &mut ToolRouter<S>, name: &str, description: String) {
    if let Some(route) = tools.map.get_mut(name) {
        route.attr.description = Some(description.into());
    }
}
