//! Shows a run as an A2A task. The task is built from the journal, so `GetTask`, streams and webhooks all
//! agree, even after a restart.

use crate::http::file_names::{encode_segment, guess_media_type};
use crate::http::middleware::BaseUrl;
use crate::service::Service;
use convoke_a2a::{Artifact, Content, KIND_KEY, Message, Part, Role, Status, Task, TaskState, Update};
use convoke_core::journal::inbox::{InboxDecision, InboxItemKind, InboxRequest};
use convoke_core::{Event, FileRef, ItemId, RunId, State, TaskOutcome};
use convoke_store::{Record, Result, rfc3339};
use futures::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use std::sync::Arc;

/// A file that is larger than this is sent as a URL.
const MAX_INLINE_BYTES: i64 = 1 << 20;
/// The files after this many are sent as URLs too.
const MAX_INLINE_FILES: usize = 16;

/// A run's A2A task, as of one event in the journal.
pub(super) struct TaskView {
    service: Service,
    run: RunId,
    base_url: BaseUrl,
    with_artifacts: bool,
    /// The last event that has been applied.
    pub(super) seq: i64,
    task: Task,
    asks: HashMap<ItemId, Arc<InboxRequest>>,
    /// The inbox item that the status asks about, and that the next message decides.
    pub(super) open_item: Option<(ItemId, InboxItemKind)>,
}

impl TaskView {
    /// Applies the run's events up to `seq`. Pass `i64::MAX` for all of them.
    pub(super) async fn load(
        service: &Service,
        run: &RunId,
        base_url: &BaseUrl,
        seq: i64,
        with_artifacts: bool,
    ) -> Result<TaskView> {
        let task = Task { id: run.to_string(), ..Task::default() };
        let mut view = TaskView {
            service: service.clone(),
            run: run.clone(),
            base_url: base_url.clone(),
            with_artifacts,
            seq: 0,
            task,
            asks: HashMap::new(),
            open_item: None,
        };
        view.advance(seq).await?;
        Ok(view)
    }

    pub(super) fn state(&self) -> TaskState {
        self.task.status.state
    }

    pub(super) fn context_id(&self) -> &str {
        &self.task.context_id
    }

    /// The task, with its last `history` messages or with all of them.
    pub(super) fn task(&self, history: Option<u32>) -> Task {
        let mut task = self.task.clone();
        if let Some((messages, keep)) = task.history.as_mut().zip(history) {
            messages.drain(..messages.len().saturating_sub(keep as usize));
        }
        task.history.take_if(|messages| messages.is_empty());
        task
    }

    /// Applies the events that have been recorded since, and returns their updates.
    pub(super) async fn catch_up(&mut self) -> Result<Vec<Update>> {
        let head = self.service.store.summary(self.run.as_str()).await?;
        let head = head.ok_or_else(|| convoke_store::Error::Refused("the run has been pruned".into()))?;
        self.advance(head.last_seq).await
    }

    async fn advance(&mut self, until: i64) -> Result<Vec<Update>> {
        let mut updates = Vec::new();
        for record in self.service.store.status_events(&self.run, self.seq, until).await? {
            if let Event::TaskEnded { ending, .. } = &record.event
                && self.with_artifacts
            {
                self.task.artifacts =
                    Some(self.artifacts(ending).await?).filter(|artifacts| !artifacts.is_empty());
                let update = |artifact: &Artifact| Update::ArtifactUpdate {
                    task_id: self.task.id.clone(),
                    context_id: self.task.context_id.clone(),
                    artifact: artifact.clone(),
                    last_chunk: true,
                };
                updates.extend(self.task.artifacts.iter().flatten().map(update));
            }
            if let Some((state, message)) = self.apply(&record) {
                self.task.status = Status { state, message, timestamp: Some(rfc3339(record.time)) };
                if !state.is_asking() {
                    self.open_item = None;
                }
                updates.push(Update::StatusUpdate {
                    task_id: self.task.id.clone(),
                    context_id: self.task.context_id.clone(),
                    status: self.task.status.clone(),
                });
            }
        }
        self.seq = until;
        Ok(updates)
    }

