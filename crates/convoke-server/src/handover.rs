//! Letting a scheduler outside the process say when its workers take which run.

use crate::Error;
use crate::service::Service;
use convoke_runtime::{Handover, Rest};
use std::sync::Arc;

impl Service {
    /// Tells the store what this process takes, before anything can be sent to it.
    pub(crate) async fn enlist(&self) -> Result<(), Error> {
        self.current().runtime.enlist().await.map_err(|error| Error::Setup(error.to_string()))?;
        if let Some(crew) = self.crew.as_ref().filter(|_| self.workers() > 0) {
            drop(self.queues.set(self.store.queues(crew).await?));
        }
        Ok(())
    }

    /// `None` unless it was launched with a crew.
    pub(crate) fn hand_over(&self) -> Option<Handover> {
        self.crew.as_ref()?;
        let (service, executor) = (self.clone(), tokio::runtime::Handle::current());
        Some(Handover {
            store: self.store.clone(),
            queues: self.queues.get().cloned().unwrap_or_default(),
            slots: self.workers(),
            // The run goes on here whatever becomes of the scheduler: only the store can take it away.
            advance: Arc::new(move |run| {
                let (seat, current) = (service.seat(), service.current());
                let work = executor.spawn(async move {
                    let Some(seat) = seat else { return Ok(Rest::Stopped) };
                    match seat.carry_on(current.clone(), run.clone().into()).await? {
                        // The scheduler's timer would send it to any worker, and the store's outbox sends it here.
                        Rest::Waiting { for_person, .. } if current.runtime.is_home_of(&run) => {
                            Ok(Rest::Waiting { for_person, until: None })
                        }
                        rest => Ok(rest),
                    }
                });
                Box::pin(async { work.await.unwrap_or(Ok(Rest::Stopped)) })
            }),
            news: self.pool.news.clone(),
            is_reachable: self.has_scheduler.clone(),
            draining: self.draining.clone(),
            closed: self.closed.clone(),
        })
    }
}
