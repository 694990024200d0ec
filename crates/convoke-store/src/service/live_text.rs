//! The table through which live text reaches readers on other machines. Only PostgreSQL has it. The table is
//! unlogged, so writing to it does not wait for the disk, and a crash of the database empties it.
//!
//! All times here come from the database's clock, because the machines' clocks may disagree.

use crate::{Result, Store, encode};
use convoke_core::RunId;
use serde::Serialize;
use std::time::Duration;

/// The key of the advisory lock that makes rows commit in the order of their ids. Without it, a reader could
/// move its cursor past a row that another machine has yet to commit.
const APPEND_LOCK: i64 = i64::from_be_bytes(*b"\0cvktext");

/// A change to a reply, to be stored.
#[derive(Serialize)]
pub struct NewTextRow {
    pub run: RunId,
    pub reply: String,
    /// Whether the reply ends or is withdrawn with this change.
    pub is_last: bool,
    /// The change itself, which the store does not read.
    pub body: String,
}

/// A stored change to a reply.
pub struct TextRow {
    /// The process that wrote the row.
    pub origin: String,
    /// How long ago the row was written.
    pub age: Duration,
    pub body: String,
}

/// How far a reader has got in a run's rows. The default is before the first row.
#[derive(Clone, Copy, Default)]
pub struct TextCursor {
    id: i64,
    /// Ids may start again from 1 after a crash of the database, and then only its time shows that a row is new.
    time: i64,
}

impl Store {
    /// Appends the rows in order, except those of runs that have been deleted.
    pub async fn append_live_text(&self, origin: &str, rows: &[NewTextRow]) -> Result<()> {
        let sql = "WITH turn AS MATERIALIZED (SELECT pg_advisory_xact_lock($3))
            INSERT INTO live_text (run, reply, origin, is_last, time, body)
            SELECT item ->> 'run', item ->> 'reply', $2, (item ->> 'is_last')::boolean,
                (extract(epoch FROM clock_timestamp()) * 1000)::bigint, item ->> 'body'
            FROM turn, jsonb_array_elements($1::jsonb) WITH ORDINALITY AS items (item, place)
            WHERE EXISTS (SELECT 1 FROM runs WHERE runs.id = item ->> 'run')
            ORDER BY place";
        let params = (encode(&rows), origin.to_owned(), APPEND_LOCK);
        // The statement commits by itself, so a process that freezes cannot keep the lock.
        self.read(move |db| db.execute(sql, &params)).await
    }

    /// Returns the run's rows after the cursor, oldest first, and the cursor for the next call.
    pub async fn live_text_after(
        &self,
        run: &RunId,
        mut cursor: TextCursor,
    ) -> Result<(Vec<TextRow>, TextCursor)> {
        let sql =
            "SELECT id, time, (extract(epoch FROM statement_timestamp()) * 1000)::bigint - time, origin, body
            FROM live_text WHERE run = $1 AND (id > $2 OR time > $3) ORDER BY id";
        let found: Vec<(i64, i64, i64, String, String)> =
            self.rows(sql, (run.to_string(), cursor.id, cursor.time)).await?;
        let mut rows = Vec::new();
        for (id, time, age, origin, body) in found {
            cursor = TextCursor { id, time: time.max(cursor.time) };
            let age = Duration::from_millis(u64::try_from(age).unwrap_or(0));
            rows.push(TextRow { origin, age, body });
        }
        Ok((rows, cursor))
    }

    /// Deletes the replies that have not changed for this long. A reply is deleted whole, so that no reader gets
    /// its end without its start.
    pub async fn delete_old_live_text(&self, age: Duration) -> Result<()> {
        let sql = "DELETE FROM live_text WHERE reply IN (SELECT reply FROM live_text GROUP BY reply
            HAVING max(time) < (extract(epoch FROM statement_timestamp()) * 1000)::bigint - $1)";
        let millis = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        self.read(move |db| db.execute(sql, [millis])).await
    }
}
