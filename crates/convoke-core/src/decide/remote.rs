//! A remote agent's task: send it, follow it, bring its questions to the inbox, and cancel it with ours.
//!
//! A send is a write until the reply that names the remote task is stored. From then on only reads follow.

use super::gate::Recovery;
use super::lifecycle::refused;
use super::verdict::Objection;
use super::{Decider, Effect, Progress, Stop};
use crate::inbox::{Ask, Ruling};
use crate::remote::{Action, Handle, Letter, Phase, SEND};
use crate::task::{Flight, Outcome};
use crate::template::{Scope, render_prompt};
use crate::tool::{Rule, ToolName};
use crate::value::{self, to_text};
use crate::{Event, FailureKind, File, Millis};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

impl Decider<'_> {
    pub(super) fn remote(&mut self, name: &str) -> Progress<Arc<Value>> {
        loop {
            if !self.task.flying.is_empty() {
                return Err(Stop::Wait);
            }
            match (self.task.remote.standing.clone(), self.task.remote.note.clone()) {
                (None, note) => self.send_letter(name, self.first_letter(note), None)?,
                (Some((handle, Phase::Working)), _) => {
                    self.ready_to_send()?;
                    return self.launch(
                        Flight::Remote,
                        Effect::Remote { agent: name.into(), action: Action::Follow(handle) },
                    );
                }
                (Some((handle, Phase::Asking { question, is_approval })), _) => {
                    let key = format!("remote {} {}", self.task.remote.sends, self.task.attempt.number);
                    let text = match self.ask(&key, || {
                        if is_approval { Ask::Remote { question } } else { Ask::Question { question } }
                    })? {
                        (Ruling::Answered { answer }, _) => to_text(&answer).into(),
                        (Ruling::Approved { .. }, _) => "approve".into(),
                        (Ruling::Rejected { .. }, _) if is_approval => "reject".into(),
                        (Ruling::Withdrawn, _) => {
                            self.record(Event::RemoteMoved {
                                handle,
                                phase: Phase::Working,
                                sent: true,
                                ms: Millis(0),
                            });
                            continue;
                        }
                        (ruling, by) => {
                            return Err(FailureKind::Refused
                                .because(refused(&format!("the question from `{name}`"), &ruling, &by))
                                .into());
                        }
                    };
                    self.send_letter(name, Letter { text, ..Letter::default() }, Some(handle))?;
                }
                // A task that has ended takes no more messages, so feedback starts another in its context.
                (Some((handle, Phase::Completed { .. })), Some(text)) => {
                    self.send_letter(
                        name,
                        self.first_letter(Some(text)),
                        Some(Handle { task: None, asked: None, ..handle }),
                    )?;
                }
                (Some((_, Phase::Completed { output, .. })), None) => {
                    match self.verdict(&self.as_declared(&output))? {
                        Ok(()) => return Ok(self.as_declared(&output)),
                        Err(Objection::Review { by, feedback, last: false }) => {
                            self.record(Event::Noted {
                                text: format!("{by} sent your answer back: {feedback}"),
                                fault: false,
                            });
                        }
                        Err(objection) => return Err(objection.into_failure().into()),
                    }
                }
                (Some((_, Phase::Ended { why })), _) => {
                    return Err(FailureKind::Remote.because(format!("`{name}` {why}")).into());
                }
            }
        }
    }

    /// Many agents give JSON as text, or beside a few words.
    fn as_declared(&self, output: &Arc<Value>) -> Arc<Value> {
        let Some(schema) = crate::builtin::output_schema(self.task, self.world)
            .filter(|schema| schema.check(output).is_err())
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

    /// Its task, `args` and needs, whole, and never the run's request.
    fn first_letter(&self, note: Option<String>) -> Letter {
        let assignment = &self.task.assignment;
        let shown = self.view().needs;
        let needs: Vec<_> =
            shown.outputs.iter().map(|(step, output)| json!({"step": step, "output": output.text})).collect();
        let scope = Scope::default().with("text", &assignment.text).with("needs", &needs).with("note", &note);
        let attached = self
            .world
            .request
            .attachments
            .iter()
            .filter(|_| self.task.id.is_root())
            .map(|attachment| attachment.value.clone());
        Letter {
            text: render_prompt(include_str!("../prompts/letter.j2"), &scope).trim_start().into(),
            args: assignment.args.clone(),
            files: attached
                .chain(assignment.args.iter().flat_map(File::within))
                .chain(shown.files.iter().cloned())
                .collect(),
            hops: 0,
        }
    }

    /// Returns `Ok` if the send came to something without leaving this process.
    fn send_letter(&mut self, name: &str, letter: Letter, follows: Option<Handle>) -> Progress<()> {
        let (call, assignment) = (self.task.remote.call(), self.task.assignment.clone());
        // A planned step has counted its hop. Any other way across counts one now, or two clusters could loop.
        let is_planned = assignment.step.is_some() && assignment.workflow.is_none();
        if !is_planned && !self.ledger.may_hop(&self.task.id, assignment.hops) {
            let message = format!(
                "`{name}` was not called, because the hop limit is reached after {} hops. If agents are not \
                 calling each other in a circle, raise `limits.hops`",
                assignment.hops
            );
            return Err(FailureKind::Hops.because(message).into());
        }
        let earlier = self.task.calls.get(&call).map(|call| (call.sent.clone(), call.outcome.clone()));
        let recovery = match earlier {
            Some((_, Some(outcome))) => Recovery::Settled(outcome),
            Some((Some(sent), None)) => self.recover_call(&call, sent)?,
            _ => Recovery::Send { args: json!(letter), by: None },
        };
        let (args, approved_by) = match recovery {
            Recovery::Send { args, by } => (args, by),
            Recovery::Settled(outcome) => {
                let phase = match outcome {
                    Outcome::Value(output) => Phase::Completed { output, files: Vec::new() },
                    Outcome::Error(why) | Outcome::Refused(_, why) => {
                        Phase::Ended { why: format!("could not be given its task: {why}") }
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
        self.ready_to_send()?;
        let letter = Letter {
            hops: assignment.hops + u64::from(!is_planned),
            ..Letter::deserialize(&args).unwrap_or(letter)
        };
        let tool = ToolName { server: name.into(), name: SEND.into() };
        self.record(Event::CallStarted {
            call: call.clone(),
            tool,
            args: Arc::new(json!(letter)),
            rule: Rule::Write,
            repeatable: false,
            approved_by,
            resumed: false,
        });
        self.launch(
            Flight::Call(call.clone()),
            Effect::Remote { agent: name.into(), action: Action::Send { call, letter, follows } },
        )
    }

    /// Part of winding down. A send in flight is seen through first, since its reply names the task.
    pub(super) fn cancel_remote(&mut self) {
        if let Some(handle) = self.task.remote.open().filter(|_| self.task.flying.is_empty()) {
            let effect = Effect::Remote {
                agent: self.task.assignment.work.label(),
                action: Action::Cancel(handle.clone()),
            };
            let _: Progress<()> = self.launch(Flight::Cancel, effect);
        }
    }
}
