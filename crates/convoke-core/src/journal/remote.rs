//! What is known about a remote agent's task, and what can be sent to it. These types are stored in events.

use crate::config::tool::ToolName;
use crate::data::file::{Artifact, FileRef};
use crate::data::id::CallId;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// Sends to a remote agent are journalled and audited as calls to `AGENT.send`.
pub const SEND: &str = "send";

/// The tool that stands for a send to this remote agent.
pub fn send_tool(agent: &str) -> ToolName {
    ToolName { server: agent.into(), name: SEND.into() }
}

/// Identifies a remote agent's task well enough for any process to find it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteTaskHandle {
    /// Which of the agent's addresses has it.
    pub address: String,
    /// `None` after a direct reply, which has no task.
    pub task: Option<String>,
    pub context: Option<String>,
    /// Identifies its latest question. A task may still show a question for a moment after the answer, and
    /// this tells that from a new one.
    pub asked: Option<String>,
}

/// How far a remote agent's task has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum RemotePhase {
    Working,
    Asking {
        question: String,
        /// Another Convoke wants a decision that only a person with the right to approve may give.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_approval: bool,
    },
    Completed {
        output: Arc<Value>,
        files: Vec<Artifact>,
    },
    /// It failed, or was rejected or canceled.
    Ended {
        why: String,
    },
}

/// What the runtime is to do with a remote agent. Each action ends in `remote_moved` or `attempt_failed`, and
/// a send also ends its call.
#[derive(Debug)]
pub enum RemoteAction {
    /// Sends a message. `follows` is the task or context that it continues.
    Send {
        call: CallId,
        letter: RemoteMessage,
        follows: Option<RemoteTaskHandle>,
    },
    /// Watches the task until it asks something or ends.
    Follow(RemoteTaskHandle),
    Cancel(RemoteTaskHandle),
}

/// A message to a remote agent. The agent is told nothing else about the run.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteMessage {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileRef>,
    #[serde(skip)]
    pub hops: u64,
}

impl RemotePhase {
    pub fn as_str(&self) -> &'static str {
        match self {
            RemotePhase::Working => "working",
            RemotePhase::Asking { .. } => "asking",
            RemotePhase::Completed { .. } => "completed",
            RemotePhase::Ended { .. } => "ended",
        }
    }
}
