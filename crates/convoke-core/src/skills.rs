//! What the skills that a task has loaded ask of it: fewer tools, fewer domains, and a shape for its answer.
//!
//! Skills that set a list allow together whatever any of them lists. One that sets none adds nothing and
//! takes nothing away. No skill can give a tool that the agent lacks, or loosen a rule.

use crate::definition::{Agent, Definitions, Skill};
use crate::schema::Schema;
use crate::text::{clip, listed};
use crate::tool::{Catalog, Tool, ToolName};
use crate::{Task, value};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

/// The `shell` server's tool for a skill's scripts.
pub const RUN_SCRIPT: &str = "run_script";

/// What a built-in server is told beside a call's arguments.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    pub domains: Option<Domains>,
    /// The files of the skill whose script is to run, as the run keeps them.
    pub files: IndexMap<String, String>,
    /// No model reads the result, so nobody would notice a mark that says it was cut.
    pub is_step: bool,
    /// The [`FileVersion`](crate::FileVersion)s that the task has seen, by path.
    pub versions: IndexMap<String, String>,
}

/// The domains that a task is held to, each with its subdomains.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domains {
    names: Vec<String>,
    skills: Vec<String>,
}

impl Domains {
    pub fn check(&self, url: &url::Url) -> Result<(), String> {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let covers = |name: &String| {
            name == "*"
                || host.strip_suffix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        if self.names.iter().any(covers) {
            return Ok(());
        }
        Err(format!(
            "{} is not among the `allowed-domains` of {}: {}",
            clip(host, 100),
            named(&self.skills),
            listed(&self.names)
        ))
    }

    /// Checks each argument that is a web address and nothing else.
    fn check_arguments(&self, args: &Value) -> Result<(), String> {
        let urls = value::leaves(args).filter_map(|leaf| url::Url::parse(leaf.as_str()?.trim()).ok());
        urls.filter(url::Url::is_special).try_for_each(|url| self.check(&url))
    }
}

fn named<T: AsRef<str>>(skills: &[T]) -> String {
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

    /// A list that names only other hosts' tools narrows nothing.
    fn narrows(&self, catalog: &Catalog) -> bool {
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
        let (mut order, mut seen) = (IndexMap::new(), IndexSet::new());
        let mut stack: Vec<_> = names.into_iter().map(|name| (name, false)).collect();
        stack.reverse();
        while let Some((name, is_ready)) = stack.pop() {
            match self.skills.get(name) {
                Some(skill) if is_ready => drop(order.insert(name, skill)),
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

/// A task's skills: those preloaded, those that its model has loaded, and what they depend on.
pub(crate) struct Loaded<'a> {
    all: IndexMap<&'a str, &'a Skill>,
    narrowing: Vec<&'a str>,
}

/// The skills that were loaded for their own sake.
fn chosen<'a>(task: &Task, agent: &'a Agent, kept: &'a Definitions) -> IndexMap<&'a str, &'a Skill> {
    let names = agent.preload.iter().chain(&task.chosen_skills);
    names
        .filter_map(|name| kept.skills.get_key_value(name))
        .map(|(name, skill)| (name.as_str(), skill))
        .collect()
}

/// A skill that is only a dependency does not shape the answer: the one that composes it does.
pub(crate) fn outputs(task: &Task, agent: &Agent, kept: &Definitions) -> Vec<Schema> {
    chosen(task, agent, kept).values().filter_map(|skill| skill.output.clone()).collect()
}

impl<'a> Loaded<'a> {
    pub(crate) fn of(task: &Task, agent: &'a Agent, kept: &'a Definitions, catalog: &Catalog) -> Self {
        let all = kept.with_dependencies(chosen(task, agent, kept).into_keys());
        let narrowing =
            all.iter().filter(|(_, skill)| skill.narrows(catalog)).map(|(name, _)| *name).collect();
        Loaded { all, narrowing }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    fn allows(&self, tool: &ToolName) -> bool {
        let mut entries =
            self.narrowing.iter().flat_map(|name| self.all[name].allowed_tools.iter().flatten());
        self.narrowing.is_empty() || entries.any(|entry| names_tool(entry, tool))
    }

    /// Whether the model has a use for the tool now.
    pub(crate) fn offers(&self, tool: &Tool) -> bool {
        self.allows(&tool.name)
            && (!tool.runs_scripts() || self.all.values().any(|skill| skill.scripts().next().is_some()))
    }

    pub(crate) fn domains(&self) -> Option<Domains> {
        let lists =
            || self.all.iter().filter_map(|(name, skill)| Some((*name, skill.allowed_domains.as_ref()?)));
        lists().next().map(|_| Domains {
            names: lists().flat_map(|(_, names)| names.clone()).collect(),
            skills: lists().map(|(skill, _)| skill.into()).collect(),
        })
    }

    /// Why the skills forbid this call, if they do.
    pub(crate) fn check(&self, tool: &Tool, args: &Value) -> Result<(), String> {
        if !self.allows(&tool.name) {
            return Err(format!("it is not among the `allowed-tools` of {}", named(&self.narrowing)));
        }
        if let Some(skill) = args["skill"].as_str().filter(|skill| tool.runs_scripts() && !self.has(skill)) {
            return Err(format!("the skill `{}` is not loaded", clip(skill, 80)));
        }
        self.domains().map_or(Ok(()), |domains| domains.check_arguments(args))
    }
}
