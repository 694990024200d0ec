//! The states that a task or a run can be in.

use crate::data::error::message_error;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// Where a task stands. A run's state is derived from the states of its tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Pending,
    Planning,
    Running,
    WaitingSubagent,
    WaitingEvent,
    Reviewing,
    InputRequired,
    Completed,
    Failed,
    Canceled,
    Skipped,
}

impl State {
    pub const ALL: [State; 11] = [
        State::Pending,
        State::Planning,
        State::Running,
        State::WaitingSubagent,
        State::WaitingEvent,
        State::Reviewing,
        State::InputRequired,
        State::Completed,
        State::Failed,
        State::Canceled,
        State::Skipped,
    ];

    /// Whether the task has ended.
    pub fn is_final(self) -> bool {
        matches!(self, State::Completed | State::Failed | State::Canceled | State::Skipped)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            State::Pending => "pending",
            State::Planning => "planning",
            State::Running => "running",
            State::WaitingSubagent => "waiting_subagent",
            State::WaitingEvent => "waiting_event",
            State::Reviewing => "reviewing",
            State::InputRequired => "input_required",
            State::Completed => "completed",
            State::Failed => "failed",
            State::Canceled => "canceled",
            State::Skipped => "skipped",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

message_error! {
    /// Text that is not the name of a [`State`].
    pub struct UnknownStateError;
}

impl FromStr for State {
    type Err = UnknownStateError;

    fn from_str(name: &str) -> Result<State, UnknownStateError> {
        let name = name.trim().to_lowercase();
        State::deserialize(StrDeserializer::<Error>::new(&name))
            .map_err(|error| UnknownStateError::new(error.to_string().replace("variant", "state")))
    }
}
