//! `run`, `resume`, `retry` and `cancel`, which drive runs in this process.

mod result;
mod warnings;

pub(super) use result::print_result;
pub(super) use warnings::request_warnings;

use crate::arguments::{RunArgs, RunFlags};
use crate::commands::inspect::records::write_artifacts;
use crate::context::{CALLER, CommandContext, shell_flag};
use crate::display::inbox_prompt::{InboxPrompter, can_prompt};
use crate::display::{Display, format_usage, items};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{input, output, signals};
use convoke_core::{RunId, State};
use convoke_runtime::{DriveOutcome, Options, RunRequest, Runtime, SubmittedRun};
use convoke_store::Run;
use futures::StreamExt;
use std::collections::btree_map::{BTreeMap, Entry};
use std::time::{Duration, Instant};

/// How many runs `resume` drives concurrently when it is given no run.
const RUNS_AT_ONCE: usize = 64;
/// How long `cancel` waits for another process to finish canceling the run.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// A runtime in this process, with the progress display and flags of the command that started it.
struct LocalRunner<'a> {
    context: &'a CommandContext,
    flags: RunFlags,
    runtime: Runtime,
    display: Display,
}

/// What to do when another process holds the run's lease.
#[derive(Clone, Copy, PartialEq)]
enum IfBusy {
    Wait,
    Fail,
}

pub(crate) async fn run(
    context: &CommandContext,
    RunArgs { input, to, key, thread, attach, dry_run, flags }: RunArgs,
) -> CommandResult<ExitCode> {
    let input = input.as_deref().map(input::text).transpose()?;
    // The request needs today's date. The first lookup of the time zone lists hundreds of files, and is then cached.
    tokio::task::spawn_blocking(jiff::tz::TimeZone::system);
    let runner = LocalRunner::open(context, flags, false).await?;
    let input = runner.runtime.read_input(to.as_deref(), input)?;
    let attachments: Vec<_> =
        attach.iter().map(|path| input::attachment(path)).collect::<CommandResult<_>>()?;
    let target = runner.runtime.target(to.as_deref())?;
    for warning in request_warnings(runner.runtime.cluster(), &target.label(), &input, &attachments) {
        output::note(&warning);
    }
    let request = RunRequest {
        to,
        input,
        caller: CALLER.into(),
        user: context.user.clone(),
        key,
        thread,
        attachments,
        dry_run,
        ..RunRequest::default()
    };
    let submitted = runner.runtime.submit(request).await;
    runner.display.clear_download_bar();
    match submitted {
        Ok(submitted) => runner.drive_and_report(submitted, IfBusy::Wait).await,
        Err(error) => {
            runner.runtime.close().await;
            Err(error.into())
        }
    }
}

pub(crate) async fn resume(context: &CommandContext, run: &str, flags: RunFlags) -> CommandResult<ExitCode> {
    let run = context.store().await?.find_own(run).await?;
    let flags = with_original_model(context, &run, flags).await?;
    let runner = LocalRunner::open(context, flags, false).await?;
    runner.drive_and_report(run.into(), IfBusy::Fail).await
}

pub(crate) async fn retry(
    context: &CommandContext,
    run: &str,
    step: Option<String>,
    flags: RunFlags,
) -> CommandResult<ExitCode> {
    let run = context.store().await?.find_own(run).await?;
    let flags = with_original_model(context, &run, flags).await?;
    let runner = LocalRunner::open(context, flags, false).await?;
    runner.runtime.retry(&run, step.as_deref(), &context.user_name).await?;
    runner.drive_and_report(run.into(), IfBusy::Wait).await
}

/// Fills in the `--model` that the run started with, unless the flags give another.
async fn with_original_model(
    context: &CommandContext,
    run: &RunId,
    flags: RunFlags,
) -> CommandResult<RunFlags> {
    let original = context.store().await?.run(run).await?.model;
    Ok(RunFlags { model: flags.model.clone().or(original), ..flags })
}

/// A run that [`resume_all`] resumes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct UnfinishedRun {
    id: RunId,
    /// The run's `--model`. Runs with the same model share a [`LocalRunner`].
    model: Option<String>,
}

