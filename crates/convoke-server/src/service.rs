//! The state that all requests and background tasks share, and the part of it that a reload replaces.

pub(crate) mod auth;
pub(crate) mod external_scheduler;
pub(crate) mod health;
pub(crate) mod live_text;
pub(crate) mod metrics;
pub(crate) mod operations;
pub(crate) mod pool;
pub(crate) mod reload;
pub(crate) mod subscriptions;
pub(crate) mod threads;
pub(crate) mod tls;
pub(crate) mod triggers;

use crate::error::Error;
use crate::service::auth::{JwtKeyError, JwtVerifier, SignInCode};
use crate::service::health::Health;
use crate::service::live_text::TextHub;
use crate::service::metrics::Metrics;
use crate::service::pool::Pool;
use crate::service::subscriptions::Subscriptions;
use crate::service::tls::{TlsError, tls_acceptor};
use crate::service::triggers::TriggerProgress;
use convoke_runtime::{Observer, Options, ProcessRole, Runtime, SharedSessions};
use convoke_spec::Cluster;
use convoke_spec::service::ServiceSettings;
use convoke_store::{SealingKey, Store, WorkerAgents};
use convoke_toolbox::UrlPolicy;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// What the command gives a server or a worker to start with.
pub struct ServiceConfig {
    pub cluster: Cluster,
    pub store: Store,
    pub no_auth: bool,
    /// Canceling this starts a graceful shutdown.
    pub drain: CancellationToken,
    /// Receives the events of every run.
    pub observer: Observer,
    /// Overrides the cluster file's `server.workers`. With `Some(0)`, the process is only a front end.
    pub workers: Option<usize>,
    /// If set, the process works only on the runs that an external scheduler sends it.
    pub worker_agents: Option<WorkerAgents>,
}

/// A handle to the process's shared state. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Service {
    shared: Arc<Shared>,
}

/// The state behind a [`Service`], which lasts as long as the process.
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) pool: Pool,
    pub(crate) subscriptions: Subscriptions,
    text_hub: Arc<TextHub>,
    /// Encrypts sessions' tokens and stored webhooks.
    pub(crate) encryption_key: SealingKey,
    pub(crate) trigger_progress: TriggerProgress,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) health: Mutex<Health>,
    pub(crate) no_auth: bool,
    sign_in_code: Mutex<Option<SignInCode>>,
    /// Set if an external scheduler sends this process its runs.
    pub(crate) worker_agents: Option<WorkerAgents>,
    /// The external scheduler's queues that this process takes runs from.
    pub(crate) task_queues: OnceLock<Vec<String>>,
    pub(crate) scheduler_is_reachable: watch::Sender<bool>,
    workers_override: Option<usize>,
    /// Canceled when shutdown begins. From then on, no new work is accepted or started.
    pub(crate) draining: CancellationToken,
    /// Canceled once the active runs have stopped. Streams and waits then end.
    pub(crate) closed: CancellationToken,
    runtime_inputs: RuntimeInputs,
    current: watch::Sender<Arc<LoadedCluster>>,
}

/// What the runtime is built from, besides the cluster file. It is the same after each reload.
struct RuntimeInputs {
    store: Store,
    observer: Arc<Observer>,
    /// Canceling this stops each run as soon as its writes in flight have returned.
    stop: CancellationToken,
    role: ProcessRole,
    shared_sessions: Arc<SharedSessions>,
}

/// One version of the cluster file, and what is built from it. An active run keeps its version until it ends
/// or must wait.
pub(crate) struct LoadedCluster {
    pub(crate) runtime: Runtime,
    pub(crate) rate_limiter: DefaultKeyedRateLimiter<String>,
    pub(crate) jwt: Option<JwtVerifier>,
    pub(crate) tls: Option<TlsAcceptor>,
    /// Applies to the URLs that callers give, for webhooks and files.
    pub(crate) url_policy: UrlPolicy,
    pub(crate) loaded_at: jiff::Timestamp,
}

