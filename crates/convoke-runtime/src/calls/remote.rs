//! Calls a remote A2A agent for a task: it sends a message, follows the remote task, or cancels it.

use crate::calls::outcome::{Blobs, CallOutcome, TimeLimit};
use crate::calls::remote_reply::read_remote_task;
use crate::{Notice, Progress, Runtime};
use convoke_a2a::{ClientError, Content, Message, Origin, Part, RemoteAgent, Role};
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::journal::remote::{RemoteAction, RemoteMessage, RemotePhase, RemoteTaskHandle};
use convoke_core::{CallId, Event, FailureKind, FileRef, Millis, RunId, TaskId, digest};
use convoke_store::InboxItem;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// The time limit for a cancel. A process that is stopping waits for its cancels, so this must be short.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for checking whether a remote agent's question is still open.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// Which task is calling which remote agent.
pub(crate) struct RemoteCall {
    pub(crate) run: RunId,
    pub(crate) task: TaskId,
    pub(crate) agent: String,
    pub(crate) traceparent: String,
    /// This limits only following a task. Sends and cancels have time limits of their own.
    pub(crate) limit: TimeLimit,
}

impl Runtime {
    pub(crate) fn remote_agent(&self, name: &str) -> Result<&RemoteAgent, ClientError> {
        self.shared
            .remote_agents
            .get(name)
            .ok_or_else(|| ClientError::refused("is no longer in the cluster file"))
    }

    /// Withdraws an inbox item if it relays a remote agent's question, and the agent is no longer asking it. Returns
    /// whether it did.
    pub async fn withdraw_if_settled(&self, item: &InboxItem) -> convoke_store::Result<bool> {
        if !matches!(*item.ask, InboxRequest::Question { .. } | InboxRequest::Remote { .. }) {
            return Ok(false);
        }
        let Some(agent) = self.shared.remote_agents.get(&item.agent) else { return Ok(false) };
        let events = self.store().task_events(&item.run, &item.task).await?;
        let latest_handle = events.iter().rev().find_map(|record| match &record.event {
            Event::RemoteMoved { handle, .. } => Some(handle),
            _ => None,
        });
        let Some(handle) = latest_handle else { return Ok(false) };
        // If the agent cannot be reached, the item stays open.
        let Ok(Ok(snapshot)) = timeout(CHECK_TIMEOUT, agent.get(handle)).await else { return Ok(false) };
        if snapshot.still_asks(handle) {
            return Ok(false);
        }
        match self.store().decide(&item.id, InboxDecision::Withdrawn, &item.agent).await {
            Ok(_) => Ok(true),
            Err(error) => {
                // The usual cause is that a person has just decided the item.
                tracing::debug!(item = %item.id, %error, "cannot withdraw a remote agent's question");
                Ok(false)
            }
        }
    }

    pub(crate) async fn call_remote(self, call: RemoteCall, action: RemoteAction) -> CallOutcome {
        match action {
            RemoteAction::Send { call: id, letter, follows } => {
                self.send_remote(&call, id, letter, follows).await
            }
            RemoteAction::Follow(handle) => self.follow_remote(call, &handle).await,
            RemoteAction::Cancel(handle) => self.cancel_remote(&call.agent, handle).await,
        }
    }

    /// Waits until the remote task ends or asks a question.
    async fn follow_remote(&self, call: RemoteCall, handle: &RemoteTaskHandle) -> CallOutcome {
        let started = Instant::now();
        let RemoteCall { run, task, agent: name, limit, .. } = call;
        let on_outage = |why: &str| {
            let message = self.mask(format!("`{name}` {why}. Trying again"));
            self.notify(Notice::Progress(Some((&run, &task)), Progress::RecoverableError(message)));
        };
        let follow = async {
            let agent = self.remote_agent(&name)?;
            let snapshot = agent.follow(handle, &on_outage).await?;
            Ok::<_, ClientError>(read_remote_task(agent, snapshot, &self.cluster().secrets).await)
        };
        let error = match timeout(limit.timeout(), follow).await {
            Ok(Ok((handle, phase, blobs))) => {
                let event = Event::RemoteMoved { handle, phase, sent: false, ms: started.elapsed().into() };
                return CallOutcome::WithFiles { events: vec![event], blobs };
            }
            Ok(Err(error)) => FailureKind::Remote.because(self.mask(format!("`{name}` {error}"))),
            Err(_) => limit.failure,
        };
        // The journal still shows the remote task as open, so the failing task will cancel it.
        CallOutcome::Events(vec![Event::AttemptFailed { error }])
    }

