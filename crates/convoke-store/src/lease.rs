//! Working on a run: one owner at a time, whose commits carry a fencing number.

use crate::append::Appender;
use crate::clusters::{check_own, in_cluster, settle_cluster};
use crate::db::{Db, TURN};
use crate::doorbell::Doorbell;
use crate::error::no_run;
use crate::owner::Liveness;
use crate::{Error, Kept, Record, Result, Roster, Store, encode, inbox, journal};
use convoke_core::{Event, ItemId, RunId, TaskId, Time};

/// The right to append to a run, until someone else claims it.
#[derive(Debug)]
pub struct Lease {
    pub(crate) run: RunId,
    pub(crate) fence: i64,
    /// The owner has read all mail up to here.
    pub seen: i64,
    /// `None` for a run that is left to a worker.
    pub(crate) bell: Option<Doorbell>,
}

pub enum Claim {
    Claimed(Claimed),
    /// A live process is working on it.
    Busy,
    Ended,
}

pub struct Claimed {
    pub lease: Lease,
    /// The hash of the definitions that the run began with.
    pub definitions: String,
    /// The hash of its tools.
    pub catalog: String,
    pub journal: Vec<Record>,
}

#[derive(Debug, Default)]
pub struct Commit {
    pub events: Vec<(TaskId, Event)>,
    pub blobs: Vec<(String, Vec<u8>)>,
    pub expired: Vec<ItemId>,
}

/// Why a run can go no further in this process.
#[derive(Debug, Default)]
pub struct Pause {
    pub needs_person: bool,
    /// When it can move again, if nothing happens before.
    pub until: Option<Time>,
    /// The agents and workflows that have work for another worker.
    pub wants: Vec<String>,
    /// This process holds connections of the run's own, so it is best carried on here.
    pub is_home: bool,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.expired.is_empty()
    }

    /// Locks, signals, the cache and memories are shared with other runs. Only a run's owner gives it a lock
    /// or a listener, so one that has none cannot come to have one meanwhile.
    fn take_turn(&self, db: &Db, run: &RunId) -> Result<()> {
        use Event::*;
        let is_shared = |(_, event): &(_, Event)| {
            matches!(
                event,
                LockRequested { .. }
                    | Listening { .. }
                    | Emitted { .. }
                    | Remembered { .. }
                    | TaskEnded { cache: Some(_), .. }
            )
        };
        let sql = "SELECT pg_advisory_xact_lock(?1) WHERE ?2
            OR EXISTS (SELECT FROM locks WHERE run = ?3) OR EXISTS (SELECT FROM listeners WHERE run = ?3)";
        match db.is_postgres() {
            true => db.execute(sql, (TURN, self.events.iter().any(is_shared), run.as_str())),
            false => Ok(()),
        }
    }
}

impl Lease {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// Ends when the run may have mail that the owner has not read.
    pub async fn rung(&self) {
        match &self.bell {
            Some(bell) => bell.rung.notified().await,
            None => std::future::pending().await,
        }
    }
}

impl Store {
    /// Takes the run, unless it has ended or its owner is alive.
    pub async fn claim(&self, run: &RunId) -> Result<Claim> {
        let (me, store, id) = (self.owner().await?, self.clone(), run.clone());
        let taken = self.write(move |db| {
            let sql = "SELECT owner, ended_at IS NOT NULL, fence, definitions, catalog, last_seq FROM runs \
                WHERE id = ?1";
            let (owner, has_ended, fence, definitions, catalog, last): (
                Option<String>,
                bool,
                i64,
                _,
                _,
                i64,
            ) = db.row(&db.holding(sql), [id.as_str()])?.ok_or_else(|| no_run(id.as_str()))?;
            check_own(db, &store.cluster, &id)?;
            if has_ended {
                return Ok(Err(Claim::Ended));
            }
            if owner.map_or(Ok(false), |owner| Liveness::new(&store).is_working(db, &owner, &id))? {
                return Ok(Err(Claim::Busy));
            }
            settle_cluster(db, &store, &id)?;
            let sql = db.pick(
                "UPDATE runs SET owner = ?2, fence = fence + 1, due_at = created_at WHERE id = ?1",
                "UPDATE runs SET owner = ?2, fence = fence + 1, due_at = created_at, wants = NULL \
                 WHERE id = ?1",
            );
            db.execute(sql, (id.as_str(), &me))?;
            Ok(Ok((fence + 1, definitions, catalog, last, Some(store.inner.bells.hang(&id)))))
        });
        let (fence, definitions, catalog, last, bell) = match taken.await? {
            Ok(taken) => taken,
            Err(claim) => return Ok(claim),
        };
        let journal = self.events(run, 0).await?;
        let seen = journal.last().map_or(0, |record| record.seq);
        if seen < last || seen != journal.len() as i64 {
            return Err(Error::Damaged(format!("events of run {run} are missing")));
        }
        Ok(Claim::Claimed(Claimed {
            lease: Lease { run: run.clone(), fence, seen, bell },
            definitions,
            catalog,
            journal,
        }))
    }

