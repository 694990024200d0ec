//! `completions`: a shell's completion script.

use super::init;
use crate::arguments::Arguments;
use crate::exit::{Exit, Outcome};
use crate::output;
use clap::builder::PossibleValuesParser;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use convoke_core::State;

pub(crate) fn completions(shell: Shell) -> Outcome<Exit> {
    let mut command = Arguments::command()
        .mut_subcommand("init", |init| offering(init, "example", init::examples().into()))
        .mut_subcommand("runs", |runs| offering(runs, "state", State::ALL.map(State::as_str).into()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "convoke", &mut script);
    output::line(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}

/// Only for the script. The commands take these values in any letter case, and have their own advice for a wrong one.
fn offering(command: Command, id: &str, values: PossibleValuesParser) -> Command {
    // `mut_arg` would move a positional argument to the end.
    command.mut_args(|arg| if arg.get_id() == id { arg.value_parser(values.clone()) } else { arg })
}