/// Why the cluster file's `server` section cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingsError {
    #[error("the `server` section cannot be used: {0}")]
    Invalid(String),
    #[error("`server.rate` is too high")]
    RateTooHigh,
    #[error("`server.jwt` {0}")]
    Jwt(#[from] JwtKeyError),
    #[error("`server.tls`: {0}")]
    Tls(#[from] TlsError),
}

/// Locks a mutex even if it is poisoned, so that one request's panic does not fail all later ones.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::ops::Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

/// Feeds the metrics, the live text and the subscriptions, and then calls `next`.
fn combined_observer(
    metrics: Arc<Metrics>,
    text_hub: Arc<TextHub>,
    subscriptions: Subscriptions,
    next: Observer,
) -> Observer {
    Box::new(move |notice| {
        metrics.record(&notice);
        text_hub.publish(&notice);
        subscriptions.publish(&notice);
        next(notice);
    })
}

impl Service {
    pub(crate) fn new(config: ServiceConfig) -> Result<Service, Error> {
        let subscriptions = Subscriptions::default();
        let text_hub = Arc::new(TextHub::new(config.store.is_postgres()));
        let metrics = Arc::new(Metrics::default());
        let role = match config.workers {
            Some(0) => ProcessRole::FrontEnd,
            _ => config.worker_agents.clone().map_or(ProcessRole::Standalone, ProcessRole::Worker),
        };
        let runtime_inputs = RuntimeInputs {
            store: config.store.clone(),
            role,
            observer: Arc::new(combined_observer(
                metrics.clone(),
                text_hub.clone(),
                subscriptions.clone(),
                config.observer,
            )),
            stop: CancellationToken::new(),
            shared_sessions: Arc::default(),
        };
        let loaded = LoadedCluster::new(config.cluster, &runtime_inputs)
            .map_err(|error| Error::Usage(error.to_string()))?;
        let shared = Shared {
            current: watch::Sender::new(loaded),
            encryption_key: config.store.sealing_key().map_err(|error| Error::Setup(error.to_string()))?,
            pool: Pool::default(),
            trigger_progress: TriggerProgress::default(),
            health: Mutex::default(),
            closed: CancellationToken::new(),
            draining: config.drain,
            store: config.store,
            subscriptions,
            text_hub,
            metrics,
            no_auth: config.no_auth,
            sign_in_code: Mutex::default(),
            runtime_inputs,
            workers_override: config.workers,
            worker_agents: config.worker_agents,
            scheduler_is_reachable: watch::Sender::new(false),
            task_queues: OnceLock::new(),
        };
        Ok(Service { shared: Arc::new(shared) })
    }

    /// The version of the cluster file that new work uses.
    pub(crate) fn current(&self) -> Arc<LoadedCluster> {
        self.current.borrow().clone()
    }

    /// How many runs this process works on at once.
    pub(crate) fn worker_count(&self) -> usize {
        self.workers_override.unwrap_or_else(|| self.current.borrow().settings().workers)
    }

    /// Whether this process queues and starts its runs itself. If not, they wait in the store for any
    /// machine.
    pub(crate) fn schedules_own_runs(&self) -> bool {
        self.runtime_inputs.role == ProcessRole::Standalone
    }

    pub(crate) fn subscribe_to_reloads(&self) -> watch::Receiver<Arc<LoadedCluster>> {
        self.current.subscribe()
    }

    pub(crate) fn replace_cluster(&self, cluster: Cluster) -> Result<(), SettingsError> {
        convoke_toolbox::forget_system_certificates();
        self.current.send_replace(LoadedCluster::new(cluster, &self.runtime_inputs)?);
        Ok(())
    }

    /// Spawns a task that is dropped when the service closes.
    pub(crate) fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Waits for shutdown to be requested, gives the active runs a grace period, and then stops them.
    /// Unfinished runs resume at the next start.
    pub(crate) async fn drain_when_requested(&self) {
        self.draining.cancelled().await;
        let grace = self.current().settings().drain;
        tracing::info!(runs = self.pool.load().working, grace = %grace, "draining");
        if tokio::time::timeout(grace.into(), self.pool.wait_until_idle()).await.is_err() {
            tracing::debug!("the grace period is over, so the remaining runs are stopped");
        }
        self.runtime_inputs.stop.cancel();
        self.pool.wait_until_idle().await;
        self.closed.cancel();
        self.current().runtime.close().await;
    }
}

impl LoadedCluster {
    fn new(cluster: Cluster, inputs: &RuntimeInputs) -> Result<Arc<LoadedCluster>, SettingsError> {
        if let Some(reason) = &cluster.service_error {
            return Err(SettingsError::Invalid(reason.to_string()));
        }
        let settings = &cluster.service;
        let (count, period) = settings.rate;
        let quota =
            Quota::with_period(Duration::from(period) / count.get()).ok_or(SettingsError::RateTooHigh)?;
        let observer = inputs.observer.clone();
        let options = Options {
            observer: Some(Box::new(move |notice| observer(notice))),
            stop: inputs.stop.clone(),
            approve_as: None,
            role: inputs.role.clone(),
            shared_sessions: inputs.shared_sessions.clone(),
        };
        Ok(Arc::new(LoadedCluster {
            rate_limiter: RateLimiter::keyed(quota.allow_burst(count)),
            jwt: settings.jwt.as_ref().map(JwtVerifier::new).transpose()?,
            tls: settings.tls.as_ref().map(tls_acceptor).transpose()?,
            url_policy: UrlPolicy::new(&settings.allow),
            loaded_at: jiff::Timestamp::now(),
            runtime: Runtime::new(cluster, inputs.store.clone(), options),
        }))
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.runtime.cluster()
    }

    /// The cluster file's `server` section.
    pub(crate) fn settings(&self) -> &ServiceSettings {
        &self.cluster().service
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

/// Closes the runtime's connections once no run uses this version any more.
impl Drop for LoadedCluster {
    fn drop(&mut self) {
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            let runtime = self.runtime.clone();
            executor.spawn(async move { runtime.close().await });
        }
    }
}
