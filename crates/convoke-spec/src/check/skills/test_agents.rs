//! Creates the agents that `convoke skill test` runs a skill's cases on.

use crate::check::models::DEFAULT_MODEL;
use crate::check::{Checker, section};
use crate::file;
use crate::options::SkillUnderTest;
use wildmatch::WildMatch;

impl Checker<'_> {
    /// Adds an agent that has the skill preloaded and, if a case needs it, one that chooses among all the
    /// skills. They borrow the tools, rules and model of the file's first agent that has the skill.
    pub(crate) fn add_skill_test_agents(&mut self, test: &SkillUnderTest) {
        let at = section("skills").on_key();
        let owner = self.file.agents.values().find(|agent| has_skill(agent, &test.skill));
        let owner_model =
            if self.options.model.is_none() { owner.and_then(|owner| owner.model.clone()) } else { None };
        let preloaded = file::Agent {
            instructions: Some("Do what you are asked.".into()),
            tools: test.tools.clone().or(owner.map(|owner| owner.tools.clone())).unwrap_or_default(),
            rules: owner.map(|owner| owner.rules.clone()).unwrap_or_default(),
            model: Some(owner_model.unwrap_or_else(|| DEFAULT_MODEL.into())),
            preload: vec![test.skill.clone()],
            ..file::Agent::default()
        };
        let preloaded_agent = self.build_agent(SkillUnderTest::PRELOADED_AGENT, &preloaded, &at);
        if test.tests_selection {
            let selecting = file::Agent { preload: Vec::new(), skills: vec!["*".into()], ..preloaded };
            let selecting_agent = self.build_agent(SkillUnderTest::SELECTING_AGENT, &selecting, &at);
            self.definitions.agents.insert(SkillUnderTest::SELECTING_AGENT.into(), selecting_agent);
        }
        self.definitions.agents.insert(SkillUnderTest::PRELOADED_AGENT.into(), preloaded_agent);
        if let Some(answer_file) = &test.hidden_answer_file
            && let Some(skill) = self.definitions.skills.get_mut(&test.skill)
        {
            skill.files.shift_remove(answer_file);
        }
    }
}

fn has_skill(agent: &file::Agent, skill: &str) -> bool {
    agent.skills.iter().chain(&agent.preload).any(|pattern| WildMatch::new(pattern.trim()).matches(skill))
}
