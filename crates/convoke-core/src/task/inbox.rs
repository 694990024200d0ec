//! The part of a task's state that tracks what it has asked people.

use crate::data::id::CallId;
use crate::data::time::Time;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use std::sync::Arc;

/// One request to a person, and the decision once there is one.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct InboxItem {
    pub(crate) request: Option<Arc<InboxRequest>>,
    pub(crate) expires: Option<Time>,
    /// The attempt that opened it.
    pub(super) attempt: u32,
    pub(crate) resolution: Option<Resolution>,
    pub(crate) was_withdrawn: bool,
}

/// The decision on an inbox item, and who made it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resolution {
    pub(crate) decision: InboxDecision,
    pub(crate) by: String,
}

impl InboxItem {
    /// Whether a message took it back. The store does that as the message arrives, and the task as it notices it.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.was_withdrawn || self.decision() == Some(&InboxDecision::Withdrawn)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.resolution.is_none() && !self.was_withdrawn
    }

    pub(crate) fn decision(&self) -> Option<&InboxDecision> {
        self.resolution.as_ref().map(|resolution| &resolution.decision)
    }

    /// Whether a person approved the call `id` with other arguments than it had.
    pub(super) fn changed_arguments_of(&self, id: &CallId) -> bool {
        match (self.request.as_deref(), self.decision()) {
            (
                Some(InboxRequest::Call { call, args, .. } | InboxRequest::Uncertain { call, args, .. }),
                Some(InboxDecision::Approved { args: Some(edited), .. }),
            ) => call == id && edited != args,
            _ => false,
        }
    }

    /// What the model is told of the note that a person wrote when approving the call `id`.
    pub(super) fn note_on(&self, id: &CallId) -> Option<String> {
        match self.request.as_deref()? {
            InboxRequest::Call { call, .. } | InboxRequest::Uncertain { call, .. } if call == id => {
                self.resolution.as_ref()?.approval_note()
            }
            _ => None,
        }
    }

    /// Whether it was opened before this attempt and has expired.
    pub(crate) fn expired_before(&self, attempt: u32) -> bool {
        self.attempt < attempt && matches!(self.decision(), Some(InboxDecision::Expired))
    }
}

impl Resolution {
    /// What the model is told of the note that came with an approval.
    pub(crate) fn approval_note(&self) -> Option<String> {
        let InboxDecision::Approved { note: Some(note), .. } = &self.decision else { return None };
        Some(format!("[{} approved this, and wrote: {note}]", self.by))
    }

    /// The message for a rejection of `what`, or for the lack of any decision on it.
    pub(crate) fn refusal_message(&self, what: &str) -> String {
        let by = &self.by;
        match &self.decision {
            InboxDecision::Rejected { reason: Some(reason) } => format!("{by} rejected {what}: {reason}"),
            InboxDecision::Expired | InboxDecision::Withdrawn => format!("nobody decided on {what} in time"),
            _ => format!("{by} rejected {what}"),
        }
    }
}
