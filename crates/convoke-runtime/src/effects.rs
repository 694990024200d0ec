//! Calls to the outside. Each ends in events, with the cluster's secrets masked.

use crate::{Notice, Progress, Runtime};
use convoke_core::pause::Resume;
use convoke_core::prompt::{self, Message, Prompt, Reply};
use convoke_core::skills::Bounds;
use convoke_core::text::listed;
use convoke_core::tool::ToolName;
use convoke_core::{CallId, Event, Failure, FailureKind, Millis, RunId, Subject, TaskId};
use convoke_mcp::{Call, Outcome, Party};
use convoke_models::Permit;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// How many facts `recall` gives.
const RECALLED: u32 = 8;
/// Providers refuse a larger image, and with it the whole request.
const IMAGE_BYTES: usize = 3_750_000;

pub(crate) enum Landing {
    Called {
        event: Event,
        server: String,
        blobs: Vec<(String, Vec<u8>)>,
    },
    Events(Vec<Event>),
    Fetched(Vec<Event>, crate::Blobs),
    /// The permit is kept until the reply is counted, so that the next call sees the budget as it is.
    Replied(Vec<Event>, Permit),
    /// The model has room for the call now.
    Permitted(ModelCall, Permit),
    Broken(convoke_store::Error),
}

pub(crate) struct ModelCall {
    pub(crate) model: String,
    pub(crate) prompt: Prompt,
    pub(crate) summary: Option<Subject>,
}

pub(crate) struct ToolCall {
    pub(crate) party: Party,
    pub(crate) call: CallId,
    pub(crate) tool: ToolName,
    pub(crate) args: Arc<Value>,
    pub(crate) is_write: bool,
    pub(crate) resume: Option<Resume>,
    pub(crate) bounds: Option<Box<Bounds>>,
    pub(crate) hops: u64,
    pub(crate) traceparent: String,
}

/// How long a call may take, and the task's failure if it takes longer.
pub(crate) type TimeLeft = (Millis, Failure);

/// The ledger reads another clock than timers do. This makes sure that it too sees the time as spent.
pub(crate) fn with_slack(length: Millis) -> Duration {
    Duration::from(length).saturating_add(Duration::from_millis(5))
}

/// Notes that were cut off are better than none, as long as they say so.
fn summary_text(reply: Reply) -> String {
    if reply.flaw.is_some() && !reply.text.trim().is_empty() {
        format!("[These notes were cut off, and lack their end.]\n{}", reply.text)
    } else {
        reply.text
    }
}

impl Runtime {
    pub(crate) async fn await_permit(self, call: ModelCall) -> Landing {
        let permit = self.0.models.permit(&call.model).await;
        Landing::Permitted(call, permit)
    }

    pub(crate) async fn ask_model(
        self,
        (run, task): (RunId, TaskId),
        call: ModelCall,
        mut permit: Permit,
        (left, late): TimeLeft,
    ) -> Landing {
        let (began, ModelCall { model, mut prompt, summary }) = (Instant::now(), call);
        if let Err(error) = self.load_images(&run, &mut prompt).await {
            return Landing::Broken(error);
        }
        let unseen_images = self.unseen_images(&model, &prompt);
        let wasted = Mutex::new(Vec::new());
        let held_back = Mutex::new(String::new());
        let held_back = || held_back.lock().unwrap_or_else(PoisonError::into_inner);
        let show = |text: String| {
            if !text.is_empty() {
                self.tell(Notice::Progress(Some((&run, &task)), Progress::Text(text)));
            }
        };
        let listener = |progress| match progress {
            Progress::Text(piece) => show(self.0.cluster.secrets.mask_piece(&mut held_back(), &piece)),
            Progress::Wasted { model, usage } => wasted
                .lock()
                .into_iter()
                .for_each(|mut events| events.push(Event::Wasted { model: model.clone(), usage })),
            Progress::Setback(what) => {
                held_back().clear();
                self.tell(Notice::Progress(Some((&run, &task)), Progress::Setback(self.mask(what))))
            }
            other => self.tell(Notice::Progress(Some((&run, &task)), other)),
        };
        let answer = timeout(with_slack(left), self.0.models.ask(&model, &mut permit, &prompt, &listener))
            .await
            .unwrap_or(Err(late));
        if answer.is_ok() {
            show(self.mask(std::mem::take(&mut *held_back())));
        }
        let (mut events, ms) = (wasted.into_inner().unwrap_or_default(), began.elapsed().into());
        let warnings = answer.iter().flat_map(|answer| &answer.warnings);
        let warnings = warnings.chain(&unseen_images);
        events.extend(warnings.map(|message| Event::Warned { message: message.clone() }));
        events.push(
            match (answer.map_err(|failure| failure.kind.because(self.mask(failure.message))), summary) {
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
            },
        );
        Landing::Replied(events, permit)
    }

