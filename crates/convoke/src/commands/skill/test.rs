//! `skill test`, which gives each skill's test cases to an agent that has only that skill and its tools.

use super::SkillSelection;
use super::versions::other_versions;
use crate::arguments::EvalFlags;
use crate::commands::eval::{EvalSession, EvalVariant};
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted};
use convoke_core::data::text::listed;
use convoke_spec::cases::{EvalCase, EvalSuite};
use convoke_spec::{LoadOptions, LoadPurpose, SkillUnderTest};
use std::collections::HashMap;

pub(super) async fn test(
    context: &CommandContext,
    selection: &SkillSelection,
    against: Option<String>,
    eval_flags: EvalFlags,
) -> CommandResult<ExitCode> {
    selection.warn_of_problems();
    if selection.problems.iter().any(|problem| problem.is_fatal) {
        return Err(CommandError::usage(
            "a skill does not load, so it cannot be tested. Fix it, or name the skills to test",
        ));
    }
    let suites = selection.skills.iter().map(|skill| {
        Ok((skill, EvalSuite::of_skill(&skill.name, &skill.location).map_err(CommandError::InvalidFile)?))
    });
    let (untested, suites): (Vec<_>, Vec<_>) =
        suites.collect::<CommandResult<Vec<_>>>()?.into_iter().partition(|(_, suite)| suite.cases.is_empty());
    if !untested.is_empty() {
        let names = listed(untested.iter().map(|(skill, _)| &skill.name));
        output::note(&format!(
            "{} with no tests/test_cases.yaml and no examples: {}",
            counted(untested.len(), "skill"),
            output::one_line(&names, 300)
        ));
    }
    let mut others = match &against {
        Some(version) => other_versions(suites.iter().map(|(skill, _)| *skill), version)?,
        None => HashMap::new(),
    };
    let mut session = EvalSession::open(context, &eval_flags).await?;
    for (skill, suite) in suites {
        let mut versions = vec![(None, selection.given.clone())];
        if let Some(other) = others.remove(&skill.name) {
            versions.push((against.clone(), [&selection.given[..], &other].concat()));
        }
        let skill_test = SkillUnderTest {
            skill: skill.name.clone(),
            tools: suite.tools.clone(),
            tests_selection: suite.cases.iter().any(EvalCase::tests_skill_selection),
            hidden_answer_file: None,
        };
        for (version, skills) in versions {
            'models: for model in session.models() {
                for (withheld, suite) in suite.by_answer_file() {
                    let options = LoadOptions {
                        model: model.clone(),
                        skills: skills.clone(),
                        purpose: LoadPurpose::TestSkill(SkillUnderTest {
                            hidden_answer_file: withheld,
                            ..skill_test.clone()
                        }),
                        ..LoadOptions::default()
                    };
                    let target = |case: &EvalCase| {
                        Some(if case.tests_skill_selection() {
                            SkillUnderTest::SELECTING_AGENT
                        } else {
                            SkillUnderTest::PRELOADED_AGENT
                        })
                    };
                    let variant = EvalVariant { model: model.clone(), version: version.clone() };
                    let result = session.run_suite(&skill.name, &suite, variant, &options, target).await;
                    // The other version is only a baseline, so it is skipped if it does not load.
                    if let Err(CommandError::InvalidFile(report)) = &result
                        && let Some(version) = &version
                    {
                        output::note(&format!(
                            "warning: `{}` is not compared, because at {version} it cannot be used:\n{report}",
                            skill.name
                        ));
                        break 'models;
                    }
                    result?;
                }
            }
        }
    }
    session.finish().await
}
