//! Checks the `embedded` section, which overrides an agent's keys while it runs on the embedded model.

use crate::check::{Checker, section};
use crate::cluster::is_embedded;
use crate::diagnostic::{Diagnostics, KeyPath};
use crate::file::{self, EmbeddedAgent, TextOr};
use crate::normalize::shape::{deserialize_tree, schema_of};
use indexmap::IndexMap;
use std::path::Path;

type OverridesByAgent = IndexMap<String, EmbeddedAgent>;

impl Checker<'_> {
    /// Applies the overrides to the agents that run on the embedded model. They are checked whichever model
    /// is in use.
    pub(crate) fn read_embedded(&mut self) {
        // Each agent is built again below, which would report its errors a second time.
        if self.diagnostics.has_errors() {
            return;
        }
        let at = section("embedded");
        let by_agent = match &self.file.embedded {
            None => return,
            Some(TextOr::Map(by_agent)) => by_agent.clone(),
            Some(TextOr::Text(path)) => self.read_overrides_file(path, &at).unwrap_or_default(),
        };
        for (name, overrides) in by_agent {
            let at = at.key(&name);
            let Some(raw) = self.file.agents.get(&name).filter(|agent| agent.a2a.is_empty()) else {
                let local = self.file.agents.iter().filter(|(_, agent)| agent.a2a.is_empty());
                self.diagnostics.unknown_name(
                    &at.on_key(),
                    "local agent",
                    &name,
                    local.map(|(name, _)| name.as_str()),
                );
                continue;
            };
            let overridden = self.build_agent(&name, &with_overrides(raw.clone(), overrides), &at);
            if is_embedded(&self.models, &overridden.model) {
                let agent = &mut self.definitions.agents[&name];
                let original = std::mem::replace(agent, overridden);
                agent.on_other_models = Some(original.into());
            }
        }
    }

    /// Reads the overrides from a file of their own. Its problems are reported at the `embedded` key.
    fn read_overrides_file(&mut self, path: &str, at: &KeyPath) -> Option<OverridesByAgent> {
        let mut diagnostics = Diagnostics::new(Path::new(path), self.read_file(path, at)?);
        let tree = diagnostics.parse();
        let overrides =
            tree.map(|tree| deserialize_tree(&tree, &schema_of::<OverridesByAgent>(), &mut diagnostics));
        for diagnostic in diagnostics.report(&self.environment.secrets).diagnostics {
            let message = format!("line {} of {path}: {}", diagnostic.line, diagnostic.message);
            self.diagnostics.error(at, message, diagnostic.help);
        }
        overrides
    }
}

fn with_overrides(agent: file::Agent, overrides: EmbeddedAgent) -> file::Agent {
    file::Agent {
        instructions: overrides.instructions.or(agent.instructions),
        tools: overrides.tools.unwrap_or(agent.tools),
        skills: overrides.skills.unwrap_or(agent.skills),
        preload: overrides.preload.unwrap_or(agent.preload),
        must_use: overrides.must_use.unwrap_or(agent.must_use),
        isolated: overrides.isolated.unwrap_or(agent.isolated),
        output: overrides.output.or(agent.output),
        ..agent
    }
}
