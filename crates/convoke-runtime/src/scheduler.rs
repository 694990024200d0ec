//! The interface between a server and an external scheduler, such as Temporal. It is defined here so that neither
//! of their crates depends on the other.

use crate::{DriveOutcome, Error};
use convoke_core::RunId;
use convoke_store::Store;
use futures::future::BoxFuture;
use std::sync::Arc;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

/// Everything that an external scheduler needs in order to give runs to this process.
pub struct SchedulerContext {
    pub store: Store,
    /// The task queues that this process takes runs from. A front end has none.
    pub queues: Vec<String>,
    /// How many runs it takes at once from each queue.
    pub slots: usize,
    /// Drives a run until it ends or must wait.
    pub advance: Arc<dyn Fn(RunId) -> BoxFuture<'static, Result<DriveOutcome, Error>> + Send + Sync>,
    /// This is notified when this process may have made a run due, so that the scheduler reads the store's outbox.
    pub wakeup: Arc<Notify>,
    /// The scheduler reports here whether it can reach its service.
    pub is_reachable: watch::Sender<bool>,
    /// This is canceled when the process starts to shut down.
    pub draining: CancellationToken,
    /// This is canceled when the process has finished draining.
    pub closed: CancellationToken,
}
