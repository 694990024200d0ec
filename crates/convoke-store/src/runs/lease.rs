//! Leases. One process at a time owns a run: it claims the run, commits events, and releases the run when it
//! must wait.
//!
//! Each claim increases the run's fencing number, and each commit carries the number of its claim. So a process
//! that froze and lost its lease cannot commit when it wakes.

use super::next_turn::NextTurn;
use crate::clusters::{assign_cluster, check_own, in_cluster};
use crate::db::wakeup::Wakeup;
use crate::db::{CROSS_RUN_LOCK, Db};
use crate::error::unknown_run;
use crate::journal::append::Appender;
use crate::journal::inbox;
use crate::journal::workspaces::WorkspaceChange;
use crate::journal::{EventType, Record, read_external_events, read_records, type_is_one_of};
use crate::runs::snapshots::DefinitionSnapshot;
use crate::workers::owner::Liveness;
use crate::workers::registry::WorkerRegistry;
use crate::{Error, Result, Store, encode, now};
use convoke_core::{Event, ItemId, RunId, TaskId, Time};
use std::collections::HashMap;

/// The right to append to a run, until someone else claims it.
#[derive(Debug)]
pub struct Lease {
    pub(crate) run: RunId,
    pub(crate) fence: i64,
    /// The owner has read every external event up to this sequence number.
    pub seen: i64,
    /// `None` for a run that is left to a worker.
    pub(crate) wakeup: Option<Wakeup>,
    /// Whether the run has ever had an inbox item, a lock or a listener. Only its owner adds those.
    may_have_waits: bool,
    /// The agents of the unfinished tasks that this owner has committed events for. Only the owner changes them.
    agents: HashMap<TaskId, String>,
}

/// The result of trying to claim a run.
pub enum Claim {
    Claimed(Claimed),
    /// A live process is working on it.
    Busy,
    Ended,
}

/// A run that this process now owns, with what is needed to resume it.
pub struct Claimed {
    pub lease: Lease,
    /// The hash of the definitions that the run began with.
    pub definitions: String,
    /// The hash of its tools.
    pub catalog: String,
    pub journal: Vec<Record>,
}

/// What a run's owner writes in one transaction.
#[derive(Debug, Default)]
pub struct Commit {
    pub events: Vec<(TaskId, Event)>,
    /// Files that the events refer to, each with its hash.
    pub blobs: Vec<(String, Vec<u8>)>,
    /// The inbox items whose time is up.
    pub expired: Vec<ItemId>,
    pub workspace: Option<WorkspaceChange>,
}

/// Why the owner is releasing a run that has not ended.
#[derive(Debug, Default)]
pub struct ResumeConditions {
    /// Only a person's decision can move the run.
    pub needs_person: bool,
    /// When the run becomes due, unless an external event arrives first.
    pub until: Option<Time>,
    /// The agents and workflows that have work for another worker.
    pub wants: Vec<String>,
    /// This process holds connections that belong to the run, so the run should be resumed here.
    pub is_home: bool,
}

/// What a claim's transaction found.
enum ClaimAttempt {
    Won { lease: Lease, definitions: String, catalog: String },
    Busy,
    Ended,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.expired.is_empty()
    }

    /// Takes the lock of [`Db::lock_across_runs`] if this commit may touch what runs share: locks, signals, the
    /// cache or memories. Only a run's owner adds its locks and listeners, so none can appear after this check.
    fn lock_if_shared(&self, db: &Db, run: &RunId, may_have_waits: bool) -> Result<()> {
        if !db.is_postgres() {
            return Ok(());
        }
        let has_shared_event = self.events.iter().any(|(_, event)| {
            matches!(
                event,
                Event::LockRequested { .. }
                    | Event::Listening { .. }
                    | Event::Emitted { .. }
                    | Event::Remembered { .. }
                    | Event::TaskEnded { cache: Some(_), .. }
            )
        });
        if !has_shared_event && !may_have_waits {
            return Ok(());
        }
        let ends_task = self.events.iter().any(|(_, event)| matches!(event, Event::TaskEnded { .. }));
        let sql = "SELECT pg_advisory_xact_lock($1) WHERE $2
            OR $4 AND EXISTS (SELECT FROM locks WHERE run = $3) OR EXISTS (SELECT FROM listeners WHERE run = $3)";
        db.execute(sql, (CROSS_RUN_LOCK, has_shared_event, run.as_str(), ends_task))
    }
}

