//! What `load_skill` takes: in general, and at this point of a task.

use super::{Builtin, Toolbox, arguments, object};
use crate::Task;
use crate::definition::Skill;
use crate::transcript::Entry;
use indexmap::IndexMap;
use serde_json::{Value, json};

impl<'a> Toolbox<'a> {
    fn own_skills(&self) -> IndexMap<&'a str, &'a Skill> {
        let own = self.agent.skills.iter().chain(&self.agent.preload);
        self.world.kept.with_dependencies(own.map(String::as_str))
    }

    fn is_paged(&self, text: &str) -> bool {
        text.len() > self.window.skill_page()
    }

    /// Where the skills are too many to list, the schema does not list them either.
    pub(super) fn skill_schema(&self) -> Value {
        let (text, offset) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
        if self.has(Builtin::FindSkills) {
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

    /// Arguments for the skills and files that the model does not have before it. A small model that may ask
    /// for what it has will do so at every turn.
    pub(super) fn unread(&self, task: &Task) -> Vec<Value> {
        let transcript = &task.transcript;
        let sees_all = transcript.summary.is_none() && !self.window.hides_results(transcript);
        let replies = transcript.entries.iter().filter_map(|entry| match entry {
            Entry::Reply(reply) if sees_all => Some(&reply.calls),
            _ => None,
        });
        let loads = replies.flatten().filter(|call| call.name == Builtin::LoadSkill.name());
        let read: Vec<_> = loads.filter_map(|call| arguments(call).ok()).collect();

        let choices = self.own_skills().into_iter().filter_map(|(name, skill)| {
            let mut fields = json!({"name": {"enum": [name]}});
            if !self.skills.has(name) {
                if skill.input.is_some() {
                    fields["input"] = json!({"type": "object"});
                }
                return Some(object(fields, &["name"]));
            }
            let is_read =
                |file: &String| read.iter().any(|args| args["name"] == name && args["file"] == *file);
            let files = skill.files.iter().filter(|(file, text)| self.is_paged(text) || !is_read(file));
            let files: Vec<_> = files.map(|(file, _)| file).collect();
            fields["file"] = json!({"enum": files});
            if skill.files.values().any(|text| self.is_paged(text)) {
                fields["offset"] = json!({"type": "integer", "minimum": 0});
            }
            (!files.is_empty()).then(|| object(fields, &["name", "file"]))
        });
        choices.collect()
    }
}
