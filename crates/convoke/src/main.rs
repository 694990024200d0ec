//! The `convoke` command: parses the command line and dispatches to a module under `commands`.

mod arguments;
mod commands;
mod context;
mod display;
mod examples;
mod exit;
mod input;
mod output;
#[cfg(test)]
mod reference;
mod signals;
mod unused_settings;

use crate::arguments::{Arguments, Command};
use crate::commands::inspect::{graph, memory, records, replay, stats};
use crate::commands::service::{serve, store, token};
use crate::commands::setup::{cluster, completions, init};
use crate::commands::threads;
use crate::commands::{a2a, eval, inbox, knowledge, mcp, remote, run, skill};
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use clap::Parser;
use convoke_core::journal::inbox::InboxDecision;
use convoke_store::RunFilter;
use tokio::runtime::{Builder, Runtime};

fn main() -> std::process::ExitCode {
    convoke::enable_documents();
    // Nearly every command needs the cluster file's schema, so it is built while the arguments are parsed.
    // If the thread cannot start, the schema is built at its first use.
    std::thread::Builder::new().spawn(convoke_spec::schema).ok();
    let Arguments { command, global } = Arguments::parse();
    let context = CommandContext::new(global);
    let exit_code =
        execute(command, &context).unwrap_or_else(|error| output::report_error(error, context.json));
    (exit_code as u8).into()
}

fn execute(command: Command, context: &CommandContext) -> CommandResult<ExitCode> {
    let executor = build_executor(&command).map_err(CommandError::setup)?;
    let result = executor.block_on(async {
        let result = dispatch(command, context).await;
        context.close().await;
        result
    });
    executor.shutdown_background();
    result
}

fn build_executor(command: &Command) -> std::io::Result<Runtime> {
    // Executor threads slow down start-up, and only a server has enough work for more than one.
    let (Command::Serve(_) | Command::Worker(_)) = command else {
        return Builder::new_current_thread().enable_all().build();
    };
    // The store's writer thread keeps one core busy. An executor thread on that core would only add wake-ups.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread().worker_threads(1.max(cores - 1)).enable_all().build()
}

async fn dispatch(command: Command, context: &CommandContext) -> CommandResult<ExitCode> {
    if let Some(url) = &context.server {
        return remote::dispatch(command, context, url).await;
    }
    match command {
        Command::Serve(options) => serve::serve(context, options).await,
        Command::Worker(options) => serve::worker(context, options).await,
        Command::Store(command) => store::store(context, command).await,
        Command::Token(command) => token::token(context, command).await,
        Command::A2a(command) => a2a::a2a(context, command).await,
        Command::Completions { shell } => completions::completions(shell),
        Command::Init { example, dir } => init::init(context, &example, &dir),
        Command::Check { offline, model } => cluster::check(context, offline, model).await,
        Command::Doctor { model, temporal } => cluster::doctor(context, model, temporal).await,
        Command::Mcp(command) => mcp::mcp(context, command).await,
        Command::Toolbox(server) => mcp::toolbox(context, server).await,
        Command::Knowledge(command) => knowledge::knowledge(context, command).await,
        Command::Memory(command) => memory::memory(context, command).await,
        Command::Skill(command) => skill::skill(context, command).await,
        Command::Eval(args) => eval::eval(context, args).await,
        Command::Replay { since: Some(since), .. } => replay::survey(context, since).await,
        Command::Replay { run, ignore_prompts, .. } => {
            replay::replay(context, &run.unwrap_or_default(), !ignore_prompts).await
        }
        Command::Schema => cluster::schema(),
        Command::Chat(args) => commands::chat::chat(context, args).await,
        Command::Run(request) => run::run(context, request).await,
        Command::Resume { run: Some(run), flags } => run::resume(context, &run, flags).await,
        Command::Resume { run: None, flags } => run::resume_all(context, flags).await,
        Command::Retry { run, step, flags } => run::retry(context, &run, step, flags).await,
        Command::Tell { run, text, attach, key } => threads::tell(context, &run, &text, &attach, key).await,
        Command::Threads { thread: None, limit, .. } => threads::list(context, limit).await,
        Command::Threads { thread: Some(name), delete: true, caller, .. } => {
            threads::delete(context, caller, name).await
        }
        Command::Threads { thread: Some(name), caller, limit, .. } => {
            threads::show(context, caller, name, limit).await
        }
        Command::Cancel { run } => run::cancel(context, &run).await,
        Command::Runs { state, thread, search, agent, tests, limit } => {
            let filter = RunFilter {
                states: state.into_iter().collect(),
                access: context.access(),
                thread,
                search,
                agent,
                tests,
                limit,
                ..RunFilter::default()
            };
            records::runs(context, filter).await
        }
        Command::Stats { run, since } => stats::stats(context, run, since).await,
        Command::Show { run, graph: true, .. } => graph::graph(context, &run).await,
        Command::Show { run, out, .. } => records::show(context, &run, out).await,
        Command::Events { run, follow, after } => records::events(context, &run, after, follow).await,
        Command::Audit(filter) => records::audit(context, filter).await,
        Command::Prune { older_than, dry_run } => records::prune(context, older_than, dry_run).await,
        Command::Inbox { run } => inbox::list(context, run).await,
        Command::Approve(args) => {
            let approval = inbox::read_approval(&args)?;
            inbox::check_choices(&args, &context.store().await?.item(&inbox::item_id(&args.id)).await?)?;
            inbox::decide(context, &args.id, |_| approval).await
        }
        Command::Reject { id, reason } => {
            inbox::decide(context, &id, |_| InboxDecision::Rejected { reason }).await
        }
        Command::Answer { id, text } => {
            let text = input::text(&text)?;
            inbox::decide(context, &id, |ask| InboxDecision::answer(ask, text)).await
        }
        Command::Emit { name, payload } => {
            inbox::emit(context, &name, input::json(&payload, "the payload")?).await
        }
    }
}
