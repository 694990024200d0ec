//! A2A's `SendMessage`. A message starts a run, answers the inbox item that a run is waiting on, or steers a run.

use super::{AgentRequest, Reply, Result};
use crate::http::extract::run_request_from_headers;
use crate::http::file_names::guess_media_type;
use convoke_a2a::{
    ANSWERS_KEY, Content, HOPS_KEY, Message, OperationResult, Part, ProtocolErrorKind, Role,
    SendMessageRequest, Task, TaskState, Update,
};
use convoke_core::data::text::clip;
use convoke_core::data::value;
use convoke_core::journal::inbox::{InboxDecision, InboxItemKind, InboxRequest};
use convoke_core::{Event, RunId};
use convoke_runtime::{MessageRequest, RunRequest, Upload};
use convoke_store::RunHead;
use convoke_store::Scope;
use serde::Deserialize;
use serde_json::{Value, json};

/// The key in a message's metadata for the person whom the caller acts for.
const USER_KEY: &str = "convoke/user";
/// The most files that one message may have us fetch.
const MAX_DOWNLOADS: usize = 8;
/// A new run's journal has its `run_started` and its root task's `task_created`.
const INITIAL_EVENTS: i64 = 2;
/// A run with this many events or more is never returned as a direct reply.
const DIRECT_REPLY_EVENTS: u32 = 8;

/// The run that a message went to.
struct Delivery {
    run: RunId,
    /// The last event that the sender need not be notified of.
    last_seq: i64,
}

impl AgentRequest {
    pub(super) async fn send(
        mut self,
        SendMessageRequest { message, configuration }: SendMessageRequest,
        streams: bool,
    ) -> Result<Reply> {
        self.caller.require_any_scope(&[Scope::Run, Scope::Approve])?;
        let user = message.metadata.as_ref().and_then(|metadata| metadata.get(USER_KEY));
        self.caller = self.caller.with_user(user.map(|user| value::to_text(user).into_owned()))?;
        let options = configuration.unwrap_or_default();
        let is_new = message.task_id.is_none();
        if let Some(hook) = &options.task_push_notification_config {
            self.validate_webhook(hook).await?;
        }
        let Delivery { run, last_seq } = match message.task_id.clone() {
            Some(task) => self.answer(&task, message).await?,
            None => Delivery { run: self.start_run(message).await?, last_seq: INITIAL_EVENTS },
        };
        if let Some(hook) = options.task_push_notification_config {
            self.set_webhook(&run, hook, Some(last_seq)).await?;
        }
        if streams {
            // The event after `last_seq` is the answer itself, which shows the task as working again.
            let first_seq = if is_new { last_seq } else { last_seq + 1 };
            let view = self.view_at(&run, first_seq).await?;
            return Ok(Reply::Stream(view.into_stream(options.history_length, TaskState::is_settled)));
        }
        if !options.return_immediately {
            self.service.wait_for_end_or_inbox_item(&run).await?;
        }
        let task = self.view_at(&run, i64::MAX).await?.task(options.history_length);
        if is_new
            && !options.return_immediately
            && let Some(reply) = self.direct_reply(&run, &task).await?
        {
            return Ok(OperationResult::Update(Update::Message(reply)).into());
        }
        Ok(OperationResult::Update(Update::Task(task)).into())
    }

