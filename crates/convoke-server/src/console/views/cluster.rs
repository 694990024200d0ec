//! Gathers the template values for every page but that of a single run. Each page has one function.

use super::{PageRequest, graph, inbox_card};
use crate::error::{ApiError, Result};
use crate::http::file_names::encode_segment;
use crate::http::middleware::BaseUrl;
use crate::rest::RunsQuery;
use crate::service::lock;
use convoke_core::config::definition::Definitions;
use convoke_core::{Millis, RunId, Time, Work};
use convoke_store::{AuditFilter, Scope, UsageTotals, now};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

const RUNS_PER_PAGE: u32 = 50;
/// The oldest items are the ones shown.
const MAX_INBOX_ITEMS: usize = 100;
/// The newest calls are the ones shown.
const MAX_AUDIT_CALLS: usize = 200;
/// In milliseconds.
const HOUR: i64 = 3_600_000;

type QueryFields = HashMap<String, String>;

/// The agents and workflows that the viewer may call.
fn callable_names(request: &PageRequest) -> Vec<String> {
    request
        .service
        .current()
        .cluster()
        .definitions
        .names()
        .filter(|name| request.caller.may_call(name))
        .map(Into::into)
        .collect()
}

pub(super) async fn runs(request: PageRequest) -> Result<Value> {
    let mut filter = request.query::<RunsQuery>()?.into_filter(RUNS_PER_PAGE)?;
    let mut fields = request.query::<QueryFields>()?;
    let size = filter.limit as usize;
    // The extra run shows whether there is another page.
    filter.limit += 1;
    let mut runs = request.service.list_runs(&request.caller, filter).await?;
    let has_more = runs.len() > size;
    runs.truncate(size);
    let is_first = fields.remove("before").is_none();
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish();
    Ok(json!({
        "runs": runs,
        "has_more": has_more,
        "is_first": is_first,
        "query": query,
        "filter": fields,
        "names": callable_names(&request),
    }))
}

pub(super) async fn new_run_form(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Run)?;
    let current = request.service.current();
    let names = callable_names(&request);
    let definitions = &current.cluster().definitions;
    let requested = request.query::<QueryFields>()?.remove("to").or(current.cluster().entry.clone());
    let to = requested
        .filter(|to| names.contains(to))
        .or(names.first().cloned())
        .ok_or_else(|| ApiError::forbidden("this token may call no agent"))?;
    Ok(json!({
        "description": definitions.description_of(&to),
        "schema": definitions.input_of(&to),
        "needs_text": definitions.agents.contains_key(&to),
        "to": to,
        "names": names,
    }))
}

pub(super) async fn inbox(request: PageRequest) -> Result<Value> {
    let items = request.service.list_inbox(&request.caller).await?;
    Ok(json!({
        "items": items.iter().take(MAX_INBOX_ITEMS).map(inbox_card).collect::<Value>(),
        "more": items.len().saturating_sub(MAX_INBOX_ITEMS),
    }))
}

/// The agents and workflows that `name` gives work to: its delegates, its steps' agents, its reviewers and
/// its fallbacks.
fn work_recipients(definitions: &Definitions, name: &str) -> Vec<String> {
    let agent = definitions.agents.get(name);
    let steps = || definitions.workflows.get(name).into_iter().flat_map(|workflow| workflow.steps.values());
    let works = steps()
        .flat_map(|step| std::iter::once(&step.work).chain(&step.fallback))
        .chain(agent.and_then(|agent| agent.remote.as_ref()?.fallback.as_ref()));
    let contracts = definitions
        .work(name)
        .and_then(|work| definitions.contract(&work))
        .into_iter()
        .chain(steps().map(|step| &step.contract));
    let others = works
        .filter(|work| matches!(work, Work::Agent(_) | Work::Workflow(_)))
        .map(Work::label)
        .chain(contracts.filter_map(|contract| contract.review.as_ref()?.by.clone()));
    others.chain(agent.into_iter().flat_map(|agent| agent.delegates.clone())).collect()
}

