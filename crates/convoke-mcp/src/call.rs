//! Makes one tool call on one connection, until it ends or pauses.
//!
//! A call can pause in three ways. The server may return its questions and expect the call again with the answers. It
//! may ask while the request stays open (`paused.rs`). Or it may turn the call into a task to poll (`tasks.rs`).

mod paused;
mod questions;
mod results;
mod tasks;

pub(crate) use paused::PausedCalls;

use crate::catalog::{self, GET_PROMPT, READ_RESOURCE};
use crate::connection::Connection;
use crate::error::TransportError;
use crate::handler::{InterimMessage, MAX_UNREAD_MESSAGES, PendingRequest};
use crate::lock;
use crate::outcome::ToolOutcome;
use crate::request::{HOPS_META_KEY, ToolRequest};
use convoke_core::journal::pause::{PauseKind, Resume};
use convoke_toolbox::BOUNDS_META_KEY;
use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::model::{CancelledNotificationParam, ClientRequest, ErrorCode, ServerResult};
use rmcp::service::PeerRequestOptions;
use rmcp::{ErrorData, ServiceError};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::sync::mpsc;

const CALL_TOOL: &str = "tools/call";

/// The JSON-RPC errors which show that the server rejected the request without running the tool.
const REJECTION_CODES: [ErrorCode; 5] = [
    ErrorCode::PARSE_ERROR,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::METHOD_NOT_FOUND,
    ErrorCode::INVALID_PARAMS,
    ErrorCode::HEADER_MISMATCH,
];

/// The result of trying a call on one connection.
pub(crate) enum Attempt {
    Finished(ToolOutcome),
    /// The request did not reach the tool.
    Undelivered {
        /// It continues a sentence that begins "the server `x`".
        reason: String,
        retry_may_help: bool,
    },
}

/// A request that has been sent, as its sender sees it. Dropping it before the reply tells the server to cancel.
struct OpenRequest {
    connection: Arc<Connection>,
    pending: Arc<PendingRequest>,
    /// Its number among the connection's pending requests.
    number: u64,
    is_answered: bool,
    reply: BoxFuture<'static, Result<ServerResult, ServiceError>>,
    messages: mpsc::Receiver<InterimMessage>,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let pending_requests = self.connection.handler().pending();
        // A question that arrives meanwhile must find the request in one of the two lists.
        if !self.is_answered {
            pending_requests.record_canceled(&self.pending);
        }
        pending_requests.remove(self.number);
        if self.is_answered {
            return;
        }
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        let peer = self.connection.peer.clone();
        let id = self.pending.id.clone();
        executor.spawn(async move {
            // This fails if the connection has closed, which cancels the request too.
            peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await.ok();
        });
    }
}

/// The outcome of a call that did not reach its tool. If the server was still holding it from before a pause, it may
/// have done part of its work, so it counts as lost.
pub(crate) fn undelivered(request: &ToolRequest, reason: String) -> ToolOutcome {
    if request.resume.is_some_and(|resume| resume.held != PauseKind::Nowhere) {
        ToolOutcome::Lost(reason)
    } else {
        ToolOutcome::Error(reason)
    }
}

/// Makes or resumes the call, within the server's time-out.
pub(crate) async fn attempt(
    connection: &Arc<Connection>,
    request: &ToolRequest<'_>,
    paused: &PausedCalls,
) -> Attempt {
    let result = match request.resume {
        // A task has no time-out as a whole. Each poll has one, and the run has its own time limit.
        Some(resume @ Resume { held: PauseKind::Task, .. }) => {
            Ok(tasks::poll(connection, request, resume, paused).await)
        }
        _ => {
            let _serialized = connection.handler().pending().lock_if_serialized().await;
            tokio::time::timeout(connection.timeout.into(), send_and_wait(connection, request, paused)).await
        }
    };
    if result.is_err() {
        connection.retire_if_stuck().await;
    }
    match result {
        Ok(Ok(outcome)) => Attempt::Finished(outcome),
        Err(_) | Ok(Err(ServiceError::Timeout { .. })) => Attempt::Finished(ToolOutcome::Lost(format!(
            "no reply came within {}, the server's `timeout`",
            connection.timeout
        ))),
        Ok(Err(ServiceError::McpError(error))) => {
            connection.doubt_session();
            Attempt::Finished(classify_error_reply(error))
        }
        Ok(Err(error)) => {
            let error = TransportError::from_request(&error);
            let reason = connection.explain(&error, &request.owner.caller).await;
            if error.is_refusal() {
                return Attempt::Undelivered { reason, retry_may_help: connection.prepare_retry(&error) };
            }
            connection.doubt_session();
            Attempt::Finished(ToolOutcome::Lost(format!("the server {reason}")))
        }
    }
}

/// Decides from a JSON-RPC error whether the tool may have run.
fn classify_error_reply(error: ErrorData) -> ToolOutcome {
    let message = error.message.into_owned();
    if REJECTION_CODES.contains(&error.code) {
        ToolOutcome::Error(message)
    } else {
        ToolOutcome::ServerFault(message)
    }
}

