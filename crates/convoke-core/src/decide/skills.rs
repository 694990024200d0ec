//! `find_skills` and `load_skill`.

use super::Decider;
use super::builtins::FOUND;
use crate::builtin::Toolbox;
use crate::text::{self, clip, listed, nearest};
use crate::{Event, prompt, search};
use serde_json::Value;

impl Decider<'_> {
    pub(super) fn find_skills(&self, query: &str, toolbox: &Toolbox) -> Value {
        let described = |name| Some((name, self.world.kept.skills.get(name)?.description.as_str()));
        let skills: Vec<_> = toolbox.agent.skills.iter().map(String::as_str).filter_map(described).collect();
        let best = search::rank(query, skills.iter().copied(), FOUND);
        let lines: Vec<_> =
            best.into_iter().map(|at| format!("- {}: {}", skills[at].0, clip(skills[at].1, 1_024))).collect();
        if lines.is_empty() {
            "No skill matches. Try other words, or do without.".into()
        } else {
            lines.join("\n").into()
        }
    }

    /// Without `input`, it is the task's own input that must fit the skill's schema.
    pub(super) fn load_skill(
        &mut self,
        name: &str,
        file: Option<&str>,
        offset: usize,
        input: Option<&Value>,
        toolbox: &Toolbox,
    ) -> Result<Value, String> {
        let (kept, agent) = (self.world.kept, toolbox.agent);
        let own = kept.with_dependencies(agent.skills.iter().chain(&agent.preload).map(String::as_str));
        let Some((&name, skill)) = own.get_key_value(name) else {
            let near = nearest(name, own.keys().copied()).map(|near| format!(". Did you mean `{near}`?"));
            return Err(format!("you have no skill `{}`{}", clip(name, 80), near.unwrap_or_default()));
        };
        // Reading a file is following the skill, so it loads the skill too.
        let text = file.map(|file| {
            skill.files.get(file.trim_start_matches("./")).ok_or_else(|| {
                format!(
                    "`{name}` has no text file `{}`. It has: {}",
                    clip(file, 200),
                    clip(&listed(skill.files.keys()), text::PAGE)
                )
            })
        });
        let text = text.transpose()?.map(|text| text::page(text, offset, toolbox.window.skill_page()));
        let is_repeat = toolbox.skills.has(name) || self.task.loaded_skills.contains_key(name);
        if let Some(text) = text.as_ref().filter(|_| is_repeat) {
            return Ok(text.as_str().into());
        }
        if let Some(schema) = &skill.input {
            schema.check(&input.cloned().unwrap_or_else(|| self.task.assignment.input())).map_err(
                |fault| format!("the skill `{name}` needs an `input` that fits {}: {fault}", schema.json()),
            )?;
        }
        let mut fresh = kept.with_dependencies([name]);
        fresh.retain(|other, _| {
            *other == name || !toolbox.skills.has(other) && !self.task.loaded_skills.contains_key(*other)
        });
        for (other, skill) in &fresh {
            let foreign = skill.foreign_tools(self.world.catalog);
            if !foreign.is_empty() {
                let message = format!(
                    "the skill `{other}` names tools that no server here has, and they are ignored: {}",
                    listed(foreign)
                );
                self.record(Event::Warned { message });
            }
            self.record(Event::SkillLoaded { skill: (*other).into(), dependency: *other != name });
        }
        // A small model may ask for one again at every turn, and would fill its window with copies.
        if is_repeat {
            let text =
                format!("`{name}` is already loaded, and its instructions are above. Follow them now.");
            return Ok(text.into());
        }
        let bodies = prompt::skills(&fresh, fresh.len() > 1, toolbox);
        Ok(match file.zip(text) {
            Some((file, text)) => format!("{bodies}\n\nIts file {file}:\n{text}").into(),
            None => bodies.into(),
        })
    }
}
