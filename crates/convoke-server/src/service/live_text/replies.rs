//! The replies of a run that are still being written, and a queue of changes to them.

use convoke_core::TaskId;
use convoke_runtime::{LiveText, TextChange};
use std::time::Instant;

/// The replies that have started and have neither ended nor been withdrawn, oldest first. A task has at most one.
#[derive(Default)]
pub(super) struct OpenReplies {
    replies: Vec<OpenReply>,
}

struct OpenReply {
    task: TaskId,
    id: String,
    text: String,
}

impl OpenReply {
    fn change(&self, change: TextChange) -> LiveText {
        LiveText { task: self.task.clone(), reply: self.id.clone(), change }
    }
}

impl OpenReplies {
    pub(super) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    /// Applies a change, and returns what readers must be told. A start first withdraws the task's earlier
    /// reply, whose worker may have crashed. A change to a reply that is not open is dropped.
    pub(super) fn apply(&mut self, text: LiveText) -> Vec<LiveText> {
        let mut changes = Vec::new();
        let position = self.replies.iter().position(|open| open.id == text.reply);
        match (&text.change, position) {
            (TextChange::Started, None) => {
                if let Some(stale) = self.replies.iter().position(|open| open.task == text.task) {
                    changes.push(self.replies.remove(stale).change(TextChange::Withdrawn));
                }
                self.replies.push(OpenReply {
                    task: text.task.clone(),
                    id: text.reply.clone(),
                    text: String::new(),
                });
            }
            (TextChange::Grew(piece), Some(position)) => self.replies[position].text.push_str(piece),
            (TextChange::Ended | TextChange::Withdrawn, Some(position)) => {
                self.replies.remove(position);
            }
            (TextChange::Started, Some(_)) | (_, None) => return changes,
        }
        changes.push(text);
        changes
    }

    /// Returns the changes that bring a new reader up to date.
    pub(super) fn replay(&self) -> Vec<LiveText> {
        let mut changes = Vec::new();
        for open in &self.replies {
            changes.push(open.change(TextChange::Started));
            if !open.text.is_empty() {
                changes.push(open.change(TextChange::Grew(open.text.clone())));
            }
        }
        changes
    }

    pub(super) fn withdraw_all(&mut self) -> Vec<LiveText> {
        self.replies.drain(..).map(|open| open.change(TextChange::Withdrawn)).collect()
    }
}

/// Changes that wait for one reader, each with the time when it was queued. A reply's pieces are merged, so the
/// queue holds at most three entries for each reply, however slow the reader is.
#[derive(Default)]
pub(super) struct ChangeQueue {
    changes: Vec<(Instant, LiveText)>,
}

impl ChangeQueue {
    pub(super) fn push(&mut self, text: &LiveText) {
        if let TextChange::Grew(piece) = &text.change
            && let Some((_, latest)) = self.changes.iter_mut().rfind(|(_, queued)| queued.reply == text.reply)
            && let TextChange::Grew(earlier) = &mut latest.change
        {
            earlier.push_str(piece);
            return;
        }
        self.changes.push((Instant::now(), text.clone()));
    }

    pub(super) fn has_only_pieces(&self) -> bool {
        self.changes.iter().all(|(_, text)| matches!(text.change, TextChange::Grew(_)))
    }

    pub(super) fn take(&mut self) -> Vec<(Instant, LiveText)> {
        std::mem::take(&mut self.changes)
    }
}
