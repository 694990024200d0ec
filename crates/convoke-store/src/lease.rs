//! Working on a run: one owner at a time, whose commits carry a fencing number.

use crate::append::Appender;
use crate::doorbell::Doorbell;
use crate::error::no_run;
use crate::owner::{Owner, is_alive};
use crate::{Error, Record, Result, Store, inbox, journal};
use convoke_core::{Event, ItemId, RunId, TaskId, Time};

use std::collections::HashMap;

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
    pub journal: Vec<Record>,
}

#[derive(Debug, Default)]
pub struct Commit {
    pub events: Vec<(TaskId, Event)>,
    pub blobs: Vec<(String, Vec<u8>)>,
    pub expired: Vec<ItemId>,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.expired.is_empty()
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
    pub(crate) fn owner(&self) -> Result<String> {
        let mut owner = crate::lock(&self.0.owner);
        Ok(match &*owner {
            Some(owner) => owner.id.clone(),
            None => owner.insert(Owner::register(&self.0.folder, self.0.lease)?).id.clone(),
        })
    }

    /// Takes the run, unless it has ended or its owner is alive.
    pub async fn claim(&self, run: &RunId) -> Result<Claim> {
        let (me, folder, bells, id) =
            (self.owner()?, self.0.folder.clone(), self.0.bells.clone(), run.clone());
        let taken = self.write(move |db| {
            let sql = "SELECT owner, ended_at IS NOT NULL, fence, definitions, last_seq FROM runs
                WHERE id = ?1";
            let (owner, has_ended, fence, definitions, last): (Option<String>, bool, i64, String, i64) =
                db.row(sql, [id.as_str()])?.ok_or_else(|| no_run(id.as_str()))?;
            if has_ended {
                return Ok(Err(Claim::Ended));
            }
            if owner.map_or(Ok(false), |owner| is_alive(&folder, &owner))? {
                return Ok(Err(Claim::Busy));
            }
            let sql = "UPDATE runs SET owner = ?2, fence = fence + 1,
                due_at = min(coalesce(due_at, created_at), created_at) WHERE id = ?1";
            db.execute(sql, (id.as_str(), me))?;
            Ok(Ok((fence + 1, definitions, last, Some(bells.hang(&id)))))
        });
        let (fence, definitions, last, bell) = match taken.await? {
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
            journal,
        }))
    }

    /// Puts `commit` on disk. Returns its events as recorded, then any mail that the owner has not seen.
    /// A commit that ends the root task also gives the run up.
    pub async fn commit(&self, lease: &mut Lease, commit: Commit) -> Result<(Vec<Record>, Vec<Record>)> {
        let (run, fence, seen) = (lease.run.clone(), lease.fence, lease.seen);
        let written = self.write(move |db| {
            let mut journal = Appender::open(db, &run)?;
            if journal.fence != fence {
                return Err(Error::LeaseLost(run));
            }
            commit.blobs.iter().try_for_each(|(hash, bytes)| journal.add_blob(hash, bytes))?;
            let records: Vec<_> = commit
                .events
                .into_iter()
                .map(|(task, event)| journal.push(task, event))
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
    pub async fn release(&self, lease: &Lease, needs_person: bool, until: Option<Time>) -> Result<bool> {
        let (run, fence, seen) = (lease.run.clone(), lease.fence, lease.seen);
        self.write(move |db| {
            let mut journal = Appender::open(db, &run)?;
            if journal.fence != fence {
                return Err(Error::LeaseLost(run));
            }
            if journal.mail_seq > seen {
                return Ok(false);
            }
            let sql = "SELECT id FROM inbox WHERE run = ?1 AND status = 'open'
                AND (SELECT state FROM runs WHERE id = ?1) != 'input_required' ORDER BY seq";
            let open: Vec<String> = db.values(sql, [run.as_str()])?;
            let is_news = needs_person && !open.is_empty();
            if is_news {
                journal.push(
                    TaskId::root(),
                    Event::RunWaiting { items: open.into_iter().map(ItemId::new).collect() },
                )?;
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

    /// The runs that a worker could move now and that no live process has, longest due first, with their callers.
    pub async fn due(&self) -> Result<Vec<(RunId, String)>> {
        let sql = "SELECT id, caller, owner FROM runs WHERE due_at <= ?1
            AND (owner IS NULL OR owner IS NOT ?2) ORDER BY due_at";
        let me = crate::lock(&self.0.owner).as_ref().map(|owner| owner.id.clone());
        let rows: Vec<(String, String, Option<String>)> = self.rows(sql, (crate::now().0, me)).await?;
        let mut alive = HashMap::new();
        let mut is_free = |owner: String| {
            !*alive.entry(owner).or_insert_with_key(|owner| is_alive(&self.0.folder, owner).unwrap_or(true))
        };
        Ok(rows
            .into_iter()
            .filter_map(|(run, caller, owner)| {
                owner.is_none_or(&mut is_free).then(|| (RunId::new(run), caller))
            })
            .collect())
    }

    /// Whether a live process is working on the run.
    pub async fn is_owned(&self, run: &RunId) -> Result<bool> {
        let owner: Option<Option<String>> =
            self.value("SELECT owner FROM runs WHERE id = ?1", [run.to_string()]).await?;
        Ok(owner.flatten().map_or(Ok(false), |owner| is_alive(&self.0.folder, &owner))?)
    }
}
