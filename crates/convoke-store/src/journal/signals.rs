//! Signals: the named events that `emit` sends and `wait_for` receives. A signal reaches only one caller's runs
//! in one cluster.

use crate::Access;
use crate::clusters::{accessible, in_cluster};
use crate::db::{Db, required, text};
use crate::journal::append::{Appender, OutgoingEvent, deliver};
use crate::{Error, Result, Store, decode, encode, now};
use convoke_core::config::definition::Definitions;
use convoke_core::{Event, EventFilter, RunId, TaskId, Time};
use serde_json::Value;

/// A signal as it is stored. Triggers read these to start runs.
pub struct Signal {
    pub id: i64,
    pub caller: String,
    pub user: Option<String>,
    pub payload: Value,
    /// How many runs led to it, each triggered by the one before. This stops endless chains.
    pub hops: u64,
}

/// Who sends a signal, which determines the runs that can receive it.
struct Sender {
    cluster: String,
    /// The runs that it may reach. It always names one caller.
    audience: Access,
    hops: i64,
}

/// A signal that has just been stored.
struct SentSignal {
    id: i64,
    /// An event for each task that was waiting for it, ordered by run.
    deliveries: Vec<OutgoingEvent>,
}

impl Store {
    /// Sends a signal from outside any run. Returns its id and the runs that were waiting for it. Repeating a
    /// `key` sends nothing. `audience` names the caller, and may narrow it to a user or to some targets.
    pub async fn emit(
        &self,
        audience: Access,
        name: &str,
        payload: Value,
        key: Option<String>,
    ) -> Result<(i64, Vec<RunId>)> {
        let sender = Sender { cluster: self.cluster(), audience, hops: 0 };
        let name = name.to_owned();
        self.write(move |db| {
            db.lock_across_runs()?;
            let sql = concat!(
                "SELECT id, name, payload FROM signals WHERE caller = $2 AND key = $3 AND user_name = coalesce($4, '') AND ",
                in_cluster!()
            );
            let earlier: Option<(i64, String, String)> =
                db.row(sql, (&sender.cluster, &sender.audience.caller, &key, &sender.audience.user))?;
            if let Some((id, earlier_name, earlier_payload)) = earlier {
                let is_repeat = earlier_name == name
                    && decode::<Value>(&earlier_payload).is_ok_and(|earlier| earlier == payload);
                if !is_repeat {
                    return Err(Error::Refused("this key was used for another event. Use a new key".into()));
                }
                return Ok((id, Vec::new()));
            }
            let SentSignal { id, deliveries } = send(db, &sender, &name, &payload, key.clone())?;
            let mut runs: Vec<RunId> = deliveries.iter().map(|delivery| delivery.run.clone()).collect();
            runs.dedup();
            deliver(db, deliveries)?;
            Ok((id, runs))
        })
        .await
    }

    /// Returns a page of the signals with this name, from all callers, and the id to continue after. Other
    /// signals are skipped, but they still advance that id.
    pub async fn signals(&self, name: &str, after: i64) -> Result<(Vec<Signal>, i64)> {
        let sql = concat!(
            "SELECT id, caller, iif(name = $2 AND ",
            in_cluster!(),
            ", payload, NULL), hops, nullif(user_name, '') FROM signals WHERE id > $3 ORDER BY id LIMIT 100"
        );
        let rows: Vec<(i64, _, Option<String>, i64, _)> =
            self.rows(sql, (self.cluster(), name.to_owned(), after)).await?;
        let mut signals = Vec::new();
        let mut last_id = after;
        for (id, caller, payload, hops, user) in rows {
            last_id = id;
            if let Some(payload) = payload {
                signals.push(Signal { id, caller, user, payload: decode(&payload)?, hops: hops as u64 });
            }
        }
        Ok((signals, last_id))
    }
}

/// Sends the signal of a run's `emit` step.
pub(crate) fn emit_from_run(journal: &mut Appender, name: &str, payload: &Value) -> Result<()> {
    let sql = "SELECT cluster, caller, nullif(user_name, ''), hops + 1 FROM runs WHERE id = $1";
    let (cluster, caller, user, hops) = required(journal.db.row(sql, [journal.run.as_str()])?)?;
    let sender = Sender { cluster, audience: Access { caller, user, ..Access::default() }, hops };
    let sent = send(journal.db, &sender, name, payload, None)?;
    journal.outgoing.extend(sent.deliveries);
    Ok(())
}

