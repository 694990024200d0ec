//! Waking whoever waits on a run. The journal is the truth: this only says when to read it again.

use crate::service::{Service, lock};
use convoke_core::{RunId, TaskId};
use convoke_runtime::{Notice, Progress};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::broadcast;

/// Another process may move the run, and tells us nothing.
const POLL: Duration = Duration::from_secs(1);
/// On PostgreSQL that is the rule, so one query asks after all the watched runs more often.
const FOLLOW: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) enum Pulse {
    /// Events have been recorded here, by a worker that is still at it.
    Moved,
    /// It may have come to rest, or been moved from outside.
    Changed,
    /// A piece of a model's reply. It is never stored, and a slow reader misses some.
    Text(TaskId, Arc<str>),
}

#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<HashMap<RunId, broadcast::Sender<Pulse>>>>);

pub(crate) struct Watch {
    service: Service,
    run: RunId,
    pulses: broadcast::Receiver<Pulse>,
}

impl Watchers {
    pub(crate) fn has(&self, run: &RunId) -> bool {
        lock(&self.0).contains_key(run)
    }

    fn send(&self, run: &RunId, pulse: impl FnOnce() -> Pulse) {
        if let Some(sender) = lock(&self.0).get(run) {
            drop(sender.send(pulse()));
        }
    }

    pub(crate) fn moved(&self, run: &RunId) {
        self.send(run, || Pulse::Changed);
    }

    pub(crate) fn hear(&self, notice: &Notice) {
        match notice {
            Notice::Recorded(_, [record, ..]) => self.send(&record.run, || Pulse::Moved),
            Notice::Progress(Some((run, task)), Progress::Text(text)) => {
                self.send(run, || Pulse::Text((*task).clone(), text.as_str().into()))
            }
            _ => {}
        }
    }
}

impl Service {
    /// Take it before reading the run, so that nothing is missed in between.
    pub(crate) fn watch(&self, run: &RunId) -> Watch {
        let pulses = lock(&self.watchers.0)
            .entry(run.clone())
            .or_insert_with(|| broadcast::Sender::new(64))
            .subscribe();
        Watch { service: self.clone(), run: run.clone(), pulses }
    }
}

/// Wakes those who wait on runs that other machines move.
pub(crate) async fn follow(service: Service) {
    let mut known = HashMap::new();
    while service.store.is_postgres() {
        let (began, runs) =
            (std::time::Instant::now(), Vec::from_iter(lock(&service.watchers.0).keys().cloned()));
        let marks =
            if runs.is_empty() { Vec::new() } else { service.store.marks(&runs).await.unwrap_or_default() };
        marks
            .iter()
            .filter(|(run, mark)| known.get(run) != Some(mark))
            .for_each(|(run, _)| service.watchers.moved(run));
        known = HashMap::from_iter(marks);
        tokio::time::sleep(FOLLOW.max(10 * began.elapsed()).min(POLL)).await;
    }
}

impl Watch {
    /// `None` once the server closes.
    pub(crate) async fn next(&mut self) -> Option<Pulse> {
        tokio::select! {
            biased;
            pulse = self.pulses.recv() => Some(pulse.unwrap_or(Pulse::Changed)),
            () = self.service.closed.cancelled() => None,
            () = tokio::time::sleep(POLL) => Some(Pulse::Changed),
        }
    }

    /// Like [`Watch::moved`], for one who cares only how the run stands when it comes to rest.
    pub(crate) async fn changed(&mut self) -> bool {
        loop {
            match self.next().await {
                Some(Pulse::Text(..) | Pulse::Moved) => {}
                pulse => return pulse.is_some(),
            }
        }
    }

    /// False once the server closes.
    pub(crate) async fn moved(&mut self) -> bool {
        loop {
            match self.next().await {
                Some(Pulse::Text(..)) => {}
                pulse => {
                    self.pulses = self.pulses.resubscribe();
                    return pulse.is_some();
                }
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = lock(&self.service.watchers.0);
        // The receiver goes under the lock, or two watches that end together would each leave the entry to the other.
        self.pulses = broadcast::channel(1).1;
        if watchers.get(&self.run).is_some_and(|sender| sender.receiver_count() == 0) {
            watchers.remove(&self.run);
        }
    }
}
