//! The A2A (agent-to-agent) protocol in versions 1.0 and 0.3, and a client for it. Internal to Convoke: nothing
//! here is a stable API.
//!
//! All types have the shapes of version 1.0. JSON in version 0.3 is rewritten as it is read and written.

pub mod card;
mod client;
mod client_error;
mod dialect;
mod endpoint;
mod operation;
mod protocol_error;
mod v03;
mod wire;

pub use crate::client::{AddressProbe, RemoteAgent, TaskSnapshot};
pub use crate::client_error::ClientError;
pub use crate::dialect::{Binding, Dialect, Method, Version};
pub use crate::endpoint::Origin;
pub use crate::operation::{ListTasksRequest, Operation, OperationResult, TaskPage};
pub use crate::protocol_error::{ProtocolError, ProtocolErrorKind};
pub use crate::wire::*;

/// The header that counts the agents that a request has passed through, so that a circle of calls can be stopped.
pub const HOPS_HEADER: &str = "convoke-hops";
/// The key in a message's metadata that repeats [`HOPS_HEADER`], for proxies that drop headers.
pub const HOPS_KEY: &str = "convoke/hops";
/// The key in the metadata of a question from a Convoke server that gives the kind of its inbox item.
pub const KIND_KEY: &str = "convoke/kind";
/// The key in an answer's metadata that gives the id of the question, so that the answer cannot settle another.
pub const ANSWERS_KEY: &str = "convoke/answers";
