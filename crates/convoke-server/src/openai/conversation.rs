//! Reads a request's `messages` as instructions, a history and the new message.

use super::files::{FileLoader, FilePart};
use super::marker::{ConversationHash, remove_markers};
use super::request::{ChatRequest, ChatRole, ResponseFormat};
use crate::error::{ApiError, Result};
use convoke_core::ImportedTurn;
use convoke_core::data::text::clip;
use convoke_core::data::value;
use convoke_runtime::RunRequest;
use convoke_toolbox::UrlPolicy;
use serde_json::{Value, json};

/// Stands in for the request that an app's greeting lacks, since providers refuse an empty message.
const BEFORE_GREETING: &str = "(The conversation begins.)";
const JSON_INSTRUCTION: &str = "Give your final answer as one JSON object, with no other text.";

/// What a client has sent.
pub(super) struct Conversation {
    pub(super) model: String,
    /// Equal for two requests only if they ask the same of the same model. It covers the markers too.
    pub(super) fingerprint: String,
    /// The start of the fingerprint of every request that this one may be a regeneration or an edit of.
    pub(super) replaces: String,
    /// The start of the fingerprint of every later request of the conversation. A first message has none.
    pub(super) opening: Option<String>,
    instructions: Option<String>,
    /// The user's and the assistant's messages. The last is the user's.
    messages: Vec<Message>,
}

struct Message {
    role: ChatRole,
    /// Without markers.
    text: String,
    /// The token of the last marker in the text.
    token: Option<String>,
    files: Vec<FilePart>,
}

/// The latest marker in a conversation. It has not been verified.
pub(super) struct FoundToken<'a> {
    pub(super) token: &'a str,
    pub(super) is_in_last_reply: bool,
}

impl Conversation {
    pub(super) fn read(request: &ChatRequest) -> Result<Conversation> {
        let mut instructions = Vec::new();
        let mut messages = Vec::new();
        let mut file_names = Vec::new();
        for (index, sent) in request.messages.iter().enumerate() {
            let message = Message::read(sent.role, &sent.content, &mut file_names).map_err(|error| {
                ApiError { message: format!("`messages[{index}]`: {}", error.message), ..error }
            })?;
            match message.role {
                ChatRole::User | ChatRole::Assistant => messages.push(message),
                _ if message.text.is_empty() => {}
                _ => instructions.push(message.text),
            }
        }
        // Some apps end with an empty assistant message, as the place for the reply.
        messages.pop_if(|last| last.role == ChatRole::Assistant && last.text.is_empty());
        if messages.last().is_none_or(|last| last.role != ChatRole::User) {
            return Err(ApiError::usage("`messages` must end with a message from the user"));
        }
        instructions.extend(request.response_format.as_ref().and_then(format_instruction));
        let history = &messages[..messages.len() - 1];
        let last_sent = request.messages.iter().rfind(|sent| sent.role == ChatRole::User);
        let of_history = short_hash(json!([request.model, hash_of(history)]));
        let of_last = short_hash(json!(last_sent.map(|sent| &sent.content)));
        let of_all = value::fingerprint(json!([request.model, request.messages, request.response_format]));
        let first_request = history.iter().position(|message| message.role == ChatRole::User);
        let opening = first_request.map(|first| {
            short_hash(json!([request.model, hash_of(&history[..history.len().min(first + 2)])]))
        });
        let start = opening.clone().unwrap_or_default() + &of_history;
        Ok(Conversation {
            model: request.model.clone(),
            fingerprint: format!("{start}{of_last}{of_all}"),
            // Every conversation starts from the same history, so a first message must be the same one too.
            replaces: if opening.is_none() { start + &of_last } else { start },
            opening,
            instructions: if instructions.is_empty() { None } else { Some(instructions.join("\n\n")) },
            messages,
        })
    }

    /// How many messages there are up to and including the last reply.
    fn answered_count(&self) -> usize {
        self.messages
            .iter()
            .rposition(|message| message.role == ChatRole::Assistant)
            .map_or(0, |last| last + 1)
    }

    pub(super) fn hash(&self) -> ConversationHash {
        hash_of(&self.messages)
    }

    /// The hash that the last reply's marker holds, unless something has been edited.
    pub(super) fn hash_at_last_reply(&self) -> ConversationHash {
        hash_of(&self.messages[..self.answered_count()])
    }

