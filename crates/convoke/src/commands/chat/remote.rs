//! A chat's backend on a server: it posts each message to the thread, and reads the runs' event streams.

use super::backend::{Message, Turn, Update, last_turns, report};
use crate::commands::remote::client::{Client, attachment_json};
use crate::exit::{CommandError, CommandResult, ErrorKind};
use convoke_core::{RunId, TaskId};
use convoke_runtime::{LiveText, SubmittedRun, TextChange};
use convoke_store::Run;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

const RECONNECT_DELAY: Duration = Duration::from_millis(250);

pub(super) struct RemoteBackend<'a> {
    pub(super) client: &'a Client,
    pub(super) updates: UnboundedSender<Update>,
    pub(super) stop: CancellationToken,
}

/// The data of the events that carry live text.
#[derive(Deserialize)]
struct TextEvent {
    task: TaskId,
    reply: String,
    #[serde(default)]
    text: String,
}

impl<'a> RemoteBackend<'a> {
    pub(super) fn new(client: &'a Client, updates: UnboundedSender<Update>) -> RemoteBackend<'a> {
        RemoteBackend { client, updates, stop: CancellationToken::new() }
    }

    pub(super) async fn recent_turns(&self, thread: &str) -> CommandResult<Vec<Turn>> {
        match self.client.get(&["threads", thread], &[]).await {
            Ok(found) => Ok(last_turns(found)),
            // The server refuses to show a thread that has no turn yet.
            Err(CommandError::Message { kind: ErrorKind::Refused, .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send(&self, message: Message) -> CommandResult<SubmittedRun> {
        let attachments: Vec<_> = message.attachments.iter().map(attachment_json).collect();
        let body = json!({"input": message.text, "to": message.to, "attachments": attachments});
        let run: Run = self.client.post(&["threads", &message.thread, "messages"], body).await?;
        Ok(run.run.into())
    }

    pub(super) async fn run(&self, run: &RunId) -> CommandResult<Run> {
        self.client.get(&["runs", run.as_str()], &[]).await
    }

    pub(super) async fn cancel(&self, run: &RunId) -> CommandResult<()> {
        self.client.post::<Run>(&["runs", run.as_str(), "cancel"], json!({})).await?;
        Ok(())
    }

    /// Returns the run once it has ended, or `None` if the backend is stopped first.
    pub(super) async fn follow(&self, run: &RunId) -> CommandResult<Option<Run>> {
        self.stop.run_until_cancelled(self.read_events(run)).await.transpose()
    }

    /// Reconnects whenever the stream ends before the run does.
    async fn read_events(&self, id: &RunId) -> CommandResult<Run> {
        let mut after = 0;
        loop {
            let mut events = self.client.events_with_text(id.as_str(), after).await?;
            while let Some(event) = events.next().await {
                after = event.id.and_then(|seq| seq.parse().ok()).unwrap_or(after);
                if let Some(update) = parse_event(event.event.as_deref(), &event.data.unwrap_or_default()) {
                    report(&self.updates, update);
                }
            }
            let run = self.run(id).await?;
            if run.state.is_final() {
                return Ok(run);
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }
}

/// Returns `None` for an event of a newer server, which this build cannot parse.
fn parse_event(name: Option<&str>, data: &str) -> Option<Update> {
    let Some(name) = name else { return serde_json::from_str(data).ok().map(Update::Recorded) };
    let TextEvent { task, reply, text } = serde_json::from_str(data).ok()?;
    let change = match name {
        "reply_started" => TextChange::Started,
        "text" => TextChange::Grew(text),
        "reply_withdrawn" => TextChange::Withdrawn,
        "reply_ended" => TextChange::Ended,
        _ => return None,
    };
    Some(Update::Text(LiveText { task, reply, change }))
}
