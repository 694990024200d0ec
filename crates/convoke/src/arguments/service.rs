//! The arguments of `serve`, `token` and `a2a`.

use clap::{Args, Subcommand, ValueEnum};
use convoke_core::Millis;
use convoke_spec::parse_duration;
use std::path::PathBuf;

/// The arguments of `serve`.
#[derive(Args)]
pub(crate) struct ServeArgs {
    /// The address to listen on [default: `server.listen` in the cluster file, or 127.0.0.1:8700]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Accept requests without a token. This is allowed only on a loopback address
    #[arg(long)]
    pub(crate) no_auth: bool,
    /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// How many runs to execute concurrently. With 0, runs are left to `convoke worker` processes [default:
    /// `server.workers` in the cluster file]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<usize>,
    #[command(flatten)]
    pub(crate) temporal: super::TemporalFlags,
}

/// The values of `--scope`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum TokenScope {
    /// Start, cancel and retry runs, answer their questions, and send events
    Run,
    /// Read runs and the inbox
    Read,
    /// Decide approvals, and tool calls whose outcome is unknown
    Approve,
    /// Do everything, on every caller's runs
    Admin,
}

/// The subcommands of `token`.
#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Create a token and print its secret. The secret cannot be shown again
    #[command(after_help = "Examples:\
            \n  convoke token create shop-app --agent fulfil --expires 90d\
            \n  convoke token create shop-manager --caller shop-app --scope read,approve")]
    Create {
        /// A name for the token: up to 64 letters, digits, `_` and `-`
        name: String,
        /// What the token may do. May be repeated
        #[arg(
            long,
            visible_alias = "scopes",
            value_delimiter = ',',
            default_value = "run,read",
            ignore_case = true
        )]
        scope: Vec<TokenScope>,
        /// An agent or workflow that the token may call, or a pattern. May be repeated [default: all]
        #[arg(long, visible_alias = "agents", value_delimiter = ',', value_name = "NAME")]
        agent: Vec<String>,
        /// The caller that the token acts as [default: the token's name]. If it is repeated or is a pattern, the token
        /// may read and approve the runs of all those callers, and starts runs under its own name
        #[arg(long)]
        caller: Vec<String>,
        /// How long the token is valid, such as 90d [default: until it is revoked]
        #[arg(long, value_parser = parse_duration, value_name = "AGE")]
        expires: Option<Millis>,
    },
    /// List the tokens, without their secrets
    List,
    /// Revoke a token, with immediate effect
    Revoke {
        /// The token's name
        name: String,
    },
}

/// Which A2A agent to call, and how to authenticate.
#[derive(Args)]
pub(crate) struct RemoteAgentArgs {
    /// The URL of the agent or of its card, or the name of a remote agent in the cluster file
    pub(crate) agent: String,
    /// The bearer token to send to an agent that is given by URL
    #[arg(long, env = "A2A_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
}

/// The subcommands of `a2a`.
#[derive(Subcommand)]
pub(crate) enum A2aCommand {
    /// Print an agent's card, which describes what it can do
    Card(RemoteAgentArgs),
    /// Send a message to an agent, and wait until it answers or asks a question
    #[command(after_help = "Examples:\
            \n  convoke a2a send https://warehouse.example \"Ship order A1003\"\
            \n  convoke a2a send warehouse --data '{\"order_id\": \"A1003\"}'")]
    Send(SendArgs),
}

/// The arguments of `a2a send`.
#[derive(Args)]
pub(crate) struct SendArgs {
    #[command(flatten)]
    pub(crate) remote_agent: RemoteAgentArgs,
    /// The message: text, `-` for stdin, or @FILE
    #[arg(required_unless_present_any = ["data", "attach"])]
    pub(crate) text: Option<String>,
    /// Add structured data to the message: JSON, `-` for stdin, or @FILE
    #[arg(long, value_name = "JSON")]
    pub(crate) data: Option<String>,
    /// Attach a file to the message. May be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    /// Send the message as the answer to this task's question
    #[arg(long, value_name = "ID")]
    pub(crate) task: Option<String>,
    /// Continue the conversation that has this A2A context id
    #[arg(long, value_name = "ID")]
    pub(crate) context: Option<String>,
    /// Write the files in the agent's answer into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// How long to wait before canceling the task [default: the agent's `timeout` in the cluster file, or 5m]
    #[arg(long, value_parser = parse_duration)]
    pub(crate) timeout: Option<Millis>,
}
