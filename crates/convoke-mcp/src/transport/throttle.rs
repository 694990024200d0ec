//! Limits how many requests a server may send to the client. Each reply stays in memory until the server reads it, so
//! a server that floods the client and reads nothing would use up all memory.

use rmcp::RoleClient;
use rmcp::model::JsonRpcMessage;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use std::time::{Duration, Instant};

const MAX_REQUESTS_PER_PERIOD: u32 = 1_000;
const PERIOD: Duration = Duration::from_secs(10);

/// Wraps a transport, and ends the connection when the server passes the limit.
pub(super) struct Throttled<T> {
    transport: T,
    period_start: Instant,
    requests: u32,
}

impl<T> Throttled<T> {
    pub(super) fn new(transport: T) -> Self {
        Throttled { transport, period_start: Instant::now(), requests: 0 }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Throttled<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.transport.receive().await?;
        if self.period_start.elapsed() > PERIOD {
            self.period_start = Instant::now();
            self.requests = 0;
        }
        if matches!(message, JsonRpcMessage::Request(_)) {
            self.requests += 1;
        }
        if self.requests > MAX_REQUESTS_PER_PERIOD {
            return None;
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
