//! Paused calls that this process must keep, or cancel if their task ends.

use super::{Open, questions};
use crate::connection::Connection;
use crate::{Outcome, Party, lock};
use convoke_core::pause::{self, Resume};
use rmcp::model::CancelTaskParams;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

#[derive(Default)]
pub(crate) struct Held {
    requests: Mutex<HashMap<String, Waiting>>,
    tasks: Mutex<HashMap<(Party, String), Arc<Connection>>>,
    cancelling: Mutex<JoinSet<()>>,
}

/// An open request whose server waits for an answer.
struct Waiting {
    party: Party,
    open: Open,
    reply: oneshot::Sender<Value>,
}

impl Held {
    pub(super) fn keep_request(
        &self,
        party: &Party,
        open: Open,
        params: &Value,
        reply: oneshot::Sender<Value>,
    ) -> Outcome {
        // Random, so that another process cannot take it for one of its own.
        let ticket = format!("{:016x}", RandomState::new().hash_one(party));
        lock(&self.requests).insert(ticket.clone(), Waiting { party: party.clone(), open, reply });
        questions::pause(
            &json!({"question": {"method": "elicitation/create", "params": params}}),
            pause::Held::Connection,
            ticket.into(),
        )
    }

    /// Gives the server its answer, and the request back to be waited for.
    pub(super) fn take_request(&self, resume: &Resume) -> Option<Open> {
        let Waiting { open, reply, .. } = lock(&self.requests).remove(resume.state.as_str()?)?;
        drop(reply.send(questions::response(resume.answers.first()?.1)));
        Some(open)
    }

    pub(super) fn keep_task(&self, party: &Party, id: &str, connection: &Arc<Connection>) {
        lock(&self.tasks).insert((party.clone(), id.into()), connection.clone());
    }

    pub(super) fn forget_task(&self, party: &Party, id: &str) {
        lock(&self.tasks).remove(&(party.clone(), id.into()));
    }

    pub(crate) fn has_request(&self, is_of: impl Fn(&Party) -> bool) -> bool {
        lock(&self.requests).values().any(|waiting| is_of(&waiting.party))
    }

    pub(crate) fn release(&self, is_over: impl Fn(&Party) -> bool) {
        lock(&self.requests).retain(|_, waiting| !is_over(&waiting.party));
        let mut cancelling = lock(&self.cancelling);
        while cancelling.try_join_next().is_some() {}
        for ((_, id), connection) in lock(&self.tasks).extract_if(|(party, _), _| is_over(party)) {
            cancelling.spawn(async move {
                drop(
                    tokio::time::timeout(
                        Duration::from_secs(2),
                        connection.peer.cancel_task(CancelTaskParams::new(id)),
                    )
                    .await,
                )
            });
        }
    }

    pub(crate) async fn finish_cancelling(&self) {
        let cancelling = std::mem::take(&mut *lock(&self.cancelling));
        cancelling.join_all().await;
    }
}
