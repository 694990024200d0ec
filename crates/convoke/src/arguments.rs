//! The command line. Users' scripts depend on every command and flag name here.
//!
//! The doc comments on variants and fields are the `--help` text.

mod chat;
mod eval;
mod machines;
mod service;
mod skills;
mod tools;

pub(crate) use chat::ChatArgs;
pub(crate) use eval::{AddCaseArgs, EvalArgs, EvalCommand, EvalFlags};
pub(crate) use machines::{StoreCommand, TemporalFlags, WorkerArgs};
pub(crate) use service::{A2aCommand, RemoteAgentArgs, SendArgs, ServeArgs, TokenCommand, TokenScope};
pub(crate) use skills::SkillCommand;
pub(crate) use tools::{KnowledgeCommand, McpCommand, MemoryCommand, ToolCallArgs, ToolboxCommand};

use clap::{Args, Parser, Subcommand};
use convoke_core::data::text::listed;
use convoke_core::{Millis, State, Time};
use convoke_spec::parse_duration;
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  convoke init requirements                 Copy an example team into this folder
  convoke check                             Validate cluster.yaml
  convoke run --out out \"We want a tool that ...\"
  convoke show last                         Show what each task did, or is waiting for
  convoke inbox                             List the items that are waiting for a person
  convoke approve ID && convoke resume      Approve an item, then resume its run

Exit codes: 0 completed; 1 failed, canceled or refused; 2 bad usage or an invalid file; 3 waiting; 130 interrupted.";

const RUN_EXAMPLES: &str = "\
Examples:
  convoke run \"Where is order A1001?\"
  convoke run --model PROVIDER/MODEL --out out @idea.txt
  convoke run --to fulfil --key order-A1001 --json '{\"order_id\": \"A1001\"}'
  convoke run --dry-run \"Refund this week's late orders.\"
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
    pub(crate) global: GlobalOptions,
}

/// The options that every command accepts.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct GlobalOptions {
    /// The cluster file, or the folder that contains it [default: ./cluster.yaml]
    #[arg(short, long, global = true, value_name = "FILE_OR_DIR")]
    pub(crate) file: Option<PathBuf>,
    /// Where runs are stored: a folder or a postgres:// URL [default: .convoke beside the cluster file]
    #[arg(long, global = true, env = "CONVOKE_STORE", hide_env_values = true, value_name = "DIR_OR_URL")]
    pub(crate) store: Option<String>,
    /// Print the result as JSON on stdout
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The name to record with your decisions [default: your login name]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) by: Option<String>,
    /// Act for this person. Threads, memory and logins are each user's own
    #[arg(long, global = true, value_name = "NAME", value_parser = convoke_runtime::user_name)]
    pub(crate) user: Option<String>,
    /// Send a run or inbox command to the `convoke serve` at this URL. Set CONVOKE_TOKEN to authenticate
    #[arg(id = "remote", long = "server", global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
}

