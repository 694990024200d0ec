//! The subcommands of `skill`, and the options that `skill test` shares with `eval`.

use super::EvalFlags;
use clap::Subcommand;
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
