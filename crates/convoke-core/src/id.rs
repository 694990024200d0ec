//! Identifiers. All but a run's are derived from their place in the run, so deciding twice gives the same ids.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::{fmt, sync::Arc};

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
    /// One request and everything done for it.
    RunId
}
id! {
    /// A task's path within its run, such as `main/stock[2]`.
    TaskId
}
id! {
    /// A tool call within its task. A model's calls are `TURN.INDEX`.
    CallId
}
id! {
    /// Something in the inbox.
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

    /// The step that it is a task of, and its position if it is an item.
    pub fn step(&self) -> (&str, Option<usize>) {
        let name = self.0.rsplit('/').next().unwrap_or_default();
        let position = name.split_once('[').and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
        (name.split(['[', '~']).next().unwrap_or_default(), position)
    }

    /// The nearest ancestor of both, and its two children that lead to them. `None` if one lies within the other.
    pub fn fork(&self, other: &TaskId) -> Option<(TaskId, TaskId, TaskId)> {
        let shared = self.lineage().find(|id| other.lineage().any(|theirs| theirs == *id))?;
        let parent = TaskId::new(shared);
        let (ours, theirs) = (parent.child_towards(self)?, parent.child_towards(other)?);
        Some((parent, ours, theirs))
    }

    /// Its child that is `descendant` or lies above it.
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

impl CallId {
    pub(crate) fn of_tool_step(number: u32) -> Self {
        Self::new(format!("step.{number}"))
    }

    pub(crate) fn is_of_tool_step(&self) -> bool {
        self.0.starts_with("step.")
    }
}

impl ItemId {
    pub(crate) fn derive(run: &RunId, task: &TaskId, key: &str) -> Self {
        Self::new(&digest(format!("{run}\n{task}\n{key}").as_bytes())[..12])
    }
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
