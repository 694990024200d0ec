//! Which workers there are on PostgreSQL, and which of them may work on what.

use crate::clusters::in_cluster;
use crate::db::{Db, present};
use crate::{Result, Store, TaskRow, decode, encode, now};
use convoke_core::{RunId, State, digest, worker_for};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// What a worker takes. Workers that agree in `named` share a queue. It is stored: add fields with defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Crew {
    /// Its `--agents`. With none, it takes whatever no other has named.
    pub named: BTreeSet<String>,
    /// The workflows that need no server beyond those of `named`.
    pub able: BTreeSet<String>,
    /// Temporal's task queue. A worker without one looks in the store for work.
    pub queue: Option<String>,
}

impl Crew {
    /// The queue that only this one of its workers takes from.
    pub(crate) fn own_queue(&self, owner: &str) -> Option<String> {
        Some(format!("{}.{owner}", self.queue.as_ref()?))
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Roster {
    live: BTreeSet<Crew>,
    /// Named by a worker that is running, or was lately and may be restarting.
    reserved: BTreeSet<String>,
}

impl Roster {
    pub(crate) fn read(db: &Db, cluster: &str) -> Result<Roster> {
        let sql = concat!(
            "SELECT DISTINCT crew, id IN (SELECT id FROM alive) FROM owners WHERE crew IS NOT NULL
            AND (beat > now() - interval '10 minutes' OR id IN (SELECT id FROM alive)) AND ",
            in_cluster!()
        );
        let mut roster = Roster::default();
        for (crew, is_alive) in db.rows::<(String, bool)>(sql, [cluster])? {
            let crew: Crew = decode(&crew)?;
            roster.reserved.extend(crew.named.iter().cloned());
            roster.live.extend(is_alive.then_some(crew));
        }
        Ok(roster)
    }

    pub fn lets(&self, crew: &Crew, name: &str) -> bool {
        crew.named.contains(name)
            || (crew.named.is_empty() || crew.able.contains(name)) && !self.reserved.contains(name)
    }

    pub(crate) fn lets_any(&self, crew: &Crew, names: &[String]) -> bool {
        names.iter().any(|name| self.lets(crew, name))
    }

    /// Whether a worker is running, or is expected back.
    pub fn is_staffed(&self) -> bool {
        !self.live.is_empty() || self.is_divided()
    }

    /// Whether any worker has named an agent.
    pub fn is_divided(&self) -> bool {
        !self.reserved.is_empty()
    }

    /// The queue of a crew that takes one of `wants`. A run with news goes to any other, which can at least
    /// wind it down or say what it waits for. Runs are spread evenly over the queues that will do.
    pub(crate) fn route(&self, run: &RunId, wants: &[String], has_news: bool) -> Option<String> {
        let queues =
            self.live.iter().filter_map(|crew| Some((self.lets_any(crew, wants), crew.queue.as_ref()?)));
        let usable = queues.filter(|(fits, _)| *fits || has_news);
        let best = usable.max_by_key(|(fits, queue)| (*fits, digest(format!("{run}{queue}").as_bytes())));
        best.map(|(_, queue)| queue.clone())
    }
}

impl Store {
    /// Makes this process known as a worker. On SQLite nobody asks.
    pub async fn enlist(&self, crew: &Crew) -> Result<()> {
        if self.is_postgres() {
            self.change(
                "UPDATE owners SET crew = ?2, cluster = ?3 WHERE id = ?1",
                (self.owner().await?, encode(crew), self.cluster()),
            )
            .await?;
        }
        Ok(())
    }

    /// The task queues of this process as one of `crew`: the crew's, and its own.
    pub async fn queues(&self, crew: &Crew) -> Result<Vec<String>> {
        Ok(crew.queue.clone().into_iter().chain(crew.own_queue(&self.owner().await?)).collect())
    }

    pub async fn roster(&self) -> Result<Roster> {
        let cluster = self.cluster();
        self.read(move |db| Roster::read(db, &cluster)).await
    }

    /// The task queue for workers with these `--agents`. Each cluster in each store has its own, so several can
    /// share a namespace.
    pub async fn queue_for(&self, named: &BTreeSet<String>) -> Result<String> {
        let store: String = present(self.value("SELECT id FROM identity", ()).await?)?;
        let store = format!("{store}-{}", &digest(self.cluster.as_bytes())[..8]);
        Ok(match named.first() {
            None => format!("convoke-{store}"),
            Some(first) => format!("convoke-{store}-{first}-{}", &digest(encode(named).as_bytes())[..8]),
        })
    }
}

/// Adds to the tasks that wait for a worker that there is none.
pub(crate) fn explain_waits(db: &Db, run: &str, tasks: &mut [TaskRow]) -> Result<()> {
    let sql = "SELECT coalesce(wants, '[]'), cluster FROM runs WHERE id = ?1 AND (due_at <= ?2 OR wants IS NOT NULL)
        AND (owner IS NULL OR owner NOT IN (SELECT id FROM alive))";
    let wants = if db.is_postgres() { db.row::<(String, String)>(sql, (run, now().0))? } else { None };
    let Some((wants, cluster)) = wants else { return Ok(()) };
    let (roster, mut wants) = (Roster::read(db, &cluster)?, decode::<Vec<String>>(&wants)?);
    wants.retain(|name| !roster.live.iter().any(|crew| roster.lets(crew, name)));
    for task in tasks
        .iter_mut()
        .filter(|task| matches!(task.state, State::Pending | State::Planning | State::Running))
    {
        match &mut task.waiting_for {
            Some(what) if wants.iter().any(|name| *what == worker_for(name)) => {
                what.push_str(", and none that takes it is running")
            }
            what if roster.live.is_empty() => *what = Some("a worker, and none is running".into()),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_agent_goes_only_to_those_who_name_it() {
        let crew = |queue: &str, named: &[&str]| Crew {
            named: named.iter().map(|name| name.to_string()).collect(),
            able: ["flow".to_owned()].into(),
            queue: Some(queue.into()),
        };
        let reserved = ["db", "browser"].map(String::from).into();
        let roster = Roster { live: [crew("any", &[]), crew("data", &["db"])].into(), reserved };
        let routes = |name: &str, has_news| -> BTreeSet<_> {
            (0..40)
                .filter_map(|run| roster.route(&RunId::new(run.to_string()), &[name.into()], has_news))
                .collect()
        };
        assert_eq!(routes("db", true), ["data".to_owned()].into());
        assert_eq!(routes("lead", false), ["any".to_owned()].into());
        assert_eq!(routes("flow", false).len(), 2);
        assert_eq!((routes("browser", false).len(), routes("browser", true).len()), (0, 2));
    }
}
