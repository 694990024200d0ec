//! Identifiers. Every id except a run's is derived from its position in the run, so making the same decision
//! twice gives the same ids.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fmt;
use std::sync::Arc;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(id: impl Into<Arc<str>>) -> Self {
                Self(id.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id! {
    /// Identifies a run: one request and all the work done for it.
    RunId
}
id! {
    /// A task's path within its run, such as `main/stock[2]`.
    TaskId
}
id! {
    /// Identifies a tool call within its task. A model's calls are spelled `TURN.NUMBER`, and the others start
    /// with a word for their origin, as in `step.1`. The spelling is stored in events.
    CallId
}
id! {
    /// Identifies an item in the inbox.
    ItemId
}

impl TaskId {
    pub fn root() -> Self {
        Self::new("main")
    }

    pub fn child(&self, name: &str) -> Self {
        Self::new(format!("{self}/{name}"))
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self::new(parent))
    }

    pub fn is_root(&self) -> bool {
        !self.0.contains('/')
    }

    /// Whether this is an item of a `for_each`, or lies below one.
    pub fn is_in_item(&self) -> bool {
        self.0.contains('[')
    }

    /// The id of the step that this task runs, and its position if it is an item of a `for_each`.
    pub fn step(&self) -> (&str, Option<usize>) {
        let name = self.0.rsplit('/').next().unwrap_or_default();
        let position = name.split_once('[').and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
        (name.split(['[', '~']).next().unwrap_or_default(), position)
    }

    /// The nearest common ancestor of the two tasks, and its children that lead to `self` and to `other`.
    /// `None` if one task lies within the other.
    pub fn fork(&self, other: &TaskId) -> Option<(TaskId, TaskId, TaskId)> {
        let shared = self.lineage().find(|id| other.lineage().any(|theirs| theirs == *id))?;
        let parent = TaskId::new(shared);
        let ours = parent.child_towards(self)?;
        let theirs = parent.child_towards(other)?;
        Some((parent, ours, theirs))
    }

    /// The child of this task that is `descendant` or one of its ancestors.
    pub(crate) fn child_towards(&self, descendant: &TaskId) -> Option<TaskId> {
        let rest = descendant.0.strip_prefix(self.as_str())?.strip_prefix('/')?;
        rest.split('/').next().map(|name| self.child(name))
    }

    /// Whether this task is `other` or lies below it.
    pub(crate) fn is_within(&self, other: &TaskId) -> bool {
        self.lineage().any(|id| id == other.as_str())
    }

    /// This task's id, then each ancestor's, nearest first.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.as_str()), |id| id.rsplit_once('/').map(|(parent, _)| parent))
    }
}

/// What made a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallOrigin {
    /// The model's reply in `turn`. `position` counts that reply's calls from 0.
    Model { turn: u64, position: usize },
    /// A workflow's `tool` step.
    ToolStep,
    /// A check on an answer.
    Check,
    /// A step's `undo`.
    Undo,
    /// A message to a remote agent.
    RemoteSend,
    /// A path under the `deliver` key.
    Delivery,
    /// The review of held writes: a file's difference, a read that is repeated, or a model's write that is sent.
    Changes,
    /// An `emit` step that is held.
    Emit,
}

impl CallId {
    pub(crate) fn of_model(turn: u64, position: usize) -> Self {
        Self::new(format!("{turn}.{}", position + 1))
    }

    pub(crate) fn of_tool_step(number: u32) -> Self {
        Self::new(format!("step.{number}"))
    }

    /// `contract` is 0 for the checks of the agent or workflow, and 1 for those of its step.
    pub(crate) fn of_check(answer_key: &str, contract: usize, position: usize) -> Self {
        Self::new(format!("check.{answer_key}.{contract}.{position}"))
    }

    pub(crate) fn of_undo(step_path: &str, round: u32) -> Self {
        Self::new(format!("undo.{step_path}.{round}"))
    }

    pub(crate) fn of_remote_send(number: u32) -> Self {
        Self::new(format!("send.{number}"))
    }

    pub(crate) fn of_delivery(attempt: u32, turn: u64, position: usize) -> Self {
        Self::new(format!("deliver.{attempt}.{turn}.{position}"))
    }

    pub fn of_held_write(number: usize) -> Self {
        Self::new(format!("change.{number}"))
    }

    pub(crate) fn of_diff(review: u32, number: usize) -> Self {
        Self::new(format!("diff.{review}.{number}"))
    }

    pub(crate) fn of_repeated_read(review: u32, position: usize) -> Self {
        Self::new(format!("reread.{review}.{position}"))
    }

    pub(crate) fn of_emit() -> Self {
        Self::new("emit.1")
    }

    pub fn is_from_model(&self) -> bool {
        matches!(self.origin(), Some(CallOrigin::Model { .. }))
    }

    /// Whether a task makes this call while it reviews or sends the held writes below it.
    pub fn is_for_changes(&self) -> bool {
        self.origin() == Some(CallOrigin::Changes)
    }

    /// Parses the spelling that the constructors above write. `None` for any other text.
    pub(crate) fn origin(&self) -> Option<CallOrigin> {
        let (first, rest) = self.0.split_once('.')?;
        Some(match first {
            "step" => CallOrigin::ToolStep,
            "check" => CallOrigin::Check,
            "undo" => CallOrigin::Undo,
            "send" => CallOrigin::RemoteSend,
            "change" | "diff" | "reread" => CallOrigin::Changes,
            "emit" => CallOrigin::Emit,
            "deliver" => CallOrigin::Delivery,
            turn => {
                let position = rest.parse::<usize>().ok()?.checked_sub(1)?;
                CallOrigin::Model { turn: turn.parse().ok()?, position }
            }
        })
    }
}

impl ItemId {
    pub(crate) fn derive(run: &RunId, task: &TaskId, key: &str) -> Self {
        Self::new(&digest(format!("{run}\n{task}\n{key}").as_bytes())[..12])
    }
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_sha_256_in_lowercase_hex() {
        assert_eq!(digest(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }

    #[test]
    fn a_call_id_keeps_its_stored_spelling_and_tells_its_origin() {
        for (id, spelling, origin) in [
            (CallId::of_model(3, 0), "3.1", CallOrigin::Model { turn: 3, position: 0 }),
            (CallId::of_tool_step(1), "step.1", CallOrigin::ToolStep),
            (CallId::of_check("2-ab", 1, 0), "check.2-ab.1.0", CallOrigin::Check),
            (CallId::of_undo("a/b", 1), "undo.a/b.1", CallOrigin::Undo),
            (CallId::of_remote_send(2), "send.2", CallOrigin::RemoteSend),
        ] {
            assert_eq!(id.as_str(), spelling);
            assert_eq!(id.origin(), Some(origin));
        }
    }
}
