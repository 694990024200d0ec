//! What every task goes through, whatever its work: input, cache, approval and lock; the work and its
//! verdict; and after a failure, winding down, retries, the fallback and asking a person.

use super::{Decider, Effect, Progress, Stop};
use crate::File;
use crate::builtin::output_schema;
use crate::definition::OnFailure;
use crate::event::Written;
use crate::inbox::{Ask, Ruling};
use crate::remote::Phase;
use crate::task::{Call, Flight, Outcome};
use crate::tool::ToolName;
use crate::{
    Artifact, CacheEntry, Ending, Event, Failure, FailureKind, Listener, Millis, Refusal, Role, State, Work,
};
use serde_json::{Value, json};
use std::sync::Arc;

impl Decider<'_> {
    /// Returns `Ok` once the task has ended.
    pub(super) fn lifecycle(&mut self) -> Progress<()> {
        while self.task.ending.is_none() {
            if let Some(by) = self.task.life.cancel.clone() {
                self.wind_down(by)?;
                self.end(State::Canceled, Arc::default(), None, Vec::new());
            } else if let Some(failure) = self.task.attempt.failure.clone() {
                self.wind_down(None)?;
                self.recover(failure)?;
            } else {
                match self.attempt() {
                    Ok(()) => {}
                    Err(Stop::Wait) => return Err(Stop::Wait),
                    Err(Stop::Fail(error)) => {
                        self.waits.clear();
                        self.abort();
                        self.record(Event::AttemptFailed { error });
                    }
                }
            }
        }
        Ok(())
    }

    fn attempt(&mut self) -> Progress<()> {
        self.task.assignment.fault.clone().map_or(Ok(()), Err)?;
        self.check_input()?;
        if let Some(cached) = self.cached()? {
            self.end(State::Completed, cached, None, Vec::new());
            return Ok(());
        }
        self.approve_start()?;
        self.lock()?;
        let assignment = self.task.assignment.clone();
        let output = match &assignment.work {
            Work::Agent(name) if self.own_remote().is_some() => self.remote(name)?,
            Work::Agent(name) => self.agent(name)?,
            Work::Workflow(name) => self.workflow(name).and_then(|output| self.insist(output))?,
            Work::Tool(tool) => self.tool_step(tool).and_then(|output| self.insist(output))?,
            Work::Emit(event) => self.emit(event),
            Work::WaitFor { event, timeout } => {
                self.wait_for(event, *timeout).and_then(|heard| self.insist(heard))?
            }
        };
        let mut artifacts = self.render_artifacts(&output)?;
        if let Some((_, Phase::Completed { files, .. })) = &self.task.remote.standing {
            artifacts.extend(files.iter().cloned());
        }
        self.end(State::Completed, output, None, artifacts);
        Ok(())
    }

    fn check_input(&self) -> Result<(), Failure> {
        let assignment = &self.task.assignment;
        let schema = self.world.kept.terms(&assignment.work).and_then(|terms| terms.input.as_ref());
        // Once the task has got under way, its input is known to fit.
        match schema.filter(|_| assignment.role != Role::Reviewer && self.task.status.0 == State::Pending) {
            Some(schema) => schema.check(&assignment.input()).map_err(|fault| {
                FailureKind::Input
                    .because(format!("the input of `{}` is wrong: {fault}", assignment.work.label()))
            }),
            None => Ok(()),
        }
    }

    /// Only a task's first attempt reads the cache, since a later one is there to do the work again.
    fn cached(&mut self) -> Progress<Option<Arc<Value>>> {
        if self.own_step().is_none_or(|step| step.cache.is_none()) || self.task.attempt.number > 0 {
            return Ok(None);
        }
        match &self.task.life.cache {
            Some((_, hit)) => Ok(hit.clone()),
            None if self.task.flying.contains(&Flight::Cache) => Err(Stop::Wait),
            None => {
                let assignment = &self.task.assignment;
                let sees_request = !matches!(assignment.work, Work::Tool(_));
                // A workflow's templates, and an agent's checks, can read all of the request.
                let request = sees_request.then(|| self.world.request.fingerprint());
                let identity = json!([
                    assignment.work,
                    assignment.workflow,
                    assignment.step,
                    assignment.given(&[], 0),
                    assignment.item,
                    assignment.needs.hash(),
                    assignment.scope,
                    request
                ]);
                self.launch(Flight::Cache, Effect::ReadCache { identity, must_miss: assignment.afresh })
            }
        }
    }

    fn approve_start(&mut self) -> Progress<()> {
        let assignment = self.task.assignment.clone();
        let terms = self.world.kept.terms(&assignment.work);
        if !terms.into_iter().chain(self.own_step().map(|step| &step.terms)).any(|terms| terms.approve) {
            return Ok(());
        }
        let name = assignment.work.label();
        let schema = match &assignment.work {
            Work::Tool(tool) => self.world.catalog.get(tool).map(|tool| &tool.parameters),
            _ => terms.and_then(|terms| terms.input.as_ref()),
        };
        let (ruling, by) = self.ask(&self.start_key(), || Ask::Start {
            name: name.clone(),
            text: assignment.text.clone(),
            args: assignment.args.clone(),
            schema: schema.cloned(),
        })?;
        match ruling {
            Ruling::Approved { args } => {
                if let Some(args) = args.filter(|args| assignment.args.as_ref() != Some(args)) {
                    self.record(Event::Amended { args });
                }
                Ok(())
            }
            refusal => Err(FailureKind::Refused
                .because(refused(&format!("starting `{name}`"), &refusal, &by))
                .into()),
        }
    }

    fn start_key(&self) -> String {
        format!("start {} {}", self.task.assignment.work.label(), self.task.life.number)
    }

    /// Who approved the start of a tool step. They saw its arguments, so that covers its first call.
    pub(super) fn start_approver(&self) -> Option<String> {
        if !matches!(self.task.assignment.work, Work::Tool(_)) || self.task.life.retries > 0 {
            return None;
        }
        match self.task.items.get(&self.item_id(&self.start_key()))?.ruling.as_ref()? {
            (Ruling::Approved { .. }, by) => Some(by.clone()),
            _ => None,
        }
    }

    fn lock(&mut self) -> Progress<()> {
        let assignment = self.task.assignment.clone();
        let Some(lock) = assignment.lock.as_ref().filter(|_| !self.task.life.lock_granted) else {
            return Ok(());
        };
        if assignment.locks_above.contains(lock) {
            let message = format!(
                "the lock `{lock}` is held by a step that this one is part of, so it could never start"
            );
            return Err(FailureKind::Setup.because(message).into());
        }
        if let Some(reason) = &self.task.attempt.lock_refusal {
            return Err(FailureKind::Deadlock.because(reason).into());
        }
        if !self.task.life.lock_requested {
            self.record(Event::LockRequested { lock: lock.clone() });
        }
        self.wait(State::WaitingEvent, format!("the lock `{lock}`"))
    }

    fn tool_step(&mut self, tool: &ToolName) -> Progress<Arc<Value>> {
        let args = self.task.assignment.args.clone().unwrap_or_else(|| json!({}));
        let failure = match self.gate(&self.task.step_call(), tool, args, None)? {
            Outcome::Value(value) => return Ok(value),
            Outcome::Error(message) => FailureKind::Tool.because(format!("{tool}: {message}")),
            Outcome::Refused(Refusal::BadArguments, message) => FailureKind::Input.because(message),
            Outcome::Refused(Refusal::UnknownTool, message) => FailureKind::Setup.because(message),
            Outcome::Refused(_, message) => FailureKind::Refused.because(message),
        };
        Err(failure.into())
    }

    fn emit(&mut self, event: &str) -> Arc<Value> {
        let payload = self.task.assignment.args.clone().unwrap_or_else(|| json!({}));
        self.record(Event::Emitted { event: event.to_owned(), payload: payload.clone() });
        Arc::new(payload)
    }

    fn wait_for(&mut self, event: &str, timeout: Option<Millis>) -> Progress<Arc<Value>> {
        if let Some(payload) = &self.task.life.heard {
            return Ok(Arc::new(payload.clone()));
        }
        if self.task.attempt.listening.is_none() {
            let fields =
                self.task.assignment.args.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
            let until = timeout.map(|timeout| self.world.now + timeout);
            self.record(Event::Listening { listener: Listener { event: event.to_owned(), fields }, until });
        } else if self.task.attempt.listening.flatten().is_some_and(|until| until <= self.world.now) {
            let message = format!("no `{event}` event came within {}", timeout.unwrap_or_default());
            return Err(FailureKind::Timeout.because(message).into());
        }
        if let Some(until) = self.task.attempt.listening.flatten() {
            self.wake_at(until);
        }
        self.wait(State::WaitingEvent, format!("the event `{event}`"))
    }

    /// Drops everything in flight except writes.
    fn abort(&mut self) {
        let calls = &self.task.calls;
        let before = self.task.flying.len();
        self.task.flying.retain(|flight| {
            *flight == Flight::Cancel
                || matches!(flight, Flight::Call(id) if calls.get(id).is_some_and(Call::is_open_write))
        });
        self.decision.abort |= self.task.flying.len() < before;
        self.decision.effects.retain(Effect::is_write);
    }

    /// Brings the task and everything below it to rest, then undoes its steps. When a person cancels
    /// (`canceled_by`), nothing more is called, so nothing is undone.
    fn wind_down(&mut self, canceled_by: Option<String>) -> Progress<()> {
        if !self.task.attempt.undoing || canceled_by.is_some() {
            self.abort();
            self.cancel_children(&canceled_by);
            self.give_up_paused_calls();
            self.report_lost_writes();
            self.cancel_remote();
            if !self.task.flying.is_empty() || !self.task.open_children.is_empty() {
                return Err(Stop::Wait);
            }
            self.close_running_steps();
        }
        if canceled_by.is_none() { self.undo() } else { Ok(()) }
    }

    fn recover(&mut self, failure: Failure) -> Progress<()> {
        let step = self.own_step();
        let own = self.own_remote().map_or((0, None), |remote| (remote.retries, remote.fallback.as_ref()));
        let (retries, fallback) =
            step.map_or(own, |step| (step.retries.max(own.0), step.fallback.as_ref().or(own.1)));
        let automatic = failure.kind.may_retry() && !self.task.is_uncertain() && !self.task.life.fell_back;
        if automatic && self.task.life.retries < retries {
            self.record(Event::AttemptStarted { fallback: None });
        } else if let Some(work) = fallback.filter(|_| automatic).cloned() {
            let text = self.handover(&failure);
            self.record(Event::AttemptStarted { fallback: Some(work) });
            self.record(Event::Noted { text, fault: false });
        } else if step.is_some_and(|step| step.on_failure == OnFailure::Ask) {
            let schema = output_schema(self.task, self.world);
            let key = format!("failure {}", self.task.attempt.number);
            match self.ask(&key, || Ask::Failure { error: failure.clone(), schema })?.0 {
                Ruling::Approved { .. } => self.record(Event::AttemptStarted { fallback: None }),
                Ruling::Answered { answer } => {
                    self.end(State::Completed, Arc::new(answer), None, Vec::new());
                }
                Ruling::Rejected { .. } | Ruling::Expired | Ruling::Withdrawn => self.fail(failure),
            }
        } else {
            self.fail(failure);
        }
        Ok(())
    }

    /// What a fallback is told. It must not repeat the writes that stand.
    fn handover(&self, failure: &Failure) -> String {
        let mut text = format!(
            "You take this task over from `{}`, which failed: {failure}",
            self.task.assignment.work.label()
        );
        let calls = self
            .task
            .calls
            .values()
            .filter(|call| call.is_write() && call.value().is_some() && self.own_remote().is_none());
        let calls =
            calls.filter_map(|call| call.sent.as_ref()).map(|sent| format!("{} {}", sent.tool, sent.args));
        let steps =
            self.task.children.iter().filter(|(_, child)| {
                !child.undone && child.ending.as_ref().is_some_and(|ending| ending.wrote)
            });
        let done: Vec<_> = calls.chain(steps.map(|(id, _)| format!("the writes of {id}"))).collect();
        if !done.is_empty() {
            text += &format!("\nAlready done, and not to be repeated: {}", done.join("; "));
        }
        text
    }

    fn fail(&mut self, failure: Failure) {
        self.end(State::Failed, Arc::default(), Some(failure), Vec::new());
    }

    fn end(&mut self, state: State, output: Arc<Value>, error: Option<Failure>, artifacts: Vec<Artifact>) {
        let wrote = self.task.wrote() || !artifacts.is_empty();
        // Only what the first choice of agent made by itself is the answer to this input.
        let reusable = state == State::Completed
            && !wrote
            // Blobs belong to their run.
            && File::within(&output).is_empty()
            && !self.task.life.fell_back
            && self.task.attempt.failure.is_none()
            && !self
                .task
                .items
                .values()
                .any(|item| matches!(item.ruling, Some((Ruling::Approved { args: Some(_) }, _))));
        let cache = match (&self.task.life.cache, self.own_step().and_then(|step| step.cache)) {
            (Some((key, None)), Some(length)) if reusable => {
                Some(CacheEntry { key: key.clone(), until: self.world.now + length })
            }
            _ => None,
        };
        let written = self
            .task
            .written()
            .filter(|_| state != State::Completed)
            .map(|value| Written { value: value.clone() });
        let undos = if self.task.id.is_root() { Vec::new() } else { self.undos() };
        let uncertain = self.task.is_uncertain();
        let ending = Arc::new(Ending { state, output, error, wrote, written, uncertain, undos });
        self.record(Event::TaskEnded { ending: ending.clone(), artifacts, cache });
        if let Some(parent) = self.task.id.parent() {
            self.send(parent, Event::ChildEnded { child: self.task.id.clone(), ending });
        }
    }
}

/// Words a person's no, or their silence, about `what`.
pub(super) fn refused(what: &str, ruling: &Ruling, by: &str) -> String {
    match ruling {
        Ruling::Rejected { reason: Some(reason) } => format!("{by} rejected {what}: {reason}"),
        Ruling::Expired | Ruling::Withdrawn => format!("nobody decided on {what} in time"),
        _ => format!("{by} rejected {what}"),
    }
}
