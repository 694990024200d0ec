//! MCP tools: their names, the rules that say whether a call needs approval, and the catalog of a run's
//! tools.

use crate::data::error::message_error;
use crate::data::id::digest;
use crate::data::schema::Schema;
use crate::data::text;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use wildmatch::WildMatch;

/// The `shell` server's tools for a command, and for a process in the background.
pub(crate) const RUN_COMMAND: &str = "run";
pub const START_PROCESS: &str = "start";
pub const STOP_PROCESS: &str = "stop";

/// A server's tool or, in an agent's `tools` and `rules`, a pattern for several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ToolName {
    pub server: String,
    pub name: String,
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.server, self.name)
    }
}

/// `server.tool`, with a backslash before any dot or backslash in the server's name.
impl From<ToolName> for String {
    fn from(tool: ToolName) -> String {
        format!("{}.{}", tool.server.replace('\\', "\\\\").replace('.', "\\."), tool.name)
    }
}

message_error! {
    /// A stored tool name lacks the dot between its server and its tool.
    pub struct ToolNameError;
}

impl TryFrom<String> for ToolName {
    type Error = ToolNameError;

    fn try_from(text: String) -> Result<ToolName, ToolNameError> {
        let mut server = String::new();
        let mut rest = text.chars();
        while let Some(c) = rest.next() {
            match c {
                '.' => return Ok(ToolName { server, name: rest.collect() }),
                '\\' => server.extend(rest.next()),
                c => server.push(c),
            }
        }
        Err(ToolNameError::new(format!("`{text}` is not server.tool")))
    }
}

impl ToolName {
    /// Whether this pattern covers `tool`.
    pub fn covers(&self, tool: &ToolName) -> bool {
        self.server == tool.server && WildMatch::new(&self.name).matches(&tool.name)
    }

    /// The name that a model is offered: `server__tool`. A name that providers would reject, or that another
    /// server and tool could also spell, is cleaned and given a hash.
    pub fn offered(&self) -> String {
        let plain = format!("{}__{}", self.server, self.name);
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let starts_well = plain.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well
            && plain.len() <= 64
            && plain.chars().all(allowed)
            && plain.find("__") == Some(self.server.len())
        {
            return plain;
        }
        let cleaned: String = plain.chars().map(|c| if allowed(c) { c } else { '_' }).collect();
        let hash = digest(format!("{}\n{}", self.server, self.name).as_bytes());
        format!("{}{}_{}", if starts_well { "" } else { "_" }, text::prefix(&cleaned, 54), &hash[..8])
    }
}

/// How calls to a tool are treated, from the loosest rule to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// The call changes nothing, so it can be repeated or abandoned.
    Read,
    /// The call changes something, and is sent without asking.
    Write,
    /// The call is a write that a person must approve.
    Ask,
    /// The call is never sent.
    Deny,
}

/// Tool patterns, each with the rule for the tools that it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rules(pub Vec<(ToolName, Rule)>);

impl Rules {
    /// The longest matching pattern wins; on a tie, the stricter rule.
    pub fn of(&self, tool: &ToolName) -> Option<Rule> {
        let matching = self.0.iter().filter(|(pattern, _)| pattern.covers(tool));
        matching.map(|(pattern, rule)| (pattern.name.chars().count(), *rule)).max().map(|(_, rule)| rule)
    }
}

/// A tool that a server has listed. A run stores the tools that it began with, for `replay`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: ToolName,
    /// The name by which a model calls it.
    pub offered: String,
    pub description: String,
    pub parameters: Schema,
    /// The server's rule, before an agent's own tightens it.
    pub rule: Rule,
    /// The server declares that sending a call twice does no more than sending it once.
    pub idempotent: bool,
    /// How often a repeatable call is sent again after a time-out or a lost connection.
    pub repeats: u32,
    /// The server declares that it changes nothing.
    pub read_only: bool,
    pub built_in: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_workspace: bool,
    /// Whether its server is the built-in `shell`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shell: bool,
    /// Whether its server works in the workspace, and can reach nothing else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_confined: bool,
    /// Whether its server is the built-in `files`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_files: bool,
}

impl Tool {
    /// The rule for an agent with these rules of its own, which can only tighten the server's.
    pub fn effective_rule(&self, own: &Rules) -> Rule {
        self.rule_in(own).map_or(self.rule, |own| own.max(self.rule))
    }

