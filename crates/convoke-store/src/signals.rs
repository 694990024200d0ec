//! The named events of `emit` and `wait_for`. They stay within one caller's runs of one cluster.

use crate::append::{Appender, Outbox, deliver};
use crate::clusters::in_cluster;
use crate::{Error, Result, Store, decode, encode, now};
use convoke_core::definition::Definitions;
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

/// Who sends an event.
struct Sender {
    cluster: String,
    caller: String,
    /// The agents and workflows whose runs it may reach, as a JSON list. `None` is all.
    targets: Option<String>,
    hops: i64,
}

impl Store {
    /// Sends an event from outside any run. Returns its id and the runs that were waiting for it. The same
    /// `key` again sends nothing. With `targets`, only runs of those agents and workflows hear it.
    pub async fn emit(
        &self,
        caller: &str,
        targets: Option<&[String]>,
        name: &str,
        payload: Value,
        key: Option<String>,
    ) -> Result<(i64, Vec<RunId>)> {
        let targets = targets.map(|targets| encode(&targets));
        let sender = Sender { cluster: self.cluster(), caller: caller.into(), targets, hops: 0 };
        let name = name.to_owned();
        self.write(move |db| {
            db.take_turn()?;
            let sql = concat!(
                "SELECT id, name, payload FROM signals WHERE caller = ?2 AND key = ?3 AND ",
                in_cluster!()
            );
            match db.row::<(i64, String, String)>(sql, (&sender.cluster, &sender.caller, &key))? {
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
            let (id, outbox) = send(db, &sender, &name, &payload, key.clone())?;
            let mut runs: Vec<_> = outbox.iter().map(|(run, ..)| run.clone()).collect();
            runs.dedup();
            deliver(db, outbox).map(|()| (id, runs))
        })
        .await
    }

    /// A page of every caller's events of this name, and the id up to which it has looked.
    pub async fn signals(&self, name: &str, after: i64) -> Result<(Vec<Signal>, i64)> {
        let sql = concat!(
            "SELECT id, caller, iif(name = ?2 AND ",
            in_cluster!(),
            ", payload, NULL), hops FROM signals WHERE id > ?3 ORDER BY id LIMIT 100"
        );
        let rows: Vec<(i64, String, Option<String>, i64)> =
            self.rows(sql, (self.cluster(), name.to_owned(), after)).await?;
        let last = rows.last().map_or(after, |row| row.0);
        let read = |(id, caller, payload, hops): (_, _, Option<String>, i64)| {
            Some(decode(&payload?).map(|payload| Signal { id, caller, payload, hops: hops as u64 }))
        };
        Ok((rows.into_iter().filter_map(read).collect::<Result<_>>()?, last))
    }
}

pub(crate) fn emitted(journal: &mut Appender, name: &str, payload: &Value) -> Result<()> {
    let sql = "SELECT cluster, caller, hops + 1 FROM runs WHERE id = ?1";
    let (cluster, caller, hops) = present(journal.db.row(sql, [journal.run.as_str()])?)?;
    let sender = Sender { cluster, caller, targets: None, hops };
    journal.outbox.extend(send(journal.db, &sender, name, payload, None)?.1);
    Ok(())
}

/// Hears the earliest matching signal since the run began that no wait before this one has heard, or else waits
/// for one.
pub(crate) fn listen(
    journal: &mut Appender,
    task: &TaskId,
    listener: &Listener,
    until: Option<Time>,
) -> Result<()> {
    let (db, run) = (journal.db, journal.run.clone());
    let sql = "SELECT cluster, caller, signal_id, target FROM runs WHERE id = ?1";
    let (cluster, caller, since, target): (String, String, i64, String) =
        present(db.row(sql, [run.as_str()])?)?;
    let sql = concat!(
        "SELECT id, payload FROM signals WHERE caller = ?2 AND name = ?3 AND id > ?4
        AND (targets IS NULL OR instr(targets, '\"' || ?5 || '\"')) AND ",
        in_cluster!(),
        " ORDER BY id"
    );
    let mut definitions = None;
    let heard = db.find(sql, (&cluster, &caller, &listener.event, since, &target), |row| {
        let (signal, payload) = (row.get(0)?, decode(text(row, 1)?)?);
        let is_for_it = listener.matches(&payload) && !is_used_up(db, &run, task, signal, &mut definitions)?;
        Ok(is_for_it.then_some((signal, payload)))
    })?;
    if let Some((signal, payload)) = heard {
        mark_heard(db, run.as_str(), signal, task.as_str())?;
        journal.outbox.push((run, task.clone(), Event::Heard { payload }));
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

/// Whether this task has heard the signal before, or one that it comes after. `definitions` are read at most once.
fn is_used_up(
    db: &Db,
    run: &RunId,
    task: &TaskId,
    signal: i64,
    definitions: &mut Option<Definitions>,
) -> Result<bool> {
    let sql = "SELECT task FROM heard JOIN tasks ON tasks.run = heard.run AND tasks.id = heard.task
        WHERE heard.run = ?1 AND signal = ?2 AND (task = ?3 OR ended_seq IS NOT NULL)";
    for earlier in db.values::<String>(sql, (run.as_str(), signal, task.as_str()))? {
        let Some((parent, first, second)) = TaskId::new(earlier).fork(task) else { return Ok(true) };
        let (first_step, second_step) = (first.step().0, second.step().0);
        let sql = "SELECT coalesce(first.ended_seq < second.seq, false) FROM tasks first, tasks second
            WHERE (first.run, first.id, second.run, second.id) = (?1, ?2, ?1, ?3)";
        let came_after = db.value(sql, (run.as_str(), first.as_str(), second.as_str()))? == Some(true);
        let definitions = match definitions {
            Some(definitions) => &*definitions,
            None => {
                let sql =
                    "SELECT body FROM definitions WHERE hash = (SELECT definitions FROM runs WHERE id = ?1)";
                definitions.insert(decode(&present(db.value::<String>(sql, [run.as_str()])?)?)?)
            }
        };
        let sql = "SELECT agent FROM tasks WHERE run = ?1 AND id = ?2";
        let name: String = present(db.value(sql, (run.as_str(), parent.as_str()))?)?;
        // A workflow says which of its steps follow which. Items and a planner's steps go by when they began.
        let workflow = definitions.workflows.get(&name).filter(|_| first_step != second_step);
        if workflow.map_or(came_after, |workflow| workflow.comes_after(second_step, first_step)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn mark_heard(db: &Db, run: &str, signal: i64, task: &str) -> Result<()> {
    db.execute("INSERT INTO heard VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", (run, signal, task))
}

fn send(db: &Db, sender: &Sender, name: &str, payload: &Value, key: Option<String>) -> Result<(i64, Outbox)> {
    let Sender { cluster, caller, targets, hops } = sender;
    let sql = "INSERT INTO signals (caller, name, payload, key, hops, cluster, targets)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) RETURNING id";
    let id = present(db.values(sql, (caller, name, encode(payload), key, hops, cluster, targets))?.pop())?;
    // A wait whose time is up hears nothing, even if no process has been there to fail it.
    let sql = concat!(
        "SELECT run, task, listener FROM listeners WHERE caller = ?2 AND name = ?4
        AND (until IS NULL OR until > ?5) AND EXISTS (SELECT 1 FROM runs WHERE id = listeners.run AND ",
        crate::clusters::accessible!(),
        ") ORDER BY run"
    );
    let mut outbox = Vec::new();
    for (run, task, listener) in
        db.rows::<(String, String, String)>(sql, (cluster, caller, targets, name, now().0))?
    {
        if decode::<Listener>(&listener)?.matches(payload) {
            db.execute("DELETE FROM listeners WHERE run = ?1 AND task = ?2", (&run, &task))?;
            mark_heard(db, &run, id, &task)?;
            outbox.push((RunId::new(run), TaskId::new(task), Event::Heard { payload: payload.clone() }));
        }
    }
    Ok((id, outbox))
}
