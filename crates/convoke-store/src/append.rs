//! Appending events to a run.

use crate::db::{Db, present};
use crate::{Record, Result, encode, error::no_run, now};
use convoke_core::{Assignment, Event, RunId, TaskId, Time};
use std::sync::Arc;

/// Mail that is yet to be posted.
pub(crate) type Outbox = Vec<(RunId, TaskId, Event)>;

/// One run's journal, open for appending inside a transaction.
pub(crate) struct Appender<'c> {
    pub(crate) db: &'c Db,
    pub(crate) run: RunId,
    pub(crate) time: Time,
    pub(crate) seq: i64,
    pub(crate) mail_seq: i64,
    pub(crate) fence: i64,
    pub(crate) has_ended: bool,
    /// Mail that the appended events give rise to, for this run or others.
    pub(crate) outbox: Outbox,
}

impl<'c> Appender<'c> {
    pub(crate) fn open(db: &'c Db, run: &RunId) -> Result<Self> {
        let sql = "SELECT last_seq, mail_seq, fence, ended_at IS NOT NULL FROM runs WHERE id = ?1";
        let (seq, mail_seq, fence, has_ended) =
            db.row(&db.holding(sql), [run.as_str()])?.ok_or_else(|| no_run(run.as_str()))?;
        Ok(Appender {
            db,
            run: run.clone(),
            time: now(),
            seq,
            mail_seq,
            fence,
            has_ended,
            outbox: Vec::new(),
        })
    }

    /// Appends an event that the run's owner knows of.
    pub(crate) fn push(&mut self, task: TaskId, event: Event) -> Result<Record> {
        self.insert(task, event, false)
    }

    /// Appends an event that the run's owner has yet to hear of.
    pub(crate) fn post(&mut self, task: TaskId, event: Event) -> Result<()> {
        self.post_quietly(task, event)?;
        self.db.mailed.borrow_mut().push(self.run.clone());
        let sql = "UPDATE runs SET due_at = iif(ended_at IS NULL, ?2, NULL),
                   status_at = iif(state = 'input_required', ?2, status_at),
                   state = iif(state = 'input_required', 'pending', state) WHERE id = ?1";
        self.db.execute(sql, (self.run.as_str(), self.time.0))
    }

    /// The same, for an event that does not make the run due.
    pub(crate) fn post_quietly(&mut self, task: TaskId, event: Event) -> Result<()> {
        self.insert(task, event, true)?;
        self.mail_seq = self.seq;
        Ok(())
    }

    /// Saves the run's counters and delivers the outbox. Says whether the run has mail after `seen`.
    pub(crate) fn finish(self, seen: i64) -> Result<bool> {
        let sql = "UPDATE runs SET last_seq = ?2, mail_seq = ?3 WHERE id = ?1";
        self.db.execute(sql, (self.run.as_str(), self.seq, self.mail_seq))?;
        let has_mail = self.mail_seq > seen || self.outbox.iter().any(|(run, ..)| *run == self.run);
        deliver(self.db, self.outbox).map(|()| has_mail)
    }

    fn insert(&mut self, task: TaskId, event: Event, outside: bool) -> Result<Record> {
        self.seq += 1;
        self.index(&task, &event)?;
        let (body, needs) = self.body(&task, &event)?;
        let (run, id) = (self.run.as_str(), task.as_str());
        // The first event comes before the root task's row.
        let sql = "SELECT coalesce((SELECT agent FROM tasks WHERE run = ?1 AND id = ?2),
            (SELECT target FROM runs WHERE id = ?1))";
        let agent: String = present(self.db.value(sql, (run, id))?)?;
        let sql = "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        self.db.execute(sql, (run, self.seq, self.time.0, id, &agent, outside, body, needs))?;
        Ok(Record { seq: self.seq, time: self.time, run: self.run.clone(), task, agent, event })
    }

    pub(crate) fn add_blob(&self, hash: &str, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO blobs VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        self.db.execute(sql, (self.run.as_str(), hash, bytes))
    }

    /// Every item of a `for_each` is given the list that it came from. Stored with each, that would grow with
    /// the square of the list.
    fn body(&self, task: &TaskId, event: &Event) -> Result<(String, Option<String>)> {
        let mut stored = task.is_in_item().then(|| event.clone());
        let Some(assignment) =
            stored.as_mut().and_then(crate::journal::assignment).filter(|it| !it.needs.is_empty())
        else {
            return Ok((encode(event), None));
        };
        let needs = std::mem::take(&mut Arc::<Assignment>::make_mut(assignment).needs);
        let sql = "SELECT 1 FROM blobs WHERE run = ?1 AND hash = ?2";
        if self.db.value::<i64>(sql, (self.run.as_str(), needs.hash()))?.is_none() {
            self.add_blob(needs.hash(), encode(&needs).as_bytes())?;
        }
        Ok((encode(&stored), Some(needs.hash().to_owned())))
    }
}

pub(crate) fn deliver(db: &Db, outbox: Outbox) -> Result<()> {
    outbox.into_iter().try_for_each(|(run, task, event)| {
        let mut journal = Appender::open(db, &run)?;
        journal.post(task, event)?;
        journal.finish(0).map(drop)
    })
}
