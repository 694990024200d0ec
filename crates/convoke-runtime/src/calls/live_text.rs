//! Turns the text that a model streams into replies that start, grow, and then end or are withdrawn. This is the
//! one place where live text is masked.

use crate::{Notice, Runtime};
use convoke_core::data::citations::Numbering;
use convoke_core::prompt::Reply;
use convoke_core::{RunId, TaskId};
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// One change to a reply that a task's model is writing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveText {
    pub task: TaskId,
    /// The reply's id. A request that is sent again gives a reply with a new id.
    pub reply: String,
    pub change: TextChange,
}

/// What happened to a reply. It starts, grows one or more times, and then either ends or is withdrawn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextChange {
    Started,
    /// The next piece of the text, with secrets masked.
    Grew(String),
    /// The text so far is void, and a reader should take it off the screen.
    Withdrawn,
    /// The text is complete. It may not be in the journal yet.
    Ended,
}

/// Reports the text of one model call to the observer. Dropping it withdraws a reply that is still open, which
/// covers a call that fails, times out or is aborted.
pub(crate) struct ReplyStream<'a> {
    runtime: &'a Runtime,
    run: &'a RunId,
    task: &'a TaskId,
    numbers_citations: bool,
    attempt: Mutex<Attempt>,
}

/// What has been streamed since the request was last sent.
#[derive(Default)]
struct Attempt {
    /// The reply's id, once some of its text has been reported.
    reply: Option<String>,
    /// All the text, unmasked.
    received: String,
    /// The end of the text, which is held back while it could be the start of a secret.
    held: String,
    citations: Numbering,
}

impl<'a> ReplyStream<'a> {
    pub(crate) fn new(
        runtime: &'a Runtime,
        run: &'a RunId,
        task: &'a TaskId,
        numbers_citations: bool,
    ) -> Self {
        ReplyStream { runtime, run, task, numbers_citations, attempt: Mutex::default() }
    }

    pub(crate) fn push(&self, piece: &str) {
        let mut attempt = self.attempt();
        attempt.received += piece;
        let masked = self.runtime.cluster().secrets.mask_stream_chunk(&mut attempt.held, piece);
        self.grow(&mut attempt, masked);
    }

    /// Discards the text so far. Any later text starts a new reply.
    pub(crate) fn withdraw(&self) {
        let attempt = std::mem::take(&mut *self.attempt());
        if let Some(reply) = attempt.reply {
            self.report(&reply, TextChange::Withdrawn);
        }
    }

    /// Ends the stream with the reply that the model gave, so that readers are left with that reply's text.
    pub(crate) fn finish(&self, reply: &Reply) {
        // The model is asked again after a flawed reply, such as one that was cut off.
        if reply.flaw.is_some() {
            self.withdraw();
            return;
        }
        // Only the whole reply shows that its start was thinking, if the server left out the opening tag. And
        // some replies are not streamed at all.
        let was_streamed = differ_only_in_spacing(&self.attempt().received, &reply.text);
        if !was_streamed {
            self.withdraw();
            self.push(&reply.text);
        }
        let mut attempt = std::mem::take(&mut *self.attempt());
        let rest = self.runtime.mask(std::mem::take(&mut attempt.held));
        self.grow(&mut attempt, rest);
        let unfinished_citation = attempt.citations.finish();
        self.show(&mut attempt, unfinished_citation);
        if let Some(reply) = attempt.reply {
            self.report(&reply, TextChange::Ended);
        }
    }

    fn grow(&self, attempt: &mut Attempt, masked: String) {
        let text = if self.numbers_citations { attempt.citations.push(&masked) } else { masked };
        self.show(attempt, text);
    }

    fn show(&self, attempt: &mut Attempt, masked: String) {
        if masked.is_empty() {
            return;
        }
        let reply = attempt.reply.get_or_insert_with(|| {
            let reply = format!("{:016x}", u64::from_be_bytes(convoke_store::random_bytes()));
            self.report(&reply, TextChange::Started);
            reply
        });
        self.report(reply, TextChange::Grew(masked));
    }

    fn report(&self, reply: &str, change: TextChange) {
        let text = LiveText { task: self.task.clone(), reply: reply.to_owned(), change };
        self.runtime.notify(Notice::Text(self.run, &text));
    }

    fn attempt(&self) -> MutexGuard<'_, Attempt> {
        self.attempt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for ReplyStream<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// A provider's blocks of text are joined and trimmed at the end, which is no reason to withdraw them.
fn differ_only_in_spacing(a: &str, b: &str) -> bool {
    let is_visible = |character: &char| !character.is_whitespace();
    a.chars().filter(is_visible).eq(b.chars().filter(is_visible))
}
