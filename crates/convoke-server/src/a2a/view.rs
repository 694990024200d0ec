//! A run as an A2A task. It is folded from the journal, so get, streams and webhooks agree, also after a restart.

use crate::guard::Base;
use crate::rest::{escaped, media_type};
use crate::service::Service;
use convoke_a2a::{Artifact, Content, KIND_KEY, Message, Part, Role, Status, Task, TaskState, Update};
use convoke_core::inbox::{Ask, Kind, Ruling};
use convoke_core::{Ending, Event, File, ItemId, RunId, State};
use convoke_store::{Record, Result, rfc3339};
use futures::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use std::sync::Arc;

/// A larger file is sent as its URL, and so are all once this many have been sent whole.
const INLINE_BYTES: i64 = 1 << 20;
const INLINE_FILES: usize = 16;

pub(super) struct View {
    service: Service,
    run: RunId,
    base: Base,
    with_artifacts: bool,
    /// The last event that it has taken in.
    pub(super) seq: i64,
    task: Task,
    asks: HashMap<ItemId, Arc<Ask>>,
    /// The item that its status asks about, and that the next message settles.
    pub(super) asking: Option<(ItemId, Kind)>,
}

impl View {
    pub(super) async fn at(
        service: &Service,
        run: &RunId,
        base: &Base,
        seq: i64,
        with_artifacts: bool,
    ) -> Result<View> {
        let task = Task { id: run.to_string(), ..Task::default() };
        let mut view = View {
            service: service.clone(),
            run: run.clone(),
            base: base.clone(),
            with_artifacts,
            seq: 0,
            task,
            asks: HashMap::new(),
            asking: None,
        };
        view.advance(seq).await?;
        Ok(view)
    }

    pub(super) fn state(&self) -> TaskState {
        self.task.status.state
    }

    pub(super) fn context(&self) -> &str {
        &self.task.context_id
    }

    /// With the last `history` messages, or all.
    pub(super) fn task(&self, history: Option<u32>) -> Task {
        let mut task = self.task.clone();
        if let Some((messages, keep)) = task.history.as_mut().zip(history) {
            messages.drain(..messages.len().saturating_sub(keep as usize));
        }
        task.history.take_if(|messages| messages.is_empty());
        task
    }

    /// Takes in whatever has happened since.
    pub(super) async fn catch_up(&mut self) -> Result<Vec<Update>> {
        let head = self.service.store.head(self.run.as_str()).await?;
        self.advance(
            head.ok_or_else(|| convoke_store::Error::Refused("the run has been pruned".into()))?.last_seq,
        )
        .await
    }

