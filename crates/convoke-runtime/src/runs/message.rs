//! Delivers a person's message: to a run at work, as the answer to its question, or as its thread's next turn.

use super::submit::{MAX_LABEL_CHARS, RunRequest, SubmittedRun};
use crate::{Error, Runtime};
use convoke_core::data::text::clip;
use convoke_core::data::value;
use convoke_core::{RunId, UserMessage, digest};
use convoke_store::{MessageClaim, MessageKey, MessageOutcome, NewMessage, NotSubmitted, ThreadKey};
use futures::future::BoxFuture;
use serde_json::{Value, json};

/// A message to a run or to a thread.
#[derive(Clone, Default)]
pub struct MessageRequest {
    /// The run that it is for. Without one, it is for the thread that `request` names.
    pub run: Option<RunId>,
    /// Its content and sender, which also make the run if it starts one. Text is parsed as the target needs.
    pub request: RunRequest,
    /// The name to record it under.
    pub by: String,
    /// What tells a repeat from another use of `request.key`. By default it is a hash of the content.
    pub fingerprint: Option<String>,
    /// If the message would start a run, it is refused with [`Error::NoRoom`].
    pub may_not_start: bool,
}

/// The run that a message went to, and how.
pub struct SentMessage {
    pub run: SubmittedRun,
    pub delivery: Delivery,
}

/// What a message did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It is the request of a new run.
    Started,
    /// It is in the run's journal. If the run ends without reading it, it begins the run's `next`.
    Appended,
    /// It answered the run's open question.
    Answered,
    /// Its key had been used for it before, so it did nothing.
    Repeated,
}