/// Sends the request, or picks up one that is still open, and waits until it ends or pauses.
async fn send_and_wait(
    connection: &Arc<Connection>,
    request: &ToolRequest<'_>,
    paused: &PausedCalls,
) -> Result<ToolOutcome, ServiceError> {
    let name = request.tool.name.as_str();
    let args = request.args;
    let is_added_tool = lock(&connection.added_tools).contains(name);
    let (method, mut params) = match name {
        READ_RESOURCE if is_added_tool => {
            if args["uri"].as_str().is_none_or(str::is_empty) {
                return Ok(results::from_value(catalog::list_resources(&connection.peer).await?));
            }
            ("resources/read", json!({"uri": args["uri"]}))
        }
        GET_PROMPT if is_added_tool => {
            if args["name"].as_str().is_none_or(str::is_empty) {
                return Ok(results::from_value(catalog::list_prompts(&connection.peer).await?));
            }
            let arguments = args.get("arguments").cloned().unwrap_or_else(|| json!({}));
            ("prompts/get", json!({"name": args["name"], "arguments": arguments}))
        }
        _ => (CALL_TOOL, json!({"name": name, "arguments": args})),
    };
    add_meta(&mut params, request);

    let mut open = match request.resume {
        Some(resume @ Resume { held: PauseKind::Connection, .. }) => {
            let Some(open) = paused.resume_request(resume) else { return Ok(ToolOutcome::ConnectionGone) };
            open.pending.is_paused.store(false, Ordering::SeqCst);
            open
        }
        Some(resume) => {
            send(connection, request, method, &params, resume.state.clone(), questions::responses(resume))
                .await?
        }
        None => send(connection, request, method, &params, Value::Null, Value::Null).await?,
    };
    let mut had_unmatched_question = false;
    loop {
        let result = tokio::select! {
            biased;
            result = &mut open.reply => {
                open.is_answered = true;
                result?
            }
            Some(message) = open.messages.recv() => match message {
                InterimMessage::Progress(text) => {
                    (request.on_progress)(text);
                    continue;
                }
                InterimMessage::UnmatchedQuestion => {
                    had_unmatched_question = true;
                    continue;
                }
                InterimMessage::Question(question, reply) => {
                    return Ok(paused.pause_request(request.owner, open, &question, reply));
                }
            },
        };
        match result {
            ServerResult::CreateTaskResult(created) => {
                return Ok(tasks::pause_for_new_task(connection, request, created.task.task_id, paused));
            }
            ServerResult::InputRequiredResult(required) => {
                let state = Value::from(required.request_state);
                if let Some(inputs) = required.input_requests
                    && !inputs.is_empty()
                {
                    return Ok(questions::pause(&json!(inputs), PauseKind::Nowhere, state));
                }
                // The server has no question, and only wants the request again with its own state.
                tokio::time::sleep(Duration::from_millis(100)).await;
                open = send(connection, request, method, &params, state, Value::Null).await?;
            }
            finished => {
                let mut unread = std::iter::from_fn(|| open.messages.try_recv().ok());
                had_unmatched_question |=
                    unread.any(|message| matches!(message, InterimMessage::UnmatchedQuestion));
                let outcome = results::from_result(json!(finished), name);
                return Ok(if had_unmatched_question { report_unmatched_question(outcome) } else { outcome });
            }
        }
    }
}

fn add_meta(params: &mut Value, request: &ToolRequest) {
    if let Some(bounds) = request.bounds {
        params["_meta"] = json!({BOUNDS_META_KEY: bounds});
    }
    if let Some((hops, traceparent)) = request.origin {
        params["_meta"][HOPS_META_KEY] = hops.into();
        params["_meta"]["traceparent"] = traceparent.into();
    }
}

/// Reports a call whose question was canceled as a server fault, because the tool may have gone ahead regardless.
fn report_unmatched_question(outcome: ToolOutcome) -> ToolOutcome {
    let reply = match outcome {
        ToolOutcome::Value { value, .. } => convoke_core::data::value::to_text(&value).into_owned(),
        ToolOutcome::Error(message) => message,
        other => return other,
    };
    ToolOutcome::ServerFault(format!(
        "it asked a question without saying which of several runs' calls that was for, so the question was canceled. \
         It is now sent one call at a time. Its reply: {reply}"
    ))
}

/// Sends one JSON-RPC request. `state` and `responses` are null unless the server has asked for the request again.
async fn send(
    connection: &Arc<Connection>,
    request: &ToolRequest<'_>,
    method: &str,
    params: &Value,
    state: Value,
    responses: Value,
) -> Result<OpenRequest, ServiceError> {
    let mut message = json!({"method": method, "params": params});
    if !state.is_null() {
        message["params"]["requestState"] = state;
    }
    if !responses.is_null() {
        message["params"]["inputResponses"] = responses;
    }
    // Parsing a `ClientRequest` tries each of its variants in turn, which is too slow for the commonest one.
    let message = match method {
        CALL_TOOL => serde_json::from_value(message).map(ClientRequest::CallToolRequest),
        _ => serde_json::from_value(message),
    };
    let message = message
        .map_err(|error| ServiceError::McpError(ErrorData::invalid_params(error.to_string(), None)))?;
    let pending_requests = connection.handler().pending();
    let _sending = pending_requests.sending.read().await;
    let handle = connection.peer.send_cancellable_request(message, PeerRequestOptions::no_options()).await?;
    let (sender, messages) = mpsc::channel(MAX_UNREAD_MESSAGES);
    let pending = Arc::new(PendingRequest {
        id: handle.id.clone(),
        progress_token: handle.progress_token.clone(),
        run: request.owner.run.clone(),
        sender,
        is_paused: false.into(),
    });
    let number = pending_requests.add(pending.clone());
    Ok(OpenRequest {
        connection: connection.clone(),
        pending,
        number,
        is_answered: false,
        reply: handle.await_response().boxed(),
        messages,
    })
}
