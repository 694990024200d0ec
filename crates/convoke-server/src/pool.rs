//! The workers. One holds a run only while it can move, so a run that waits takes no worker and no memory.

mod queue;

pub(crate) use queue::{Load, Place};

use crate::problem::{Problem, Result};
use crate::service::{Generation, Service, lock};
use convoke_core::RunId;
use convoke_runtime::{Error, Rest, Ticket};
use queue::Queue;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const SWEEP: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Pool {
    queue: Mutex<Queue>,
    /// Runs that could not be carried on: since when, and how long they are left alone.
    paused: Mutex<HashMap<RunId, (Instant, Duration)>>,
    freed: Notify,
    /// For a scheduler outside.
    pub(crate) news: Arc<Notify>,
}

/// A worker, or a place in the queue. Dropping it passes that on.
pub(crate) struct Seat {
    service: Service,
    caller: String,
    pub(crate) place: Place,
}

impl Pool {
    pub(crate) fn load(&self) -> Load {
        lock(&self.queue).load
    }

    pub(crate) async fn idle(&self) {
        loop {
            let freed = self.freed.notified();
            if self.load().working == 0 {
                return;
            }
            freed.await;
        }
    }
}

impl Service {
    pub(crate) fn admit(&self, caller: &str) -> Result<Seat> {
        let (workers, size) =
            (if self.is_alone() { self.workers() } else { 0 }, self.current().settings().queue_size);
        let mut queue = lock(&self.pool.queue);
        if self.draining.is_cancelled() {
            return Err(Problem::stopping());
        }
        let place = queue.admit(caller, workers, size).ok_or_else(|| {
            Problem::busy(format!("the queue is full, with {size} runs. Nothing was started"), 1)
        })?;
        Ok(Seat { service: self.clone(), caller: caller.into(), place })
    }

    /// A worker for a run that a scheduler outside has sent, which counts the slots itself. `None` once it drains.
    pub(crate) fn seat(&self) -> Option<Seat> {
        let mut queue = lock(&self.pool.queue);
        (!self.draining.is_cancelled()).then(|| {
            queue.occupy("");
            Seat { service: self.clone(), caller: String::new(), place: Place::Worker }
        })
    }

    fn enqueue(&self, run: RunId, caller: &str) {
        if self.is_alone() {
            return lock(&self.pool.queue).push(run, caller);
        }
        lock(&self.pool.queue).add_stored(caller, 1);
        self.pool.news.notify_one();
    }

    /// Has a worker look at the run. If one has it already, that one reads the news itself.
    pub(crate) fn wake(&self, run: &RunId, caller: &str) {
        self.enqueue(run.clone(), caller);
        self.watchers.moved(run);
        self.dispatch();
    }

    fn dispatch(&self) {
        let (current, workers) = (self.current(), self.workers());
        let next = || {
            let mut queue = lock(&self.pool.queue);
            if self.draining.is_cancelled() { None } else { queue.pop(workers) }
        };
        while let Some((run, caller)) = next() {
            Seat { service: self.clone(), caller, place: Place::Worker }.work(current.clone(), run.into());
        }
    }
}

impl Seat {
    /// Has the run worked on: at once if this is a worker, and else in its turn.
    pub(crate) fn work(self, generation: Arc<Generation>, ticket: Ticket) {
        match self.place {
            Place::Queue => self.service.enqueue(ticket.run, &self.caller),
            Place::Worker => drop(tokio::spawn(self.carry_on(generation, ticket))),
        }
    }

    pub(crate) async fn carry_on(
        self,
        generation: Arc<Generation>,
        ticket: Ticket,
    ) -> std::result::Result<Rest, Error> {
        let (run, service) = (ticket.run.clone(), &self.service);
        let rest = generation.runtime.carry_on(ticket).await;
        let earlier = lock(&service.pool.paused).remove(&run);
        match &rest {
            Ok(_) => service.pool.news.notify_one(),
            Err(error @ Error::Store(convoke_store::Error::LeaseLost(_))) => {
                tracing::warn!(%run, error = error.to_string(), "a run was lost to another process")
            }
            Err(error) => {
                let pause = earlier.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(2 * pause));
                tracing::error!(
                    %run, error = error.to_string(), retry_in = ?pause,
                    "a run could not be carried on"
                );
                lock(&service.pool.paused).insert(run.clone(), (Instant::now(), pause));
                if earlier.is_none() {
                    let warning = format!("the run cannot be carried on, and will be tried again: {error}");
                    drop(service.store.warn(&run, warning).await);
                }
            }
        }
        service.watchers.moved(&run);
        rest
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.service.pool.queue).leave(&self.caller, self.place);
        self.service.pool.freed.notify_waiters();
        self.service.dispatch();
    }
}

/// Finds the runs that nobody has told us of: left by a crash, moved by another process or another run, or timed.
pub(crate) async fn sweep(service: Service, is_ours: impl Fn(&RunId) -> bool) {
    let mut has_failed = false;
    loop {
        let began = Instant::now();
        lock(&service.pool.paused).retain(|_, (since, _)| since.elapsed() < 10 * LONGEST_PAUSE);
        let swept = match service.is_alone() {
            true => service.store.due().await.map(|due| {
                let (paused, mut queue) = (lock(&service.pool.paused), lock(&service.pool.queue));
                let is_ready = |run: &RunId| {
                    is_ours(run) && paused.get(run).is_none_or(|(since, pause)| since.elapsed() >= *pause)
                };
                due.into_iter()
                    .filter(|(run, _)| is_ready(run))
                    .for_each(|(run, caller)| queue.push(run, &caller));
            }),
            false => service.store.backlog().await.map(|backlog| lock(&service.pool.queue).recount(backlog)),
        };
        match (std::mem::replace(&mut has_failed, swept.is_err()), swept) {
            (false, Err(error)) => tracing::error!(error = error.to_string(), "the store failed"),
            (true, Ok(())) => tracing::info!("the store answers again"),
            _ => {}
        }
        service.dispatch();
        service.current().limiter.retain_recent();
        // A long queue makes this slow, and then there is no hurry.
        tokio::time::sleep(SWEEP.max(20 * began.elapsed()).min(20 * SWEEP)).await;
    }
}
