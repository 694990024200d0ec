//! Carries out what the core decides: it commits each decision to the store, and then makes the calls. Internal to
//! Convoke: nothing here is a stable API.
//!
//! [`Runtime`] is the entry point, and each module adds the methods for its job. `runs` submits and resumes runs,
//! `driver` advances one run, and `calls` makes the calls to models, tools and remote agents.

mod calls;
mod connections;
pub mod doctor;
mod driver;
mod preflight;
mod role;
mod runs;
mod scheduler;
mod store_location;
mod telemetry;
mod workspace;

pub use crate::calls::live_text::{LiveText, TextChange};
pub use crate::calls::outcome::Blobs;
pub use crate::calls::remote_reply::read_remote_task;
pub use crate::connections::SharedSessions;
pub use crate::preflight::list_tools;
pub use crate::role::ProcessRole;
pub use crate::runs::message::{Delivery, MessageRequest, SentMessage};
pub use crate::runs::submit::{RunRequest, SubmittedRun, user_name};
pub use crate::runs::uploads::Upload;
pub use crate::scheduler::SchedulerContext;
pub use crate::store_location::{StoreLocation, mcp_servers, open_store};
pub use crate::workspace::remove_abandoned_copies;
pub use convoke_models::Progress;
pub use runs::eval::EvalSetup;
pub use runs::judge::Judges;

use crate::connections::ConnectionTracker;
use crate::preflight::CachedCatalog;
use crate::workspace::OpenWorkspace;
use convoke_analysis::replay::find_prompt;
use convoke_analysis::traces::Tracer;
use convoke_core::config::tool::Catalog;
use convoke_core::prompt::Prompt;
use convoke_core::{Request, RunId, TaskId, Time};
use convoke_mcp::Servers;
use convoke_models::{Embedder, Models};
use convoke_spec::Cluster;
use convoke_store::{DefinitionSnapshot, Record, Store};
use futures::future::BoxFuture;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio_util::sync::CancellationToken;

/// Why a run could not be submitted or driven. A run that fails is not an error: its failure is in its journal.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user must fix the request or the cluster file. Nothing was changed.
    #[error("{0}")]
    Usage(String),
    /// The cluster file names an API key, a variable or a tool that does not exist. Nothing was changed.
    #[error("{0}")]
    Misconfigured(String),
    /// An MCP server or the embedded model did not start. Nothing was changed.
    #[error("{0}")]
    StartupFailed(String),
    /// A message would start a run, and its sender has no room for one. Nothing was changed.
    #[error("there is no room for a new run")]
    NoRoom,
    /// The runtime was told to stop.
    #[error("stopped")]
    Stopped,
    #[error(transparent)]
    Store(#[from] convoke_store::Error),
}

/// Why this process stopped driving a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriveOutcome {
    Ended,
    /// No task of the run can make progress here for now.
    Waiting {
        /// Whether the run is waiting only for a person.
        for_person: bool,
        /// When the run's next timer fires, if it has one.
        until: Option<Time>,
    },
    /// This process was told to stop.
    Stopped,
    /// Another process holds the run's lease.
    Busy,
}

/// What an [`Observer`] is told while runs execute. Notices arrive in order.
#[derive(Clone)]
pub enum Notice<'a> {
    /// These events are on disk. No call that they lead to has been made yet.
    Recorded(&'a Request, &'a [Record]),
    /// A reply that a model is writing has started, grown, ended or been withdrawn.
    Text(&'a RunId, &'a LiveText),
    /// Progress of a task's call or, with no task, of other work such as downloading a model. It is never
    /// [`Progress::Text`].
    Progress(Option<(&'a RunId, &'a TaskId)>, Progress),
    /// An MCP server's progress message about a task's tool call.
    ToolProgress(&'a TaskId, String),
}

/// A callback that watches runs, for a display, a log or metrics.
pub type Observer = Box<dyn Fn(Notice) + Send + Sync>;

/// The settings of a [`Runtime`] that do not come from the cluster file.
#[derive(Default)]
pub struct Options {
    /// If set, routine approvals are granted automatically and recorded under this name.
    pub approve_as: Option<String>,
    pub observer: Option<Observer>,
    /// Canceling this has the same effect as [`Runtime::stop`]. Several runtimes may share one token.
    pub stop: CancellationToken,
    pub role: ProcessRole,
    /// A runtime that replaces another shares these with it, so that threads are told that their sessions have ended.
    pub shared_sessions: Arc<SharedSessions>,
}

