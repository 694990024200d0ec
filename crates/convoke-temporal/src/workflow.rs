//! Convoke's one Temporal workflow, and its one activity. Temporal's histories outlive a release, so the names
//! and the order of the commands must not change.
#![allow(unreachable_pub, reason = "the macros make public items")]

use convoke_core::RunId;
use convoke_runtime::{DriveOutcome, Error};
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, ApplicationFailure, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

const DAY: Duration = Duration::from_secs(86_400);

/// The workflow that schedules one run on one task queue.
#[workflow]
#[derive(Default)]
pub struct ConvokeRun {
    /// Whether a `wake` signal has arrived since the latest activity was scheduled.
    was_signaled: bool,
}

#[workflow_methods]
impl ConvokeRun {
    /// Advances the run until only an external event can move it, and then ends. So a run that waits for a
    /// person costs Temporal nothing.
    #[run(name = "ConvokeRun")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|state| state.was_signaled = false);
            // The activity sends no heartbeats, which Temporal Cloud would bill. The store's lease shows whether its
            // worker is alive, and the outbox replaces a workflow that waits for a lost one. The time-outs only clear
            // up workflows that are left over: a run that is still at work after a day keeps its worker.
            let options = ActivityOptions::with_start_to_close_timeout(DAY)
                .schedule_to_start_timeout(DAY)
                .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(30)).build());
            match ctx.execute_activity(Activities::advance, run.clone(), options.build()).await? {
                Some(ms) => temporalio_sdk::workflows::select! {
                    _ = ctx.timer(Duration::from_millis(ms)) => {}
                    _ = ctx.wait_condition(|state: &Self| state.was_signaled) => {}
                },
                None if ctx.state(|state| state.was_signaled) => {}
                None => return Ok(()),
            }
            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(run.clone(), Default::default())?;
            }
        }
    }

    #[signal(name = "wake")]
    pub fn wake(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.was_signaled = true;
    }
}

/// The workflow's one activity, which hands a run to this process's runtime.
pub struct Activities {
    pub(crate) advance: Arc<dyn Fn(RunId) -> BoxFuture<'static, Result<DriveOutcome, Error>> + Send + Sync>,
}

#[activities]
impl Activities {
    /// Works on the run until it ends or must wait. Returns the milliseconds until its next timer, if it has
    /// one.
    #[activity(name = "advance")]
    pub async fn advance(
        self: Arc<Self>,
        _ctx: ActivityContext,
        run: String,
    ) -> Result<Option<u64>, ActivityError> {
        let outcome = (self.advance)(RunId::new(run)).await;
        // An error's text may quote a server, so it goes to the log and the journal, and not to Temporal.
        let retry = |why| Err(ActivityError::application(ApplicationFailure::new(why)));
        match outcome {
            Ok(DriveOutcome::Waiting { until, .. }) => {
                Ok(until.map(|time| time.since(convoke_store::now()).0.max(1)))
            }
            // If the owner of a busy run dies, the outbox sends the run again.
            Ok(DriveOutcome::Ended | DriveOutcome::Busy)
            | Err(Error::Store(convoke_store::Error::Refused(_))) => Ok(None),
            Ok(DriveOutcome::Stopped) => retry("the worker is stopping"),
            Err(_) => retry("the run could not be resumed. `convoke events` and the worker's log say why"),
        }
    }
}
