//! A message: the request for a new run, or the answer to what a run asks.

use super::view::View;
use super::{Call, Reply, Result};
use crate::rest::{media_type, order_from};
use convoke_a2a::{
    ANSWERS_KEY, Answer, Content, HOPS_KEY, Kind, Message, Part, Role, Send, Task, TaskState, Update,
};
use convoke_core::inbox::{Ask, Kind as ItemKind, Ruling};
use convoke_core::text::clip;
use convoke_core::{Event, RunId, value};
use convoke_runtime::{Order, Upload};
use convoke_store::Scope;
use serde::Deserialize;
use serde_json::{Value, json};

/// The most files that one message may have us fetch.
const DOWNLOADS: usize = 8;
/// A run's `run_started` and its root's `task_created`.
const BEGINNING: i64 = 2;

impl Call {
    pub(super) async fn send(self, Send { message, configuration }: Send, streams: bool) -> Result<Reply> {
        self.who.needs_one_of(&[Scope::Run, Scope::Approve])?;
        let (options, is_new) = (configuration.unwrap_or_default(), message.task_id.is_none());
        if let Some(hook) = &options.task_push_notification_config {
            self.screen_hook(hook).await?;
        }
        let (run, seen) = match message.task_id.clone() {
            Some(task) => self.answer(&task, message).await?,
            None => (self.begin(message).await?, BEGINNING),
        };
        if let Some(hook) = options.task_push_notification_config {
            self.set_hook(&run, hook, Some(seen)).await?;
        }
        if streams {
            // An answer's own event comes next, and shows the task at work again.
            let view = View::at(&self.service, &run, &self.base, seen + i64::from(!is_new), true).await?;
            return Ok(Reply::Stream(view.follow(options.history_length, TaskState::is_settled)));
        }
        if !options.return_immediately {
            self.service.ended_or_asking(&run).await?;
        }
        let task =
            View::at(&self.service, &run, &self.base, i64::MAX, true).await?.task(options.history_length);
        let direct = if is_new && !options.return_immediately {
            self.as_direct_reply(&run, &task).await?
        } else {
            None
        };
        Ok(Answer::Update(direct.map_or(Update::Task(task), Update::Message)).into())
    }

