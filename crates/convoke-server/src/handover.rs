//! Letting a scheduler outside the process say when its workers take which run.

use crate::service::Service;
use convoke_runtime::{Handover, Rest};
use std::sync::Arc;

impl Service {
    /// `None` unless it was launched with a crew.
    pub(crate) fn hand_over(&self) -> Option<Handover> {
        let (queue, slots) = (self.crew.as_ref()?.queue.clone(), self.workers());
        let (service, executor) = (self.clone(), tokio::runtime::Handle::current());
        Some(Handover {
            store: self.store.clone(),
            work: queue.filter(|_| slots > 0).map(|queue| (queue, slots)),
            // The run goes on here whatever becomes of the scheduler: only the store can take it away.
            advance: Arc::new(move |run| {
                let (seat, current) = (service.seat(), service.current());
                let work = executor.spawn(async move {
                    match seat {
                        Some(seat) => seat.carry_on(current, run.into()).await,
                        None => Ok(Rest::Stopped),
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
