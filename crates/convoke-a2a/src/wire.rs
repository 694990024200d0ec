//! The objects of A2A 1.0. Deserializing one validates its required fields, enums and one-ofs.
//!
//! A ProtoJSON reader must also accept `snake_case` names, which is why fields have aliases.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// One piece of a message or an artifact: text, a file or JSON data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    #[serde(flatten, deserialize_with = "deserialize_content")]
    pub content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
    #[serde(default, alias = "media_type", skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
}

/// What a part holds. A file comes either as `Raw` bytes or as a `Url`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Text(String),
    Raw(#[serde(serialize_with = "serialize_base64")] Vec<u8>),
    Url(String),
    Data(Value),
}

/// Who sent a message. The client is the `User`, even if it is an agent itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[serde(rename = "ROLE_USER")]
    User,
    #[serde(rename = "ROLE_AGENT")]
    Agent,
}

/// One turn of the conversation between a client and an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    #[serde(alias = "message_id")]
    pub message_id: String,
    #[serde(
        default,
        alias = "context_id",
        deserialize_with = "non_empty",
        skip_serializing_if = "Option::is_none"
    )]
    pub context_id: Option<String>,
    #[serde(
        default,
        alias = "task_id",
        deserialize_with = "non_empty",
        skip_serializing_if = "Option::is_none"
    )]
    pub task_id: Option<String>,
    pub role: Role,
    #[serde(default)]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
}

/// The stage that a task has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskState {
    #[default]
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
}

/// A task's state, with the agent's message about it, such as a question or the reason for a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: TaskState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<String>,
}

/// An output of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    #[serde(alias = "artifact_id")]
    pub artifact_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub parts: Vec<Part>,
}

/// A unit of work that an agent does for a client. A Convoke server presents each run as one task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: String,
    #[serde(default, alias = "context_id")]
    pub context_id: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Vec<Artifact>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<Message>>,
}

/// The reply to a sent message, or one event of a stream. A2A calls it `StreamResponse`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Update {
    Task(Task),
    Message(Message),
    StatusUpdate {
        task_id: String,
        #[serde(default)]
        context_id: String,
        status: Status,
    },
    ArtifactUpdate {
        task_id: String,
        #[serde(default)]
        context_id: String,
        artifact: Artifact,
        #[serde(default)]
        last_chunk: bool,
    },
}

/// The parameters of the `SendMessage` method.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SendMessageRequest {
    pub message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<Configuration>,
}

/// How the sender of a message wants to get the result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    #[serde(alias = "return_immediately")]
    pub return_immediately: bool,
    #[serde(alias = "history_length", skip_serializing_if = "Option::is_none")]
    pub history_length: Option<u32>,
    #[serde(alias = "task_push_notification_config", skip_serializing_if = "Option::is_none")]
    pub task_push_notification_config: Option<Hook>,
}

/// A webhook that receives a task's updates. A2A calls it `TaskPushNotificationConfig`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    #[serde(default)]
    pub id: String,
    #[serde(default, alias = "task_id")]
    pub task_id: String,
    pub url: String,
    #[serde(default, deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
}

/// The `Authorization` header to send to a webhook.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authentication {
    pub scheme: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
}

impl From<Content> for Part {
    fn from(content: Content) -> Part {
        Part { content, filename: None, media_type: None }
    }
}

/// A string becomes a text part, and any other value becomes a data part.
impl From<Value> for Part {
    fn from(value: Value) -> Part {
        match value {
            Value::String(text) => Content::Text(text).into(),
            data => Content::Data(data).into(),
        }
    }
}

impl Message {
    pub fn new(message_id: String, role: Role, parts: Vec<Part>) -> Message {
        Message { message_id, context_id: None, task_id: None, role, parts, metadata: None }
    }

    /// The text parts, joined by line breaks.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| {
            if let Content::Text(text) = &part.content { Some(text.as_str()) } else { None }
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The values of the data parts.
    pub fn data(&self) -> impl Iterator<Item = &Value> {
        self.parts
            .iter()
            .filter_map(|part| if let Content::Data(data) = &part.content { Some(data) } else { None })
    }
}

impl TaskState {
    pub fn is_final(self) -> bool {
        matches!(self, TaskState::Completed | TaskState::Failed | TaskState::Canceled | TaskState::Rejected)
    }

    pub fn is_asking(self) -> bool {
        matches!(self, TaskState::InputRequired | TaskState::AuthRequired)
    }

    /// Whether the task has ended or is waiting for the client, so that polling it is of no use.
    pub fn is_settled(self) -> bool {
        self.is_final() || self.is_asking()
    }
}

fn serialize_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

/// Protobuf does not distinguish an empty string from an absent one.
fn non_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()))
}

fn deserialize_content<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Content, D::Error> {
    // ProtoJSON allows either alphabet, with or without padding.
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let mut fields = Map::deserialize(deserializer)?;
    let mut present =
        ["text", "raw", "url", "data"].into_iter().filter_map(|key| Some((key, fields.remove(key)?)));
    match (present.next(), present.next()) {
        (Some(("text", Value::String(text))), None) => Ok(Content::Text(text)),
        (Some(("url", Value::String(url))), None) => Ok(Content::Url(url)),
        (Some(("data", data)), None) => Ok(Content::Data(restore_integers(data))),
        (Some(("raw", Value::String(raw))), None) => LENIENT
            .decode(raw.replace('-', "+").replace('_', "/"))
            .map(Content::Raw)
            .map_err(|_| D::Error::custom("a part's bytes are not base64")),
        _ => Err(D::Error::custom(
            "a part has exactly one of `text`, `raw` and `url`, each a string, or `data`",
        )),
    }
}

/// Protobuf's JSON values have only doubles, so 42 arrives as 42.0. This turns it back into 42.
fn restore_integers(value: Value) -> Value {
    const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;
    match value {
        Value::Array(items) => items.into_iter().map(restore_integers).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (key, restore_integers(field))).collect()
        }
        value => {
            match value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER) {
                Some(number) => (number as i64).into(),
                None => value,
            }
        }
    }
}
