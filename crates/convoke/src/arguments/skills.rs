//! The subcommands of `skill`, and the options that `skill test` shares with `eval`.

use clap::{Args, Subcommand};
use std::num::NonZeroUsize;
use std::path::PathBuf;

const TEST_EXAMPLES: &str = "\
Examples:
  convoke skill test refunds --repeat 5
  convoke skill test --model PROVIDER/MODEL --model PROVIDER/OTHER
  convoke skill test refunds --against v1.4.0 --junit report.xml";

#[derive(Subcommand)]
pub(crate) enum Skill {
    /// List the skills that the cluster finds
    List {
        /// Names, patterns or folders [default: all]
        skills: Vec<String>,
    },
    /// Hold skills to the specification, and look for broken links, unknown tools and credentials
    Check {
        /// Names, patterns or folders [default: all]
        skills: Vec<String>,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
        /// Start no server, and so leave `allowed-tools` unchecked
        #[arg(long)]
        offline: bool,
    },
    /// Run skills' test cases and examples against a model
    #[command(after_help = TEST_EXAMPLES)]
    Test {
        /// Names, patterns or folders [default: all]
        skills: Vec<String>,
        /// Also run the cases on another version: a folder, or a git tag, branch or commit
        #[arg(long, value_name = "VERSION")]
        against: Option<String>,
        #[command(flatten)]
        testing: Testing,
    },
    /// Write a new skill, with a test case and an example
    New {
        name: String,
        /// The folder to make it in [default: ./skills if that exists, else .agents/skills]
        #[arg(long)]
        dir: Option<PathBuf>,
        /// Start from a copy of this skill, such as one from the starter library
        #[arg(long, value_name = "SKILL")]
        from: Option<String>,
    },
    /// Move each git source to where its `ref` stands now, and rewrite skills.lock
    Update,
}

#[derive(Args)]
pub(crate) struct Testing {
    /// Use this for the `default` model. Give it twice to compare two
    #[arg(long)]
    pub(crate) model: Vec<String>,
    /// Run each case this many times
    #[arg(long, default_value = "1", value_name = "N")]
    pub(crate) repeat: NonZeroUsize,
    /// Only the cases whose names hold this text
    #[arg(long, value_name = "TEXT")]
    pub(crate) case: Option<String>,
    /// Succeed if at least this share of the runs pass, such as 0.9 or 90%
    #[arg(long, default_value = "100%", value_parser = share, value_name = "SHARE")]
    pub(crate) min_pass_rate: f64,
    /// Write a JUnit XML report
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// How many runs go at once
    #[arg(long, default_value = "4", value_name = "N")]
    pub(crate) parallel: NonZeroUsize,
    /// Grant approvals. The tools are the real ones
    #[arg(short, long)]
    pub(crate) yes: bool,
}

fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "write a share from 0 to 1, or from 0% to 100%".into())
}
