//! The scheduler for many machines, built on Temporal. Internal to Convoke: nothing here is a stable API.
//!
//! Temporal picks the worker and the time, and is sent only a run's id. The worker may run it only if it gets
//! the run's lease from the store. So a workflow that is repeated or late does no harm, and the store's outbox
//! replaces one that is lost.
#![cfg(feature = "sdk")]

mod error;
mod health;
mod outbox;
mod worker;
mod workflow;

pub use crate::error::TemporalError;

use crate::error::{CALL_TIMEOUT, with_timeout};
use crate::health::HealthMonitor;
use crate::outbox::send_outbox;
use convoke_runtime::SchedulerContext;
use futures::future::BoxFuture;
use std::collections::HashMap;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, ClientOptions, ConnectionOptions, RetryOptions};
use temporalio_common::envconfig::{ConfigError, DataSource, load_client_config_profile};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

/// How to reach a Temporal service.
#[derive(Clone)]
pub struct Temporal {
    connection: ConnectionOptions,
    namespace: String,
}

impl Temporal {
    /// Reads the `TEMPORAL_*` variables and the profile file, as Temporal's own tools do. `overrides` are
    /// variables that take precedence over the environment's.
    pub fn new(overrides: impl Iterator<Item = (String, String)>) -> Result<Temporal, TemporalError> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables: HashMap<_, _> = environment.chain(overrides).collect();
        // Only the error's first line is shown. The others quote the profile file, which may hold an API key.
        let invalid = |error: ConfigError| {
            let error = error.to_string();
            TemporalError::Settings(error.lines().next().unwrap_or_default().to_owned())
        };
        let profile = load_client_config_profile(Default::default(), Some(&variables)).map_err(invalid)?;
        // The library's own error does not say which file it could not read.
        let sources =
            profile.tls.iter().flat_map(|tls| [&tls.server_ca_cert, &tls.client_cert, &tls.client_key]);
        for source in sources.flatten() {
            if let DataSource::Path(path) = source {
                std::fs::read(path).map_err(|cause| TemporalError::TlsFile { path: path.clone(), cause })?;
            }
        }
        let namespace = profile.namespace.clone().unwrap_or_else(|| "default".into());
        let mut connection = ConnectionOptions::try_from(profile).map_err(invalid)?;
        connection.identity = format!("convoke-{}", std::process::id());
        Ok(Temporal { connection, namespace })
    }

    /// Checks once that the service answers and has the namespace. Returns a line that names the namespace.
    pub async fn probe(&self) -> Result<String, TemporalError> {
        let client = self.connect().await?;
        self.find_namespace(&client).await?;
        Ok(format!("namespace {}", self.namespace))
    }

    async fn connect(&self) -> Result<Client, TemporalError> {
        let mut options = self.connection.clone();
        // While connecting, the client's own retries would hide the cause behind our timeout.
        options.retry_options = RetryOptions::no_retries();
        let mut client =
            with_timeout(Client::connect(options, ClientOptions::new(self.namespace.clone()).build()))
                .await?;
        *client.connection_mut().retry_options_mut() = RetryOptions::default();
        Ok(client)
    }

    async fn find_namespace(&self, client: &Client) -> Result<(), TemporalError> {
        let request = DescribeNamespaceRequest { namespace: self.namespace.clone(), ..Default::default() };
        with_timeout(client.connection().workflow_service().describe_namespace(request.into_request()))
            .await?;
        Ok(())
    }

    /// Runs a worker for each of this process's task queues, and sends the store's outbox to Temporal. It ends soon
    /// after the process has drained. Temporal may be down at the start or at any later time.
    pub fn schedule(self, handover: SchedulerContext) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut health = HealthMonitor::new(&self, &handover);
            let Some(client) = handover.draining.run_until_cancelled(health.connect()).await else { return };
            let start = |queue: &String| worker::start(self.clone(), queue.clone(), &handover);
            let workers_stopped = futures::future::join_all(handover.queues.iter().map(start));
            let serving = async { tokio::join!(send_outbox(&client, &handover), health.watch(&client)) };
            handover.closed.run_until_cancelled(serving).await;
            if tokio::time::timeout(CALL_TIMEOUT, workers_stopped).await.is_err() {
                // The outbox replaces the workflows of their unreported runs.
                tracing::debug!("Temporal's workers did not stop in time");
            }
        })
    }
}
