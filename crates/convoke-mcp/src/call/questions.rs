//! Converts MCP elicitations to questions for a person, and the answers back to elicitation results.

use crate::outcome::ToolOutcome;
use convoke_core::data::schema::Schema;
use convoke_core::data::value;
use convoke_core::journal::pause::{Answer, Pause, PauseKind, Question, Resume};
use indexmap::IndexMap;
use serde_json::{Value, json};

/// A server that asks more than this at once cannot mean them for a person.
const MAX_QUESTIONS: usize = 32;

/// Pauses a call with the server's questions. `requests` maps a key to each request's `method` and `params`, and is
/// null if there are none. A request that a person cannot answer makes the outcome a server fault.
pub(super) fn pause(requests: &Value, held: PauseKind, state: Value) -> ToolOutcome {
    let mut questions = IndexMap::new();
    for (key, request) in requests.as_object().into_iter().flatten() {
        if request["method"] != "elicitation/create" {
            return ToolOutcome::ServerFault(format!(
                "the server asks for {}, which Convoke does not offer",
                request["method"]
            ));
        }
        let params = &request["params"];
        let form = match params.get("requestedSchema").cloned().map(value::check_depth).transpose() {
            Ok(form) => form.map(Schema::new),
            Err(error) => return ToolOutcome::ServerFault(error.to_string()),
        };
        let mut message = value::to_text(&params["message"]).into_owned();
        if let Some(url) = params["url"].as_str() {
            message += &format!("\nOpen {url} yourself, and approve once you are done there.");
        }
        questions.insert(key.clone(), Question { message, form });
    }
    if questions.len() > MAX_QUESTIONS {
        return ToolOutcome::ServerFault(format!(
            "the server asks more than {MAX_QUESTIONS} questions at once"
        ));
    }
    ToolOutcome::Paused(Pause { held, questions, state })
}

/// The elicitation result for one answer.
pub(super) fn response(answer: &Answer) -> Value {
    match answer {
        Answer::Accepted(Some(content)) => json!({"action": "accept", "content": content}),
        Answer::Accepted(None) => json!({"action": "accept"}),
        Answer::Declined => json!({"action": "decline"}),
        Answer::Expired => json!({"action": "cancel"}),
    }
}

/// The elicitation results for all the answers, under the keys of their questions.
pub(super) fn responses(resume: &Resume) -> Value {
    resume.answers.iter().map(|(key, answer)| (key.clone(), response(answer))).collect()
}
