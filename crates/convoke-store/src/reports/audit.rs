//! The audit trail: each call to an MCP tool, sent or refused, paired with how it ended.

mod trail;

use crate::clusters::{Access, accessible};
use crate::db::{Db, text};
use crate::journal::{EventType, Record, type_is_one_of};
use crate::{Result, Store, clock};
use convoke_core::config::tool::Rule;
use convoke_core::data::value::{leaves, to_text};
use convoke_core::{CallId, RunId, TaskId, Time};
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use trail::{AUDITED_EVENTS, RunTrail};
use wildmatch::WildMatch;

/// Which calls [`Store::audit`] returns. Letter case and spaces around a text do not matter.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub run: Option<RunId>,
    pub agent: Option<String>,
    pub access: Access,
    /// `server.tool`, a pattern for it, a server or a bare tool name.
    pub tool: Option<String>,
    /// Text that the arguments have, as they were proposed or sent.
    pub search: Option<String>,
    /// Part of the name of whoever approved, rejected or settled the call.
    pub approver: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub before: Option<AuditPosition>,
    /// Only this many of the newest.
    pub limit: Option<usize>,
}

/// A call's place in the order of all calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AuditPosition {
    pub time: Time,
    pub run: RunId,
    pub seq: i64,
    /// It tells apart the writes that one decision has refused.
    pub part: usize,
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
    /// For a start that a person rejected, this is `start NAME`, unless it is a tool step's.
    pub tool: String,
    pub args: Arc<Value>,
    pub rule: Option<Rule>,
    pub approved_by: Option<String>,
    pub outcome: AuditOutcome,
    /// Who rejected it, or said how an uncertain call ended.
    pub decided_by: Option<String>,
    pub error: Option<String>,
    /// What was asked for, if a person changed it before approving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed_args: Option<Value>,
    /// Who approved the start of the agent or workflow that the call is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_approved_by: Option<String>,
    /// What the approver wrote, or the result that a person gave for an uncertain call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why a person rejected it, or counted it as failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip)]
    seq: i64,
    #[serde(skip)]
    part: usize,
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

impl AuditedCall {
    pub fn position(&self) -> AuditPosition {
        AuditPosition { time: self.time, run: self.run.clone(), seq: self.seq, part: self.part }
    }
}

impl AuditFilter {
    fn matches(&self, call: &AuditedCall) -> bool {
        let fits_tool = |tool: String| {
            let patterns = [format!("{tool}.*"), format!("*.{tool}"), tool];
            patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(&call.tool))
        };
        let is_in_arguments = |text: String| {
            let mut versions = std::iter::once(&*call.args).chain(&call.proposed_args);
            versions.any(|args| {
                leaves(args)
                    .map(to_text)
                    .chain([args.to_string().into()])
                    .any(|own| own.to_lowercase().contains(&text))
            })
        };
        let is_approver = |name: String| {
            [&call.approved_by, &call.start_approved_by, &call.decided_by]
                .into_iter()
                .flatten()
                .any(|by| by.to_lowercase().contains(&name))
        };
        self.since.is_none_or(|since| since <= call.time)
            && self.until.is_none_or(|until| call.time <= until)
            && self.before.as_ref().is_none_or(|before| call.position() < *before)
            && folded(&self.agent).is_none_or(|agent| agent == call.agent.to_lowercase())
            && folded(&self.tool).is_none_or(fits_tool)
            && folded(&self.search).is_none_or(is_in_arguments)
            && folded(&self.approver).is_none_or(is_approver)
    }

    /// A text that the journal of every matching run has, and that JSON and `lower` write in only one way.
    fn text_in_journal(&self) -> Option<String> {
        let tool = folded(&self.tool);
        let texts = [folded(&self.search), folded(&self.approver), tool];
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c.is_alphabetic() && !c.is_lowercase();
        let parts = texts.iter().flatten().flat_map(|text| text.split(|c| !is_plain(c)));
        parts.max_by_key(|part| part.len()).map(Into::into)
    }
}

fn folded(text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| text.trim().to_lowercase())
}

impl Store {
    /// The calls that match the filter, oldest first.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
        let store = self.clone();
        let filter = filter.clone();
        self.read(move |db| db.without_timeout(|| audit(db, &store, &filter))).await
    }
}

fn audit(db: &Db, store: &Store, filter: &AuditFilter) -> Result<Vec<AuditedCall>> {
    // The runs that ended last come first, so that the search can stop once it has the newest calls.
    let decisive = [EventType::CallStarted, EventType::CallRefused, EventType::Asked, EventType::Decided];
    let runs = concat!(
        "SELECT id, coalesce(ended_at, $8) FROM runs WHERE id BETWEEN coalesce($6, '') AND coalesce($6, '~') AND ",
        accessible!(),
        " AND created_at <= $8 AND (ended_at IS NULL OR ended_at >= $7)"
    );
    let runs = &format!(
        "{runs} AND EXISTS (SELECT 1 FROM events WHERE events.run = runs.id AND {}
        AND ($9 IS NULL OR lower(body) LIKE '%' || $9 || '%')) ORDER BY 2 DESC",
        type_is_one_of(db, &decisive)
    );
    let events = format!(
        "SELECT events.*, runs.caller FROM runs JOIN events ON events.run = runs.id
        WHERE runs.id = $1 AND {} ORDER BY seq",
        type_is_one_of(db, &AUDITED_EVENTS)
    );
    let run = filter.run.as_ref().map(RunId::as_str);
    let since = filter.since.map_or(i64::MIN, |time| time.0);
    let until =
        filter.until.or(filter.before.as_ref().map(|before| before.time)).map_or(i64::MAX, |time| time.0);
    let wanted_text = if run.is_none() { filter.text_in_journal() } else { None };
    let limit = filter.limit.unwrap_or(usize::MAX);
    let mut calls = BTreeMap::<AuditPosition, AuditedCall>::new();
    for (run, ended) in
        db.rows::<(String, i64)>(runs, filter.access.params(store, (run, since, until, wanted_text)))?
    {
        if calls.len() == limit && calls.first_key_value().is_none_or(|(oldest, _)| ended < oldest.time.0) {
            break;
        }
        let mut trail = RunTrail::default();
        db.map_rows(&events, [run], |row| {
            trail.apply(Record::read(row)?, text(row, "caller")?);
            Ok(())
        })?;
        for call in trail.calls.into_iter().filter(|call| filter.matches(call)) {
            calls.insert(call.position(), call);
            if calls.len() > limit {
                calls.pop_first();
            }
        }
    }
    Ok(calls.into_values().collect())
}