    /// Applies one event, and returns the new state and status message if it changes the status.
    fn apply(&mut self, Record { seq, event, .. }: &Record) -> Option<(TaskState, Option<Message>)> {
        let id = format!("{}-{seq}", self.run);
        let working = Some((TaskState::Working, None));
        match event {
            Event::RunStarted { request } => {
                self.task.context_id = request.thread.clone().unwrap_or_else(|| self.run.to_string());
                let input = if request.input.is_null() { json!("") } else { request.input.clone() };
                self.add_to_history(request.message.clone().unwrap_or(id), Role::User, vec![input]);
                Some((TaskState::Submitted, None))
            }
            Event::StateChanged { .. } if self.state() == TaskState::Submitted => working,
            Event::StateChanged { .. } => None,
            Event::Asked { item, ask, .. } => {
                self.asks.insert(item.clone(), ask.clone());
                None
            }
            Event::RunWaiting { items } => {
                // Questions come first, since the caller may have no right to approve.
                let open = items.iter().filter_map(|item| self.asks.get_key_value(item));
                let (item, ask) = open.min_by_key(|(_, ask)| ask.kind() != InboxItemKind::Question)?;
                let mut parts: Vec<Value> = vec![ask.wording().into()];
                if ask.kind() != InboxItemKind::Question {
                    parts.push("Reply `approve` or `reject`. That needs the `approve` scope.".into());
                }
                let metadata = Some(Map::from_iter([
                    (KIND_KEY.into(), ask.kind().as_str().into()),
                    ("convoke/item".into(), json!(item)),
                ]));
                self.open_item = Some((item.clone(), ask.kind()));
                let message = self.add_to_history(id, Role::Agent, parts);
                Some((TaskState::InputRequired, Some(Message { metadata, ..message })))
            }
            Event::TaskEnded { ending, .. } => {
                let state = match ending.state {
                    State::Completed => TaskState::Completed,
                    State::Canceled => TaskState::Canceled,
                    _ => TaskState::Failed,
                };
                let error = ending.error.as_ref();
                let message = error
                    .map(|error| self.add_to_history(id, Role::Agent, vec![error.message.as_str().into()]));
                Some((state, message))
            }
            Event::Warned { .. } | Event::MessagesMoved { .. } => None,
            Event::MessageReceived { message } => {
                self.add_to_history(
                    message.id.clone().unwrap_or(id),
                    Role::User,
                    vec![message.input.clone()],
                );
                if self.state().is_asking() { working } else { None }
            }
            Event::Reopened { .. } => {
                self.task.artifacts = None;
                working
            }
            // The rest are external events, such as decisions. After one, the task no longer asks for input.
            external => {
                if let Event::Decided { decision, message, .. } = external
                    && let Some(reply) = decision_as_reply(decision)
                {
                    self.add_to_history(message.clone().unwrap_or(id), Role::User, vec![reply]);
                }
                if self.state().is_asking() { working } else { None }
            }
        }
    }

    fn add_to_history(&mut self, id: String, role: Role, parts: Vec<Value>) -> Message {
        let message = Message::new(id, role, parts.into_iter().map(Part::from).collect());
        let message = Message {
            task_id: Some(self.task.id.clone()),
            context_id: Some(self.task.context_id.clone()),
            ..message
        };
        self.task.history.get_or_insert_default().push(message.clone());
        message
    }

    /// The output, unless it is only a file, and then each of the run's files.
    async fn artifacts(&self, ending: &TaskOutcome) -> Result<Vec<Artifact>> {
        let store = &self.service.store;
        let output = &*ending.output;
        let mut artifacts = Vec::new();
        if !output.is_null() && FileRef::deserialize(output).is_err() {
            artifacts.push(Artifact {
                artifact_id: "result".into(),
                name: Some("result".into()),
                parts: vec![output.clone().into()],
            });
        }
        let output_files = FileRef::within(output);
        for (index, file) in store.run(&self.run).await?.artifacts.into_iter().enumerate() {
            let content = if file.size <= MAX_INLINE_BYTES && index < MAX_INLINE_FILES {
                Content::Raw(store.artifact(&self.run, &file.name).await?.unwrap_or_default())
            } else {
                let name = encode_segment(&file.name);
                Content::Url(format!("{}/v1/runs/{}/artifacts/{name}", self.base_url, self.run))
            };
            let media_type = match output_files.iter().find(|declared| declared.name == file.name) {
                Some(declared) => declared.media_type.clone(),
                None => guess_media_type(&file.name),
            };
            let part = Part { content, filename: Some(file.name.clone()), media_type: Some(media_type) };
            artifacts.push(Artifact {
                artifact_id: format!("file-{}", file.name),
                name: Some(file.name),
                parts: vec![part],
            });
        }
        Ok(artifacts)
    }

    /// Streams the task as it is now, and then its updates, until one has a state for which `is_last` is
    /// true. Dropping the stream does not affect the run.
    pub(super) fn into_stream(
        self,
        history: Option<u32>,
        is_last: fn(TaskState) -> bool,
    ) -> BoxStream<'static, Update> {
        let first = Update::Task(self.task(history));
        let subscription = self.service.subscribe_to_run(&self.run);
        let later = stream::unfold(Some((self, subscription)), move |following| async move {
            let (mut view, mut subscription) = following?;
            loop {
                let mut updates = view.catch_up().await.ok()?;
                if let Some(last) = updates.iter().position(
                    |update| matches!(update, Update::StatusUpdate { status, .. } if is_last(status.state)),
                ) {
                    updates.truncate(last + 1);
                    return Some((updates, None));
                }
                if !updates.is_empty() {
                    return Some((updates, Some((view, subscription))));
                }
                if is_last(view.state()) || !subscription.wait_for_events().await {
                    return None;
                }
            }
        });
        stream::iter([first]).chain(later.flat_map(stream::iter)).boxed()
    }
}

/// How a decision appears in the task's history. `None` if no person made it.
fn decision_as_reply(decision: &InboxDecision) -> Option<Value> {
    match decision {
        InboxDecision::Answered { answer } => Some(answer.clone()),
        InboxDecision::Approved { .. } => Some("approve".into()),
        InboxDecision::Rejected { .. } => Some("reject".into()),
        InboxDecision::Expired | InboxDecision::Withdrawn => None,
    }
}
