//! Shared memory: facts that agents save, and find again by full-text search. Each caller has its own.

use crate::append::Appender;
use crate::db::Row;
use crate::{Error, Result, Store, clock};
use convoke_core::{TaskId, Time, search};
use serde::Serialize;

/// A longer query is cut to this many terms.
const TERMS: usize = 64;

#[derive(Debug, Serialize)]
pub struct Memory {
    pub id: i64,
    pub memory: String,
    pub text: String,
    pub agent: String,
    pub run: String,
    #[serde(with = "clock")]
    pub time: Time,
}

/// A fact that is already known is not saved twice.
pub(crate) fn remember(journal: &Appender, task: &TaskId, memory: &str, text: &str) -> Result<()> {
    let sql = "INSERT INTO memories (caller, memory, text, agent, run, time)
               SELECT caller, ?3, ?4, agent, ?1, ?5 FROM runs JOIN tasks ON tasks.run = runs.id
               WHERE runs.id = ?1 AND tasks.id = ?2 ON CONFLICT DO NOTHING RETURNING id";
    let saved: Vec<i64> =
        journal.db.values(sql, (journal.run.as_str(), task.as_str(), memory, text, journal.time.0))?;
    saved.into_iter().try_for_each(|id| {
        journal.db.execute(
            "INSERT INTO memory_terms (rowid, terms) VALUES (?1, ?2)",
            (id, search::index_terms(text).join(" ")),
        )
    })
}

impl Store {
    /// The best matches first or, without a query, the newest. `memory` narrows them to one memory.
    pub async fn recall(
        &self,
        caller: &str,
        memory: Option<&str>,
        query: &str,
        limit: u32,
    ) -> Result<Vec<Memory>> {
        // A term holds only letters and digits, so its quotes keep it from being read as an operator.
        let terms: Vec<_> =
            search::terms(query).iter().take(TERMS).map(|term| format!("\"{term}\"")).collect();
        let (caller, memory) = (caller.to_owned(), memory.map(str::to_owned));
        self.read(move |db| {
            if terms.is_empty() {
                let sql = "SELECT * FROM memories WHERE caller = ?1 AND memory = coalesce(?2, memory)
                ORDER BY id DESC LIMIT ?3";
                return db.all(sql, (&caller, &memory, limit), read);
            }
            let sql = db.pick(
                "SELECT memories.* FROM memory_terms JOIN memories ON memories.id = memory_terms.rowid
                    WHERE memory_terms MATCH ?4 AND caller = ?1 AND memory = coalesce(?2, memory)
                    ORDER BY rank, id DESC LIMIT ?3",
                "SELECT memories.* FROM memory_terms JOIN memories ON memories.id = memory_terms.rowid,
                    websearch_to_tsquery('stems', ?4) query
                    WHERE stems @@ query AND caller = ?1 AND memory = coalesce(?2, memory)
                    ORDER BY ts_rank(stems, query, 1) DESC, id DESC LIMIT ?3",
            );
            db.all(sql, (&caller, &memory, limit, terms.join(" OR ")), read)
        })
        .await
    }

    pub async fn forget(&self, caller: &str, id: i64) -> Result<()> {
        let caller = caller.to_owned();
        self.write(move |db| {
            if !db.changes("DELETE FROM memories WHERE id = ?1 AND caller = ?2", (id, &caller))? {
                return Err(Error::Refused(format!(
                    "there is no memory {id}. `convoke memory list` lists them"
                )));
            }
            db.execute("DELETE FROM memory_terms WHERE rowid = ?1", [id])
        })
        .await
    }
}

fn read(row: &Row) -> Result<Memory> {
    Ok(Memory {
        id: row.get("id")?,
        memory: row.get("memory")?,
        text: row.get("text")?,
        agent: row.get("agent")?,
        run: row.get("run")?,
        time: Time(row.get("time")?),
    })
}
