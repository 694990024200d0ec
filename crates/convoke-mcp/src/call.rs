//! One call on one connection, until it ends or pauses.

mod held;
mod questions;
mod tasks;

pub(crate) use held::Held;

use crate::catalog::{self, GET_PROMPT, READ_RESOURCE};
use crate::connection::Connection;
use crate::failure::Failure;
use crate::handler::{BACKLOG, Heard, InFlight};
use crate::{Call, Outcome, lock, results};
use convoke_core::pause::{self, Resume};
use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::ServiceError;
use rmcp::model::{CancelledNotificationParam, ClientRequest, ErrorCode, ServerResult};
use rmcp::service::PeerRequestOptions;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::sync::mpsc;

pub(crate) enum Attempt {
    Done(Outcome),
    /// `why` follows "the server `x`".
    Unsent {
        why: String,
        may_mend: bool,
    },
}

/// A request that is out. Dropping it tells the server to cancel.
pub(crate) struct Open {
    connection: Arc<Connection>,
    call: Arc<InFlight>,
    is_answered: bool,
    reply: BoxFuture<'static, Result<ServerResult, ServiceError>>,
    heard: mpsc::Receiver<Heard>,
}

impl Drop for Open {
    fn drop(&mut self) {
        if let (false, Ok(executor)) = (self.is_answered, tokio::runtime::Handle::try_current()) {
            self.connection.handler().calls().note_canceled(&self.call);
            let (peer, id) = (self.connection.peer.clone(), self.call.id.clone());
            executor.spawn(async move {
                peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await
            });
        }
    }
}

/// The outcome of a call that could not be sent. One that was paused may have done part of its work.
pub(crate) fn unsent(call: &Call, why: String) -> Outcome {
    if call.resume.is_some_and(|resume| resume.held != pause::Held::Nowhere) {
        Outcome::Lost(why)
    } else {
        Outcome::Error(why)
    }
}

pub(crate) async fn perform(connection: &Arc<Connection>, call: &Call<'_>, held: &Held) -> Attempt {
    let performed = match call.resume {
        // A task has no time-out as a whole. Each poll has one, and the run has its limit on time.
        Some(resume @ Resume { held: pause::Held::Task, .. }) => {
            Ok(tasks::follow(connection, call, resume, held).await)
        }
        _ => {
            let _turn = connection.handler().calls().take_turn().await;
            tokio::time::timeout(connection.timeout.into(), rounds(connection, call, held)).await
        }
    };
    if performed.is_err() {
        connection.retire_if_stuck().await;
    }
    Attempt::Done(match performed {
        Ok(Ok(outcome)) => outcome,
        Err(_) | Ok(Err(ServiceError::Timeout { .. })) => {
            Outcome::Lost(format!("no reply came within {}, the server's `timeout`", connection.timeout))
        }
        Ok(Err(ServiceError::McpError(error))) => {
            let proofs = [
                ErrorCode::PARSE_ERROR,
                ErrorCode::INVALID_REQUEST,
                ErrorCode::METHOD_NOT_FOUND,
                ErrorCode::INVALID_PARAMS,
                ErrorCode::HEADER_MISMATCH,
            ];
            match error.message.into_owned() {
                // The specification asks for a 404 here. Servers built on the TypeScript examples send this.
                why if why == "Bad Request: No valid session ID provided"
                    && error.code.0 == -32000
                    && connection.via.starts_with("Streamable") =>
                {
                    return Attempt::Unsent { why: format!("said: {why}"), may_mend: true };
                }
                why if proofs.contains(&error.code) => Outcome::Error(why),
                why => Outcome::Fault(why),
            }
        }
        Ok(Err(error)) => {
            let failure = Failure::of_request(&error);
            let why = connection.explain(&failure).await;
            if failure.is_refusal() {
                return Attempt::Unsent { why, may_mend: connection.may_mend(&failure) };
            }
            Outcome::Lost(format!("the server {why}"))
        }
    })
}

