//! `replay`, which compares a recorded run with what the current cluster file would do.

use crate::context::CommandContext;
use crate::exit::{CommandResult, ExitCode};
use crate::output::{self, counted};
use convoke_analysis::replay::{Difference, DifferenceKind};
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
