//! What a server sends unasked: progress, word that its tools have changed, and questions for a person.

mod calls;

pub(crate) use calls::{Calls, InFlight};

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProgressNotificationParam,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::oneshot;

/// Progress beyond this many unread notices is dropped.
pub(crate) const BACKLOG: usize = 16;

pub(crate) enum Heard {
    Progress(String),
    /// An elicitation's parameters, and where its result goes.
    Question(Value, oneshot::Sender<Value>),
    /// A question was canceled, because it may have been another run's.
    UnmatchedQuestion,
}

#[derive(Clone, Default)]
pub(crate) struct Handler(Arc<Shared>);

#[derive(Default)]
struct Shared {
    listed: AtomicBool,
    calls: Calls,
}

impl Handler {
    pub(crate) fn tools_changed(&self) -> bool {
        !self.0.listed.load(Ordering::SeqCst)
    }

    pub(crate) fn set_tools_changed(&self, changed: bool) {
        self.0.listed.store(!changed, Ordering::SeqCst);
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.0.calls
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
        if let Some(call) = self.0.calls.find(|call| call.token == notice.progress_token) {
            let total = notice.total.map(|total| format!("/{total}")).unwrap_or_default();
            let message = convoke_core::text::prefix(notice.message.as_deref().unwrap_or_default(), 1_000);
            drop(call.sender.try_send(Heard::Progress(
                format!("{}{total} {message}", notice.progress).trim_end().into(),
            )));
        }
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let origin = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(id)) => Some(id),
            _ => None,
        };
        let call = self.0.calls.asker(origin).await;
        let (reply, answer) = oneshot::channel();
        let answered = async {
            call?.sender.send(Heard::Question(json!(request), reply)).await.ok()?;
            serde_json::from_value(answer.await.ok()?).ok()
        };
        Ok(answered.await.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }
}