    async fn start_run(&self, message: Message) -> Result<RunId> {
        self.caller.require_scope(Scope::Run)?;
        let text = message.text();
        let mut data: Vec<_> = message.data().cloned().collect();
        let hops =
            message.metadata.as_ref().and_then(|metadata| metadata.get(HOPS_KEY)?.as_f64()).unwrap_or(0.0)
                as u64;
        // A client that got no reply sends the same message again. Some clients give every message the same
        // id, so the content is part of the idempotency key too.
        let fingerprint =
            value::fingerprint(json!([self.agent, message.message_id, message.context_id, message.parts]));
        let attachments = self.read_files(message.parts).await?;
        let takes_data = self.service.current().cluster().definitions.input_of(&self.agent).is_some();
        let (input, text) = match data.len() {
            0 if text.trim().is_empty() && !takes_data => {
                let file_names: Vec<_> = attachments.iter().map(|file| file.name.as_str()).collect();
                (file_names.join(", ").into(), None)
            }
            0 => (text.into(), None),
            1 => (data.remove(0), Some(text)),
            _ => (data.into(), Some(text)),
        };
        let from_headers = run_request_from_headers(&self.headers)?;
        let request = RunRequest {
            to: Some(self.agent.clone()),
            input,
            text: text.filter(|text| !text.trim().is_empty()),
            attachments,
            thread: message.context_id,
            message: Some(message.message_id),
            hops: hops.max(from_headers.hops),
            key: from_headers.key.or(Some(format!("a2a {}", &fingerprint[..32]))),
            ..from_headers
        };
        Ok(self.service.start_run(&self.caller, request).await?)
    }

