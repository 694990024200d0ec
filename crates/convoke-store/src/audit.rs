//! The audit trail: each call to an MCP tool, sent or refused, paired with how it ended.

use crate::clusters::accessible;
use crate::db::{Db, text};
use crate::{Access, Record, Result, Store, clock};
use convoke_core::tool::{Rule, ToolName};
use convoke_core::{CallId, Event, Refusal, RunId, TaskId, Time, inbox::Ruling};
use serde::Serialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use wildmatch::WildMatch;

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
    pub outcome: CallOutcome,
    /// Who rejected it, or said how an uncertain call ended.
    pub decided_by: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    Ok,
    Failed,
    /// Sent, and no reply has come.
    Unknown,
    Denied,
    Rejected,
    Expired,
    Invalid,
}

impl Store {
    /// Oldest first.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
        let (store, filter) = (self.clone(), filter.clone());
        self.read(move |db| audit(db, &store, &filter)).await
    }
}

fn audit(db: &Db, store: &Store, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
    let runs = concat!(
        "SELECT id FROM runs WHERE id BETWEEN coalesce(?4, '') AND coalesce(?4, '~') AND ",
        accessible!(),
        " AND created_at <= ?6 AND (ended_at IS NULL OR ended_at >= ?5) ORDER BY id"
    );
    let (cluster, caller, targets) = filter.access.params(store);
    // Each event's JSON starts with its type, so the others need not be parsed.
    let events = r#"SELECT events.*, runs.caller FROM runs JOIN events ON events.run = runs.id
        WHERE runs.id = ?1 AND (body LIKE '{"type":"call%' OR body LIKE '{"type":"task_created"%'
            OR body LIKE '{"type":"asked"%' OR body LIKE '{"type":"decided"%') ORDER BY seq"#;
    let (since, until) = (filter.since.unwrap_or(Time(i64::MIN)), filter.until.unwrap_or(Time(i64::MAX)));
    let mut calls = Vec::new();
    let wanted = |call: &AuditedCall| {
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
        (cluster, caller, targets, filter.run.as_ref().map(RunId::as_str), since.0, until.0),
    )? {
        let mut trail = Trail::default();
        db.all(events, [run], |row| {
            trail.follow(Record::read(row)?, text(row, "caller")?);
            Ok(())
        })?;
        calls.extend(trail.calls.into_iter().filter(wanted));
    }
    calls.sort_by_key(|call| call.time);
    Ok(calls)
}

/// One run's calls.
#[derive(Default)]
struct Trail {
    calls: Vec<AuditedCall>,
    /// The place in `calls` of each call's latest sending.
    latest: HashMap<(TaskId, CallId), usize>,
    /// The same, by the inbox item that asks whether it happened.
    uncertain: HashMap<convoke_core::ItemId, usize>,
    workflow_of_tool_step: HashMap<TaskId, String>,
}

impl Trail {
    fn follow(&mut self, record: Record, caller: &str) {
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
        let sent = |call: &CallId| self.latest.get(&(task.clone(), call.clone())).copied();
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
                    ..entry(call, tool, args, CallOutcome::Unknown)
                });
            }
            Event::CallEnded { call, error, .. } => {
                if let Some(place) = sent(&call) {
                    self.calls[place].outcome =
                        if error.is_some() { CallOutcome::Failed } else { CallOutcome::Ok };
                    self.calls[place].error = error;
                }
            }
            Event::CallLost { call, reason, .. } => {
                sent(&call).into_iter().for_each(|place| self.calls[place].error = Some(reason.clone()))
            }
            Event::CallRefused { call, tool: Some(tool), args, why, message, by, .. } => {
                let outcome = match why {
                    Refusal::Denied => CallOutcome::Denied,
                    Refusal::Rejected => CallOutcome::Rejected,
                    Refusal::Expired => CallOutcome::Expired,
                    _ => CallOutcome::Invalid,
                };
                self.calls.push(AuditedCall {
                    decided_by: by,
                    error: Some(message),
                    ..entry(call, tool, args.into(), outcome)
                });
            }
            Event::Asked { item, ask, .. } => {
                if let convoke_core::inbox::Ask::Uncertain { call, .. } = &*ask {
                    self.uncertain.extend(sent(call).map(|place| (item, place)));
                }
            }
            Event::Decided { item, ruling, by, .. } => {
                let outcome = match ruling {
                    Ruling::Answered { .. } => CallOutcome::Ok,
                    Ruling::Rejected { .. } => CallOutcome::Failed,
                    Ruling::Approved { .. } | Ruling::Expired | Ruling::Withdrawn => return,
                };
                if let Some(call) = self.uncertain.get(&item).map(|&place| &mut self.calls[place]) {
                    (call.outcome, call.decided_by) = (outcome, Some(by));
                }
            }
            _ => {}
        }
    }
}
