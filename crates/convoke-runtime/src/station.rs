//! The role of this process in a deployment, which decides for which agents and workflows it makes the calls.

use crate::{Error, Runtime};
use convoke_core::RunId;
use convoke_core::definition::Definitions;
use convoke_store::{Crew, Roster, Store};
use std::collections::BTreeSet;

/// What a process does with the runs in its store.
#[derive(Clone, Default, PartialEq)]
#[deprecated(note = "rename:ProcessRole")]
pub enum Station {
    /// It drives the runs that it submits.
    #[default]
    #[deprecated(note = "rename:Standalone")]
    Alone,
    /// It only stores runs for workers to drive, so it needs no model or MCP server.
    #[deprecated(note = "rename:FrontEnd")]
    Front,
    /// It makes the calls of these agents, and leaves the rest to other workers.
    Worker(Crew),
}

/// The agents and workflows whose calls this process makes at the moment.
pub(crate) enum AssignedAgents {
    All,
    /// The work is divided. What this worker takes also depends on what the other workers in `roster` have named.
    Subset {
        own: Crew,
        roster: Roster,
    },
}

impl AssignedAgents {
    pub(crate) fn contains(&self, name: &str) -> bool {
        match self {
            AssignedAgents::All => true,
            AssignedAgents::Subset { own, roster } => roster.lets(own, name),
        }
    }
}

/// The MCP servers that are used by the agents and workflows that `is_assigned` accepts.
fn servers_used_by(definitions: &Definitions, is_assigned: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let reach = definitions.reach_for(definitions.names(), is_assigned);
    reach.tools.iter().map(|(_, tool)| tool.server.as_str()).collect()
}

impl Station {
    /// A worker that names its agents can also run any workflow that needs only their MCP servers. This records
    /// those workflows.
    pub(crate) fn add_runnable_workflows(&mut self, definitions: &Definitions) {
        let Station::Worker(worker) = self else { return };
        if worker.named.is_empty() {
            return;
        }
        let own_servers = servers_used_by(definitions, |name| worker.named.contains(name));
        let is_runnable = |workflow: &&String| {
            servers_used_by(definitions, |name| name == *workflow).is_subset(&own_servers)
        };
        worker.able = definitions.workflows.keys().filter(is_runnable).cloned().collect();
    }
}

impl Runtime {
    /// Records in the store which agents and workflows this process takes.
    #[deprecated(note = "rename:register_worker")]
    pub async fn enlist(&self) -> Result<(), Error> {
        match &self.shared.options.station {
            Station::Alone => self.shared.store.enlist(&Crew::default()).await?,
            Station::Worker(worker) => self.shared.store.enlist(worker).await?,
            Station::Front => {}
        }
        Ok(())
    }

    /// Works out which calls this process should make. On a shared store, even a standalone command leaves alone
    /// the agents that a worker has named.
    pub(crate) async fn assigned_agents(&self, store: &Store) -> Result<AssignedAgents, Error> {
        let own = match &self.shared.options.station {
            Station::Worker(worker) => worker.clone(),
            Station::Alone if store.is_postgres() => Crew::default(),
            Station::Alone | Station::Front => return Ok(AssignedAgents::All),
        };
        let roster = store.roster().await?;
        if roster.is_divided() || !own.named.is_empty() {
            Ok(AssignedAgents::Subset { own, roster })
        } else {
            Ok(AssignedAgents::All)
        }
    }

    /// Whether the run has MCP connections of its own here, which it would lose if another process resumed it.
    #[deprecated(note = "rename:holds_connections_of")]
    pub fn is_home_of(&self, run: &RunId) -> bool {
        self.shared.servers.holds(run)
    }

    /// The MCP servers that this process may have to call. It is empty while the store cannot be read.
    pub(crate) async fn assigned_servers(&self) -> BTreeSet<&str> {
        let cluster = &self.shared.cluster;
        match self.assigned_agents(&self.shared.store).await {
            Ok(_) if self.shared.options.station == Station::Front => BTreeSet::new(),
            Ok(AssignedAgents::All) => cluster.servers.keys().map(String::as_str).collect(),
            Ok(assigned) => servers_used_by(&cluster.definitions, |name| assigned.contains(name)),
            Err(error) => {
                tracing::debug!(%error, "cannot read which agents are assigned to this process");
                BTreeSet::new()
            }
        }
    }
}
