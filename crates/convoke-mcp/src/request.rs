//! What the client is given in order to call a tool.

use convoke_core::config::skills::BuiltinCallContext;
use convoke_core::config::tool::ToolName;
use convoke_core::journal::pause::Resume;
use convoke_core::{RunId, TaskId};
use serde_json::Value;

/// The key in a request's `_meta` for the hop count, which limits how deeply clusters can call each other.
pub const HOPS_META_KEY: &str = "convoke/hops";

/// Whom a call is made for. This decides whose OAuth token it uses, and which connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallOwner {
    /// The name of the person or program that started the run.
    pub caller: String,
    /// `None` outside a run, as when listing tools.
    pub run: Option<RunId>,
    pub task: Option<TaskId>,
}

impl CallOwner {
    pub fn outside_runs(caller: &str) -> CallOwner {
        CallOwner { caller: caller.into(), run: None, task: None }
    }
}

/// A request to call a tool, or to resume a call that paused.
pub struct ToolRequest<'a> {
    pub owner: &'a CallOwner,
    pub tool: &'a ToolName,
    pub args: &'a Value,
    /// The state of the paused call, and the answers to its questions.
    pub resume: Option<&'a Resume>,
    /// What a built-in server must know of the calling task. It is `None` for other servers.
    pub bounds: Option<&'a BuiltinCallContext>,
    /// The hop count and the W3C `traceparent` to send in `_meta`.
    pub origin: Option<(u64, &'a str)>,
    /// Receives the text of each progress notification. Its secrets are not masked.
    pub on_progress: &'a (dyn Fn(String) + Sync),
}
