//! Carries out what the core decides: commit, then act. Internal to Convoke: nothing here is a stable API.

pub mod doctor;
mod driver;
mod effects;
mod flights;
pub mod outline;
mod preflight;
mod remote;
pub mod replay;
mod retry;
mod sessions;
mod site;
mod station;
pub mod stats;
mod steering;
mod traces;
pub mod trial;

pub use convoke_models::Progress;
pub use preflight::catalog;
pub use remote::{Blobs, read_reply};
pub use site::{Site, open_store, servers};
pub use station::{Handover, Station};
pub use steering::{Order, Ticket, Upload};

use convoke_core::tool::Catalog;
use convoke_core::{Request, RunId, TaskId, Time};
use convoke_mcp::Servers;
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Kept, Record, Store};
use futures::future::BoxFuture;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How often a process looks at a run that it waits on.
const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request or the cluster file must be mended. Nothing was changed.
    #[error("{0}")]
    Usage(String),
    /// The cluster file names a key, a variable or a tool that is not there. Nothing was changed.
    #[error("{0}")]
    Unset(String),
    /// A server or the embedded model would not start. Nothing was changed.
    #[error("{0}")]
    Unready(String),
    #[error("stopped")]
    Stopped,
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
}

/// Why a process is no longer working on a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Ended,
    /// It can move again at `until`, if nothing happens before.
    Waiting {
        for_person: bool,
        until: Option<Time>,
    },
    /// This process was asked to stop.
    Stopped,
    /// Another process has it.
    Busy,
}

/// What an observer is told, in order.
#[derive(Clone)]
pub enum Notice<'a> {
    /// These events are on disk. Nothing has been done about them yet.
    Recorded(&'a Request, &'a [Record]),
    /// Without a task, this is about getting a model ready.
    Progress(Option<(&'a RunId, &'a TaskId)>, Progress),
    /// A server's word on how a task's call is getting on.
    ToolProgress(&'a TaskId, String),
}

pub type Observer = Box<dyn Fn(Notice) + Send + Sync>;

#[derive(Default)]
pub struct Options {
    /// Grants routine approvals under this name, without asking.
    pub approve_as: Option<String>,
    pub observer: Option<Observer>,
    /// Canceling it does what [`Runtime::stop`] does. Several runtimes may share one.
    pub stop: CancellationToken,
    pub station: Station,
}

/// A cluster at work on a store. Clones share models and servers.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    kept: Kept,
    catalogs: Mutex<HashMap<String, (Catalog, Kept)>>,
    store: Store,
    /// The same store, for a driver and its calls.
    patient: Store,
    sessions: sessions::Sessions,
    models: Models,
    servers: Servers,
    peers: HashMap<String, convoke_a2a::Agent>,
    options: Options,
    stop: CancellationToken,
    tracer: Option<traces::Tracer>,
}

impl Runtime {
    pub fn new(cluster: Cluster, store: Store, options: Options) -> Runtime {
        let options = Options { station: options.station.under(&cluster.definitions), ..options };
        Runtime(Arc::new(Shared {
            kept: Kept::new(&cluster.definitions),
            catalogs: Mutex::default(),
            models: Models::new(&cluster.models),
            servers: servers(&cluster, &Site::of(&store)),
            patient: store.patient(),
            sessions: Default::default(),
            peers: cluster
                .peers
                .iter()
                .map(|(name, peer)| (name.clone(), convoke_a2a::Agent::new(peer.clone())))
                .collect(),
            stop: options.stop.clone(),
            tracer: traces::Tracer::from_environment(),
            cluster,
            store,
            options,
        }))
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Makes every run come to rest as soon as the writes that it has sent are answered.
    pub fn stop(&self) {
        self.0.stop.cancel();
    }

    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            tokio::join!(self.0.servers.close(), self.export_spans());
        })
    }

    /// The tools that its servers have listed so far.
    pub fn known_tools(&self) -> Catalog {
        let servers = self
            .0
            .cluster
            .servers
            .keys()
            .filter_map(|name| Some((name.clone(), self.0.servers.known_tools(name)?)));
        Catalog { servers: servers.collect(), ..Catalog::default() }
    }

    fn tell(&self, notice: Notice) {
        if let Notice::Recorded(request, records) = notice {
            self.trace(request, records);
        }
        if let Some(observer) = &self.0.options.observer {
            observer(notice);
        }
    }

    fn mask(&self, text: String) -> String {
        self.0.cluster.secrets.mask(text)
    }
}