    /// The shell's `start` can do all that its `run` can. So unless it is named, it is at least as strict.
    pub(crate) fn rule_in(&self, rules: &Rules) -> Option<Rule> {
        let own = rules.of(&self.name);
        if !self.starts_process() || rules.0.iter().any(|(pattern, _)| *pattern == self.name) {
            return own;
        }
        own.max(rules.of(&ToolName { server: self.name.server.clone(), name: RUN_COMMAND.into() }))
    }

    pub(crate) fn starts_process(&self) -> bool {
        self.is_shell && self.name.name == START_PROCESS
    }

    /// Whether a call under this rule could change something that a dry run must leave alone.
    pub(crate) fn writes_outside(&self, rule: Rule) -> bool {
        rule > Rule::Read && !self.is_confined && !self.affects_only_its_run()
    }

    /// Whether it can change only its own run's workspace or processes, so that it needs no approval.
    pub(crate) fn affects_only_its_run(&self) -> bool {
        if self.is_shell { self.name.name == STOP_PROCESS } else { self.built_in && self.in_workspace }
    }
}

/// The tools and remote agents that a run can use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub servers: IndexMap<String, Arc<[Tool]>>,
    /// What each remote agent's card says of it.
    pub agents: IndexMap<String, RemoteAgentInfo>,
}

/// What a remote agent's A2A card tells a planner about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteAgentInfo {
    pub description: String,
    pub input: Option<Schema>,
}

impl Catalog {
    /// The tool's rule for an agent with these tools and rules. One that the agent does not have is denied.
    pub fn rule_for_agent(&self, tool: &Tool, tools: &[ToolName], rules: &Rules) -> Rule {
        let has_tool = self.matching(tools).iter().any(|own| own.name == tool.name);
        if has_tool { tool.effective_rule(rules) } else { Rule::Deny }
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.servers.values().flat_map(|tools| tools.iter())
    }

    pub fn of_server(&self, server: &str) -> &[Tool] {
        self.servers.get(server).map_or(&[], |tools| tools)
    }

    pub fn get(&self, name: &ToolName) -> Option<&Tool> {
        self.of_server(&name.server).iter().find(|tool| tool.name == *name)
    }

    /// The tools that `patterns` cover, denied ones included, in the patterns' order.
    pub fn matching(&self, patterns: &[ToolName]) -> Vec<&Tool> {
        let mut found = IndexMap::new();
        for pattern in patterns {
            let covered = self.of_server(&pattern.server).iter().filter(|tool| pattern.covers(&tool.name));
            found.extend(covered.map(|tool| (&tool.offered, tool)));
        }
        found.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn name(server: &str, name: &str) -> ToolName {
        ToolName { server: server.into(), name: name.into() }
    }

    #[test]
    fn offered_names_are_valid_and_distinct() {
        let long = "x".repeat(69);
        let names = [
            name("My Server", "admin.tools/list"),
            name("My_Server", "admin_tools_list"),
            name("s", &format!("{long}a")),
            name("s", &format!("{long}b")),
            name("a__b", "c"),
            name("a", "b__c"),
            name("a_", "b"),
            name("a", "_b"),
            name("订单", "查询"),
            name("库存", "查询"),
            name("9", "x"),
        ];
        let offered: HashSet<_> = names.iter().map(ToolName::offered).collect();
        assert_eq!(offered.len(), names.len());
        for name in &offered {
            assert!(
                name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'),
                "{name}"
            );
            assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{name}");
        }
        assert_eq!(name("shop", "get_order").offered(), "shop__get_order");
    }

    #[test]
    fn a_stored_name_reads_back_whatever_its_dots() {
        assert_eq!(String::from(name("shop", "a.b")), "shop.a.b");
        for tool in [name("shop", "a.b"), name("a.b", "c"), name("a\\", ".")] {
            assert_eq!(ToolName::try_from(String::from(tool.clone())), Ok(tool));
        }
    }

    #[test]
    fn the_longest_pattern_wins_and_a_tie_goes_to_the_stricter() {
        let rules = Rules(vec![
            (name("s", "*"), Rule::Deny),
            (name("s", "get_*"), Rule::Read),
            (name("s", "*_key"), Rule::Ask),
        ]);
        assert_eq!(rules.of(&name("s", "get_order")), Some(Rule::Read));
        assert_eq!(rules.of(&name("s", "get_key")), Some(Rule::Ask));
        assert_eq!(rules.of(&name("s", "drop")), Some(Rule::Deny));
        assert_eq!(rules.of(&name("other", "drop")), None);
    }
}
