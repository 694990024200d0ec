//! What a chat needs from the team, whether that works in this process or on a server.

use super::local::LocalBackend;
use super::remote::RemoteBackend;
use crate::exit::{CommandError, CommandResult};
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{ItemId, RunId, Secrets};
use convoke_runtime::{LiveText, SubmittedRun, Upload};
use convoke_store::{InboxItem, Record, Run, ThreadWithRuns};
use serde_json::Value;
use std::path::PathBuf;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

/// How many of a thread's turns are shown when a chat continues it.
pub(super) const RECENT_TURNS: usize = 3;

/// An earlier turn of the thread.
pub(super) struct Turn {
    pub(super) run: Run,
    /// What the user wrote after the request: steering messages, and answers to questions.
    pub(super) messages: Vec<Value>,
}

/// The thread's last `RECENT_TURNS` turns, oldest first.
pub(super) fn last_turns(thread: ThreadWithRuns) -> Vec<Turn> {
    let ThreadWithRuns { runs, mut messages, .. } = thread;
    let earlier = runs.len().saturating_sub(RECENT_TURNS);
    let turn = |run: Run| Turn { messages: messages.remove(run.run.as_str()).unwrap_or_default(), run };
    runs.into_iter().skip(earlier).map(turn).collect()
}

/// What the user says to a thread.
pub(super) struct Message {
    pub(super) thread: String,
    pub(super) to: Option<String>,
    pub(super) text: String,
    pub(super) attachments: Vec<Upload>,
}

/// News of the run that is being followed, in the order in which it happened.
pub(super) enum Update {
    /// A record may arrive twice.
    Recorded(Box<Record>),
    Text(LiveText),
    /// What the team is busy with outside its journal, such as a download.
    Progress(String),
    Warning(String),
    Ended(Box<Run>),
    /// The run can no longer be followed, and may be unfinished.
    Lost(CommandError),
}

/// Passes an update to the chat loop. If the user has left, nobody needs it.
pub(super) fn report(updates: &UnboundedSender<Update>, update: Update) {
    updates.send(update).ok();
}

pub(super) enum Backend<'a> {
    Local(LocalBackend<'a>),
    Remote(RemoteBackend<'a>),
}

impl Backend<'_> {
    /// The latest turns of a thread, oldest first. A thread that does not exist yet has none.
    pub(super) async fn recent_turns(&self, thread: &str) -> CommandResult<Vec<Turn>> {
        match self {
            Backend::Local(local) => local.recent_turns(thread).await,
            Backend::Remote(remote) => remote.recent_turns(thread).await,
        }
    }

    /// Returns the run that the message started, steered or answered.
    pub(super) async fn send(&self, message: Message) -> CommandResult<SubmittedRun> {
        match self {
            Backend::Local(local) => local.send(message).await,
            Backend::Remote(remote) => remote.send(message).await,
        }
    }

    /// Follows each run to its end, one at a time. This returns once `runs` is closed and the backend is stopped.
    pub(super) async fn follow_runs(&self, mut runs: UnboundedReceiver<SubmittedRun>) {
        while let Some(run) = runs.recv().await {
            let (result, updates) = match self {
                Backend::Local(local) => (local.follow(run).await, &local.updates),
                Backend::Remote(remote) => (remote.follow(&run.run).await, &remote.updates),
            };
            match result {
                Ok(Some(run)) => report(updates, Update::Ended(Box::new(run))),
                Ok(None) => {}
                Err(error) => report(updates, Update::Lost(error)),
            }
        }
    }

    pub(super) async fn run(&self, run: &RunId) -> CommandResult<Run> {
        match self {
            Backend::Local(local) => Ok(local.runtime.store().run(run).await?),
            Backend::Remote(remote) => remote.run(run).await,
        }
    }

    pub(super) async fn decide(&self, item: &ItemId, decision: InboxDecision) -> CommandResult<()> {
        match self {
            Backend::Local(local) => local.decide(item, decision).await,
            Backend::Remote(remote) => remote.client.decide(item.as_str(), decision).await.map(|_| ()),
        }
    }

    /// Grants a routine approval for `--yes`. A local runtime does that by itself.
    pub(super) async fn auto_approve(&self, item: &InboxItem) -> CommandResult<()> {
        match self {
            Backend::Local(_) => Ok(()),
            Backend::Remote(_) => self.decide(&item.id, InboxDecision::approved(None)).await,
        }
    }

    pub(super) async fn cancel(&self, run: &RunId) -> CommandResult<()> {
        match self {
            Backend::Local(local) => Ok(local.runtime.store().cancel(run, &local.context.user_name).await?),
            Backend::Remote(remote) => remote.cancel(run).await,
        }
    }

    pub(super) async fn artifact(&self, run: &RunId, name: &str) -> CommandResult<Vec<u8>> {
        match self {
            Backend::Local(local) => {
                let bytes = local.runtime.store().artifact(run, name).await?;
                bytes.ok_or_else(|| CommandError::refused(format!("run {run} no longer has {name}")))
            }
            Backend::Remote(remote) => remote.client.bytes(&["runs", run.as_str(), "artifacts", name]).await,
        }
    }

    /// The folder for the history of typed lines.
    pub(super) fn history_folder(&self) -> Option<PathBuf> {
        match self {
            Backend::Local(local) => Some(local.context.store_address.folder.clone()),
            Backend::Remote(_) => Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("convoke")),
        }
    }

    /// The secrets to keep out of that history. A server does not tell its own.
    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = match self {
            Backend::Local(local) => local.runtime.cluster().secrets.clone(),
            Backend::Remote(_) => Secrets::default(),
        };
        secrets.add(&std::env::var("CONVOKE_TOKEN").unwrap_or_default());
        secrets
    }

    /// Stops following. The run is not canceled.
    pub(super) fn stop(&self) {
        match self {
            Backend::Local(local) => local.runtime.stop(),
            Backend::Remote(remote) => remote.stop.cancel(),
        }
    }

    pub(super) async fn close(&self) {
        if let Backend::Local(local) = self {
            local.runtime.close().await;
        }
    }
}