    /// Puts `commit` on disk. Returns its events as recorded, then any mail that the owner has not seen.
    /// A commit that ends the root task also gives the run up.
    pub async fn commit(&self, lease: &mut Lease, commit: Commit) -> Result<(Vec<Record>, Vec<Record>)> {
        let (run, fence, seen) = (lease.run.clone(), lease.fence, lease.seen);
        let mut is_repeat = false;
        let written = self.write(move |db| {
            commit.take_turn(db, &run)?;
            let mut journal = Appender::open(db, &run)?;
            if journal.fence != fence {
                return Err(Error::LeaseLost(run.clone()));
            }
            // Under this fence, an event that is not mail can only be from a try whose answer was lost.
            if std::mem::replace(&mut is_repeat, true) {
                let sql = "SELECT * FROM events WHERE run = ?1 AND seq > ?2 AND NOT outside ORDER BY seq";
                let records = journal::whole(db, sql, (run.as_str(), seen))?;
                if !records.is_empty() {
                    return Ok((records, journal::mail(db, &run, seen)?));
                }
            }
            commit.blobs.iter().try_for_each(|(hash, bytes)| journal.add_blob(hash, bytes))?;
            let records: Vec<_> = commit
                .events
                .iter()
                .map(|(task, event)| journal.push(task.clone(), event.clone()))
                .collect::<Result<_>>()?;
            commit.expired.iter().try_for_each(|item| inbox::expire(&mut journal, item))?;
            Ok((records, if journal.finish(seen)? { journal::mail(db, &run, seen)? } else { Vec::new() }))
        });
        let (records, mail) = written.await?;
        lease.seen =
            records.last().into_iter().chain(mail.last()).map(|record| record.seq).fold(seen, i64::max);
        Ok((records, mail))
    }

    /// Gives up a run that can go no further for now. Refuses, returning false, if it has unread mail.
    pub async fn release(&self, lease: &Lease, pause: Pause) -> Result<bool> {
        let (run, fence, seen) = (lease.run.clone(), lease.fence, lease.seen);
        let (Pause { needs_person, until, wants, is_home }, mut is_repeat) = (pause, false);
        self.write(move |db| {
            let mut journal = Appender::open(db, &run)?;
            if journal.fence != fence {
                return Err(Error::LeaseLost(run.clone()));
            }
            // An earlier try may have gone through, with its answer lost.
            if std::mem::replace(&mut is_repeat, true)
                && db.value("SELECT owner IS NULL FROM runs WHERE id = ?1", [run.as_str()])? == Some(true)
            {
                return Ok(true);
            }
            if journal.mail_seq > seen {
                return Ok(false);
            }
            let sql = "SELECT id FROM inbox WHERE run = ?1 AND status = 'open'
                AND (SELECT state FROM runs WHERE id = ?1) != 'input_required' ORDER BY seq";
            let open: Vec<String> = db.values(sql, [run.as_str()])?;
            // An event or a lock may move the run too, and its caller must still hear what it asks.
            let is_news = !open.is_empty() && (needs_person || wants.is_empty() && !is_asking(db, &run)?);
            if is_news {
                journal.push(
                    TaskId::root(),
                    Event::RunWaiting { items: open.into_iter().map(ItemId::new).collect() },
                )?;
            }
            if db.is_postgres() && (is_home || !wants.is_empty()) {
                let sql = "UPDATE runs SET wants = nullif(?2, '[]'),
                    homes = iif(?3, array_remove(homes, owner) || owner, homes) WHERE id = ?1";
                db.execute(sql, (run.as_str(), encode(&wants), is_home))?;
            }
            let sql = "UPDATE runs SET owner = NULL, last_seq = ?3, seen_seq = ?3, due_at = ?4,
                status_at = coalesce(?5, status_at),
                state = iif(?2, 'input_required', (SELECT state FROM tasks WHERE run = ?1 AND id = 'main'))
                WHERE id = ?1";
            let (due, changed) = (until.map(|time| time.0), is_news.then_some(journal.time.0));
            db.changes(sql, (run.as_str(), needs_person, journal.seq, due, changed))
        })
        .await
    }

