//! A run's place in its thread: the messages that it is sent while it works, and the turns that came before it.

use super::assignment::Today;
use crate::data::file::Attachment;
use crate::data::id::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// A message to a run that has already begun.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    pub input: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The name of the person or token that sent it.
    pub by: String,
    /// The id of the A2A message that it came in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The day on which it was sent, in case it begins the next turn.
    pub today: Today,
}

/// The thread as it stood when a run began. The journal holds only references to the earlier turns, so that a long
/// thread is not stored again with each turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The number of this run's own turn, counted from 1.
    pub turn: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<ThreadSummary>,
    /// Each run after the summary, oldest first, with the length that its journal had.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<(RunId, i64)>,
    /// The turns of those runs, which the store fills in for whoever resumes or replays the run.
    #[serde(skip)]
    pub turns: Arc<Vec<PastTurn>>,
}

/// Notes that stand for the start of a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadSummary {
    /// The number of the last turn that they cover.
    pub through: u64,
    pub notes: String,
}

/// An earlier turn, as later turns are shown it. The store keeps it in this form.
///
/// Each run in flight holds up to a hundred of these, so their lists have no spare capacity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PastTurn {
    pub number: u64,
    pub messages: Box<[PastMessage]>,
    /// One line for each of its tool calls and artifacts, with the handle that reads it.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub work: Box<[String]>,
    /// A provider refused a request of this turn. Its images may be why, so they are not sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_refused: bool,
    /// The passages that it cited, which a later turn may cite again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Arc<crate::data::citations::Passage>>,
}

/// What one side said in an earlier turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastMessage {
    pub speaker: Speaker,
    pub text: String,
    /// The handle that reads the whole text.
    pub handle: String,
    /// Whether `text`, or an attachment's, is only a preview.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_preview: bool,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub attachments: Box<[Attachment]>,
}

/// A side of the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    User,
    Assistant,
}

/// A handle that names something of an earlier turn.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadHandle {
    pub turn: u64,
    pub part: TurnPart,
}

/// What a [`ThreadHandle`] reads.
#[derive(Clone, Debug, PartialEq)]
pub enum TurnPart {
    /// `turn.N`: every message, and the list of its work.
    Whole,
    /// `request.N`
    Request,
    /// `answer.N`
    Answer,
    /// `turn.N/result.K`, counted from 1 over all the run's tasks.
    Result(usize),
    /// `turn.N/file.K`: an attachment, counted from 1.
    File(usize),
    /// `turn.N/artifact.K`, counted from 1.
    Artifact(usize),
}

impl ThreadHandle {
    pub fn parse(handle: &str) -> Option<ThreadHandle> {
        let (turn, inner) = handle.split_once('/').unwrap_or((handle, ""));
        let (kind, turn) = turn.split_once('.')?;
        let part = match (kind, inner.split_once('.')) {
            ("turn", Some(("result", position))) => TurnPart::Result(position.parse().ok()?),
            ("turn", Some(("file", position))) => TurnPart::File(position.parse().ok()?),
            ("turn", Some(("artifact", position))) => TurnPart::Artifact(position.parse().ok()?),
            _ if !inner.is_empty() => return None,
            ("turn", _) => TurnPart::Whole,
            ("request", _) => TurnPart::Request,
            ("answer", _) => TurnPart::Answer,
            _ => return None,
        };
        Some(ThreadHandle { turn: turn.parse().ok()?, part })
    }
}

impl std::fmt::Display for ThreadHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let turn = self.turn;
        match self.part {
            TurnPart::Whole => write!(f, "turn.{turn}"),
            TurnPart::Request => write!(f, "request.{turn}"),
            TurnPart::Answer => write!(f, "answer.{turn}"),
            TurnPart::Result(position) => write!(f, "turn.{turn}/result.{position}"),
            TurnPart::File(position) => write!(f, "turn.{turn}/file.{position}"),
            TurnPart::Artifact(position) => write!(f, "turn.{turn}/artifact.{position}"),
        }
    }
}
