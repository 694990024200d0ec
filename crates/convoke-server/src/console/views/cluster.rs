//! The cluster's agents and workflows, who hands work to whom, and the health of what they use.

use crate::console::graph::{self, Edge, EdgeKind, Node};
use crate::console::page::PageRequest;
use crate::error::Result;
use crate::http::file_names::encode_segment;
use crate::http::middleware::BaseUrl;
use crate::service::lock;
use convoke_core::config::definition::Definitions;
use convoke_store::{Scope, rfc3339};
use serde_json::{Value, json};

/// The edges to those that `name` gives work to: its delegates, its steps' agents, its reviewers and its fallbacks.
fn edges_from(definitions: &Definitions, name: &str) -> Vec<Edge> {
    let agent = definitions.agents.get(name);
    let steps = || definitions.workflows.get(name).into_iter().flat_map(|workflow| workflow.steps.values());
    let delegates = agent.into_iter().flat_map(|agent| &agent.delegates).map(String::as_str);
    let workers = steps().filter_map(|step| step.work.name()).chain(delegates);
    let fallbacks = steps()
        .flat_map(|step| &step.fallback)
        .chain(agent.and_then(|agent| agent.remote.as_ref()?.fallback.as_ref()));
    let own_contract = definitions.work(name).and_then(|work| definitions.contract(&work));
    let contracts = own_contract.into_iter().chain(steps().map(|step| &step.contract));
    let reviewers = contracts.filter_map(|contract| contract.review.as_ref()?.by.as_deref());
    let edge = |kind| move |to: &str| Edge { from: name.into(), to: to.into(), kind };
    let edges = workers.map(edge(EdgeKind::Work)).chain(reviewers.map(edge(EdgeKind::Review)));
    edges.chain(fallbacks.filter_map(|work| work.name()).map(edge(EdgeKind::Fallback))).collect()
}

pub(in crate::console) async fn cluster(request: PageRequest) -> Result<Value> {
    request.caller.require_scope(Scope::Read)?;
    let current = request.service.current();
    let names = request.callable_names();
    let cluster = current.cluster();
    let catalog = current.runtime.known_tools();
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
        let workflow = cluster.definitions.workflows.get(name);
        let card = if cluster.exposed.contains(name) {
            let base_url = BaseUrl(current.settings().url.clone().unwrap_or_default());
            Some(crate::a2a::agent_card(&request.service, name, &base_url, Some(convoke_a2a::Version::V1)))
        } else {
            None
        };
        json!({
            "id": name,
            "kind": kind,
            "description": cluster.definitions.description_of(name),
            "is_entry": cluster.entry.as_ref() == Some(name),
            "model": agent.filter(|agent| agent.remote.is_none()).map(|agent| &agent.model),
            "tools": tools.collect::<Value>(),
            "skills": agent.map(|agent| [&agent.preload[..], &agent.skills].concat()),
            "steps": workflow.map(|workflow| workflow.steps.keys().collect::<Vec<_>>()),
            "card": card,
        })
    };
    let members: Vec<_> = names.iter().map(node).collect();
    let graph_node = |(name, member): (&String, &Value)| Node {
        id: name.clone(),
        note: member["model"].as_str().unwrap_or_default().into(),
        values: json!({"link": format!("#{}", encode_segment(name)), "kind": member["kind"]}),
    };
    let nodes: Vec<_> = names.iter().zip(&members).map(graph_node).collect();
    let graph =
        graph::layout(&nodes, names.iter().flat_map(|name| edges_from(&cluster.definitions, name)).collect());
    let health = lock(&request.service.health);
    // Only an admin sees details, since they can name hosts and paths, and quote a server's own output.
    let for_admin = |text: &String| {
        if request.caller.has_scope(Scope::Admin) {
            text.clone()
        } else {
            "An admin can see the details.".into()
        }
    };
    let findings =
        health.probes().flat_map(|probe| probe.findings.iter().map(move |finding| (probe, finding)));
    let findings = findings.map(|(probe, finding)| {
        json!({
        "time": rfc3339(probe.started),
        "ms": probe.length,
                   "kind": finding.kind,
                   "name": finding.name,
                   "ok": finding.result.is_ok(),
                   "details": for_admin(finding.result.as_ref().unwrap_or_else(|error| error)),
               })
    });
    Ok(json!({
        "graph": graph,
    "members": members,
        "findings": findings.collect::<Value>(),
        "reload_error": health.reload_error.as_ref().map(for_admin),
    }))
}