    /// Gives up a run as it stands, for whoever resumes it.
    pub async fn abandon(&self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE runs SET owner = NULL WHERE id = ?1 AND fence = ?2";
        self.change(sql, (lease.run.to_string(), lease.fence)).await.map(drop)
    }

    /// Replaces the tools that the run keeps, which each worker lists only its own part of.
    pub async fn keep_catalog(&self, lease: &Lease, catalog: Kept) -> Result<()> {
        let (run, fence) = (lease.run.to_string(), lease.fence);
        self.write(move |db| {
            catalog.store(db)?;
            db.execute(
                "UPDATE runs SET catalog = ?3 WHERE id = ?1 AND fence = ?2",
                (&run, fence, catalog.hash()),
            )
        })
        .await
    }

    /// The runs that a worker could move now and that no process is working on, longest due first, with their
    /// callers.
    pub async fn due(&self) -> Result<Vec<(RunId, String)>> {
        macro_rules! due_if {
            ($condition:literal) => {
                concat!(
                    "SELECT id, caller, owner FROM runs WHERE ",
                    $condition,
                    " AND ",
                    in_cluster!(),
                    " ORDER BY due_at"
                )
            };
        }
        let store = self.clone();
        self.read(move |db| {
            // What a run wants of other workers is anybody's once none names an agent any more.
            let sql = if db.is_postgres() && !Roster::read(db, &store.cluster)?.is_divided() {
                due_if!("(due_at <= ?2 OR wants IS NOT NULL)")
            } else {
                due_if!("due_at <= ?2")
            };
            let rows: Vec<(String, String, Option<String>)> =
                db.rows(sql, (&*store.cluster, crate::now().0))?;
            let mut liveness = Liveness::new(&store);
            let free = rows.into_iter().filter_map(|(run, caller, owner)| {
                let run = RunId::new(run);
                let is_taken =
                    owner.is_some_and(|owner| liveness.is_working(db, &owner, &run).unwrap_or(true));
                (!is_taken).then_some((run, caller))
            });
            Ok(free.collect())
        })
        .await
    }

    /// Whether a live process is working on the run.
    pub async fn is_owned(&self, run: &RunId) -> Result<bool> {
        let (run, store) = (run.clone(), self.clone());
        self.read(move |db| {
            let owner: Option<Option<String>> =
                db.value("SELECT owner FROM runs WHERE id = ?1", [run.as_str()])?;
            owner.flatten().map_or(Ok(false), |owner| Liveness::new(&store).is_working(db, &owner, &run))
        })
        .await
    }

    /// Whether the last that happened in the run is that it came to rest with something in the inbox.
    pub async fn is_asking(&self, run: &RunId) -> Result<bool> {
        let run = run.clone();
        self.read(move |db| is_asking(db, &run)).await
    }
}

fn is_asking(db: &Db, run: &RunId) -> Result<bool> {
    let sql =
        r#"SELECT body LIKE '{"type":"run_waiting"%' FROM events WHERE run = ?1 ORDER BY seq DESC LIMIT 1"#;
    Ok(db.value(sql, [run.as_str()])? == Some(true))
}