/// The top-level commands.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Copy an example cluster into a folder. No existing file is overwritten
    #[command(after_help = "Examples:\n  convoke init\n  convoke init requirements my-team")]
    Init {
        #[arg(default_value = "starter")]
        #[arg(help = format!("The example to copy: one of {}", listed(crate::examples::names())))]
        example: String,
        /// The folder to copy it into
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Validate the cluster file. Its MCP servers are started, so that tool names can be checked
    Check {
        /// Do not start the MCP servers
        #[arg(long)]
        offline: bool,
        /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
        #[arg(long)]
        model: Option<String>,
    },
    /// Test the models, MCP servers, remote agents, skills and store, and explain how to fix what fails. Each
    /// model except the embedded one is sent a few short requests
    Doctor {
        /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
        #[arg(long)]
        model: Option<String>,
        #[command(flatten)]
        temporal: TemporalFlags,
    },
    /// Print the JSON Schema of the cluster file, for use in editors
    Schema,
    /// Talk to an agent or workflow. Type while it works to steer it. With piped input, each line is a turn
    #[command(after_help = chat::EXAMPLES)]
    Chat(ChatArgs),
    /// Start a run of an agent or workflow, and print its output
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    /// Resume a run that was interrupted or is waiting
    Resume {
        /// A run's id, or `last` [default: every unfinished run that no other process is working on]
        run: Option<String>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Retry a run from where it failed, or from a given step
    #[command(after_help = "Examples:\n  convoke retry last\n  convoke retry last --step stock")]
    Retry {
        /// A run's id, or `last`
        run: String,
        /// Repeat this step and everything after it: a step's id, or a task's id as `show` prints it
        #[arg(long)]
        step: Option<String>,
        #[command(flatten)]
        flags: RunFlags,
    },
    /// Send a message to a run. Its agent reads it at its next turn. If no model can, it starts the thread's next turn
    #[command(after_help = "Examples:\n  convoke tell last \"Don't refund. Send a new one.\"")]
    Tell {
        /// The run's id, or `last`
        run: String,
        /// The message: text, `-` for stdin, or @FILE
        text: String,
        /// A file to attach. May be repeated
        #[arg(long, value_name = "FILE")]
        attach: Vec<PathBuf>,
        /// An idempotency key. The same message with the same key is sent only once
        #[arg(long)]
        key: Option<String>,
    },
    /// List threads, or show or delete one
    #[command(
        after_help = "Examples:\n  convoke threads\n  convoke threads launch\n  convoke threads launch --delete"
    )]
    Threads {
        /// The thread to show [default: list them all]
        thread: Option<String>,
        /// Delete the thread's runs, with their journals and files
        #[arg(long, requires = "thread")]
        delete: bool,
        /// Whose thread it is [default: your own]
        #[arg(long, requires = "thread")]
        caller: Option<String>,
        /// The most threads, or turns of one, to show
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000))]
        limit: u32,
    },
    /// Cancel a run and all of its tasks
    Cancel {
        /// A run's id, or `last`
        run: String,
    },
    /// List runs, newest first
    Runs {
        /// List only the runs in this state, such as completed, failed or input_required
        #[arg(long)]
        state: Option<State>,
        /// List only the runs of this thread
        #[arg(long)]
        thread: Option<String>,
        /// List only the runs whose request, messages or answer have all these words, in any letter case
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// List only the runs that this agent or workflow worked in, also as a delegate
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// List the runs of test cases, and not the real ones
        #[arg(long)]
        tests: bool,
        /// List at most this many runs
        #[arg(long, default_value_t = 1000)]
        limit: u32,
    },
    /// Show a run's tasks, what they are waiting for, and its result
    Show {
        /// A run's id, or `last`
        run: String,
        /// Write the run's artifacts (the files that it produced) into this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print the run's steps as a Mermaid flowchart instead
        #[arg(long, conflicts_with = "out")]
        graph: bool,
    },
    /// Print the events in a run's journal, as one JSON object per line
    Events {
        /// A run's id, or `last`
        run: String,
        /// Keep printing new events until the run ends
        #[arg(long)]
        follow: bool,
        /// Print only the events after this sequence number
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: i64,
    },
    /// List the approvals, questions and other items that are waiting for a person
    Inbox {
        /// List only the items of this run: its id, or `last`
        #[arg(long)]
        run: Option<String>,
    },
    /// Approve an inbox item. If it is a tool call whose outcome is unknown, the call is sent again
    #[command(after_help = "Examples:\
            \n  convoke approve 3f9c21d04b7e\
            \n  convoke approve 3f9c21d04b7e --args '{\"amount\": 10}'\
            \n  convoke approve 3f9c21d04b7e --drop 2,5 --edit '3={\"amount\": 10}'")]
    Approve(ApproveArgs),
    /// Reject an inbox item. If it is a tool call whose outcome is unknown, the call counts as failed
    Reject {
        /// The item's id, as `inbox` prints it
        id: String,
        /// Why you reject it. The model is shown this text
        #[arg(long)]
        reason: Option<String>,
    },
    /// Answer a question in the inbox. If the item is a tool call whose outcome is unknown, this confirms that
    /// the call happened and gives its result
    Answer {
        /// The item's id, as `inbox` prints it
        id: String,
        /// The answer: text, `-` for stdin, or @FILE
        #[arg(allow_negative_numbers = true)]
        text: String,
    },
    /// Send a named event to the workflow steps that `wait_for` it
    #[command(after_help = "Example:\n  convoke emit order.paid '{\"id\": \"A1001\"}'")]
    Emit {
        /// The event's name
        name: String,
        /// The event's data: JSON, `-` for stdin, or @FILE
        #[arg(default_value = "{}")]
        payload: String,
    },
    /// Show tokens, cost and time by agent, model, skill and tool, and list unused and misused tools
    Stats {
        /// Count only this run: its id, or `last`
        #[arg(long)]
        run: Option<String>,
        /// Count the runs since this date, time, or age such as 2h
        #[arg(long, value_parser = parse_time, value_name = "WHEN", default_value = "30d")]
        since: Time,
    },
    /// List tool calls, with the agent that made each one, its arguments, and who approved it
    #[command(after_help = AUDIT_EXAMPLES)]
    Audit(AuditArgs),
    /// Serve the cluster over HTTP, A2A and MCP, with a web console, and fire its triggers
    Serve(ServeArgs),
    /// Start a worker, which executes the runs that `serve` has put in a shared store
    #[command(after_help = "Examples:\
            \n  export CONVOKE_STORE=postgres://convoke@db.internal/convoke\
            \n  convoke worker --temporal temporal.internal:7233\
            \n  convoke worker --temporal temporal.internal:7233 --agents tester --workers 4")]
    Worker(WorkerArgs),
    /// Move the store to PostgreSQL, or take over the runs of a renamed cluster file
    #[command(subcommand)]
    Store(StoreCommand),
    /// Create, list and revoke the access tokens for `serve`
    #[command(subcommand)]
    Token(TokenCommand),
    /// Call any agent that speaks the A2A protocol
    #[command(subcommand)]
    A2a(A2aCommand),
    /// Print a shell completion script
    #[command(after_help = "Example:\
            \n  convoke completions bash > ~/.local/share/bash-completion/completions/convoke")]
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    /// List, check, test, create and update skills
    #[command(subcommand)]
    Skill(SkillCommand),
    /// Run test cases against the whole cluster, and report the pass rate, tokens, cost and time
    #[command(after_help = "Examples:\
            \n  convoke eval\
            \n  convoke eval smoke.yaml --repeat 5 --model cheap --model default --junit report.xml\
            \n  convoke eval add last --judge \"It quotes the delivery date.\"\
            \n  convoke eval --against HEAD --html comparison.html")]
    Eval(EvalArgs),
    /// Replay a recorded run against the current cluster file, and show the first difference. No model or tool
    /// is called
    #[command(after_help = "Examples:\n  convoke replay last\n  convoke replay --since 30d")]
    Replay {
        /// A run's id, or `last`
        #[arg(required_unless_present = "since")]
        run: Option<String>,
        /// Try today's rules and workflows on all runs since this date, time, or age such as 30d
        #[arg(long, value_parser = parse_time, value_name = "WHEN", conflicts_with = "run")]
        since: Option<Time>,
        /// Ignore changed prompts, and report only a change in what a task does
        #[arg(long)]
        ignore_prompts: bool,
    },
    /// Use the cluster's MCP servers without a model, or serve its agents as MCP tools
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Run one of the built-in MCP servers on stdio, for another MCP host
    #[command(subcommand)]
    Toolbox(ToolboxCommand),
    /// Index and search the documents of `knowledge` servers
    #[command(subcommand)]
    Knowledge(KnowledgeCommand),
    /// List, search and delete the facts that agents remember
    #[command(subcommand)]
    Memory(MemoryCommand),
    /// Delete old finished runs from the store
    Prune {
        /// Delete the runs that ended more than this long ago
        #[arg(long, default_value = "30d", value_parser = parse_duration, value_name = "AGE")]
        older_than: Millis,
        /// Report what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// The arguments of `run`.
#[derive(Args)]
pub(crate) struct RunArgs {
    /// The request: text, `-` for stdin, or @FILE. It must be JSON if the agent or workflow declares `input`
    pub(crate) input: Option<String>,
    /// The agent or workflow to run [default: the cluster's `entry`]
    #[arg(long, value_name = "NAME")]
    pub(crate) to: Option<String>,
    /// An idempotency key. Repeating the command with the same key returns the same run
    #[arg(long)]
    pub(crate) key: Option<String>,
    /// Continue this conversation thread, so that the run sees the thread's earlier runs
    #[arg(long)]
    pub(crate) thread: Option<String>,
    /// Attach a file to the request. May be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    /// Hold every outside write, and list them all for one approval. `--yes` does not give that approval
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) flags: RunFlags,
}