impl Lease {
    pub(crate) fn new(run: RunId, fence: i64, seen: i64, wakeup: Option<Wakeup>) -> Lease {
        Lease { run, fence, seen, wakeup, may_have_waits: false, agents: HashMap::new() }
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    pub(crate) fn remember_agents(&mut self, records: &[Record]) {
        for Record { task, agent, event, .. } in records {
            if let Event::StepEnded { listed_as: Some((replaced, _)), .. } = event {
                self.agents.remove(replaced);
            }
            if matches!(event, Event::TaskEnded { .. }) {
                self.agents.remove(task);
            } else if self.agents.get(task) != Some(agent) {
                self.agents.insert(task.clone(), agent.clone());
            }
        }
    }

    /// Waits until the run may have external events that the owner has not read.
    pub async fn wait_for_wakeup(&self) {
        match &self.wakeup {
            Some(wakeup) => wakeup.notify.notified().await,
            None => std::future::pending().await,
        }
    }
}

impl Store {
    /// Takes the run's lease, unless the run has ended or a live process is working on it.
    pub async fn claim(&self, run: &RunId) -> Result<Claim> {
        let own_id = self.owner().await?;
        let store = self.clone();
        let id = run.clone();
        let attempt = self.write(move |db| try_claim(db, &store, &own_id, &id)).await?;
        let (mut lease, definitions, catalog) = match attempt {
            ClaimAttempt::Won { lease, definitions, catalog } => (lease, definitions, catalog),
            ClaimAttempt::Busy => return Ok(Claim::Busy),
            ClaimAttempt::Ended => return Ok(Claim::Ended),
        };
        let journal = self.events(run, 0).await?;
        let last_read = journal.last().map_or(0, |record| record.seq);
        if last_read < lease.seen || last_read != journal.len() as i64 {
            return Err(Error::Damaged(format!("events of run {run} are missing")));
        }
        lease.seen = last_read;
        lease.may_have_waits = journal.iter().any(|record| begins_wait(&record.event));
        Ok(Claim::Claimed(Claimed { lease, definitions, catalog, journal }))
    }

    /// Writes `commit` to disk. Returns its events as recorded, and then the external events that the owner has
    /// not read. A commit that ends the root task also releases the run.
    pub async fn commit(&self, lease: &mut Lease, commit: Commit) -> Result<(Vec<Record>, Vec<Record>)> {
        let run = lease.run.clone();
        let fence = lease.fence;
        let seen = lease.seen;
        lease.may_have_waits |= commit.events.iter().any(|(_, event)| begins_wait(event));
        let may_have_waits = lease.may_have_waits;
        let mut agents: HashMap<_, _> =
            commit.events.iter().filter_map(|(task, _)| lease.agents.remove_entry(task)).collect();
        let mut was_attempted = false;
        let written = self.write(move |db| {
            commit.lock_if_shared(db, &run, may_have_waits)?;
            let mut journal = open_fenced(db, &run, fence)?;
            journal.may_have_waits = may_have_waits;
            journal.agents = std::mem::take(&mut agents);
            // On a retry, the first attempt may have committed without our learning of it. Under this fence,
            // any new event that is not external can only come from that attempt.
            if std::mem::replace(&mut was_attempted, true) {
                let sql = "SELECT * FROM events WHERE run = $1 AND seq > $2 AND NOT outside ORDER BY seq";
                let records = read_records(db, sql, (run.as_str(), seen))?;
                if !records.is_empty() {
                    return Ok((records, read_external_events(db, &run, seen)?));
                }
            }
            for (hash, bytes) in &commit.blobs {
                journal.add_blob(hash, bytes)?;
            }
            if let Some(change) = &commit.workspace {
                change.apply(db)?;
            }
            let mut records = Vec::with_capacity(commit.events.len());
            let mut next_turn = None;
            for (task, event) in &commit.events {
                if task.is_root() && matches!(event, Event::TaskEnded { .. }) {
                    next_turn = NextTurn::take_from(&mut journal)?;
                }
                records.push(journal.append(task.clone(), event.clone())?);
            }
            for item in &commit.expired {
                inbox::expire(&mut journal, item)?;
            }
            let has_unread = journal.has_external_events_after(seen);
            journal.finish()?;
            if let Some(next_turn) = next_turn {
                next_turn.submit(db)?;
            }
            let external = if has_unread { read_external_events(db, &run, seen)? } else { Vec::new() };
            Ok((records, external))
        });
        let (records, external) = written.await?;
        lease.remember_agents(&records);
        lease.seen =
            records.last().into_iter().chain(external.last()).map(|record| record.seq).fold(seen, i64::max);
        Ok((records, external))
    }

