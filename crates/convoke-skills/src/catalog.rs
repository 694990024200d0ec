//! The catalog of skills, and the resolution of their dependencies.

use crate::error::SkillError;
use crate::skill::{DiscoveredSkill, SkillProblem};
use convoke_core::data::text::nearest;
use convoke_core::find_cycle;
use indexmap::IndexMap;
use indexmap::map::Entry;

/// All the skills that a cluster can use, in the order in which they were found.
#[derive(Clone, Debug, Default)]
pub struct SkillCatalog {
    by_name: IndexMap<String, DiscoveredSkill>,
}

impl SkillCatalog {
    /// Adds a skill, unless its name is taken. That is reported as a problem, except where both are the same
    /// folder reached by two paths.
    pub fn add(&mut self, skill: DiscoveredSkill) -> Option<SkillProblem> {
        let first = match self.by_name.entry(skill.name.clone()) {
            Entry::Occupied(first) => first.get().location.path(),
            Entry::Vacant(entry) => {
                entry.insert(skill);
                return None;
            }
        };
        let path = skill.location.path();
        let is_same = first == path
            || first.canonicalize().is_ok_and(|first| path.canonicalize().is_ok_and(|path| path == first));
        if is_same {
            return None;
        }
        let message = format!("it is not used, because {} is also named `{}`", first.display(), skill.name);
        Some(SkillProblem { path, message, is_fatal: false })
    }

    /// Adds a skill, replacing any other of the same name.
    pub fn replace(&mut self, skill: DiscoveredSkill) {
        self.by_name.insert(skill.name.clone(), skill);
    }

    pub fn get(&self, name: &str) -> Option<&DiscoveredSkill> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &DiscoveredSkill> {
        self.by_name.values()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Returns `skill` and everything that it depends on, directly or not. A dependency for which `is_loaded`
    /// returns true is left out, and its own dependencies are not followed.
    pub fn with_dependencies<'a>(
        &'a self,
        skill: &'a DiscoveredSkill,
        is_loaded: impl Fn(&str) -> bool,
    ) -> Result<Vec<&'a DiscoveredSkill>, SkillError> {
        let mut edges = IndexMap::new();
        let mut reached = Vec::new();
        let mut queue = vec![skill];
        while let Some(skill) = queue.pop() {
            let names: Vec<_> =
                skill.dependencies.iter().map(String::as_str).filter(|name| !is_loaded(name)).collect();
            if edges.insert(skill.name.as_str(), names.clone()).is_some() {
                continue;
            }
            reached.push(skill);
            for name in names {
                queue.push(self.get(name).ok_or_else(|| self.missing_dependency(skill, name))?);
            }
        }
        match find_cycle(&edges) {
            Some(cycle) => {
                Err(SkillError::new(format!("its dependencies form a cycle: {}", cycle.join(" → "))))
            }
            None => Ok(reached),
        }
    }

    fn missing_dependency(&self, skill: &DiscoveredSkill, name: &str) -> SkillError {
        let suggestion = nearest(name, self.names()).map(|near| format!(". Did you mean `{near}`?"));
        SkillError::new(format!(
            "`{}` depends on `{name}`, and there is no such skill{}",
            skill.name,
            suggestion.unwrap_or_default()
        ))
    }
}
