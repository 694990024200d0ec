//! The pages that cover many runs, and the cluster.

use super::{Visit, graph};
use crate::guard::Base;
use crate::problem::{Problem, Result};
use crate::rest::{Listing, escaped};
use crate::service::lock;
use convoke_core::definition::Definitions;
use convoke_core::{Millis, RunId, Time, Work};
use convoke_store::{AuditFilter, Item, Period, Scope, now};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

const PAGE: u32 = 50;
/// Of the inbox, the oldest are shown, and of the audit trail the newest.
const ITEMS: usize = 100;
const CALLS: usize = 200;
const HOUR: i64 = 3_600_000;

type Fields = HashMap<String, String>;

fn callable(visit: &Visit) -> Vec<String> {
    visit
        .service
        .current()
        .cluster()
        .definitions
        .names()
        .filter(|name| visit.who.may_call(name))
        .map(Into::into)
        .collect()
}

pub(super) async fn runs(visit: Visit) -> Result<Value> {
    let (mut filter, mut fields) = (visit.query::<Listing>()?.filter(PAGE)?, visit.query::<Fields>()?);
    let size = filter.limit as usize;
    filter.limit += 1;
    let mut runs = visit.service.runs(&visit.who, filter).await?;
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
        "names": callable(&visit),
    }))
}

pub(super) async fn form(visit: Visit) -> Result<Value> {
    visit.who.needs(Scope::Run)?;
    let (current, names) = (visit.service.current(), callable(&visit));
    let definitions = &current.cluster().definitions;
    let wanted = visit.query::<Fields>()?.remove("to").or(current.cluster().entry.clone());
    let to = wanted
        .filter(|to| names.contains(to))
        .or(names.first().cloned())
        .ok_or_else(|| Problem::forbidden("this token may call no agent"))?;
    Ok(json!({
        "description": definitions.description_of(&to),
        "schema": definitions.input_of(&to),
        "needs_text": definitions.agents.contains_key(&to),
        "to": to,
        "names": names,
    }))
}

pub(super) fn item(item: &Item) -> Value {
    let mut shown = json!(item);
    shown["wording"] = item.ask.wording().into();
    shown
}

pub(super) async fn inbox(visit: Visit) -> Result<Value> {
    let items = visit.service.inbox(&visit.who).await?;
    Ok(json!({
        "items": items.iter().take(ITEMS).map(item).collect::<Value>(),
        "more": items.len().saturating_sub(ITEMS),
    }))
}

/// Those that `name` hands work to: its delegates, its steps' agents, its reviewers and its fallbacks.
fn hands_to(definitions: &Definitions, name: &str) -> Vec<String> {
    let (agent, steps) = (definitions.agents.get(name), || {
        definitions.workflows.get(name).into_iter().flat_map(|workflow| workflow.steps.values())
    });
    let works = steps()
        .flat_map(|step| std::iter::once(&step.work).chain(&step.fallback))
        .chain(agent.and_then(|agent| agent.remote.as_ref()?.fallback.as_ref()));
    let terms = definitions
        .work(name)
        .and_then(|work| definitions.terms(&work))
        .into_iter()
        .chain(steps().map(|step| &step.terms));
    let others = works
        .filter(|work| matches!(work, Work::Agent(_) | Work::Workflow(_)))
        .map(Work::label)
        .chain(terms.filter_map(|terms| terms.review.as_ref()?.by.clone()));
    others.chain(agent.into_iter().flat_map(|agent| agent.delegates.clone())).collect()
}

