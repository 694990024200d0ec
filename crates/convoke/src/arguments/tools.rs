//! The subcommands of `mcp`, `toolbox` and `memory`.

use clap::{Args, Subcommand};
use convoke_core::Millis;
use convoke_spec::parse_duration;
use std::path::PathBuf;

#[derive(Subcommand)]
pub(crate) enum Mcp {
    /// List a server's tools with their rules, or every server's
    Tools { server: Option<String> },
    /// Call a tool. Nothing is journalled, and no approval is asked for
    #[command(after_help = "Examples:\
            \n  convoke mcp call shop.get_order '{\"id\": \"A1001\"}'\
            \n  convoke mcp call shop.read_resource")]
    Call(Call),
    /// Offer the exposed agents as tools to another MCP host, over stdio
    Serve,
    /// Log in to a server that uses OAuth. BROWSER names the program that opens the page
    Login {
        server: String,
        /// Whose runs will use this login
        #[arg(long, default_value = crate::place::CALLER)]
        caller: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Toolbox {
    /// Read, list and search the files in a folder
    Files {
        #[arg(long, default_value = ".")]
        root: PathBuf,
        /// Also write and edit them
        #[arg(long)]
        write: bool,
    },
    /// Run read-only queries
    Sql {
        /// An SQLite file, or a postgres:// or mysql:// URL
        #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
        url: String,
        /// [default: 100]
        #[arg(long)]
        max_rows: Option<usize>,
        #[command(flatten)]
        patience: Patience,
    },
    /// Fetch pages as Markdown
    Web {
        /// A domain, an address or a network. May be repeated [default: every public address]
        #[arg(long)]
        allow: Vec<String>,
        /// [default: 2 MiB]
        #[arg(long)]
        max_bytes: Option<usize>,
        #[command(flatten)]
        patience: Patience,
    },
    /// Run commands, confined to a folder
    Shell {
        #[arg(long)]
        root: PathBuf,
        /// Another folder that commands may read. May be repeated
        #[arg(long)]
        read: Vec<PathBuf>,
        /// Let commands use the network
        #[arg(long)]
        network: bool,
        /// Run commands with all your own rights
        #[arg(long)]
        unconfined: bool,
        #[command(flatten)]
        patience: Patience,
    },
}

#[derive(Args)]
pub(crate) struct Patience {
    /// For each call
    #[arg(long, default_value = "120s", value_parser = parse_duration)]
    pub(crate) timeout: Millis,
}

#[derive(Subcommand)]
pub(crate) enum Memory {
    /// List the newest facts, or search them as `recall` does
    List { query: Option<String> },
    /// Remove a fact
    Forget { id: i64 },
}

#[derive(Args)]
pub(crate) struct Call {
    /// server.tool
    pub(crate) tool: String,
    /// JSON, `-` or @FILE
    #[arg(default_value = "{}")]
    pub(crate) args: String,
    /// The answer to a question from the server. May be repeated, and the last serves for any further ones
    #[arg(long, value_name = "TEXT_OR_JSON")]
    pub(crate) answer: Vec<String>,
    /// Write the files in its result into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Send the arguments even if they do not fit the tool's schema
    #[arg(long)]
    pub(crate) no_check: bool,
}
