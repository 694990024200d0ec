//! The part of a task's state that tracks a remote agent.

use crate::data::id::CallId;
use crate::journal::remote::{RemotePhase, RemoteTaskHandle};

/// The conversation with a remote agent.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RemoteState {
    /// The remote task, and the latest phase that it reported.
    pub(crate) latest: Option<(RemoteTaskHandle, RemotePhase)>,
    /// How many sends have had their reply.
    pub(crate) sends: u32,
    /// What the agent is to be told next, such as a reviewer's feedback.
    pub(crate) note: Option<String>,
}

impl RemoteState {
    /// The id of the next send, or of the one that has no reply yet.
    pub(crate) fn send_id(&self) -> CallId {
        CallId::of_remote_send(self.sends + 1)
    }

    /// The remote task, if it has not ended.
    pub(crate) fn open_task(&self) -> Option<&RemoteTaskHandle> {
        match &self.latest {
            Some((handle, RemotePhase::Working | RemotePhase::Asking { .. })) => Some(handle),
            _ => None,
        }
    }

    pub(super) fn moved(&mut self, handle: &RemoteTaskHandle, phase: &RemotePhase, is_reply_to_send: bool) {
        self.latest = Some((handle.clone(), phase.clone()));
        if is_reply_to_send {
            self.sends += 1;
            self.note = None;
        }
    }
}
