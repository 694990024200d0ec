//! The worker pool, which limits how many runs are active at once. A run releases its worker while it waits,
//! and then takes no memory either.

mod queue;

pub(crate) use queue::{Load, Slot};

use crate::error::ApiError;
use crate::service::{LoadedCluster, Service, lock};
use convoke_core::RunId;
use convoke_runtime::{DriveOutcome, Error, SubmittedRun};
use queue::{Queue, QueuedRun};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// The runs that are active or queued in this process.
#[derive(Default)]
pub(crate) struct Pool {
    queue: Mutex<Queue>,
    /// The runs that failed to resume.
    backoffs: Mutex<HashMap<RunId, Backoff>>,
    slot_freed: Notify,
    /// Tells an external scheduler that a run may have become due.
    pub(crate) scheduler_wakeup: Arc<Notify>,
}

/// When a run last failed to resume, and how long to wait before the retry.
#[derive(Clone, Copy)]
struct Backoff {
    failed_at: Instant,
    delay: Duration,
}

/// Holds a worker or a slot in the queue for one run. Dropping it frees that for the next run.
pub(crate) struct Reservation {
    service: Service,
    caller: String,
    pub(crate) slot: Slot,
}

impl Pool {
    pub(crate) fn load(&self) -> Load {
        lock(&self.queue).load
    }

    pub(crate) async fn wait_until_idle(&self) {
        loop {
            let freed = self.slot_freed.notified();
            if self.load().working == 0 {
                return;
            }
            freed.await;
        }
    }

    /// Queues the accepted runs, each under its caller, except those whose backoff has not passed.
    fn enqueue_due(&self, due: Vec<(RunId, String)>, accepts: impl Fn(&RunId) -> bool) {
        let backoffs = lock(&self.backoffs);
        let mut queue = lock(&self.queue);
        for (run, caller) in due {
            let is_ready = |backoff: &Backoff| backoff.failed_at.elapsed() >= backoff.delay;
            if accepts(&run) && backoffs.get(&run).is_none_or(is_ready) {
                queue.push(run, &caller);
            }
        }
    }
}

impl Service {
    /// Reserves room for one more run of `caller`. It fails if the queue is full or the server is shutting
    /// down.
    pub(crate) fn admit(&self, caller: &str) -> Result<Reservation, ApiError> {
        let workers = if self.schedules_own_runs() { self.worker_count() } else { 0 };
        let size = self.current().settings().queue_size;
        let mut queue = lock(&self.pool.queue);
        if self.draining.is_cancelled() {
            return Err(ApiError::stopping());
        }
        let slot = queue.admit(caller, workers, size).ok_or_else(|| {
            ApiError::busy(format!("the queue is full, with {size} runs. Nothing was started"), 1)
        })?;
        Ok(Reservation { service: self.clone(), caller: caller.into(), slot })
    }

    /// Reserves a worker for a run from an external scheduler, which enforces the limit on workers itself.
    /// Returns `None` during shutdown.
    pub(crate) fn reserve_worker(&self) -> Option<Reservation> {
        let mut queue = lock(&self.pool.queue);
        if self.draining.is_cancelled() {
            return None;
        }
        queue.take_worker("");
        Some(Reservation { service: self.clone(), caller: String::new(), slot: Slot::Worker })
    }

    fn enqueue(&self, run: RunId, caller: &str) {
        if self.schedules_own_runs() {
            lock(&self.pool.queue).push(run, caller);
        } else {
            lock(&self.pool.queue).add_stored(caller, 1);
            self.pool.scheduler_wakeup.notify_one();
        }
    }

    /// Queues a run that has new external events. If a worker has the run already, that worker reads them
    /// itself.
    pub(crate) fn wake_run(&self, run: &RunId, caller: &str) {
        self.enqueue(run.clone(), caller);
        self.subscriptions.notify_changed(run);
        self.dispatch();
    }