    pub(super) fn latest_token(&self) -> Option<FoundToken<'_>> {
        let replies = self.messages.iter().rev().filter(|message| message.role == ChatRole::Assistant);
        replies.enumerate().find_map(|(age, reply)| {
            Some(FoundToken { token: reply.token.as_deref()?, is_in_last_reply: age == 0 })
        })
    }

    /// The text of each reply, the last one first.
    pub(super) fn replies(&self) -> impl Iterator<Item = &str> {
        let replies = self.messages.iter().rev().filter(|message| message.role == ChatRole::Assistant);
        replies.map(|reply| reply.text.as_str())
    }

    /// A request with what the user has written since the last reply. The thread already has the rest.
    pub(super) async fn request_to_continue(&self, url_policy: &UrlPolicy) -> Result<RunRequest> {
        self.request(&[], &self.messages[self.answered_count()..], url_policy).await
    }

    /// A request with the last message, and all the others as its history.
    pub(super) async fn request_for_new_thread(&self, url_policy: &UrlPolicy) -> Result<RunRequest> {
        let (history, new) = self.messages.split_at(self.messages.len() - 1);
        self.request(history, new, url_policy).await
    }

    async fn request(
        &self,
        history: &[Message],
        new: &[Message],
        url_policy: &UrlPolicy,
    ) -> Result<RunRequest> {
        let mut loader = FileLoader::new(url_policy);
        let mut attachments = Vec::new();
        let mut texts = Vec::new();
        for message in new {
            texts.push(message.text.as_str());
            for file in &message.files {
                attachments.push(loader.load(file).await?);
            }
        }
        let mut input = texts.join("\n\n").trim().to_owned();
        if input.is_empty() {
            input = attachments.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", ");
        }

        let mut earlier = Vec::new();
        for message in history {
            let mut text = message.text.clone();
            for file in &message.files {
                // A link in an old message may have expired, and that must not end the conversation.
                match loader.load(file).await {
                    Ok(upload) => {
                        text.push_str(&format!("\n[Attached: {}]", upload.name));
                        attachments.push(upload);
                    }
                    Err(error) => text.push_str(&format!("\n[Not attached: {}]", error.message)),
                }
            }
            add_to_history(&mut earlier, message.role, text.trim());
        }
        Ok(RunRequest {
            to: Some(self.model.clone()),
            input: input.into(),
            instructions: self.instructions.clone(),
            attachments,
            earlier,
            ..RunRequest::default()
        })
    }
}

impl Message {
    /// `file_names` are those that earlier messages have taken. This message's are added.
    fn read(role: ChatRole, content: &Value, file_names: &mut Vec<String>) -> Result<Message> {
        let mut texts = Vec::new();
        let mut files = Vec::new();
        match content {
            Value::Null => {}
            Value::String(text) => texts.push(text.as_str()),
            Value::Array(parts) => {
                for part in parts {
                    match part["type"].as_str().unwrap_or_default() {
                        kind @ ("text" | "refusal") => texts.push(part[kind].as_str().ok_or_else(|| {
                            ApiError::usage(format!("a `{kind}` part needs a string named `{kind}`"))
                        })?),
                        "image_url" => files.push(FilePart::image(&part["image_url"], file_names)?),
                        "file" => files.push(FilePart::file(&part["file"], file_names)?),
                        other => {
                            let message = format!(
                                "parts of the type `{}` are not supported. Send `text`, `image_url` or `file`",
                                clip(other, 40)
                            );
                            return Err(ApiError::new(400, "unsupported", message));
                        }
                    }
                }
            }
            _ => return Err(ApiError::usage("`content` must be text or a list of parts")),
        }
        if !files.is_empty() && matches!(role, ChatRole::System | ChatRole::Developer) {
            return Err(ApiError::usage("a system message holds only text. Send files in a user's message"));
        }
        let (text, token) = remove_markers(&texts.join("\n"));
        Ok(Message { role, text: text.trim().into(), token, files })
    }
}

fn format_instruction(format: &ResponseFormat) -> Option<String> {
    match format {
        ResponseFormat::Text => None,
        ResponseFormat::JsonSchema { json_schema } if json_schema["schema"].is_object() => {
            Some(format!("{JSON_INSTRUCTION} It must fit this schema: {}", json_schema["schema"]))
        }
        ResponseFormat::JsonObject | ResponseFormat::JsonSchema { .. } => Some(JSON_INSTRUCTION.into()),
    }
}

fn short_hash(value: Value) -> String {
    value::fingerprint(value)[..16].into()
}

fn hash_of(messages: &[Message]) -> ConversationHash {
    messages
        .iter()
        .fold(ConversationHash::default(), |hash, message| hash.followed_by(message.role, &message.text))
}

/// A user's message that got no reply keeps a null answer.
fn add_to_history(history: &mut Vec<ImportedTurn>, role: ChatRole, text: &str) {
    if text.is_empty() {
        return;
    }
    if role == ChatRole::User {
        history.push(ImportedTurn { request: text.into(), answer: Value::Null });
        return;
    }
    match history.last_mut() {
        Some(ImportedTurn { answer: Value::String(answer), .. }) => answer.push_str(&format!("\n\n{text}")),
        Some(unanswered) => unanswered.answer = text.into(),
        None => history.push(ImportedTurn { request: BEFORE_GREETING.into(), answer: text.into() }),
    }
}
