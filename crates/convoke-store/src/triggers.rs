//! How far each trigger has got, so that a restart neither repeats nor forgets a tick or an event.

use crate::{Result, Store, now};
use convoke_core::RunId;
use std::collections::HashMap;

#[derive(Clone, Debug)]
pub struct Cursor {
    /// A tick's time, or a signal's id.
    pub at: i64,
    /// The latest run that it started.
    pub run: Option<RunId>,
    cause: String,
}

impl Store {
    /// Makes these the triggers, each a name and a cause: `event NAME` or `cron …`. A new one starts from now.
    pub async fn set_triggers(&self, triggers: Vec<(String, String)>) -> Result<HashMap<String, Cursor>> {
        let cluster = self.cluster();
        self.write(move |db| {
            db.take_turn()?;
            let mut known: Vec<(String, String, i64, Option<String>)> =
                db.rows("DELETE FROM triggers WHERE cluster IN ('', ?1) RETURNING *", [&cluster])?;
            known.retain(|(name, cause, ..)| triggers.contains(&(name.clone(), cause.clone())));
            let signal = db.value("SELECT id FROM signals ORDER BY id DESC LIMIT 1", ())?.unwrap_or(0);
            let mut cursors = HashMap::new();
            for (name, cause) in triggers.clone() {
                let fresh = (if cause.starts_with("event ") { signal } else { now().0 }, None);
                let (at, run) =
                    known.iter().find(|row| row.0 == name).map_or(fresh, |row| (row.2, row.3.clone()));
                db.execute(
                    "INSERT INTO triggers VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING",
                    (&name, &cause, at, &run, &cluster),
                )?;
                cursors.insert(name, Cursor { at, cause, run: run.map(RunId::new) });
            }
            Ok(cursors)
        })
        .await
    }

    pub async fn advance_trigger(&self, name: &str, cursor: &Cursor) -> Result<()> {
        // A front end with another version of the file may have removed it.
        let sql = "INSERT INTO triggers VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (name, cluster)
            DO UPDATE SET cursor = ?3, run = ?4 WHERE triggers.cause = ?2 AND triggers.cursor < ?3";
        let run = cursor.run.as_ref().map(RunId::to_string);
        self.change(sql, (name.to_owned(), cursor.cause.clone(), cursor.at, run, self.cluster()))
            .await
            .map(drop)
    }
}
