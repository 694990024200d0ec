//! The built-in tools `find_skills` and `load_skill`.

use super::Decider;
use super::builtins::MAX_SEARCH_RESULTS;
use crate::data::search;
use crate::data::text;
use crate::data::text::{clip, listed, nearest};
use crate::journal::event::Event;
use crate::prompting::context::{AgentContext, ToolCallError};
use crate::prompting::prompt_builder::skill_instructions;
use serde_json::Value;

impl Decider<'_> {
    pub(super) fn find_skills(&self, query: &str, context: &AgentContext) -> Value {
        let described = |name| {
            Some((name, self.decision_context.stored_definitions.skills.get(name)?.description.as_str()))
        };
        let skills: Vec<_> = context.agent.skills.iter().map(String::as_str).filter_map(described).collect();
        let best = search::rank(query, skills.iter().copied(), MAX_SEARCH_RESULTS);
        let lines: Vec<_> =
            best.into_iter().map(|at| format!("- {}: {}", skills[at].0, clip(skills[at].1, 1_024))).collect();
        if lines.is_empty() {
            "No skill matches. Try other words, or do without.".into()
        } else {
            lines.join("\n").into()
        }
    }

    /// Loads a skill, reads one of its files, or both. Without `input`, the task's own input must fit the
    /// skill's schema.
    pub(super) fn load_skill(
        &mut self,
        name: &str,
        file: Option<&str>,
        offset: usize,
        input: Option<&Value>,
        context: &AgentContext,
    ) -> Result<Value, ToolCallError> {
        let own = context.own_skills();
        let Some((&name, skill)) = own.get_key_value(name) else {
            let near = nearest(name, own.keys().copied()).map(|near| format!(". Did you mean `{near}`?"));
            return Err(ToolCallError::new(format!(
                "you have no skill `{}`{}",
                clip(name, 80),
                near.unwrap_or_default()
            )));
        };
        let mut page = None;
        if let Some(file) = file {
            let Some(content) = skill.files.get(file.trim_start_matches("./")) else {
                return Err(ToolCallError::new(format!(
                    "`{name}` has no text file `{}`. It has: {}",
                    clip(file, 200),
                    clip(&listed(skill.files.keys()), text::PAGE_CHARS)
                )));
            };
            page = Some(text::page(content, offset, context.window.skill_page_chars()));
        }
        let is_loaded =
            |skill: &str| context.skills.has(skill) || self.task.agent.loaded_skills.contains_key(skill);
        let is_repeat = is_loaded(name);
        if is_repeat && let Some(page) = &page {
            return Ok(page.as_str().into());
        }
        // Reading a file is following the skill, so it loads the skill too.
        if let Some(schema) = &skill.input {
            let input = input.cloned().unwrap_or_else(|| self.task.assignment.input());
            schema.check(&input).map_err(|error| {
                ToolCallError::new(format!(
                    "the skill `{name}` needs an `input` that fits {}: {error}",
                    schema.json()
                ))
            })?;
        }
        let mut to_load = self.decision_context.stored_definitions.with_dependencies([name]);
        to_load.retain(|other, _| *other == name || !is_loaded(other));
        for (other, skill) in &to_load {
            let foreign = skill.foreign_tools(self.decision_context.catalog);
            if !foreign.is_empty() {
                let message = format!(
                    "the skill `{other}` names tools that no server here has, and they are ignored: {}",
                    listed(foreign)
                );
                self.record(Event::Warned { message });
            }
            self.record(Event::SkillLoaded { skill: (*other).into(), dependency: *other != name });
        }
        // A model that asks for a skill again at every turn would otherwise fill its window with copies.
        if is_repeat {
            let text =
                format!("`{name}` is already loaded, and its instructions are above. Follow them now.");
            return Ok(text.into());
        }
        let bodies = skill_instructions(&to_load, to_load.len() > 1, context);
        Ok(match file.zip(page) {
            Some((file, text)) => format!("{bodies}\n\nIts file {file}:\n{text}").into(),
            None => bodies.into(),
        })
    }
}
