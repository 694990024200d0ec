//! Fetches the other version of each skill, for `skill test --against`.

use crate::exit::{CommandError, CommandResult};
use crate::output;
use convoke_core::text::listed;
use convoke_skills::git::{Cache, Source};
use convoke_skills::{Found, Home, Links};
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
    Git(Source),
}

/// Maps the name of each skill that `version` has to all the skills in its source at that version. They are
/// fetched before any case runs, so that a wrong version costs no tokens.
pub(super) fn other_versions<'a>(
    skills: impl Iterator<Item = &'a Found>,
    version: &str,
) -> CommandResult<HashMap<String, Arc<[Found]>>> {
    let mut fetched = HashMap::new();
    let mut others = HashMap::new();
    let mut missing = Vec::new();
    for skill in skills {
        let unavailable = |why: VersionError| {
            CommandError::usage(format!("cannot get `{}` at {version}: {why}", skill.name))
        };
        let skills_at_version: Arc<[Found]> = match Origin::of(skill, version).map_err(unavailable)? {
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
    fn of(skill: &Found, version: &str) -> Result<Option<Origin>, VersionError> {
        if Path::new(version).is_dir() {
            let folder = Path::new(version).canonicalize().map_err(VersionError::new)?;
            return Ok(Some(Origin::Folder(folder)));
        }
        let source = match (&skill.origin, &skill.home) {
            (Some(source), _) => source.at(version),
            (None, Home::Folder(folder)) => {
                let source = Source::holding(folder).map_err(|why| {
                    VersionError(format!(
                        "that is not a folder, and the skill is not in a git repository: {why}"
                    ))
                })?;
                source.at(version)
            }
            (None, Home::BuiltIn(_)) => return Ok(None),
        };
        Ok(Some(Origin::Git(source.map_err(VersionError::new)?)))
    }

    /// Returns the skills at this origin. A commit that lacks the source's folder has none.
    fn skills(&self) -> Result<Vec<Found>, VersionError> {
        let folder = match self {
            Origin::Folder(folder) => folder.clone(),
            Origin::Git(source) => {
                let cache = Cache::open(std::env::var("CONVOKE_CACHE").ok()).map_err(VersionError::new)?;
                let commit = cache
                    .resolve(source)
                    .or_else(|why| cache.recall(source).ok_or(why))
                    .map_err(VersionError::new)?;
                let checkout = cache.checkout(source, &commit).map_err(VersionError::new)?;
                let Ok(folder) = source.folder_in(&checkout) else { return Ok(Vec::new()) };
                folder
            }
        };
        Ok(convoke_skills::find(&folder, Links::Left).skills)
    }
}
