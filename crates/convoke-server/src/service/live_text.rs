//! Passes the text that models are writing to the requests that follow a run, on this machine and on others.
//!
//! The [`TextHub`] receives this process's text from the runtime. On PostgreSQL, `relay` copies that to the store,
//! and a [`TextFollower`] reads both the hub and the rows of other processes.

mod follower;
mod relay;
mod replies;

pub(crate) use follower::TextFollower;
pub(crate) use relay::relay_live_text;

use crate::service::lock;
use convoke_core::RunId;
use convoke_runtime::{LiveText, Notice, TextChange};
use replies::{ChangeQueue, OpenReplies};
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;
use tokio::sync::Notify;

/// The live text of the runs that this process works on.
pub(crate) struct TextHub {
    /// Marks this process's rows in the store, which its own followers skip.
    origin: String,
    /// Whether processes on other machines may follow this one's runs.
    is_relayed: bool,
    state: Mutex<HubState>,
    /// Tells the relay to write now, so that a reply is in the store before the journal entries that follow it.
    reply_closed: Notify,
}

#[derive(Default)]
struct HubState {
    /// Only the runs that have an open reply or a follower.
    runs: HashMap<RunId, RunText>,
    /// The changes that the relay has yet to write.
    unsent: HashMap<RunId, ChangeQueue>,
    next_follower: u64,
}

#[derive(Default)]
struct RunText {
    open: OpenReplies,
    /// What each follower has yet to take, by the follower's number.
    queues: HashMap<u64, ChangeQueue>,
}

impl TextHub {
    pub(crate) fn new(is_relayed: bool) -> TextHub {
        TextHub {
            origin: format!("{:016x}", fastrand::u64(..)),
            is_relayed,
            state: Mutex::default(),
            reply_closed: Notify::new(),
        }
    }

    /// Takes in what the runtime reports. Call this before waking the run's subscribers.
    pub(crate) fn publish(&self, notice: &Notice) {
        let Notice::Text(run, text) = *notice else { return };
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        let run_text = state.runs.entry(run.clone()).or_default();
        for text in run_text.open.apply(text.clone()) {
            for queue in run_text.queues.values_mut() {
                queue.push(&text);
            }
            if self.is_relayed {
                state.unsent.entry(run.clone()).or_default().push(&text);
                if closes_reply(&text) {
                    self.reply_closed.notify_one();
                }
            }
        }
        state.forget_if_idle(run);
    }

    /// Adds a follower whose queue begins with the open replies so far, and returns its number.
    fn join(&self, run: &RunId) -> u64 {
        let mut state = lock(&self.state);
        let follower = state.next_follower;
        state.next_follower += 1;
        let run_text = state.runs.entry(run.clone()).or_default();
        let mut queue = ChangeQueue::default();
        for text in run_text.open.replay() {
            queue.push(&text);
        }
        run_text.queues.insert(follower, queue);
        follower
    }

    fn leave(&self, run: &RunId, follower: u64) {
        let mut state = lock(&self.state);
        if let Some(run_text) = state.runs.get_mut(run) {
            run_text.queues.remove(&follower);
        }
        state.forget_if_idle(run);
    }

    /// Empties a follower's queue. Each change comes with the time when it was queued.
    fn take(&self, run: &RunId, follower: u64) -> Vec<(Instant, LiveText)> {
        let mut state = lock(&self.state);
        let queue = state.runs.get_mut(run).and_then(|run_text| run_text.queues.get_mut(&follower));
        queue.map(ChangeQueue::take).unwrap_or_default()
    }

    /// Whether this process is writing a reply of the run, and none has started or closed since the follower
    /// last took its queue.
    fn is_in_mid_reply(&self, run: &RunId, follower: u64) -> bool {
        let state = lock(&self.state);
        let Some(run_text) = state.runs.get(run) else { return false };
        !run_text.open.is_empty() && run_text.queues.get(&follower).is_some_and(ChangeQueue::has_only_pieces)
    }

    fn take_unsent(&self) -> Vec<(RunId, LiveText)> {
        let unsent = std::mem::take(&mut lock(&self.state).unsent);
        let mut changes = Vec::new();
        for (run, mut queue) in unsent {
            changes.extend(queue.take().into_iter().map(|(_, text)| (run.clone(), text)));
        }
        changes
    }
}

impl HubState {
    fn forget_if_idle(&mut self, run: &RunId) {
        if self.runs.get(run).is_some_and(|run_text| run_text.open.is_empty() && run_text.queues.is_empty()) {
            self.runs.remove(run);
        }
    }
}

fn closes_reply(text: &LiveText) -> bool {
    matches!(text.change, TextChange::Ended | TextChange::Withdrawn)
}

#[cfg(test)]
mod tests {
    use super::*;
    use TextChange::{Ended, Grew, Started, Withdrawn};
    use convoke_core::TaskId;

    fn change(task: &str, reply: &str, change: TextChange) -> LiveText {
        LiveText { task: TaskId::new(task), reply: reply.into(), change }
    }

    fn publish(hub: &TextHub, run: &RunId, changes: &[LiveText]) {
        for text in changes {
            hub.publish(&Notice::Text(run, text));
        }
    }

    fn taken(hub: &TextHub, run: &RunId, follower: u64) -> Vec<LiveText> {
        hub.take(run, follower).into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_slow_follower_gets_all_of_two_interleaved_replies_from_a_short_queue() {
        let hub = TextHub::new(false);
        let run = RunId::new("run");
        let follower = hub.join(&run);
        publish(&hub, &run, &[change("a", "1", Started), change("b", "2", Started)]);
        for _ in 0..1_000 {
            publish(&hub, &run, &[change("a", "1", Grew("甲".into())), change("b", "2", Grew("乙".into()))]);
        }
        publish(&hub, &run, &[change("a", "1", Ended), change("b", "2", Withdrawn)]);
        let expected = [
            change("a", "1", Started),
            change("b", "2", Started),
            change("a", "1", Grew("甲".repeat(1_000))),
            change("b", "2", Grew("乙".repeat(1_000))),
            change("a", "1", Ended),
            change("b", "2", Withdrawn),
        ];
        assert_eq!(taken(&hub, &run, follower), expected);
        hub.leave(&run, follower);
        assert!(lock(&hub.state).runs.is_empty());
    }

    #[test]
    fn a_new_reply_withdraws_the_tasks_stale_one_and_silences_it() {
        let hub = TextHub::new(false);
        let run = RunId::new("run");
        publish(&hub, &run, &[change("a", "1", Started), change("a", "1", Grew("Old".into()))]);
        let follower = hub.join(&run);
        publish(&hub, &run, &[change("a", "2", Started), change("a", "1", Grew("er".into()))]);
        publish(&hub, &run, &[change("a", "1", Withdrawn)]);
        let expected = [
            change("a", "1", Started),
            change("a", "1", Grew("Old".into())),
            change("a", "1", Withdrawn),
            change("a", "2", Started),
        ];
        assert_eq!(taken(&hub, &run, follower), expected);
    }
}
