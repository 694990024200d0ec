//! Wakes the requests that wait on a run. A notification only says when to read the journal or the live
//! text again.

use crate::service::{Service, lock};
use convoke_core::RunId;
use convoke_runtime::Notice;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::broadcast;

/// A subscriber is woken at least this often, since another process may advance the run without telling us.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(1);
/// On PostgreSQL, other processes usually do advance the runs, so one query checks all of them this often.
const POSTGRES_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Why a subscriber is woken.
#[derive(Clone)]
pub(crate) enum RunNotification {
    /// A worker in this process has recorded events, and is still working on the run.
    EventsRecorded,
    /// The run may have ended or begun to wait, or something other than its worker may have changed it.
    /// Live text from another machine is also announced this way.
    Changed,
    /// A worker in this process has more live text, which a `TextFollower` can take.
    Text,
}

/// A channel for each run that some request waits on.
#[derive(Clone, Default)]
pub(crate) struct Subscriptions {
    channels: Arc<Mutex<HashMap<RunId, broadcast::Sender<RunNotification>>>>,
}

/// Receives the notifications of one run.
pub(crate) struct RunSubscription {
    service: Service,
    run: RunId,
    receiver: broadcast::Receiver<RunNotification>,
}

impl Subscriptions {
    pub(crate) fn has_subscriber(&self, run: &RunId) -> bool {
        lock(&self.channels).contains_key(run)
    }

    fn send(&self, run: &RunId, notification: impl FnOnce() -> RunNotification) {
        if let Some(sender) = lock(&self.channels).get(run) {
            // This fails only if nobody is listening.
            sender.send(notification()).ok();
        }
    }

    pub(crate) fn notify_changed(&self, run: &RunId) {
        self.send(run, || RunNotification::Changed);
    }

    /// Forwards what the runtime reports to the run's subscribers.
    pub(crate) fn publish(&self, notice: &Notice) {
        match notice {
            Notice::Recorded(_, [record, ..]) => self.send(&record.run, || RunNotification::EventsRecorded),
            Notice::Text(run, _) => self.send(run, || RunNotification::Text),
            _ => {}
        }
    }
}

impl Service {
    /// Subscribe before reading the run, so that no change in between is missed.
    pub(crate) fn subscribe_to_run(&self, run: &RunId) -> RunSubscription {
        let receiver = lock(&self.subscriptions.channels)
            .entry(run.clone())
            .or_insert_with(|| broadcast::Sender::new(64))
            .subscribe();
        RunSubscription { service: self.clone(), run: run.clone(), receiver }
    }
}

/// On PostgreSQL, notifies the subscribers of runs that other machines advance. On SQLite it returns at once.
pub(crate) async fn poll_subscribed_runs(service: Service) {
    let mut known_versions = HashMap::new();
    while service.store.is_postgres() {
        let started = Instant::now();
        let runs = Vec::from_iter(lock(&service.subscriptions.channels).keys().cloned());
        // If the store fails, `poll_due_runs` logs it.
        let versions = if runs.is_empty() {
            Vec::new()
        } else {
            service.store.change_markers(&runs).await.unwrap_or_default()
        };
        for (run, version) in &versions {
            if known_versions.get(run) != Some(version) {
                service.subscriptions.notify_changed(run);
            }
        }
        known_versions = HashMap::from_iter(versions);
        tokio::time::sleep(POSTGRES_POLL_INTERVAL.max(10 * started.elapsed()).min(FALLBACK_INTERVAL)).await;
    }
}

impl RunSubscription {
    /// Returns `None` once the server closes.
    pub(crate) async fn next(&mut self) -> Option<RunNotification> {
        tokio::select! {
            biased;
            received = self.receiver.recv() => Some(received.unwrap_or(RunNotification::Changed)),
            () = self.service.closed.cancelled() => None,
            () = tokio::time::sleep(FALLBACK_INTERVAL) => Some(RunNotification::Changed),
        }
    }

    /// Waits until the run may have ended or begun to wait. Returns false once the server closes.
    pub(crate) async fn wait_for_state_change(&mut self) -> bool {
        loop {
            match self.next().await {
                Some(RunNotification::Text | RunNotification::EventsRecorded) => {}
                notification => return notification.is_some(),
            }
        }
    }

    /// Waits until the journal may have new events. Returns false once the server closes.
    pub(crate) async fn wait_for_events(&mut self) -> bool {
        loop {
            match self.next().await {
                Some(RunNotification::Text) => {}
                notification => {
                    // The next read of the journal covers the notifications that are still queued.
                    self.receiver = self.receiver.resubscribe();
                    return notification.is_some();
                }
            }
        }
    }
}

impl Drop for RunSubscription {
    fn drop(&mut self) {
        let mut channels = lock(&self.service.subscriptions.channels);
        // The receiver is dropped under the lock, by replacing it. Otherwise two subscriptions that end
        // together would each count the other, and neither would remove the channel.
        (_, self.receiver) = broadcast::channel(1);
        if channels.get(&self.run).is_some_and(|sender| sender.receiver_count() == 0) {
            channels.remove(&self.run);
        }
    }
}
