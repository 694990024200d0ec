//! Runs one eval case. `convoke-analysis` judges the run.

use crate::runs::submit::RunRequest;
use crate::{DriveOutcome, Error, Runtime};
use convoke_analysis::eval::{CaseAttempt, RunFacts};
use convoke_core::{Millis, State, TEST_CALLER_PREFIX, Usage};
use convoke_spec::cases::EvalCase;
use convoke_store::now;
use futures::future::BoxFuture;
use std::time::Instant;

/// An eval waits for a run's timer, such as the timeout of a `wait_for`, only if it fires within this time.
const MAX_WAIT: Millis = Millis(60_000);

impl Runtime {
    /// Runs a case and judges it. If the run stops to wait, it is judged in that state and then canceled.
    ///
    /// `to` is the target for a case that names none, and `caller` is whoever is running the evals.
    pub fn run_eval_case<'a>(
        &'a self,
        case: &'a EvalCase,
        to: Option<&'a str>,
        caller: &'a str,
    ) -> BoxFuture<'a, Result<CaseAttempt, Error>> {
        Box::pin(async move {
            let store = self.store();
            let to = self.target(case.to.as_deref().or(to))?.label();
            if let Some(schema) = self.cluster().definitions.input_of(&to)
                && let Err(error) = schema.check(&case.input)
            {
                // A case that expects a failure passes when its input is refused.
                let mut failures = Vec::new();
                if case.state != State::Failed {
                    failures.push(format!("the input does not fit its schema: {error}"));
                }
                return Ok(CaseAttempt { run: None, failures, usage: Usage::default(), ms: Millis(0) });
            }
            let request = RunRequest {
                to: Some(to),
                input: case.input.clone(),
                // Events and memories belong to a caller. With a caller of its own, a case affects no real run and
                // no other case.
                caller: format!(
                    "{}{:016x}",
                    TEST_CALLER_PREFIX,
                    u64::from_le_bytes(convoke_store::random_bytes())
                ),
                tested_by: Some(caller.into()),
                skip_cache: true,
                ..RunRequest::default()
            };
            let submitted = self.submit(request).await?;
            let run = submitted.run.clone();
            let started = Instant::now();
            let outcome = self.drive_while(submitted, is_short_wait).await?;
            let ms = started.elapsed().into();

            let facts = RunFacts::read(store, &run).await?;
            if !facts.run.state.is_final() {
                store.cancel(&run, "the test").await?;
                self.resume(run.clone().into()).await?;
            }
            if outcome == DriveOutcome::Stopped {
                return Err(Error::Stopped);
            }
            let (_, catalog) = store.definitions_of_run(&run).await?;
            let failures = facts.failures(case, self.cluster(), &catalog);
            Ok(CaseAttempt { run: Some(run), failures, usage: facts.run.usage, ms })
        })
    }
}

fn is_short_wait(outcome: DriveOutcome) -> bool {
    matches!(outcome, DriveOutcome::Waiting { for_person: false, until: Some(time) } if time <= now() + MAX_WAIT)
}
