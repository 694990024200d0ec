//! `skill test`: each skill's cases, put to an agent that has nothing but the skill and its tools.

use super::Selection;
use crate::arguments::Testing;
use crate::commands::eval::{Bench, Variant};
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, counted};
use crate::place::Place;
use convoke_core::text::listed;
use convoke_skills::git::{Cache, Source};
use convoke_skills::{Found, Home, Links};
use convoke_spec::cases::{Case, Suite};
use convoke_spec::{Focus, Options, Trial};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub(super) async fn test(
    place: &Place,
    selection: &Selection,
    against: Option<String>,
    testing: Testing,
) -> Outcome<Exit> {
    selection.warn();
    if selection.problems.iter().any(|problem| problem.is_fatal) {
        return Err(Trouble::usage(
            "a skill does not load, so it cannot be tested. Mend it, or name the skills to test",
        ));
    }
    let suites = selection
        .skills
        .iter()
        .map(|skill| Ok((skill, Suite::of_skill(&skill.name, &skill.home).map_err(Trouble::File)?)));
    let (untested, suites): (Vec<_>, Vec<_>) =
        suites.collect::<Outcome<Vec<_>>>()?.into_iter().partition(|(_, suite)| suite.cases.is_empty());
    if !untested.is_empty() {
        let names = listed(untested.iter().map(|(skill, _)| &skill.name));
        output::note(&format!(
            "{} with no tests/test_cases.yaml and no examples: {}",
            counted(untested.len(), "skill"),
            output::brief(&names, 300)
        ));
    }
    let mut others = match &against {
        Some(version) => other_versions(suites.iter().map(|(skill, _)| *skill), version)?,
        None => HashMap::new(),
    };
    let mut bench = Bench::open(place, &testing).await?;
    for (skill, suite) in suites {
        let mut versions = vec![(None, selection.given.clone())];
        if let Some(other) = others.remove(&skill.name) {
            versions.push((against.clone(), [selection.given.clone(), other].concat()));
        }
        let trial = Trial {
            skill: skill.name.clone(),
            tools: suite.tools.clone(),
            is_offered: suite.cases.iter().any(Case::asks_for_pick),
        };
        for (version, skills) in versions {
            for model in bench.models() {
                let options = Options {
                    model: model.clone(),
                    skills: skills.clone(),
                    focus: Focus::Trial(trial.clone()),
                    ..Options::default()
                };
                let to =
                    |case: &Case| Some(if case.asks_for_pick() { Trial::OFFERED } else { Trial::PRELOADED });
                let variant = Variant { model, version: version.clone() };
                match (bench.run(&skill.name, &suite, variant, &options, to).await, &version) {
                    (Err(Trouble::File(report)), Some(version)) => output::note(&format!(
                        "warning: `{}` is not compared, because at {version} it cannot be used:\n{report}",
                        skill.name
                    )),
                    (outcome, _) => outcome?,
                }
            }
        }
    }
    bench.conclude().await
}

/// By skill. They are all fetched before any case runs, so that a wrong version costs no tokens.
fn other_versions<'a>(
    skills: impl Iterator<Item = &'a Found>,
    version: &str,
) -> Outcome<HashMap<String, Vec<Found>>> {
    let (mut others, mut missing) = (HashMap::new(), Vec::new());
    for skill in skills {
        match other_version(skill, version) {
            Ok(Some(other)) => drop(others.insert(skill.name.clone(), other)),
            Ok(None) => missing.push(&skill.name),
            Err(why) => {
                return Err(Trouble::usage(format!("cannot get `{}` at {version}: {why}", skill.name)));
            }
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

/// The skill as it is in another folder or at another commit, with the skills beside it there. `None` if it is
/// not there, as with one that was added since.
fn other_version(skill: &Found, version: &str) -> Result<Option<Vec<Found>>, String> {
    let folder = match (&skill.origin, &skill.home) {
        _ if Path::new(version).is_dir() => {
            Some(Path::new(version).canonicalize().map_err(|error| error.to_string())?)
        }
        (Some(source), _) => checkout(&source.at(version)?)?,
        (None, Home::Folder(folder)) => {
            let source = Source::holding(folder).map_err(|why| {
                format!("that is not a folder, and the skill is not in a git repository: {why}")
            })?;
            checkout(&source.at(version)?)?
        }
        (None, Home::BuiltIn(_)) => None,
    };
    let skills = folder.map(|folder| convoke_skills::find(&folder, Links::Left).0);
    Ok(skills.filter(|skills| skills.iter().any(|other| other.name == skill.name)))
}

fn checkout(source: &Source) -> Result<Option<PathBuf>, String> {
    let cache = Cache::open(std::env::var("CONVOKE_CACHE").ok())?;
    let commit = cache.resolve(source).or_else(|why| cache.recall(source).ok_or(why))?;
    Ok(source.folder_in(&cache.checkout(source, &commit)?).ok())
}
