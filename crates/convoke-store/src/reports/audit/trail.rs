//! Builds one run's audit trail from its events.

use super::{AuditOutcome, AuditedCall};
use crate::journal::{EventType, Record};
use convoke_core::data::value::to_text;
use convoke_core::journal::changes::{Choices, ListedWrite};
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{CallId, Event, ItemId, RefusalReason, TaskId};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// The events that [`RunTrail::apply`] reads.
pub(super) const AUDITED_EVENTS: [EventType; 8] = [
    EventType::CallTakenBack,
    EventType::TaskCreated,
    EventType::CallStarted,
    EventType::CallEnded,
    EventType::CallLost,
    EventType::CallRefused,
    EventType::Asked,
    EventType::Decided,
];

#[derive(Default)]
pub(super) struct RunTrail {
    pub(super) calls: Vec<AuditedCall>,
    /// The position in `calls` of the latest time that each call was sent.
    latest: HashMap<(TaskId, CallId), usize>,
    open_items: HashMap<ItemId, Arc<InboxRequest>>,
    /// What people have decided on the calls that are yet to be sent or refused. A tool step's start has no call.
    decisions: HashMap<(TaskId, Option<CallId>), Remarks>,
    workflow_of_tool_step: HashMap<TaskId, String>,
    /// The agent whose model made each write that a holder sends.
    agents_of_writes: HashMap<(TaskId, CallId), String>,
    /// Who approved each task's start, and their note.
    approved_starts: HashMap<String, (String, Option<String>)>,
}

/// What a person's decision adds to a call's entry.
#[derive(Default)]
struct Remarks {
    shown_args: Option<Value>,
    note: Option<String>,
    reason: Option<String>,
}

impl RunTrail {
    pub(super) fn apply(&mut self, record: Record, caller: &str) {
        let Record { seq, time, run, task, agent, event } = record;
        let agent = self.workflow_of_tool_step.get(&task).cloned().unwrap_or(agent);
        let entry = |call: CallId, tool: String, args, outcome| AuditedCall {
            time,
            run: run.clone(),
            task: task.clone(),
            call,
            caller: caller.to_owned(),
            agent: agent.clone(),
            tool,
            args,
            rule: None,
            approved_by: None,
            outcome,
            decided_by: None,
            error: None,
            proposed_args: None,
            start_approved_by: None,
            note: None,
            reason: None,
            seq,
            part: 0,
        };
        let position_of = |call: &CallId| self.latest.get(&(task.clone(), call.clone())).copied();
        match event {
            Event::TaskCreated { assignment } if matches!(assignment.work, convoke_core::Work::Tool(_)) => {
                self.workflow_of_tool_step
                    .extend(assignment.workflow.clone().map(|name| (task.clone(), name)));
            }
            Event::CallStarted { call, tool, args, rule, approved_by, resumed: false, .. } => {
                self.latest.insert((task.clone(), call.clone()), self.calls.len());
                let Remarks { shown_args, note, .. } = self.take_remarks(&task, &call);
                let start = task
                    .lineage()
                    .filter_map(|id| Some((id, self.approved_starts.get(id)?)))
                    .max_by_key(|(id, _)| id.len());
                let (start_approved_by, start_note) = start.map(|(_, start)| start.clone()).unzip();
                self.calls.push(AuditedCall {
                    start_approved_by,
                    agent: self.agents_of_writes.get(&(task.clone(), call.clone())).unwrap_or(&agent).clone(),
                    proposed_args: shown_args.filter(|shown| *shown != *args),
                    note: note.or(start_note.flatten()),
                    rule: Some(rule),
                    approved_by,
                    ..entry(call, tool.to_string(), args, AuditOutcome::Unknown)
                });
            }
            Event::CallEnded { call, error, .. } => {
                if let Some(position) = position_of(&call) {
                    self.calls[position].outcome =
                        if error.is_some() { AuditOutcome::Failed } else { AuditOutcome::Ok };
                    self.calls[position].error = error;
                }
            }
            Event::CallTakenBack { call } => {
                if let Some(position) = position_of(&call) {
                    self.calls[position].outcome = AuditOutcome::Withdrawn;
                }
            }
            Event::CallLost { call, reason, .. } => {
                if let Some(position) = position_of(&call) {
                    self.calls[position].error = Some(reason);
                }
            }
            Event::CallRefused { call, tool: Some(tool), args, why, message, by, .. } => {
                let outcome = match why {
                    RefusalReason::Denied => AuditOutcome::Denied,
                    RefusalReason::Rejected => AuditOutcome::Rejected,
                    RefusalReason::Expired => AuditOutcome::Expired,
                    RefusalReason::Withdrawn => AuditOutcome::Withdrawn,
                    _ => AuditOutcome::Invalid,
                };
                let reason = self.take_remarks(&task, &call).reason;
                self.calls.push(AuditedCall {
                    reason,
                    decided_by: by,
                    error: Some(message),
                    ..entry(call, tool.to_string(), args.into(), outcome)
                });
            }
            Event::Asked { item, ask, .. } => {
                self.open_items.insert(item, ask);
            }
            Event::Decided { item, decision, by, .. } => {
                let Some(ask) = self.open_items.remove(&item) else { return };
                let is_tool_step = self.workflow_of_tool_step.contains_key(&task);
                match (&*ask, decision) {
                    (InboxRequest::Changes(changes), decision) => {
                        let (dropped, note, reason) = match decision {
                            InboxDecision::Approved { args, note } => {
                                (Choices::of(args.as_ref()).unwrap_or_default().drop, note, None)
                            }
                            InboxDecision::Rejected { reason } => {
                                (changes.writes.iter().map(|write| write.number).collect(), None, reason)
                            }
                            _ => return,
                        };
                        for write in &changes.writes {
                            if dropped.contains(&write.number) {
                                let entry = entry(
                                    write.call.clone(),
                                    write.tool.clone(),
                                    write.args.clone().into(),
                                    AuditOutcome::Rejected,
                                );
                                let (agent, decided_by, reason) =
                                    (write.agent.clone(), Some(by.clone()), reason.clone().or(note.clone()));
                                self.calls.push(AuditedCall {
                                    agent,
                                    decided_by,
                                    reason,
                                    part: write.number,
                                    ..entry
                                });
                            } else {
                                self.note_approval(&task, write, note.clone());
                            }
                        }
                    }
                    (InboxRequest::Start { name, args, .. }, InboxDecision::Rejected { reason }) => {
                        let name = if is_tool_step { name.clone() } else { format!("start {name}") };
                        let args = args.clone().unwrap_or_default().into();
                        let entry = entry(CallId::new("start"), name, args, AuditOutcome::Rejected);
                        self.calls.push(AuditedCall { decided_by: Some(by), reason, ..entry });
                    }
                    (InboxRequest::Start { .. }, InboxDecision::Approved { note, .. }) if !is_tool_step => {
                        self.approved_starts.insert(task.to_string(), (by, note));
                    }
                    (_, decision) => self.decided(task, &ask, decision, by),
                }
            }
            _ => {}
        }
    }