    /// The remote task counts as canceled even if the agent does not confirm it. In that case there is a warning.
    async fn cancel_remote(&self, name: &str, handle: RemoteTaskHandle) -> CallOutcome {
        let started = Instant::now();
        let result = timeout(CANCEL_TIMEOUT, async { self.remote_agent(name)?.cancel(&handle).await })
            .await
            .unwrap_or(Err(ClientError::Lost("gave no reply".into())));
        let mut events = Vec::new();
        if let Err(error) = result {
            let task = handle.task.as_deref().unwrap_or_default();
            let message =
                format!("`{name}` may still be at work on its task {task}. When told to cancel, it {error}");
            events.push(Event::Warned { message: self.mask(message) });
        }
        let phase = RemotePhase::Ended { why: "was canceled".into() };
        events.push(Event::RemoteMoved { handle, phase, sent: false, ms: started.elapsed().into() });
        CallOutcome::Events(events)
    }

    async fn send_remote(
        &self,
        call: &RemoteCall,
        id: CallId,
        letter: RemoteMessage,
        follows: Option<RemoteTaskHandle>,
    ) -> CallOutcome {
        let started = Instant::now();
        let origin = Origin { hops: letter.hops, traceparent: Some(call.traceparent.clone()) };
        let parts = match self.message_parts(&call.run, letter).await {
            Ok(parts) => parts,
            Err(error) => return CallOutcome::StoreFailed(error),
        };
        // The id is derived from the call, so that an agent can recognize a message that a person had us send again.
        let message_id = digest(format!("{}/{}/{id}", call.run, call.task).as_bytes())[..32].to_owned();
        let message = Message::new(message_id, Role::User, parts);
        let result = self.send_remote_message(&call.agent, message, follows.as_ref(), &origin).await;
        let ms: Millis = started.elapsed().into();
        let call_ended = |value: Value, error| Event::CallEnded {
            call: id.clone(),
            value: Arc::new(value),
            verbatim: None,
            version: None,
            error,
            ms,
        };
        let error = match result {
            Ok((handle, phase, blobs)) => {
                let events = vec![
                    call_ended(json!({"task": handle.task}), None),
                    Event::RemoteMoved { handle, phase, sent: true, ms: Millis(0) },
                ];
                return CallOutcome::WithFiles { events, blobs };
            }
            Err(error) => error,
        };
        let reason = self.mask(format!("the agent {error}"));
        let open_task = follows.filter(|handle| handle.task.is_some());
        CallOutcome::Events(match (error, open_task) {
            // The answer was not delivered, so the remote task is still open. Following it brings its question back,
            // and lets a cancel reach it.
            (ClientError::Unreachable(_), Some(handle)) => vec![
                call_ended(Value::Null, Some(reason)),
                Event::RemoteMoved {
                    handle: RemoteTaskHandle { asked: None, ..handle },
                    phase: RemotePhase::Working,
                    sent: true,
                    ms: Millis(0),
                },
            ],
            (ClientError::Unreachable(_) | ClientError::Refused { .. }, _) => {
                vec![call_ended(Value::Null, Some(reason))]
            }
            (ClientError::Lost(_) | ClientError::Invalid(_), _) => {
                vec![Event::CallLost { call: id, reason, ms, ours: false }]
            }
        })
    }

    async fn send_remote_message(
        &self,
        name: &str,
        message: Message,
        follows: Option<&RemoteTaskHandle>,
        origin: &Origin,
    ) -> Result<(RemoteTaskHandle, RemotePhase, Blobs), ClientError> {
        let agent = self.remote_agent(name)?;
        let snapshot = agent.send(message, follows, origin).await?;
        Ok(read_remote_task(agent, snapshot, &self.cluster().secrets).await)
    }

    /// Converts the text, the arguments and the files of a message to A2A parts.
    async fn message_parts(&self, run: &RunId, letter: RemoteMessage) -> convoke_store::Result<Vec<Part>> {
        let mut parts = Vec::new();
        if !letter.text.is_empty() {
            parts.push(Part::from(Content::Text(letter.text)));
        }
        if let Some(args) = letter.args {
            parts.push(Part::from(args));
        }
        for FileRef { file, name, media_type, .. } in letter.files {
            if let Some(bytes) = self.shared.retrying_store.blob(run, &file).await? {
                parts.push(Part {
                    content: Content::Raw(bytes),
                    filename: Some(name),
                    media_type: Some(media_type),
                });
            }
        }
        // A2A requires at least one part.
        if parts.is_empty() {
            parts.push(Part::from(json!({})));
        }
        Ok(parts)
    }
}
