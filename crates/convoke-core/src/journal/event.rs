//! The events of a run's journal. They are stored and printed as they are, so they are part of the store's
//! format and of the command's output. Add variants and fields with defaults, and change no serialized name.

use crate::config::definition::Work;
use crate::config::tool::{Rule, ToolName};
use crate::data::file::Artifact;
use crate::data::id::RunId;
use crate::data::id::{CallId, ItemId, TaskId};
use crate::data::time::{Millis, Time};
use crate::data::value;
use crate::journal::assignment::{Assignment, Request};
use crate::journal::changes::HeldWrite;
use crate::journal::failure::Failure;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::outcome::TaskOutcome;
use crate::journal::pause::Pause;
use crate::journal::plan::Plan;
use crate::journal::remote::{RemotePhase, RemoteTaskHandle};
use crate::journal::state::State;
use crate::journal::thread::UserMessage;
use crate::journal::usage::Usage;
use crate::prompt::Reply;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::ops;
use std::sync::Arc;

/// Something that happened to a task.
///
/// Most events record the task's own decisions and the outcomes of its calls. The rest are external (see
/// [`Event::is_external`]): another task or process appends them. An external event only sets state that the
/// task's own events leave alone, so the task may receive it late and still reach the state that the
/// journal's order gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// The first event of every run.
    RunStarted {
        request: Arc<Request>,
    },
    /// The first event of every task.
    TaskCreated {
        assignment: Arc<Assignment>,
    },
    /// The task's state, as listings show it, has changed.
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
    /// The provider charged these tokens for a reply that broke off.
    Wasted {
        model: String,
        usage: Usage,
    },
    /// The model rejected a prompt of about this many tokens as too long.
    Overflowed {
        error: Failure,
        tokens: u64,
        /// Whether the prompt asked for a summary, which may go to another model.
        summarising: bool,
    },
    /// A model summarised part of the prompt, to make it fit the context window.
    Summarised {
        of: SummarySubject,
        text: String,
        model: String,
        usage: Usage,
        ms: Millis,
    },
    /// The engine tells the model something outside any tool call. `fault` says that it reports the model's
    /// mistake.
    Noted {
        text: String,
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        fault: bool,
    },
    /// A warning for people. It does not change the task.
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
        /// Whether it resumes a paused call.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        resumed: bool,
    },
    /// The server needs answers from a person, or more time, before it can finish the call.
    CallPaused {
        call: CallId,
        pause: Arc<Pause>,
        ms: Millis,
    },
    CallEnded {
        call: CallId,
        #[serde(default, skip_serializing_if = "Value::is_null")]
        value: Arc<Value>,
        /// What a model is shown, where `value` or `error` would not read the same. It has Convoke's notes, and then
        /// the result as it was sent.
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
        /// Whether Convoke caused the loss itself, by stopping.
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
        why: RefusalReason,
        message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// From here on, the outside writes of this task and of those below it are held.
    HoldingBegan {
        /// Whether one review of the writes takes the place of their separate approvals.
        replaces_approvals: bool,
    },
    /// A write that is recorded and not sent. `number` counts those of the run from 1.
    CallHeld {
        call: CallId,
        number: usize,
        write: Arc<HeldWrite>,
    },
    /// A test gives this call's result. `mock` is the position of its mock.
    CallMocked {
        call: CallId,
        tool: ToolName,
        args: Arc<Value>,
        rule: Rule,
        mock: usize,
    },
    /// The task can go no further without these held writes, so it begins their review.
    ChangesProposed {
        writes: Vec<usize>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        draft: Option<Arc<Value>>,
        /// Whether they undo the steps of work that is failing.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        are_undos: bool,
    },
    /// The proposed writes are now sent, in order.
    ChangesApproved {
        by: String,
        dropped: Vec<usize>,
        edited: Vec<(usize, Value)>,
    },
    /// It is this write's turn to be sent, by the task that waits with it.
    WriteReleased {
        number: usize,
    },
    /// The review and the sending are over. `refusal` says why the rest will not be sent. Without one, they stay held.
    ChangesEnded {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        refusal: Option<String>,
    },
    /// The model has been told what became of these held writes.
    ChangesReported {
        writes: Vec<usize>,
    },
    /// The store keeps a list of the workspace's files as they are now.
    WorkspaceMarked,
    /// The store forgets that list, after it has put those files back if `is_restored`.
    WorkspaceUnmarked {
        is_restored: bool,
    },
    /// A remote agent's task has changed its phase.
    RemoteMoved {
        handle: RemoteTaskHandle,
        #[serde(flatten)]
        phase: RemotePhase,
        /// Whether this is the reply to a message that the task sent.
        #[serde(default, skip_serializing_if = "ops::Not::not")]
        sent: bool,
        ms: Millis,
    },
    /// The run can make no more progress until a person decides these items.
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
    /// The agent saved a fact with `remember`.
    Remembered {
        memory: String,
        text: String,
    },
    /// The workspace's list of files changed in this commit. The store keeps the list itself.
    WorkspaceSaved {
        /// How many files and folders were added, changed or removed.
        changed: usize,
        /// The size of the whole workspace.
        bytes: u64,
        /// How many of the run's attachments have been put there.
        attachments: usize,
    },
    /// Files of the workspace, documents or charts became artifacts.
    Delivered {
        artifacts: Vec<Artifact>,
    },
    /// These background processes ended with the Convoke process that had started them.
    ProcessesLost {
        processes: Vec<ProcessName>,
    },
    /// The task opened an inbox item.
    Asked {
        item: ItemId,
        ask: Arc<InboxRequest>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        expires: Option<Time>,
    },
    /// An inbox item was settled, by a person or by expiring.
    Decided {
        item: ItemId,
        #[serde(flatten)]
        decision: InboxDecision,
        by: String,
        /// The id of the A2A message that it came in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    },
    /// The plan in the model's call passed validation, and its steps join the task's graph.
    PlanAccepted {
        call: CallId,
        plan: Arc<Plan>,
    },
    StepStarted {
        step: String,
        /// Its index in the task's graph. The id is not enough, since a later plan may reuse it.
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
    /// A retry would give this completed child the same inputs as before, so its result is reused.
    ChildKept {
        child: TaskId,
    },
    ChildEnded {
        child: TaskId,
        ending: Arc<TaskOutcome>,
    },
    /// Every unfinished child has been asked to stop.
    ChildrenCanceled {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    Reviewed {
        /// Which answer was reviewed.
        answer: String,
        /// 0 for the review that the agent or workflow declares, and 1 for its step's.
        review: usize,
        approved: bool,
        feedback: String,
        by: String,
    },
    /// The failed workflow has begun to undo its steps.
    UndoBegan,
    /// The undo of `child`, which may be any descendant, is over. `undone` is false if a person chose to
    /// leave the step as it is.
    UndoEnded {
        child: TaskId,
        undone: bool,
    },
    /// A workflow above this task has undone its descendant `step_task`, which a retry must therefore run
    /// again.
    UndoneBelow {
        step_task: TaskId,
    },
    LockRequested {
        lock: String,
    },
    LockGranted {
        lock: String,
    },
    /// Waiting for the lock would be a deadlock.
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
    /// An `emit` step published a named event, for `wait_for` steps and triggers.
    Emitted {
        event: String,
        payload: Value,
    },
    /// A `wait_for` step has begun to wait.
    Listening {
        listener: EventFilter,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<Time>,
    },
    /// The named event that a `wait_for` step waits for has arrived.
    Heard {
        payload: Value,
    },
    /// A person sent the run a message.
    MessageReceived {
        message: Arc<UserMessage>,
    },
    /// The root task has noticed the first `count` messages. Until `writes_released`, no task below it starts, sends a
    /// write or asks for approval.
    Interrupted {
        count: usize,
    },
    /// The first `count` messages are now in the model's conversation.
    MessagesRead {
        count: usize,
    },
    /// The run ends with messages unread. Those up to `count` have begun the run `to`, its thread's next turn.
    MessagesMoved {
        count: usize,
        to: RunId,
    },
    WritesReleased,
    /// A message was stored just before this write's `call_started`, so the write was not sent after all.
    CallTakenBack {
        call: CallId,
    },
    /// A message took back an inbox item, so any decision on it is ignored.
    ItemWithdrawn {
        item: ItemId,
    },
    /// A message made the answer that this reviewer was reading obsolete.
    ReviewCanceled {
        child: TaskId,
    },
    /// A message ended the planner's wait for this plan. Its steps stay, until the planner says what becomes of them.
    PlanSuspended {
        call: CallId,
    },
    /// The planner answered while a plan was suspended, and has been told that answering again cancels its steps.
    PlannerReminded,
    /// The planner has canceled these steps, by their indexes in its graph.
    StepsCanceled {
        nodes: Vec<usize>,
    },
    AttemptFailed {
        error: Failure,
    },
    /// A retry begins, or `fallback` takes the task over.
    AttemptStarted {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fallback: Option<Work>,
    },
    /// `by` is the person who canceled the run. Without it, the parent is failing.
    CancelRequested {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// An ended task is to run again, as a new attempt.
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
        ending: Arc<TaskOutcome>,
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

    /// How long the call took, if this event ends one.
    pub fn duration(&self) -> Option<Millis> {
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

    /// The text that a model is shown for the call that this event ends, if it ends one.
    pub fn result_text(&self) -> Option<String> {
        let Event::CallEnded { value, verbatim, error, .. } = self else { return None };
        let text = verbatim.as_ref().or(error.as_ref());
        Some(text.cloned().unwrap_or_else(|| value::to_text(value).into()))
    }

    /// Whether another task or process appends this event, and not the task itself.
    pub fn is_external(&self) -> bool {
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
                | Event::MessageReceived { .. }
                | Event::MessagesMoved { .. }
                | Event::CancelRequested { .. }
                | Event::Reopened { .. }
        )
    }
}

/// A file as a built-in `files` server has just read or written it. Both fields are hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: String,
    pub content: String,
}

/// Identifies a background process within its run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessName {
    /// The `shell` server that started it.
    pub server: String,
    pub name: String,
}

/// Why a call was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalReason {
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
    /// A message came before the call was sent, so the model is to think again.
    Withdrawn,
}

/// Asks the store to cache a task's output under `key`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheEntry {
    pub key: String,
    pub until: Time,
}

/// The step that a person's retry runs again from the start. `parent` is the task whose plan or workflow has
/// the step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub parent: TaskId,
    /// `None` means all its steps.
    pub step: Option<String>,
    /// Only this item of the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
}

/// The named events that a `wait_for` step accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventFilter {
    pub event: String,
    /// Dotted paths into the payload, and the values that they must have.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub fields: Map<String, Value>,
}

impl EventFilter {
    pub fn matches(&self, payload: &Value) -> bool {
        self.fields.iter().all(|(path, wanted)| match (value::at(payload, path), wanted) {
            // 42 and 42.0 are one number, and senders differ in which they write.
            (Some(Value::Number(a)), Value::Number(b)) if a.is_f64() || b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            (found, wanted) => found == Some(wanted),
        })
    }
}

/// The part of a prompt that a summary replaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SummarySubject {
    /// The thread's earlier turns, through the one of this number.
    Thread(u64),
    /// The entries of the task's transcript that come before this index.
    Turns(usize),
    /// The long output of a step that the task needs.
    Need(String),
}
