//! The arguments of `serve`, `token` and `a2a`.

use clap::{Args, Subcommand, ValueEnum};
use convoke_core::Millis;
use convoke_spec::parse_duration;
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct Serve {
    /// [default: the file's `server.listen`, or 127.0.0.1:8700]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Take requests without a token. Loopback only
    #[arg(long)]
    pub(crate) no_auth: bool,
    /// Use this for the `default` model
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// How many runs it works on at once. With 0 it is only a front end [default: the file's `server.workers`]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<usize>,
    #[command(flatten)]
    pub(crate) temporal: super::Temporal,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Scope {
    /// Start, cancel and retry runs, answer their questions, and send events
    Run,
    /// See runs and the inbox
    Read,
    /// Decide approvals and uncertain calls
    Approve,
    /// Everything, over every caller's runs
    Admin,
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token and print it, this once
    #[command(after_help = "Examples:\
            \n  convoke token create shop-app --agent fulfil --expires 90d\
            \n  convoke token create shop-manager --caller shop-app --scope read,approve")]
    Create {
        name: String,
        /// May be repeated
        #[arg(
            long,
            visible_alias = "scopes",
            value_delimiter = ',',
            default_value = "run,read",
            ignore_case = true
        )]
        scope: Vec<Scope>,
        /// An agent or workflow that it may call, or a pattern. May be repeated [default: all]
        #[arg(long, visible_alias = "agents", value_delimiter = ',', value_name = "NAME")]
        agent: Vec<String>,
        /// Whose runs it starts and sees [default: its name]
        #[arg(long)]
        caller: Option<String>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_parser = parse_duration, value_name = "AGE")]
        expires: Option<Millis>,
    },
    /// List the tokens, without their secrets
    List,
    /// Stop a token from working, at once
    Revoke { name: String },
}

#[derive(Args)]
pub(crate) struct Peer {
    /// The agent's URL, its card's, or the name of a remote agent in the cluster file
    pub(crate) agent: String,
    /// A bearer token
    #[arg(long, env = "A2A_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum A2a {
    /// Print an agent's card
    Card(Peer),
    /// Send an agent a message, and wait for its answer or its question
    #[command(after_help = "Examples:\
            \n  convoke a2a send https://warehouse.example \"Ship order A1003\"\
            \n  convoke a2a send warehouse --data '{\"order_id\": \"A1003\"}'")]
    Send(Letter),
}

#[derive(Args)]
pub(crate) struct Letter {
    #[command(flatten)]
    pub(crate) peer: Peer,
    /// Text, `-` or @FILE
    #[arg(required_unless_present_any = ["data", "attach"])]
    pub(crate) text: Option<String>,
    /// A data part: JSON, `-` or @FILE
    #[arg(long, value_name = "JSON")]
    pub(crate) data: Option<String>,
    /// A file part. May be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    /// Answer this task's question
    #[arg(long, value_name = "ID")]
    pub(crate) task: Option<String>,
    /// Follow on in this context
    #[arg(long, value_name = "ID")]
    pub(crate) context: Option<String>,
    /// Write the files in its answer into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// [default: 5m]
    #[arg(long, value_parser = parse_duration)]
    pub(crate) timeout: Option<Millis>,
}
