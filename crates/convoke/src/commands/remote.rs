//! The run and inbox commands when `--server` is given. They use the server's HTTP API instead of the store, and
//! print the same output as the local commands.

pub(super) mod client;

use super::threads;
use crate::arguments::{Command, RunArgs, RunFlags};
use crate::commands::inspect::records;
use crate::commands::remote::client::Client;
use crate::commands::{inbox, run};
use crate::context::CommandContext;
use crate::display::inbox_prompt::{Keyboard, can_prompt};
use crate::display::{Display, items};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{input, output};
use convoke_core::State;
use convoke_core::data::text::is_inner_path;
use convoke_core::journal::inbox::InboxDecision;
use convoke_store::{InboxItem, Record, Run, TaskRow};
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use std::path::Path;

/// The most runs that one request asks for.
const PAGE_SIZE: usize = 1_000;

/// Carries out commands on a server.
struct RemoteRunner<'a> {
    context: &'a CommandContext,
    client: Client,
}

pub(crate) async fn dispatch(
    command: Command,
    context: &CommandContext,
    url: &str,
) -> CommandResult<ExitCode> {
    let remote = RemoteRunner { context, client: Client::new(url, context.user.clone())? };
    let client = &remote.client;
    match command {
        Command::Run(RunArgs { flags: RunFlags { model: Some(_), .. }, .. })
        | Command::Resume { flags: RunFlags { model: Some(_), .. }, .. }
        | Command::Retry { flags: RunFlags { model: Some(_), .. }, .. } => {
            return Err(CommandError::usage(
                "a server chooses its own models. Give `--model` to `convoke serve`",
            ));
        }
        Command::Chat(args) => return super::chat::chat_with_server(context, client, args).await,
        Command::Run(args) => return remote.start_run(args).await,
        Command::Resume { run: Some(run), flags } => {
            let id = remote.resolve_run_id(&run).await?;
            return remote.wait_for_run(remote.get_run(&id).await?, &flags, None).await;
        }
        Command::Resume { run: None, .. } => {
            return Err(CommandError::usage(
                "a server carries its runs on by itself. Name one to wait for it",
            ));
        }
        Command::Retry { run, step, flags } => {
            let id = remote.resolve_run_id(&run).await?;
            let run = client.post(&["runs", &id, "retry"], json!({"step": step})).await?;
            return remote.wait_for_run(run, &flags, None).await;
        }
        Command::Tell { run, text, attach, key } => {
            let id = remote.resolve_run_id(&run).await?;
            let body = json!({"input": input::text(&text)?, "attachments": read_attachments(&attach)?});
            let run =
                client.read(client.post_once(&["runs", &id, "messages"], &body, key.as_deref())).await?;
            threads::print_told(context, &id, &run, true)?;
        }
        Command::Threads { thread: None, limit, .. } => {
            let found: Vec<_> = client.get(&["threads"], &[("limit", limit.to_string())]).await?;
            threads::print_threads(context, &found)?;
        }
        Command::Threads { thread: Some(name), delete, caller, limit } => {
            let mut query = Vec::from_iter(caller.map(|caller| ("caller", caller)));
            if delete {
                let reply: DeletedThread =
                    client.read(client.request(Method::DELETE, &["threads", &name], &query)).await?;
                threads::print_deleted(context, &name, &reply.deleted)?;
            } else {
                query.push(("limit", limit.to_string()));
                threads::print_thread(context, &client.get(&["threads", &name], &query).await?)?;
            }
        }
        Command::Cancel { run } => {
            let id = remote.resolve_run_id(&run).await?;
            let run: Run = client.post(&["runs", &id, "cancel"], json!({})).await?;
            run::print_canceled(context, &run)?;
        }
        Command::Runs { state, thread, search, agent, tests, limit } => {
            let state = state.map(|state| state.to_string());
            let filters = [
                ("state", state),
                ("thread", thread),
                ("q", search),
                ("agent", agent),
                ("tests", tests.then(|| "true".into())),
            ];
            let runs = remote.list_runs(&filters, limit as usize).await?;
            records::print_runs(context, &runs, limit)?;
        }
        Command::Show { graph: true, .. } => {
            return Err(CommandError::usage(
                "`--graph` reads the store. A server shows the graph in its console",
            ));
        }
        Command::Show { run, out, .. } => {
            let id = remote.resolve_run_id(&run).await?;
            let run = remote.get_run(&id).await?;
            let tasks = remote.get_tasks(&id).await?;
            remote.write_artifacts(&run, out.as_deref()).await?;
            records::print_run(context, &run, &tasks, None)?;
        }
        Command::Events { run, follow, after } => {
            let id = remote.resolve_run_id(&run).await?;
            remote.print_events(&id, after, follow).await?;
        }
        Command::Inbox { run: None } => {
            let items: Vec<InboxItem> = client.get(&["inbox"], &[]).await?;
            inbox::print_items(context, &items)?;
        }
        Command::Inbox { run: Some(run) } => {
            let id = remote.resolve_run_id(&run).await?;
            inbox::print_items(context, &remote.get_run(&id).await?.inbox)?;
        }
        Command::Approve(args) => {
            inbox::check_choices(
                &args,
                &client.get(&["inbox", inbox::item_id(&args.id).as_str()], &[]).await?,
            )?;
            remote.decide_and_print(&args.id, inbox::read_approval(&args)?).await?;
        }
        Command::Reject { id, reason } => {
            remote.decide_and_print(&id, InboxDecision::Rejected { reason }).await?
        }
        Command::Answer { id, text } => {
            let text = input::text(&text)?;
            remote.decide_and_print(&id, InboxDecision::Answered { answer: text.into() }).await?;
        }
        Command::Emit { name, payload } => {
            let payload = input::json(&payload, "the payload")?;
            let response: Value = client.post(&["events", name.trim()], payload).await?;
            if context.json {
                output::json(&response)?;
            } else {
                output::note("Recorded.");
            }
        }
        _ => {
            return Err(CommandError::usage(
                "`--server` goes with chat, run, tell, threads, resume, retry, cancel, runs, show, events, inbox, approve, \
                 reject, answer and emit",
            ));
        }
    }
    Ok(ExitCode::Success)
}

