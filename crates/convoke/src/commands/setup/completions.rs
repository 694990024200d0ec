//! `completions`, which prints a shell completion script.

use crate::arguments::Arguments;
use crate::exit::{CommandResult, ExitCode};
use crate::{examples, output};
use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use convoke_core::State;

pub(crate) fn completions(shell: Shell) -> CommandResult<ExitCode> {
    let mut command = Arguments::command()
        .mut_subcommand("init", |init| with_completion_values(init, "example", examples::names().into()))
        .mut_subcommand("runs", |runs| {
            with_completion_values(runs, "state", State::ALL.map(State::as_str).into())
        });
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "convoke", &mut script);
    output::line(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::Success)
}

/// Lists an argument's values for the completion script only. The real parser does not get the list, because the
/// commands accept these values in any letter case and have their own advice for a wrong one.
fn with_completion_values(command: Command, id: &str, values: PossibleValuesParser) -> Command {
    // `mut_arg` would move a positional argument to the end.
    command.mut_args(|arg| if arg.get_id() == id { arg.value_parser(values.clone()) } else { arg })
}
