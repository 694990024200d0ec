//! Convoke's MCP client. Internal to Convoke: nothing here is a stable API.
//!
//! Start reading at `servers.rs`, which keeps the connections to a cluster's servers. `connection.rs` opens one over a
//! transport from `transport/`, `call.rs` makes a tool call on it, and `handler.rs` receives what the server sends
//! back meanwhile. The built-in servers are in `convoke-toolbox`.

mod call;
mod catalog;
mod connection;
mod error;
mod handler;
mod oauth;
mod outcome;
mod request;
mod server_state;
mod servers;
mod settings;
mod transport;

pub use convoke_toolbox::{RunEnvironment, WorkspacePaths};
pub use error::ServerError;
pub use oauth::Login;
pub use outcome::{CallReport, ConnectionId, ToolOutcome, UsedConnection};
pub use request::{CallOwner, HOPS_META_KEY, ToolRequest};
pub use servers::{ServerDetails, Servers};
pub use settings::{ClientSettings, TokenStore};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if it is poisoned, so that a panic in one call does not break every later call.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