    /// Releases a run that must wait. Returns false, and keeps the lease, if it has unread external events.
    pub async fn release(&self, lease: &Lease, pause: ResumeConditions) -> Result<bool> {
        let run = lease.run.clone();
        let fence = lease.fence;
        let seen = lease.seen;
        let ResumeConditions { needs_person, until, wants, is_home } = pause;
        let mut was_attempted = false;
        self.write(move |db| {
            let mut journal = open_fenced(db, &run, fence)?;
            // On a retry, the first attempt may have committed without our learning of it.
            if std::mem::replace(&mut was_attempted, true)
                && db.value("SELECT owner IS NULL FROM runs WHERE id = $1", [run.as_str()])? == Some(true)
            {
                return Ok(true);
            }
            if journal.last_external_seq > seen {
                return Ok(false);
            }
            let sql = "SELECT id FROM inbox WHERE run = $1 AND status = 'open'
                AND (SELECT state FROM runs WHERE id = $1) != 'input_required' ORDER BY seq";
            let open: Vec<String> = db.values(sql, [run.as_str()])?;
            // Even if a signal or a lock could also move the run, its caller must be told of the open items.
            let should_announce =
                !open.is_empty() && (needs_person || (wants.is_empty() && !last_event_is_waiting(db, &run)?));
            if should_announce {
                journal.append(
                    TaskId::root(),
                    Event::RunWaiting { items: open.into_iter().map(ItemId::new).collect() },
                )?;
            }
            if db.is_postgres() && (is_home || !wants.is_empty()) {
                let sql = "UPDATE runs SET wants = nullif($2, '[]'),
                    homes = iif($3, array_remove(homes, owner) || owner, homes) WHERE id = $1";
                db.execute(sql, (run.as_str(), encode(&wants), is_home))?;
            }
            let sql = "UPDATE runs SET owner = NULL, last_seq = $3, seen_seq = $3, due_at = $4,
                status_at = coalesce($5, status_at),
                state = iif($2, 'input_required', (SELECT state FROM tasks WHERE run = $1 AND id = 'main'))
                WHERE id = $1";
            let due_at = until.map(|time| time.0);
            let status_at = should_announce.then_some(journal.time.0);
            db.changes(sql, (run.as_str(), needs_person, journal.seq, due_at, status_at))
        })
        .await
    }

    /// Fails with [`Error::LeaseLost`] if the run has been claimed again. The store is read when the future is awaited.
    pub fn check_lease(&self, lease: &Lease) -> impl Future<Output = Result<()>> + Send + use<> {
        let store = self.clone();
        let run = lease.run.clone();
        let fence = lease.fence;
        async move {
            let latest = store.value("SELECT fence FROM runs WHERE id = $1", [run.to_string()]).await?;
            if latest == Some(fence) { Ok(()) } else { Err(Error::LeaseLost(run)) }
        }
    }

    /// Releases a run that is still due, so that another process can resume it at once.
    pub async fn abandon(&self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE runs SET owner = NULL WHERE id = $1 AND fence = $2";
        self.execute(sql, (lease.run.to_string(), lease.fence)).await
    }

    /// Replaces the run's stored catalog of tools. It grows over time, because each worker lists only its own
    /// servers' tools.
    pub async fn replace_catalog(&self, lease: &Lease, catalog: DefinitionSnapshot) -> Result<()> {
        let run = lease.run.to_string();
        let fence = lease.fence;
        self.write(move |db| {
            catalog.save(db)?;
            db.execute(
                "UPDATE runs SET catalog = $3 WHERE id = $1 AND fence = $2",
                (&run, fence, catalog.hash()),
            )
        })
        .await
    }

