//! Named locks: one holder at a time across all runs, first come first served.

use crate::{Result, append::Appender};
use convoke_core::{Event, RunId, TaskId};
use std::collections::HashSet;

pub(crate) fn request(journal: &mut Appender, task: &TaskId, name: &str) -> Result<()> {
    if let Some(reason) = deadlock(journal, task, name)? {
        journal.outbox.push((
            journal.run.clone(),
            task.clone(),
            Event::LockRefused { lock: name.into(), reason },
        ));
        return Ok(());
    }
    let sql = "INSERT INTO locks (run, task, name) VALUES (?1, ?2, ?3)";
    journal.db.execute(sql, (journal.run.as_str(), task.as_str(), name))?;
    grant(journal, name)
}

/// Says why the task would wait for ever, if it would. A holder keeps its lock until every task below it has
/// ended, so it waits for the locks that those wait for. A circle can only be closed by a new request.
fn deadlock(journal: &Appender, task: &TaskId, name: &str) -> Result<Option<String>> {
    let (mut wanted, mut seen, mut first_holder) = (vec![name.to_owned()], HashSet::new(), None);
    while let Some(lock) = wanted.pop() {
        let sql = "SELECT run, task FROM locks WHERE name = ?1 AND granted";
        let Some((run, holder)) = journal.db.row::<(String, String)>(sql, [&lock])? else { continue };
        let first_holder = first_holder.get_or_insert_with(|| format!("{holder} of run {run}"));
        if run == journal.run.as_str() && task.lineage().any(|above| above == holder) {
            return Ok(Some(format!(
                "waiting for the lock `{name}` would be a deadlock: {first_holder} holds it, and cannot end until \
                 {holder} of this run gives up `{lock}`. Take locks in the same order everywhere"
            )));
        }
        let sql =
            "SELECT name FROM locks WHERE run = ?1 AND NOT granted AND substr(task, 1, length(?2)) = ?2";
        let waited_for: Vec<String> = journal.db.values(sql, (&run, format!("{holder}/")))?;
        wanted.extend(waited_for.into_iter().filter(|lock| seen.insert(lock.clone())));
    }
    Ok(None)
}

pub(crate) fn release(journal: &mut Appender, task: &TaskId) -> Result<()> {
    let (db, run) = (journal.db, journal.run.clone());
    let names: Vec<String> =
        db.values("SELECT name FROM locks WHERE run = ?1 AND task = ?2", (run.as_str(), task.as_str()))?;
    if !names.is_empty() {
        db.execute("DELETE FROM locks WHERE run = ?1 AND task = ?2", (run.as_str(), task.as_str()))?;
    }
    // An answer that is not yet delivered would reach the task's next life, if this commit reopens it.
    journal.outbox.retain(|(to, id, event)| {
        !(*to == run && id == task && matches!(event, Event::LockGranted { .. } | Event::LockRefused { .. }))
    });
    names.iter().try_for_each(|name| grant(journal, name))
}

fn grant(journal: &mut Appender, name: &str) -> Result<()> {
    let sql = "UPDATE locks SET granted = true WHERE place = (SELECT min(place) FROM locks WHERE name = ?1)
        AND NOT granted RETURNING run, task";
    for (run, task) in journal.db.rows::<(String, String)>(sql, [name])? {
        journal.outbox.push((
            RunId::new(run),
            TaskId::new(task),
            Event::LockGranted { lock: name.to_owned() },
        ));
    }
    Ok(())
}
