//! The command line. Users' scripts depend on every name here.

mod machines;
mod service;
mod skills;
mod tools;

pub(crate) use machines::{Store, Temporal, Worker};
pub(crate) use service::{A2a, Letter, Peer, Scope, Serve, Token};
pub(crate) use skills::{Skill, Testing};
pub(crate) use tools::{Call, Mcp, Memory, Toolbox};

use clap::{Args, Parser, Subcommand};
use convoke_core::text::listed;
use convoke_core::{Millis, State, Time};
use convoke_spec::parse_duration;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  convoke init requirements                 Copy an example team into this folder
  convoke check                             Find every problem in cluster.yaml
  convoke run --out out \"We want a tool that ...\"
  convoke show last                         What each task did, or waits for
  convoke inbox                             What waits for a person
  convoke approve ID && convoke resume      Decide, then carry on

Exit: 0 completed, 1 failed, canceled or refused, 2 bad usage or a bad file, 3 waiting, 130 interrupted.";

const RUN_EXAMPLES: &str = "\
Examples:
  convoke run \"Where is order A1001?\"
  convoke run --model PROVIDER/MODEL --out out @idea.txt
  convoke run --to fulfil --key order-A1001 --json '{\"order_id\": \"A1001\"}'
  convoke run --thread support-7 \"And when will it arrive?\"";

const AUDIT_EXAMPLES: &str = "\
Examples:
  convoke audit --tool shop.refund --since 7d
  convoke audit --agent clerk --since 2026-12-01 --until 2026-12-08 --json";

