//! The built-in MCP servers: `files`, `knowledge`, `shell`, `sql`, `web` and `functions`. Internal to Convoke: nothing here is a
//! stable API.
//!
//! They are ordinary MCP servers. Convoke's client reaches them over a pipe inside the process, and other MCP hosts
//! reach them over stdio. Start reading at `servers.rs`.
//!
//! Other crates also use three things from here: the policy on which URLs may be fetched, the guard that ends a child
//! process when this process ends, and the environment that a run's servers share.

mod environment;
mod error;
mod meta;
mod network;
mod paths;
mod process_group;
#[cfg(unix)]
mod processes;
mod servers;
mod tls;
mod url_policy;

pub use environment::{RunEnvironment, WorkspacePaths};
pub use error::{FetchError, StartError};
pub use meta::{BOUNDS_META_KEY, NAME_META_KEY, VERSION_META_KEY};
pub use paths::ProtectedPaths;
pub use process_group::spawn_group_guard;
pub use servers::{ServerSetup, open_knowledge, serve_on_stdio, start_in_process};
pub use tls::{forget_system_certificates, http_client_builder};
pub use url_policy::UrlPolicy;
