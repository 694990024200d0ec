//! Prepares the conversation for a wire, and decides which saved data goes back with it. Saved data is what a
//! provider wants returned with its earlier replies, such as signed reasoning.
//!
//! The journal stores that data in a reply's `opaque`, in the wire's own form, beside these fields:
//!
//! - `issuer` and `host` say which model produced it. Any other model would reject it.
//! - `prompt` is a hash of the prompt that the reply answered, if the data is valid only after exactly that prompt.
//! - `restarts` says that the reply was made without the saved data of the replies before it.

use super::WireRequest;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::FileRef;
use convoke_core::config::provider::PastReasoning;
use convoke_core::data::value;
use convoke_core::prompt::{Message, Prompt, Reply, ToolResult};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use std::cell::LazyCell;

/// The key under which the wires other than Chat Completions save a reply's parts.
pub(super) const PARTS: &str = "parts";

/// The data that a provider wants sent back with one of its replies, such as signed reasoning.
pub(super) type SavedData = Map<String, Value>;

/// One message of the conversation, ready for a wire to encode.
pub(super) enum Turn<'a> {
    User(&'a str),
    /// The list is never empty.
    Images(Vec<Image<'a>>),
    Assistant {
        reply: &'a Reply,
        saved: Option<&'a Map<String, Value>>,
    },
    Results(&'a [ToolResult]),
}

/// An image, encoded for a request.
pub(super) struct Image<'a> {
    pub(super) name: &'a str,
    pub(super) media_type: &'a str,
    pub(super) base64: String,
}

impl Image<'_> {
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

pub(super) fn parts(saved: &Map<String, Value>) -> &[Value] {
    saved.get(PARTS).map(super::items).unwrap_or_default()
}

/// Returns what a reply of store format 1 has instead of parts: entries with a `signature`, `reasoning`
/// or `block`.
pub(super) fn format_1_thoughts(saved: Option<&SavedData>) -> &[Value] {
    saved.and_then(|saved| saved.get("thoughts")).map(super::items).unwrap_or_default()
}

/// Providers refuse an empty message, so a reply with neither text nor calls is left out.
pub(super) fn turns<'a>(request: &WireRequest<'a>) -> Vec<Turn<'a>> {
    let prompt = request.prompt;
    // Most replies have no saved data, and then the model's address need not be parsed.
    let issuer = LazyCell::new(|| Issuer::of(request));
    let saved_in = |reply: &'a Reply| reply.opaque.as_ref()?.as_object().filter(|saved| issuer.issued(saved));
    let first_valid = first_message_with_valid_parts(request, saved_in);
    let turn = |(position, message): (usize, &'a Message)| match message {
        Message::User(text) if text.trim().is_empty() => Some(Turn::User("(empty)")),
        Message::User(text) => Some(Turn::User(text)),
        Message::Results(results) => Some(Turn::Results(results)),
        Message::Images(files) if request.model.takes_images => {
            let images: Vec<_> = files.iter().filter_map(|file| image(file, prompt)).collect();
            (!images.is_empty()).then_some(Turn::Images(images))
        }
        Message::Images(_) => None,
        Message::Assistant(reply) if reply.text.trim().is_empty() && reply.calls.is_empty() => None,
        Message::Assistant(reply) if position < first_valid => Some(Turn::Assistant { reply, saved: None }),
        Message::Assistant(reply) => Some(Turn::Assistant { reply, saved: saved_in(reply) }),
    };
    prompt.messages.iter().enumerate().filter_map(turn).collect()
}

fn image<'a>(file: &'a FileRef, prompt: &Prompt) -> Option<Image<'a>> {
    let base64 = BASE64_STANDARD.encode(prompt.blobs.get(&file.file)?);
    Some(Image { name: &file.name, media_type: &file.media_type, base64 })
}

/// Returns the `opaque` value for a reply: the provider's data, marked with the model that may be sent
/// it.
pub(super) fn save(
    request: &WireRequest,
    mut saved: Map<String, Value>,
    is_bound_to_prompt: bool,
) -> Option<Value> {
    if !request.format.sends_saved_parts {
        saved.insert("restarts".into(), true.into());
    }
    if saved.is_empty() {
        return None;
    }
    let issuer = Issuer::of(request);
    saved.insert("issuer".into(), issuer.model.into());
    saved.insert("host".into(), issuer.host.into());
    if is_bound_to_prompt {
        let mut hash = PromptHash::new(request.prompt);
        request.prompt.messages.iter().for_each(|message| hash.add(message));
        saved.insert("prompt".into(), hash.current().into());
    }
    // The journal could not read back a value that is nested more deeply.
    value::check_depth(saved.into()).ok()
}

/// The position from which replies' saved parts may be sent. Each part also depends on those before it, so
/// parts are only ever left out from the front.
fn first_message_with_valid_parts<'a>(
    request: &WireRequest<'a>,
    saved_in: impl Fn(&'a Reply) -> Option<&'a SavedData>,
) -> usize {
    let messages = &request.prompt.messages;
    if !request.format.sends_saved_parts {
        return messages.len();
    }
    let saved_in_message = |message: &'a Message| match message {
        Message::Assistant(reply) => saved_in(reply),
        _ => None,
    };
    let is_bound = request.format.quirks.past_reasoning != PastReasoning::Required
        && messages.iter().filter_map(saved_in_message).any(|saved| saved.contains_key("prompt"));
    let mut hash = is_bound.then(|| PromptHash::new(request.prompt));
    let mut first = 0;
    for (position, message) in messages.iter().enumerate() {
        if let Some(saved) = saved_in_message(message) {
            if saved.contains_key("restarts") {
                first = position;
            }
            if let (Some(hash), Some(answered)) = (&hash, saved.get("prompt"))
                && *answered != hash.current()
            {
                first = position + 1;
            }
        }
        if let Some(hash) = &mut hash {
            hash.add(message);
        }
    }
    first
}

/// The model and host that produced some saved data. No other model is sent that data.
struct Issuer {
    model: String,
    host: String,
}

impl Issuer {
    fn of(request: &WireRequest) -> Issuer {
        let url = reqwest::Url::parse(&request.model.base_url).ok();
        Issuer {
            model: format!("{} {}", request.format.wire.name(), request.model.model),
            host: url.as_ref().and_then(reqwest::Url::host_str).unwrap_or_default().to_owned(),
        }
    }

    fn issued(&self, saved: &SavedData) -> bool {
        saved.get("issuer").is_some_and(|issuer| *issuer == self.model)
            && saved.get("host").is_none_or(|host| *host == self.host)
    }
}

/// A hash of a prompt's system message, its tools, and the messages that have been added so far.
struct PromptHash {
    hasher: Sha256,
}

impl PromptHash {
    fn new(prompt: &Prompt) -> PromptHash {
        let mut hash = PromptHash { hasher: Sha256::new() };
        hash.add_json(&(&prompt.system, &prompt.tools));
        hash
    }

    fn add(&mut self, message: &Message) {
        match message {
            Message::Assistant(reply) => self.add_json(&(&reply.text, &reply.calls)),
            other => self.add_json(other),
        }
    }

    fn add_json(&mut self, value: &impl serde::Serialize) {
        self.hasher.update(serde_json::to_vec(value).expect("a prompt has only string keys"));
    }

    fn current(&self) -> String {
        BASE64_STANDARD.encode(&self.hasher.clone().finalize()[..12])
    }
}
