//! Prints a finished run's result on stdout. A program gets the output, and a person at a terminal also
//! gets the artifacts.

use crate::arguments::RunFlags;
use crate::context::CommandContext;
use crate::exit::CommandResult;
use crate::output;
use convoke_core::State;
use convoke_store::Run;
use std::io::IsTerminal;

/// When a terminal is shown artifacts, an output with more lines than this is left out.
const SHORT_DATA_LINES: usize = 12;
/// A text artifact that is larger than this is only named, not printed.
const LONGEST_REPORT_BYTES: i64 = 200_000;

/// `read_artifact` returns the bytes of the artifact with a given name.
pub(in crate::commands) async fn print_result(
    context: &CommandContext,
    flags: &RunFlags,
    run: &Run,
    read_artifact: impl AsyncFn(&str) -> CommandResult<Vec<u8>>,
) -> CommandResult<()> {
    if context.json {
        return output::json(run);
    }
    if run.state != State::Completed {
        return Ok(());
    }
    let shows_artifacts =
        std::io::stdout().is_terminal() && !run.artifacts.is_empty() && !run.output.is_string();
    if shows_artifacts && output::to_pretty_text(&run.output).lines().count() > SHORT_DATA_LINES {
        output::note(&format!(
            "To see its data: {}",
            context.suggest_command(&format!("show {} --json", run.run))
        ));
    } else if !run.output.is_null() {
        output::value(&run.output)?;
    }
    if !shows_artifacts {
        return Ok(());
    }
    for artifact in &run.artifacts {
        let is_report = [".md", ".txt"].iter().any(|ending| artifact.name.ends_with(ending));
        match &flags.out {
            Some(folder) => output::line(&folder.join(&artifact.name).display().to_string())?,
            None if is_report && artifact.size <= LONGEST_REPORT_BYTES => {
                let bytes = read_artifact(&artifact.name).await?;
                output::line(&format!(
                    "\n{}:\n\n{}",
                    artifact.name,
                    String::from_utf8_lossy(&bytes).trim_end()
                ))?;
            }
            None => output::line(&artifact.name)?,
        }
    }
    Ok(())
}
