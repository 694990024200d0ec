//! Runs a Convoke cluster inside a Rust program, with the program's own functions as tools.
//!
//! Events and runs are the JSON that `convoke events` and `convoke run --json` print. The store is the one that the
//! command uses, so `convoke inbox`, `approve` and `show` work on these runs. Everything here needs a Tokio runtime.
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```
#![warn(missing_docs)]

use convoke_core::RunId;
use convoke_core::config::settings::{Builtin, Function, Transport};
use convoke_runtime::{DriveOutcome, RunRequest, Runtime, SubmittedRun};
use convoke_store::{Record, Store};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;

/// Why Convoke could not do what it was asked, as a message for a person. A run that fails is not an
/// error: see [`Run::wait`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn to_error(cause: impl Display) -> Error {
    Error(cause.to_string())
}

/// A cluster file that has been loaded and validated.
pub struct Cluster {
    spec: convoke_spec::Cluster,
}

/// A function that agents and workflows can call.
pub struct Tool {
    function: Function,
}

/// A cluster with an open store, ready to start runs. Clones share its models and MCP servers.
#[derive(Clone)]
pub struct Team {
    runtime: Runtime,
}

/// A handle to a run in progress. Dropping the handle does not stop the run.
pub struct Run {
    id: RunId,
    store: Store,
    driver: JoinHandle<Result<DriveOutcome, convoke_runtime::Error>>,
    /// Events that have been fetched from the store and not yet returned.
    unread: VecDeque<Record>,
    last_fetched_seq: i64,
}

impl Tool {
    /// `parameters` is the JSON Schema of an object, and arguments are checked against it before `call` sees
    /// them. An `Err` is shown to the model, or fails the step.
    ///
    /// A person must approve each call, unless the tool is [read-only](Tool::read_only) or a rule in the file
    /// says otherwise.
    pub fn new<F>(
        name: &str,
        description: &str,
        parameters: Value,
        call: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Tool
    where
        F: Future<Output = Result<Value, String>> + Send + 'static,
    {
        let parameters = parameters.as_object().cloned().unwrap_or_default();
        let function = Function {
            name: name.into(),
            description: description.into(),
            parameters,
            read_only: false,
            call: Arc::new(move |args| Box::pin(call(args))),
        };
        Tool { function }
    }

    /// Declares that the tool changes nothing, so it needs no approval and may be repeated after a crash.
    #[must_use]
    pub fn read_only(self) -> Tool {
        Tool { function: Function { read_only: true, ..self.function } }
    }
}

impl Cluster {
    /// Reads a cluster file, or the `cluster.yaml` in a folder. The error lists every problem in it.
    pub fn load(path: impl AsRef<Path>) -> Result<Cluster, Error> {
        let spec = convoke_spec::Cluster::load(path.as_ref(), &Default::default()).map_err(to_error)?;
        Ok(Cluster { spec })
    }

    /// Adds a tool to a server that the file declares as `SERVER: {builtin: functions}`.
    pub fn tool(mut self, server: &str, tool: Tool) -> Result<Cluster, Error> {
        let function = tool.function;
        let Some(Transport::Builtin(Builtin::Functions(functions))) =
            self.spec.servers.get_mut(server).map(|server| &mut server.transport)
        else {
            return Err(to_error(format!(
                "the cluster file needs `{server}: {{builtin: functions}}` under `mcp_servers`"
            )));
        };
        if functions.iter().any(|other| other.name == function.name) {
            return Err(to_error(format!("`{server}` already has a tool `{}`", function.name)));
        }
        functions.push(function);
        Ok(self)
    }

    /// Opens the store in this folder or at this `postgres://` URL, and creates it if necessary. The
    /// `convoke` command uses `.convoke` beside the cluster file by default.
    pub async fn open(self, store: impl AsRef<Path>) -> Result<Team, Error> {
        let address = convoke_store::Address::new(Some(store.as_ref()), &self.spec.path);
        let store = convoke_runtime::open_store(address, &self.spec.path).await.map_err(to_error)?;
        Ok(Team { runtime: Runtime::new(self.spec, store, Default::default()) })
    }
}

impl Team {
    /// Starts a run of the agent or workflow `to`. The run is on disk when this returns.
    pub async fn start(&self, to: &str, input: impl Into<Value>) -> Result<Run, Error> {
        let request = RunRequest {
            to: Some(to.into()),
            input: input.into(),
            caller: convoke_spec::LOCAL_CALLER.into(),
            ..RunRequest::default()
        };
        let submitted = self.runtime.submit(request).await.map_err(to_error)?;
        Ok(self.spawn_driver(submitted))
    }

    /// Resumes a run after a crash or a person's decision. [`Run::next_event`] starts again from its first
    /// event.
    pub async fn resume(&self, id: &str) -> Result<Run, Error> {
        let id = self.runtime.store().find_own(id).await.map_err(to_error)?;
        Ok(self.spawn_driver(id.into()))
    }

    /// Drives the run in the background, until it ends or waits for a person.
    fn spawn_driver(&self, submitted: SubmittedRun) -> Run {
        let id = submitted.run.clone();
        let runtime = self.runtime.clone();
        let driver = tokio::spawn(async move {
            runtime
                .drive_while(submitted, |outcome| {
                    !matches!(outcome, DriveOutcome::Waiting { for_person: true, .. })
                })
                .await
        });
        Run { id, store: self.runtime.store().clone(), driver, unread: VecDeque::new(), last_fetched_seq: 0 }
    }

    /// Stops the cluster's MCP servers and closes the store. Wait for the runs first.
    pub async fn close(self) {
        self.runtime.stop();
        self.runtime.close().await;
        self.runtime.store().close().await;
    }
}

impl Run {
    /// The run's id, which [`Team::resume`] and the `convoke` command accept.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Returns the next event of the run's journal, or `None` once the run has ended or waits for a person.
    pub async fn next_event(&mut self) -> Result<Option<Value>, Error> {
        while self.unread.is_empty() {
            // This is checked before the fetch, so that events written just before the end are not missed.
            let is_last = self.driver.is_finished();
            self.unread =
                self.store.events_page(&self.id, self.last_fetched_seq, 256).await.map_err(to_error)?.into();
            match self.unread.back() {
                Some(record) => self.last_fetched_seq = record.seq,
                None if is_last => break,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        Ok(self.unread.pop_front().map(|record| json!(record)))
    }

    /// Waits until the run ends or needs a person. Returns the run as JSON, with its `state`, `output`,
    /// `error` and `inbox`.
    pub async fn wait(self) -> Result<Value, Error> {
        self.driver.await.map_err(to_error)?.map_err(to_error)?;
        Ok(json!(self.store.run(&self.id).await.map_err(to_error)?))
    }
}

/// Lets runs read PDF, Word, Excel and PowerPoint files. Call it first in `main`.
///
/// Each such file is parsed by another copy of your program, so that a damaged one cannot crash this one. In that
/// copy, this function does the work and never returns.
pub fn enable_documents() {
    convoke_documents::serve_if_asked();
}
