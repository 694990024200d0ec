//! What a server sends unasked: progress, word that its tools have changed, and questions for a person.

use crate::lock;
use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProgressNotificationParam, ProgressToken,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use tokio::sync::{mpsc, oneshot};

/// Progress beyond this many unread notices is dropped.
const BACKLOG: usize = 16;

pub(crate) enum Heard {
    Progress(String),
    /// An elicitation's parameters, and where its result goes.
    Question(Value, oneshot::Sender<Value>),
}

#[derive(Clone, Default)]
pub(crate) struct Handler(Arc<Shared>);

#[derive(Default)]
struct Shared {
    listed: AtomicBool,
    /// The calls in flight, oldest first.
    calls: Mutex<Vec<(ProgressToken, mpsc::Sender<Heard>)>>,
}

impl Handler {
    pub(crate) fn tools_changed(&self) -> bool {
        !self.0.listed.load(Ordering::SeqCst)
    }

    pub(crate) fn set_tools_changed(&self, changed: bool) {
        self.0.listed.store(!changed, Ordering::SeqCst);
    }

    /// What concerns a call, until the receiver is dropped.
    pub(crate) fn follow(&self, token: ProgressToken) -> mpsc::Receiver<Heard> {
        let ((sender, receiver), mut calls) = (mpsc::channel(BACKLOG), lock(&self.0.calls));
        calls.retain(|(_, call)| !call.is_closed());
        calls.push((token, sender));
        receiver
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("convoke", env!("CARGO_PKG_VERSION"));
        let capabilities = json!({
            "elicitation": {"form": {}, "url": {}},
            "extensions": {rmcp::model::TASKS_EXTENSION_ID: {}},
        });
        config.capabilities = serde_json::from_value(capabilities).unwrap_or_default();
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.set_tools_changed(true);
    }

    async fn on_progress(&self, notice: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        if let Some((_, call)) = lock(&self.0.calls).iter().find(|(token, _)| *token == notice.progress_token)
        {
            let total = notice.total.map(|total| format!("/{total}")).unwrap_or_default();
            let message = convoke_core::text::prefix(notice.message.as_deref().unwrap_or_default(), 1_000);
            drop(call.try_send(Heard::Progress(
                format!("{}{total} {message}", notice.progress).trim_end().into(),
            )));
        }
    }

    /// Before 2026-07-28 a question does not say which call it belongs to. The newest is the likeliest, and
    /// the answer reaches the right request either way.
    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let call =
            lock(&self.0.calls).iter().rev().map(|(_, call)| call.clone()).find(|call| !call.is_closed());
        let (reply, answer) = oneshot::channel();
        let answered = async {
            call?.send(Heard::Question(json!(request), reply)).await.ok()?;
            serde_json::from_value(answer.await.ok()?).ok()
        };
        Ok(answered.await.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }
}
