//! The restrictions that a skill declares in `allowed-tools` and `allowed-domains`, and the order of its
//! dependencies.

use crate::config::definition::{Definitions, Skill};
use crate::config::tool::{Catalog, Tool, ToolName};
use crate::data::error::message_error;
use crate::data::text::{clip, listed};
use crate::data::value;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

/// The `shell` server's tool for a skill's scripts.
pub const RUN_SCRIPT: &str = "run_script";

/// What a built-in server is told beside a call's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuiltinCallContext {
    pub domains: Option<Domains>,
    /// The skills whose folders a command may read, in the order in which they were loaded.
    pub skills: Vec<String>,
    /// Whether the result goes to a step and not to a model. Nobody would then notice a mark that says it was
    /// cut.
    pub is_step: bool,
    /// The [`FileVersion`](crate::FileVersion)s that the task has seen, by path.
    pub versions: IndexMap<String, String>,
    /// Asks a `files` server's `write` or `edit` for the difference that it would make, and to change nothing.
    pub only_diff: bool,
}

/// The domains that a task may access, each with its subdomains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domains {
    pub(crate) names: Vec<String>,
    /// The skills that list them.
    pub(crate) skills: Vec<String>,
}

message_error! {
    /// The loaded skills do not allow a call or a web address.
    pub struct SkillRestrictionError;
}

impl Domains {
    pub fn check(&self, url: &url::Url) -> Result<(), SkillRestrictionError> {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let covers = |name: &String| {
            name == "*"
                || host.strip_suffix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if self.names.iter().any(covers) {
            return Ok(());
        }
        Err(SkillRestrictionError::new(format!(
            "{} is not among the `allowed-domains` of {}: {}",
            clip(host, 100),
            skills_phrase(&self.skills),
            listed(&self.names)
        )))
    }

    /// Checks each argument that is a web address and nothing else.
    pub(crate) fn check_arguments(&self, args: &Value) -> Result<(), SkillRestrictionError> {
        let urls = value::leaves(args).filter_map(|leaf| url::Url::parse(leaf.as_str()?.trim()).ok());
        urls.filter(url::Url::is_special).try_for_each(|url| self.check(&url))
    }
}

/// "the skill `a`", or "the skills `a`, `b`".
pub(crate) fn skills_phrase<T: AsRef<str>>(skills: &[T]) -> String {
    format!("the skill{} {}", if skills.len() == 1 { "" } else { "s" }, listed(skills))
}

/// Whether an entry of `allowed-tools` means this tool: `server.tool`, a server, a bare name, or a pattern.
/// Other hosts write `mcp__server__tool`.
pub fn names_tool(entry: &str, tool: &ToolName) -> bool {
    let entry = entry.strip_prefix("mcp__").unwrap_or(entry);
    let pattern = WildMatch::new(entry);
    entry == tool.server
        || [&tool.name, &tool.to_string(), &tool.offered()].into_iter().any(|name| pattern.matches(name))
}

impl Tool {
    /// Whether it is the built-in tool that runs a skill's scripts.
    pub fn runs_scripts(&self) -> bool {
        self.built_in && self.name.name == RUN_SCRIPT
    }
}

impl Skill {
    /// The entries of `allowed-tools` that are for other hosts. `server.tool` is Convoke's own spelling, so
    /// it counts even where no such tool exists.
    pub fn foreign_tools<'a>(&'a self, catalog: &Catalog) -> Vec<&'a str> {
        let is_ours = |entry: &str| {
            entry.contains('.') && !entry.contains(['(', '/'])
                || catalog.servers.keys().any(|server| entry.starts_with(&format!("mcp__{server}__")))
                || catalog.tools().any(|tool| names_tool(entry, &tool.name))
        };
        self.allowed_tools.iter().flatten().map(String::as_str).filter(|entry| !is_ours(entry)).collect()
    }

    /// Whether its `allowed-tools` applies. A list that names only other hosts' tools restricts nothing.
    pub(crate) fn restricts_tools(&self, catalog: &Catalog) -> bool {
        self.allowed_tools
            .as_ref()
            .is_some_and(|all| all.is_empty() || self.foreign_tools(catalog).len() < all.len())
    }

    pub fn scripts(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str).filter(|path| path.starts_with("scripts/"))
    }
}

impl Definitions {
    /// These skills, each after the ones that it depends on.
    pub(crate) fn with_dependencies<'a>(
        &'a self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> IndexMap<&'a str, &'a Skill> {
        let mut order = IndexMap::new();
        let mut seen = IndexSet::new();
        let mut stack: Vec<_> = names.into_iter().map(|name| (name, false)).collect();
        stack.reverse();
        while let Some((name, is_ready)) = stack.pop() {
            match self.skills.get(name) {
                Some(skill) if is_ready => {
                    order.insert(name, skill);
                }
                Some(skill) if seen.insert(name) => {
                    stack.push((name, true));
                    stack.extend(skill.dependencies.iter().rev().map(|name| (name.as_str(), false)));
                }
                _ => {}
            }
        }
        order
    }
}
