//! A thread's earlier turns: choosing those that a new run is shown, and reading them back.

use super::append::Appender;
use super::{Record, blob};
use crate::clusters::in_cluster;
use crate::db::Db;
use crate::{Result, Store, decode, encode};
use convoke_core::data::text;
use convoke_core::journal::thread::{PastTurn, ThreadHandle, ThreadSummary, TurnPart};
use convoke_core::journal::turn_record::TurnRecord;
use convoke_core::{History, Request, RunId};

/// The most runs that a history holds. An agent summarises well before this. A workflow's thread is never
/// summarised, and its older turns are read by handle.
const MAX_RUNS: u32 = 128;

/// The SQL condition that a row is of the thread in `$1` to `$4`. Those are its cluster, caller, user and name.
macro_rules! in_thread {
    () => {
        concat!($crate::clusters::in_cluster!(), " AND caller = $2 AND user_name = $3 AND thread = $4")
    };
}
pub(crate) use in_thread;

/// The SQL condition that a run's target is in the JSON list in `$5`, unless that is empty.
macro_rules! is_visible {
    () => {
        "($5 = '' OR instr($5, '\"' || target || '\"'))"
    };
}
pub(crate) use is_visible;

/// A thread, and which of its runs may be seen.
#[derive(Clone, Debug)]
pub struct ThreadKey {
    pub caller: String,
    pub user: Option<String>,
    pub name: String,
    /// Only the runs of these agents and workflows. `None` is all.
    pub visible: Option<Vec<String>>,
}

impl ThreadKey {
    /// A run that names no thread begins one that is named by its id.
    pub fn of(run: &RunId, request: &Request) -> ThreadKey {
        ThreadKey {
            caller: request.caller.clone(),
            user: request.user.clone(),
            name: request.thread.clone().unwrap_or_else(|| run.to_string()),
            visible: request.visible.clone(),
        }
    }

    pub(crate) fn user_name(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }

    /// `visible` as its column holds it.
    pub(crate) fn visible_json(&self) -> String {
        self.visible.as_ref().map(encode).unwrap_or_default()
    }

    /// Makes the transaction wait for any other that adds a run to this thread. SQLite has only one writer.
    pub(crate) fn lock(&self, db: &Db) -> Result<()> {
        if !db.is_postgres() {
            return Ok(());
        }
        let name = encode(&("thread", &self.caller, &self.user, &self.name));
        db.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [name])
    }
}

/// The history for the thread's next run. Its `turn` is the first number that is free, and its turns are not loaded.
pub(crate) fn for_next_turn(db: &Db, cluster: &str, thread: &ThreadKey) -> Result<History> {
    let ThreadKey { caller, name, .. } = thread;
    let user = thread.user_name();
    let visible = thread.visible_json();
    let sql = concat!("SELECT turn FROM runs WHERE ", in_thread!(), " ORDER BY turn DESC LIMIT 1");
    let latest: i64 = db.value(sql, (cluster, caller, user, name))?.unwrap_or(0);

    // Notes may tell of every run that their author could see, so only a request that sees the same may use them.
    let sql = concat!(
        "SELECT through, notes FROM thread_summaries WHERE ",
        in_thread!(),
        " AND visible = $5 ORDER BY through DESC LIMIT 1"
    );
    let summary: Option<(i64, String)> = db.row(sql, (cluster, caller, user, name, &visible))?;
    let through = summary.as_ref().map_or(0, |(through, _)| *through);

    let sql = concat!(
        "SELECT id, last_seq, turn, EXISTS (SELECT 1 FROM past_turns WHERE run = runs.id AND seq = runs.last_seq)
        FROM runs WHERE ",
        in_thread!(),
        " AND ",
        is_visible!(),
        " AND turn > $6 ORDER BY turn DESC LIMIT $7"
    );
    let rows: Vec<(String, i64, i64, bool)> =
        db.rows(sql, (cluster, caller, user, name, &visible, through, MAX_RUNS))?;
    let mut runs = Vec::new();
    for (run, seq, turn, is_saved) in rows.into_iter().rev() {
        if !is_saved {
            let turns: Vec<_> =
                read_turns(db, &run, turn, seq)?.iter().map(TurnRecord::to_past_turn).collect();
            db.execute(
                "INSERT INTO past_turns VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                (&run, seq, encode(&turns)),
            )?;
        }
        runs.push((RunId::new(run), seq));
    }
    let summary = summary.map(|(through, notes)| ThreadSummary { through: through.unsigned_abs(), notes });
    Ok(History { turn: latest.unsigned_abs() + 1, summary, runs, ..History::default() })
}

