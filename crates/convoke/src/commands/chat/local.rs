//! A chat's backend in this process: it stores each message, and drives the runs.

use super::backend::{Message, RECENT_TURNS, Turn, Update, last_turns, report};
use crate::arguments::ChatArgs;
use crate::commands::run::request_warnings;
use crate::commands::skill::warn_of_unloaded_skills;
use crate::context::{CALLER, CommandContext};
use crate::exit::{CommandError, CommandResult};
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{ItemId, RunId};
use convoke_runtime::{
    Delivery, DriveOutcome, MessageRequest, Notice, Options, Progress, RunRequest, Runtime, SubmittedRun,
};
use convoke_store::{Run, ThreadKey};
use indicatif::DecimalBytes;
use serde_json::Value;
use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;

/// How often the journal is read while this process is not the one that writes it.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct LocalBackend<'a> {
    pub(super) context: &'a CommandContext,
    pub(super) runtime: Runtime,
    pub(super) updates: UnboundedSender<Update>,
}

impl<'a> LocalBackend<'a> {
    pub(super) async fn open(
        context: &'a CommandContext,
        args: &ChatArgs,
        updates: UnboundedSender<Update>,
    ) -> CommandResult<LocalBackend<'a>> {
        let mut model = args.model.clone();
        // An unfinished run goes on with the model that it started with, as it does under `resume`.
        if let (None, Some(thread)) = (&model, &args.thread) {
            let turns = read_recent_turns(context, thread).await?;
            model = turns
                .into_iter()
                .map(|turn| turn.run)
                .rfind(|run| !run.state.is_final())
                .and_then(|run| run.model);
        }
        let cluster = context.load_cluster(model)?;
        warn_of_unloaded_skills(&cluster);
        let observed = updates.clone();
        let options = Options {
            approve_as: args.yes.then(|| format!("{} (--yes)", context.user_name)),
            observer: Some(Box::new(move |notice: Notice| forward_notice(&observed, notice))),
            ..Options::default()
        };
        let runtime = Runtime::new(cluster, context.store().await?.clone(), options);
        // A wrong name is reported before anything is typed. A thread may supply the name that is missing.
        if args.to.is_some() || args.thread.is_none() {
            runtime.target(args.to.as_deref())?;
        }
        Ok(LocalBackend { context, runtime, updates })
    }

    pub(super) async fn recent_turns(&self, thread: &str) -> CommandResult<Vec<Turn>> {
        read_recent_turns(self.context, thread).await
    }

    pub(super) async fn send(&self, message: Message) -> CommandResult<SubmittedRun> {
        let Message { thread, to, text, attachments } = message;
        let input = Value::String(text);
        if let Ok(target) = self.runtime.target(to.as_deref()) {
            for warning in request_warnings(self.runtime.cluster(), &target.label(), &input, &attachments) {
                report(&self.updates, Update::Warning(warning));
            }
        }
        let request = RunRequest {
            to,
            input,
            caller: CALLER.into(),
            user: self.context.user.clone(),
            thread: Some(thread),
            attachments,
            ..RunRequest::default()
        };
        let by = self.context.user_name.clone();
        let sent =
            self.runtime.send_message(MessageRequest { request, by, ..MessageRequest::default() }).await?;
        // The message and what it has withdrawn are shown before the run's driver reports what follows from them.
        if sent.delivery == Delivery::Appended {
            self.report_journal(&sent.run.run, 0).await;
        }
        Ok(sent.run)
    }

    /// Drives a run through all its waits. Returns `None` if the runtime is stopped first.
    pub(super) async fn follow(&self, submitted: SubmittedRun) -> CommandResult<Option<Run>> {
        let run = submitted.run.clone();
        let is_behind = Cell::new(!submitted.is_new());
        let keep_waiting = |_| {
            is_behind.set(true);
            true
        };
        let outcome = tokio::select! {
            outcome = self.runtime.drive_while(submitted, keep_waiting) => outcome?,
            never = self.read_journal(&run, &is_behind) => match never {},
        };
        if outcome != DriveOutcome::Ended {
            return Ok(None);
        }
        Ok(Some(self.runtime.store().run(&run).await?))
    }

    /// Reports the records that the observer is not told of: earlier ones, and those of other processes.
    async fn read_journal(&self, run: &RunId, is_behind: &Cell<bool>) -> Infallible {
        let mut after = 0;
        loop {
            if is_behind.replace(false) {
                after = self.report_journal(run, after).await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Reports the records after `after`, and returns the number of the last.
    async fn report_journal(&self, run: &RunId, mut after: i64) -> i64 {
        // Failing here would drop the driver, and with it a write in flight. The driver reports a broken store.
        let records = self.runtime.store().events(run, after).await.unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot read the journal");
            Vec::new()
        });
        for record in records {
            after = record.seq;
            report(&self.updates, Update::Recorded(Box::new(record)));
        }
        after
    }

    pub(super) async fn decide(&self, item: &ItemId, decision: InboxDecision) -> CommandResult<()> {
        let decision = decision.masked(&self.runtime.cluster().secrets).map_err(CommandError::refused)?;
        self.runtime.store().decide(item, decision, &self.context.user_name).await?;
        Ok(())
    }
}

async fn read_recent_turns(context: &CommandContext, thread: &str) -> CommandResult<Vec<Turn>> {
    let key = ThreadKey {
        caller: CALLER.into(),
        user: context.user.clone(),
        name: thread.to_owned(),
        visible: None,
    };
    let found = context.store().await?.thread(key, None, RECENT_TURNS as u32).await?;
    Ok(found.map(last_turns).unwrap_or_default())
}

fn forward_notice(updates: &UnboundedSender<Update>, notice: Notice) {
    let update = match notice {
        Notice::Recorded(_, records) => {
            for record in records {
                report(updates, Update::Recorded(Box::new(record.clone())));
            }
            return;
        }
        Notice::Text(_, text) => Update::Text(text.clone()),
        Notice::ToolProgress(_, text) => Update::Progress(text),
        Notice::Progress(_, Progress::RecoverableError(what)) => Update::Warning(what),
        Notice::Progress(_, Progress::Downloading { bytes, total }) => {
            let total = total.map(|total| format!(" of {}", DecimalBytes(total))).unwrap_or_default();
            Update::Progress(format!("downloading the embedded model, {}{total}", DecimalBytes(bytes)))
        }
        Notice::Progress(_, Progress::Quantising) => Update::Progress("quantising the embedded model".into()),
        Notice::Progress(..) => return,
    };
    report(updates, update);
}
