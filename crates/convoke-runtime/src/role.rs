//! The role of this process in a deployment, which decides for which agents and workflows it makes the calls.

use crate::{Error, Runtime};
use convoke_core::RunId;
use convoke_core::config::definition::Definitions;
use convoke_store::{Store, WorkerAgents, WorkerRegistry};
use std::collections::BTreeSet;

/// What a process does with the runs in its store.
#[derive(Clone, Default, PartialEq)]
pub enum ProcessRole {
    /// It drives the runs that it submits.
    #[default]
    Standalone,
    /// It only stores runs for workers to drive, so it needs no model or MCP server.
    FrontEnd,
    /// It makes the calls of these agents, and leaves the rest to other workers.
    Worker(WorkerAgents),
}

/// The agents and workflows whose calls this process makes at the moment.
pub(crate) enum AssignedAgents {
    All,
    /// The work is divided. A worker that names agents takes those. One that names none takes every agent that no
    /// worker in `registry` has named.
    Subset {
        own: WorkerAgents,
        registry: WorkerRegistry,
    },
}

impl AssignedAgents {
    pub(crate) fn contains(&self, name: &str) -> bool {
        match self {
            AssignedAgents::All => true,
            AssignedAgents::Subset { own, registry } => registry.allows(own, name),
        }
    }
}

/// The MCP servers that are used by the agents and workflows that `is_assigned` accepts.
fn servers_used_by(definitions: &Definitions, is_assigned: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let reach = definitions.assigned_dependencies(definitions.names(), is_assigned);
    reach.tools.iter().map(|(_, tool)| tool.server.as_str()).collect()
}

impl ProcessRole {
    /// A worker that names its agents can also run any workflow that needs only their MCP servers. This records
    /// those workflows.
    pub(crate) fn add_runnable_workflows(&mut self, definitions: &Definitions) {
        let ProcessRole::Worker(worker) = self else { return };
        if worker.named.is_empty() {
            return;
        }
        let own_servers = servers_used_by(definitions, |name| worker.named.contains(name));
        let is_runnable = |workflow: &&String| {
            servers_used_by(definitions, |name| name == *workflow).is_subset(&own_servers)
        };
        worker.runnable_workflows = definitions.workflows.keys().filter(is_runnable).cloned().collect();
    }
}

impl Runtime {
    /// Records in the store which agents and workflows this process takes.
    pub async fn register_worker(&self) -> Result<(), Error> {
        match &self.shared.options.role {
            ProcessRole::Standalone => self.shared.store.register_worker(&WorkerAgents::default()).await?,
            ProcessRole::Worker(worker) => self.shared.store.register_worker(worker).await?,
            ProcessRole::FrontEnd => {}
        }
        Ok(())
    }

    /// Works out which calls this process should make. On a shared store, even a standalone command leaves alone
    /// the agents that a worker has named.
    pub(crate) async fn assigned_agents(&self, store: &Store) -> Result<AssignedAgents, Error> {
        let own = match &self.shared.options.role {
            ProcessRole::Worker(worker) => worker.clone(),
            ProcessRole::Standalone if store.is_postgres() => WorkerAgents::default(),
            ProcessRole::Standalone | ProcessRole::FrontEnd => return Ok(AssignedAgents::All),
        };
        let registry = store.worker_registry().await?;
        if registry.has_reserved_agents() || !own.named.is_empty() {
            Ok(AssignedAgents::Subset { own, registry })
        } else {
            Ok(AssignedAgents::All)
        }
    }

    /// Whether the run has MCP connections of its own here, which it would lose if another process resumed it.
    pub fn holds_connections_of(&self, run: &RunId) -> bool {
        self.shared.servers.has_state_for(run)
    }

    /// The MCP servers that this process may have to call. It is empty while the store cannot be read.
    pub(crate) async fn assigned_servers(&self) -> BTreeSet<&str> {
        let cluster = &self.shared.cluster;
        match self.assigned_agents(&self.shared.store).await {
            Ok(_) if self.shared.options.role == ProcessRole::FrontEnd => BTreeSet::new(),
            Ok(AssignedAgents::All) => cluster.servers.keys().map(String::as_str).collect(),
            Ok(assigned) => servers_used_by(&cluster.definitions, |name| assigned.contains(name)),
            Err(error) => {
                tracing::debug!(%error, "cannot read which agents are assigned to this process");
                BTreeSet::new()
            }
        }
    }
}
