//! The parameters of the `load_skill` tool, and how much of each skill the model has read.

use super::{AgentContext, object, parse_arguments};
use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::Skill;
use crate::prompt::SkillStatus;
use crate::task::Task;
use crate::task::transcript::Entry;
use indexmap::IndexMap;
use serde_json::{Value, json};

impl<'a> AgentContext<'a> {
    /// The skills that the agent can load, with their dependencies.
    pub(crate) fn own_skills(&self) -> IndexMap<&'a str, &'a Skill> {
        let own = self.agent.skills.iter().chain(&self.agent.preload);
        self.decision_context.stored_definitions.with_dependencies(own.map(String::as_str))
    }

    fn is_paged(&self, text: &str) -> bool {
        text.len() > self.window.skill_page_chars()
    }

    /// Where the skills are too many to list, the schema does not list them either.
    pub(super) fn skill_schema(&self) -> Value {
        let text = json!({"type": "string"});
        let offset = json!({"type": "integer", "minimum": 0});
        if self.has(BuiltinTool::FindSkills) {
            let fields = json!({"name": text, "file": text, "offset": offset, "input": {"type": "object"}});
            return object(fields, &["name"]);
        }
        let skills = self.own_skills();
        let mut fields = json!({"name": {"type": "string", "enum": skills.keys().collect::<Vec<_>>()}});
        if skills.values().any(|skill| !skill.files.is_empty()) {
            fields["file"] = text;
        }
        if skills.values().flat_map(|skill| skill.files.values()).any(|text| self.is_paged(text)) {
            fields["offset"] = offset;
        }
        if skills.values().any(|skill| skill.input.is_some()) {
            fields["input"] = json!({"type": "object"});
        }
        object(fields, &["name"])
    }

    /// For each skill that the agent can load, how much of it the prompt holds.
    pub(super) fn skill_statuses(&self, task: &Task) -> Vec<SkillStatus> {
        let transcript = &task.agent.transcript;
        // Once anything has been summarised or cut, the model may have lost a file that it read.
        let mut loads: Vec<Value> = Vec::new();
        if transcript.summary.is_none() && !self.window.hides_results(transcript) {
            for entry in &transcript.entries {
                if let Entry::Reply(reply) = entry {
                    let calls = reply.calls.iter().filter(|call| call.name == BuiltinTool::LoadSkill.name());
                    loads.extend(calls.filter_map(|call| parse_arguments(call).ok()));
                }
            }
        }
        let mut statuses = Vec::new();
        for (name, skill) in self.own_skills() {
            let is_read =
                |file: &String| loads.iter().any(|args| args["name"] == name && args["file"] == *file);
            let unread = skill.files.iter().filter(|(file, text)| self.is_paged(text) || !is_read(file));
            statuses.push(SkillStatus {
                name: name.to_owned(),
                is_loaded: self.skills.has(name),
                takes_input: skill.input.is_some(),
                unread_files: unread.map(|(file, _)| file.clone()).collect(),
                has_paged_files: skill.files.values().any(|text| self.is_paged(text)),
            });
        }
        statuses
    }
}
