//! Receives the messages that a server initiates: progress, changes to its tools, and questions for a person, which
//! MCP calls elicitations.

mod pending;

pub(crate) use pending::{PendingRequest, PendingRequests};

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    ProgressNotificationParam,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::sync::oneshot;

/// How many unread messages a request can have. Further progress notifications are dropped.
pub(crate) const MAX_UNREAD_MESSAGES: usize = 16;

/// What the handler passes on to the code that is waiting for a request's reply.
pub(crate) enum InterimMessage {
    Progress(String),
    /// The parameters of an elicitation, and the channel for its result.
    Question(Value, oneshot::Sender<Value>),
    /// A question was canceled, because it may have belonged to another run.
    UnmatchedQuestion,
}

/// The client's side of one connection, as rmcp calls it. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct Handler {
    state: Arc<HandlerState>,
}

#[derive(Default)]
struct HandlerState {
    tool_changes: AtomicU64,
    pending: PendingRequests,
}

impl Handler {
    /// How often the server has said that its tools have changed.
    pub(crate) fn tool_changes(&self) -> u64 {
        self.state.tool_changes.load(Ordering::SeqCst)
    }

    pub(crate) fn count_tool_change(&self) {
        self.state.tool_changes.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn pending(&self) -> &PendingRequests {
        &self.state.pending
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        // This is the revision to ask for in `initialize`, which later ones do not have.
        config.protocol_version = rmcp::model::ProtocolVersion::V_2025_11_25;
        config.client_info = Implementation::new("convoke", env!("CARGO_PKG_VERSION"));
        let capabilities = json!({
            "elicitation": {"form": {}, "url": {}},
            "extensions": {rmcp::model::TASKS_EXTENSION_ID: {}},
        });
        config.capabilities = serde_json::from_value(capabilities).unwrap_or_default();
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.count_tool_change();
    }

    async fn on_progress(&self, notice: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let Some(pending) = self.pending().find(|pending| pending.progress_token == notice.progress_token)
        else {
            return;
        };
        let total = notice.total.map(|total| format!("/{total}")).unwrap_or_default();
        let message = convoke_core::data::text::prefix(notice.message.as_deref().unwrap_or_default(), 1_000);
        let text = format!("{}{total} {message}", notice.progress);
        // Progress is only for display, so it can be dropped if the channel is full or the call has ended.
        pending.sender.try_send(InterimMessage::Progress(text.trim_end().into())).ok();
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
        let pending = self.pending().match_question(origin).await;
        let (reply, answer) = oneshot::channel();
        let answered = async {
            pending?.sender.send(InterimMessage::Question(json!(request), reply)).await.ok()?;
            serde_json::from_value(answer.await.ok()?).ok()
        };
        // The question is canceled if it matches no request, or if its request ends before there is an answer.
        Ok(answered.await.unwrap_or_else(|| ElicitResult::new(ElicitationAction::Cancel)))
    }
}
