//! `replay`, which compares a recorded run with what the current cluster file would do.

use crate::context::CommandContext;
use crate::exit::{CommandResult, ExitCode};
use crate::output::{self, counted};
use convoke_analysis::replay::survey::{self, Effect, RuleEffect, RunDifference};
use convoke_analysis::replay::{Difference, DifferenceKind};
use convoke_core::data::text::listed;
use convoke_core::{RunId, Time};
use indexmap::IndexMap;
use std::time::Duration;

pub(crate) async fn replay(
    context: &CommandContext,
    run: &str,
    compare_prompts: bool,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.run(&store.find(run).await?).await?;
    let cluster = context.load_cluster(run.model)?;
    let replay = convoke_analysis::replay::replay(&cluster, store, &run.run, compare_prompts).await?;
    if context.json {
        output::json(&replay)?;
    } else if let Some(difference) = &replay.difference {
        print_difference(replay.run.as_str(), difference)?;
    } else {
        let responses = counted(replay.replies, "recorded response");
        output::line(&format!("No difference in run {}, over {responses}.", replay.run))?;
    }
    Ok(if replay.difference.is_some() { ExitCode::Failed } else { ExitCode::Success })
}

/// The text lists no more runs than this for one finding. `--json` has them all.
const MAX_RUNS_LISTED: usize = 20;

pub(crate) async fn survey(context: &CommandContext, since: Time) -> CommandResult<ExitCode> {
    let survey = survey::survey(&context.load_cluster(None)?, context.store().await?, since).await?;
    let is_same = survey.rules.is_empty() && survey.differences.is_empty();
    let exit_code = if is_same { ExitCode::Success } else { ExitCode::Failed };
    if context.json {
        return output::json(&survey).map(|()| exit_code);
    }
    let list = |runs: &[RunId]| {
        let more = if runs.len() > MAX_RUNS_LISTED { " and more" } else { "" };
        format!(
            "{}:\n  {}{more}",
            counted(runs.len(), "run"),
            listed(runs.iter().take(MAX_RUNS_LISTED).map(RunId::as_str))
        )
    };
    for RuleEffect { tool, agent, effect, calls, runs } in &survey.rules {
        let owner = agent.as_ref().map(|agent| format!(" of `{agent}`")).unwrap_or_default();
        let verb = match effect {
            Effect::Stops => "stopped",
            Effect::Asks => "asked for approval of",
            Effect::NoLongerAsks => "sent, with no approval,",
        };
        output::line(&format!(
            "The rule{owner} for {tool} would have {verb} {}, in {}",
            counted(*calls, "call"),
            list(runs)
        ))?;
    }
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for RunDifference { run, difference } in &survey.differences {
        let [recorded, today] = [&difference.recorded, &difference.today]
            .map(|text| output::one_line(text.lines().next().unwrap_or_default(), 100));
        let change = if recorded == today {
            format!("{recorded}, with other values")
        } else {
            format!("{today}, where it recorded: {recorded}")
        };
        alike.entry(format!("`{}` {change}", difference.agent)).or_default().push(run.clone());
    }
    for (change, runs) in alike {
        output::line(&format!("{change}. This is the first difference in {}", list(&runs)))?;
    }
    if !survey.skipped.is_empty() {
        output::line(&format!("The file no longer has the agent or workflow of {}", list(&survey.skipped)))?;
    }
    let compared = counted(survey.runs - survey.skipped.len(), "run");
    output::line(&format!("{} of {compared} would go another way.", survey.differences.len()))?;
    Ok(exit_code)
}

fn print_difference(run: &str, difference: &Difference) -> CommandResult<()> {
    let Difference { seq, task, agent, kind, recorded, today } = difference;
    let prompt_differs = *kind == DifferenceKind::Prompt;
    let what = if prompt_differs { "sends its model another prompt" } else { "does something else" };
    let recorded = format!("{}\n", recorded.trim_end());
    let today = format!("{}\n", today.trim_end());
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&recorded, &today);
    let diff = diff.unified_diff().header("recorded", "today").to_string();
    output::line(&format!("At event {seq} of run {run}, {task} ({agent}) {what}:\n\n{}", diff.trim_end()))?;
    if prompt_differs {
        output::note(
            "\nA model may answer the new prompt otherwise. `--ignore-prompts` goes on with the \
             recorded answer.",
        );
    }
    Ok(())
}