    /// The files among `parts`. Those that are given by URL are downloaded.
    async fn read_files(&self, parts: Vec<Part>) -> Result<Vec<Upload>> {
        if parts.iter().filter(|part| matches!(part.content, Content::Url(_))).count() > MAX_DOWNLOADS {
            return Err(ProtocolErrorKind::InvalidParams
                .because(format!("a message may name {MAX_DOWNLOADS} files by URL"))
                .into());
        }
        let current = self.service.current();
        let mut uploads = Vec::new();
        for Part { content, filename, media_type } in parts {
            let bytes = match content {
                Content::Text(_) | Content::Data(_) => continue,
                Content::Raw(bytes) => bytes,
                Content::Url(url) => {
                    let url = url.parse().map_err(|error| {
                        ProtocolErrorKind::InvalidParams.because(format!("a file's URL is wrong: {error}"))
                    })?;
                    current.url_policy.download(url).await.map_err(|error| {
                        ProtocolErrorKind::InvalidParams.because(format!("a file cannot be fetched: {error}"))
                    })?
                }
            };
            let name = filename
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| format!("file-{}", uploads.len() + 1));
            uploads.push(Upload {
                media_type: media_type.unwrap_or_else(|| guess_media_type(&name)),
                name,
                bytes,
            });
        }
        Ok(uploads)
    }

    /// Treats the message as the decision on the inbox item that the task is waiting on.
    async fn answer(&self, task: &str, message: Message) -> Result<Delivery> {
        let head = self.find_run(task).await?;
        let view = self.view_at(&head.run, head.last_seq).await?;
        if message.context_id.as_ref().is_some_and(|context| context != view.context_id()) {
            return Err(ProtocolErrorKind::InvalidParams
                .because("the task belongs to another context")
                .into());
        }
        let Task { status, history, .. } = view.task(None);
        let id = self.service.current().cluster().secrets.mask(clip(&message.message_id, 256).into());
        // A client that got no reply sends its answer again. That must not decide a later item.
        let is_duplicate = |earlier: &Message| {
            earlier.message_id == id
                && (message.data().next().is_some()
                    || earlier.text().trim().eq_ignore_ascii_case(message.text().trim()))
        };
        if history.iter().flatten().skip(1).any(is_duplicate) {
            return Ok(Delivery { run: head.run, last_seq: head.last_seq - 1 });
        }
        // A message may say which question it answers. That must be the one that is open now.
        if let Some(question_id) = message.metadata.as_ref().and_then(|metadata| metadata.get(ANSWERS_KEY))
            && status.message.is_none_or(|question| *question_id != question.message_id)
        {
            return Err(ProtocolErrorKind::Unsupported.because("that has been settled already").into());
        }
        if view.state().is_final() {
            let reason = "the task has ended. To follow on from it, send its `contextId` without a `taskId`";
            return Err(ProtocolErrorKind::Unsupported.because(reason).into());
        }
        let Some((item, kind)) = &view.open_item else { return self.steer(head, message).await };
        // Words that are no decision withdraw the approval, if there is a model to read them.
        let is_remark = message.data().next().is_none() && parse_decision(&message.text(), None).is_err();
        let reads_messages = self.service.current().cluster().definitions.reads_messages(&head.to);
        if *kind == InboxItemKind::Approval && is_remark && reads_messages {
            return self.steer(head, message).await;
        }
        if message.parts.iter().any(|part| matches!(part.content, Content::Raw(_) | Content::Url(_))) {
            return Err(ProtocolErrorKind::ContentType.because("an answer is text or data").into());
        }
        let text = message.text();
        let data = message.data().next().cloned();
        let explicit =
            if *kind == InboxItemKind::Question { None } else { Some(parse_decision(&text, data.as_ref())?) };
        let make_decision = |ask: &InboxRequest| match (explicit, data) {
            (Some(decision), _) => decision,
            (None, Some(answer)) if text.trim().is_empty() || matches!(ask, InboxRequest::Form { .. }) => {
                InboxDecision::Answered { answer }
            }
            (None, Some(data)) => InboxDecision::answer(ask, format!("{text}\n{data}")),
            (None, None) => InboxDecision::answer(ask, text),
        };
        self.service.decide_item(&self.caller, item.as_str(), Some(id), make_decision).await?;
        Ok(Delivery { run: head.run, last_seq: head.last_seq })
    }

    /// Gives the message to the run, whose agent reads it at its next turn.
    async fn steer(&self, head: RunHead, message: Message) -> Result<Delivery> {
        let fingerprint = value::fingerprint(json!([head.run, message.message_id, message.parts]));
        let text = message.text();
        let input = match &message.data().collect::<Vec<_>>()[..] {
            [] => text.into(),
            [data] if text.trim().is_empty() => (*data).clone(),
            data => format!("{text}\n{}", json!(data)).into(),
        };
        let request = RunRequest {
            input,
            attachments: self.read_files(message.parts).await?,
            message: Some(message.message_id),
            key: Some(format!("a2a {}", &fingerprint[..32])),
            ..RunRequest::default()
        };
        let message = MessageRequest { run: Some(head.run.clone()), request, ..MessageRequest::default() };
        let (run, _) = self.service.send_message(&self.caller, message).await?;
        let last_seq = if run == head.run { head.last_seq } else { INITIAL_EVENTS };
        Ok(Delivery { run, last_seq })
    }

    /// With `server.direct_replies`, a run that one model call completed is returned as a message, and not as
    /// a task.
    async fn direct_reply(&self, run: &RunId, task: &Task) -> Result<Option<Message>> {
        if !self.service.current().settings().direct_replies || task.status.state != TaskState::Completed {
            return Ok(None);
        }
        let Some([result]) = task.artifacts.as_deref() else { return Ok(None) };
        let events = self.service.store.events_page(run, 0, DIRECT_REPLY_EVENTS).await?;
        let first_reply = events.iter().find_map(|record| match &record.event {
            Event::ModelReplied { reply, .. } => Some(reply),
            _ => None,
        });
        let is_single_call = events.len() < DIRECT_REPLY_EVENTS as usize
            && events.iter().all(|record| record.task.is_root())
            && first_reply.is_some_and(|reply| reply.calls.is_empty());
        if !is_single_call {
            return Ok(None);
        }
        let message = Message::new(format!("{run}-reply"), Role::Agent, result.parts.clone());
        Ok(Some(Message { context_id: Some(task.context_id.clone()), ..message }))
    }
}

/// Accepts only these exact forms, so that a remark is never mistaken for an approval.
fn parse_decision(text: &str, data: Option<&Value>) -> Result<InboxDecision> {
    let decision = match data {
        Some(data) if data.get("args") == Some(&Value::Null) => None,
        Some(data) => InboxDecision::deserialize(data)
            .ok()
            .filter(|decision| !matches!(decision, InboxDecision::Expired | InboxDecision::Withdrawn)),
        None => match text.trim().to_lowercase().as_str() {
            "approve" => Some(InboxDecision::approved(None)),
            "reject" => Some(InboxDecision::Rejected { reason: None }),
            _ => None,
        },
    };
    let forms = r#"reply `approve` or `reject`, or with data such as {"decision": "approved", "args": {…}}"#;
    Ok(decision.ok_or_else(|| ProtocolErrorKind::InvalidParams.because(forms))?)
}
