//! Appending events to a run's journal, inside a transaction.

use crate::db::{Db, required};
use crate::error::unknown_run;
use crate::journal::run_changes::RunChanges;
use crate::journal::{Record, assignment_mut, notices, report_tables};
use crate::{Result, encode, now};
use convoke_core::{Assignment, Event, RunId, TaskId, Time};
use std::collections::HashMap;
use std::sync::Arc;

/// Sending more than this may take longer than a statement is usually given.
const LARGE_BLOB_BYTES: usize = 8 << 20;

/// An external event that has yet to be appended to its run.
pub(crate) struct OutgoingEvent {
    pub(crate) run: RunId,
    pub(crate) task: TaskId,
    pub(crate) event: Event,
}

/// An event as its row holds it.
struct StoredEvent {
    body: String,
    /// The hash of the blob with the `needs` that were taken out of `body`.
    needs_hash: Option<String>,
}

/// One run's journal, open for appending inside a transaction.
pub(crate) struct Appender<'c> {
    pub(crate) db: &'c Db,
    pub(crate) run: RunId,
    pub(crate) time: Time,
    /// The sequence number of the run's latest event.
    pub(crate) seq: i64,
    pub(crate) last_external_seq: i64,
    /// The run's fencing number, which each claim increases.
    pub(crate) fence: i64,
    pub(crate) has_ended: bool,
    /// The external events that the appended ones cause, for this run or others. `finish` delivers them.
    pub(crate) outgoing: Vec<OutgoingEvent>,
    /// The agents of some of the run's tasks. Any other task's is read when it is needed.
    pub(crate) agents: HashMap<TaskId, String>,
    /// If false, the run is known to have no inbox item, lock or listener.
    pub(crate) may_have_waits: bool,
    pub(super) changes: RunChanges,
}

impl<'c> Appender<'c> {
    /// Reads the run's counters, and locks its row until the transaction ends.
    pub(crate) fn open(db: &'c Db, run: &RunId) -> Result<Self> {
        let sql = "SELECT last_seq, mail_seq, fence, ended_at IS NOT NULL FROM runs WHERE id = $1";
        let (seq, last_external_seq, fence, has_ended) =
            db.row(&db.for_update(sql), [run.as_str()])?.ok_or_else(|| unknown_run(run.as_str()))?;
        Ok(Appender { seq, last_external_seq, fence, has_ended, ..Appender::empty(db, run) })
    }

    /// Starts the journal of a run whose row this transaction has just added.
    pub(crate) fn for_new_run(db: &'c Db, run: &RunId, target: &str) -> Self {
        Appender { agents: [(TaskId::root(), target.to_owned())].into(), ..Appender::empty(db, run) }
    }

    fn empty(db: &'c Db, run: &RunId) -> Self {
        Appender {
            db,
            run: run.clone(),
            time: now(),
            seq: 0,
            last_external_seq: 0,
            fence: 0,
            has_ended: false,
            outgoing: Vec::new(),
            agents: HashMap::new(),
            may_have_waits: true,
            changes: RunChanges::default(),
        }
    }

    /// Appends an event on behalf of the run's owner.
    pub(crate) fn append(&mut self, task: TaskId, event: Event) -> Result<Record> {
        self.insert(task, event, false)
    }

    /// Appends an external event, makes the run due, and wakes its driver after the commit.
    pub(crate) fn append_external(&mut self, task: TaskId, event: Event) -> Result<()> {
        self.append_external_quietly(task, event)?;
        self.db.runs_to_wake.borrow_mut().push(self.run.clone());
        // The statement below reads the run's state.
        if self.changes.state.is_some() {
            self.save_run()?;
        }
        let sql = "UPDATE runs SET due_at = iif(ended_at IS NULL, $2, NULL),
                   status_at = iif(state = 'input_required', $2, status_at),
                   state = iif(state = 'input_required', 'pending', state) WHERE id = $1";
        self.db.execute(sql, (self.run.as_str(), self.time.0))
    }

    /// Appends an external event without making the run due or waking its driver.
    pub(crate) fn append_external_quietly(&mut self, task: TaskId, event: Event) -> Result<()> {
        self.insert(task, event, true)?;
        self.last_external_seq = self.seq;
        Ok(())
    }

    /// Whether the run has external events after `seq`, counting those that `finish` will deliver to it.
    pub(crate) fn has_external_events_after(&self, seq: i64) -> bool {
        self.last_external_seq > seq || self.outgoing.iter().any(|outgoing| outgoing.run == self.run)
    }

    /// Updates the run's row, and delivers the outgoing events.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.save_run()?;
        deliver(self.db, self.outgoing)
    }

    fn insert(&mut self, task: TaskId, event: Event, is_external: bool) -> Result<Record> {
        self.seq += 1;
        self.index(&task, &event)?;
        let stored = self.to_stored(&task, &event)?;
        let agent = self.agent_of(&task)?;
        let sql = "INSERT INTO events VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
        self.db.execute(
            sql,
            (
                self.run.as_str(),
                self.seq,
                self.time.0,
                task.as_str(),
                &agent,
                is_external,
                stored.body,
                stored.needs_hash,
            ),
        )?;
        report_tables::add(self.db, &self.run, &task, &agent, &event)?;
        notices::add_for(self, &task, &agent, &event)?;
        Ok(Record { seq: self.seq, time: self.time, run: self.run.clone(), task, agent, event })
    }

    fn agent_of(&mut self, task: &TaskId) -> Result<String> {
        if let Some(agent) = self.agents.get(task) {
            return Ok(agent.clone());
        }
        let sql = "SELECT coalesce((SELECT agent FROM tasks WHERE run = $1 AND id = $2),
            (SELECT target FROM runs WHERE id = $1))";
        let agent: String = required(self.db.value(sql, (self.run.as_str(), task.as_str()))?)?;
        self.agents.insert(task.clone(), agent.clone());
        Ok(agent)
    }

    pub(crate) fn add_blob(&self, hash: &str, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO blobs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let insert = || self.db.execute(sql, (self.run.as_str(), hash, bytes));
        if bytes.len() > LARGE_BLOB_BYTES { self.db.without_timeout(insert) } else { insert() }
    }

    /// Encodes the event. Every item of a `for_each` has the whole list in its `needs`. Storing that with each
    /// item would grow with the square of the list, so it goes into one blob that the items share.
    fn to_stored(&self, task: &TaskId, event: &Event) -> Result<StoredEvent> {
        let unchanged = || StoredEvent { body: encode(event), needs_hash: None };
        if !task.is_in_item() {
            return Ok(unchanged());
        }
        let mut stripped = event.clone();
        let needs = match assignment_mut(&mut stripped) {
            Some(assignment) if !assignment.needs.is_empty() => {
                std::mem::take(&mut Arc::<Assignment>::make_mut(assignment).needs)
            }
            _ => return Ok(unchanged()),
        };
        let sql = "SELECT 1 FROM blobs WHERE run = $1 AND hash = $2";
        if self.db.value::<i64>(sql, (self.run.as_str(), needs.hash()))?.is_none() {
            self.add_blob(needs.hash(), encode(&needs).as_bytes())?;
        }
        Ok(StoredEvent { body: encode(&stripped), needs_hash: Some(needs.hash().to_owned()) })
    }
}

/// Appends each event to its run, as an external event.
pub(crate) fn deliver(db: &Db, events: Vec<OutgoingEvent>) -> Result<()> {
    for OutgoingEvent { run, task, event } in events {
        let mut journal = Appender::open(db, &run)?;
        journal.append_external(task, event)?;
        journal.finish()?;
    }
    Ok(())
}
