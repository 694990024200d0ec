//! Telling Temporal about the runs in the store's outbox. Every process does this, so none is a single point of
//! failure.

use crate::error::with_timeout;
use crate::workflow::ConvokeRun;
use convoke_runtime::SchedulerContext;
use convoke_store::{Store, UnsentRun};
use futures::StreamExt;
use std::time::Duration;
use temporalio_client::tonic::{Code, IntoRequest};
use temporalio_client::{Client, NamespacedClient, WorkflowIdConflictPolicy, WorkflowStartOptions};
use temporalio_common::protos::temporal::api::common::v1::WorkflowExecution;
use temporalio_common::protos::temporal::api::enums::v1::PendingActivityState;
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeWorkflowExecutionRequest;

/// How often the outbox is read, to find the runs that a timer or another process has made due.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const BATCH_SIZE: u32 = 64;
const CONCURRENT_SIGNALS: usize = 16;
/// If a workflow task went to a worker that has died, Temporal offers it again after this long.
const WORKFLOW_TASK_TIMEOUT: Duration = Duration::from_secs(5);

/// Sends the outbox whenever Temporal is reachable, until the future is dropped.
pub(crate) async fn send_outbox(client: &Client, handover: &SchedulerContext) {
    let store = &handover.store;
    let mut reachable = handover.is_reachable.subscribe();
    while reachable.wait_for(|is_reachable| *is_reachable).await.is_ok() {
        let unsent = store.take_unsent(BATCH_SIZE).await.unwrap_or_else(|error| {
            // If the store is down, the server's own polling reports that.
            tracing::debug!(%error, "the outbox could not be read");
            Vec::new()
        });
        let is_last_batch = unsent.len() < BATCH_SIZE as usize;
        let sending = futures::stream::iter(unsent).map(|unsent| send_run(client, store, unsent));
        let were_sent: Vec<bool> = sending.buffer_unordered(CONCURRENT_SIGNALS).collect().await;
        if were_sent.contains(&false) {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        } else if is_last_batch {
            // A timeout is no error here: it only means that it is time to poll.
            tokio::time::timeout(POLL_INTERVAL, handover.wakeup.notified()).await.ok();
        }
    }
}

/// Wakes the run's workflow, and starts one if there is none. Returns false if Temporal could not be told. The run then
/// goes back into the outbox.
async fn send_run(client: &Client, store: &Store, unsent: UnsentRun) -> bool {
    let UnsentRun { run, queue: Some(queue), is_overdue } = unsent else { return true };
    // A run has a separate workflow on each queue, so one that is stuck on a queue with no worker does not block the others.
    let workflow = format!("{run}@{queue}");
    // A workflow that only waits for a free worker is kept, so that it keeps its place in the queue.
    let is_stuck = is_overdue && has_started_activity(client, &workflow).await;
    if is_stuck && let Err(error) = store.reset_resend_pause(&run).await {
        tracing::debug!(%run, %error, "a run's pause in the outbox was not reset");
    }
    let policy = if is_stuck {
        WorkflowIdConflictPolicy::TerminateExisting
    } else {
        WorkflowIdConflictPolicy::UseExisting
    };
    let options = WorkflowStartOptions::new(queue, workflow)
        .task_timeout(WORKFLOW_TASK_TIMEOUT)
        .id_conflict_policy(policy);
    let signal = client.signal_with_start_workflow(
        ConvokeRun::run,
        run.to_string(),
        ConvokeRun::wake,
        (),
        options.build(),
    );
    let Err(error) = with_timeout(signal).await else { return true };
    tracing::warn!(%run, error = error.to_string(), "Temporal was not told of a run, and will be");
    if let Err(error) = store.mark_unsent(&run).await {
        // The outbox sends an unclaimed run again in any case, only later.
        tracing::debug!(%run, %error, "a run was not returned to the outbox");
    }
    false
}

/// Whether Temporal has given the workflow's activity to a worker, and waits for its report.
async fn has_started_activity(client: &Client, workflow: &str) -> bool {
    let request = DescribeWorkflowExecutionRequest {
        namespace: client.namespace(),
        execution: Some(WorkflowExecution { workflow_id: workflow.into(), ..Default::default() }),
    };
    let describe = async {
        match client.connection().workflow_service().describe_workflow_execution(request.into_request()).await
        {
            Ok(answer) => Ok(answer.into_inner().pending_activities),
            Err(status) if status.code() == Code::NotFound => Ok(Vec::new()),
            Err(status) => Err(status),
        }
    };
    match with_timeout(describe).await {
        Ok(activities) => activities.iter().any(|activity| activity.state() == PendingActivityState::Started),
        Err(error) => {
            tracing::warn!(
                workflow,
                error = error.to_string(),
                "Temporal did not describe a workflow that is overdue"
            );
            false
        }
    }
}