pub(super) async fn cluster(visit: Visit) -> Result<Value> {
    visit.who.needs(Scope::Read)?;
    let (current, names) = (visit.service.current(), callable(&visit));
    let (cluster, catalog) = (current.cluster(), current.runtime.known_tools());
    let handed: Vec<_> = names.iter().map(|name| (name, hands_to(&cluster.definitions, name))).collect();
    let member = |name: &String| {
        let agent = cluster.definitions.agents.get(name);
        let tools = agent.into_iter().flat_map(|agent| {
            let listed = catalog.matching(&agent.tools).into_iter().map(|tool| {
                json!({
                    "name": tool.name.to_string(),
                    "rule": tool.rule_under(&agent.rules),
                    "about": tool.description,
                })
            });
            listed.chain(
                agent
                    .tools
                    .iter()
                    .filter(|tool| !catalog.servers.contains_key(&tool.server))
                    .map(|tool| json!({"name": tool.to_string()})),
            )
        });
        let kind =
            agent.map_or("workflow", |agent| if agent.remote.is_some() { "remote agent" } else { "agent" });
        let base = Base(current.settings().url.clone().unwrap_or_default());
        let callers = handed.iter().filter(|(_, to)| to.contains(name)).map(|(from, _)| from);
        let workflow = cluster.definitions.workflows.get(name);
        let card = || crate::a2a::card_of(&visit.service, name, &base, Some(convoke_a2a::Version::V1));
        json!({
            "id": name,
            "note": kind,
            "link": format!("#{}", escaped(name)),
            "description": cluster.definitions.description_of(name),
            "needs": callers.collect::<Vec<_>>(),
            "is_entry": cluster.entry.as_ref() == Some(name),
            "model": agent.filter(|agent| agent.remote.is_none()).map(|agent| &agent.model),
            "tools": tools.collect::<Value>(),
            "skills": agent.map(|agent| [&agent.preload[..], &agent.skills].concat()),
            "steps": workflow.map(|workflow| workflow.steps.keys().collect::<Vec<_>>()),
            "card": cluster.exposed.contains(name).then(card),
        })
    };
    // An error can name hosts and paths, and quote a server's own output.
    let (health, for_admin) = (lock(&visit.service.health), |text: &String| {
        if visit.who.has(Scope::Admin) { text.clone() } else { "An admin can see the details.".into() }
    });
    let findings = health.findings().map(|it| {
        json!({
            "kind": it.kind,
            "name": it.name,
            "ok": it.result.is_ok(),
            "said": for_admin(it.result.as_ref().unwrap_or_else(|why| why)),
        })
    });
    Ok(json!({
        "graph": graph::layout(names.iter().map(member).collect()),
        "findings": findings.collect::<Value>(),
        "refused": health.refused.as_ref().map(for_admin),
    }))
}

fn days(fields: &Fields, usual: i64) -> Result<i64> {
    let days = fields
        .get("days")
        .map_or(Some(usual), |days| days.parse().ok().filter(|days| (1..=366).contains(days)));
    days.ok_or_else(|| Problem::usage("`days` is from 1 to 366"))
}

pub(super) async fn usage(visit: Visit) -> Result<Value> {
    visit.who.needs(Scope::Read)?;
    let (days, present) = (days(&visit.query()?, 30)?, jiff::ZonedDateTime::now());
    let (length, count, format) = if days == 1 { (HOUR, 24, "%H:00") } else { (24 * HOUR, days, "%m-%d") };
    let offset = i64::from(present.offset().seconds()) * 1_000;
    let since = Time((now().0 + offset) / length * length - offset - (count - 1) * length);
    let (mut periods, mut targets, mut total) =
        (vec![Period::default(); count as usize], BTreeMap::<_, Period>::new(), Period::default());
    for (place, to, more) in
        visit.service.store.usage(&visit.service.access(&visit.who), since, length).await?
    {
        for sum in periods.get_mut(place).into_iter().chain([targets.entry(to).or_default(), &mut total]) {
            let cost = sum.cost.into_iter().chain(more.cost).reduce(|a, b| a + b);
            *sum = Period {
                runs: sum.runs + more.runs,
                failed: sum.failed + more.failed,
                tokens: sum.tokens + more.tokens,
                cost,
                unpriced_calls: sum.unpriced_calls + more.unpriced_calls,
            };
        }
    }
    let label = |place: i64| {
        jiff::Timestamp::from_millisecond(since.0 + place * length + offset)
            .map(|time| time.strftime(format).to_string())
            .ok()
    };
    Ok(json!({
        "days": days,
        "periods": periods,
        "labels": (0..count).map(label).collect::<Vec<_>>(),
        "zone": present.offset().to_string(),
        "targets": targets,
        "total": total,
    }))
}

pub(super) async fn audit(visit: Visit) -> Result<Value> {
    visit.who.needs(Scope::Read)?;
    let fields = visit.query::<Fields>()?;
    let [run, agent, tool] = ["run", "agent", "tool"]
        .map(|name| Some(fields.get(name)?.trim().to_owned()).filter(|value| !value.is_empty()));
    let days = days(&fields, 1)?;
    let since = run.is_none().then(|| now() - Millis((days * 24 * HOUR) as u64));
    let filter = AuditFilter {
        run: run.map(RunId::new),
        agent,
        tool,
        since,
        until: None,
        access: visit.service.access(&visit.who),
    };
    let calls = visit.service.store.audit(&filter).await?;
    Ok(json!({
        "calls": calls.iter().rev().take(CALLS).collect::<Vec<_>>(),
        "total": calls.len(),
        "filter": fields,
        "days": days,
    }))
}
