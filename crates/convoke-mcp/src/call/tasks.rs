//! Long-running calls, which a server turns into MCP tasks for the client to poll. These are unrelated to the tasks
//! of a Convoke run.

use super::{PausedCalls, questions, results};
use crate::connection::Connection;
use crate::error::TransportError;
use crate::outcome::ToolOutcome;
use crate::request::ToolRequest;
use convoke_core::journal::pause::{PauseKind, Resume};
use rmcp::ServiceError;
use rmcp::model::{GetTaskParams, TaskPayload, UpdateTaskParams};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// How many polls in a row may fail before the task counts as lost.
const MAX_FAILED_POLLS: u32 = 5;

/// Pauses the call before its first poll. The task's id then reaches the journal, so that any process can resume it.
pub(super) fn pause_for_new_task(
    connection: &Arc<Connection>,
    request: &ToolRequest,
    id: String,
    paused: &PausedCalls,
) -> ToolOutcome {
    paused.track_task(request.owner, &id, connection);
    questions::pause(&Value::Null, PauseKind::Task, id.into())
}

/// Sends the task any answers, then polls it until it ends or has a new question.
pub(super) async fn poll(
    connection: &Arc<Connection>,
    request: &ToolRequest<'_>,
    resume: &Resume,
    paused: &PausedCalls,
) -> Result<ToolOutcome, ServiceError> {
    let peer = &connection.peer;
    let id = resume.state.as_str().unwrap_or_default();
    let timeout = Duration::from(connection.timeout);
    paused.track_task(request.owner, id, connection);
    let mut unsent_answers = if resume.answers.is_empty() {
        None
    } else {
        Some(resume.answers.iter().map(|(key, answer)| (key.clone(), questions::response(answer))).collect())
    };
    let mut failed_polls = 0;
    let mut last_status: Option<String> = None;
    let outcome = loop {
        let one_poll = async {
            if let Some(responses) = unsent_answers.clone() {
                // A refusal may only mean that the answers were already sent before a restart, so it is ignored. The
                // task's status will show whether they arrived.
                if let Err(error @ (ServiceError::TransportSend(_) | ServiceError::TransportClosed)) =
                    peer.update_task(UpdateTaskParams::new(id, responses)).await
                {
                    return Err(error);
                }
                unsent_answers = None;
            }
            peer.get_task(GetTaskParams::new(id)).await
        };
        let polled =
            tokio::time::timeout(timeout, one_poll).await.unwrap_or(Err(ServiceError::Timeout { timeout }));
        let task = match polled {
            Ok(polled) => polled.task,
            Err(error) if TransportError::from_request(&error).may_mean_unknown_session() => {
                return Err(error);
            }
            Err(ServiceError::McpError(error)) => {
                break ToolOutcome::Lost(format!("the server no longer knows its task: {}", error.message));
            }
            Err(error) if failed_polls == MAX_FAILED_POLLS || connection.is_closed() => return Err(error),
            Err(_) => {
                failed_polls += 1;
                tokio::time::sleep(Duration::from_millis(250 << failed_polls)).await;
                continue;
            }
        };
        failed_polls = 0;
        match task.payload {
            TaskPayload::Completed { result } => {
                break results::from_result(result.into(), &request.tool.name);
            }
            TaskPayload::Failed { error } => {
                break ToolOutcome::ServerFault(
                    error.get("message").and_then(Value::as_str).unwrap_or("its task failed").into(),
                );
            }
            TaskPayload::Cancelled => break ToolOutcome::ServerFault("the server canceled its task".into()),
            TaskPayload::InputRequired { mut input_requests } => {
                // A server may go on listing a question for a moment after its answer.
                input_requests.retain(|key, _| !resume.answers.contains_key(key));
                if !input_requests.is_empty() {
                    return Ok(questions::pause(&json!(input_requests), PauseKind::Task, id.into()));
                }
            }
            _ => {}
        }
        if last_status != task.task.status_message {
            last_status = task.task.status_message;
            if let Some(message) = &last_status {
                (request.on_progress)(message.clone());
            }
        }
        let interval_ms = task.task.poll_interval_ms.unwrap_or(1_000).clamp(20, 60_000);
        tokio::time::sleep(Duration::from_millis(interval_ms)).await;
    };
    paused.forget_task(request.owner, id);
    Ok(outcome)
}
