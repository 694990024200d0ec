//! Shared memory: facts that agents save, and find again by full-text search. Each person has their own:
//! the column `caller` holds what `convoke_core::account` gives.

use crate::clusters::in_cluster;
use crate::db::Row;
use crate::journal::append::Appender;
use crate::{Error, Result, Store, clock};
use convoke_core::data::search;
use convoke_core::{TaskId, Time};
use serde::Serialize;

/// A longer query is cut to this many terms.
const MAX_QUERY_TERMS: usize = 64;

/// One fact that an agent saved.
#[derive(Debug, Serialize)]
pub struct Memory {
    pub id: i64,
    /// The name of the shared memory that it was saved in.
    pub memory: String,
    pub text: String,
    pub agent: String,
    pub run: String,
    #[serde(with = "clock")]
    pub time: Time,
}

/// Saves a fact and indexes it for search, unless it is already saved.
pub(crate) fn remember(journal: &Appender, task: &TaskId, memory: &str, text: &str) -> Result<()> {
    let sql = "SELECT caller, nullif(user_name, '') FROM runs WHERE id = $1";
    let (caller, user): (String, Option<String>) =
        crate::db::required(journal.db.row(sql, [journal.run.as_str()])?)?;
    let account = convoke_core::account(&caller, user.as_deref());
    let sql = "INSERT INTO memories (caller, memory, text, agent, run, time, cluster)
               SELECT $6, $3, $4, agent, $1, $5, cluster FROM runs JOIN tasks ON tasks.run = runs.id
               WHERE runs.id = $1 AND tasks.id = $2 AND NOT EXISTS (SELECT 1 FROM memories known
               WHERE (known.caller, known.memory, known.text, known.cluster) = ($6, $3, $4, ''))
               ON CONFLICT DO NOTHING RETURNING id";
    let saved: Vec<i64> = journal
        .db
        .values(sql, (journal.run.as_str(), task.as_str(), memory, text, journal.time.0, account))?;
    for id in saved {
        let terms = search::index_terms(text).join(" ");
        journal.db.execute("INSERT INTO memory_terms (rowid, terms) VALUES ($1, $2)", (id, terms))?;
    }
    Ok(())
}

impl Store {
    /// Searches the caller's facts, best match first. An empty query returns the newest. `memory` limits the
    /// search to one memory.
    pub async fn recall(
        &self,
        caller: &str,
        memory: Option<&str>,
        query: &str,
        limit: u32,
    ) -> Result<Vec<Memory>> {
        // A term holds only letters and digits, so its quotes keep it from being read as an operator.
        let terms: Vec<_> =
            search::terms(query).iter().take(MAX_QUERY_TERMS).map(|term| format!("\"{term}\"")).collect();
        let cluster = self.cluster();
        let caller = caller.to_owned();
        let memory = memory.map(str::to_owned);
        macro_rules! of_memory {
            ($select:literal, $rest:literal) => {
                concat!(
                    $select,
                    " WHERE caller = $2 AND memory = coalesce($3, memory) AND ",
                    in_cluster!(),
                    $rest
                )
            };
        }
        self.read(move |db| {
            if terms.is_empty() {
                let sql = of_memory!("SELECT * FROM memories", " ORDER BY id DESC LIMIT $4");
                return db.map_rows(sql, (&cluster, &caller, &memory, limit), read_memory);
            }
            let sql = db.by_dialect(
                of_memory!(
                    "SELECT memories.* FROM memory_terms JOIN memories ON memories.id = memory_terms.rowid",
                    " AND memory_terms MATCH $5 ORDER BY rank, id DESC LIMIT $4"
                ),
                of_memory!(
                    "SELECT memories.* FROM memory_terms JOIN memories ON memories.id = memory_terms.rowid,
                    websearch_to_tsquery('stems', $5) query",
                    " AND stems @@ query ORDER BY ts_rank(stems, query, 1) DESC, id DESC LIMIT $4"
                ),
            );
            db.map_rows(sql, (&cluster, &caller, &memory, limit, terms.join(" OR ")), read_memory)
        })
        .await
    }

    /// The caller's facts in one memory, newest first. Each has its vector, if `model` has made one.
    pub async fn facts_with_vectors(
        &self,
        caller: &str,
        memory: &str,
        model: &str,
    ) -> Result<Vec<(Memory, Option<Vec<u8>>)>> {
        let parameters = (self.cluster(), caller.to_owned(), memory.to_owned(), model.to_owned());
        let sql = concat!(
            "SELECT id, memory, text, agent, run, time, CASE WHEN vector_model = $4 THEN vector END AS own_vector
            FROM memories WHERE caller = $2 AND memory = $3 AND ",
            in_cluster!(),
            " ORDER BY id DESC"
        );
        self.read(move |db| {
            db.map_rows(sql, parameters.clone(), |row| Ok((read_memory(row)?, row.get("own_vector")?)))
        })
        .await
    }

    /// `vectors` are by the facts' ids.
    pub async fn set_fact_vectors(&self, model: &str, vectors: Vec<(i64, Vec<u8>)>) -> Result<()> {
        let model = model.to_owned();
        let sql = "UPDATE memories SET vector = $2, vector_model = $3 WHERE id = $1";
        self.write(move |db| {
            vectors.iter().try_for_each(|(id, vector)| db.execute(sql, (*id, vector, &model)))
        })
        .await
    }

    /// Deletes one of the caller's facts.
    pub async fn forget(&self, caller: &str, id: i64) -> Result<()> {
        let cluster = self.cluster();
        let caller = caller.to_owned();
        self.write(move |db| {
            let sql = concat!("DELETE FROM memories WHERE id = $2 AND caller = $3 AND ", in_cluster!());
            if !db.changes(sql, (&cluster, id, &caller))? {
                return Err(Error::Refused(format!(
                    "there is no memory {id}. `convoke memory list` lists them"
                )));
            }
            db.execute("DELETE FROM memory_terms WHERE rowid = $1", [id])
        })
        .await
    }
}

fn read_memory(row: &Row) -> Result<Memory> {
    Ok(Memory {
        id: row.get("id")?,
        memory: row.get("memory")?,
        text: row.get("text")?,
        agent: row.get("agent")?,
        run: row.get("run")?,
        time: Time(row.get("time")?),
    })
}
