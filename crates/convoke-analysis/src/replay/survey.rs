//! Tries the current rules and workflows on many recorded runs.

use super::{Difference, ReplayError, replay, with_current_settings};
use convoke_core::config::tool::{Catalog, Rule, ToolName};
use convoke_core::{CallId, Event, RunId, Time};
use convoke_spec::Cluster;
use convoke_store::{Record, Store};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub runs: usize,
    pub rules: Vec<RuleEffect>,
    /// The runs in which some task would do something else, each with the first such point.
    pub differences: Vec<RunDifference>,
    /// The runs whose agent or workflow the file no longer has.
    pub skipped: Vec<RunId>,
}

/// The calls to one tool that a rule now treats in another way.
#[derive(Debug, Serialize)]
pub struct RuleEffect {
    pub tool: String,
    /// The agent whose own `rules` or `tools` do it. Without one, it is the server's rule.
    pub agent: Option<String>,
    pub effect: Effect,
    pub calls: usize,
    pub runs: Vec<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Stops,
    Asks,
    NoLongerAsks,
}

#[derive(Debug, Serialize)]
pub struct RunDifference {
    pub run: RunId,
    #[serde(flatten)]
    pub difference: Difference,
}

/// Covers the real runs that began since that time, newest first.
pub async fn survey(cluster: &Cluster, store: &Store, since: Time) -> Result<Survey, ReplayError> {
    let mut survey = Survey::default();
    let mut rules = BTreeMap::new();
    let mut catalogs = HashMap::new();
    for (run, version) in store.runs_since(since).await? {
        survey.runs += 1;
        if !catalogs.contains_key(&version) {
            catalogs.insert(
                version.clone(),
                with_current_settings(&store.definitions_of_run(&run).await?.1, cluster),
            );
        }
        for (effect, tool, agent) in
            changed_calls(cluster, &catalogs[&version], &store.events(&run, 0).await?)
        {
            let (calls, runs): &mut (usize, Vec<RunId>) = rules.entry((effect, tool, agent)).or_default();
            *calls += 1;
            if runs.last() != Some(&run) {
                runs.push(run.clone());
            }
        }
        match replay(cluster, store, &run, false).await {
            Ok(replay) => survey
                .differences
                .extend(replay.difference.map(|difference| RunDifference { run, difference })),
            Err(ReplayError::TargetRemoved { .. }) => survey.skipped.push(run),
            Err(error) => return Err(error),
        }
    }
    survey.rules = rules
        .into_iter()
        .map(|((effect, tool, agent), (calls, runs))| RuleEffect { tool, agent, effect, calls, runs })
        .collect();
    Ok(survey)
}

/// Each call counts once, however often it was sent.
fn changed_calls(
    cluster: &Cluster,
    catalog: &Catalog,
    journal: &[Record],
) -> Vec<(Effect, String, Option<String>)> {
    let mut agents_of_held = HashMap::new();
    let mut changed = BTreeMap::new();
    for Record { task, agent, event, .. } in journal {
        match event {
            Event::CallHeld { number, write, .. } => {
                agents_of_held.insert(CallId::of_held_write(*number), &write.agent);
            }
            Event::CallStarted { call, tool, rule, .. } if !cluster.peers.contains_key(&tool.server) => {
                let agent =
                    if call.is_from_model() { Some(agent) } else { agents_of_held.get(call).copied() };
                if call.is_for_changes() && agent.is_none() {
                    continue;
                }
                let Some((today, agent)) = rule_today(cluster, catalog, tool, agent) else { continue };
                let effect = match (*rule, today) {
                    (_, Rule::Deny) => Effect::Stops,
                    (Rule::Read | Rule::Write, Rule::Ask) => Effect::Asks,
                    (Rule::Ask, Rule::Read | Rule::Write) => Effect::NoLongerAsks,
                    _ => continue,
                };
                // A held write has been reviewed whatever its rule.
                if effect == Effect::Stops || !call.is_for_changes() {
                    changed.insert((task, call), (effect, tool.to_string(), agent));
                }
            }
            _ => {}
        }
    }
    changed.into_values().collect()
}

/// Also returns the agent, if its own settings make the rule. It is `None` for a tool that the run's catalog lacks.
fn rule_today(
    cluster: &Cluster,
    catalog: &Catalog,
    name: &ToolName,
    agent: Option<&String>,
) -> Option<(Rule, Option<String>)> {
    if !cluster.servers.contains_key(&name.server) {
        return Some((Rule::Deny, None));
    }
    let tool = catalog.get(name)?;
    let Some(own) = agent.and_then(|agent| cluster.definitions.agents.get(agent)) else {
        return Some((tool.rule, None));
    };
    let rule = catalog.rule_for_agent(tool, &own.tools, &own.rules);
    Some((rule, if rule == tool.rule { None } else { agent.cloned() }))
}