    async fn begin(&self, message: Message) -> Result<RunId> {
        self.who.needs(Scope::Run)?;
        let (text, mut data) = (message.text(), message.data().cloned().collect::<Vec<_>>());
        let hops =
            message.metadata.as_ref().and_then(|metadata| metadata.get(HOPS_KEY)?.as_f64()).unwrap_or(0.0)
                as u64;
        // A client that got no reply sends the same message again. Some give every message the same id, so the
        // content counts too.
        let same_message =
            value::fingerprint(json!([self.agent, message.message_id, message.context_id, message.parts]));
        let attachments = self.files(message.parts).await?;
        let takes_data = self.service.current().cluster().definitions.input_of(&self.agent).is_some();
        let (input, text) = match data.len() {
            0 if text.trim().is_empty() && !takes_data => (
                attachments.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", ").into(),
                None,
            ),
            0 => (text.into(), None),
            1 => (data.remove(0), Some(text)),
            _ => (data.into(), Some(text)),
        };
        let order = order_from(&self.headers)?;
        let (to, text) = (Some(self.agent.clone()), text.filter(|text| !text.trim().is_empty()));
        let order = Order {
            to,
            input,
            text,
            attachments,
            thread: message.context_id,
            message: Some(message.message_id),
            hops: hops.max(order.hops),
            key: order.key.or(Some(format!("a2a {}", &same_message[..32]))),
            ..order
        };
        Ok(self.service.start(&self.who, order).await?)
    }

    async fn files(&self, parts: Vec<Part>) -> Result<Vec<Upload>> {
        if parts.iter().filter(|part| matches!(part.content, Content::Url(_))).count() > DOWNLOADS {
            return Err(Kind::InvalidParams
                .because(format!("a message may name {DOWNLOADS} files by URL"))
                .into());
        }
        let (mut files, current) = (Vec::new(), self.service.current());
        for Part { content, filename, media_type: kind } in parts {
            let bytes = match content {
                Content::Text(_) | Content::Data(_) => continue,
                Content::Raw(bytes) => bytes,
                Content::Url(url) => {
                    let url = url.parse().map_err(|why| {
                        Kind::InvalidParams.because(format!("a file's URL is wrong: {why}"))
                    })?;
                    current.screen.download(url).await.map_err(|why| {
                        Kind::InvalidParams.because(format!("a file cannot be fetched: {why}"))
                    })?
                }
            };
            let name = filename
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| format!("file-{}", files.len() + 1));
            files.push(Upload { media_type: kind.unwrap_or_else(|| media_type(&name)), name, bytes });
        }
        Ok(files)
    }

    /// Returns the run, and its last event before the answer.
    async fn answer(&self, task: &str, message: Message) -> Result<(RunId, i64)> {
        let head = self.head(task).await?;
        let view = self.view(&head).await?;
        if message.context_id.as_ref().is_some_and(|context| context != view.context()) {
            return Err(Kind::InvalidParams.because("the task belongs to another context").into());
        }
        let (Task { status, history, .. }, id) = (
            view.task(None),
            self.service.current().cluster().secrets.mask(clip(&message.message_id, 256).into()),
        );
        // A client that got no reply sends its answer again. That must not settle whatever is asked by then.
        let is_same = |earlier: &Message| {
            earlier.message_id == id
                && (message.data().next().is_some()
                    || earlier.text().trim().eq_ignore_ascii_case(message.text().trim()))
        };
        if history.iter().flatten().skip(1).any(is_same) {
            return Ok((head.run, head.last_seq - 1));
        }
        if message
            .metadata
            .as_ref()
            .and_then(|metadata| metadata.get(ANSWERS_KEY))
            .is_some_and(|asked| status.message.is_none_or(|now| *asked != now.message_id))
        {
            return Err(Kind::Unsupported.because("that has been settled already").into());
        }
        let Some((item, kind)) = &view.asking else {
            let why = if view.state().is_final() {
                "the task has ended"
            } else {
                "the task is at work, and has asked nothing"
            };
            return Err(Kind::Unsupported
                .because(format!("{why}. To follow on from it, send its `contextId` without a `taskId`"))
                .into());
        };
        if message.parts.iter().any(|part| matches!(part.content, Content::Raw(_) | Content::Url(_))) {
            return Err(Kind::ContentType.because("an answer is text or data").into());
        }
        let (text, data) = (message.text(), message.data().next().cloned());
        let decision = (*kind != ItemKind::Question).then(|| decision(&text, data.as_ref())).transpose()?;
        let ruling = |ask: &Ask| match (decision, data) {
            (Some(decision), _) => decision,
            (None, Some(answer)) if text.trim().is_empty() || matches!(ask, Ask::Form { .. }) => {
                Ruling::Answered { answer }
            }
            (None, Some(data)) => Ruling::answer(ask, format!("{text}\n{data}")),
            (None, None) => Ruling::answer(ask, text),
        };
        self.service.decide(&self.who, item.as_str(), Some(id), ruling).await?;
        Ok((head.run, head.last_seq))
    }

    async fn as_direct_reply(&self, run: &RunId, task: &Task) -> Result<Option<Message>> {
        let is_wanted =
            self.service.current().settings().direct_replies && task.status.state == TaskState::Completed;
        let Some([result]) = task.artifacts.as_deref().filter(|_| is_wanted) else { return Ok(None) };
        let events = self.service.store.some_events(run, 0, 8).await?;
        let mut replies = events.iter().filter_map(|record| {
            if let Event::ModelReplied { reply, .. } = &record.event { Some(reply) } else { None }
        });
        let is_plain = events.len() < 8
            && events.iter().all(|record| record.task.is_root())
            && replies.next().is_some_and(|reply| reply.calls.is_empty());
        let message = Message::new(format!("{run}-reply"), Role::Agent, result.parts.clone());
        Ok(is_plain.then(|| Message { context_id: Some(task.context_id.clone()), ..message }))
    }
}

/// Only these exact forms decide, so that no remark is ever taken for a yes.
fn decision(text: &str, data: Option<&Value>) -> Result<Ruling> {
    let ruling = match text.trim().to_lowercase().as_str() {
        _ if data.is_some() => data
            .filter(|data| data.get("args") != Some(&Value::Null))
            .and_then(|data| Ruling::deserialize(data).ok())
            .filter(|ruling| !matches!(ruling, Ruling::Expired | Ruling::Withdrawn)),
        "approve" => Some(Ruling::Approved { args: None }),
        "reject" => Some(Ruling::Rejected { reason: None }),
        _ => None,
    };
    let forms = r#"reply `approve` or `reject`, or with data such as {"decision": "approved", "args": {…}}"#;
    Ok(ruling.ok_or_else(|| Kind::InvalidParams.because(forms))?)
}
