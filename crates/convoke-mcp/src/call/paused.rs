//! Keeps the paused calls that still have state on a server, so that they can be resumed, or canceled if their Convoke
//! task ends first.

use super::{OpenRequest, questions};
use crate::connection::Connection;
use crate::lock;
use crate::outcome::ToolOutcome;
use crate::request::CallOwner;
use convoke_core::journal::pause::{PauseKind, Resume};
use rmcp::model::CancelTaskParams;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// The paused calls of this process, on all servers.
#[derive(Default)]
pub(crate) struct PausedCalls {
    /// Keyed by the random id that is stored as the pause's state.
    requests: Mutex<HashMap<String, PausedRequest>>,
    /// The connection of each MCP task, keyed by the task's owner and id.
    tasks: Mutex<HashMap<(CallOwner, String), Arc<Connection>>>,
    /// The requests to cancel MCP tasks that are still being sent.
    cancellations: Mutex<JoinSet<()>>,
}

/// An open request whose server is waiting for the answer to a question.
struct PausedRequest {
    owner: CallOwner,
    open: OpenRequest,
    answer_sender: oneshot::Sender<Value>,
}

impl PausedCalls {
    /// Keeps a request open while a person answers its question, and returns the pause to record.
    pub(super) fn pause_request(
        &self,
        owner: &CallOwner,
        open: OpenRequest,
        params: &Value,
        answer_sender: oneshot::Sender<Value>,
    ) -> ToolOutcome {
        // The id is random, so that another process cannot mistake it for one of its own.
        let id = format!("{:016x}", RandomState::new().hash_one(owner));
        lock(&self.requests).insert(id.clone(), PausedRequest { owner: owner.clone(), open, answer_sender });
        let requests = json!({"question": {"method": "elicitation/create", "params": params}});
        questions::pause(&requests, PauseKind::Connection, id.into())
    }

    /// Sends the server its answer, and returns the request to wait on, or `None` if this process does not have it.
    pub(super) fn resume_request(&self, resume: &Resume) -> Option<OpenRequest> {
        let PausedRequest { open, answer_sender, .. } =
            lock(&self.requests).remove(resume.state.as_str()?)?;
        let (_, answer) = resume.answers.first()?;
        // If the connection has closed, waiting on the request reports that.
        answer_sender.send(questions::response(answer)).ok();
        Some(open)
    }

    pub(super) fn track_task(&self, owner: &CallOwner, id: &str, connection: &Arc<Connection>) {
        lock(&self.tasks).insert((owner.clone(), id.into()), connection.clone());
    }

    pub(super) fn forget_task(&self, owner: &CallOwner, id: &str) {
        lock(&self.tasks).remove(&(owner.clone(), id.into()));
    }

    pub(crate) fn has_open_request(&self, is_owner: impl Fn(&CallOwner) -> bool) -> bool {
        lock(&self.requests).values().any(|request| is_owner(&request.owner))
    }

    /// Cancels the open requests and the MCP tasks of the matching owners, in the background.
    pub(crate) fn cancel_where(&self, is_owner: impl Fn(&CallOwner) -> bool) {
        // Dropping an open request cancels it.
        lock(&self.requests).retain(|_, request| !is_owner(&request.owner));
        let mut cancellations = lock(&self.cancellations);
        // Clears out the cancellations that have finished.
        while cancellations.try_join_next().is_some() {}
        for ((_, id), connection) in lock(&self.tasks).extract_if(|(owner, _), _| is_owner(owner)) {
            cancellations.spawn(cancel_task(connection, id));
        }
    }

    pub(crate) async fn wait_for_cancellations(&self) {
        let cancellations = std::mem::take(&mut *lock(&self.cancellations));
        cancellations.join_all().await;
    }
}

async fn cancel_task(connection: Arc<Connection>, id: String) {
    let result =
        tokio::time::timeout(CANCEL_TIMEOUT, connection.peer.cancel_task(CancelTaskParams::new(id))).await;
    // The error is left out of the log, since it may quote a secret.
    if !matches!(result, Ok(Ok(()))) {
        tracing::debug!(
            server = connection.name.as_str(),
            "a server did not confirm that it canceled a task"
        );
    }
}
