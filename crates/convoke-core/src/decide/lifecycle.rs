//! The stages that every task goes through, whatever its kind of work.
//!
//! An attempt checks the input, reads the cache, waits for approval and for the lock, does the work, and has
//! the output judged. After a failure the task winds down, and then retries, falls back, asks a person or
//! fails.

use super::changes::with_unsent;
use super::holding::Release;
use super::{Decider, Effect, Progress, Stop};
use crate::config::definition::{OnFailure, Work};
use crate::config::tool::ToolName;
use crate::data::file::{Artifact, FileRef};
use crate::data::id::CallId;
use crate::data::time::{Millis, Time};
use crate::journal::assignment::Role;
use crate::journal::changes::WriteTarget;
use crate::journal::event::{CacheEntry, Event, EventFilter, RefusalReason};
use crate::journal::failure::{Failure, FailureKind};
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::outcome::{TaskOutcome, Written};
use crate::journal::remote::{RemotePhase, send_tool};
use crate::journal::state::State;
use crate::prompting::context::output_schema;
use crate::task::{CallRecord, CallResult, InFlightCall, Resolution};
use serde_json::{Value, json};
use std::sync::Arc;

impl Decider<'_> {
    /// Returns `Ok` once the task has ended.
    pub(super) fn lifecycle(&mut self) -> Progress<()> {
        while self.task.ending.is_none() {
            self.follow_changes()?;
            if self.next_stage().is_err() && !self.propose_changes() {
                return Err(Stop::Wait);
            }
        }
        Ok(())
    }

    fn next_stage(&mut self) -> Progress<()> {
        if let Some(cancellation) = &self.task.activation.cancellation {
            let by = cancellation.by.clone();
            self.wind_down(by)?;
            self.end(State::Canceled, Arc::default(), None, Vec::new());
        } else if let Some(failure) = self.task.attempt.failure.clone() {
            self.wind_down(None)?;
            self.recover(failure)?;
        } else if let Err(stop) = self.run_attempt() {
            let Stop::Fail(error) = stop else { return Err(Stop::Wait) };
            self.waits.clear();
            self.abort();
            self.record(Event::AttemptFailed { error });
        }
        Ok(())
    }

    fn run_attempt(&mut self) -> Progress<()> {
        if let Some(failure) = &self.task.assignment.fault {
            return Err(failure.clone().into());
        }
        self.check_input()?;
        if let Some(cached) = self.read_cache()? {
            self.end(State::Completed, cached, None, Vec::new());
            return Ok(());
        }
        if self.is_dropped_step() {
            self.end(State::Skipped, Arc::default(), None, Vec::new());
            return Ok(());
        }
        if !self.task.has_begun() {
            self.wait_while_deferred(Some(&self.start_key()))?;
        }
        self.approve_start()?;
        self.acquire_lock()?;
        self.begin_holding();
        let assignment = self.task.assignment.clone();
        let output = match &assignment.work {
            Work::Agent(name) if self.own_remote().is_some() => self.run_remote_agent(name)?,
            Work::Agent(name) => self.run_agent(name)?,
            Work::Workflow(name) => self.run_workflow(name).and_then(|output| self.accept_or_fail(output))?,
            Work::Tool(tool) => self.run_tool_step(tool).and_then(|output| self.accept_or_fail(output))?,
            Work::Emit(event) => self.emit(event)?,
            Work::WaitFor { event, timeout } => {
                self.wait_for(event, *timeout).and_then(|payload| self.accept_or_fail(payload))?
            }
        };
        self.deliver_declared(&output)?;
        let mut artifacts = self.render_artifacts(&output)?;
        if let Some((_, RemotePhase::Completed { files, .. })) = &self.task.remote.latest {
            artifacts.extend(files.iter().cloned());
        }
        self.end(State::Completed, output, None, artifacts);
        Ok(())
    }

    fn check_input(&self) -> Result<(), Failure> {
        let assignment = &self.task.assignment;
        // A reviewer is not given its usual input. A task that is under way has already passed this check.
        if assignment.role == Role::Reviewer || self.task.status.state != State::Pending {
            return Ok(());
        }
        let contract = self.decision_context.stored_definitions.contract(&assignment.work);
        let Some(schema) = contract.and_then(|contract| contract.input.as_ref()) else { return Ok(()) };
        schema.check(&assignment.input()).map_err(|error| {
            FailureKind::Input
                .because(format!("the input of `{}` is wrong: {error}", assignment.work.label()))
        })
    }

    /// Only a task's first attempt reads the cache, since a later one is there to do the work again.
    fn read_cache(&mut self) -> Progress<Option<Arc<Value>>> {
        if self.own_step().is_none_or(|step| step.cache.is_none()) || self.task.attempt.number > 0 {
            return Ok(None);
        }
        match &self.task.activation.cache_lookup {
            Some(lookup) => Ok(lookup.hit.clone()),
            None if self.task.in_flight.contains(&InFlightCall::Cache) => Err(Stop::Wait),
            None => {
                let assignment = &self.task.assignment;

                // A workflow's templates, and an agent's checks, can read all of the request.
                let request = match assignment.work {
                    Work::Tool(_) => None,
                    _ => Some(self.decision_context.request.fingerprint()),
                };
                let identity = json!([
                    assignment.work,
                    assignment.workflow,
                    assignment.step,
                    assignment.input_hash(&[], 0),
                    assignment.item,
                    assignment.needs.hash(),
                    assignment.scope,
                    assignment.messages,
                    request
                ]);
                self.launch(InFlightCall::Cache, Effect::ReadCache { identity, must_miss: assignment.afresh })
            }
        }
    }

    fn approve_start(&mut self) -> Progress<()> {
        let assignment = self.task.assignment.clone();
        let contract = self.decision_context.stored_definitions.contract(&assignment.work);
        let needs_approval = contract.is_some_and(|contract| contract.approve)
            || self.own_step().is_some_and(|step| step.contract.approve)
            || self.may_repeat_write();
        if !needs_approval || self.is_reviewed_as_write() {
            return Ok(());
        }
        let name = assignment.work.label();
        let schema = match &assignment.work {
            Work::Tool(tool) => self.decision_context.catalog.get(tool).map(|tool| &tool.parameters),
            _ => contract.and_then(|contract| contract.input.as_ref()),
        };
        let resolution = self.ask_person(&self.start_key(), || InboxRequest::Start {
            name: name.clone(),
            text: assignment.text.clone(),
            args: assignment.args.clone(),
            schema: schema.cloned(),
        })?;
        let InboxDecision::Approved { args, .. } = &resolution.decision else {
            let message = resolution.refusal_message(&format!("starting `{name}`"));
            return Err(FailureKind::Refused.because(message).into());
        };
        if let Some(args) = args
            && assignment.args.as_ref() != Some(args)
        {
            self.record(Event::Amended { args: args.clone() });
        }
        self.pass_on_note(&resolution);
        Ok(())
    }

    /// Tells the task's model, if it has one, what a person wrote with their approval.
    fn pass_on_note(&mut self, resolution: &Resolution) {
        let has_model = matches!(self.task.assignment.work, Work::Agent(_)) && self.own_remote().is_none();
        if let Some(text) = resolution.approval_note()
            && has_model
            && !self.task.agent.transcript.has_note(&text)
        {
            self.record(Event::Noted { text, fault: false });
        }
    }

    /// A send to a remote agent and an `emit` do not pass the gate, so a possible repeat is approved as the task starts.
    fn may_repeat_write(&self) -> bool {
        let work = &self.task.assignment.work;
        let name = match work {
            Work::Agent(name) if self.own_remote().is_some() => send_tool(name).to_string(),
            Work::Emit(_) => work.label(),
            _ => return false,
        };
        self.decision_context.request.confirms_write(&name)
    }

    fn start_key(&self) -> String {
        self.approval_key(format!(
            "start {} {}",
            self.task.assignment.work.label(),
            self.task.activation.number
        ))
    }

    /// Who approved the start of a tool step. They saw its arguments, so that covers its first call.
    pub(super) fn start_approver(&self) -> Option<String> {
        if !matches!(self.task.assignment.work, Work::Tool(_)) || self.task.activation.retries > 0 {
            return None;
        }
        match self.item(&self.start_key())?.resolution.as_ref()? {
            Resolution { decision: InboxDecision::Approved { .. }, by } => Some(by.clone()),
            _ => None,
        }
    }

    fn acquire_lock(&mut self) -> Progress<()> {
        let assignment = self.task.assignment.clone();
        let Some(lock) = &assignment.lock else { return Ok(()) };
        if self.task.activation.lock_granted {
            return Ok(());
        }
        if assignment.locks_above.contains(lock) {
            let message = format!(
                "the lock `{lock}` is held by a step that this one is part of, so it could never start"
            );
            return Err(FailureKind::Setup.because(message).into());
        }
        if let Some(reason) = &self.task.attempt.lock_refusal {
            return Err(FailureKind::Deadlock.because(reason).into());
        }
        if !self.task.activation.lock_requested {
            self.record(Event::LockRequested { lock: lock.clone() });
            // A workspace is nearly always free, so the run is shown as waiting only if the commit does not grant it.
            if self.task.id.is_root() {
                self.wake_at(self.decision_context.now);
                return self.wait(State::Pending, "its workspace".into());
            }
        }
        let what = if self.task.id.is_root() {
            "its turn in the thread's workspace".into()
        } else {
            format!("the lock `{lock}`")
        };
        self.wait(State::WaitingEvent, what)
    }

    fn run_tool_step(&mut self, tool: &ToolName) -> Progress<Arc<Value>> {
        let args = self.task.assignment.args.clone().unwrap_or_else(|| json!({}));
        let failure = match self.call_tool(&self.task.step_call(), tool, args, None)? {
            CallResult::Value(value) => return Ok(value),
            CallResult::Error(message) => FailureKind::Tool.because(format!("{tool}: {message}")),
            CallResult::Refused(RefusalReason::BadArguments, message) => FailureKind::Input.because(message),
            CallResult::Refused(RefusalReason::UnknownTool, message) => FailureKind::Setup.because(message),
            CallResult::Refused(_, message) => FailureKind::Refused.because(message),
        };
        Err(failure.into())
    }

    fn emit(&mut self, event: &str) -> Progress<Arc<Value>> {
        let mut payload = self.task.assignment.args.clone().unwrap_or_else(|| json!({}));
        if self.holds_events_and_memories() {
            payload =
                match self.await_release(&CallId::of_emit(), WriteTarget::Event(event.into()), payload)? {
                    Release::Send { args, .. } => args,
                    Release::Refused(message) => return Err(FailureKind::Refused.because(message).into()),
                };
        }
        self.record(Event::Emitted { event: event.to_owned(), payload: payload.clone() });
        Ok(Arc::new(payload))
    }

    fn wait_for(&mut self, event: &str, timeout: Option<Millis>) -> Progress<Arc<Value>> {
        if let Some(payload) = &self.task.activation.received_event {
            return Ok(Arc::new(payload.clone()));
        }
        if self.task.attempt.event_wait.is_none() {
            let fields =
                self.task.assignment.args.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
            let until = timeout.map(|timeout| self.decision_context.now + timeout);
            self.record(Event::Listening {
                listener: EventFilter { event: event.to_owned(), fields },
                until,
            });
        } else if self.event_deadline().is_some_and(|until| until <= self.decision_context.now) {
            let message = format!("no `{event}` event came within {}", timeout.unwrap_or_default());
            return Err(FailureKind::Timeout.because(message).into());
        }
        if let Some(until) = self.event_deadline() {
            self.wake_at(until);
        }
        self.wait(State::WaitingEvent, format!("the event `{event}`"))
    }

    fn event_deadline(&self) -> Option<Time> {
        self.task.attempt.event_wait?.deadline
    }

    /// Abandons everything in flight except writes.
    fn abort(&mut self) {
        let calls = &self.task.calls;
        let before = self.task.in_flight.len();
        self.task.in_flight.retain(|call| match call {
            InFlightCall::CancelRemote => true,
            InFlightCall::Tool(id) => calls.get(id).is_some_and(CallRecord::is_open_write),
            InFlightCall::Model | InFlightCall::Cache | InFlightCall::FollowRemote => false,
        });
        self.decision.abort |= self.task.in_flight.len() < before;
        self.decision.effects.retain(Effect::is_write);
    }

    /// Stops the task's calls and children, waits for them, and then undoes its steps. After a person cancels
    /// (`canceled_by`), nothing more may be called, so nothing is undone.
    fn wind_down(&mut self, canceled_by: Option<String>) -> Progress<()> {
        if !self.task.attempt.undoing || canceled_by.is_some() {
            self.abort();
            self.cancel_children(&canceled_by);
            self.give_up_paused_calls();
            self.report_lost_writes();
            self.cancel_remote();
            if !self.task.in_flight.is_empty() || !self.task.children.open.is_empty() {
                return Err(Stop::Wait);
            }
            self.close_running_steps();
        }
        if canceled_by.is_none() { self.undo() } else { Ok(()) }
    }

    /// After a failed attempt: retries, hands over to the fallback, asks a person, or fails the task.
    fn recover(&mut self, failure: Failure) -> Progress<()> {
        let step = self.own_step();
        let remote = self.own_remote();
        let retries = step.map_or(0, |step| step.retries).max(remote.map_or(0, |remote| remote.retries));
        let fallback = step
            .and_then(|step| step.fallback.as_ref())
            .or(remote.and_then(|remote| remote.fallback.as_ref()));
        let is_automatic =
            failure.kind.may_retry() && !self.task.is_uncertain() && !self.task.activation.fell_back;
        if is_automatic && self.task.activation.retries < retries {
            self.record(Event::AttemptStarted { fallback: None });
        } else if is_automatic && let Some(work) = fallback {
            let text = self.handover_note(&failure);
            self.record(Event::AttemptStarted { fallback: Some(work.clone()) });
            self.record(Event::Noted { text, fault: false });
        } else if step.is_some_and(|step| step.on_failure == OnFailure::Ask) {
            let schema = output_schema(self.task, self.decision_context);
            let key = format!("failure {}", self.task.attempt.number);
            let resolution =
                self.ask_person(&key, || InboxRequest::Failure { error: failure.clone(), schema })?;
            match resolution.decision {
                InboxDecision::Approved { .. } => {
                    self.record(Event::AttemptStarted { fallback: None });
                    self.pass_on_note(&resolution);
                }
                InboxDecision::Answered { answer } => {
                    self.end(State::Completed, Arc::new(answer), None, Vec::new())
                }
                InboxDecision::Rejected { .. } | InboxDecision::Expired | InboxDecision::Withdrawn => {
                    self.fail(failure)
                }
            }
        } else {
            self.fail(failure);
        }
        Ok(())
    }

    /// What a fallback is told, including the writes that it must not repeat.
    fn handover_note(&self, failure: &Failure) -> String {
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
            self.task.children.by_id.iter().filter(|(_, child)| {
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

    /// Records the end of the task, and tells its parent.
    fn end(&mut self, state: State, output: Arc<Value>, error: Option<Failure>, artifacts: Vec<Artifact>) {
        let not_sent = self.finish_holding(state);
        let wrote = self.task.wrote() || !artifacts.is_empty() || self.has_sent_or_passed_up_writes();
        let has_held = self.writes_within().next().is_some();
        let cache =
            if state == State::Completed && !wrote && !has_held { self.cache_entry(&output) } else { None };
        let written = match self.task.written() {
            Some(value) if state != State::Completed => Some(Written { value: value.clone() }),
            _ => None,
        };
        let undos = if self.task.id.is_root() { Vec::new() } else { self.undos() };
        let uncertain = self.task.is_uncertain();
        let passages = self.passages_for_parent(&output);
        let is_answer = self.task.id.is_root() && self.run_cites();
        let resolved = is_answer
            .then(|| self.known_passages().resolve_output(&output))
            .filter(|resolved| *resolved != *output);
        let as_written = resolved.is_some().then(|| output.clone());
        let mut output = resolved.map_or(output, Arc::new);
        if let Some(answer) = output.as_str()
            && !not_sent.is_empty()
            && !self.is_test()
            && output_schema(self.task, self.decision_context).is_none()
        {
            output = Arc::new(with_unsent(answer, &not_sent).into());
        }
        let not_searched = self.task.passages.not_searched.clone();
        let ending = Arc::new(TaskOutcome {
            state,
            output,
            error,
            wrote,
            written,
            uncertain,
            undos,
            passages,
            not_searched,
            as_written,
            not_sent,
        });
        self.record(Event::TaskEnded { ending: ending.clone(), artifacts, cache });
        if let Some(parent) = self.task.id.parent() {
            self.send(parent, Event::ChildEnded { child: self.task.id.clone(), ending });
        }
    }

    /// Where to cache the output of a task that completed without a write, if it may be cached at all.
    fn cache_entry(&self, output: &Value) -> Option<CacheEntry> {
        let lifetime = self.own_step()?.cache?;
        let lookup = self.task.activation.cache_lookup.as_ref()?;
        // Only what the step's own agent made, with no help from a person or a fallback, is the answer to its input.
        let was_edited = self
            .task
            .inbox
            .values()
            .any(|item| matches!(item.decision(), Some(InboxDecision::Approved { args: Some(_), .. })));
        let had_help = was_edited || self.task.activation.fell_back || self.task.attempt.failure.is_some();
        // A file's bytes belong to this run, so another run could not read them.
        let has_files = !FileRef::within(output).is_empty();
        // The cache would keep a citation's id, and not its passage.
        if lookup.hit.is_some() || had_help || has_files || !self.task.passages.is_empty() {
            return None;
        }
        Some(CacheEntry { key: lookup.key.clone(), until: self.decision_context.now + lifetime })
    }
}
