//! What the skills that a task has loaded require of it: fewer tools, fewer domains, and a schema for its answer.
//!
//! If several skills set a list, whatever any of them lists is allowed. A skill that sets no list changes
//! nothing. No skill can give an agent a tool that it lacks, or loosen a rule.

use crate::config::definition::{Agent, Definitions, Skill};
use crate::config::skills::{Domains, SkillRestrictionError, names_tool, skills_phrase};
use crate::config::tool::{Catalog, Tool, ToolName};
use crate::data::schema::Schema;
use crate::data::text::clip;
use crate::task::Task;
use indexmap::IndexMap;
use serde_json::Value;

/// A task's skills: those preloaded, those that its model has loaded, and what they depend on.
pub(crate) struct LoadedSkills<'a> {
    all: IndexMap<&'a str, &'a Skill>,
    /// The skills whose `allowed-tools` applies.
    restricting: Vec<&'a str>,
}

/// The skills that were preloaded or that the model asked for, without their dependencies.
fn chosen_directly<'a>(
    task: &Task,
    agent: &'a Agent,
    definitions: &'a Definitions,
) -> IndexMap<&'a str, &'a Skill> {
    let names = agent.preload.iter().chain(&task.agent.chosen_skills);
    names
        .filter_map(|name| definitions.skills.get_key_value(name))
        .map(|(name, skill)| (name.as_str(), skill))
        .collect()
}

/// The schemas that the task's skills set for its answer. A skill that is only a dependency sets none.
pub(crate) fn skill_output_schemas(task: &Task, agent: &Agent, definitions: &Definitions) -> Vec<Schema> {
    chosen_directly(task, agent, definitions).values().filter_map(|skill| skill.output.clone()).collect()
}

impl<'a> LoadedSkills<'a> {
    pub(crate) fn of(task: &Task, agent: &'a Agent, definitions: &'a Definitions, catalog: &Catalog) -> Self {
        let all = definitions.with_dependencies(chosen_directly(task, agent, definitions).into_keys());
        let restricting =
            all.iter().filter(|(_, skill)| skill.restricts_tools(catalog)).map(|(name, _)| *name).collect();
        LoadedSkills { all, restricting }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.all.keys().copied()
    }

    fn allows(&self, tool: &ToolName) -> bool {
        let mut entries =
            self.restricting.iter().flat_map(|name| self.all[name].allowed_tools.iter().flatten());
        self.restricting.is_empty() || entries.any(|entry| names_tool(entry, tool))
    }

    /// Whether to offer the tool to the model. `run_script` is offered only once a loaded skill has scripts.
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

    /// Fails if the skills forbid this call.
    pub(crate) fn check(&self, tool: &Tool, args: &Value) -> Result<(), SkillRestrictionError> {
        if !self.allows(&tool.name) {
            let message =
                format!("it is not among the `allowed-tools` of {}", skills_phrase(&self.restricting));
            return Err(SkillRestrictionError::new(message));
        }
        if tool.runs_scripts()
            && let Some(skill) = args["skill"].as_str()
            && !self.has(skill)
        {
            return Err(SkillRestrictionError::new(format!("the skill `{}` is not loaded", clip(skill, 80))));
        }
        self.domains().map_or(Ok(()), |domains| domains.check_arguments(args))
    }
}
