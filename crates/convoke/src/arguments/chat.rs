//! The arguments of `chat`.

use clap::Args;

pub(super) const EXAMPLES: &str = "\
Examples:
  convoke chat
  convoke chat --to clerk --thread support-7
  convoke chat < questions.txt > answers.txt";

#[derive(Args)]
pub(crate) struct ChatArgs {
    /// The agent or workflow to talk to [default: the thread's latest, or else the cluster's `entry`]
    #[arg(long, value_name = "NAME")]
    pub(crate) to: Option<String>,
    /// Continue this thread, or start one with this name [default: a new thread]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) thread: Option<String>,
    /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// Grant approvals without asking. Questions, failures and calls with an unknown outcome still wait for you
    #[arg(short, long)]
    pub(crate) yes: bool,
}
