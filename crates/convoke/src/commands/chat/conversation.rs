//! The chat loop. It acts on what the user types, and shows what the team does.
//!
//! A terminal's lines are taken at once, so that they steer. A pipe's are taken only when the turn has ended or
//! waits for a person, and its first error or failed turn ends the chat, because later lines depend on earlier ones.

use super::backend::{Backend, Message, Turn, Update};
use super::editor::Input;
use super::screen::Screen;
use super::slash::{self, Action};
use super::turn::{TurnView, known_usage, show_output};
use crate::arguments::ChatArgs;
use crate::context::{CommandContext, shell_flag};
use crate::display::items;
use crate::exit::{CommandError, CommandResult, ErrorKind, ExitCode};
use crate::{input, output, signals};
use console::Style;
use convoke_core::data::text::{clip, is_inner_path};
use convoke_core::data::value::to_text;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, ItemId, RunId, State};
use convoke_runtime::SubmittedRun;
use convoke_store::{InboxItem, Run, now};
use futures::future::LocalBoxFuture;
use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::mpsc::{Receiver, UnboundedReceiver, UnboundedSender};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

const FRAME_INTERVAL: Duration = Duration::from_millis(40);
/// How much of an earlier turn's request or message is shown.
const RECALLED_CHARS: usize = 1_000;

/// A message on its way. That can take long, since the first one starts the MCP servers and may download a model.
type Sending<'a> = LocalBoxFuture<'a, CommandResult<SubmittedRun>>;

pub(super) struct Conversation<'a> {
    context: &'a CommandContext,
    args: ChatArgs,
    backend: &'a Backend<'a>,
    inputs: Receiver<Input>,
    screen: Screen,
    updates: UnboundedReceiver<Update>,
    to_follow: UnboundedSender<SubmittedRun>,
    /// SIGINT or SIGTERM cancels this. The editor reads Ctrl-C as a key, so that sends no signal.
    stop: CancellationToken,
    /// The chat ends once this is set.
    exit_code: Option<ExitCode>,

    thread: String,
    has_turns: bool,
    attachments: Vec<PathBuf>,
    sending: Option<Sending<'a>>,
    /// What was typed while a message was on its way.
    typed_ahead: VecDeque<Input>,
    /// The unfinished runs. The first is being followed, and `view` shows it.
    runs: VecDeque<RunId>,
    ended_runs: HashSet<RunId>,
    /// A run that could not be followed to its end. It can still be canceled.
    lost_run: Option<RunId>,
    view: TurnView,
    /// The latest run that has artifacts.
    run_to_save: Option<Run>,
    warnings_given: HashSet<String>,

    /// The open items of the run that is being followed. The first is the one on the screen.
    inbox: Vec<InboxItem>,
    inbox_is_stale: bool,
    /// Whether that run can do nothing more until a person decides.
    run_is_waiting: bool,
}

