//! How far each trigger has got, so that a restart neither repeats nor misses a tick or a signal.

use crate::db::Db;
use crate::journal::notices;
use crate::runs::control::add_warning;
use crate::{Result, Store, now};
use convoke_core::RunId;
use convoke_core::config::notice::NoticeKind;
use std::collections::HashMap;

/// What fires a trigger. If this changes, the trigger counts as a new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredTriggerCause {
    /// The ticks of the schedule that this text identifies.
    Cron(String),
    /// The signals of this name.
    Event(String),
}

impl StoredTriggerCause {
    /// The text in the column `cause`.
    fn to_column(&self) -> String {
        match self {
            StoredTriggerCause::Cron(schedule) => format!("cron {schedule}"),
            StoredTriggerCause::Event(name) => format!("event {name}"),
        }
    }

    fn from_column(text: &str) -> Option<StoredTriggerCause> {
        match text.split_once(' ')? {
            ("cron", schedule) => Some(StoredTriggerCause::Cron(schedule.into())),
            ("event", name) => Some(StoredTriggerCause::Event(name.into())),
            _ => None,
        }
    }
}

/// The last tick or signal that a trigger has handled.
#[derive(Clone, Debug)]
pub struct TriggerCursor {
    /// A tick's time, or a signal's id.
    pub at: i64,
    /// The latest run that the trigger started.
    pub run: Option<RunId>,
    cause: StoredTriggerCause,
}

/// It inserts, because a front end with another version of the cluster file may have removed the row.
const ADVANCE: &str = "INSERT INTO triggers VALUES ($1, $2, $3, $4, $5) ON CONFLICT (name, cluster)
    DO UPDATE SET cursor = $3, run = $4 WHERE triggers.cause = $2 AND triggers.cursor < $3";

impl TriggerCursor {
    fn row(&self, name: &str, cluster: String) -> (String, String, i64, Option<String>, String) {
        (name.into(), self.cause.to_column(), self.at, self.run.as_ref().map(RunId::to_string), cluster)
    }
}

impl Store {
    /// Replaces the cluster's triggers, and returns their cursors by name. A trigger with a known name and cause
    /// keeps its cursor, and any other starts from now.
    pub async fn set_triggers(
        &self,
        triggers: Vec<(String, StoredTriggerCause)>,
    ) -> Result<HashMap<String, TriggerCursor>> {
        let cluster = self.cluster();
        self.write(move |db| {
            db.lock_across_runs()?;
            let previous: Vec<(String, String, i64, Option<String>)> =
                db.rows("DELETE FROM triggers WHERE cluster IN ('', $1) RETURNING *", [&cluster])?;
            let last_signal: i64 =
                db.value("SELECT id FROM signals ORDER BY id DESC LIMIT 1", ())?.unwrap_or(0);
            let mut cursors = HashMap::new();
            for (name, cause) in &triggers {
                let stored_cause = cause.to_column();
                let known = previous
                    .iter()
                    .find(|(old_name, old_cause, ..)| old_name == name && *old_cause == stored_cause);
                let (at, run) = match (known, cause) {
                    (Some((_, _, at, run)), _) => (*at, run.clone()),
                    (None, StoredTriggerCause::Event(_)) => (last_signal, None),
                    (None, StoredTriggerCause::Cron(_)) => (now().0, None),
                };
                db.execute(
                    "INSERT INTO triggers VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                    (name, &stored_cause, at, &run, &cluster),
                )?;
                cursors.insert(
                    name.clone(),
                    TriggerCursor { at, run: run.map(RunId::new), cause: cause.clone() },
                );
            }
            Ok(cursors)
        })
        .await
    }

    /// Saves the cursor, unless the stored one is already as far.
    pub async fn advance_trigger(&self, name: &str, cursor: &TriggerCursor) -> Result<()> {
        self.execute(ADVANCE, cursor.row(name, self.cluster())).await
    }

    /// Saves the cursor, and records on its run that a tick was skipped. Only the first server to get there does.
    pub async fn skip_tick(&self, name: &str, cursor: &TriggerCursor, message: String) -> Result<()> {
        let row = cursor.row(name, self.cluster());
        let run = cursor.run.clone();
        self.write(move |db| {
            let (true, Some(run)) = (db.changes(ADVANCE, &row)?, &run) else { return Ok(()) };
            let journal = add_warning(db, run, &message)?;
            notices::add(&journal, NoticeKind::Skipped, "")?;
            journal.finish()
        })
        .await
    }
}

/// The id up to which every cluster's event triggers have handled the signals, or `None` if there are no such triggers.
pub(crate) fn signals_handled_up_to(db: &Db) -> Result<Option<i64>> {
    let triggers: Vec<(String, i64)> = db.rows("SELECT cause, cursor FROM triggers", ())?;
    let on_events = triggers.into_iter().filter(|(cause, _)| {
        matches!(StoredTriggerCause::from_column(cause), Some(StoredTriggerCause::Event(_)))
    });
    Ok(on_events.map(|(_, cursor)| cursor).min())
}