    async fn advance(&mut self, until: i64) -> Result<Vec<Update>> {
        let mut updates = Vec::new();
        for record in self.service.store.milestones(&self.run, self.seq, until).await? {
            if let Event::TaskEnded { ending, .. } = &record.event
                && self.with_artifacts
            {
                self.task.artifacts =
                    Some(self.artifacts(ending).await?).filter(|artifacts| !artifacts.is_empty());
                let (task_id, context_id) = (&self.task.id, &self.task.context_id);
                let update = |artifact: &Artifact| Update::ArtifactUpdate {
                    task_id: task_id.clone(),
                    context_id: context_id.clone(),
                    artifact: artifact.clone(),
                    last_chunk: true,
                };
                updates.extend(self.task.artifacts.iter().flatten().map(update));
            }
            if let Some((state, message)) = self.take_in(&record) {
                self.task.status = Status { state, message, timestamp: Some(rfc3339(record.time)) };
                self.asking.take_if(|_| !state.is_asking());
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

    /// The new status, if the event makes one.
    fn take_in(&mut self, Record { seq, event, .. }: &Record) -> Option<(TaskState, Option<Message>)> {
        let (id, working) = (format!("{}-{seq}", self.run), Some((TaskState::Working, None)));
        match event {
            Event::RunStarted { request } => {
                self.task.context_id = request.thread.clone().unwrap_or_else(|| self.run.to_string());
                let input = if request.input.is_null() { json!("") } else { request.input.clone() };
                self.say(request.message.clone().unwrap_or(id), Role::User, vec![input]);
                Some((TaskState::Submitted, None))
            }
            Event::StateChanged { .. } => working.filter(|_| self.state() == TaskState::Submitted),
            Event::Asked { item, ask, .. } => {
                self.asks.insert(item.clone(), ask.clone());
                None
            }
            Event::RunWaiting { items } => {
                // Questions come first, since the caller may have no right to approve.
                let open = items.iter().filter_map(|item| self.asks.get_key_value(item));
                let (item, ask) = open.min_by_key(|(_, ask)| ask.kind() != Kind::Question)?;
                let mut parts = vec![ask.wording().into()];
                parts.extend(
                    (ask.kind() != Kind::Question)
                        .then(|| "Reply `approve` or `reject`. That needs the `approve` scope.".into()),
                );
                let metadata = Some(Map::from_iter([
                    (KIND_KEY.into(), ask.kind().as_str().into()),
                    ("convoke/item".into(), json!(item)),
                ]));
                self.asking = Some((item.clone(), ask.kind()));
                Some((
                    TaskState::InputRequired,
                    Some(Message { metadata, ..self.say(id, Role::Agent, parts) }),
                ))
            }
            Event::TaskEnded { ending, .. } => {
                let state = match ending.state {
                    State::Completed => TaskState::Completed,
                    State::Canceled => TaskState::Canceled,
                    _ => TaskState::Failed,
                };
                Some((
                    state,
                    ending
                        .error
                        .as_ref()
                        .map(|error| self.say(id, Role::Agent, vec![error.message.as_str().into()])),
                ))
            }
            Event::Warned { .. } => None,
            Event::Reopened { .. } => {
                self.task.artifacts = None;
                working
            }
            mail => {
                let said = match mail {
                    Event::Decided { ruling: Ruling::Answered { answer }, .. } => Some(answer.clone()),
                    Event::Decided { ruling: Ruling::Approved { .. }, .. } => Some("approve".into()),
                    Event::Decided { ruling: Ruling::Rejected { .. }, .. } => Some("reject".into()),
                    _ => None,
                };
                if let (Some(said), Event::Decided { message, .. }) = (said, mail) {
                    self.say(message.clone().unwrap_or(id), Role::User, vec![said]);
                }
                working.filter(|_| self.state().is_asking())
            }
        }
    }

    fn say(&mut self, id: String, role: Role, parts: Vec<Value>) -> Message {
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
    async fn artifacts(&self, ending: &Ending) -> Result<Vec<Artifact>> {
        let (store, output) = (&self.service.store, &*ending.output);
        let is_shown = !output.is_null() && File::deserialize(output).is_err();
        let result = is_shown.then(|| Artifact {
            artifact_id: "result".into(),
            name: Some("result".into()),
            parts: vec![output.clone().into()],
        });
        let (mut artifacts, named) = (Vec::from_iter(result), File::within(output));
        for (count, file) in store.run(&self.run).await?.artifacts.into_iter().enumerate() {
            let content = match file.size <= INLINE_BYTES && count < INLINE_FILES {
                true => Content::Raw(store.artifact(&self.run, &file.name).await?.unwrap_or_default()),
                false => Content::Url(format!(
                    "{}/v1/runs/{}/artifacts/{}",
                    self.base.0,
                    self.run,
                    escaped(&file.name)
                )),
            };
            let kind = named
                .iter()
                .find(|named| named.name == file.name)
                .map_or_else(|| media_type(&file.name), |named| named.media_type.clone());
            let part = Part { content, filename: Some(file.name.clone()), media_type: Some(kind) };
            artifacts.push(Artifact {
                artifact_id: format!("file-{}", file.name),
                name: Some(file.name),
                parts: vec![part],
            });
        }
        Ok(artifacts)
    }

    /// The task as it stands, then its updates up to one that `is_last`. Dropping the stream does nothing to the run.
    pub(super) fn follow(
        self,
        history: Option<u32>,
        is_last: fn(TaskState) -> bool,
    ) -> BoxStream<'static, Update> {
        let (first, watch) = (Update::Task(self.task(history)), self.service.watch(&self.run));
        let rest = stream::unfold(Some((self, watch)), move |following| async move {
            let (mut view, mut watch) = following?;
            loop {
                let mut updates = view.catch_up().await.ok()?;
                if let Some(last) = updates.iter().position(
                    |update| matches!(update, Update::StatusUpdate { status, .. } if is_last(status.state)),
                ) {
                    updates.truncate(last + 1);
                    return Some((updates, None));
                }
                if !updates.is_empty() {
                    return Some((updates, Some((view, watch))));
                }
                if is_last(view.state()) || !watch.moved().await {
                    return None;
                }
            }
        });
        stream::iter([first]).chain(rest.flat_map(stream::iter)).boxed()
    }
}
