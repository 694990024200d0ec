//! The arguments of `eval`, some of which `skill test` shares.

use clap::{Args, Subcommand};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct EvalArgs {
    #[command(subcommand)]
    pub(crate) command: Option<EvalCommand>,
    /// The files of test cases [default: tests/test_cases.yaml beside the cluster file]
    pub(crate) cases: Vec<PathBuf>,
    /// Also run the cases on another cluster file, or on this one at a git tag, branch or commit, and compare
    #[arg(long, value_name = "FILE_OR_GIT_REF")]
    pub(crate) against: Option<String>,
    #[command(flatten)]
    pub(crate) flags: EvalFlags,
}

#[derive(Subcommand)]
pub(crate) enum EvalCommand {
    /// Turn a run into a test case, with its thread, its attachments and its tools' results
    Add(AddCaseArgs),
}

#[derive(Args)]
pub(crate) struct AddCaseArgs {
    /// A run's id, or `last`
    pub(crate) run: String,
    /// The case's name [default: the start of the request]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// A criterion for a model to decide on. May be repeated
    #[arg(long, value_name = "CRITERION")]
    pub(crate) judge: Vec<String>,
    /// A text that the answer must contain. May be repeated
    #[arg(long, value_name = "TEXT")]
    pub(crate) contains: Vec<String>,
    /// The file to add it to [default: tests/test_cases.yaml beside the cluster file]
    #[arg(long, value_name = "FILE")]
    pub(crate) into: Option<PathBuf>,
}

/// The flags that `eval` and `skill test` share.
#[derive(Args)]
pub(crate) struct EvalFlags {
    /// Replace the `default` model with this one. Repeat the flag to compare models
    #[arg(long)]
    pub(crate) model: Vec<String>,
    /// Run each case this many times
    #[arg(long, default_value = "1", value_name = "N")]
    pub(crate) repeat: NonZeroUsize,
    /// Run only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    pub(crate) case: Option<String>,
    /// Succeed if at least this fraction of the runs pass, such as 0.9 or 90%
    #[arg(long, default_value = "100%", value_parser = parse_fraction, value_name = "SHARE")]
    pub(crate) min_pass_rate: f64,
    /// Write a JUnit XML report to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// How many runs to execute concurrently
    #[arg(long, default_value = "4", value_name = "N")]
    pub(crate) parallel: NonZeroUsize,
    /// Write each case's answers and writes to this page, with the versions or models side by side
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// The model that decides on the cases' `judge` criteria: a name under `models`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    pub(crate) judge: Option<String>,
    /// Send the cases' writes. Without this they are held
    #[arg(long)]
    pub(crate) live: bool,
    /// Grant approvals without asking
    #[arg(short, long)]
    pub(crate) yes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("write a share from 0 to 1, or from 0% to 100%")]
struct ParseFractionError;

/// Parses `0.9` or `90%` into a number from 0 to 1.
fn parse_fraction(text: &str) -> Result<f64, ParseFractionError> {
    let parse = |number: &str| number.trim().parse::<f64>().map_err(|_| ParseFractionError);
    let fraction = match text.trim().strip_suffix('%') {
        Some(percentage) => parse(percentage)? / 100.0,
        None => parse(text)?,
    };
    if (0.0..=1.0).contains(&fraction) { Ok(fraction) } else { Err(ParseFractionError) }
}
