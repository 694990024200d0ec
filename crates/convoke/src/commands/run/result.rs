//! What a finished run prints on stdout. A program gets its output, and a person at a terminal gets its report.

use crate::arguments::Working;
use crate::exit::Outcome;
use crate::output;
use crate::place::Place;
use convoke_core::State;
use convoke_store::Run;
use std::io::IsTerminal;

/// Beside artifacts, a terminal is shown data only up to this length.
const SHORT_DATA_LINES: usize = 12;
const LONGEST_REPORT_BYTES: i64 = 200_000;

/// `read_artifact` gives the bytes of the artifact with a name.
pub(in crate::commands) async fn print_result(
    place: &Place,
    working: &Working,
    run: &Run,
    read_artifact: impl AsyncFn(&str) -> Outcome<Vec<u8>>,
) -> Outcome<()> {
    if place.json {
        return output::json(run);
    }
    if run.state != State::Completed {
        return Ok(());
    }
    let shows_artifacts =
        std::io::stdout().is_terminal() && !run.artifacts.is_empty() && !run.output.is_string();
    if shows_artifacts && output::readable(&run.output).lines().count() > SHORT_DATA_LINES {
        output::note(&format!("To see its data: {}", place.suggest(&format!("show {} --json", run.run))));
    } else if !run.output.is_null() {
        output::result(&run.output)?;
    }
    if !shows_artifacts {
        return Ok(());
    }
    for artifact in &run.artifacts {
        let is_report = [".md", ".txt"].iter().any(|ending| artifact.name.ends_with(ending));
        match &working.out {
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
