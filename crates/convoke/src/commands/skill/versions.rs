//! Fetches the other version of each skill, for `skill test --against`.

use crate::exit::{CommandError, CommandResult};
use crate::output;
use convoke_core::data::text::listed;
use convoke_skills::git::{GitCache, GitSource};
use convoke_skills::{DiscoveredSkill, SkillFolder, SymlinkPolicy};
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why the other version of a skill cannot be fetched.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct VersionError(String);

impl VersionError {
    fn new(cause: impl ToString) -> VersionError {
        VersionError(cause.to_string())
    }
}

/// Where the other version of a skill is.
#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Folder(PathBuf),
    Git(GitSource),
}

/// Maps the name of each skill that `version` has to all the skills in its source at that version. They are
/// fetched before any case runs, so that a wrong version costs no tokens.
pub(super) fn other_versions<'a>(
    skills: impl Iterator<Item = &'a DiscoveredSkill>,
    version: &str,
) -> CommandResult<HashMap<String, Arc<[DiscoveredSkill]>>> {
    let mut fetched = HashMap::new();
    let mut others = HashMap::new();
    let mut missing = Vec::new();
    for skill in skills {
        let unavailable = |why: VersionError| {
            CommandError::usage(format!("cannot get `{}` at {version}: {why}", skill.name))
        };
        let skills_at_version: Arc<[DiscoveredSkill]> =
            match Origin::of(skill, version).map_err(unavailable)? {
                None => Arc::default(),
                Some(origin) => match fetched.entry(origin) {
                    Entry::Occupied(known) => Arc::clone(known.get()),
                    Entry::Vacant(new) => {
                        let skills = new.key().skills().map_err(unavailable)?;
                        Arc::clone(new.insert(skills.into()))
                    }
                },
            };
        if skills_at_version.iter().any(|other| other.name == skill.name) {
            others.insert(skill.name.clone(), skills_at_version);
        } else {
            missing.push(&skill.name);
        }
    }
    if !missing.is_empty() {
        let message = format!("{version} has no version that loads of {}", listed(missing));
        if others.is_empty() {
            return Err(CommandError::usage(message));
        }
        output::note(&format!("warning: {message}"));
    }
    Ok(others)
}

impl Origin {
    /// Returns `None` for a built-in skill, which has no history to look in.
    fn of(skill: &DiscoveredSkill, version: &str) -> Result<Option<Origin>, VersionError> {
        if Path::new(version).is_dir() {
            let folder = Path::new(version).canonicalize().map_err(VersionError::new)?;
            return Ok(Some(Origin::Folder(folder)));
        }
        let source = match (&skill.origin, &skill.location) {
            (Some(source), _) => source.with_reference(version),
            (None, SkillFolder::Folder(folder)) => {
                let source = GitSource::enclosing_repository(folder).map_err(|why| {
                    VersionError(format!(
                        "that is not a folder, and the skill is not in a git repository: {why}"
                    ))
                })?;
                source.with_reference(version)
            }
            (None, SkillFolder::BuiltIn(_)) => return Ok(None),
        };
        Ok(Some(Origin::Git(source.map_err(VersionError::new)?)))
    }

    /// Returns the skills at this origin. A commit that lacks the source's folder has none.
    fn skills(&self) -> Result<Vec<DiscoveredSkill>, VersionError> {
        let folder = match self {
            Origin::Folder(folder) => folder.clone(),
            Origin::Git(source) => {
                let cache = GitCache::open(std::env::var("CONVOKE_CACHE").ok()).map_err(VersionError::new)?;
                let commit = cache
                    .resolve(source)
                    .or_else(|why| cache.last_resolved(source).ok_or(why))
                    .map_err(VersionError::new)?;
                let checkout = cache.checkout(source, &commit).map_err(VersionError::new)?;
                let Ok(folder) = source.folder_in(&checkout) else { return Ok(Vec::new()) };
                folder
            }
        };
        Ok(convoke_skills::find_skills(&folder, SymlinkPolicy::Skip).skills)
    }
}
