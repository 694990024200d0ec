//! Checks a loaded cluster against the tools that its MCP servers have listed. These checks need running
//! servers, so they are not part of loading.

use crate::check::section;
use crate::cluster::Cluster;
use crate::diagnostic::{Diagnostics, KeyPath, suggestion};
use convoke_core::Work;
use convoke_core::config::definition::Definitions;
use convoke_core::config::skills::names_tool;
use convoke_core::config::tool::{Catalog, Rule, ToolName};
use convoke_core::data::text::listed;

/// Models choose worse among more tools than this.
const MANY_TOOLS: usize = 15;

/// A server that is not in `catalog` has not listed its tools, so no use of them is reported as an error.
pub(crate) fn check_against_tools(cluster: &Cluster, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    check_tools_exist(&cluster.definitions, catalog, diagnostics);
    check_rules_and_descriptions(cluster, catalog, diagnostics);
    check_required_arguments(&cluster.definitions, catalog, diagnostics);
    // A skill's `allowed-tools` may refer to any server, so all of them must have listed their tools.
    if catalog.servers.len() == cluster.servers.len() {
        check_allowed_tools(&cluster.definitions, catalog, diagnostics);
    }
    check_tool_counts(&cluster.definitions, catalog, diagnostics);
}

/// Whether the server has listed its tools, and none matches this name or pattern.
fn is_absent(tool: &ToolName, catalog: &Catalog) -> bool {
    catalog.servers.contains_key(&tool.server) && catalog.matching(std::slice::from_ref(tool)).is_empty()
}

fn suggest_tool(tool: &ToolName, catalog: &Catalog) -> String {
    suggestion(&tool.name, catalog.of_server(&tool.server).iter().map(|known| known.name.name.as_str()))
}

fn check_tools_exist(definitions: &Definitions, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    for (user, tool) in definitions.dependencies(definitions.names()).tools {
        if is_absent(tool, catalog) {
            let message = format!("the server `{}` has no tool `{}`", tool.server, tool.name);
            diagnostics.error(
                &locate_use(definitions, user, tool),
                message,
                Some(suggest_tool(tool, catalog)),
            );
        }
    }
}

/// Where the agent or workflow `user` names `tool`.
fn locate_use(definitions: &Definitions, user: &str, tool: &ToolName) -> KeyPath {
    if let Some(agent) = definitions.agents.get(user) {
        let index = agent.tools.iter().position(|own| own == tool).unwrap_or(0);
        return section("agents").key(user).key("tools").key(index);
    }
    let mut steps = definitions.workflows[user].steps.iter();
    let step = steps.find(|(_, step)| step.work.label() == tool.to_string()).map_or("", |(id, _)| id);
    section("workflows").key(user).key("steps").key(step).key("tool")
}

fn check_rules_and_descriptions(cluster: &Cluster, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    for (name, server) in &cluster.servers {
        for (pattern, _) in server.rules.0.iter().filter(|(pattern, _)| is_absent(pattern, catalog)) {
            let at = section("mcp_servers").key(name).key("rules").key(&pattern.name).on_key();
            diagnostics.warn(
                &at,
                "this rule matches none of the server's tools",
                Some(suggest_tool(pattern, catalog)),
            );
        }
    }
    for (name, server) in &cluster.servers {
        for tool_name in server.descriptions.keys() {
            let tool = ToolName { server: name.clone(), name: tool_name.clone() };
            if is_absent(&tool, catalog) {
                let at = section("mcp_servers").key(name).key("descriptions").key(tool_name).on_key();
                diagnostics.warn(&at, "the server has no such tool", Some(suggest_tool(&tool, catalog)));
            }
        }
    }
}

/// Reports each tool step that leaves out an argument that its tool requires.
fn check_required_arguments(definitions: &Definitions, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    for (name, workflow) in &definitions.workflows {
        for (id, step) in &workflow.steps {
            let Work::Tool(tool_name) = &step.work else { continue };
            let Some(tool) = catalog.get(tool_name) else { continue };
            // Arguments that are one expression are not known until the step runs.
            let is_missing = |key: &&str| {
                step.args
                    .as_ref()
                    .is_none_or(|args| args.0.as_object().is_some_and(|given| !given.contains_key(*key)))
            };
            let required = tool.parameters.json()["required"].as_array().into_iter().flatten();
            for key in required.filter_map(|key| key.as_str()).filter(is_missing) {
                diagnostics.error(
                    &section("workflows").key(name).key("steps").key(id).key("tool"),
                    format!("{} needs the argument `{key}`", tool.name),
                    Some("Add it under `args`.".into()),
                );
            }
        }
    }
}

/// Warns of each skill whose `allowed-tools` names a tool that no server has.
fn check_allowed_tools(definitions: &Definitions, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    for (name, skill) in &definitions.skills {
        let is_unknown = |entry: &&String| !catalog.tools().any(|tool| names_tool(entry, &tool.name));
        let unknown: Vec<_> = skill.allowed_tools.iter().flatten().filter(is_unknown).collect();
        if unknown.is_empty() {
            continue;
        }
        let user = definitions
            .agents
            .iter()
            .find(|(_, agent)| agent.skills.contains(name) || agent.preload.contains(name));
        let at = match user {
            Some((agent_name, _)) => section("agents").key(agent_name).key("skills"),
            None => section("skills"),
        };
        let message = format!("the skill `{name}` allows tools that no server here has: {}", listed(unknown));
        let help = "Other hosts' names are ignored. `convoke skill check` says more.";
        diagnostics.warn(&at.on_key(), message, Some(help.into()));
    }
}

fn check_tool_counts(definitions: &Definitions, catalog: &Catalog, diagnostics: &mut Diagnostics) {
    for (name, agent) in &definitions.agents {
        let matching = catalog.matching(&agent.tools);
        let usable =
            matching.into_iter().filter(|tool| tool.effective_rule(&agent.rules) != Rule::Deny).count();
        // A pattern for a server that has not listed its tools counts as one tool.
        let unlisted = agent.tools.iter().filter(|tool| !catalog.servers.contains_key(&tool.server)).count();
        let count = usable + unlisted;
        if count > MANY_TOOLS && agent.max_tools.is_none() {
            let message =
                format!("`{name}` has {count} tools, and models choose badly among more than {MANY_TOOLS}");
            let help = "Narrow the patterns, split it into specialists, or set `max_tools` to have it \
                search for them.";
            diagnostics.warn(&section("agents").key(name).key("tools").on_key(), message, Some(help.into()));
        }
    }
}
