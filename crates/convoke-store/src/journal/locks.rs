//! Named locks. Each has one holder at a time across all runs, and is granted in the order of the requests.

use crate::Result;
use crate::journal::append::{Appender, OutgoingEvent};
use convoke_core::{Event, RunId, TaskId};
use std::collections::HashSet;

/// Queues the task for the lock, or refuses it if waiting would deadlock.
pub(crate) fn request(journal: &mut Appender, task: &TaskId, name: &str) -> Result<()> {
    if let Some(reason) = find_deadlock(journal, task, name)? {
        let event = Event::LockRefused { lock: name.into(), reason };
        journal.outgoing.push(OutgoingEvent { run: journal.run.clone(), task: task.clone(), event });
        return Ok(());
    }
    let sql = "INSERT INTO locks (run, task, name) VALUES ($1, $2, $3)";
    journal.db.execute(sql, (journal.run.as_str(), task.as_str(), name))?;
    grant_to_next(journal, name)
}

/// Describes the deadlock that this request would cause, if any. A holder keeps its lock until every task below
/// it has ended, so it waits for the locks that those tasks wait for. Only a new request can close a cycle.
fn find_deadlock(journal: &Appender, task: &TaskId, name: &str) -> Result<Option<String>> {
    let mut to_visit = vec![name.to_owned()];
    let mut seen = HashSet::new();
    let mut first_holder = None;
    while let Some(lock) = to_visit.pop() {
        let sql = "SELECT run, task FROM locks WHERE name = $1 AND granted";
        let Some((run, holder)) = journal.db.row::<(String, String)>(sql, [&lock])? else { continue };
        let first_holder = first_holder.get_or_insert_with(|| format!("{holder} of run {run}"));
        if run == journal.run.as_str() && task.lineage().any(|ancestor| ancestor == holder) {
            return Ok(Some(format!(
                "waiting for the lock `{name}` would be a deadlock: {first_holder} holds it, and cannot end until \
                 {holder} of this run gives up `{lock}`. Take locks in the same order everywhere"
            )));
        }
        let sql =
            "SELECT name FROM locks WHERE run = $1 AND NOT granted AND substr(task, 1, length($2)) = $2";
        let waited_for: Vec<String> = journal.db.values(sql, (&run, format!("{holder}/")))?;
        to_visit.extend(waited_for.into_iter().filter(|lock| seen.insert(lock.clone())));
    }
    Ok(None)
}

/// Releases the locks that the task holds, and removes it from the queues that it waits in.
pub(crate) fn release(journal: &mut Appender, task: &TaskId) -> Result<()> {
    let db = journal.db;
    let run = journal.run.clone();
    let names: Vec<String> =
        db.values("SELECT name FROM locks WHERE run = $1 AND task = $2", (run.as_str(), task.as_str()))?;
    if !names.is_empty() {
        db.execute("DELETE FROM locks WHERE run = $1 AND task = $2", (run.as_str(), task.as_str()))?;
    }
    // If this commit also reopens the task, an undelivered answer would reach its next attempt.
    journal.outgoing.retain(|outgoing| {
        let is_answer = matches!(outgoing.event, Event::LockGranted { .. } | Event::LockRefused { .. });
        !(is_answer && outgoing.run == run && outgoing.task == *task)
    });
    names.iter().try_for_each(|name| grant_to_next(journal, name))
}

/// Grants the lock to the first task in its queue, unless that task already holds it.
fn grant_to_next(journal: &mut Appender, name: &str) -> Result<()> {
    let sql = "UPDATE locks SET granted = true WHERE place = (SELECT min(place) FROM locks WHERE name = $1)
        AND NOT granted RETURNING run, task";
    for (run, task) in journal.db.rows::<(String, String)>(sql, [name])? {
        let event = Event::LockGranted { lock: name.to_owned() };
        journal.outgoing.push(OutgoingEvent { run: RunId::new(run), task: TaskId::new(task), event });
    }
    Ok(())
}
