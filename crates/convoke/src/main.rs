//! The `convoke` command.

mod arguments;
mod attendant;
mod client;
mod commands;
mod display;
mod exit;
mod input;
mod logs;
mod output;
mod place;
mod signals;

use arguments::{Arguments, Command};
use clap::Parser;
use commands::{a2a, cluster, eval, inbox, init, mcp, memory, records, remote, run, serve, skill, token};
use convoke_core::inbox::Ruling;
use convoke_store::RunFilter;
use exit::{Exit, Outcome};
use place::Place;
use tokio::runtime::{Builder, Runtime};

fn main() -> std::process::ExitCode {
    let Arguments { command, common } = Arguments::parse();
    let place = Place::new(common);
    let outcome = executor(&command).map_err(exit::Trouble::failed).and_then(|runtime| {
        let outcome = runtime.block_on(async {
            let outcome = perform(command, &place).await;
            place.close().await;
            outcome
        });
        runtime.shutdown_background();
        outcome
    });
    let exit = outcome.unwrap_or_else(|trouble| trouble.report(place.json));
    (exit as u8).into()
}

fn executor(command: &Command) -> std::io::Result<Runtime> {
    // Threads cost time at the start, and one run has no use for them.
    let (Command::Serve(_) | Command::Worker(_)) = command else {
        return Builder::new_current_thread().enable_all().build();
    };
    // The store's writer keeps a core busy, and a thread that must share one only adds wake-ups.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread().worker_threads(1.max(cores - 1)).enable_all().build()
}

async fn perform(command: Command, place: &Place) -> Outcome<Exit> {
    if let Some(url) = &place.server {
        return remote::perform(command, place, &client::Client::new(url)?).await;
    }
    match command {
        Command::Serve(options) => serve::serve(place, options).await,
        Command::Worker(options) => serve::worker(place, options).await,
        Command::Store(command) => commands::store::store(place, command).await,
        Command::Token(command) => token::token(place, command).await,
        Command::A2a(command) => a2a::a2a(place, command).await,
        Command::Completions { shell } => commands::completions::completions(shell),
        Command::Init { example, dir } => init::init(place, &example, &dir),
        Command::Check { offline, model } => cluster::check(place, offline, model).await,
        Command::Doctor { model, temporal } => cluster::doctor(place, model, temporal).await,
        Command::Mcp(command) => mcp::mcp(place, command).await,
        Command::Toolbox(server) => mcp::toolbox(place, server).await,
        Command::Memory(command) => memory::memory(place, command).await,
        Command::Skill(command) => skill::skill(place, command).await,
        Command::Eval { cases, testing } => eval::eval(place, cases, testing).await,
        Command::Replay { run, ignore_prompts } => eval::replay(place, &run, !ignore_prompts).await,
        Command::Schema => cluster::schema(),
        Command::Run(request) => run::run(place, request).await,
        Command::Resume { run: Some(run), working } => run::resume(place, &run, working).await,
        Command::Resume { run: None, working } => run::resume_all(place, working).await,
        Command::Retry { run, step, working } => run::retry(place, &run, step, working).await,
        Command::Cancel { run } => run::cancel(place, &run).await,
        Command::Runs { state, thread, limit } => {
            records::runs(
                place,
                RunFilter { states: state.into_iter().collect(), thread, limit, ..RunFilter::default() },
            )
            .await
        }
        Command::Stats { run, since } => commands::stats::stats(place, run, since).await,
        Command::Show { run, graph: true, .. } => commands::graph::graph(place, &run).await,
        Command::Show { run, out, .. } => records::show(place, &run, out).await,
        Command::Events { run, follow, after } => records::events(place, &run, after, follow).await,
        Command::Audit(filter) => records::audit(place, filter).await,
        Command::Prune { older_than, dry_run } => records::prune(place, older_than, dry_run).await,
        Command::Inbox { run } => inbox::list(place, run).await,
        Command::Approve { id, args } => {
            let args = args.map(|args| input::json(&input::text(&args)?, "`--args`")).transpose()?;
            inbox::decide(place, &id, |_| Ruling::Approved { args }).await
        }
        Command::Reject { id, reason } => inbox::decide(place, &id, |_| Ruling::Rejected { reason }).await,
        Command::Answer { id, text } => {
            let text = input::text(&text)?;
            inbox::decide(place, &id, |ask| Ruling::answer(ask, text)).await
        }
        Command::Emit { name, payload } => {
            inbox::emit(place, &name, input::json(&input::text(&payload)?, "the payload")?).await
        }
    }
}