/// Executes the runs of one cluster against a store. Clones share their models and MCP servers.
#[derive(Clone)]
pub struct Runtime {
    shared: Arc<Shared>,
}

type OpenWorkspaces = HashMap<RunId, Arc<Mutex<OpenWorkspace>>>;

struct Shared {
    cluster: Cluster,
    /// The cluster's definitions, encoded once for storing with each new run.
    encoded_definitions: DefinitionSnapshot,
    /// The latest tool catalog for each agent or workflow that a run was submitted to.
    catalogs: Mutex<HashMap<String, CachedCatalog>>,
    store: Store,
    /// The same store, through a handle that retries while the database restarts. Drivers and their calls use it,
    /// because they hold results that must not be lost.
    retrying_store: Store,
    connections: ConnectionTracker,
    /// The workspaces that have a copy here. One stays open while its run waits.
    workspaces: Mutex<OpenWorkspaces>,
    models: Models,
    /// For `recall`.
    embedder: Option<Embedder>,
    /// Whether downloading an embedding model has failed. Runs then no longer wait for it.
    embedding_download_failed: AtomicBool,
    servers: Servers,
    remote_agents: HashMap<String, convoke_a2a::RemoteAgent>,
    options: Options,
    stop: CancellationToken,
    tracer: Option<Tracer>,
}

impl Runtime {
    pub fn new(cluster: Cluster, store: Store, mut options: Options) -> Runtime {
        options.role.add_runnable_workflows(&cluster.definitions);
        let shared = Shared {
            encoded_definitions: DefinitionSnapshot::with_packages(&cluster.definitions),
            catalogs: Mutex::default(),
            models: Models::new(&cluster.models),
            embedder: cluster.embeddings.clone().map(Embedder::new),
            embedding_download_failed: AtomicBool::new(false),
            servers: mcp_servers(&cluster, &StoreLocation::of(&store)),
            retrying_store: store.with_retries(),
            connections: ConnectionTracker::default(),
            workspaces: Mutex::default(),
            remote_agents: cluster
                .peers
                .iter()
                .map(|(name, peer)| (name.clone(), convoke_a2a::RemoteAgent::new(peer.clone())))
                .collect(),
            stop: options.stop.clone(),
            tracer: Tracer::from_environment(),
            cluster,
            store,
            options,
        };
        Runtime { shared: Arc::new(shared) }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// Tells every driver to stop. Each first waits for the results of the writes that it has sent.
    pub fn stop(&self) {
        self.shared.stop.cancel();
    }

    /// Shuts down the MCP servers, removes the copies of workspaces, and exports the remaining traces.
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            tokio::join!(self.shared.servers.close(), self.export_traces());
            self.lock_workspaces().clear();
        })
    }

    /// The tools that the MCP servers have listed so far. This starts no server.
    pub fn known_tools(&self) -> Catalog {
        let names = self.shared.cluster.servers.keys();
        let servers = names.filter_map(|name| Some((name.clone(), self.shared.servers.known_tools(name)?)));
        Catalog { servers: servers.collect(), ..Catalog::default() }
    }

    /// Rebuilds a prompt that a task sent, as [`find_prompt`] describes.
    pub fn prompt<'a>(
        &'a self,
        run: &'a RunId,
        task: &'a TaskId,
        seq: i64,
    ) -> BoxFuture<'a, Result<Option<Prompt>, Error>> {
        Box::pin(
            async move { Ok(find_prompt(&self.shared.store, &self.shared.models, run, task, seq).await?) },
        )
    }

    fn lock_workspaces(&self) -> MutexGuard<'_, OpenWorkspaces> {
        self.shared.workspaces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes a notice to the tracer and the observer.
    fn notify(&self, notice: Notice) {
        if let Notice::Recorded(request, records) = notice {
            self.queue_traces(request, records);
        }
        if let Some(observer) = &self.shared.options.observer {
            observer(notice);
        }
    }

    /// Hides the cluster's secrets in a text.
    fn mask(&self, text: String) -> String {
        self.shared.cluster.secrets.mask(text)
    }
}
