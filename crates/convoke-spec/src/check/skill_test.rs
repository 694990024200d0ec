//! Creates the agents that `convoke skill test` runs a skill's cases on.

use crate::check::models::DEFAULT_MODEL;
use crate::check::{Checker, section};
use crate::file;
use crate::options::Trial;
use wildmatch::WildMatch;

impl Checker<'_> {
    /// Adds an agent that has the skill preloaded and, if a case needs it, one that chooses among all the
    /// skills. They borrow the tools, rules and model of the file's first agent that has the skill.
    pub(crate) fn add_skill_test_agents(&mut self, test: &Trial) {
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
        let preloaded_agent = self.build_agent(Trial::PRELOADED, &preloaded, &at);
        if test.is_offered {
            let selecting = file::Agent { preload: Vec::new(), skills: vec!["*".into()], ..preloaded };
            let selecting_agent = self.build_agent(Trial::OFFERED, &selecting, &at);
            self.definitions.agents.insert(Trial::OFFERED.into(), selecting_agent);
        }
        self.definitions.agents.insert(Trial::PRELOADED.into(), preloaded_agent);
        if let Some(answer_file) = &test.withheld
            && let Some(skill) = self.definitions.skills.get_mut(&test.skill)
        {
            skill.files.shift_remove(answer_file);
        }
    }
}

fn has_skill(agent: &file::Agent, skill: &str) -> bool {
    agent.skills.iter().chain(&agent.preload).any(|pattern| WildMatch::new(pattern.trim()).matches(skill))
}
