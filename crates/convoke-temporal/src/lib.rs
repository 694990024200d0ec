//! The many-machine scheduler. Internal to Convoke: nothing here is a stable API.
//!
//! Temporal says where and when a run is advanced, and is sent only its id. The store says whether: a workflow
//! that is repeated, late or lost does no harm, since the lease refuses the first two and the outbox replaces the last.

mod courier;
mod worker;
mod workflow;

use convoke_runtime::Handover;
use futures::future::BoxFuture;
use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::tonic::{Code, IntoRequest, Status, transport};
use temporalio_client::{Client, ClientOptions, ConnectionOptions, RetryOptions};
use temporalio_common::envconfig::{ConfigError, DataSource, load_client_config_profile};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;

/// A call that takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(3);
const PROBE: Duration = Duration::from_secs(1);

/// How to reach a Temporal service.
#[derive(Clone)]
pub struct Temporal {
    connection: ConnectionOptions,
    namespace: String,
}

impl Temporal {
    /// Reads the `TEMPORAL_*` variables and the profile file as Temporal's own tools do. `given` overrides variables.
    pub fn new(given: impl Iterator<Item = (String, String)>) -> Result<Temporal, String> {
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let variables: HashMap<_, _> = own.chain(given).collect();
        // The later lines quote the profile file, which may hold an API key.
        let wrong = |error: ConfigError| {
            let error = error.to_string();
            format!("the settings for Temporal are wrong: {}", error.lines().next().unwrap_or_default())
        };
        let profile = load_client_config_profile(Default::default(), Some(&variables)).map_err(wrong)?;
        // The library's own error does not say which file it could not read.
        let sources =
            profile.tls.iter().flat_map(|tls| [&tls.server_ca_cert, &tls.client_cert, &tls.client_key]);
        for source in sources.flatten() {
            if let DataSource::Path(path) = source {
                std::fs::read(path)
                    .map_err(|why| format!("cannot read {path}, for TLS to Temporal: {why}"))?;
            }
        }
        let namespace = profile.namespace.clone().unwrap_or_else(|| "default".into());
        let mut connection = ConnectionOptions::try_from(profile).map_err(wrong)?;
        connection.identity = format!("convoke-{}", std::process::id());
        Ok(Temporal { connection, namespace })
    }

    /// Tries the service and the namespace once, and says which namespace it found.
    pub async fn probe(&self) -> Result<String, String> {
        self.find_namespace(&self.connect().await?).await.map(|()| format!("namespace {}", self.namespace))
    }

    async fn connect(&self) -> Result<Client, String> {
        let mut options = self.connection.clone();
        // Its own retries would hide the cause behind our time limit.
        options.retry_options = RetryOptions::no_retries();
        let mut client =
            promptly(Client::connect(options, ClientOptions::new(self.namespace.clone()).build())).await?;
        *client.connection_mut().retry_options_mut() = RetryOptions::default();
        Ok(client)
    }

    async fn find_namespace(&self, client: &Client) -> Result<(), String> {
        let request = DescribeNamespaceRequest { namespace: self.namespace.clone(), ..Default::default() };
        promptly(client.connection().workflow_service().describe_namespace(request.into_request()))
            .await
            .map(drop)
    }

    /// Ends soon after the drain does. Temporal need not be up, at the start or later.
    pub fn schedule(self, handover: Handover) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut health = Health { temporal: &self, handover: &handover, fault: None };
            let Some(client) = handover.draining.run_until_cancelled(health.connect()).await else { return };
            let start = |queue: &String| worker::start(self.clone(), queue.clone(), &handover);
            let working = futures::future::join_all(handover.queues.iter().map(start));
            let serving =
                async { tokio::join!(courier::deliver(&client, &handover), health.follow(&client)) };
            handover.closed.run_until_cancelled(serving).await;
            // Whatever it has not reported by then, Temporal learns from the missing heartbeats.
            drop(tokio::time::timeout(PATIENCE, working).await);
        })
    }
}

async fn promptly<T, E: Error + 'static>(call: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    let answer =
        tokio::time::timeout(PATIENCE, call).await.map_err(|_| format!("no answer within {PATIENCE:?}"))?;
    answer.map_err(|error| cause(&error))
}

/// The innermost error, with the next step. The outer ones print their insides in Rust's debug form.
fn cause(error: &(dyn Error + 'static)) -> String {
    let first = match error.downcast_ref() {
        // It does not give its status as its source.
        Some(ClientConnectError::SystemInfoCallError(status)) => status,
        _ => error,
    };
    let chain = || std::iter::successors(Some(first), |error| (*error).source());
    let innermost = chain().last().unwrap_or(first);
    match innermost.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::Unauthenticated => {
            format!("it refused the credentials ({}). Check the API key", status.message())
        }
        Some(status) if !status.message().is_empty() => status.message().into(),
        _ if chain().any(|error| error.is::<transport::Error>()) => {
            format!(
                "{}. Check the address and the `--tls` flags",
                innermost.to_string().trim_end_matches('.')
            )
        }
        _ => innermost.to_string(),
    }
}

struct Health<'a> {
    temporal: &'a Temporal,
    handover: &'a Handover,
    /// What was last logged.
    fault: Option<Option<String>>,
}

impl Health<'_> {
    async fn connect(&mut self) -> Client {
        loop {
            match self.temporal.connect().await {
                Ok(client) => return client,
                Err(why) => self.note(Some(why)),
            }
            tokio::time::sleep(PROBE).await;
        }
    }

    async fn follow(&mut self, client: &Client) {
        loop {
            self.note(self.temporal.find_namespace(client).await.err());
            tokio::time::sleep(PROBE).await;
        }
    }

    fn note(&mut self, fault: Option<String>) {
        self.handover.is_reachable.send_replace(fault.is_none());
        if self.fault.as_ref() != Some(&fault) {
            let (address, namespace) =
                (self.temporal.connection.target.authority(), &self.temporal.namespace);
            match &fault {
                None => tracing::info!(address, namespace, "Temporal is reachable"),
                Some(error) => tracing::error!(
                    address,
                    namespace,
                    error,
                    "Temporal cannot be used, and runs wait for it"
                ),
            }
            self.fault = Some(fault);
        }
    }
}
