//! Runs a task on a remote agent: sends it, follows it, brings its questions to the inbox, and cancels it
//! with the local task.
//!
//! A send counts as a write until the reply that names the remote task is stored. Following the task is a
//! read.

use super::gate::Recovery;
use super::holding::Release;
use super::verdict::Objection;
use super::{Decider, Effect, Progress, Stop};
use crate::config::tool::Rule;
use crate::data::file::FileRef;
use crate::data::id::CallId;
use crate::data::template::{Scope, render_prompt};
use crate::data::time::Millis;
use crate::data::value;
use crate::data::value::to_text;
use crate::journal::changes::WriteTarget;
use crate::journal::event::Event;
use crate::journal::failure::FailureKind;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::remote::{RemoteAction, RemoteMessage, RemotePhase, RemoteTaskHandle, send_tool};
use crate::prompt_files;
use crate::prompting::context::output_schema;
use crate::task::{CallResult, InFlightCall};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

impl Decider<'_> {
    pub(super) fn run_remote_agent(&mut self, name: &str) -> Progress<Arc<Value>> {
        loop {
            if self.task.is_busy() {
                return Err(Stop::Wait);
            }
            let note = self.task.remote.note.clone();
            let Some((handle, phase)) = self.task.remote.latest.clone() else {
                self.send_message(name, self.opening_message(note), None)?;
                continue;
            };
            match phase {
                RemotePhase::Working => {
                    self.ready_to_send()?;
                    let effect = Effect::Remote { agent: name.into(), action: RemoteAction::Follow(handle) };
                    return self.launch(InFlightCall::FollowRemote, effect);
                }
                RemotePhase::Asking { question, is_approval } => {
                    self.relay_question(name, handle, question, is_approval)?
                }
                // A task that has ended takes no more messages, so feedback starts another in its context.
                RemotePhase::Completed { .. } if note.is_some() => {
                    let same_context = RemoteTaskHandle { task: None, asked: None, ..handle };
                    self.send_message(name, self.opening_message(note), Some(same_context))?;
                }
                RemotePhase::Completed { output, .. } => {
                    let output = self.extract_declared_output(&output);
                    match self.judge_output(&output)? {
                        Ok(()) => return Ok(output),
                        Err(Objection::Review { by, feedback, is_last_round: false }) => {
                            let text = format!("{by} sent your answer back: {feedback}");
                            self.record(Event::Noted { text, fault: false });
                        }
                        Err(objection) => return Err(objection.into_failure().into()),
                    }
                }
                RemotePhase::Ended { why } => {
                    return Err(FailureKind::Remote.because(format!("`{name}` {why}")).into());
                }
            }
        }
    }

    /// Puts the remote agent's question in the inbox, and sends the decision back.
    fn relay_question(
        &mut self,
        name: &str,
        handle: RemoteTaskHandle,
        question: String,
        is_approval: bool,
    ) -> Progress<()> {
        let key = format!("remote {} {}", self.task.remote.sends, self.task.attempt.number);
        let request = || {
            if is_approval { InboxRequest::Remote { question } } else { InboxRequest::Question { question } }
        };
        let resolution = self.ask_person(&key, request)?;
        let text: String = match &resolution.decision {
            InboxDecision::Answered { answer } => to_text(answer).into_owned(),
            InboxDecision::Approved { .. } => "approve".into(),
            InboxDecision::Rejected { .. } if is_approval => "reject".into(),
            InboxDecision::Withdrawn => {
                self.record(Event::RemoteMoved {
                    handle,
                    phase: RemotePhase::Working,
                    sent: true,
                    ms: Millis(0),
                });
                return Ok(());
            }
            InboxDecision::Rejected { .. } | InboxDecision::Expired => {
                let message = resolution.refusal_message(&format!("the question from `{name}`"));
                return Err(FailureKind::Refused.because(message).into());
            }
        };
        self.send_message(name, RemoteMessage { text, ..RemoteMessage::default() }, Some(handle))
    }

    /// Finds the part of `output` that fits the task's schema. Many agents return JSON as text, or beside a
    /// few words.
    fn extract_declared_output(&self, output: &Arc<Value>) -> Arc<Value> {
        let Some(schema) =
            output_schema(self.task, self.decision_context).filter(|schema| schema.check(output).is_err())
        else {
            return output.clone();
        };
        let parts = output.as_array().map_or(std::slice::from_ref(&**output), Vec::as_slice);
        let mut data = parts
            .iter()
            .filter_map(|part| part.as_str().map_or(Some(part.clone()), |text| value::parse(text).ok()));
        let found =
            if output.is_array() { data.find(|part| schema.check(part).is_ok()) } else { data.next() };
        found.map_or_else(|| output.clone(), Arc::new)
    }

    /// The message that starts a remote task: the task's text, `args` and needs in full, and never the run's
    /// request.
    fn opening_message(&self, note: Option<String>) -> RemoteMessage {
        let assignment = &self.task.assignment;
        let shown = self.view().needs;
        let needs: Vec<_> =
            shown.outputs.iter().map(|(step, output)| json!({"step": step, "output": output.text})).collect();
        let scope = Scope::default().with("text", &assignment.text).with("needs", &needs).with("note", &note);
        let attachments =
            if self.task.id.is_root() { &self.decision_context.request.attachments[..] } else { &[][..] };
        let attached = attachments.iter().map(|attachment| attachment.value.clone());
        RemoteMessage {
            text: render_prompt(prompt_files::REMOTE_MESSAGE, scope).trim_start().into(),
            args: assignment.args.clone(),
            files: attached
                .chain(assignment.args.iter().flat_map(FileRef::within))
                .chain(shown.files.iter().cloned())
                .collect(),
            hops: 0,
        }
    }

    /// Sends a message. It returns `Ok` without sending if an earlier send has been settled, as by a person.
    fn send_message(
        &mut self,
        name: &str,
        outgoing: RemoteMessage,
        follows: Option<RemoteTaskHandle>,
    ) -> Progress<()> {
        let call = self.task.remote.send_id();
        let assignment = self.task.assignment.clone();
        // A planned step has counted its hop. Any other task counts one now, or two clusters could loop.
        let is_planned = assignment.step.is_some() && assignment.workflow.is_none();
        if !is_planned && !self.ledger.may_hop(&self.task.id, assignment.hops) {
            let message = format!(
                "`{name}` was not called, because the hop limit is reached after {} hops. If agents are not \
                 calling each other in a circle, raise `limits.hops`",
                assignment.hops
            );
            return Err(FailureKind::Hops.because(message).into());
        }
        let earlier = self.task.calls.get(&call).map(|call| (call.sent.clone(), call.result.clone()));
        let recovery = match earlier {
            Some((_, Some(result))) => Recovery::Settled(result),
            Some((Some(sent), None)) => self.recover_call(&call, sent)?,
            // A reply to the remote task's own question is what a person has just decided.
            _ if follows.as_ref().is_some_and(|handle| handle.task.is_some()) => {
                Recovery::Send { args: json!(outgoing), approved_by: None }
            }
            _ => self.first_send(&call, name, json!(outgoing))?,
        };
        let (args, approved_by) = match recovery {
            Recovery::Send { args, approved_by } => (args, approved_by),
            Recovery::Settled(result) => {
                let phase = match result {
                    CallResult::Value(output) => RemotePhase::Completed { output, files: Vec::new() },
                    CallResult::Error(why) | CallResult::Refused(_, why) => {
                        RemotePhase::Ended { why: format!("could not be given its task: {why}") }
                    }
                };
                self.record(Event::RemoteMoved {
                    handle: follows.unwrap_or_default(),
                    phase,
                    sent: true,
                    ms: Millis(0),
                });
                return Ok(());
            }
        };
        self.wait_while_deferred(None)?;
        self.ready_to_send()?;
        let outgoing = RemoteMessage {
            hops: assignment.hops + u64::from(!is_planned),
            ..RemoteMessage::deserialize(&args).unwrap_or(outgoing)
        };
        self.record(Event::CallStarted {
            call: call.clone(),
            tool: send_tool(name),
            args: Arc::new(json!(outgoing)),
            rule: Rule::Write,
            repeatable: false,
            approved_by,
            resumed: false,
        });
        self.launch(
            InFlightCall::Tool(call.clone()),
            Effect::Remote {
                agent: name.into(),
                action: RemoteAction::Send { call, letter: outgoing, follows },
            },
        )
    }

    /// A message that has not been sent yet may be mocked or held.
    fn first_send(&mut self, call: &CallId, name: &str, args: Value) -> Progress<Recovery> {
        if let Some(result) = self.mock_call(call, &send_tool(name), Rule::Write, &args) {
            return Ok(Recovery::Settled(result));
        }
        if !self.is_holding() {
            return Ok(Recovery::Send { args, approved_by: None });
        }
        let target = WriteTarget::RemoteAgent(name.into());
        if self.hold_if_unread(call, &target, &args) {
            return Ok(Recovery::Settled(self.end_call(call, Ok(Value::Null))));
        }
        match self.await_release(call, target, args)? {
            Release::Send { args, approved_by } => Ok(Recovery::Send { args, approved_by }),
            Release::Refused(message) => Err(FailureKind::Refused.because(message).into()),
        }
    }

    /// Part of winding down. A send in flight must end first, since its reply names the remote task.
    pub(super) fn cancel_remote(&mut self) {
        if self.task.is_busy() {
            return;
        }
        let Some(handle) = self.task.remote.open_task().cloned() else { return };
        let agent = self.task.assignment.work.label();
        self.task.in_flight.insert(InFlightCall::CancelRemote);
        self.decision.effects.push(Effect::Remote { agent, action: RemoteAction::Cancel(handle) });
    }
}