/// The arguments of `approve`.
#[derive(Args)]
pub(crate) struct ApproveArgs {
    /// The item's id, as `inbox` prints it
    pub(crate) id: String,
    /// Replace all of the item's arguments with these: JSON, `-` for stdin, or @FILE
    #[arg(long, value_name = "JSON", conflicts_with_all = ["drop", "edit"])]
    pub(crate) args: Option<String>,
    /// Of a list of changes, do not send the writes with these numbers
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    pub(crate) drop: Vec<usize>,
    /// Of a list of changes, send this write with other arguments. May be repeated
    #[arg(long, value_name = "NUMBER=JSON")]
    pub(crate) edit: Vec<String>,
    /// A note to keep with the approval. The model is shown this text
    #[arg(long)]
    pub(crate) note: Option<String>,
}

/// The flags that `run`, `resume` and `retry` share.
#[derive(Args, Clone, Default)]
pub(crate) struct RunFlags {
    /// Write the run's artifacts (the files that it produces) into this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Replace the `default` model with this one: a name under `models`, or PROVIDER/MODEL
    #[arg(long)]
    pub(crate) model: Option<String>,
    /// Grant approvals without asking. Questions, failures and calls with an unknown outcome still wait for you
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Exit with code 3 instead of prompting on the terminal, or waiting for an event or a lock
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Do not show progress
    #[arg(short, long)]
    pub(crate) quiet: bool,
}