/// Fills in the turns that the history refers to. A run that has been pruned since is left out.
pub(crate) fn load_turns(db: &Db, history: &mut History) -> Result<()> {
    if history.runs.is_empty() {
        return Ok(());
    }
    let sql = db.by_dialect(
        "SELECT body FROM json_each($1) wanted CROSS JOIN past_turns
        WHERE run = wanted.value ->> 0 AND seq = wanted.value ->> 1 ORDER BY wanted.key",
        "SELECT body FROM json_array_elements($1::json) WITH ORDINALITY wanted JOIN past_turns
        ON run = wanted.value ->> 0 AND seq = (wanted.value ->> 1)::bigint ORDER BY wanted.ordinality",
    );
    let mut turns = Vec::new();
    for body in db.values::<String>(sql, [encode(&history.runs)])? {
        turns.extend(decode::<Vec<PastTurn>>(&body)?);
    }
    history.turns = turns.into();
    Ok(())
}

pub(crate) fn read_turns(db: &Db, run: &str, turn: i64, last_seq: i64) -> Result<Vec<TurnRecord>> {
    let sql = "SELECT * FROM events WHERE run = $1 AND seq <= $2 ORDER BY seq";
    let journal = db.map_rows(sql, (run, last_seq), Record::read)?;
    Ok(TurnRecord::of_run(turn.unsigned_abs(), journal.iter().map(|record| (&record.task, &record.event))))
}

/// Empty notes are not saved, so that the next turn tries again.
pub(super) fn save_summary(journal: &Appender, through: u64, notes: &str) -> Result<()> {
    if notes.trim().is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO thread_summaries SELECT id, cluster, caller, user_name, thread, visible, $2, $3 FROM runs
        WHERE id = $1 ON CONFLICT (run) DO UPDATE SET through = $2, notes = $3";
    journal.db.execute(sql, (journal.run.as_str(), through as i64, notes))
}

impl Store {
    /// The text that the handle names, if the thread has it.
    pub async fn read_thread(&self, thread: ThreadKey, handle: ThreadHandle) -> Result<Option<String>> {
        let cluster = self.cluster();
        self.read(move |db| {
            // The turns that a thread's first run brought with it have lower numbers than that run.
            let sql = concat!(
                "SELECT id, turn FROM runs WHERE ",
                in_thread!(),
                " AND ",
                is_visible!(),
                " AND turn >= $6 ORDER BY turn LIMIT 1"
            );
            let params = (
                &cluster,
                &thread.caller,
                thread.user_name(),
                &thread.name,
                thread.visible_json(),
                handle.turn as i64,
            );
            let Some((run, number)) = db.row::<(String, i64)>(sql, params)? else { return Ok(None) };
            let turns = read_turns(db, &run, number, i64::MAX)?;
            let Some(turn) = turns.iter().find(|turn| turn.number() == handle.turn) else { return Ok(None) };
            let TurnPart::Artifact(position) = handle.part else { return Ok(turn.read(&handle.part)) };
            let Some(artifact) = turn.artifact(position) else { return Ok(None) };
            let bytes = blob(db, &RunId::new(run), &artifact.file)?;
            Ok(bytes.map(|bytes| {
                text::decode(&bytes).unwrap_or_else(|_| format!("[{} is not text.]", artifact.name))
            }))
        })
        .await
    }

    /// The bytes that the run, or another of its thread, stored under this hash.
    pub async fn thread_blob(&self, run: &RunId, hash: &str) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.blob(run, hash).await? {
            return Ok(Some(bytes));
        }
        let sql = concat!(
            "SELECT bytes FROM blobs WHERE hash = $3 AND run IN (SELECT id FROM runs WHERE ",
            in_cluster!(),
            " AND (caller, user_name, thread) = (SELECT caller, user_name, thread FROM runs WHERE id = $2)) LIMIT 1"
        );
        self.value(sql, (self.cluster(), run.to_string(), hash.to_owned())).await
    }
}
