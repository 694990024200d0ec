//! Claims a stored run and drives it, either once or through its waits.

use crate::driver::Driver;
use crate::runs::submit::{NewRun, SubmittedRun};
use crate::{DriveOutcome, Error, Runtime};
use convoke_core::{RunId, State};
use convoke_store::{Claim, now};
use futures::future::BoxFuture;
use std::time::Duration;

/// How often a process checks on a run that it is waiting for.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl Runtime {
    /// Drives a run, new or old, until it ends or must wait.
    pub fn resume(&self, submitted: SubmittedRun) -> BoxFuture<'_, Result<DriveOutcome, Error>> {
        Box::pin(async move {
            let store = self.store();
            let run = &submitted.run;
            if let Some(new_run) = submitted.new_run {
                self.notify_run_started(&new_run.claimed);
                let NewRun { claimed, preparation } = *new_run;
                return Driver::drive(self, claimed, Some(preparation)).await;
            }
            store.check_own(run).await?;
            let open_items = store.inbox(Some(run)).await?;
            for item in &open_items {
                self.auto_approve(&item.id, &item.ask).await?;
                // It is boxed so that a run with no open items holds no memory for this call.
                Box::pin(self.withdraw_if_settled(item)).await?;
            }
            // If the run is still waiting for a person, return before any server or model is started.
            let until = open_items.iter().filter_map(|item| item.expires).min();
            let (state, _) = store.poll_state(run).await?;
            if state == State::InputRequired && until.is_none_or(|until| until > now()) {
                return Ok(DriveOutcome::Waiting { for_person: true, until });
            }
            match store.claim(run).await? {
                Claim::Claimed(claimed) => Driver::drive(self, claimed, None).await,
                Claim::Busy => Ok(DriveOutcome::Busy),
                Claim::Ended => Ok(DriveOutcome::Ended),
            }
        })
    }

    /// Drives a run whenever it can make progress, until it ends or the runtime stops. While the run is waiting or
    /// busy, `keep_waiting` is asked at every poll, and this returns as soon as it says no.
    pub async fn drive_while(
        &self,
        mut submitted: SubmittedRun,
        keep_waiting: impl Fn(DriveOutcome) -> bool,
    ) -> Result<DriveOutcome, Error> {
        let run = submitted.run.clone();
        loop {
            let outcome = self.resume(submitted).await?;
            loop {
                if matches!(outcome, DriveOutcome::Ended | DriveOutcome::Stopped) || !keep_waiting(outcome) {
                    return Ok(outcome);
                }
                if self.shared.stop.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await.is_none() {
                    return Ok(DriveOutcome::Stopped);
                }
                if self.is_worth_resuming(&run, outcome).await? {
                    break;
                }
            }
            submitted = run.clone().into();
        }
    }

    /// Whether something has changed since the run's last drive, and no process is driving it now.
    async fn is_worth_resuming(&self, run: &RunId, last_outcome: DriveOutcome) -> Result<bool, Error> {
        let (state, has_new_events) = self.store().poll_state(run).await?;
        let may_progress = match last_outcome {
            DriveOutcome::Waiting { for_person, until } => {
                has_new_events
                    || state.is_final()
                    || for_person != (state == State::InputRequired)
                    || until.is_some_and(|until| until <= now())
            }
            _ => true,
        };
        Ok(may_progress && !self.store().is_owned(run).await?)
    }
}