/// Resumes every unfinished run. This repeats in rounds until no run can make progress, because one run may
/// release a lock or emit an event that another is waiting for.
pub(crate) async fn resume_all(context: &CommandContext, flags: RunFlags) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    context.note_other_clusters().await?;
    let mut runners = BTreeMap::new();
    let mut round = Vec::new();
    for id in store.unfinished().await? {
        // A run that cannot be read is reported below, when resuming it fails.
        let flags = with_original_model(context, &id, flags.clone()).await.unwrap_or_else(|_| flags.clone());
        round.push(UnfinishedRun { id, model: flags.model.clone() });
        if let Entry::Vacant(entry) = runners.entry(flags.model.clone()) {
            entry.insert(LocalRunner::open(context, flags, true).await?);
        }
    }

    let mut outcomes = BTreeMap::new();
    let mut exit_codes = Vec::new();
    while !round.is_empty() {
        let resume_one = async |run: UnfinishedRun| {
            let result = runners[&run.model].runtime.resume(run.id.clone().into()).await;
            (run, result)
        };
        let results: Vec<_> = futures::stream::iter(round.drain(..).map(resume_one))
            .buffer_unordered(RUNS_AT_ONCE)
            .collect()
            .await;
        for (run, result) in results {
            outcomes.remove(&run);
            match result {
                Ok(DriveOutcome::Busy) => {
                    output::note(&format!("Run {} is left to the process that is working on it.", run.id));
                }
                Ok(outcome) => {
                    outcomes.insert(run, outcome);
                }
                Err(error) => {
                    output::note(&format!("Run {} could not be resumed.", run.id));
                    exit_codes.push(output::report_error(error.into(), false));
                }
            }
        }
        for (run, outcome) in &outcomes {
            if matches!(outcome, DriveOutcome::Waiting { .. }) {
                let (state, has_unread_events) = store.poll_state(&run.id).await?;
                if has_unread_events && state != State::InputRequired {
                    round.push(run.clone());
                }
            }
        }
    }
    futures::future::join_all(runners.values().map(|runner| runner.runtime.close())).await;

    let mut runs = Vec::new();
    for (UnfinishedRun { id, model }, outcome) in outcomes {
        let (run, exit_code) = runners[&model].report(&id, outcome, Some(id.as_str())).await?;
        if !context.json {
            output::line(&format!("{}  {}", run.run, run.state))?;
        }
        runs.push(run);
        exit_codes.push(exit_code);
    }
    if context.json {
        output::json(&runs)?;
    } else if exit_codes.is_empty() {
        output::note("There is nothing to resume.");
    }
    let by_precedence = [ExitCode::Interrupted, ExitCode::Usage, ExitCode::Failed, ExitCode::Waiting];
    Ok(by_precedence.into_iter().find(|code| exit_codes.contains(code)).unwrap_or(ExitCode::Success))
}

pub(crate) async fn cancel(context: &CommandContext, run: &str) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.find_own(run).await?;
    store.cancel(&run, &context.user_name).await?;
    // Canceling calls no tool or model. It needs the cluster file only to notify remote agents.
    let cluster = context.load_cluster(None).unwrap_or_default();
    let runtime = Runtime::new(cluster, store.clone(), Options::default());
    let started = Instant::now();
    runtime.drive_while(run.clone().into(), |_| started.elapsed() < CANCEL_WAIT).await?;
    runtime.close().await;
    print_canceled(context, &store.run(&run).await?)?;
    Ok(ExitCode::Success)
}

pub(super) fn print_canceled(context: &CommandContext, run: &Run) -> CommandResult<()> {
    if run.state.is_final() {
        output::note(&format!("Run {} is {}.", run.run, run.state));
    } else {
        output::note(&format!(
            "Run {} is asked to stop. The process that has it first waits for the writes that it has sent.",
            run.run
        ));
    }
    if context.json {
        output::json(&run)?;
    } else if !run.inbox.is_empty() {
        output::note(&items::describe_with_commands(&run.inbox, context));
    }
    Ok(())
}