    /// Starts queued runs for as long as there are free workers.
    fn dispatch(&self) {
        let current = self.current();
        let workers = self.worker_count();
        let next = || {
            let mut queue = lock(&self.pool.queue);
            if self.draining.is_cancelled() { None } else { queue.pop(workers) }
        };
        while let Some(QueuedRun { run, caller }) = next() {
            let reservation = Reservation { service: self.clone(), caller, slot: Slot::Worker };
            reservation.schedule(current.clone(), run.into());
        }
    }
}

impl Reservation {
    /// Starts the run now if this holds a worker, and queues it otherwise.
    pub(crate) fn schedule(self, loaded: Arc<LoadedCluster>, submitted: SubmittedRun) {
        match self.slot {
            Slot::Queue => self.service.enqueue(submitted.run, &self.caller),
            Slot::Worker => {
                // `resume` logs its own errors.
                tokio::spawn(self.resume(loaded, submitted));
            }
        }
    }

    /// Works on the run until it ends or must wait. After an error, the run is retried with exponential
    /// backoff.
    pub(crate) async fn resume(
        self,
        loaded: Arc<LoadedCluster>,
        submitted: SubmittedRun,
    ) -> Result<DriveOutcome, Error> {
        let run = submitted.run.clone();
        let service = &self.service;
        let outcome = loaded.runtime.resume(submitted).await;
        let previous = lock(&service.pool.backoffs).remove(&run);
        match &outcome {
            Ok(_) => service.pool.scheduler_wakeup.notify_one(),
            Err(error @ Error::Store(convoke_store::Error::LeaseLost(_))) => {
                tracing::warn!(%run, error = error.to_string(), "a run was lost to another process")
            }
            Err(error) => {
                let delay = previous.map_or(FIRST_BACKOFF, |backoff| MAX_BACKOFF.min(2 * backoff.delay));
                tracing::error!(
                    %run, error = error.to_string(), retry_in = ?delay,
                    "a run could not be resumed"
                );
                lock(&service.pool.backoffs)
                    .insert(run.clone(), Backoff { failed_at: Instant::now(), delay });
                if previous.is_none() {
                    let warning = format!("the run cannot be resumed, and will be tried again: {error}");
                    if let Err(error) = service.store.warn(&run, warning).await {
                        // The store is often what failed, and that is logged above.
                        tracing::debug!(%run, error = error.to_string(), "a warning could not be stored");
                    }
                }
            }
        }
        service.subscriptions.notify_changed(&run);
        outcome
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.service.pool.queue).release(&self.caller, self.slot);
        self.service.pool.slot_freed.notify_waiters();
        self.service.dispatch();
    }
}

/// Polls the store for due runs that this process was not told about: those left by a crash, those woken by
/// another process or run, and those whose timer has expired. It queues the ones that `accepts` returns true
/// for.
pub(crate) async fn poll_due_runs(service: Service, accepts: impl Fn(&RunId) -> bool) {
    let mut was_failing = false;
    loop {
        let started = Instant::now();
        lock(&service.pool.backoffs).retain(|_, backoff| backoff.failed_at.elapsed() < 10 * MAX_BACKOFF);
        let polled = if service.schedules_own_runs() {
            service.store.due_runs().await.map(|due| service.pool.enqueue_due(due, &accepts))
        } else {
            service.store.backlog().await.map(|backlog| lock(&service.pool.queue).set_stored(backlog))
        };
        match &polled {
            Err(error) if !was_failing => tracing::error!(error = error.to_string(), "the store failed"),
            Ok(()) if was_failing => tracing::info!("the store answers again"),
            _ => {}
        }
        was_failing = polled.is_err();
        service.dispatch();
        service.current().rate_limiter.retain_recent();
        // A long queue makes the poll slow, and also makes the next one less urgent.
        tokio::time::sleep(POLL_INTERVAL.max(20 * started.elapsed()).min(20 * POLL_INTERVAL)).await;
    }
}