/// Starts a task's `wait_for`. The task receives the earliest matching signal since the run began that no
/// earlier wait has consumed. If there is none, it is recorded as a listener.
pub(crate) fn listen(
    journal: &mut Appender,
    task: &TaskId,
    listener: &EventFilter,
    until: Option<Time>,
) -> Result<()> {
    let db = journal.db;
    let run = journal.run.clone();
    let sql = "SELECT cluster, caller, signal_id, target, user_name FROM runs WHERE id = $1";
    let (cluster, caller, since, target, user): (String, String, i64, String, String) =
        required(db.row(sql, [run.as_str()])?)?;
    let sql = concat!(
        "SELECT id, payload FROM signals WHERE caller = $2 AND name = $3 AND id > $4 AND user_name IN ('', $6)
        AND (targets IS NULL OR instr(targets, '\"' || $5 || '\"')) AND ",
        in_cluster!(),
        " ORDER BY id"
    );
    let mut definitions = None;
    let received = db.find_map(sql, (&cluster, &caller, &listener.event, since, &target, &user), |row| {
        let signal: i64 = row.get(0)?;
        let payload: Value = decode(text(row, 1)?)?;
        let is_usable = listener.matches(&payload) && !is_consumed(db, &run, task, signal, &mut definitions)?;
        Ok(is_usable.then_some((signal, payload)))
    })?;
    if let Some((signal, payload)) = received {
        mark_received(db, run.as_str(), signal, task.as_str())?;
        journal.outgoing.push(OutgoingEvent { run, task: task.clone(), event: Event::Heard { payload } });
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
    let sql = "INSERT INTO listeners VALUES ($1, $2, $3, $4, $5, $6)
        ON CONFLICT (run, task) DO UPDATE SET name = $4, listener = $5, until = $6";
    journal.db.execute(sql, row)
}

/// Whether this task, or one that it comes after, has already received the signal. `definitions` caches the
/// run's definitions between calls.
fn is_consumed(
    db: &Db,
    run: &RunId,
    task: &TaskId,
    signal: i64,
    definitions: &mut Option<Definitions>,
) -> Result<bool> {
    let sql = "SELECT task FROM heard JOIN tasks ON tasks.run = heard.run AND tasks.id = heard.task
        WHERE heard.run = $1 AND signal = $2 AND (task = $3 OR ended_seq IS NOT NULL)";
    for earlier in db.values::<String>(sql, (run.as_str(), signal, task.as_str()))? {
        let Some((parent, first, second)) = TaskId::new(earlier).fork(task) else { return Ok(true) };
        let (first_step, _) = first.step();
        let (second_step, _) = second.step();
        let sql = "SELECT coalesce(first.ended_seq < second.seq, false) FROM tasks first, tasks second
            WHERE (first.run, first.id, second.run, second.id) = ($1, $2, $1, $3)";
        let came_after = db.value(sql, (run.as_str(), first.as_str(), second.as_str()))? == Some(true);
        let definitions = match definitions {
            Some(definitions) => &*definitions,
            None => {
                let sql =
                    "SELECT body FROM definitions WHERE hash = (SELECT definitions FROM runs WHERE id = $1)";
                definitions.insert(decode(&required(db.value::<String>(sql, [run.as_str()])?)?)?)
            }
        };
        let sql = "SELECT agent FROM tasks WHERE run = $1 AND id = $2";
        let name: String = required(db.value(sql, (run.as_str(), parent.as_str()))?)?;
        // A workflow says which of its steps follow which. Items and a planner's steps are ordered by time.
        let follows = match definitions.workflows.get(&name) {
            Some(workflow) if first_step != second_step => workflow.comes_after(second_step, first_step),
            _ => came_after,
        };
        if follows {
            return Ok(true);
        }
    }
    Ok(false)
}

fn mark_received(db: &Db, run: &str, signal: i64, task: &str) -> Result<()> {
    db.execute("INSERT INTO heard VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", (run, signal, task))
}

/// Stores the signal, and ends the waits that match it. The caller delivers the resulting events.
fn send(db: &Db, sender: &Sender, name: &str, payload: &Value, key: Option<String>) -> Result<SentSignal> {
    let Sender { cluster, audience, hops } = sender;
    let targets = audience.targets.as_ref().map(encode);
    let sql = "INSERT INTO signals (caller, name, payload, key, hops, cluster, targets, user_name)
        VALUES ($1, $2, $3, $4, $5, $6, $7, coalesce($8, '')) RETURNING id";
    let id = required(
        db.values(
            sql,
            (&audience.caller, name, encode(payload), key, hops, cluster, targets, &audience.user),
        )?
        .pop(),
    )?;
    // A wait that has timed out receives nothing, even if no process has failed it yet.
    let sql = concat!(
        "SELECT run, task, listener FROM listeners WHERE caller = $2 AND name = $6
        AND (until IS NULL OR until > $7) AND EXISTS (SELECT 1 FROM runs WHERE id = listeners.run AND ",
        accessible!(),
        ") ORDER BY run"
    );
    let mut deliveries = Vec::new();
    for (run, task, listener) in
        db.rows::<(String, String, String)>(sql, audience.params_in(cluster.clone(), (name, now().0)))?
    {
        if decode::<EventFilter>(&listener)?.matches(payload) {
            db.execute("DELETE FROM listeners WHERE run = $1 AND task = $2", (&run, &task))?;
            mark_received(db, &run, id, &task)?;
            let event = Event::Heard { payload: payload.clone() };
            deliveries.push(OutgoingEvent { run: RunId::new(run), task: TaskId::new(task), event });
        }
    }
    Ok(SentSignal { id, deliveries })
}