impl<'a> LocalRunner<'a> {
    /// Loads the cluster, opens the store, and starts the display and the handler for Ctrl-C.
    async fn open(
        context: &'a CommandContext,
        flags: RunFlags,
        many_runs: bool,
    ) -> CommandResult<LocalRunner<'a>> {
        let cluster = context.load_cluster(flags.model.clone())?;
        crate::commands::skill::warn_of_unloaded_skills(&cluster);
        if let Some(folder) = &flags.out {
            std::fs::create_dir_all(folder).map_err(|error| {
                CommandError::usage(format!("cannot make the folder {}: {error}", folder.display()))
            })?;
        }
        let display = Display::start(flags.quiet, many_runs);
        let options = Options {
            approve_as: flags.yes.then(|| format!("{} (--yes)", context.user_name)),
            observer: Some(display.observer()),
            ..Options::default()
        };
        let runtime = Runtime::new(cluster, context.store().await?.clone(), options);
        let signal_runtime = runtime.clone();
        let signal_display = display.clone();
        signals::on_stop(move || {
            signal_runtime.stop();
            signal_display.note(
                "Stopping, once any write that has been sent is answered. Press Ctrl-C again to stop now."
                    .into(),
            );
        })?;
        Ok(LocalRunner { context, flags, runtime, display })
    }

    /// Drives a run until it ends or this command should stop waiting for it, and then prints the result.
    async fn drive_and_report(self, submitted: SubmittedRun, if_busy: IfBusy) -> CommandResult<ExitCode> {
        let run = submitted.run.clone();
        let store = self.runtime.store();
        if !submitted.is_new() {
            self.display.show_existing_tasks(&store.tasks(&run).await?);
        }
        let may_wait = !self.flags.no_wait;
        let prompter = InboxPrompter::new(&self.runtime, &self.display, self.context, self.flags.yes);
        let is_interactive = may_wait && can_prompt();
        let should_wait = |outcome| match outcome {
            DriveOutcome::Waiting { for_person: true, .. } => is_interactive && prompter.expects_decision(),
            DriveOutcome::Busy => may_wait && if_busy == IfBusy::Wait,
            _ => may_wait,
        };
        let result = tokio::select! {
            result = self.runtime.drive_while(submitted, should_wait) => result.map_err(CommandError::from),
            Err(error) = prompter.watch_inbox(&run), if is_interactive => Err(error),
        };
        self.display.finish();
        // The result comes first, since an MCP server may take seconds to exit.
        let exit_code = match result {
            Ok(outcome) => self.print_outcome(&run, outcome).await,
            Err(error) => Err(error),
        };
        self.runtime.close().await;
        exit_code
    }

    async fn print_outcome(&self, run: &RunId, outcome: DriveOutcome) -> CommandResult<ExitCode> {
        if outcome == DriveOutcome::Busy {
            return Err(CommandError::refused(format!(
                "another process is working on run {run}. To watch it: {}",
                self.context.suggest_command(&format!("events {run} --follow"))
            )));
        }
        let (run, exit_code) = self.report(run, outcome, None).await?;
        let store = self.runtime.store();
        let read_artifact = async |name: &str| Ok(store.artifact(&run.run, name).await?.unwrap_or_default());
        print_result(self.context, &self.flags, &run, read_artifact).await?;
        Ok(exit_code)
    }

    /// Writes the run's artifacts and prints its status. `subfolder` is the run's own folder inside `--out`.
    async fn report(
        &self,
        id: &RunId,
        outcome: DriveOutcome,
        subfolder: Option<&str>,
    ) -> CommandResult<(Run, ExitCode)> {
        let store = self.runtime.store();
        let run = store.run(id).await?;
        if let Some(folder) = &self.flags.out {
            write_artifacts(store, &run, &folder.join(subfolder.unwrap_or_default())).await?;
        }
        let stopped = outcome == DriveOutcome::Stopped && !run.state.is_final();
        let exit_code = print_status(self.context, &self.flags, &run, stopped);
        Ok((run, exit_code))
    }
}

/// Prints the run's state and what the user can do next, and returns the exit code for it.
pub(super) fn print_status(context: &CommandContext, flags: &RunFlags, run: &Run, stopped: bool) -> ExitCode {
    let id = &run.run;
    if flags.out.is_none() && !run.artifacts.is_empty() && !flags.quiet {
        output::note(&format!(
            "To write its {}: {}",
            output::counted(run.artifacts.len(), "artifact"),
            context.suggest_command(&format!("show {id} --out DIR"))
        ));
    }
    if let Some(next) = &run.next {
        let resume = context.suggest_command(&format!("resume {next}"));
        output::note(&format!(
            "A message that it did not read has started the thread's next turn. To resume that: {resume}"
        ));
    }
    if let Some(list) = items::describe_unsent(run) {
        output::note(&list);
    }
    if !run.inbox.is_empty() {
        output::note(&format!("\n{}\n", items::describe_with_commands(&run.inbox, context)));
    }
    let next_command = |verb: &str| {
        context.suggest_command(&format!("{verb} {id}"))
            + &shell_flag("--model", flags.model.as_ref())
            + &shell_flag("--out", flags.out.as_ref())
    };

    match (&run.error, run.state) {
        (_, State::Completed) if flags.quiet => {}
        (Some(error), _) if error.kind == convoke_core::FailureKind::Template => output::note(&format!(
            "error: {error}\nRun {id} failed. A run keeps the templates that it began with, so after a fix start a new one."
        )),
        (Some(error), _) => output::note(&format!(
            "error: {error}\nRun {id} failed. To try again from there: {}",
            next_command("retry")
        )),
        (_, state) if state.is_final() => {
            output::note(&format!("Run {id} {state}. {}", format_usage(&run.usage)))
        }
        _ if stopped => output::note(&format!(
            "Run {id} is stopped, and its finished work is kept. To resume: {}",
            next_command("resume")
        )),
        (_, State::InputRequired) => {
            output::note(&format!("Run {id} waits for a person. After deciding: {}", next_command("resume")))
        }
        _ => output::note(&format!(
            "Run {id} waits for an event, a lock or its thread's workspace. To resume: {}",
            next_command("resume")
        )),
    }
    if stopped { ExitCode::Interrupted } else { run.state.into() }
}
