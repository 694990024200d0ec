//! MCP servers, and the names by which the file refers to their tools.

use super::{Checker, section};
use crate::Cluster;
use crate::diagnostic::{At, Findings, suggestion};
use crate::file;
use convoke_core::settings::{Scope, Server};
use convoke_core::tool::{Catalog, Rule, Rules, ToolName};
use indexmap::IndexMap;

/// Models choose worse among more tools than this.
const MANY_TOOLS: usize = 10;

pub(super) fn rule(rule: file::Rule) -> Rule {
    match rule {
        file::Rule::Read => Rule::Read,
        file::Rule::Write => Rule::Write,
        file::Rule::Ask => Rule::Ask,
        file::Rule::Deny => Rule::Deny,
    }
}

impl Checker<'_> {
    pub(super) fn read_servers(&mut self) -> IndexMap<String, Server> {
        let enabled = self.file.mcp_servers.iter().filter(|(_, server)| server.disabled != Some(true));
        enabled.filter_map(|(name, server)| Some((name.clone(), self.server(name, server)?))).collect()
    }

    fn server(&mut self, name: &str, written: &file::Server) -> Option<Server> {
        let at = section("mcp_servers").key(name);
        let unusable = self.environment.missing(&at);
        let transport = self.transport(name, written, &at, unusable.is_none())?;
        let rules = written.rules.iter().flatten();
        let rules = rules.map(|(pattern, written)| {
            (ToolName { server: name.into(), name: pattern.trim().into() }, rule(*written))
        });
        let usual = Server::new(transport);
        Some(Server {
            scope: match written.scope {
                None | Some(file::Scope::Shared) => Scope::Shared,
                Some(file::Scope::Run) => Scope::Run,
                Some(file::Scope::Task) => Scope::Task,
            },
            descriptions: written.descriptions.clone().unwrap_or_default(),
            identity: convoke_core::value::fingerprint(serde_json::json!([written, self.folder])),
            timeout: written.timeout.map_or(usual.timeout, |timeout| timeout.0),
            rules: Rules(rules.collect()),
            include_tools: written.include_tools.clone(),
            exclude_tools: written.exclude_tools.clone().unwrap_or_default(),
            repeats: written.repeats.unwrap_or(usual.repeats),
            unusable,
            transport: usual.transport,
        })
    }

    /// `server` or `server.pattern`. Either part may hold dots, so the longest server name that fits is meant.
    pub(super) fn pattern(&mut self, text: &str, at: &At) -> Option<ToolName> {
        let (text, servers) = (text.trim(), &self.file.mcp_servers);
        let splits = text.rmatch_indices('.').map(|(dot, _)| (&text[..dot], &text[dot + 1..]));
        match [(text, "*")].into_iter().chain(splits).find(|(server, _)| servers.contains_key(*server)) {
            Some((server, _)) if servers[server].disabled == Some(true) => {
                self.findings.error(
                    at,
                    format!("the server `{server}` is disabled"),
                    Some("Remove its `disabled`, or this use of it.".into()),
                );
                None
            }
            Some((server, name)) => Some(ToolName { server: server.into(), name: name.into() }),
            None => {
                let server = text.split(['.']).next().unwrap_or(text);
                self.findings.unknown(at, "MCP server", server, servers.keys().map(String::as_str));
                None
            }
        }
    }

    /// `server.tool`.
    pub(super) fn tool(&mut self, text: &str, at: &At) -> Option<ToolName> {
        let tool = self.pattern(text, at)?;
        if tool.name.is_empty() || tool.name.contains(['*', '?']) {
            self.findings.error(
                at,
                "this must name one tool",
                Some(format!("Write `{}.TOOL`.", tool.server)),
            );
            return None;
        }
        Some(tool)
    }
}

/// Holds the file against the tools of the servers in `catalog`.
pub(crate) fn tools(cluster: &Cluster, catalog: &Catalog, findings: &mut Findings) {
    let definitions = &cluster.definitions;
    let is_absent = |tool: &ToolName| {
        catalog.servers.contains_key(&tool.server) && catalog.matching(std::slice::from_ref(tool)).is_empty()
    };
    let help = |tool: &ToolName| {
        Some(suggestion(
            &tool.name,
            catalog.of_server(&tool.server).iter().map(|tool| tool.name.name.as_str()),
        ))
    };
    for (user, tool) in
        definitions.reach(definitions.names()).tools.into_iter().filter(|(_, tool)| is_absent(tool))
    {
        let at = match definitions.agents.get(user) {
            Some(agent) => section("agents")
                .key(user)
                .key("tools")
                .key(agent.tools.iter().position(|own| own == tool).unwrap_or(0)),
            None => {
                let mut steps = definitions.workflows[user].steps.iter();
                let step =
                    steps.find(|(_, step)| step.work.label() == tool.to_string()).map_or("", |(id, _)| id);
                section("workflows").key(user).key("steps").key(step).key("tool")
            }
        };
        findings.error(&at, format!("the server `{}` has no tool `{}`", tool.server, tool.name), help(tool));
    }
    for (name, server) in &cluster.servers {
        for (pattern, _) in server.rules.0.iter().filter(|(pattern, _)| is_absent(pattern)) {
            let at = section("mcp_servers").key(name).key("rules").key(&pattern.name).on_key();
            findings.warn(&at, "this rule matches none of the server's tools", help(pattern));
        }
    }
    for (name, server) in &cluster.servers {
        for tool in server
            .descriptions
            .keys()
            .map(|tool| ToolName { server: name.clone(), name: tool.clone() })
            .filter(is_absent)
        {
            findings.warn(
                &section("mcp_servers").key(name).key("descriptions").key(&tool.name).on_key(),
                "the server has no such tool",
                help(&tool),
            );
        }
    }
    for (name, id, step) in definitions
        .workflows
        .iter()
        .flat_map(|(name, workflow)| workflow.steps.iter().map(move |(id, step)| (name, id, step)))
    {
        let Some(tool) =
            (if let convoke_core::Work::Tool(tool) = &step.work { catalog.get(tool) } else { None })
        else {
            continue;
        };
        // Arguments that are one expression are not known until the step runs.
        let is_lacking = |key: &&str| {
            step.args
                .as_ref()
                .is_none_or(|args| args.0.as_object().is_some_and(|given| !given.contains_key(*key)))
        };
        for key in tool.parameters.json()["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| key.as_str())
            .filter(is_lacking)
        {
            findings.error(
                &section("workflows").key(name).key("steps").key(id).key("tool"),
                format!("{} needs the argument `{key}`", tool.name),
                Some("Add it under `args`.".into()),
            );
        }
    }
    super::skills::tools(cluster, catalog, findings);
    for (name, agent) in &definitions.agents {
        let listed = catalog
            .matching(&agent.tools)
            .into_iter()
            .filter(|tool| tool.rule_under(&agent.rules) != Rule::Deny)
            .count();
        let count =
            listed + agent.tools.iter().filter(|tool| !catalog.servers.contains_key(&tool.server)).count();
        if count > MANY_TOOLS && agent.max_tools.is_none() {
            let message =
                format!("`{name}` has {count} tools, and models choose badly among more than {MANY_TOOLS}");
            let help = "Narrow the patterns, split it into specialists, or set `max_tools` to have it \
                search for them.";
            findings.warn(&section("agents").key(name).key("tools").on_key(), message, Some(help.into()));
        }
    }
}
