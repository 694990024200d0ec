//! The part of a root task's state that tracks the messages that people send to its run.

use super::Task;
use super::transcript::Entry;
use crate::journal::thread::UserMessage;
use std::sync::Arc;

/// The messages that a run has been sent, and how far its agent has got with them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Messages {
    pub(crate) received: Vec<Arc<UserMessage>>,
    /// How many the task has noticed. Decisions rest on this and not on `received`, which may be read late.
    pub(crate) noticed: usize,
    /// How many have been shown to the model, or have gone to the thread's next turn.
    pub(crate) taken: usize,
    pub(crate) defers_writes: bool,
}

impl Messages {
    /// Whether the task has noticed a message that its model has not read.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.noticed > self.taken
    }

    pub(super) fn moved(&mut self, count: usize) {
        self.noticed = count;
        self.taken = count;
    }
}

impl Task {
    pub(super) fn messages_read(&mut self, count: usize) {
        let transcript = &mut self.agent.transcript;
        for message in self.messages.received.iter().take(count).skip(self.messages.taken) {
            // An open turn has no calls left by now, so it is a plain reply that was not taken as the answer.
            let follows_answer = transcript.open.is_some();
            transcript.add(Entry::Message { message: message.clone(), follows_answer }, None);
        }
        self.messages.taken = count;
        // A new message is new work, so it has its own allowance of turns.
        transcript.turns_this_attempt = 0;
        transcript.repeated_failure = None;
        self.agent.was_reminded = false;
    }

    /// The messages that the model has been shown.
    pub(crate) fn read_messages(&self) -> impl Iterator<Item = &UserMessage> {
        let entries = if self.messages.taken == 0 { &[][..] } else { &self.agent.transcript.entries[..] };
        entries.iter().filter_map(|entry| match entry {
            Entry::Message { message, .. } => Some(&**message),
            _ => None,
        })
    }
}