    async fn load_images(&self, run: &RunId, prompt: &mut Prompt) -> convoke_store::Result<()> {
        for message in &prompt.messages {
            for image in if let Message::Images(images) = message { images.as_slice() } else { &[] } {
                let bytes =
                    self.0.patient.blob(run, &image.file).await?.filter(|bytes| bytes.len() <= IMAGE_BYTES);
                prompt.blobs.extend(bytes.map(|bytes| (image.file.clone(), bytes)));
            }
        }
        Ok(())
    }

    /// A warning, if the model is not sent some of the images that have come since its last reply.
    fn unseen_images(&self, model: &str, prompt: &Prompt) -> Option<String> {
        let takes_images = self.0.cluster.models.get(model)?.takes_images;
        let new =
            prompt.messages.iter().rev().take_while(|message| !matches!(message, Message::Assistant(_)));
        let images = new
            .flat_map(|message| if let Message::Images(images) = message { images.as_slice() } else { &[] });
        let unseen: Vec<_> =
            images.filter(|image| !takes_images || !prompt.blobs.contains_key(&image.file)).collect();
        let why = if takes_images { "an image may have 3.75 MB" } else { "it does not have `images: true`" };
        let names = listed(unseen.iter().map(|image| &image.name));
        (!unseen.is_empty())
            .then(|| format!("the model `{model}` is told only the name of {names}, because {why}"))
    }

    fn mask_reply(&self, reply: Reply) -> Reply {
        let calls = reply
            .calls
            .into_iter()
            .map(|call| prompt::ToolCall { arguments: self.mask(call.arguments), ..call });
        let opaque = reply.opaque.map(|opaque| self.0.cluster.secrets.mask_value(opaque));
        Reply {
            text: self.mask(reply.text),
            calls: calls.collect(),
            opaque,
            flaw: reply.flaw.map(|flaw| self.mask(flaw)),
        }
    }

    pub(crate) async fn call_tool(
        self,
        ToolCall { party, call, tool, args, is_write, resume, bounds, hops, traceparent }: ToolCall,
        limit: Option<TimeLeft>,
    ) -> Landing {
        let on_progress = |text: String| {
            party.task.iter().for_each(|task| self.tell(Notice::ToolProgress(task, self.mask(text.clone()))))
        };
        let (began, sent) = (
            Instant::now(),
            self.0.servers.call(Call {
                party: &party,
                tool: &tool,
                args: &args,
                resume: resume.as_ref(),
                bounds: bounds.as_deref(),
                origin: Some((hops, &traceparent)),
                on_progress: &on_progress,
            }),
        );
        let outcome = match limit {
            Some((left, late)) => {
                timeout(with_slack(left), sent).await.unwrap_or(Outcome::Lost(late.message))
            }
            None => sent.await,
        };
        let (ms, mut blobs) = (began.elapsed().into(), Vec::new());
        let event = match outcome {
            Outcome::Value { value, verbatim, version, blobs: files } => {
                blobs = files;
                Event::CallEnded { call, value: value.into(), verbatim, version, error: None, ms }
            }
            Outcome::Fault(why) if is_write => Event::CallLost {
                call,
                reason: format!("the server reported a fault of its own: {why}"),
                ms,
                ours: false,
            },
            Outcome::Error(why) | Outcome::Fault(why) => Event::CallEnded {
                call,
                value: Arc::default(),
                verbatim: None,
                version: None,
                error: Some(why),
                ms,
            },
            Outcome::Lost(reason) => Event::CallLost { call, reason, ms, ours: false },
            Outcome::Gone => Event::CallLost {
                call,
                reason: "Convoke stopped while the server waited for an answer".into(),
                ms,
                ours: true,
            },
            Outcome::Paused(pause) => Event::CallPaused { call, pause: pause.into(), ms },
        };
        Landing::Called { event, server: tool.server, blobs }
    }

    pub(crate) async fn recall(self, call: CallId, caller: String, memory: String, query: String) -> Landing {
        self.0.patient.recall(&caller, Some(&memory), &query, RECALLED).await.map_or_else(
            Landing::Broken,
            |facts| {
                let facts = facts.iter().map(|fact| {
                    json!({
                        "text": fact.text,
                        "by": fact.agent,
                        "on": convoke_store::rfc3339(fact.time).get(..10),
                    })
                });
                Landing::Events(vec![Event::CallEnded {
                    call,
                    value: Arc::new(facts.collect()),
                    verbatim: None,
                    version: None,
                    error: None,
                    ms: Millis(0),
                }])
            },
        )
    }

    pub(crate) async fn read_cache(self, key: String, must_miss: bool) -> Landing {
        self.0.patient.cached(&key).await.map(|value| value.filter(|_| !must_miss)).map_or_else(
            Landing::Broken,
            |value| {
                Landing::Events(vec![Event::CacheRead {
                    key,
                    hit: value.is_some(),
                    value: value.unwrap_or_default().into(),
                }])
            },
        )
    }
}
