//! Runs one eval case. `convoke-analysis` and the case's judges decide on the run.

use super::judge::Judges;
use super::submit::RunRequest;
use super::uploads::Upload;
use crate::{DriveOutcome, Error, Runtime};
use convoke_analysis::eval::{CaseAttempt, RunFacts};
use convoke_core::journal::changes::TestSetup;
use convoke_core::{ImportedTurn, Millis, State, TEST_CALLER_PREFIX};
use convoke_spec::cases::EvalCase;
use convoke_store::now;
use futures::future::BoxFuture;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

/// An eval waits for a run's timer, such as the timeout of a `wait_for`, only if it fires within this time.
const MAX_WAIT: Millis = Millis(60_000);

/// What the cases of one suite are run with.
pub struct EvalSetup {
    /// Whoever is running the evals.
    pub caller: String,
    /// Whether writes are sent.
    pub is_live: bool,
    /// Every file that a case attaches.
    pub files: HashMap<PathBuf, Upload>,
    pub judges: Judges,
}

impl Runtime {
    /// Runs a case and judges it. If the run stops to wait, it is judged in that state and then canceled.
    ///
    /// `to` is the target for a case that names none.
    pub fn run_eval_case<'a>(
        &'a self,
        case: &'a EvalCase,
        to: Option<&'a str>,
        setup: &'a EvalSetup,
    ) -> BoxFuture<'a, Result<CaseAttempt, Error>> {
        Box::pin(async move {
            let mut attempt = CaseAttempt::default();
            let mut conversation = Vec::new();
            let base = self.test_request(case, to, setup)?;
            let mut attachments = Vec::new();
            for (number, turn) in (1..).zip(&case.turns) {
                // A turn that is not run leaves its files to the next.
                attachments.extend(turn.attach.iter().map(|path| setup.files[path].clone()));
                if let Some(answer) = &turn.answer {
                    conversation.push(ImportedTurn { request: turn.input.clone(), answer: answer.clone() });
                    continue;
                }
                if let Some(schema) = base.to.as_ref().and_then(|to| self.cluster().definitions.input_of(to))
                    && let Err(error) = schema.check(&turn.input)
                {
                    // A case that expects a failure passes when its input is refused.
                    if case.state != State::Failed {
                        attempt.failures.push(format!("the input does not fit its schema: {error}"));
                    }
                    break;
                }
                let (input, earlier) = (turn.input.clone(), conversation.clone());
                let started = Instant::now();
                let facts = self
                    .run_turn(RunRequest {
                        input,
                        earlier,
                        attachments: std::mem::take(&mut attachments),
                        ..base.clone()
                    })
                    .await?;
                attempt.ms.0 += Millis::from(started.elapsed()).0;
                attempt.usage += facts.run.usage;
                attempt.run = Some(facts.run.run.clone());
                attempt.output = facts.run.output.clone();
                attempt.writes.extend(facts.attempted_calls.iter().filter(|call| call.is_write).cloned());
                conversation.push(ImportedTurn {
                    request: facts.run.input.clone(),
                    answer: serde_json::Value::clone(&facts.run.output),
                });
                if number == case.turns.len() {
                    let (_, catalog) = self.store().definitions_of_run(&facts.run.run).await?;
                    attempt.failures = facts.failures(case, self.cluster(), &catalog);
                    if facts.run.state == case.state {
                        setup.judges.decide(&case.criteria, &conversation, &facts, &mut attempt).await;
                    }
                } else if facts.run.state != State::Completed {
                    attempt
                        .failures
                        .push(format!("in turn {number}, {}", facts.describe_wrong_state(State::Completed)));
                    break;
                }
            }
            Ok(attempt)
        })
    }

    /// What the runs of all the case's turns have in common.
    fn test_request(
        &self,
        case: &EvalCase,
        to: Option<&str>,
        setup: &EvalSetup,
    ) -> Result<RunRequest, Error> {
        let keeps_approvals = case.state == State::InputRequired;
        Ok(RunRequest {
            to: Some(self.target(case.to.as_deref().or(to))?.label()),
            // Events and memories belong to a caller. With a caller of its own, a case affects no real run and no other case.
            caller: format!("{TEST_CALLER_PREFIX}{:016x}", u64::from_le_bytes(convoke_store::random_bytes())),
            thread: (case.turns.len() > 1).then(|| "test".into()),
            tested_by: Some(setup.caller.clone()),
            test: Some(TestSetup { is_live: setup.is_live, keeps_approvals, mocks: case.mocks.clone() }),
            skip_cache: true,
            ..RunRequest::default()
        })
    }

    async fn run_turn(&self, request: RunRequest) -> Result<RunFacts, Error> {
        let submitted = self.submit(request).await?;
        let run = submitted.run.clone();
        let outcome = self.drive_while(submitted, is_short_wait).await?;
        let facts = RunFacts::read(self.store(), &run).await?;
        if !facts.run.state.is_final() {
            self.store().cancel(&run, "the test").await?;
            self.resume(run.into()).await?;
        }
        if outcome == DriveOutcome::Stopped { Err(Error::Stopped) } else { Ok(facts) }
    }
}

fn is_short_wait(outcome: DriveOutcome) -> bool {
    matches!(outcome, DriveOutcome::Waiting { for_person: false, until: Some(time) } if time <= now() + MAX_WAIT)
}
