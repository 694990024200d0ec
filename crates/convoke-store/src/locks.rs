//! Named locks: one holder at a time across all runs, first come first served.

use crate::{Result, append::Appender};
use convoke_core::{Event, RunId, TaskId};

pub(crate) fn request(journal: &mut Appender, task: &TaskId, name: &str) -> Result<()> {
    let sql = "INSERT INTO locks (run, task, name) VALUES (?1, ?2, ?3)";
    journal.db.execute(sql, (journal.run.as_str(), task.as_str(), name))?;
    grant(journal, name)
}

pub(crate) fn release(journal: &mut Appender, task: &TaskId) -> Result<()> {
    let (db, run) = (journal.db, journal.run.clone());
    let names: Vec<String> =
        db.values("SELECT name FROM locks WHERE run = ?1 AND task = ?2", (run.as_str(), task.as_str()))?;
    if names.is_empty() {
        return Ok(());
    }
    db.execute("DELETE FROM locks WHERE run = ?1 AND task = ?2", (run.as_str(), task.as_str()))?;
    // A grant that is not yet delivered would reach the task's next life, if this commit reopens it.
    journal
        .outbox
        .retain(|(to, id, event)| !(*to == run && id == task && matches!(event, Event::LockGranted { .. })));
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
