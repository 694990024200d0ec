//! The audit trail: each call to an MCP tool, sent or refused, paired with how it ended.

use crate::clusters::{Access, accessible};
use crate::db::{Db, text};
use crate::journal::{EventType, Record, type_is_one_of};
use crate::{Result, Store, clock};
use convoke_core::config::tool::{Rule, ToolName};
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{CallId, Event, RefusalReason, RunId, TaskId, Time};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use wildmatch::WildMatch;

/// The events that [`RunTrail::apply`] reads.
const AUDITED_EVENTS: [EventType; 8] = [
    EventType::CallTakenBack,
    EventType::TaskCreated,
    EventType::CallStarted,
    EventType::CallEnded,
    EventType::CallLost,
    EventType::CallRefused,
    EventType::Asked,
    EventType::Decided,
];

/// Which calls [`Store::audit`] returns.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub run: Option<RunId>,
    pub agent: Option<String>,
    pub access: Access,
    /// `server.tool`, a pattern for it, a server or a bare tool name.
    pub tool: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

/// One tool call in the audit trail.
#[derive(Debug, Serialize)]
pub struct AuditedCall {
    #[serde(with = "clock")]
    pub time: Time,
    pub run: RunId,
    pub task: TaskId,
    pub call: CallId,
    pub caller: String,
    /// The agent that made the call or, for a tool step, its workflow.
    pub agent: String,
    pub tool: String,
    pub args: Arc<Value>,
    pub rule: Option<Rule>,
    pub approved_by: Option<String>,
    pub outcome: AuditOutcome,
    /// Who rejected it, or said how an uncertain call ended.
    pub decided_by: Option<String>,
    pub error: Option<String>,
}

/// How an audited call ended. The last four are calls that were never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditOutcome {
    Ok,
    Failed,
    /// Sent, and no reply has come.
    Unknown,
    Denied,
    Rejected,
    Expired,
    Invalid,
    /// A message to the run stopped it before it was sent.
    Withdrawn,
}

impl Store {
    /// The calls that match the filter, oldest first.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
        let store = self.clone();
        let filter = filter.clone();
        self.read(move |db| audit(db, &store, &filter)).await
    }
}

fn audit(db: &Db, store: &Store, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
    let runs = concat!(
        "SELECT id FROM runs WHERE id BETWEEN coalesce($6, '') AND coalesce($6, '~') AND ",
        accessible!(),
        " AND created_at <= $8 AND (ended_at IS NULL OR ended_at >= $7) ORDER BY id"
    );
    let events = format!(
        "SELECT events.*, runs.caller FROM runs JOIN events ON events.run = runs.id
        WHERE runs.id = $1 AND {} ORDER BY seq",
        type_is_one_of(db, &AUDITED_EVENTS)
    );
    let since = filter.since.unwrap_or(Time(i64::MIN));
    let until = filter.until.unwrap_or(Time(i64::MAX));
    let mut calls = Vec::new();
    let matches_filter = |call: &AuditedCall| {
        (since..=until).contains(&call.time)
            && filter.agent.as_ref().is_none_or(|agent| *agent == call.agent)
            && filter.tool.as_ref().is_none_or(|tool| {
                [tool.clone(), format!("{tool}.*"), format!("*.{tool}")]
                    .iter()
                    .any(|pattern| WildMatch::new(pattern).matches(&call.tool))
            })
    };
    for run in db.values::<String>(
        runs,
        filter.access.params(store, (filter.run.as_ref().map(RunId::as_str), since.0, until.0)),
    )? {
        let mut trail = RunTrail::default();
        db.map_rows(&events, [run], |row| {
            trail.apply(Record::read(row)?, text(row, "caller")?);
            Ok(())
        })?;
        calls.extend(trail.calls.into_iter().filter(matches_filter));
    }
    calls.sort_by_key(|call| call.time);
    Ok(calls)
}

/// Builds one run's audit trail from its events.
#[derive(Default)]
struct RunTrail {
    calls: Vec<AuditedCall>,
    /// The position in `calls` of the latest time that each call was sent.
    latest: HashMap<(TaskId, CallId), usize>,
    /// The position of each call with an unknown outcome, by the inbox item that asks whether it happened.
    uncertain: HashMap<convoke_core::ItemId, usize>,
    workflow_of_tool_step: HashMap<TaskId, String>,
}

impl RunTrail {
    fn apply(&mut self, record: Record, caller: &str) {
        let Record { time, run, task, agent, event, .. } = record;
        let agent = self.workflow_of_tool_step.get(&task).cloned().unwrap_or(agent);
        let entry = |call: CallId, tool: ToolName, args, outcome| AuditedCall {
            time,
            run,
            task: task.clone(),
            call,
            caller: caller.to_owned(),
            agent,
            tool: tool.to_string(),
            args,
            rule: None,
            approved_by: None,
            outcome,
            decided_by: None,
            error: None,
        };
        let position_of = |call: &CallId| self.latest.get(&(task.clone(), call.clone())).copied();
        match event {
            Event::TaskCreated { assignment } if matches!(assignment.work, convoke_core::Work::Tool(_)) => {
                self.workflow_of_tool_step
                    .extend(assignment.workflow.clone().map(|name| (task.clone(), name)));
            }
            Event::CallStarted { call, tool, args, rule, approved_by, resumed: false, .. } => {
                self.latest.insert((task.clone(), call.clone()), self.calls.len());
                self.calls.push(AuditedCall {
                    rule: Some(rule),
                    approved_by,
                    ..entry(call, tool, args, AuditOutcome::Unknown)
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
                self.calls.push(AuditedCall {
                    decided_by: by,
                    error: Some(message),
                    ..entry(call, tool, args.into(), outcome)
                });
            }
            Event::Asked { item, ask, .. } => {
                if let convoke_core::journal::inbox::InboxRequest::Uncertain { call, .. } = &*ask {
                    self.uncertain.extend(position_of(call).map(|position| (item, position)));
                }
            }
            Event::Decided { item, decision, by, .. } => {
                let outcome = match decision {
                    InboxDecision::Answered { .. } => AuditOutcome::Ok,
                    InboxDecision::Rejected { .. } => AuditOutcome::Failed,
                    InboxDecision::Approved { .. } | InboxDecision::Expired | InboxDecision::Withdrawn => {
                        return;
                    }
                };
                if let Some(call) = self.uncertain.get(&item).map(|&position| &mut self.calls[position]) {
                    call.outcome = outcome;
                    call.decided_by = Some(by);
                }
            }
            _ => {}
        }
    }
}
