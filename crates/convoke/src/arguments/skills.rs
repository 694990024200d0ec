//! The subcommands of `skill`, and the options that `skill test` shares with `eval`.

use clap::{Args, Subcommand};
use std::num::NonZeroUsize;
use std::path::PathBuf;

const TEST_EXAMPLES: &str = "\
Examples:
  convoke skill test refunds --repeat 5
  convoke skill test --model PROVIDER/MODEL --model PROVIDER/OTHER
  convoke skill test refunds --against v1.4.0 --junit report.xml";

/// The subcommands of `skill`.
#[derive(Subcommand)]
pub(crate) enum SkillCommand {
    /// List the skills that are available to the cluster
    List {
        /// The skills to list: names, patterns or folders [default: all]
        skills: Vec<String>,
    },
    /// Validate skills against the specification, and look for broken links, unknown tools and credentials
    Check {
        /// The skills to check: names, patterns or folders [default: all]
        skills: Vec<String>,
        /// Treat warnings as errors
        #[arg(long)]
        strict: bool,
        /// Do not start the MCP servers. `allowed-tools` is then not checked
        #[arg(long)]
        offline: bool,
    },
    /// Run skills' test cases and examples against a model
    #[command(after_help = TEST_EXAMPLES)]
    Test {
        /// The skills to test: names, patterns or folders [default: all]
        skills: Vec<String>,
        /// Also run the cases on another version, for comparison: a folder, or a git tag, branch or commit
        #[arg(long, value_name = "VERSION")]
        against: Option<String>,
        #[command(flatten)]
        eval_flags: EvalFlags,
    },
    /// Create a skill, with a test case and an example
    New {
        /// The skill's name: up to 64 lower-case letters and digits, with hyphens between words
        name: String,
        /// The folder to create it in [default: `skills` beside the cluster file if that exists, or else
        /// `.agents/skills`]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Start from a copy of this skill, such as one from the starter library
        #[arg(long, value_name = "SKILL")]
        from: Option<String>,
    },
    /// Update each git source of skills to the latest commit of its `ref`, and rewrite skills.lock
    Update,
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
    /// Grant approvals without asking. Test cases call the real tools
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