/// Sends the call, and again for as long as the server only wants its own state handed back.
async fn rounds(connection: &Arc<Connection>, call: &Call<'_>, held: &Held) -> Result<Outcome, ServiceError> {
    let (name, args) = (call.tool.name.as_str(), call.args);
    let is_added = lock(&connection.added_tools).contains(name);
    let (method, mut params) = match (name, is_added) {
        (READ_RESOURCE, true) if args["uri"].as_str().is_none_or(str::is_empty) => {
            return Ok(results::plain(catalog::resources(&connection.peer).await?));
        }
        (GET_PROMPT, true) if args["name"].as_str().is_none_or(str::is_empty) => {
            return Ok(results::plain(catalog::prompts(&connection.peer).await?));
        }
        (READ_RESOURCE, true) => ("resources/read", json!({"uri": args["uri"]})),
        (GET_PROMPT, true) => (
            "prompts/get",
            json!({"name": args["name"], "arguments": args.get("arguments").unwrap_or(&json!({}))}),
        ),
        _ => ("tools/call", json!({"name": name, "arguments": args})),
    };
    if let Some(bounds) = call.bounds {
        params["_meta"] = json!({crate::toolbox::BOUNDS: bounds});
    }
    if let Some((hops, traceparent)) = call.origin {
        params["_meta"][crate::HOPS] = hops.into();
        params["_meta"]["traceparent"] = traceparent.into();
    }
    let mut open = match call.resume {
        Some(resume @ Resume { held: pause::Held::Connection, .. }) => match held.take_request(resume) {
            Some(open) => {
                open.call.is_paused.store(false, Ordering::SeqCst);
                open
            }
            None => return Ok(Outcome::Gone),
        },
        Some(resume) => {
            send(connection, call, method, &params, &resume.state, questions::responses(resume)).await?
        }
        None => send(connection, call, method, &params, &Value::Null, Value::Null).await?,
    };
    let mut lost_question = false;
    loop {
        let result = tokio::select! {
            biased;
            result = &mut open.reply => {
                open.is_answered = true;
                result?
            }
            Some(heard) = open.heard.recv() => match heard {
                Heard::Progress(text) => {
                    (call.on_progress)(text);
                    continue;
                }
                Heard::UnmatchedQuestion => {
                    lost_question = true;
                    continue;
                }
                Heard::Question(params, reply) => {
                    return Ok(held.keep_request(call.party, open, &params, reply));
                }
            },
        };
        match result {
            ServerResult::CreateTaskResult(created) => {
                return Ok(tasks::begun(connection, call, created.task.task_id, held));
            }
            ServerResult::InputRequiredResult(wanted) => {
                match wanted.input_requests.filter(|requests| !requests.is_empty()) {
                    Some(requests) => {
                        return Ok(questions::pause(
                            &json!(requests),
                            pause::Held::Nowhere,
                            wanted.request_state.into(),
                        ));
                    }
                    None => {
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        open = send(
                            connection,
                            call,
                            method,
                            &params,
                            &wanted.request_state.into(),
                            Value::Null,
                        )
                        .await?;
                    }
                }
            }
            done => {
                let mut unread = std::iter::from_fn(|| open.heard.try_recv().ok());
                lost_question |= unread.any(|heard| matches!(heard, Heard::UnmatchedQuestion));
                let outcome = results::outcome(json!(done), name);
                return Ok(if lost_question { without_question(outcome) } else { outcome });
            }
        }
    }
}

/// It is a fault, because the call may have gone ahead all the same.
fn without_question(outcome: Outcome) -> Outcome {
    let said = match outcome {
        Outcome::Value { value, .. } => convoke_core::value::to_text(&value).into_owned(),
        Outcome::Error(why) => why,
        other => return other,
    };
    Outcome::Fault(format!(
        "it asked a question without saying which of several runs' calls that was for, so the question was canceled. \
         It is now sent one call at a time. Its reply: {said}"
    ))
}

async fn send(
    connection: &Arc<Connection>,
    call: &Call<'_>,
    method: &str,
    params: &Value,
    state: &Value,
    responses: Value,
) -> Result<Open, ServiceError> {
    let mut request = json!({"method": method, "params": params});
    for (key, value) in [("requestState", state.clone()), ("inputResponses", responses)]
        .into_iter()
        .filter(|(_, value)| !value.is_null())
    {
        request["params"][key] = value;
    }
    let request: ClientRequest = serde_json::from_value(request)
        .map_err(|error| ServiceError::McpError(rmcp::ErrorData::invalid_params(error.to_string(), None)))?;
    let calls = connection.handler().calls();
    let _sending = calls.sending.read().await;
    let handle = connection.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
    let (sender, heard) = mpsc::channel(BACKLOG);
    let (id, token, run) = (handle.id.clone(), handle.progress_token.clone(), call.party.run.clone());
    let call = Arc::new(InFlight { id, token, run, sender, is_paused: false.into() });
    calls.add(call.clone());
    Ok(Open {
        connection: connection.clone(),
        call,
        is_answered: false,
        reply: handle.await_response().boxed(),
        heard,
    })
}
