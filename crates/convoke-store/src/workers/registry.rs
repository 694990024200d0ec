//! Which workers a cluster has on PostgreSQL, and which agents and workflows each may run.

use crate::clusters::in_cluster;
use crate::db::{Db, required};
use crate::{Result, Store, decode, encode};
use convoke_core::{RunId, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The agents and workflows that a worker takes. Workers with the same `named` share a task queue. This is
/// stored, so new fields need defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerAgents {
    /// The names from its `--agents`. If there are none, it takes whatever no other worker has named.
    pub named: BTreeSet<String>,
    /// The workflows that it can also run, because they need no server beyond those of `named`.
    #[serde(rename = "able")]
    pub runnable_workflows: BTreeSet<String>,
    /// Its task queue in Temporal. A worker without one polls the store for work.
    pub queue: Option<String>,
}

impl WorkerAgents {
    /// The task queue that only the worker with this owner id takes from.
    pub(crate) fn own_queue(&self, owner: &str) -> Option<String> {
        Some(format!("{}.{owner}", self.queue.as_ref()?))
    }
}

/// A snapshot of a cluster's workers, which decides who may run each agent or workflow.
#[derive(Debug, Default, Serialize)]
pub struct WorkerRegistry {
    /// What the running workers take.
    live: BTreeSet<WorkerAgents>,
    /// The names that some worker has in its `--agents`. That worker is running, or ran recently and may be
    /// restarting.
    reserved: BTreeSet<String>,
}

impl WorkerRegistry {
    pub(crate) fn read(db: &Db, cluster: &str) -> Result<WorkerRegistry> {
        let sql = concat!(
            "SELECT DISTINCT crew, id IN (SELECT id FROM alive) FROM owners WHERE crew IS NOT NULL
            AND (beat > now() - interval '10 minutes' OR id IN (SELECT id FROM alive)) AND ",
            in_cluster!()
        );
        let mut registry = WorkerRegistry::default();
        for (worker, is_alive) in db.rows::<(String, bool)>(sql, [cluster])? {
            let worker: WorkerAgents = decode(&worker)?;
            registry.reserved.extend(worker.named.iter().cloned());
            if is_alive {
                registry.live.insert(worker);
            }
        }
        Ok(registry)
    }

    /// Whether this worker may run the agent or workflow `name`.
    pub fn allows(&self, worker: &WorkerAgents, name: &str) -> bool {
        if worker.named.contains(name) {
            return true;
        }
        let is_capable = worker.named.is_empty() || worker.runnable_workflows.contains(name);
        is_capable && !self.reserved.contains(name)
    }

    pub(crate) fn has_live_workers(&self) -> bool {
        !self.live.is_empty()
    }

    pub(crate) fn has_live_worker_for(&self, name: &str) -> bool {
        self.live.iter().any(|worker| self.allows(worker, name))
    }

    pub(crate) fn allows_any(&self, worker: &WorkerAgents, names: &[String]) -> bool {
        names.iter().any(|name| self.allows(worker, name))
    }

    /// Whether a worker is running, or is expected back.
    pub fn has_workers(&self) -> bool {
        !self.live.is_empty() || self.has_reserved_agents()
    }

    /// Whether any worker has reserved an agent by naming it.
    pub fn has_reserved_agents(&self) -> bool {
        !self.reserved.is_empty()
    }

    /// Picks the task queue of a worker that takes one of `wants`. If there is none, a run that is due goes to any
    /// worker, which can at least cancel it or record what it waits for.
    pub(crate) fn route(&self, run: &RunId, wants: &[String], is_due: bool) -> Option<String> {
        let queues = self
            .live
            .iter()
            .filter_map(|worker| Some((self.allows_any(worker, wants), worker.queue.as_ref()?)));
        let usable = queues.filter(|(fits, _)| *fits || is_due);
        // The hash spreads runs evenly over the queues that are equally good.
        let best = usable.max_by_key(|(fits, queue)| (*fits, digest(format!("{run}{queue}").as_bytes())));
        best.map(|(_, queue)| queue.clone())
    }
}

impl Store {
    /// Records this process as a worker. On SQLite it does nothing, since runs are not routed there.
    pub async fn register_worker(&self, worker: &WorkerAgents) -> Result<()> {
        if self.is_postgres() {
            self.execute(
                "UPDATE owners SET crew = $2, cluster = $3 WHERE id = $1",
                (self.owner().await?, encode(worker), self.cluster()),
            )
            .await?;
        }
        Ok(())
    }

    /// The task queues that this process takes from: the one that it shares with like workers, and its own.
    pub async fn queues(&self, worker: &WorkerAgents) -> Result<Vec<String>> {
        let owner = self.owner().await?;
        Ok(worker.queue.clone().into_iter().chain(worker.own_queue(&owner)).collect())
    }

    /// The cluster's workers as they are now. PostgreSQL only.
    pub async fn worker_registry(&self) -> Result<WorkerRegistry> {
        let cluster = self.cluster();
        self.read(move |db| WorkerRegistry::read(db, &cluster)).await
    }

    /// The task queue for workers with these `--agents`. Each cluster in each store has its own, so several can
    /// share a namespace.
    pub async fn queue_for(&self, named: &BTreeSet<String>) -> Result<String> {
        let store: String = required(self.value("SELECT id FROM identity", ()).await?)?;
        let store = format!("{store}-{}", &digest(self.cluster.as_bytes())[..8]);
        Ok(match named.first() {
            None => format!("convoke-{store}"),
            Some(first) => format!("convoke-{store}-{first}-{}", &digest(encode(named).as_bytes())[..8]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_agent_goes_only_to_the_workers_that_name_it() {
        let worker = |queue: &str, named: &[&str]| WorkerAgents {
            named: named.iter().map(|name| name.to_string()).collect(),
            runnable_workflows: ["flow".to_owned()].into(),
            queue: Some(queue.into()),
        };
        let reserved = ["db", "browser"].map(String::from).into();
        let registry =
            WorkerRegistry { live: [worker("any", &[]), worker("data", &["db"])].into(), reserved };
        let routes = |name: &str, is_due| -> BTreeSet<_> {
            (0..40)
                .filter_map(|run| registry.route(&RunId::new(run.to_string()), &[name.into()], is_due))
                .collect()
        };
        assert_eq!(routes("db", true), ["data".to_owned()].into());
        assert_eq!(routes("lead", false), ["any".to_owned()].into());
        assert_eq!(routes("flow", false).len(), 2);
        assert_eq!((routes("browser", false).len(), routes("browser", true).len()), (0, 2));
    }
}
