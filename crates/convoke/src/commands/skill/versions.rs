//! The other version of each skill, for `skill test --against`.

use crate::exit::{Outcome, Trouble};
use crate::output;
use convoke_core::text::listed;
use convoke_skills::git::{Cache, Source};
use convoke_skills::{Found, Home, Links};
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Folder(PathBuf),
    Git(Source),
}

/// Each skill that `version` has, by name, with the skills beside it there. They are all fetched before any
/// case runs, so that a wrong version costs no tokens.
pub(super) fn other_versions<'a>(
    skills: impl Iterator<Item = &'a Found>,
    version: &str,
) -> Outcome<HashMap<String, Arc<[Found]>>> {
    let (mut read, mut others, mut missing) = (HashMap::new(), HashMap::new(), Vec::new());
    for skill in skills {
        let unavailable = |why| Trouble::usage(format!("cannot get `{}` at {version}: {why}", skill.name));
        let beside: Arc<[Found]> = match Origin::of(skill, version).map_err(unavailable)? {
            None => Arc::default(),
            Some(origin) => match read.entry(origin) {
                Entry::Occupied(known) => Arc::clone(known.get()),
                Entry::Vacant(new) => {
                    let skills = new.key().skills().map_err(unavailable)?;
                    Arc::clone(new.insert(skills.into()))
                }
            },
        };
        if beside.iter().any(|other| other.name == skill.name) {
            others.insert(skill.name.clone(), beside);
        } else {
            missing.push(&skill.name);
        }
    }
    if !missing.is_empty() {
        let lack = format!("{version} has no version that loads of {}", listed(missing));
        if others.is_empty() {
            return Err(Trouble::usage(lack));
        }
        output::note(&format!("warning: {lack}"));
    }
    Ok(others)
}

impl Origin {
    /// A starter skill has no history to look in.
    fn of(skill: &Found, version: &str) -> Result<Option<Origin>, String> {
        Ok(Some(match (&skill.origin, &skill.home) {
            _ if Path::new(version).is_dir() => {
                Origin::Folder(Path::new(version).canonicalize().map_err(|error| error.to_string())?)
            }
            (Some(source), _) => Origin::Git(source.at(version)?),
            (None, Home::Folder(folder)) => {
                let source = Source::holding(folder).map_err(|why| {
                    format!("that is not a folder, and the skill is not in a git repository: {why}")
                })?;
                Origin::Git(source.at(version)?)
            }
            (None, Home::BuiltIn(_)) => return Ok(None),
        }))
    }

    /// There are none at a commit that lacks the source's folder.
    fn skills(&self) -> Result<Vec<Found>, String> {
        let folder = match self {
            Origin::Folder(folder) => Some(folder.clone()),
            Origin::Git(source) => {
                let cache = Cache::open(std::env::var("CONVOKE_CACHE").ok())?;
                let commit = cache.resolve(source).or_else(|why| cache.recall(source).ok_or(why))?;
                source.folder_in(&cache.checkout(source, &commit)?).ok()
            }
        };
        Ok(folder.map(|folder| convoke_skills::find(&folder, Links::Left).0).unwrap_or_default())
    }
}
