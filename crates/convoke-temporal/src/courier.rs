//! Telling Temporal of the runs in the store's outbox. Every process does it, so none is needed in particular.

use crate::promptly;
use crate::workflow::ConvokeRun;
use convoke_core::RunId;
use convoke_runtime::Handover;
use futures::StreamExt;
use std::time::Duration;
use temporalio_client::{Client, WorkflowStartOptions};

/// For what other processes have left, and for timers.
const SWEEP: Duration = Duration::from_millis(250);
const BATCH: u32 = 64;
const AT_ONCE: usize = 16;
/// A workflow task that went to a worker that has died is offered again after this.
const WORKFLOW_TASK: Duration = Duration::from_secs(5);

pub(crate) async fn deliver(client: &Client, handover: &Handover) {
    let (store, mut reachable) = (&handover.store, handover.is_reachable.subscribe());
    while reachable.wait_for(|is| *is).await.is_ok() {
        // If the store is down, the server's own sweep says so.
        let unsent = store.take_unsent(BATCH).await.unwrap_or_default();
        let is_all = unsent.len() < BATCH as usize;
        let routed: Vec<_> = unsent.into_iter().filter_map(|(run, queue)| Some((run, queue?))).collect();
        let sending = futures::stream::iter(routed).map(|(run, queue)| async move {
            let Err(error) = signal(client, &run, queue).await else { return true };
            tracing::warn!(%run, error, "Temporal was not told of a run, and will be");
            drop(store.put_back(&run).await);
            false
        });
        if sending.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.contains(&false) {
            tokio::time::sleep(4 * SWEEP).await;
        } else if is_all {
            drop(tokio::time::timeout(SWEEP, handover.news.notified()).await);
        }
    }
}

/// A run has a workflow on each queue that it goes to, so one that waits on a queue with no worker holds up nothing.
async fn signal(client: &Client, run: &RunId, queue: String) -> Result<(), String> {
    let id = format!("{run}@{queue}");
    let options = WorkflowStartOptions::new(queue, id).task_timeout(WORKFLOW_TASK).build();
    promptly(client.signal_with_start_workflow(
        ConvokeRun::run,
        run.to_string(),
        ConvokeRun::wake,
        (),
        options,
    ))
    .await
    .map(drop)
}
