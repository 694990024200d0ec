//! A tool call that its server has not finished: it wants answers from a person, or is still at work.

use crate::data::error::message_error;
use crate::data::schema::Schema;
use crate::data::text::listed;
use crate::data::value;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Why a server paused a call, and what is needed to resume it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub held: PauseKind,
    /// The server's questions, by the key under which each answer is sent back.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub questions: IndexMap<String, Question>,
    /// What the client needs to resume the call.
    pub state: Value,
}

/// Where the server holds a paused call, which decides how it is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseKind {
    /// The server has returned. It is sent the call again, with the answers.
    Nowhere,
    /// The request is still open, and is lost with its connection.
    Connection,
    /// The server keeps a task, which can be polled from any process.
    Task,
}

/// A question that a server asks a person in the middle of a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub message: String,
    /// The form to fill in. Without one, the person only says that they have done what the message asks.
    pub form: Option<Schema>,
}

/// What became of a server's question.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted(Option<Value>),
    Declined,
    Expired,
}

/// What the client is given to resume a paused call.
#[derive(Clone, Debug)]
pub struct Resume {
    pub held: PauseKind,
    pub state: Value,
    pub answers: IndexMap<String, Answer>,
}

message_error! {
    /// A person's answer does not fit the form that a server asked them to fill in.
    pub struct FormError;
}

/// Converts a person's answer to the object that the form asks for. A form with one field also accepts that
/// field's value alone. Defaults fill in what is left out.
pub fn fill(form: &Schema, answer: Option<&Value>) -> Result<Value, FormError> {
    let fields = form.json()["properties"].as_object().cloned().unwrap_or_default();
    let mut filled = match answer {
        Some(answer) => answer_as_object(&fields, &value::to_text(answer))?,
        None => json!({}),
    };
    for (name, field) in &fields {
        if let Some(default) = field.get("default")
            && filled.get(name).is_none()
        {
            filled[name] = default.clone();
        }
    }
    form.check(&filled)
        .map_err(|error| FormError::new(format!("the answer does not fit the form: {error}")))?;
    Ok(filled)
}

fn answer_as_object(fields: &Map<String, Value>, text: &str) -> Result<Value, FormError> {
    let parsed = value::parse(text).ok();
    if let Some(whole @ Value::Object(_)) = parsed {
        return Ok(whole);
    }
    let (Some((name, field)), 1) = (fields.iter().next(), fields.len()) else {
        let message = format!("the answer must be a JSON object with the fields {}", listed(fields.keys()));
        return Err(FormError::new(message));
    };
    let answer: Value = match (field["type"].as_str(), text.trim().to_lowercase().as_str()) {
        (Some("boolean"), "yes" | "y" | "是") => true.into(),
        (Some("boolean"), "no" | "n" | "否") => false.into(),
        (Some("string"), _) => text.into(),
        _ => parsed.unwrap_or_else(|| text.into()),
    };
    Ok(json!({name: answer}))
}