#[derive(serde::Deserialize)]
struct DeletedThread {
    deleted: Vec<convoke_core::RunId>,
}

fn read_attachments(paths: &[std::path::PathBuf]) -> CommandResult<Vec<Value>> {
    paths.iter().map(|path| Ok(client::attachment_json(&input::attachment(path)?))).collect()
}

impl RemoteRunner<'_> {
    /// Turns `last` into the id of the newest run. Any other name is already an id.
    async fn resolve_run_id(&self, name: &str) -> CommandResult<String> {
        if !name.trim().eq_ignore_ascii_case("last") {
            return Ok(name.trim().into());
        }
        let newest = self.client.get::<Vec<Run>>(&["runs"], &[("limit", "1".into())]).await?.pop();
        newest.map(|run| run.run.to_string()).ok_or_else(|| CommandError::refused("there is no run yet"))
    }

    async fn get_run(&self, id: &str) -> CommandResult<Run> {
        self.client.get(&["runs", id], &[]).await
    }

    async fn get_tasks(&self, id: &str) -> CommandResult<Vec<TaskRow>> {
        self.client.get(&["runs", id, "tasks"], &[]).await
    }

    async fn list_runs(&self, filters: &[(&str, Option<String>)], limit: usize) -> CommandResult<Vec<Run>> {
        let mut runs: Vec<Run> = Vec::new();
        while runs.len() < limit {
            let mut query = vec![
                ("limit", (limit - runs.len()).min(PAGE_SIZE).to_string()),
                ("before", runs.last().map(|run| run.run.to_string()).unwrap_or_default()),
            ];
            query.extend(filters.iter().filter_map(|(name, value)| Some((*name, value.clone()?))));
            let page: Vec<Run> = self.client.get(&["runs"], &query).await?;
            if page.is_empty() {
                break;
            }
            runs.extend(page);
        }
        Ok(runs)
    }

    /// With `follow`, this reconnects whenever the stream ends before the run does.
    async fn print_events(&self, id: &str, mut after: i64, follow: bool) -> CommandResult<()> {
        loop {
            let is_last = !follow || self.get_run(id).await?.state.is_final();
            let mut events = self.client.events(id, after, follow).await?;
            while let Some((seq, event)) = events.next().await {
                after = seq;
                output::line(&event)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn start_run(
        &self,
        RunArgs { input, to, key, thread, attach, dry_run, flags }: RunArgs,
    ) -> CommandResult<ExitCode> {
        let input = input.as_deref().map(input::text).transpose()?;
        let mut body =
            json!({"input": input, "to": to, "thread": thread, "attachments": read_attachments(&attach)?});
        if dry_run {
            body["dry_run"] = true.into();
        }
        let request = self.client.post_once(&["runs"], &body, key.as_deref());
        self.wait_for_run(self.client.read(request).await?, &flags, Some(0)).await
    }

    async fn decide_and_print(&self, id: &str, decision: InboxDecision) -> CommandResult<()> {
        let run = self.client.decide(id, decision).await?;
        if self.context.json {
            return output::json(&run);
        }
        let resume = self.context.suggest_command(&format!("resume {}", run.run));
        output::note(&format!("Recorded. To wait for the run: {resume}"));
        Ok(())
    }

    /// The run continues on the server even if this command fails, so any error says how to wait for it again.
    async fn wait_for_run(&self, run: Run, flags: &RunFlags, after: Option<i64>) -> CommandResult<ExitCode> {
        let resume = self.context.suggest_command(&format!("resume {}", run.run));
        let advice = format!("The run is kept. To wait for it: {resume}");
        self.follow_run(run, flags, after).await.map_err(|error| error.with_advice(&advice))
    }

    /// Shows a run's progress, decides its inbox items, and prints its result. Progress starts after the event
    /// `after`, or from now if that is `None`.
    async fn follow_run(
        &self,
        mut run: Run,
        flags: &RunFlags,
        mut after: Option<i64>,
    ) -> CommandResult<ExitCode> {
        let id = run.run.to_string();
        let display = Display::start(flags.quiet, false);
        let mut keyboard = Keyboard::default();
        let is_interactive = !flags.no_wait && can_prompt();
        if after.is_none() {
            display.show_existing_tasks(&self.get_tasks(&id).await?);
        }
        loop {
            let mut events = self.client.events(&id, after.unwrap_or(0), false).await?;
            let shows_events = after.is_some();
            while let Some((seq, event)) = events.next().await {
                after = Some(seq);
                // A newer server may send events that this build cannot parse. They are not shown.
                if shows_events && let Ok(record) = serde_json::from_str::<Record>(&event) {
                    display.show_record(&record);
                }
            }
            if run.state.is_final() || flags.no_wait && run.state == State::WaitingEvent {
                break;
            }
            let auto_approved = run.inbox.iter().find(|item| flags.yes && item.ask.is_routine());
            let decided = if let Some(item) = auto_approved {
                Some((item, InboxDecision::approved(None)))
            } else if is_interactive && let Some(item) = run.inbox.first() {
                let _paused = display.pause();
                output::note(&format!("\n{}", items::describe(item)));
                let Some(decision) = keyboard.read_decision(&item.ask).await else { break };
                Some((item, decision))
            } else if run.state == State::InputRequired {
                break;
            } else {
                None
            };
            if let Some((item, decision)) = decided {
                match self.client.decide(item.id.as_str(), decision).await {
                    Ok(_) => {}
                    Err(CommandError::Message { message, .. }) if is_interactive && !flags.yes => {
                        output::note(&message)
                    }
                    Err(error) => return Err(error),
                }
            }
            run = self.client.get(&["runs", &id], &[("wait", "0.5".into())]).await?;
        }
        display.finish();
        self.write_artifacts(&run, flags.out.as_deref()).await?;
        let exit_code = run::print_status(self.context, flags, &run, false);
        let read_artifact = async |name: &str| self.client.bytes(&["runs", &id, "artifacts", name]).await;
        run::print_result(self.context, flags, &run, read_artifact).await?;
        Ok(exit_code)
    }

    async fn write_artifacts(&self, run: &Run, folder: Option<&Path>) -> CommandResult<()> {
        let Some(folder) = folder else { return Ok(()) };
        // The names come from the server, so one that would lead out of the folder is skipped.
        for artifact in run.artifacts.iter().filter(|artifact| is_inner_path(&artifact.name)) {
            let bytes = self.client.bytes(&["runs", run.run.as_str(), "artifacts", &artifact.name]).await?;
            output::write_file_and_note(&folder.join(&artifact.name), &bytes)?;
        }
        Ok(())
    }
}
