//! How a task ended. These types are stored in events.

use crate::config::tool::ToolName;
use crate::data::citations::Passage;
use crate::data::id::TaskId;
use crate::journal::changes::UnsentWrite;
use crate::journal::failure::Failure;
use crate::journal::state::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::ops;
use std::sync::Arc;

/// How a task ended, as its parent learns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskOutcome {
    pub state: State,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Arc<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// Whether it or a descendant sent a write, emitted an event or made an artifact.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub wrote: bool,
    /// Whether it or a descendant left a write whose outcome is unknown.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub uncertain: bool,
    /// What a tool step's write returned, if the step was then canceled or failed a check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Written>,
    /// The calls that would undo the steps below it, oldest first, in case a workflow above it fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undos: Vec<Undo>,
    /// The passages that its output cites, in their order, and then those that were cited below it or in a file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Arc<Passage>>,
    /// What a search of documents by it, or below it, could not look at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_searched: Option<String>,
    /// The run's answer before its citations were numbered. Later turns' models are shown this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_written: Option<Arc<Value>>,
    /// For a run, the held writes that did not take place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_sent: Vec<UnsentWrite>,
}

/// A step's `undo`, ready to be called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    /// The step's task.
    pub task: TaskId,
    pub workflow: String,
    pub tool: ToolName,
    /// The arguments, or the message that says why their template could not be filled in.
    pub args: Result<Value, String>,
    /// The step stopped after making only some of its writes.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub is_partial: bool,
}

/// The value that a write returned. The wrapper tells a stored null from no value at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub value: Arc<Value>,
}