impl<'a> Conversation<'a> {
    pub(super) fn open(
        context: &'a CommandContext,
        args: ChatArgs,
        backend: &'a Backend<'a>,
        updates: UnboundedReceiver<Update>,
        to_follow: UnboundedSender<SubmittedRun>,
    ) -> CommandResult<Conversation<'a>> {
        let stop = CancellationToken::new();
        let signaled = stop.clone();
        signals::on_stop(move || signaled.cancel())?;
        let (screen, inputs) = Screen::open(backend, context.json);
        Ok(Conversation {
            context,
            thread: args.thread.clone().unwrap_or_else(new_thread_name),
            args,
            backend,
            inputs,
            screen,
            updates,
            to_follow,
            stop,
            exit_code: None,
            has_turns: false,
            attachments: Vec::new(),
            sending: None,
            typed_ahead: VecDeque::new(),
            runs: VecDeque::new(),
            ended_runs: HashSet::new(),
            lost_run: None,
            view: TurnView::new(),
            run_to_save: None,
            warnings_given: HashSet::new(),
            inbox: Vec::new(),
            inbox_is_stale: false,
            run_is_waiting: false,
        })
    }

    pub(super) async fn run(mut self) -> CommandResult<ExitCode> {
        let stop = self.stop.clone();
        let result = stop.run_until_cancelled(self.talk()).await.unwrap_or(Ok(ExitCode::Interrupted));
        self.leave();
        result
    }

    async fn talk(&mut self) -> CommandResult<ExitCode> {
        self.open_thread().await?;
        let mut frames = tokio::time::interval(FRAME_INTERVAL);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(exit_code) = self.exit_code {
                return Ok(exit_code);
            }
            let is_terminal = self.screen.is_terminal();
            let takes_input = is_terminal || !self.is_working();
            let result = if self.inbox_is_stale && self.updates.is_empty() {
                self.refresh_inbox().await
            } else if self.sending.is_none()
                && let Some(input) = self.typed_ahead.pop_front()
            {
                self.handle_input(input).await
            } else {
                tokio::select! {
                    input = self.inputs.recv(), if takes_input => {
                        self.handle_input(input.unwrap_or(Input::End)).await
                    }
                    sent = wait_until_sent(&mut self.sending) => self.handle_sent(sent).await,
                    Some(update) = self.updates.recv() => self.handle_update(update),
                    _ = frames.tick(), if is_terminal => {
                        self.draw();
                        Ok(())
                    }
                }
            };
            match result {
                Err(CommandError::Message { message, .. }) if is_terminal && self.exit_code.is_none() => {
                    self.screen.say(&Style::new().red(), &format!("error: {message}"));
                }
                other => other?,
            }
        }
    }

    fn is_working(&self) -> bool {
        self.sending.is_some() || !self.runs.is_empty() && !self.run_is_waiting
    }

    fn has_open_turn(&self) -> bool {
        self.sending.is_some() || !self.runs.is_empty()
    }

    fn shown_item(&self) -> Option<ItemId> {
        self.inbox.first().map(|item| item.id.clone())
    }

    fn draw(&mut self) {
        let mut footer = if self.is_working() { self.view.footer() } else { Vec::new() };
        if let Some(item) = self.inbox.first() {
            let more = match self.inbox.len() {
                1 => String::new(),
                count => format!(" (1 of {count})"),
            };
            let reminder = output::one_line(&format!("Waiting for {}{more}", item.ask.subject()), 200);
            footer.push(Style::new().yellow().apply_to(reminder).to_string());
        }
        self.screen.draw(&footer, self.shown_item(), self.has_open_turn());
    }

    /// Shows the thread's last turns, and picks up the one that is unfinished.
    async fn open_thread(&mut self) -> CommandResult<()> {
        // A server is asked even about a new thread, so that a wrong URL or token fails before anything is typed.
        let turns = self.backend.recent_turns(&self.thread).await?;
        self.has_turns = !turns.is_empty();
        if self.screen.is_terminal() {
            let to = self.args.to.as_ref().or(turns.last().map(|turn| &turn.run.to));
            let with = to.map(|name| format!(" with {name}")).unwrap_or_default();
            self.screen.note(&format!("Thread {}{with}. /help lists the commands.", self.thread));
            turns.iter().for_each(|turn| self.recall(turn));
            self.screen.skip_line();
        }
        let runs: Vec<_> = turns.into_iter().map(|turn| turn.run).collect();
        let is_addressed = |run: &Run| self.args.to.as_ref().is_none_or(|to| *to == run.to);
        if let Some(run) = runs.iter().rfind(|run| !run.state.is_final() && is_addressed(run)) {
            self.screen.note(&format!("Continuing run {}, which is unfinished.", run.run));
            self.follow(run.run.clone().into());
        }
        self.run_to_save = runs.into_iter().rfind(|run| !run.artifacts.is_empty());
        Ok(())
    }

    fn recall(&mut self, Turn { run, messages }: &Turn) {
        self.screen.skip_line();
        for said in std::iter::once(to_text(&run.input)).chain(messages.iter().map(to_text)) {
            let text = clip(&said, RECALLED_CHARS).replace('\n', "\n  ");
            self.screen.say(&Style::new().bold(), &format!("> {text}"));
        }
        match run.state {
            State::Completed => show_output(&mut self.screen, &run.output),
            state if state.is_final() => self.screen.note(&format!("Run {} {state}.", run.run)),
            _ => {}
        }
    }

    async fn handle_input(&mut self, input: Input) -> CommandResult<()> {
        match input {
            Input::Failed(error) => {
                self.exit_code = Some(ExitCode::Usage);
                return Err(CommandError::usage(format!("cannot read the input: {error}")));
            }
            // A second Ctrl-C is the way out of a download or a server that does not start.
            Input::Interrupt if self.sending.is_some() && self.view.is_canceling => {
                self.exit_code = Some(ExitCode::Interrupted);
            }
            Input::Interrupt => self.cancel().await?,
            input if self.sending.is_some() => self.typed_ahead.push_back(input),
            Input::End => self.exit(),
            Input::Line { text, item } => {
                // A pipe's line is taken only after the item has been printed.
                let item = if self.screen.is_terminal() { item } else { self.shown_item() };
                self.perform(slash::parse(&text)?, item).await?;
            }
        }
        Ok(())
    }

    /// `seen` is the item that the user had before them when they began the line.
    async fn perform(&mut self, action: Action, seen: Option<ItemId>) -> CommandResult<()> {
        match action {
            Action::Nothing => {}
            // With several questions open, the thread could not tell which one a message answers.
            Action::Say(text) if self.inbox.iter().filter(|item| is_question(item)).count() > 1 => {
                self.decide(seen, |ask| InboxDecision::answer(ask, text)).await?;
            }
            Action::Say(text) => self.send(text)?,
            Action::Approve(args) => self.decide(seen, |_| InboxDecision::approved(args)).await?,
            Action::Reject(reason) => self.decide(seen, |_| InboxDecision::Rejected { reason }).await?,
            Action::Answer(text) => self.decide(seen, |ask| InboxDecision::answer(ask, text)).await?,
            Action::Attach(path) => {
                let file = input::attachment(&path)?;
                self.screen.note(&format!("{} goes with your next message.", file.name));
                self.attachments.retain(|attached| *attached != path);
                self.attachments.push(path);
            }
            Action::Detach => {
                self.attachments.clear();
                self.screen.note("No file goes with your next message.");
            }
            Action::Save(folder) => self.save_artifacts(&folder).await?,
            Action::Cancel => self.cancel().await?,
            Action::New => self.start_new_thread()?,
            Action::Help => self.screen.say(&Style::new(), &slash::help()),
            Action::Exit => self.exit(),
        }
        Ok(())
    }

    fn send(&mut self, text: String) -> CommandResult<()> {
        let files: CommandResult<_> = self.attachments.iter().map(|path| input::attachment(path)).collect();
        let attachments = files.map_err(|error| error.with_advice("`/detach` drops the attached files"))?;
        if self.runs.is_empty() {
            self.view = TurnView::new();
        }
        if self.inbox.first().is_some_and(|item| !is_question(item)) {
            self.screen.note("Plain text approves nothing, so this goes to the team as a message.");
        }
        let message = Message { thread: self.thread.clone(), to: self.args.to.clone(), text, attachments };
        let backend = self.backend;
        self.sending = Some(Box::pin(backend.send(message)));
        Ok(())
    }

    async fn handle_sent(&mut self, sent: CommandResult<SubmittedRun>) -> CommandResult<()> {
        self.sending = None;
        let submitted = sent.map_err(|error| error.with_advice("The message was not sent"))?;
        self.has_turns = true;
        self.attachments.clear();
        if self.runs.contains(&submitted.run) {
            self.screen.note("Your message is passed on.");
        }
        // Ctrl-C may have come while the message was on its way.
        let is_canceled = self.view.is_canceling && self.runs.is_empty();
        self.follow(submitted);
        self.expect_inbox_change();
        if is_canceled { self.cancel().await } else { Ok(()) }
    }

    fn follow(&mut self, submitted: SubmittedRun) {
        let run = submitted.run.clone();
        self.lost_run.take_if(|lost| *lost == run);
        if !self.runs.contains(&run)
            && !self.ended_runs.contains(&run)
            && self.to_follow.send(submitted).is_ok()
        {
            self.runs.push_back(run);
        }
    }

    fn handle_update(&mut self, update: Update) -> CommandResult<()> {
        match update {
            Update::Recorded(record) if self.runs.front() == Some(&record.run) => {
                if matches!(
                    record.event,
                    Event::Asked { .. }
                        | Event::Decided { .. }
                        | Event::ItemWithdrawn { .. }
                        | Event::RunWaiting { .. }
                        | Event::MessageReceived { .. }
                        | Event::CancelRequested { .. }
                ) || self.run_is_waiting
                    || !self.inbox.is_empty() && matches!(record.event, Event::TaskEnded { .. })
                {
                    self.expect_inbox_change();
                }
                self.view.show_record(&mut self.screen, &record);
            }
            Update::Recorded(_) => {}
            Update::Text(text) => self.view.show_text(&mut self.screen, text),
            Update::Progress(text) => self.view.progress = Some(text),
            Update::Warning(warning) => {
                if self.warnings_given.insert(warning.clone()) {
                    self.screen.say(&Style::new().yellow(), &warning);
                }
            }
            Update::Ended(run) => self.finish_turn(*run)?,
            Update::Lost(error) => {
                self.view.end_reply(&mut self.screen);
                self.lost_run = self.stop_showing_run();
                return Err(error.with_advice("The run is kept, and your next message goes to it"));
            }
        }
        Ok(())
    }

    fn stop_showing_run(&mut self) -> Option<RunId> {
        self.view = TurnView::new();
        self.inbox.clear();
        self.expect_inbox_change();
        self.runs.pop_front()
    }

    fn finish_turn(&mut self, run: Run) -> CommandResult<()> {
        if self.screen.is_terminal() {
            self.view.show_answer(&mut self.screen, &run);
        } else if self.context.json {
            output::json(&run)?;
        } else if run.state == State::Completed && !run.output.is_null() {
            output::value(&run.output)?;
        }
        self.screen.skip_line();
        if let Some(error) = &run.error {
            self.screen.say(&Style::new().red(), &format!("error: {error}"));
        }
        if !run.inbox.is_empty() {
            self.screen.say(&Style::new().yellow(), &items::describe_with_commands(&run.inbox, self.context));
        }
        if !run.artifacts.is_empty() {
            let names: Vec<_> = run.artifacts.iter().map(|artifact| artifact.name.as_str()).collect();
            self.screen.say(&Style::new(), &format!("Artifacts: {}. /save writes them.", names.join(", ")));
        }
        let usage = known_usage(&run.usage).map(|usage| format!(" {usage}")).unwrap_or_default();
        self.screen.note(&format!("Run {} {}.{usage}", run.run, run.state));
        self.screen.skip_line();

        self.stop_showing_run();
        self.ended_runs.insert(run.run.clone());
        if let Some(next) = &run.next {
            self.screen.note("Your message starts the next turn.");
            self.follow(next.clone().into());
        } else if run.state != State::Completed && !self.screen.is_terminal() {
            self.exit_code = Some(run.state.into());
        }
        if !run.artifacts.is_empty() {
            self.run_to_save = Some(run);
        }
        Ok(())
    }

    fn expect_inbox_change(&mut self) {
        self.inbox_is_stale = true;
        self.run_is_waiting = false;
    }

    /// Reads the run's open items, and shows the first if it is new.
    async fn refresh_inbox(&mut self) -> CommandResult<()> {
        self.inbox_is_stale = false;
        let Some(id) = self.runs.front() else { return Ok(()) };
        let run = self.backend.run(id).await?;
        let mut open = Vec::new();
        for item in run.inbox.into_iter().filter(|item| !item.run_has_ended) {
            // An approval that a server does not let us grant is shown like any other.
            let is_granted =
                self.args.yes && item.ask.is_routine() && self.backend.auto_approve(&item).await.is_ok();
            if !is_granted {
                open.push(item);
            }
        }
        // Plain text answers an open question, so a question must never wait unseen behind another item.
        open.sort_by_key(|item| !is_question(item));
        self.run_is_waiting = run.state == State::InputRequired && !open.is_empty();
        let shown = self.shown_item();
        self.inbox = open;
        if let Some(item) = self.inbox.first().filter(|item| shown.as_ref() != Some(&item.id)) {
            self.screen.skip_line();
            self.view.note_if_asked_again(&mut self.screen, item);
            self.screen.say(&Style::new().yellow(), &items::describe(item));
            self.screen.say(&Style::new(), &slash::describe_choices(item));
        }
        Ok(())
    }

    /// Decides the item on the screen, unless that has changed since the user began to type.
    async fn decide(
        &mut self,
        seen: Option<ItemId>,
        make_decision: impl FnOnce(&InboxRequest) -> InboxDecision,
    ) -> CommandResult<()> {
        let Some(item) = self.inbox.first() else {
            return Err(CommandError::refused("nothing waits for your decision"));
        };
        if seen.as_ref() != Some(&item.id) {
            return Err(CommandError::refused(
                "the item above appeared while you were typing, so nothing was decided. Read it, and type again",
            ));
        }
        if let Err(error) = self.backend.decide(&item.id, make_decision(&item.ask)).await {
            return Err(self.say_who_can_decide(item, error).await);
        }
        self.expect_inbox_change();
        Ok(())
    }

    /// A server that refuses a decision on an item that is still open does not let this token decide it.
    async fn say_who_can_decide(&self, item: &InboxItem, error: CommandError) -> CommandError {
        let is_refused = matches!(error, CommandError::Message { kind: ErrorKind::Refused, .. });
        let has_expired = item.expires.is_some_and(|time| time <= now());
        if !is_refused || has_expired || matches!(self.backend, Backend::Local(_)) {
            return error;
        }
        let run = self.backend.run(&item.run).await;
        if !run.is_ok_and(|run| run.inbox.iter().any(|open| open.id == item.id)) {
            return error;
        }
        error.with_advice(&format!(
            "The item stays open. Someone whose token has the `approve` scope can decide it in the server's \
             console, or with `{}` or `reject`",
            self.context.suggest_command(&format!("approve {}", item.id))
        ))
    }

    async fn cancel(&mut self) -> CommandResult<()> {
        if let Some(run) = self.lost_run.take() {
            self.backend.cancel(&run).await?;
            self.view.is_canceling = true;
            self.follow(run.into());
            return Ok(());
        }
        if !self.has_open_turn() {
            self.screen.note("No turn is under way. Ctrl-D or /exit leaves.");
            return Ok(());
        }
        self.typed_ahead.clear();
        for run in &self.runs {
            // It is no error if the run has ended in the meantime.
            if let Err(error) = self.backend.cancel(run).await
                && !self.backend.run(run).await?.state.is_final()
            {
                return Err(error);
            }
        }
        self.view.is_canceling = true;
        self.expect_inbox_change();
        Ok(())
    }

    async fn save_artifacts(&mut self, folder: &Path) -> CommandResult<()> {
        let Some(run) = &self.run_to_save else {
            return Err(CommandError::refused("no recent turn has artifacts"));
        };
        let mut contents = Vec::new();
        // The names may come from a server, so one that would lead out of the folder is skipped.
        for artifact in run.artifacts.iter().filter(|artifact| is_inner_path(&artifact.name)) {
            contents
                .push((folder.join(&artifact.name), self.backend.artifact(&run.run, &artifact.name).await?));
        }
        let files: Vec<_> = contents.iter().map(|(path, bytes)| (path.clone(), bytes.as_slice())).collect();
        for path in output::write_new_files(&files, "Name another folder: /save DIR")? {
            self.screen.note(&format!("Wrote {path}"));
        }
        Ok(())
    }

    fn start_new_thread(&mut self) -> CommandResult<()> {
        if self.has_open_turn() {
            return Err(CommandError::refused("a turn is under way. Wait for it, or /cancel it first"));
        }
        self.say_how_to_continue();
        self.thread = new_thread_name();
        self.has_turns = false;
        self.lost_run = None;
        self.run_to_save = None;
        self.screen.note(&format!("Thread {} is new.", self.thread));
        Ok(())
    }

    fn exit(&mut self) {
        let is_left_waiting = self.run_is_waiting && !self.screen.is_terminal();
        self.exit_code = Some(if is_left_waiting { ExitCode::Waiting } else { ExitCode::Success });
    }

    fn leave(&mut self) {
        self.view.end_reply(&mut self.screen);
        self.inputs.close();
        self.screen.close();
        if let Some(run) = self.runs.front() {
            let fate = match self.backend {
                _ if self.run_is_waiting => "waits for a person",
                Backend::Local(_) => "stops once any write that has been sent is answered. Its work is kept",
                Backend::Remote(_) => "goes on at the server",
            };
            self.screen.note(&format!("Run {run} {fate}."));
        }
        self.say_how_to_continue();
    }

    fn say_how_to_continue(&mut self) {
        if !self.has_turns {
            return;
        }
        let command = format!(
            "chat{}{}{}",
            shell_flag("--thread", Some(&self.thread)),
            shell_flag("--to", self.args.to.as_ref()),
            shell_flag("--model", self.args.model.as_ref())
        );
        self.screen.note(&format!("To continue the thread: {}", self.context.suggest_command(&command)));
    }
}

/// Waits for ever if no message is on its way.
async fn wait_until_sent(sending: &mut Option<Sending<'_>>) -> CommandResult<SubmittedRun> {
    match sending {
        Some(sending) => sending.await,
        None => std::future::pending().await,
    }
}

fn is_question(item: &InboxItem) -> bool {
    matches!(*item.ask, InboxRequest::Question { .. })
}

fn new_thread_name() -> String {
    format!("chat-{:010x}", fastrand::u64(..1 << 40))
}
