//! The audit trail, newest call first.

use crate::console::page::PageRequest;
use crate::error::{ApiError, Result};
use convoke_core::{RunId, Time};
use convoke_store::{AuditFilter, AuditPosition, Scope};
use serde_json::{Value, json};
use std::collections::HashMap;

const CALLS_PER_PAGE: usize = 100;

pub(in crate::console) async fn audit(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let fields = request.query::<HashMap<String, String>>()?;
    let field = |name: &str| Some(fields.get(name)?.trim().to_owned()).filter(|value| !value.is_empty());
    let position =
        |text: String| parse_position(&text).ok_or_else(|| ApiError::usage("`before` names no call"));
    let filter = AuditFilter {
        run: field("run").map(|run| RunId::new(run.to_lowercase())),
        agent: field("agent"),
        tool: field("tool"),
        search: field("q"),
        approver: field("approver"),
        before: field("before").map(position).transpose()?,
        // The extra call shows whether there is another page.
        limit: Some(CALLS_PER_PAGE + 1),
        access: request.service.run_access(&request.caller),
        ..AuditFilter::default()
    };
    let mut calls = request.service.store.audit(&filter).await?;
    calls.reverse();
    let has_more = calls.len() > CALLS_PER_PAGE;
    calls.truncate(CALLS_PER_PAGE);
    let older = if has_more { calls.last().map(|call| call.position()) } else { None };
    Ok(json!({
        "calls": calls,
        "older": older.map(|AuditPosition { time, run, seq, part }| format!("{}.{run}.{seq}.{part}", time.0)),
        "query": request.query_without(&["before"]),
        "filter": fields,
    }))
}

fn parse_position(text: &str) -> Option<AuditPosition> {
    let mut parts = text.split('.');
    Some(AuditPosition {
        time: Time(parts.next()?.parse().ok()?),
        run: RunId::new(parts.next()?),
        seq: parts.next()?.parse().ok()?,
        part: parts.next()?.parse().ok()?,
    })
}
