//! Calls a model for a task, streams its text to the observer, and turns its reply into events.

use crate::calls::live_text::ReplyStream;
use crate::calls::outcome::{CallOutcome, ModelCall, TimeLimit};
use crate::{Notice, Progress, Runtime};
use convoke_core::data::text::listed;
use convoke_core::prompt::{self, Message, Prompt, Reply};
use convoke_core::{Event, FailureKind, RunId, TaskId};
use convoke_models::RequestPermit;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Providers reject a larger image, and the whole request with it.
const MAX_IMAGE_BYTES: usize = 3_750_000;

impl Runtime {
    /// Waits until the model's concurrency limit allows another call.
    pub(crate) async fn await_permit(self, call: ModelCall) -> CallOutcome {
        let permit = self.shared.models.permit(&call.model).await;
        CallOutcome::ModelAvailable { call, permit }
    }

    pub(crate) async fn call_model(
        self,
        run: RunId,
        task: TaskId,
        call: ModelCall,
        mut permit: RequestPermit,
        limit: TimeLimit,
    ) -> CallOutcome {
        let started = Instant::now();
        let ModelCall { model, mut prompt, summary, numbers_citations } = call;
        if let Err(error) = self.load_images(&run, &mut prompt).await {
            return CallOutcome::StoreFailed(error);
        }
        let image_warning = self.omitted_images_warning(&model, &prompt);
        self.mention_omitted_images(&model, &mut prompt);

        // These are the events for attempts that cost tokens and gave no usable reply.
        let wasted = Mutex::new(Vec::new());
        let stream = ReplyStream::new(&self, &run, &task, numbers_citations);
        // A summary is a note for the model itself, so nobody is shown it.
        let is_reply = summary.is_none();
        let report = |progress: Progress| self.notify(Notice::Progress(Some((&run, &task)), progress));
        let on_progress = |progress| match progress {
            Progress::Text(piece) if is_reply => stream.push(&piece),
            Progress::Text(_) => {}
            Progress::Wasted { model, usage } => {
                stream.withdraw();
                wasted
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(Event::Wasted { model: model.clone(), usage });
            }
            Progress::RecoverableError(message) => {
                stream.withdraw();
                report(Progress::RecoverableError(self.mask(message)));
            }
            other => report(other),
        };
        let result = tokio::time::timeout(
            limit.timeout(),
            self.shared.models.ask(&model, &mut permit, &prompt, &on_progress),
        )
        .await
        .unwrap_or(Err(limit.failure));
        match &result {
            Ok(answer) if is_reply => stream.finish(&answer.reply),
            _ => stream.withdraw(),
        }

        let mut events = wasted.into_inner().unwrap_or_default();
        let ms = started.elapsed().into();
        if let Ok(answer) = &result {
            events.extend(answer.warnings.iter().map(|message| Event::Warned { message: message.clone() }));
        }
        if let Some(message) = image_warning {
            events.push(Event::Warned { message });
        }
        let result = result.map_err(|failure| failure.kind.because(self.mask(failure.message)));
        events.push(match (result, summary) {
            (Ok(answer), None) => Event::ModelReplied {
                model: answer.model,
                reply: Arc::new(self.mask_reply(answer.reply)),
                usage: answer.usage,
                ms,
            },
            (Ok(answer), Some(of)) => Event::Summarised {
                of,
                text: self.mask(summary_text(answer.reply)),
                model: answer.model,
                usage: answer.usage,
                ms,
            },
            (Err(error), summary) if error.kind == FailureKind::Context => {
                Event::Overflowed { error, tokens: prompt.tokens(), summarising: summary.is_some() }
            }
            (Err(error), _) => Event::AttemptFailed { error },
        });
        CallOutcome::ModelReplied { events, permit }
    }

    /// Reads the bytes of the prompt's images from the store. Images that are too large are left out.
    async fn load_images(&self, run: &RunId, prompt: &mut Prompt) -> convoke_store::Result<()> {
        for message in &prompt.messages {
            let Message::Images(images) = message else { continue };
            for image in images.as_slice() {
                let Some(bytes) = self.shared.retrying_store.thread_blob(run, &image.file).await? else {
                    continue;
                };
                if bytes.len() <= MAX_IMAGE_BYTES {
                    prompt.blobs.insert(image.file.clone(), bytes);
                }
            }
        }
        Ok(())
    }

    /// Tells the model of the attached images that it is not sent, so that it does not answer as if it had seen them.
    fn mention_omitted_images(&self, model: &str, prompt: &mut Prompt) {
        let takes_images = self.cluster().models.get(model).is_some_and(|model| model.takes_images);
        for position in 1..prompt.messages.len() {
            if let [Message::User(text), Message::Images(images)] =
                &mut prompt.messages[position - 1..=position]
            {
                let omitted: Vec<_> = images
                    .iter()
                    .filter(|image| !takes_images || !prompt.blobs.contains_key(&image.file))
                    .collect();
                if !omitted.is_empty() {
                    let names = listed(omitted.iter().map(|image| &image.name));
                    text.push_str(&format!("\n\n[You cannot see {names}. Say so if the task needs that.]"));
                }
            }
        }
    }

    /// Returns a warning if the model will not be sent some of the images that arrived since its last reply.
    fn omitted_images_warning(&self, model: &str, prompt: &Prompt) -> Option<String> {
        let takes_images = self.cluster().models.get(model)?.takes_images;
        let new_messages =
            prompt.messages.iter().rev().take_while(|message| !matches!(message, Message::Assistant(_)));
        let mut omitted = Vec::new();
        for message in new_messages {
            if let Message::Images(images) = message {
                omitted.extend(
                    images.iter().filter(|image| !takes_images || !prompt.blobs.contains_key(&image.file)),
                );
            }
        }
        if omitted.is_empty() {
            return None;
        }
        let why = if takes_images { "an image may have 3.75 MB" } else { "it does not have `images: true`" };
        let names = listed(omitted.iter().map(|image| &image.name));
        Some(format!("the model `{model}` is told only the name of {names}, because {why}"))
    }

    fn mask_reply(&self, reply: Reply) -> Reply {
        let calls = reply
            .calls
            .into_iter()
            .map(|call| prompt::ToolCall { arguments: self.mask(call.arguments), ..call });
        let opaque = reply.opaque.map(|opaque| self.cluster().secrets.mask_value(opaque));
        Reply {
            text: self.mask(reply.text),
            calls: calls.collect(),
            opaque,
            flaw: reply.flaw.map(|flaw| self.mask(flaw)),
        }
    }
}

/// A summary that was cut off is better than none, as long as it says so.
fn summary_text(reply: Reply) -> String {
    if reply.flaw.is_some() && !reply.text.trim().is_empty() {
        format!("[These notes were cut off, and lack their end.]\n{}", reply.text)
    } else {
        reply.text
    }
}
