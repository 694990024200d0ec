//! One reader's view of a run's live text, from this process and from others.

use super::replies::OpenReplies;
use crate::service::Service;
use convoke_core::RunId;
use convoke_runtime::LiveText;
use convoke_store::{TextCursor, TextRow};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// How long the last change to a reply may lag behind the end of its run.
const CLOSE_WAIT: Duration = Duration::from_millis(500);
const CLOSE_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Reads a run's live text. The run's subscription wakes whenever there may be more.
pub(crate) struct TextFollower {
    service: Service,
    run: RunId,
    /// Identifies this follower's queue in the hub.
    number: u64,
    joined_at: Instant,
    /// `None` until the store has been read once.
    cursor: Option<TextCursor>,
    /// The replies that the reader has seen start, and has not seen close.
    open: OpenReplies,
}

impl Service {
    /// Follows the replies that are open now, and all later ones. The caller must be allowed to read the run.
    pub(crate) fn follow_text(&self, run: &RunId) -> TextFollower {
        TextFollower {
            service: self.clone(),
            run: run.clone(),
            number: self.text_hub.join(run),
            joined_at: Instant::now(),
            cursor: None,
            open: OpenReplies::default(),
        }
    }
}

impl TextFollower {
    /// Returns what is new since the last call, beginning with the open replies so far. It never waits for new
    /// text, and dropping the future loses nothing.
    pub(crate) async fn take(&mut self) -> Vec<LiveText> {
        let remote = self.read_store().await;
        let local = self.service.text_hub.take(&self.run, self.number);
        merge(remote, local).into_iter().flat_map(|text| self.open.apply(text)).collect()
    }

    /// Returns the rest of the text of a run that has ended, and leaves no reply open. A reply whose worker has
    /// crashed is withdrawn.
    pub(crate) async fn take_last(&mut self) -> Vec<LiveText> {
        let started = Instant::now();
        let mut changes = self.take().await;
        while !self.open.is_empty() && started.elapsed() < CLOSE_WAIT {
            tokio::time::sleep(CLOSE_POLL_INTERVAL).await;
            changes.extend(self.take().await);
        }
        changes.extend(self.open.withdraw_all());
        changes
    }

    /// Returns the new changes of other processes, each with its age. If the store fails, a later call gets them.
    async fn read_store(&mut self) -> Vec<(Duration, LiveText)> {
        let hub = &self.service.text_hub;
        // One process drives a run at a time, so a reply that grows here need not cost a query for each piece.
        if !hub.is_relayed || (self.cursor.is_some() && hub.is_in_mid_reply(&self.run, self.number)) {
            return Vec::new();
        }
        let read = self.service.store.live_text_after(&self.run, self.cursor.unwrap_or_default()).await;
        let (rows, cursor) = match read {
            Ok(found) => found,
            Err(error) => {
                tracing::debug!(%error, "live text could not be read");
                return Vec::new();
            }
        };
        let is_first_read = self.cursor.replace(cursor).is_none();
        let since_joining = self.joined_at.elapsed();
        let earlier_count =
            if is_first_read { rows.iter().take_while(|row| row.age > since_joining).count() } else { 0 };
        let (earlier, later) = rows.split_at(earlier_count);
        let still_open =
            replay_open_replies(earlier, &hub.origin).into_iter().map(|text| (Duration::MAX, text));
        let later = later.iter().filter(|row| row.origin != hub.origin);
        still_open.chain(later.filter_map(|row| Some((row.age, decode(row)?)))).collect()
    }
}

impl Drop for TextFollower {
    fn drop(&mut self) {
        self.service.text_hub.leave(&self.run, self.number);
    }
}

/// Returns the replies of other processes that these rows leave open. This process's rows count too, since they
/// may have replaced such a reply.
fn replay_open_replies(rows: &[TextRow], own_origin: &str) -> Vec<LiveText> {
    let mut open = OpenReplies::default();
    let mut own_replies = HashSet::new();
    for row in rows {
        let Some(text) = decode(row) else { continue };
        if row.origin == own_origin {
            own_replies.insert(text.reply.clone());
        }
        open.apply(text);
    }
    open.replay().into_iter().filter(|text| !own_replies.contains(&text.reply)).collect()
}

/// Returns `None` for a change that only a newer version of Convoke knows.
fn decode(row: &TextRow) -> Option<LiveText> {
    serde_json::from_str(&row.body).ok()
}

/// Puts the changes of a run that has moved between machines in order, oldest first.
fn merge(remote: Vec<(Duration, LiveText)>, local: Vec<(Instant, LiveText)>) -> Vec<LiveText> {
    let mut merged = Vec::new();
    let mut remote = remote.into_iter().peekable();
    for (queued_at, text) in local {
        while let Some((_, older)) = remote.next_if(|(age, _)| *age >= queued_at.elapsed()) {
            merged.push(older);
        }
        merged.push(text);
    }
    merged.extend(remote.map(|(_, text)| text));
    merged
}
