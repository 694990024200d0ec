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
use convoke_core::settings::{Builtin, Function, Transport};
use convoke_runtime::{Order, Rest, Runtime, Ticket};
use convoke_store::{Record, Store};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;

/// Why Convoke could not do what it was asked, worded for a person. A run that fails is not an error: see
/// [`Run::wait`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn error(cause: impl Display) -> Error {
    Error(cause.to_string())
}

/// A checked cluster file.
pub struct Cluster(convoke_spec::Cluster);

/// A function that agents and workflows can call.
pub struct Tool(Function);

/// A cluster at work on a store. Clones share its models and servers.
#[derive(Clone)]
pub struct Team(Runtime);

/// A run that is being worked on. Dropping this does not stop it.
pub struct Run {
    id: RunId,
    store: Store,
    work: JoinHandle<Result<Rest, convoke_runtime::Error>>,
    unread: VecDeque<Record>,
    seq: i64,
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
        Tool(Function {
            name: name.into(),
            description: description.into(),
            parameters,
            read_only: false,
            call: Arc::new(move |args| Box::pin(call(args))),
        })
    }

    /// Declares that it changes nothing, so it runs freely and may be repeated after a crash.
    #[must_use]
    pub fn read_only(self) -> Tool {
        Tool(Function { read_only: true, ..self.0 })
    }
}

impl Cluster {
    /// Reads a cluster file, or the `cluster.yaml` in a folder. The error lists every problem in it.
    pub fn load(path: impl AsRef<Path>) -> Result<Cluster, Error> {
        convoke_spec::Cluster::load(path.as_ref(), &Default::default()).map(Cluster).map_err(error)
    }

    /// Adds a tool to a server that the file declares as `SERVER: {builtin: functions}`.
    pub fn tool(mut self, server: &str, Tool(function): Tool) -> Result<Cluster, Error> {
        let Some(Transport::Builtin(Builtin::Functions(all))) =
            self.0.servers.get_mut(server).map(|server| &mut server.transport)
        else {
            return Err(error(format!(
                "the cluster file needs `{server}: {{builtin: functions}}` under `mcp_servers`"
            )));
        };
        if all.iter().any(|other| other.name == function.name) {
            return Err(error(format!("`{server}` already has a tool `{}`", function.name)));
        }
        all.push(function);
        Ok(self)
    }

    /// Opens the store in this folder or at this `postgres://` URL, making it if need be. The command's
    /// default is `.convoke` beside the file.
    pub async fn open(self, store: impl AsRef<Path>) -> Result<Team, Error> {
        let store = convoke_runtime::open_store(
            convoke_store::Address::new(Some(store.as_ref()), &self.0.path),
            &self.0.path,
        )
        .await
        .map_err(error)?;
        Ok(Team(Runtime::new(self.0, store, Default::default())))
    }
}

impl Team {
    /// Starts a run of the agent or workflow `to`. The run is on disk when this returns.
    pub async fn start(&self, to: &str, input: impl Into<Value>) -> Result<Run, Error> {
        let order = Order {
            to: Some(to.into()),
            input: input.into(),
            caller: convoke_spec::LOCAL.into(),
            ..Order::default()
        };
        Ok(self.work_on(self.0.start(order).await.map_err(error)?))
    }

    /// Carries on with a run after a crash or a person's decision. Its events start again from the first.
    pub async fn resume(&self, id: &str) -> Result<Run, Error> {
        Ok(self.work_on(self.0.store().find_own(id).await.map_err(error)?.into()))
    }

    fn work_on(&self, ticket: Ticket) -> Run {
        let (id, runtime) = (ticket.run.clone(), self.0.clone());
        let work = tokio::spawn(async move {
            runtime.see_through(ticket, |rest| !matches!(rest, Rest::Waiting { for_person: true, .. })).await
        });
        Run { id, store: self.0.store().clone(), work, unread: VecDeque::new(), seq: 0 }
    }

    /// Ends the cluster's servers and closes the store. Wait for the runs first.
    pub async fn close(self) {
        self.0.stop();
        self.0.close().await;
        self.0.store().close().await;
    }
}

impl Run {
    /// What [`Team::resume`] and the command take.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// The next event of its journal. `None` once the run has ended or waits for a person.
    pub async fn next_event(&mut self) -> Result<Option<Value>, Error> {
        while self.unread.is_empty() {
            let is_last = self.work.is_finished();
            self.unread = self.store.some_events(&self.id, self.seq, 256).await.map_err(error)?.into();
            match self.unread.back() {
                Some(record) => self.seq = record.seq,
                None if is_last => break,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        Ok(self.unread.pop_front().map(|record| json!(record)))
    }

    /// The run once it has ended or waits for a person, with its `state`, `output`, `error` and `inbox`.
    pub async fn wait(self) -> Result<Value, Error> {
        self.work.await.map_err(error)?.map_err(error)?;
        Ok(json!(self.store.run(&self.id).await.map_err(error)?))
    }
}