impl Runtime {
    /// Stores the message. It does not drive the run.
    pub fn send_message(&self, message: MessageRequest) -> BoxFuture<'_, Result<SentMessage, Error>> {
        Box::pin(self.deliver_message(message))
    }

    async fn deliver_message(&self, mut message: MessageRequest) -> Result<SentMessage, Error> {
        let store = self.store();
        message.request.user = self.accept_user(message.request.user.take())?;
        let key = self.message_key(&mut message)?;
        if let Some(key) = &key
            && let Some(run) = store.repeated_message(key).await?
        {
            return Ok(SentMessage { run: run.into(), delivery: Delivery::Repeated });
        }
        if let Some(run) = message.run.clone() {
            let stored = store.run(&run).await?;
            if let Some(sent) = self.append_message(&run, &stored.to, &message, &key).await? {
                return Ok(sent);
            }
            // The run has ended, so the message goes to its thread, which may be another sender's.
            message.run = None;
            message.request = RunRequest {
                caller: stored.caller,
                user: stored.user,
                thread: stored.thread,
                to: Some(stored.to),
                dry_run: stored.dry_run || message.request.dry_run,
                ..message.request
            };
        }

        let request = &message.request;
        let name = self.accept_label(request.thread.clone())?;
        let name = name.ok_or_else(|| Error::Usage("a message needs a run or a thread".into()))?;
        let thread = ThreadKey {
            caller: request.caller.clone(),
            user: request.user.clone(),
            name,
            visible: request.visible.clone(),
        };
        let to = request.to.as_deref().map(|to| self.target(Some(to))).transpose()?.map(|work| work.label());
        // Each pass that does not return has seen a run of the thread begin or end.
        loop {
            let head = store.thread_head(thread.clone(), to.clone()).await?;
            if let Some((run, target)) = &head.active {
                match self.append_message(run, target, &message, &key).await? {
                    Some(sent) => return Ok(sent),
                    None => continue,
                }
            }
            if message.may_not_start {
                return Err(Error::NoRoom);
            }
            let still_defined =
                head.latest_target.filter(|name| self.cluster().definitions.work(name).is_some());
            let target = self.target(to.as_deref().or(still_defined.as_deref()))?.label();
            if request.visible.as_ref().is_some_and(|visible| !visible.contains(&target)) {
                return Err(Error::Usage(format!(
                    "this token may not call `{target}`. Name another with `to`"
                )));
            }
            let input = self.input_for(&target, request)?;
            let new_run = RunRequest { to: Some(target), input, ..request.clone() };
            match self.try_submit(new_run, Some(MessageClaim { key: key.clone(), to: to.clone() })).await? {
                Ok(run) => return Ok(SentMessage { run, delivery: Delivery::Started }),
                Err(NotSubmitted::Repeated(run)) => {
                    return Ok(SentMessage { run: run.into(), delivery: Delivery::Repeated });
                }
                Err(NotSubmitted::ThreadIsBusy) => {}
            }
        }
    }

    /// Takes the key out of the request, since it belongs to the message and not to any run that it starts.
    fn message_key(&self, message: &mut MessageRequest) -> Result<Option<MessageKey>, Error> {
        let Some(key) = self.accept_label(message.request.key.take())? else { return Ok(None) };
        let request = &message.request;
        let fingerprint = message.fingerprint.clone().unwrap_or_else(|| {
            let files: Vec<_> =
                request.attachments.iter().map(|file| json!([file.name, digest(&file.bytes)])).collect();
            value::fingerprint(json!([message.run, request.thread, request.to, request.input, files]))
        });
        Ok(Some(MessageKey { caller: request.caller.clone(), user: request.user.clone(), key, fingerprint }))
    }

    /// The message as the input of a new run of `target`.
    fn input_for(&self, target: &str, request: &RunRequest) -> Result<Value, Error> {
        match said(request) {
            Value::String(text) => self.read_input(Some(target), Some(text)),
            Value::Null => self.read_input(Some(target), None),
            data => Ok(data),
        }
    }

    /// Returns `None` if the run can take no more messages.
    async fn append_message(
        &self,
        run: &RunId,
        target: &str,
        message: &MessageRequest,
        key: &Option<MessageKey>,
    ) -> Result<Option<SentMessage>, Error> {
        let request = &message.request;
        if request.dry_run && !self.store().run(run).await?.dry_run {
            return Err(Error::Usage(format!(
                "run {run} is at work and is no dry run, so it would act on this message"
            )));
        }
        let input = self.accept_input(target, said(request), false)?;
        if input.is_null() {
            return Err(Error::Usage("the message is empty".into()));
        }
        let next_input =
            self.input_for(target, request).and_then(|input| self.accept_input(target, input, true));
        let (attachments, blobs) = self.accept_uploads(target, request.attachments.clone()).await?;
        let id = request.message.as_ref().map(|id| self.mask(clip(id, MAX_LABEL_CHARS).into()));
        let new = NewMessage {
            message: UserMessage {
                input,
                attachments,
                by: message.by.clone(),
                id,
                today: self.cluster().today(),
            },
            next_input: next_input.as_ref().ok().cloned(),
            blobs,
            key: key.clone(),
            visible: request.visible.clone(),
            is_for_thread: message.run.is_none(),
        };
        let (run, delivery) = match self.store().append_message(run, new).await? {
            MessageOutcome::Appended => (run.clone(), Delivery::Appended),
            MessageOutcome::Answered => (run.clone(), Delivery::Answered),
            MessageOutcome::Repeated(earlier) => (earlier, Delivery::Repeated),
            MessageOutcome::TooLate => return Ok(None),
            MessageOutcome::DoesNotFit => {
                let why = next_input.err().map(|error| error.to_string()).unwrap_or_default();
                return Err(Error::Usage(format!(
                    "`{target}` reads no messages while it works, so this would start its next run, but {why}"
                )));
            }
        };
        Ok(Some(SentMessage { run: run.into(), delivery }))
    }
}

/// The message's input. Files that come with no words are introduced by their names, and blank text is null.
fn said(request: &RunRequest) -> Value {
    let is_blank =
        request.input.is_null() || request.input.as_str().is_some_and(|text| text.trim().is_empty());
    if !is_blank {
        return request.input.clone();
    }
    let names: Vec<_> = request.attachments.iter().map(|file| file.name.as_str()).collect();
    if names.is_empty() { Value::Null } else { names.join(", ").into() }
}