/// Runs a team of AI agents declared in one YAML file.
#[derive(Parser)]
#[command(name = "convoke", version, after_help = EXAMPLES, max_term_width = 110)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// The cluster file, or its folder [default: ./cluster.yaml]
    #[arg(short, long, global = true, value_name = "FILE_OR_DIR")]
    pub(crate) file: Option<PathBuf>,
    /// The store: a folder or a postgres:// URL [default: .convoke beside the cluster file]
    #[arg(long, global = true, env = "CONVOKE_STORE", hide_env_values = true, value_name = "DIR_OR_URL")]
    pub(crate) store: Option<String>,
    /// Print JSON on stdout
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The name to record for your decisions [default: your login]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) by: Option<String>,
    /// Send the run and inbox commands to this `convoke serve`, with the token in CONVOKE_TOKEN
    #[arg(id = "remote", long = "server", global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write an example cluster to start from
    #[command(after_help = "Examples:\n  convoke init\n  convoke init requirements my-team")]
    Init {
        #[arg(default_value = "starter")]
        #[arg(help = format!("One of {}", listed(crate::commands::init::examples())))]
        example: String,
        /// Where to write it
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Report every problem in the cluster file. Starts its servers to list their tools
    Check {
        /// Start no server
        #[arg(long)]
        offline: bool,
        /// Use this for the `default` model
        #[arg(long)]
        model: Option<String>,
    },
    /// Try every model, server and skill, and say how to mend what fails. Each model is sent a few short requests
    Doctor {
        /// Use this for the `default` model
        #[arg(long)]
        model: Option<String>,
        #[command(flatten)]
        temporal: Temporal,
    },
    /// Print the cluster file's JSON Schema, for editors
    Schema,
    /// Give the team a request
    #[command(after_help = RUN_EXAMPLES)]
    Run(Request),
    /// Carry on with a run, or with every unfinished run that no live process is working on
    Resume {
        /// A run's id, or `last`
        run: Option<String>,
        #[command(flatten)]
        working: Working,
    },
    /// Run again what failed, or one step, and everything after it
    #[command(after_help = "Examples:\n  convoke retry last\n  convoke retry last --step stock")]
    Retry {
        /// A run's id, or `last`
        run: String,
        /// A step's id, or a task's as `show` prints it
        #[arg(long)]
        step: Option<String>,
        #[command(flatten)]
        working: Working,
    },
    /// Stop a run and all its tasks
    Cancel {
        /// A run's id, or `last`
        run: String,
    },
    /// List runs, newest first
    Runs {
        #[arg(long)]
        state: Option<State>,
        #[arg(long)]
        thread: Option<String>,
        #[arg(long, default_value_t = 1000)]
        limit: u32,
    },
    /// Show a run: its tasks, what they wait for, and its result
    Show {
        /// A run's id, or `last`
        run: String,
        /// Write its artifacts into this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print its plans as a Mermaid flowchart
        #[arg(long, conflicts_with = "out")]
        graph: bool,
    },
    /// Print a run's journal as JSON lines
    Events {
        /// A run's id, or `last`
        run: String,
        /// Go on until the run ends
        #[arg(long)]
        follow: bool,
        /// Start after this event
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: i64,
    },
    /// List what waits for a person
    Inbox {
        /// Only this run's items
        #[arg(long)]
        run: Option<String>,
    },
    /// Say yes to an inbox item. For an uncertain call, this sends it again
    #[command(after_help = "Examples:\
            \n  convoke approve 3f9c21d04b7e\
            \n  convoke approve 3f9c21d04b7e --args '{\"amount\": 10}'")]
    Approve {
        id: String,
        /// Use these arguments in place of all those shown: JSON, `-` or @FILE
        #[arg(long, value_name = "JSON")]
        args: Option<String>,
    },
    /// Say no to an inbox item. For an uncertain call, this counts it as failed
    Reject {
        id: String,
        /// The model is told this
        #[arg(long)]
        reason: Option<String>,
    },
    /// Answer a question. For an uncertain call, this says that it happened and gives its result
    Answer {
        id: String,
        /// Text, `-` or @FILE
        #[arg(allow_negative_numbers = true)]
        text: String,
    },
    /// Send an event to the steps that `wait_for` it
    #[command(after_help = "Example:\n  convoke emit order.paid '{\"id\": \"A1001\"}'")]
    Emit {
        name: String,
        /// JSON, `-` or @FILE
        #[arg(default_value = "{}")]
        payload: String,
    },
    /// Where tokens, cost and time went, and which tools are unused or misused
    Stats {
        /// Only this run
        #[arg(long)]
        run: Option<String>,
        /// A date, a time, or an age such as 2h
        #[arg(long, value_parser = moment, value_name = "WHEN", default_value = "30d")]
        since: Time,
    },
    /// List who called which tool with which arguments, and who approved
    #[command(after_help = AUDIT_EXAMPLES)]
    Audit(Audit),
    /// Offer the cluster over HTTP, A2A and MCP, with a console, and fire its triggers
    Serve(Serve),
    /// Work on the runs that front ends have stored
    #[command(after_help = "Examples:\
            \n  export CONVOKE_STORE=postgres://convoke@db.internal/convoke\
            \n  convoke worker --temporal temporal.internal:7233\
            \n  convoke worker --temporal temporal.internal:7233 --agents tester --workers 4")]
    Worker(Worker),
    /// Look after the store
    #[command(subcommand)]
    Store(Store),
    /// Make, list and revoke the tokens that `serve` takes
    #[command(subcommand)]
    Token(Token),
    /// Talk to any A2A agent
    #[command(subcommand)]
    A2a(A2a),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\
            \n  convoke completions bash > ~/.local/share/bash-completion/completions/convoke")]
    Completions { shell: clap_complete::Shell },
    /// List, check, test, make and update skills
    #[command(subcommand)]
    Skill(Skill),
    /// Run test cases against the whole cluster, for the pass rate, tokens, cost and time
    #[command(after_help = "Examples:\
            \n  convoke eval\
            \n  convoke eval smoke.yaml --repeat 5 --model cheap --model default --junit report.xml")]
    Eval {
        /// Files of cases [default: tests/test_cases.yaml beside the cluster file]
        cases: Vec<PathBuf>,
        #[command(flatten)]
        testing: Testing,
    },
    /// Play a run's recorded replies to today's definitions, and show the first difference. Nothing is called
    Replay {
        /// A run's id, or `last`
        run: String,
        /// Go on past a changed prompt, to the first change in what a task does
        #[arg(long)]
        ignore_prompts: bool,
    },
    /// Use the cluster's MCP servers without a model, or offer its agents as one
    #[command(subcommand)]
    Mcp(Mcp),
    /// Offer a built-in server to another MCP host, over stdio
    #[command(subcommand)]
    Toolbox(Toolbox),
    /// See and remove what agents remember
    #[command(subcommand)]
    Memory(Memory),
    /// Remove old finished runs
    Prune {
        /// How long ago a run must have ended
        #[arg(long, default_value = "30d", value_parser = parse_duration, value_name = "AGE")]
        older_than: Millis,
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub(crate) struct Request {
    /// Text, `-` for stdin, or @FILE. It is JSON where the target declares `input`
    pub(crate) input: Option<String>,
    /// The agent or workflow [default: the cluster's entry]
    #[arg(long, value_name = "NAME")]
    pub(crate) to: Option<String>,
    /// The same key again gives the same run
    #[arg(long)]
    pub(crate) key: Option<String>,
    /// Follow on from this thread's earlier runs
    #[arg(long)]
    pub(crate) thread: Option<String>,
    /// Give the agents a file: text, or an image. May be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) working: Working,
}

#[derive(Args, Clone, Default)]
pub(crate) struct Working {
    /// Write the run's artifacts into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Use this for the `default` model: a name under `models`, or provider/model
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// Grant approvals. Questions, failures and uncertain calls still wait for you
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Exit with 3 instead of asking in place, or waiting for an event or a lock
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Show no progress
    #[arg(short, long)]
    pub(crate) quiet: bool,
}

#[derive(Args)]
pub(crate) struct Audit {
    #[arg(long)]
    pub(crate) run: Option<String>,
    /// An agent or, for tool steps, a workflow
    #[arg(long)]
    pub(crate) agent: Option<String>,
    /// server.tool, a pattern, a server or a tool's name
    #[arg(long)]
    pub(crate) tool: Option<String>,
    /// A date, a time, or an age such as 2h
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    pub(crate) since: Option<Time>,
    /// Likewise. A date means its start
    #[arg(long, value_parser = moment, value_name = "WHEN")]
    pub(crate) until: Option<Time>,
}

/// Without an offset, a date or time is in this machine's zone.
fn moment(text: &str) -> Result<Time, String> {
    let local = || {
        text.trim()
            .parse::<jiff::civil::DateTime>()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .map(|time| time.timestamp())
    };
    match text.trim().parse::<jiff::Timestamp>().or_else(|_| local()) {
        Ok(time) => Ok(Time(time.as_millisecond())),
        Err(_) => parse_duration(text)
            .map(|age| convoke_store::now() - age)
            .map_err(|_| "write 2026-12-01, 2026-12-01T09:30, or an age such as 2h".into()),
    }
}
