//! The `embedded` section, which changes an agent only while the embedded model answers for it.

use super::{Checker, section};
use crate::diagnostic::{At, Findings};
use crate::file::{self, EmbeddedAgent, Short};
use crate::shape;
use convoke_core::provider::Wire;
use convoke_core::settings::Model;
use indexmap::IndexMap;
use std::path::Path;

type Changes = IndexMap<String, EmbeddedAgent>;

/// Whether this model and all its fallbacks are embedded.
pub(crate) fn is_embedded(models: &IndexMap<String, Model>, name: &str) -> bool {
    let chain = std::iter::successors(models.get(name), |model| models.get(model.fallback.as_ref()?));
    models.contains_key(name) && chain.take(models.len()).all(|model| model.wire == Wire::Local)
}

impl Checker<'_> {
    /// The changes are checked whichever model is in use.
    pub(super) fn read_embedded(&mut self) {
        let at = section("embedded");
        let all = match &self.file.embedded {
            // An agent's errors would be reported a second time.
            _ if self.findings.has_errors() => return,
            None => return,
            Some(Short::Full(all)) => all.clone(),
            Some(Short::Text(path)) => self.read_changes(path, &at).unwrap_or_default(),
        };
        for (name, changes) in all {
            let at = at.key(&name);
            let Some(written) = self.file.agents.get(&name).filter(|agent| agent.a2a.is_empty()) else {
                let local = self.file.agents.iter().filter(|(_, agent)| agent.a2a.is_empty());
                self.findings.unknown(
                    &at.on_key(),
                    "local agent",
                    &name,
                    local.map(|(name, _)| name.as_str()),
                );
                continue;
            };
            let changed = self.agent(&name, &with_changes(written.clone(), changes), &at);
            if is_embedded(&self.models, &changed.model) {
                let agent = &mut self.definitions.agents[&name];
                let usual = std::mem::replace(agent, changed);
                agent.on_other_models = Some(usual.into());
            }
        }
    }

    fn read_changes(&mut self, path: &str, at: &At) -> Option<Changes> {
        let mut findings = Findings::new(Path::new(path), self.read(path, at)?);
        let tree = findings.parse();
        let changes = tree.map(|tree| shape::read(&tree, &shape::schema_of::<Changes>(), &mut findings));
        for problem in findings.report(&self.environment.secrets).diagnostics {
            let message = format!("line {} of {path}: {}", problem.line, problem.message);
            self.findings.error(at, message, problem.help);
        }
        changes
    }
}

fn with_changes(agent: file::Agent, changes: EmbeddedAgent) -> file::Agent {
    file::Agent {
        instructions: changes.instructions.or(agent.instructions),
        tools: changes.tools.unwrap_or(agent.tools),
        skills: changes.skills.unwrap_or(agent.skills),
        preload: changes.preload.unwrap_or(agent.preload),
        must_use: changes.must_use.unwrap_or(agent.must_use),
        isolated: changes.isolated.unwrap_or(agent.isolated),
        output: changes.output.or(agent.output),
        ..agent
    }
}
