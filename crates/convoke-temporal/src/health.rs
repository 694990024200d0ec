//! Watching whether Temporal can be reached. Each change is logged, and published to the rest of the process.

use crate::Temporal;
use crate::error::TemporalError;
use convoke_runtime::SchedulerContext;
use std::time::Duration;
use temporalio_client::Client;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The result of one probe.
#[derive(PartialEq)]
enum Health {
    Reachable,
    Unusable { reason: String },
}

/// Probes Temporal once a second.
pub(crate) struct HealthMonitor<'a> {
    temporal: &'a Temporal,
    handover: &'a SchedulerContext,
    last_logged: Option<Health>,
}

impl<'a> HealthMonitor<'a> {
    pub(crate) fn new(temporal: &'a Temporal, handover: &'a SchedulerContext) -> Self {
        HealthMonitor { temporal, handover, last_logged: None }
    }

    /// Retries until it connects.
    pub(crate) async fn connect(&mut self) -> Client {
        loop {
            match self.temporal.connect().await {
                Ok(client) => return client,
                Err(error) => self.report(Err(error)),
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Probes until the future is dropped.
    pub(crate) async fn watch(&mut self, client: &Client) {
        loop {
            let probe = self.temporal.find_namespace(client).await;
            self.report(probe);
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    fn report(&mut self, probe: Result<(), TemporalError>) {
        self.handover.is_reachable.send_replace(probe.is_ok());
        let health = match probe {
            Ok(()) => Health::Reachable,
            Err(error) => Health::Unusable { reason: error.to_string() },
        };
        if self.last_logged.as_ref() == Some(&health) {
            return;
        }
        let address = self.temporal.connection.target.authority();
        let namespace = &self.temporal.namespace;
        match &health {
            Health::Reachable => tracing::info!(address, namespace, "Temporal is reachable"),
            Health::Unusable { reason } => {
                tracing::error!(
                    address,
                    namespace,
                    error = reason,
                    "Temporal cannot be used, and runs wait for it"
                )
            }
        }
        self.last_logged = Some(health);
    }
}
