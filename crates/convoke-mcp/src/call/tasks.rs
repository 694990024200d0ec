//! Long-running calls, which a server keeps as tasks. The task's id is journalled before it is polled, so
//! another process can take it up.

use super::{Held, questions};
use crate::connection::Connection;
use crate::{Call, Outcome, results};
use convoke_core::pause::{self, Resume};
use rmcp::ServiceError;
use rmcp::model::{GetTaskParams, TaskPayload, UpdateTaskParams};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// How many polls in a row may fail before the task counts as lost.
const MISSES: u32 = 5;

pub(super) fn begun(connection: &Arc<Connection>, call: &Call, id: String, held: &Held) -> Outcome {
    held.keep_task(call.party, &id, connection);
    questions::pause(&Value::Null, pause::Held::Task, id.into())
}

pub(super) async fn follow(
    connection: &Arc<Connection>,
    call: &Call<'_>,
    resume: &Resume,
    held: &Held,
) -> Result<Outcome, ServiceError> {
    let (peer, id, timeout) =
        (&connection.peer, resume.state.as_str().unwrap_or_default(), connection.timeout.into());
    held.keep_task(call.party, id, connection);
    let mut unsent = (!resume.answers.is_empty()).then(|| {
        resume.answers.iter().map(|(key, answer)| (key.clone(), questions::response(answer))).collect()
    });
    let (mut misses, mut said) = (0, None);
    let outcome = loop {
        let poll = async {
            if let Some(responses) = unsent.clone() {
                // A refusal may only mean that they were given before a restart. The task's status tells.
                if let Err(error @ (ServiceError::TransportSend(_) | ServiceError::TransportClosed)) =
                    peer.update_task(UpdateTaskParams::new(id, responses)).await
                {
                    return Err(error);
                }
                unsent = None;
            }
            peer.get_task(GetTaskParams::new(id)).await
        };
        let task =
            match tokio::time::timeout(timeout, poll).await.unwrap_or(Err(ServiceError::Timeout { timeout }))
            {
                Ok(polled) => polled.task,
                Err(ServiceError::McpError(error)) => {
                    break Outcome::Lost(format!("the server no longer knows its task: {}", error.message));
                }
                Err(error) if misses == MISSES || !connection.is_alive() => return Err(error),
                Err(_) => {
                    misses += 1;
                    tokio::time::sleep(Duration::from_millis(250 << misses)).await;
                    continue;
                }
            };
        misses = 0;
        match task.payload {
            TaskPayload::Completed { result } => {
                break results::outcome(result.into(), &call.tool.name);
            }
            TaskPayload::Failed { error } => {
                break Outcome::Fault(
                    error.get("message").and_then(Value::as_str).unwrap_or("its task failed").into(),
                );
            }
            TaskPayload::Cancelled => break Outcome::Fault("the server canceled its task".into()),
            TaskPayload::InputRequired { mut input_requests } => {
                // A server may go on listing a question for a moment after its answer.
                input_requests.retain(|key, _| !resume.answers.contains_key(key));
                if !input_requests.is_empty() {
                    return Ok(questions::pause(&json!(input_requests), pause::Held::Task, id.into()));
                }
            }
            _ => {}
        }
        if said != task.task.status_message {
            said = task.task.status_message;
            said.iter().for_each(|message| (call.on_progress)(message.clone()));
        }
        tokio::time::sleep(Duration::from_millis(
            task.task.poll_interval_ms.unwrap_or(1_000).clamp(20, 60_000),
        ))
        .await;
    };
    held.forget_task(call.party, id);
    Ok(outcome)
}