/// The filters of `audit`.
#[derive(Args)]
pub(crate) struct AuditArgs {
    /// List only the calls of this run: its id, or `last`
    #[arg(long)]
    pub(crate) run: Option<String>,
    /// List only the calls of this agent, or the tool steps of this workflow
    #[arg(long)]
    pub(crate) agent: Option<String>,
    /// List only the calls to this tool: SERVER.TOOL, a pattern, a server's name or a tool's name
    #[arg(long)]
    pub(crate) tool: Option<String>,
    /// List only the calls whose arguments have this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    pub(crate) search: Option<String>,
    /// List only the calls that someone with this in their name approved, rejected or settled
    #[arg(long, value_name = "NAME")]
    pub(crate) approver: Option<String>,
    /// List only the calls since this date, time, or age such as 2h
    #[arg(long, value_parser = parse_time, value_name = "WHEN")]
    pub(crate) since: Option<Time>,
    /// List only the calls before this date, time, or age such as 2h. A date means the start of that day
    #[arg(long, value_parser = parse_time, value_name = "WHEN")]
    pub(crate) until: Option<Time>,
}

#[derive(Debug, thiserror::Error)]
#[error("write 2026-12-01, 2026-12-01T09:30, or an age such as 2h")]
struct ParseTimeError;

/// Parses a date, a time or an age. A date or time without an offset is in this machine's time zone.
fn parse_time(text: &str) -> Result<Time, ParseTimeError> {
    let parse_local = || {
        text.trim()
            .parse::<jiff::civil::DateTime>()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .map(|time| time.timestamp())
    };
    if let Ok(time) = text.trim().parse::<jiff::Timestamp>().or_else(|_| parse_local()) {
        return Ok(Time(time.as_millisecond()));
    }
    let age = parse_duration(text).map_err(|_| ParseTimeError)?;
    Ok(convoke_store::now() - age)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    fn assert_has_help(command: &clap::Command) {
        let name = command.get_name();
        assert!(command.get_about().is_some(), "`{name}` has no help");
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "`{}` of `{name}` has no help", argument.get_id());
        }
        command.get_subcommands().for_each(assert_has_help);
    }

    #[test]
    fn every_command_and_argument_has_help() {
        assert_has_help(&Arguments::command());
    }
}