    /// A second approval of the same write keeps the arguments that were first proposed.
    fn note_approval(&mut self, holder: &TaskId, write: &ListedWrite, note: Option<String>) {
        let sender = if write.call.is_for_changes() { holder } else { &write.task };
        self.agents_of_writes.insert((sender.clone(), write.call.clone()), write.agent.clone());
        let remarks = self.decisions.entry((sender.clone(), Some(write.call.clone()))).or_default();
        remarks.shown_args.get_or_insert_with(|| write.args.clone());
        remarks.note = note.or(remarks.note.take());
    }

    fn take_remarks(&mut self, task: &TaskId, call: &CallId) -> Remarks {
        let of_start = self.decisions.remove(&(task.clone(), None));
        self.decisions.remove(&(task.clone(), Some(call.clone()))).or(of_start).unwrap_or_default()
    }

    fn decided(&mut self, task: TaskId, ask: &InboxRequest, decision: InboxDecision, by: String) {
        let (call, shown_args) = match ask {
            InboxRequest::Call { call, args, .. } | InboxRequest::Uncertain { call, args, .. } => {
                (Some(call.clone()), Some(args.clone()))
            }
            InboxRequest::Start { args, .. } if self.workflow_of_tool_step.contains_key(&task) => {
                (None, args.clone())
            }
            _ => return,
        };
        let (outcome, note, reason) = match decision {
            InboxDecision::Approved { note, .. } => (None, note, None),
            InboxDecision::Rejected { reason } => (Some(AuditOutcome::Failed), None, reason),
            InboxDecision::Answered { answer } => (
                Some(AuditOutcome::Ok),
                Some(to_text(&answer).into_owned()).filter(|text| !text.is_empty()),
                None,
            ),
            InboxDecision::Expired | InboxDecision::Withdrawn => return,
        };
        if let (InboxRequest::Uncertain { call, .. }, Some(outcome)) = (ask, outcome) {
            if let Some(&position) = self.latest.get(&(task, call.clone())) {
                let settled = &mut self.calls[position];
                settled.outcome = outcome;
                settled.decided_by = Some(by);
                settled.reason = reason;
                settled.note = note.or(settled.note.take());
            }
        } else {
            self.decisions.insert((task, call), Remarks { shown_args, note, reason });
        }
    }
}
