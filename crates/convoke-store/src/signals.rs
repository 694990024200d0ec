//! The named events of `emit` and `wait_for`. They stay within one caller's runs.

use crate::append::{Appender, Outbox, deliver};
use crate::{Error, Result, Store, decode, encode, now};
use convoke_core::{Event, Listener, RunId, TaskId, Time};

use crate::db::{Db, present, text};
use serde_json::Value;

/// An event that was sent.
pub struct Signal {
    pub id: i64,
    pub caller: String,
    pub payload: Value,
    pub hops: u64,
}

impl Store {
    /// Sends an event from outside any run. Returns its id and the runs that were waiting for it. The same
    /// `key` again sends nothing.
    pub async fn emit(
        &self,
        caller: &str,
        name: &str,
        payload: Value,
        key: Option<String>,
    ) -> Result<(i64, Vec<RunId>)> {
        let (caller, name) = (caller.to_owned(), name.to_owned());
        self.write(move |db| {
            db.take_turn()?;
            let sql = "SELECT id, name, payload FROM signals WHERE caller = ?1 AND key = ?2";
            match db.row::<(i64, String, String)>(sql, (&caller, &key))? {
                Some((id, was, held))
                    if was == name && decode::<Value>(&held).is_ok_and(|held| held == payload) =>
                {
                    return Ok((id, Vec::new()));
                }
                Some(_) => {
                    return Err(Error::Refused("this key was used for another event. Use a new key".into()));
                }
                None => {}
            }
            let (id, outbox) = send(db, &caller, &name, &payload, key.clone(), 0)?;
            let mut runs: Vec<_> = outbox.iter().map(|(run, ..)| run.clone()).collect();
            runs.dedup();
            deliver(db, outbox).map(|()| (id, runs))
        })
        .await
    }

    /// A page of every caller's events of this name, and the id up to which it has looked.
    pub async fn signals(&self, name: &str, after: i64) -> Result<(Vec<Signal>, i64)> {
        let sql = "SELECT id, caller, iif(name = ?1, payload, NULL), hops FROM signals WHERE id > ?2
            ORDER BY id LIMIT 100";
        let rows: Vec<(i64, String, Option<String>, i64)> = self.rows(sql, (name.to_owned(), after)).await?;
        let last = rows.last().map_or(after, |row| row.0);
        let read = |(id, caller, payload, hops): (_, _, Option<String>, i64)| {
            Some(decode(&payload?).map(|payload| Signal { id, caller, payload, hops: hops as u64 }))
        };
        Ok((rows.into_iter().filter_map(read).collect::<Result<_>>()?, last))
    }
}

pub(crate) fn emitted(journal: &mut Appender, name: &str, payload: &Value) -> Result<()> {
    let (caller, _, hops) = origin(journal)?;
    journal.outbox.extend(send(journal.db, &caller, name, payload, None, hops + 1)?.1);
    Ok(())
}

/// Hears the earliest matching signal since the run began, or else waits for one.
pub(crate) fn listen(
    journal: &mut Appender,
    task: &TaskId,
    listener: &Listener,
    until: Option<Time>,
) -> Result<()> {
    let (caller, since, _) = origin(journal)?;
    let sql = "SELECT payload FROM signals WHERE caller = ?1 AND name = ?2 AND id > ?3 ORDER BY id";
    let heard = journal.db.find(sql, (&caller, &listener.event, since), |row| {
        Ok(Some(decode(text(row, 0)?)?).filter(|payload| listener.matches(payload)))
    })?;
    if let Some(payload) = heard {
        journal.outbox.push((journal.run.clone(), task.clone(), Event::Heard { payload }));
        return Ok(());
    }
    let row = (
        journal.run.as_str(),
        task.as_str(),
        caller,
        &listener.event,
        encode(listener),
        until.map(|time| time.0),
    );
    let sql = "INSERT INTO listeners VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (run, task) DO UPDATE SET name = ?4, listener = ?5, until = ?6";
    journal.db.execute(sql, row)
}

fn origin(journal: &Appender) -> Result<(String, i64, i64)> {
    present(journal.db.row("SELECT caller, signal_id, hops FROM runs WHERE id = ?1", [journal.run.as_str()])?)
}

fn send(
    db: &Db,
    caller: &str,
    name: &str,
    payload: &Value,
    key: Option<String>,
    hops: i64,
) -> Result<(i64, Outbox)> {
    let sql =
        "INSERT INTO signals (caller, name, payload, key, hops) VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id";
    let id = present(db.values(sql, (caller, name, encode(payload), key, hops))?.pop())?;
    // A wait whose time is up hears nothing, even if no process has been there to fail it.
    let sql = "SELECT run, task, listener FROM listeners WHERE caller = ?1 AND name = ?2
        AND (until IS NULL OR until > ?3) ORDER BY run";
    let mut outbox = Vec::new();
    for (run, task, listener) in db.rows::<(String, String, String)>(sql, (caller, name, now().0))? {
        if decode::<Listener>(&listener)?.matches(payload) {
            db.execute("DELETE FROM listeners WHERE run = ?1 AND task = ?2", (&run, &task))?;
            outbox.push((RunId::new(run), TaskId::new(task), Event::Heard { payload: payload.clone() }));
        }
    }
    Ok((id, outbox))
}
