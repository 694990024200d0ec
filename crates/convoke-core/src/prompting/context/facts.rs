//! Collects the facts about a task that travel with its prompt, for model adapters to use.

use super::{AgentContext, mcp_tool_spec};
use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::RequiredUse;
use crate::data::schema::has_quote_marks;
use crate::prompt::{Delegate, NextCall, TaskFacts};
use crate::prompting::grounding::GroundingSources;
use crate::task::Task;

impl AgentContext<'_> {
    pub(crate) fn facts(&self, task: &Task) -> TaskFacts {
        let mut facts = TaskFacts { next_call: self.next_call(), ..TaskFacts::default() };
        if self.may_plan && !self.agent.route {
            for name in &self.agent.delegates {
                facts
                    .delegates
                    .push(Delegate { name: name.clone(), takes_input: self.delegate_input(name).is_some() });
            }
        }
        if self.has(BuiltinTool::LoadSkill) && !self.has(BuiltinTool::FindSkills) {
            facts.skills = Some(self.skill_statuses(task));
        }
        if self.output.as_ref().is_some_and(|schema| has_quote_marks(schema.json())) {
            facts.quote_sources = Some(GroundingSources::of(task, self.view.readable()).into_plain_texts());
        }
        facts
    }

    /// The first unmet entry of `must_use` or, once all are met, a final `finish` entry.
    fn next_call(&self) -> Option<NextCall> {
        let final_finish = self.agent.must_use.last().filter(|required| **required == RequiredUse::Finish);
        match self.next_required.or(final_finish)? {
            RequiredUse::Plan => Some(NextCall::Plan),
            RequiredUse::Finish if self.has(BuiltinTool::Finish) => Some(NextCall::Finish),
            RequiredUse::Finish => None,
            RequiredUse::Skill(name) => {
                let takes_input = self
                    .decision_context
                    .stored_definitions
                    .skills
                    .get(name)
                    .is_some_and(|skill| skill.input.is_some());
                Some(NextCall::LoadSkill { name: name.clone(), takes_input })
            }
            RequiredUse::Tool(name, arguments) => {
                let tool = mcp_tool_spec(self.tool(&name.offered())?);
                Some(NextCall::Tool { tool, arguments: arguments.clone() })
            }
        }
    }
}
