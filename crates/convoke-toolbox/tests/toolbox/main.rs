//! Tests of the built-in servers, called through Convoke's MCP client.

mod files;
#[cfg(target_os = "linux")]
mod shell;
mod sql;
mod web;

use convoke_core::Millis;
use convoke_core::config::settings::{Builtin, Server, Transport};
use convoke_core::config::tool::ToolName;
use convoke_mcp::{ClientSettings, Servers, ToolOutcome, ToolRequest};
use serde_json::Value;

const SERVER: &str = "it";

/// A client with one built-in server, named [`SERVER`].
fn builtin_with(builtin: Builtin, timeout: Millis, settings: ClientSettings) -> Servers {
    Servers::new(
        &[(SERVER.into(), Server { timeout, ..Server::new(Transport::Builtin(builtin)) })].into(),
        settings,
    )
}

fn builtin(builtin: Builtin) -> Servers {
    builtin_with(builtin, Millis(60_000), ClientSettings::default())
}

/// The message of a tool's error result.
#[derive(Debug, Default, PartialEq)]
struct CallError {
    message: String,
}

impl CallError {
    fn contains(&self, text: &str) -> bool {
        self.message.contains(text)
    }
}

impl std::fmt::Display for CallError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// Calls a tool, and panics on any outcome but a value or an error result.
async fn call(servers: &Servers, name: &str, args: Value) -> Result<Value, CallError> {
    let tool = ToolName { server: SERVER.into(), name: name.into() };
    let request = ToolRequest {
        owner: &Default::default(),
        tool: &tool,
        args: &args,
        resume: None,
        bounds: None,
        origin: None,
        on_progress: &|_| (),
    };
    match servers.call(request).await.outcome {
        ToolOutcome::Value { value, .. } => Ok(value),
        ToolOutcome::Error(message) => Err(CallError { message }),
        other => panic!("{other:?}"),
    }
}
