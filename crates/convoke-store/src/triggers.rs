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
}

impl Store {
    /// Makes these the triggers, each a name and a cause: `event NAME` or `cron …`. A new one starts from now.
    pub async fn set_triggers(&self, triggers: Vec<(String, String)>) -> Result<HashMap<String, Cursor>> {
        self.write(move |db| {
            db.take_turn()?;
            let mut known: Vec<(String, String, i64, Option<String>)> =
                db.rows("DELETE FROM triggers RETURNING *", ())?;
            known.retain(|(name, cause, ..)| triggers.contains(&(name.clone(), cause.clone())));
            let signal = db.value("SELECT id FROM signals ORDER BY id DESC LIMIT 1", ())?.unwrap_or(0);
            let mut cursors = HashMap::new();
            for (name, cause) in triggers.clone() {
                let fresh = (if cause.starts_with("event ") { signal } else { now().0 }, None);
                let (at, run) =
                    known.iter().find(|row| row.0 == name).map_or(fresh, |row| (row.2, row.3.clone()));
                db.execute("INSERT INTO triggers VALUES (?1, ?2, ?3, ?4)", (&name, cause, at, &run))?;
                cursors.insert(name, Cursor { at, run: run.map(RunId::new) });
            }
            Ok(cursors)
        })
        .await
    }

    pub async fn advance_trigger(&self, name: &str, cursor: &Cursor) -> Result<()> {
        let sql = "UPDATE triggers SET cursor = ?2, run = ?3 WHERE name = ?1 AND cursor < ?2";
        self.change(sql, (name.to_owned(), cursor.at, cursor.run.as_ref().map(RunId::to_string)))
            .await
            .map(drop)
    }
}
