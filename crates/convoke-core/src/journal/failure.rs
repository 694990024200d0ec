//! Why a task failed, sorted by who must act next.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The stored reason why a task failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// The class of a failure, which decides whether it can be retried automatically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The user must fix a key, an address or the cluster file. No planner can work around it.
    Setup,
    /// The run's or an ancestor's tokens, cost or tasks are spent.
    Budget,
    /// The limit on working time was reached.
    Time,
    /// The agent used all its turns without giving an accepted answer.
    Turns,
    /// The provider kept failing.
    Model,
    /// The prompt does not fit the model's context.
    Context,
    /// The model made the same mistake three times in a row.
    Mistake,
    /// A tool step's call returned an error.
    Tool,
    /// The task's input does not fit its schema.
    Input,
    /// A template or a condition could not be evaluated.
    Template,
    /// The output failed its schema or a check.
    Check,
    /// A reviewer or judge still rejected the work in the last round.
    Rejected,
    /// A person or a rule said no, or nobody said yes in time.
    Refused,
    /// A write's outcome is unknown and nobody settled it in time.
    Uncertain,
    /// The awaited event, or a remote agent's answer, did not come.
    Timeout,
    /// A remote agent failed, or could not be reached.
    Remote,
    /// A remote agent was not called, because the request has already been delegated too often.
    Hops,
    /// Waiting for its lock would never end: the holder waits for a lock that this task's ancestors hold.
    Deadlock,
}

impl FailureKind {
    /// Whether a step's `retries` and `fallback` may follow without asking anyone.
    pub(crate) fn may_retry(self) -> bool {
        use FailureKind::*;
        match self {
            Refused | Uncertain | Hops | Deadlock => false,
            Setup | Budget | Time | Turns | Model | Context | Mistake | Tool | Input | Template | Check
            | Rejected | Timeout | Remote => true,
        }
    }

    /// Makes a failure of this kind.
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into() }
    }
}

impl Failure {
    pub(crate) fn in_step(&self, step: &str) -> Failure {
        self.kind.because(format!("step `{step}` failed: {}", self.message))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
