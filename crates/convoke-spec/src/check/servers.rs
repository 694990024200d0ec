//! Checks the `mcp_servers` section, and resolves the names by which the file refers to tools.

pub(crate) mod tools;
pub(crate) mod transports;

use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file;
use convoke_core::config::settings::{Scope, Server};
use convoke_core::config::tool::{Rule, Rules, ToolName};
use indexmap::IndexMap;

pub(crate) fn build_rule(rule: file::ToolRule) -> Rule {
    match rule {
        file::ToolRule::Read => Rule::Read,
        file::ToolRule::Write => Rule::Write,
        file::ToolRule::Ask => Rule::Ask,
        file::ToolRule::Deny => Rule::Deny,
    }
}

impl Checker<'_> {
    pub(crate) fn read_servers(&mut self) -> IndexMap<String, Server> {
        let enabled = self.file.mcp_servers.iter().filter(|(_, server)| server.disabled != Some(true));
        let servers: IndexMap<_, _> = enabled
            .filter_map(|(name, server)| Some((name.clone(), self.build_server(name, server)?)))
            .collect();
        let in_workspace = servers.iter().filter(|(_, server)| server.uses_workspace());
        self.definitions.workspace_servers = in_workspace.map(|(name, _)| name.clone()).collect();
        servers
    }

    fn build_server(&mut self, name: &str, raw: &file::McpServer) -> Option<Server> {
        let at = section("mcp_servers").key(name);
        let unusable = self.environment.missing(&at);
        let transport = self.build_transport(name, raw, &at, unusable.is_none())?;
        let rules = raw.rules.iter().flatten();
        let rules = rules.map(|(pattern, rule)| {
            (ToolName { server: name.into(), name: pattern.trim().into() }, build_rule(*rule))
        });
        let defaults = Server::new(transport);
        let unusable = unusable.or_else(|| defaults.knowledge()?.embeddings.as_ref()?.unusable.clone());
        Some(Server {
            scope: match raw.scope {
                None | Some(file::ConnectionScope::Shared) if defaults.belongs_to_run() => Scope::Run,
                None | Some(file::ConnectionScope::Shared) => Scope::Shared,
                Some(file::ConnectionScope::Run) => Scope::Run,
                Some(file::ConnectionScope::Task) => Scope::Task,
            },
            descriptions: raw.descriptions.clone().unwrap_or_default(),
            identity: convoke_core::data::value::fingerprint(serde_json::json!([raw, self.folder])),
            timeout: raw.timeout.map_or(defaults.timeout, |timeout| timeout.millis),
            rules: Rules(rules.collect()),
            include_tools: raw.include_tools.clone(),
            exclude_tools: raw.exclude_tools.clone().unwrap_or_default(),
            repeats: raw.repeats.unwrap_or(defaults.repeats),
            unusable,
            transport: defaults.transport,
        })
    }

    /// Resolves `server` or `server.pattern`. Either part may contain dots, so the longest server name that
    /// fits is used.
    pub(crate) fn resolve_tool_pattern(&mut self, text: &str, at: &KeyPath) -> Option<ToolName> {
        let text = text.trim();
        let servers = &self.file.mcp_servers;
        let splits = text.rmatch_indices('.').map(|(dot, _)| (&text[..dot], &text[dot + 1..]));
        match [(text, "*")].into_iter().chain(splits).find(|(server, _)| servers.contains_key(*server)) {
            Some((server, _)) if servers[server].disabled == Some(true) => {
                self.diagnostics.error(
                    at,
                    format!("the server `{server}` is disabled"),
                    Some("Remove its `disabled`, or this use of it.".into()),
                );
                None
            }
            Some((server, name)) => Some(ToolName { server: server.into(), name: name.into() }),
            None => {
                let server = text.split(['.']).next().unwrap_or(text);
                self.diagnostics.unknown_name(at, "MCP server", server, servers.keys().map(String::as_str));
                None
            }
        }
    }

    /// Resolves `server.tool`, which must have no wildcard.
    pub(crate) fn resolve_tool(&mut self, text: &str, at: &KeyPath) -> Option<ToolName> {
        let tool = self.resolve_tool_pattern(text, at)?;
        if tool.name.is_empty() || tool.name.contains(['*', '?']) {
            self.diagnostics.error(
                at,
                "this must name one tool",
                Some(format!("Write `{}.TOOL`.", tool.server)),
            );
            return None;
        }
        Some(tool)
    }
}