pub(super) async fn cluster(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let current = request.service.current();
    let names = callable_names(&request);
    let cluster = current.cluster();
    let catalog = current.runtime.known_tools();
    let recipients: Vec<_> =
        names.iter().map(|name| (name, work_recipients(&cluster.definitions, name))).collect();
    let node = |name: &String| {
        let agent = cluster.definitions.agents.get(name);
        let tools = agent.into_iter().flat_map(|agent| {
            let listed = catalog.matching(&agent.tools).into_iter().map(|tool| {
                json!({
                    "name": tool.name.to_string(),
                    "rule": tool.effective_rule(&agent.rules),
                    "about": tool.description,
                })
            });
            // The tools of a server that has not been reached yet are shown as the cluster file writes them.
            let unlisted = agent.tools.iter().filter(|tool| !catalog.servers.contains_key(&tool.server));
            listed.chain(unlisted.map(|tool| json!({"name": tool.to_string()})))
        });
        let kind = match agent {
            Some(agent) if agent.remote.is_some() => "remote agent",
            Some(_) => "agent",
            None => "workflow",
        };
        let callers = recipients.iter().filter(|(_, to)| to.contains(name)).map(|(from, _)| from);
        let workflow = cluster.definitions.workflows.get(name);
        let card = if cluster.exposed.contains(name) {
            let base_url = BaseUrl(current.settings().url.clone().unwrap_or_default());
            Some(crate::a2a::agent_card(&request.service, name, &base_url, Some(convoke_a2a::Version::V1)))
        } else {
            None
        };
        json!({
            "id": name,
            "note": kind,
            "link": format!("#{}", encode_segment(name)),
            "description": cluster.definitions.description_of(name),
            "needs": callers.collect::<Vec<_>>(),
            "is_entry": cluster.entry.as_ref() == Some(name),
            "model": agent.filter(|agent| agent.remote.is_none()).map(|agent| &agent.model),
            "tools": tools.collect::<Value>(),
            "skills": agent.map(|agent| [&agent.preload[..], &agent.skills].concat()),
            "steps": workflow.map(|workflow| workflow.steps.keys().collect::<Vec<_>>()),
            "card": card,
        })
    };
    let health = lock(&request.service.health);
    // Only an admin sees details, since they can name hosts and paths, and quote a server's own output.
    let for_admin = |text: &String| {
        if request.caller.has_scope(Scope::Admin) {
            text.clone()
        } else {
            "An admin can see the details.".into()
        }
    };
    let findings = health.findings().map(|finding| {
        json!({
            "kind": finding.kind,
            "name": finding.name,
            "ok": finding.result.is_ok(),
            "details": for_admin(finding.result.as_ref().unwrap_or_else(|error| error)),
        })
    });
    Ok(json!({
        "graph": graph::layout(names.iter().map(node).collect()),
        "findings": findings.collect::<Value>(),
        "reload_error": health.reload_error.as_ref().map(for_admin),
    }))
}

fn parse_days(fields: &QueryFields, default: i64) -> Result<i64> {
    let Some(text) = fields.get("days") else { return Ok(default) };
    match text.parse::<i64>() {
        Ok(days @ 1..=366) => Ok(days),
        _ => Err(ApiError::usage("`days` is from 1 to 366")),
    }
}

fn add_period(sum: &mut UsageTotals, period: &UsageTotals) {
    sum.runs += period.runs;
    sum.failed += period.failed;
    sum.tokens += period.tokens;
    sum.unpriced_calls += period.unpriced_calls;
    if let Some(cost) = period.cost {
        sum.cost = Some(sum.cost.unwrap_or(0.0) + cost);
    }
}

pub(super) async fn usage(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let days = parse_days(&request.query()?, 30)?;
    let local_now = jiff::ZonedDateTime::now();
    let (period_length, count, format) =
        if days == 1 { (HOUR, 24, "%H:00") } else { (24 * HOUR, days, "%m-%d") };
    // Periods start on the hour, or at midnight, in the server's time zone.
    let offset = i64::from(local_now.offset().seconds()) * 1_000;
    let last_period_start = (now().0 + offset) / period_length * period_length - offset;
    let since = Time(last_period_start - (count - 1) * period_length);
    let mut periods = vec![UsageTotals::default(); count as usize];
    let mut by_target: BTreeMap<String, UsageTotals> = BTreeMap::new();
    let mut total = UsageTotals::default();
    let access = request.service.run_access(&request.caller);
    for (index, target, period) in request.service.store.usage(&access, since, period_length).await? {
        if let Some(sum) = periods.get_mut(index) {
            add_period(sum, &period);
        }
        add_period(by_target.entry(target).or_default(), &period);
        add_period(&mut total, &period);
    }
    let label = |index: i64| {
        jiff::Timestamp::from_millisecond(since.0 + index * period_length + offset)
            .map(|time| time.strftime(format).to_string())
            .ok()
    };
    Ok(json!({
        "days": days,
        "periods": periods,
        "labels": (0..count).map(label).collect::<Vec<_>>(),
        "zone": local_now.offset().to_string(),
        "targets": by_target,
        "total": total,
    }))
}

pub(super) async fn audit(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let fields = request.query::<QueryFields>()?;
    let [run, agent, tool] = ["run", "agent", "tool"]
        .map(|name| Some(fields.get(name)?.trim().to_owned()).filter(|value| !value.is_empty()));
    let days = parse_days(&fields, 1)?;
    // All of a run's calls are shown, however old they are.
    let since = if run.is_some() { None } else { Some(now() - Millis((days * 24 * HOUR) as u64)) };
    let filter = AuditFilter {
        run: run.map(RunId::new),
        agent,
        tool,
        since,
        until: None,
        access: request.service.run_access(&request.caller),
    };
    let calls = request.service.store.audit(&filter).await?;
    Ok(json!({
        "calls": calls.iter().rev().take(MAX_AUDIT_CALLS).collect::<Vec<_>>(),
        "total": calls.len(),
        "filter": fields,
        "days": days,
    }))
}
