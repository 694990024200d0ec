//! Connects the worker pool to an external scheduler, such as Temporal, which picks the worker and the time
//! for each run.

use crate::error::Error;
use crate::service::pool::Reservation;
use crate::service::{LoadedCluster, Service};
use convoke_core::RunId;
use convoke_runtime::{DriveOutcome, SchedulerContext};
use std::sync::Arc;

impl Service {
    /// Records in the store which agents this process works for. It must come before any run is sent here.
    pub(crate) async fn register_worker(&self) -> Result<(), Error> {
        self.current().runtime.register_worker().await.map_err(|error| Error::Setup(error.to_string()))?;
        if let Some(agents) = &self.worker_agents
            && self.worker_count() > 0
        {
            let queues = self.store.queues(agents).await?;
            self.task_queues.get_or_init(|| queues);
        }
        Ok(())
    }

    /// What the external scheduler needs from this process. `None` if there is no such scheduler.
    pub(crate) fn scheduler_link(&self) -> Option<SchedulerContext> {
        self.worker_agents.as_ref()?;
        let service = self.clone();
        let executor = tokio::runtime::Handle::current();
        Some(SchedulerContext {
            store: self.store.clone(),
            queues: self.task_queues.get().cloned().unwrap_or_default(),
            slots: self.worker_count(),
            // The run is spawned on our executor, so it continues even if the scheduler fails. Only the loss
            // of its lease in the store takes it away.
            advance: Arc::new(move |run| {
                let task = executor.spawn(resume_scheduled(service.reserve_worker(), service.current(), run));
                Box::pin(async { task.await.unwrap_or(Ok(DriveOutcome::Stopped)) })
            }),
            wakeup: self.pool.scheduler_wakeup.clone(),
            is_reachable: self.scheduler_is_reachable.clone(),
            draining: self.draining.clone(),
            closed: self.closed.clone(),
        })
    }
}

/// Resumes a run that the scheduler has sent. `reservation` is `None` during shutdown.
async fn resume_scheduled(
    reservation: Option<Reservation>,
    loaded: Arc<LoadedCluster>,
    run: RunId,
) -> Result<DriveOutcome, convoke_runtime::Error> {
    let Some(reservation) = reservation else { return Ok(DriveOutcome::Stopped) };
    match reservation.resume(loaded.clone(), run.clone().into()).await? {
        // The run has a connection open in this process. The scheduler's timer could send it to any worker,
        // so it gets no timer, and the store's outbox sends it back here.
        DriveOutcome::Waiting { for_person, .. } if loaded.runtime.holds_connections_of(&run) => {
            Ok(DriveOutcome::Waiting { for_person, until: None })
        }
        outcome => Ok(outcome),
    }
}
