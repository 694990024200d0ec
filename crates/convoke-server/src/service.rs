//! What all requests share, and the part of it that a changed cluster file replaces.

use crate::auth::Verifier;
use crate::health::Health;
use crate::metrics::Metrics;
use crate::pool::Pool;

use crate::watch::Watchers;
use crate::{Error, listener};
use convoke_mcp::Screen;
use convoke_runtime::{Observer, Options, Runtime, Station};
use convoke_spec::Cluster;
use convoke_spec::service::Service as Settings;
use convoke_store::{Crew, Seal, Store};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub struct Launch {
    pub cluster: Cluster,
    pub store: Store,
    pub no_auth: bool,
    /// Canceling it starts the drain.
    pub drain: CancellationToken,
    /// It is told of every run's events.
    pub observer: Observer,
    /// In place of the file's `server.workers`. With none, it is only a front end.
    pub workers: Option<usize>,
    /// With one, it takes only the runs that a scheduler outside hands it.
    pub crew: Option<Crew>,
}

#[derive(Clone)]
pub(crate) struct Service(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) pool: Pool,
    pub(crate) watchers: Watchers,
    pub(crate) seal: Seal,
    pub(crate) signals: crate::triggers::Signals,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) health: Mutex<Health>,
    pub(crate) no_auth: bool,
    pub(crate) crew: Option<Crew>,
    pub(crate) queues: std::sync::OnceLock<Vec<String>>,
    /// Whether the scheduler outside answers.
    pub(crate) has_scheduler: watch::Sender<bool>,
    workers: Option<usize>,
    /// No new work is taken or begun.
    pub(crate) draining: CancellationToken,
    /// The runs have come to rest, so streams and waits end.
    pub(crate) closed: CancellationToken,
    wiring: Wiring,
    current: watch::Sender<Arc<Generation>>,
}

/// What each generation's runtime is given.
struct Wiring {
    store: Store,
    observer: Arc<Observer>,
    /// Runs come to rest as soon as their writes are answered.
    stop: CancellationToken,
    station: Station,
}

/// One reading of the cluster file. A run at work holds its own until it comes to rest.
pub(crate) struct Generation {
    pub(crate) runtime: Runtime,
    pub(crate) limiter: DefaultKeyedRateLimiter<String>,
    pub(crate) jwt: Option<Verifier>,
    pub(crate) tls: Option<TlsAcceptor>,
    /// For the URLs that callers give.
    pub(crate) screen: Screen,
    pub(crate) loaded: jiff::Timestamp,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::ops::Deref for Service {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Service {
    pub(crate) fn new(
        Launch { cluster, store, no_auth, drain, observer, workers, crew }: Launch,
    ) -> Result<Service, Error> {
        let watchers = Watchers::default();
        let metrics = Arc::new(Metrics::default());
        let (listeners, counters) = (watchers.clone(), metrics.clone());
        let observer: Observer = Box::new(move |notice| {
            counters.hear(&notice);
            listeners.hear(&notice);
            observer(notice);
        });
        let station = match workers {
            Some(0) => Station::Front,
            _ => crew.clone().map_or(Station::Alone, Station::Worker),
        };
        let wiring = Wiring {
            store: store.clone(),
            station,
            observer: Arc::new(observer),
            stop: CancellationToken::new(),
        };
        Ok(Service(Arc::new(Shared {
            current: watch::Sender::new(Generation::new(cluster, &wiring).map_err(Error::Usage)?),
            seal: store.seal().map_err(|error| Error::Setup(error.to_string()))?,
            pool: Pool::default(),
            signals: Default::default(),
            health: Mutex::default(),
            closed: CancellationToken::new(),
            draining: drain,
            store,
            watchers,
            metrics,
            no_auth,
            wiring,
            workers,
            crew,
            has_scheduler: watch::Sender::new(false),
            queues: Default::default(),
        })))
    }

    pub(crate) fn current(&self) -> Arc<Generation> {
        self.current.borrow().clone()
    }

    /// How many runs it works on at once.
    pub(crate) fn workers(&self) -> usize {
        self.workers.unwrap_or_else(|| self.current.borrow().settings().workers)
    }

    /// Whether it orders and starts its runs itself. Otherwise they wait in the store, for whichever machine.
    pub(crate) fn is_alone(&self) -> bool {
        self.wiring.station == Station::Alone
    }

    pub(crate) fn generations(&self) -> watch::Receiver<Arc<Generation>> {
        self.current.subscribe()
    }

    pub(crate) fn replace(&self, cluster: Cluster) -> Result<(), String> {
        self.current.send_replace(Generation::new(cluster, &self.wiring)?);
        Ok(())
    }

    pub(crate) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work));
    }

    /// Waits for the drain to begin, and sees it through. What is unfinished carries on at the next start.
    pub(crate) async fn wind_down(&self) {
        self.draining.cancelled().await;
        let grace = self.current().settings().drain;
        tracing::info!(runs = self.pool.load().working, grace = %grace, "draining");
        drop(tokio::time::timeout(grace.into(), self.pool.idle()).await);
        self.wiring.stop.cancel();
        self.pool.idle().await;
        self.closed.cancel();
        self.current().runtime.close().await;
    }
}

impl Generation {
    fn new(cluster: Cluster, wiring: &Wiring) -> Result<Arc<Generation>, String> {
        cluster
            .service_fault
            .iter()
            .try_for_each(|why| Err(format!("the `server` section cannot be used: {why}")))?;
        let (settings, observer) = (&cluster.service, wiring.observer.clone());
        let (count, period) = settings.rate;
        let quota =
            Quota::with_period(Duration::from(period) / count.get()).ok_or("`server.rate` is too high")?;
        let options = Options {
            observer: Some(Box::new(move |notice| observer(notice))),
            stop: wiring.stop.clone(),
            approve_as: None,
            station: wiring.station.clone(),
        };
        Ok(Arc::new(Generation {
            limiter: RateLimiter::keyed(quota.allow_burst(count)),
            jwt: settings
                .jwt
                .as_ref()
                .map(Verifier::new)
                .transpose()
                .map_err(|why| format!("`server.jwt` {why}"))?,
            tls: settings
                .tls
                .as_ref()
                .map(listener::tls)
                .transpose()
                .map_err(|why| format!("`server.tls`: {why}"))?,
            screen: Screen::new(&settings.allow),
            loaded: jiff::Timestamp::now(),
            runtime: Runtime::new(cluster, wiring.store.clone(), options),
        }))
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        self.runtime.cluster()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.cluster().service
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            let runtime = self.runtime.clone();
            executor.spawn(async move { runtime.close().await });
        }
    }
}
