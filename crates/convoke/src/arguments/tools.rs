//! The subcommands of `mcp`, `toolbox`, `knowledge` and `memory`.

use clap::{Args, Subcommand};
use convoke_core::Millis;
use convoke_spec::parse_duration;
use std::path::PathBuf;

/// The subcommands of `mcp`.
#[derive(Subcommand)]
pub(crate) enum McpCommand {
    /// List the tools of the MCP servers, with the rule that applies to each tool
    Tools {
        /// A server's name in the cluster file [default: all servers]
        server: Option<String>,
    },
    /// Call a tool directly. The call needs no approval and is not recorded in a journal
    #[command(after_help = "Examples:\
            \n  convoke mcp call shop.get_order '{\"id\": \"A1001\"}'\
            \n  convoke mcp call shop.read_resource")]
    Call(ToolCallArgs),
    /// Serve the cluster's exposed agents as MCP tools on stdio, for another MCP host
    Serve,
    /// Log in to an MCP server that uses OAuth. Set BROWSER to choose the program that opens the login page
    Login {
        /// The server's name in the cluster file
        server: String,
        /// The caller whose runs will use this login
        #[arg(long, default_value = convoke_spec::LOCAL_CALLER)]
        caller: String,
    },
}

/// The subcommands of `toolbox`, one for each built-in server.
#[derive(Subcommand)]
pub(crate) enum ToolboxCommand {
    /// Serve tools that read, list and search the files in a folder
    Files {
        /// The folder to serve
        #[arg(long, default_value = ".")]
        root: PathBuf,
        /// Also allow writing and editing files
        #[arg(long)]
        write: bool,
    },
    /// Serve tools that search a folder of documents by words and by meaning
    Knowledge {
        /// The folder of documents
        #[arg(long, default_value = ".")]
        root: PathBuf,
        /// The embedding model: local, PROVIDER/MODEL or none [default: the cluster file's, or local]
        #[arg(long, value_name = "MODEL")]
        embeddings: Option<String>,
    },
    /// Serve a tool that runs read-only SQL queries
    Sql {
        /// The database: a SQLite file, or a postgres:// or mysql:// URL
        #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
        url: String,
        /// The most rows that a query returns [default: 100]
        #[arg(long)]
        max_rows: Option<usize>,
        #[command(flatten)]
        call_timeout: CallTimeout,
    },
    /// Serve a tool that fetches web pages as Markdown
    Web {
        /// A domain, address or network that may be fetched from. May be repeated [default: every public address]
        #[arg(long)]
        allow: Vec<String>,
        /// Truncate each page to this many bytes [default: 2 MiB]
        #[arg(long)]
        max_bytes: Option<usize>,
        #[command(flatten)]
        call_timeout: CallTimeout,
    },
    /// Serve a tool that runs shell commands in a sandbox
    Shell {
        /// The folder in which commands run and may write
        #[arg(long)]
        root: PathBuf,
        /// Another folder that commands may read. May be repeated
        #[arg(long)]
        read: Vec<PathBuf>,
        /// Let commands use the network
        #[arg(long)]
        network: bool,
        /// Turn off the sandbox, and run commands with all of your own permissions
        #[arg(long)]
        unconfined: bool,
        #[command(flatten)]
        call_timeout: CallTimeout,
    },
}

/// The `--timeout` flag that the built-in servers share.
#[derive(Args)]
pub(crate) struct CallTimeout {
    /// How long each tool call may take
    #[arg(long, default_value = "120s", value_parser = parse_duration)]
    pub(crate) timeout: Millis,
}

/// The subcommands of `knowledge`.
#[derive(Subcommand)]
pub(crate) enum KnowledgeCommand {
    /// Bring the index up to date, and list the files that could not be read
    Index {
        /// A `knowledge` server's name in the cluster file [default: all of them]
        name: Option<String>,
    },
    /// Search the documents, as an agent's `search` tool does
    Search {
        /// A question, or keywords
        query: String,
        /// The most passages to show
        #[arg(long, default_value_t = 5)]
        limit: usize,
        /// The `knowledge` server's name, if the cluster has several
        #[arg(long)]
        name: Option<String>,
    },
}

/// The subcommands of `memory`.
#[derive(Subcommand)]
pub(crate) enum MemoryCommand {
    /// List the facts that agents remember, newest first, or search them
    List {
        /// Search for these words, as an agent's `recall` tool does
        query: Option<String>,
    },
    /// Delete a fact
    Forget {
        /// The fact's id, as `memory list` prints it
        id: i64,
    },
}

/// The arguments of `mcp call`.
#[derive(Args)]
pub(crate) struct ToolCallArgs {
    /// The tool to call, as SERVER.TOOL
    pub(crate) tool: String,
    /// The tool's arguments: JSON, `-` for stdin, or @FILE
    #[arg(default_value = "{}")]
    pub(crate) args: String,
    /// The answer to give if the server asks a question. May be repeated, and the last answer is reused for
    /// any further questions
    #[arg(long, value_name = "TEXT_OR_JSON")]
    pub(crate) answer: Vec<String>,
    /// Write the files in the tool's result into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Send the arguments even if they do not match the tool's schema
    #[arg(long)]
    pub(crate) no_check: bool,
}
