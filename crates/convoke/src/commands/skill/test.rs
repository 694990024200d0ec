//! `skill test`: each skill's cases, put to an agent that has nothing but the skill and its tools.

use super::Selection;
use super::versions::other_versions;
use crate::arguments::Testing;
use crate::commands::eval::{Bench, Variant};
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, counted};
use crate::place::Place;
use convoke_core::text::listed;
use convoke_spec::cases::{Case, Suite};
use convoke_spec::{Focus, Options, Trial};
use std::collections::HashMap;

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
            versions.push((against.clone(), [&selection.given[..], &other].concat()));
        }
        let trial = Trial {
            skill: skill.name.clone(),
            tools: suite.tools.clone(),
            is_offered: suite.cases.iter().any(Case::asks_for_pick),
            withheld: None,
        };
        for (version, skills) in versions {
            let models = bench.models().into_iter();
            for (model, (withheld, suite)) in
                models.flat_map(|model| std::iter::repeat(model).zip(suite.by_answer_file()))
            {
                let options = Options {
                    model: model.clone(),
                    skills: skills.clone(),
                    focus: Focus::Trial(Trial { withheld, ..trial.clone() }),
                    ..Options::default()
                };
                let to =
                    |case: &Case| Some(if case.asks_for_pick() { Trial::OFFERED } else { Trial::PRELOADED });
                let variant = Variant { model, version: version.clone() };
                match (bench.run(&skill.name, &suite, variant, &options, to).await, &version) {
                    (Err(Trouble::File(report)), Some(version)) => {
                        output::note(&format!(
                            "warning: `{}` is not compared, because at {version} it cannot be used:\n{report}",
                            skill.name
                        ));
                        break;
                    }
                    (outcome, _) => outcome?,
                }
            }
        }
    }
    bench.conclude().await
}