    /// The runs that are due and that no process is working on, each with its caller. The longest due comes
    /// first.
    pub async fn due_runs(&self) -> Result<Vec<(RunId, String)>> {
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
            // Once no worker reserves an agent, any worker can take the runs that were left for another.
            let sql = if db.is_postgres() && !WorkerRegistry::read(db, &store.cluster)?.has_reserved_agents()
            {
                due_if!("(due_at <= $2 OR wants IS NOT NULL)")
            } else {
                due_if!("due_at <= $2")
            };
            let rows: Vec<(String, String, Option<String>)> = db.rows(sql, (&*store.cluster, now().0))?;
            let mut liveness = Liveness::new(&store);
            let mut free = Vec::new();
            for (run, caller, owner) in rows {
                let run = RunId::new(run);
                // An owner that cannot be checked is assumed to be alive.
                let is_taken =
                    owner.is_some_and(|owner| liveness.is_working(db, &owner, &run).unwrap_or(true));
                if !is_taken {
                    free.push((run, caller));
                }
            }
            Ok(free)
        })
        .await
    }

    /// Whether a live process is working on the run.
    pub async fn is_owned(&self, run: &RunId) -> Result<bool> {
        let run = run.clone();
        let store = self.clone();
        self.read(move |db| {
            let owner: Option<Option<String>> =
                db.value("SELECT owner FROM runs WHERE id = $1", [run.as_str()])?;
            match owner.flatten() {
                Some(owner) => Liveness::new(&store).is_working(db, &owner, &run),
                None => Ok(false),
            }
        })
        .await
    }

    /// Whether the run's latest event says that it was released with open inbox items.
    pub async fn is_waiting_on_inbox(&self, run: &RunId) -> Result<bool> {
        let run = run.clone();
        self.read(move |db| last_event_is_waiting(db, &run)).await
    }
}

/// Whether the event gives its run an inbox item, a lock or a listener.
fn begins_wait(event: &Event) -> bool {
    matches!(event, Event::Asked { .. } | Event::LockRequested { .. } | Event::Listening { .. })
}

/// The transaction of [`Store::claim`]. The lease's `seen` is the run's last sequence number.
fn try_claim(db: &Db, store: &Store, own_id: &str, run: &RunId) -> Result<ClaimAttempt> {
    let sql =
        "SELECT owner, ended_at IS NOT NULL, fence, definitions, catalog, last_seq FROM runs WHERE id = $1";
    let (owner, has_ended, fence, definitions, catalog, last_seq): (Option<String>, bool, i64, _, _, _) =
        db.row(&db.for_update(sql), [run.as_str()])?.ok_or_else(|| unknown_run(run.as_str()))?;
    check_own(db, &store.cluster, run)?;
    if has_ended {
        return Ok(ClaimAttempt::Ended);
    }
    if let Some(owner) = owner
        && Liveness::new(store).is_working(db, &owner, run)?
    {
        return Ok(ClaimAttempt::Busy);
    }
    assign_cluster(db, store, run)?;
    let sql = db.by_dialect(
        "UPDATE runs SET owner = $2, fence = fence + 1, due_at = created_at WHERE id = $1",
        "UPDATE runs SET owner = $2, fence = fence + 1, due_at = created_at, wants = NULL WHERE id = $1",
    );
    db.execute(sql, (run.as_str(), own_id))?;
    let wakeup = Some(store.inner.wakeups.register(run));
    let lease = Lease::new(run.clone(), fence + 1, last_seq, wakeup);
    Ok(ClaimAttempt::Won { lease, definitions, catalog })
}

/// Opens the run's journal for its owner. Fails if the run has been claimed again since `fence` was issued.
fn open_fenced<'c>(db: &'c Db, run: &RunId, fence: i64) -> Result<Appender<'c>> {
    let journal = Appender::open(db, run)?;
    if journal.fence != fence {
        return Err(Error::LeaseLost(run.clone()));
    }
    Ok(journal)
}

fn last_event_is_waiting(db: &Db, run: &RunId) -> Result<bool> {
    let sql = format!(
        "SELECT {} FROM (SELECT body FROM events WHERE run = $1 ORDER BY seq DESC LIMIT 1) latest",
        type_is_one_of(db, &[EventType::RunWaiting])
    );
    Ok(db.value(&sql, [run.as_str()])? == Some(true))
}
