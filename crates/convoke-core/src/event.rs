//! The journal's vocabulary. Events are stored and printed as they are, so they are part of the store's
//! format and of the command's output: add variants and defaulted fields, and rename nothing.

use crate::Subject;
use crate::inbox::{Ask, Ruling};
use crate::pause::Pause;
use crate::plan::Plan;
use crate::prompt::Reply;
use crate::remote::{Handle, Phase};
use crate::tool::{Rule, ToolName};
use crate::{Assignment, CallId, Failure, ItemId, Millis, Request, State, TaskId, Time, Usage, Work};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::{ops, sync::Arc};

/// Something that happened to a task.
///
/// Most events are written by the task's owner. The rest are *mail* (see [`Event::is_mail`]). Mail only fills
/// slots that the owner's events leave alone, so the owner may learn of it late and still fold to the state
/// that the journal's order gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted {
        request: Arc<Request>,
    },
    TaskCreated {
        assignment: Arc<Assignment>,
    },
    StateChanged {
        state: State,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        waiting_for: Option<String>,
    },
    /// A person changed the arguments when approving the task's start.
    Amended {
        args: Value,
    },
    ModelReplied {
        model: String,
        reply: Arc<Reply>,
        usage: Usage,
        ms: Millis,
    },
    /// Tokens that a provider charges for a reply that broke off.
    Wasted {
        model: String,
        usage: Usage,
    },
    /// The model refused a prompt of about this many tokens as too long.
    Overflowed {
        error: Failure,
        tokens: u64,
        /// It was the prompt for a summary, which may go to another model.
        summarising: bool,
    },
    Summarised {
        of: Subject,
        text: String,
        model: String,
        usage: Usage,
        ms: Millis,
    },
    /// The runtime tells the model something outside any tool call. `fault` marks a mistake of the model's.
    Noted {
        text: String,
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        fault: bool,
    },
    Warned {
        message: String,
    },
    /// The intent to send a call. It is on disk before the call is sent.
    CallStarted {
        call: CallId,
        tool: ToolName,
        args: Arc<Value>,
        rule: Rule,
        /// Whether it may be sent again without asking.
        repeatable: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approved_by: Option<String>,
        /// It takes up a paused call.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        resumed: bool,
    },
    CallPaused {
        call: CallId,
        pause: Arc<Pause>,
        ms: Millis,
    },
    CallEnded {
        call: CallId,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        value: Arc<Value>,
        /// The result as it was sent, where `value` would not read the same. A model is shown this.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verbatim: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        version: Option<FileVersion>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        ms: Millis,
    },
    /// No reply came: a time-out or a lost connection.
    CallLost {
        call: CallId,
        reason: String,
        ms: Millis,
        /// Convoke's own stopping was the cause.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        ours: bool,
    },
    /// A call that was not carried out, and what its caller was told.
    CallRefused {
        call: CallId,
        /// The MCP tool, unless the call named a built-in tool or none that exists.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tool: Option<ToolName>,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        args: Value,
        why: Refusal,
        message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    RemoteMoved {
        handle: Handle,
        #[serde(flatten)]
        phase: Phase,
        /// This is what a send came to.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        sent: bool,
        ms: Millis,
    },
    /// The run has come to rest, and these wait for a person.
    RunWaiting {
        items: Vec<ItemId>,
    },
    SkillLoaded {
        skill: String,
        /// It came with a skill that depends on it.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        dependency: bool,
    },
    /// `find_tools` has added these to the tools that the model is offered.
    ToolsFound {
        tools: Vec<String>,
    },
    Remembered {
        memory: String,
        text: String,
    },
    Asked {
        item: ItemId,
        ask: Arc<Ask>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expires: Option<Time>,
    },
    Decided {
        item: ItemId,
        #[serde(flatten)]
        ruling: Ruling,
        by: String,
        /// The id of the A2A message that it came in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    },
    PlanAccepted {
        call: CallId,
        plan: Arc<Plan>,
    },
    StepStarted {
        step: String,
        /// Its place in the task's graph. A later plan may reuse a step's id.
        node: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        items: Option<Vec<Value>>,
    },
    StepEnded {
        step: String,
        node: usize,
        state: State,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Failure>,
        /// For a step that never had a task: the id and the name under which it is listed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        listed_as: Option<(TaskId, String)>,
    },
    /// A judge sent these steps back, each with its message.
    Redone {
        judge: usize,
        feedback: IndexMap<String, String>,
    },
    ChildStarted {
        child: TaskId,
        /// The step's node and the item's position, unless the child is a reviewer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        slot: Option<(usize, usize)>,
        /// A hash of its text, arguments and needs.
        given: String,
    },
    /// A retry would give this completed child what it had before, so its result stands.
    ChildKept {
        child: TaskId,
    },
    ChildEnded {
        child: TaskId,
        ending: Arc<Ending>,
    },
    /// Every unfinished child has been asked to stop.
    ChildrenCanceled {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    Reviewed {
        /// Which answer was reviewed.
        answer: String,
        /// The agent's or workflow's own review is 0, and its step's is 1.
        review: usize,
        approved: bool,
        feedback: String,
        by: String,
    },
    UndoBegan,
    /// `child` may also lie further below. `undone` is false where a person chose to leave the step as it is.
    UndoEnded {
        child: TaskId,
        undone: bool,
    },
    /// A workflow above this task has undone this task below it, which a retry must therefore run again.
    UndoneBelow {
        step_task: TaskId,
    },
    LockRequested {
        lock: String,
    },
    LockGranted {
        lock: String,
    },
    /// Waiting for it would be a deadlock.
    LockRefused {
        lock: String,
        reason: String,
    },
    CacheRead {
        key: String,
        hit: bool,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        value: Arc<Value>,
    },
    Emitted {
        event: String,
        payload: Value,
    },
    Listening {
        listener: Listener,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<Time>,
    },
    Heard {
        payload: Value,
    },
    AttemptFailed {
        error: Failure,
    },
    AttemptStarted {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fallback: Option<Work>,
    },
    /// `by` is the person who canceled the run. Without it, the parent is failing.
    CancelRequested {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// An ended task is to carry on, as a new attempt.
    Reopened {
        /// The person who asked for the retry, if one did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rerun: Option<Rerun>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        assignment: Option<Arc<Assignment>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        feedback: Option<String>,
    },
    TaskEnded {
        #[serde(flatten)]
        ending: Arc<Ending>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        artifacts: Vec<Artifact>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cache: Option<CacheEntry>,
    },
}

impl Event {
    pub fn usage(&self) -> Option<&Usage> {
        match self {
            Event::ModelReplied { usage, .. }
            | Event::Summarised { usage, .. }
            | Event::Wasted { usage, .. } => Some(usage),
            _ => None,
        }
    }

    /// The length of the call that it ends.
    pub fn took(&self) -> Option<Millis> {
        use Event::*;
        match self {
            ModelReplied { ms, .. }
            | Summarised { ms, .. }
            | CallEnded { ms, .. }
            | CallPaused { ms, .. }
            | CallLost { ms, .. }
            | RemoteMoved { ms, .. } => Some(*ms),
            _ => None,
        }
    }

    /// Whether someone other than the task's own `advance` writes it.
    pub fn is_mail(&self) -> bool {
        matches!(
            self,
            Event::RunStarted { .. }
                | Event::RunWaiting { .. }
                | Event::TaskCreated { .. }
                | Event::Decided { .. }
                | Event::ChildEnded { .. }
                | Event::LockGranted { .. }
                | Event::LockRefused { .. }
                | Event::UndoneBelow { .. }
                | Event::Heard { .. }
                | Event::CancelRequested { .. }
                | Event::Reopened { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub value: Arc<Value>,
}

/// A file as a built-in `files` server has just read or written it. Both fields are hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: String,
    pub content: String,
}

/// How a task ended, as its parent learns it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub state: State,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Arc<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// It, or a task below it, sent a write, emitted an event or made an artifact.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub wrote: bool,
    /// It, or a task below it, left a write whose outcome is unknown.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub uncertain: bool,
    /// What a tool step's write returned, if the step was then canceled or failed a check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Written>,
    /// What would undo the steps below it, oldest first, if a workflow above it fails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undos: Vec<Undo>,
}

/// A step's `undo`, ready to be called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    /// The step's task.
    pub task: TaskId,
    pub workflow: String,
    pub tool: ToolName,
    /// Or why its template could not be filled in.
    pub args: Result<Value, String>,
    /// The step stopped after making only some of its writes.
    #[serde(default, skip_serializing_if = "ops::Not::not")]
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    UnknownTool,
    BadArguments,
    Denied,
    /// By a person.
    Rejected,
    Expired,
    /// An answer that failed its schema or a check.
    FailedCheck,
    /// An answer that a reviewer sent back.
    SentBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// The hash of the stored blob.
    pub file: String,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheEntry {
    pub key: String,
    pub until: Time,
}

/// The step to run afresh, named by the task whose plan or workflow holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub parent: TaskId,
    /// `None` is all its steps.
    pub step: Option<String>,
    /// Only this item of the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub event: String,
    /// Dotted paths into the payload, and the values that they must have.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub fields: Map<String, Value>,
}

impl Listener {
    pub fn matches(&self, payload: &Value) -> bool {
        self.fields.iter().all(|(path, wanted)| match (crate::value::at(payload, path), wanted) {
            // 42 and 42.0 are one number, and senders differ in which they write.
            (Some(Value::Number(a)), Value::Number(b)) if a.is_f64() || b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            (found, wanted) => found == Some(wanted),
        })
    }
}
