//! The one workflow, and its one activity. Histories outlive a release, so their names and the order of their
//! commands must not change.
#![allow(unreachable_pub, reason = "the macros make public items")]

use convoke_core::RunId;
use convoke_runtime::{Error, Rest};
use futures::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, ApplicationFailure, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(2);
/// A worker that is silent for this long has its runs offered to others.
const SILENCE: Duration = Duration::from_secs(8);
const DAY: Duration = Duration::from_secs(86_400);

#[workflow]
#[derive(Default)]
pub struct ConvokeRun {
    has_news: bool,
}

#[workflow_methods]
impl ConvokeRun {
    /// It ends whenever only news can move the run, so a run that waits for a person costs Temporal nothing.
    #[run(name = "ConvokeRun")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|state| state.has_news = false);
            // The run's own limits bound its time. One that nobody has taken in a day is sent afresh by the outbox.
            let options = ActivityOptions::with_start_to_close_timeout(365 * DAY)
                .schedule_to_start_timeout(DAY)
                .heartbeat_timeout(SILENCE)
                .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(30)).build());
            match ctx.execute_activity(Activities::advance, run.clone(), options.build()).await? {
                Some(ms) => temporalio_sdk::workflows::select! {
                    _ = ctx.timer(Duration::from_millis(ms)) => {}
                    _ = ctx.wait_condition(|state: &Self| state.has_news) => {}
                },
                None if ctx.state(|state| state.has_news) => {}
                None => return Ok(()),
            }
            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(run.clone(), Default::default())?;
            }
        }
    }

    #[signal(name = "wake")]
    pub fn wake(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.has_news = true;
    }
}

pub struct Activities {
    pub(crate) advance: Arc<dyn Fn(RunId) -> BoxFuture<'static, Result<Rest, Error>> + Send + Sync>,
}

#[activities]
impl Activities {
    /// Gives the milliseconds after which the run can move with no news, if it ever can.
    #[activity(name = "advance")]
    pub async fn advance(
        self: Arc<Self>,
        ctx: ActivityContext,
        run: String,
    ) -> Result<Option<u64>, ActivityError> {
        let mut work = (self.advance)(RunId::new(run));
        let rest = loop {
            match tokio::time::timeout(HEARTBEAT, &mut work).await {
                Ok(rest) => break rest,
                Err(_) => ctx.record_heartbeat(()).await?,
            }
        };
        // An error's text may quote a server, so it goes to the log and the journal, and not to Temporal.
        let again = |why| Err(ActivityError::application(ApplicationFailure::new(why)));
        match rest {
            Ok(Rest::Waiting { until, .. }) => {
                Ok(until.map(|time| time.since(convoke_store::now()).0.max(1)))
            }
            // If its owner dies, the outbox sends it again.
            Ok(Rest::Ended | Rest::Busy) | Err(Error::Store(convoke_store::Error::Refused(_))) => Ok(None),
            Ok(Rest::Stopped) => again("the worker is stopping"),
            Err(_) => again("the run could not be carried on. `convoke events` and the worker's log say why"),
        }
    }
}
