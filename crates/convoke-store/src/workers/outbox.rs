//! The outbox: the runs that Temporal has yet to be told about.
//!
//! It is not a table but a query on `runs`, for those that are due, have no live owner, and have not been sent
//! in their current state. So the commit that makes a run due also puts it in the outbox.

use crate::db::{Row, text};
use crate::workers::registry::{WorkerAgents, WorkerRegistry};
use crate::{Result, Store, decode, encode, now};
use convoke_core::{RunId, digest};
use indexmap::IndexMap;

/// A run that is sent but not claimed is sent again after this long, and then after twice as long each time.
/// That covers a crash before the signal, and a signal that Temporal has lost.
const FIRST_RESEND_MS: i64 = 10_000;
const LONGEST_RESEND_MS: i64 = 300_000;

/// A run that was taken from the outbox.
pub struct UnsentRun {
    pub run: RunId,
    /// The task queue to send it to. It is `None` if no worker takes the run, which is then offered again when the
    /// workers change.
    pub queue: Option<String>,
    /// Its owner is lost, or it was sent before and has not been claimed. Temporal may still be waiting for a worker
    /// that will never report.
    pub is_overdue: bool,
}

/// What decides which task queue a run goes to.
struct OutboxRow {
    run: RunId,
    target: String,
    /// The agents and workflows that its last owner left to other workers.
    wants: Option<Vec<String>>,
    is_due: bool,
    is_overdue: bool,
    /// The live workers that hold connections of the run's, by owner id. The latest comes first.
    homes: IndexMap<String, WorkerAgents>,
}

impl OutboxRow {
    fn read(row: &Row) -> Result<OutboxRow> {
        let wants: Option<String> = row.get(2)?;
        let homes: Option<String> = row.get(4)?;
        Ok(OutboxRow {
            run: RunId::new(text(row, 0)?),
            target: row.get(1)?,
            wants: wants.as_deref().map(decode::<Vec<String>>).transpose()?,
            is_due: row.get(3)?,
            is_overdue: row.get(5)?,
            homes: decode(homes.as_deref().unwrap_or("{}"))?,
        })
    }

    /// Prefers a worker that already holds the run's connections.
    fn route(self, registry: &WorkerRegistry) -> UnsentRun {
        let OutboxRow { run, target, wants, is_due, is_overdue, homes } = self;
        let fits =
            |worker: &WorkerAgents| wants.as_ref().is_none_or(|wants| registry.allows_any(worker, wants));
        let home = homes
            .iter()
            .filter(|(_, worker)| fits(worker))
            .find_map(|(owner, worker)| worker.own_queue(owner));
        let queue = home.or_else(|| registry.route(&run, &wants.unwrap_or(vec![target]), is_due));
        UnsentRun { run, queue, is_overdue }
    }
}

impl Store {
    /// Takes at most `limit` runs from the outbox, oldest first, and marks them as sent.
    pub async fn take_unsent(&self, limit: u32) -> Result<Vec<UnsentRun>> {
        let cluster = self.cluster();
        self.read(move |db| {
            let registry = WorkerRegistry::read(db, &cluster)?;
            // `mark` changes with the workers, the fence and the due time. Any such change sends the run again.
            // `sent` is the last mark that was sent, so its second word is the fence that the run had then.
            let sql = "WITH workers AS (
                    SELECT md5($1 || coalesce(string_agg(id, ' ' ORDER BY id), '')) AS hash FROM owners
                    WHERE crew IS NOT NULL AND id IN (SELECT id FROM alive)),
                unsent AS (
                    SELECT id, mark, owner IS NOT NULL OR coalesce(split_part(sent, ' ', 2) = fence::text, false) AS is_overdue
                    FROM runs, concat_ws(' ', (SELECT hash FROM workers), fence, iif(due_at <= $2, due_at, NULL)) mark
                    WHERE (due_at <= $2 OR wants IS NOT NULL) AND cluster IN ('', $6)
                    AND (owner IS NULL OR owner NOT IN (SELECT id FROM alive))
                    AND (sent IS DISTINCT FROM mark OR sent_at + pause <= $2)
                    ORDER BY due_at LIMIT $3 FOR NO KEY UPDATE OF runs SKIP LOCKED)
                UPDATE runs SET sent = mark, sent_at = $2, pause = iif(sent = mark, least(2 * pause, $5), $4)
                FROM unsent WHERE runs.id = unsent.id
                RETURNING runs.id, target, wants, coalesce(due_at <= $2, false), (
                    SELECT json_object_agg(id, crew::json ORDER BY array_position(homes, id) DESC)::text
                    FROM owners
                    WHERE id = ANY (homes) AND crew IS NOT NULL AND id IN (SELECT id FROM alive)), is_overdue";
            let workers = digest(encode(&registry).as_bytes());
            let params = (&workers[..16], now().0, limit, FIRST_RESEND_MS, LONGEST_RESEND_MS, &cluster);
            let mut rows = db.map_rows(sql, params, OutboxRow::read)?;
            rows.sort_by(|a, b| a.run.as_str().cmp(b.run.as_str()));
            Ok(rows.into_iter().map(|row| row.route(&registry)).collect())
        })
        .await
    }

    /// Makes the pause before a run is sent again as short as it was at first.
    pub async fn reset_resend_pause(&self, run: &RunId) -> Result<()> {
        self.execute("UPDATE runs SET pause = $2 WHERE id = $1", (run.to_string(), FIRST_RESEND_MS)).await
    }

    /// Returns a run to the outbox, after it could not be sent.
    pub async fn mark_unsent(&self, run: &RunId) -> Result<()> {
        self.execute("UPDATE runs SET sent = NULL WHERE id = $1", [run.to_string()]).await
    }

    /// How many runs of each caller wait for a worker.
    pub async fn backlog(&self) -> Result<Vec<(String, i64)>> {
        let sql = if self.is_postgres() {
            "SELECT caller, count(*) FROM runs WHERE (due_at <= $1 OR wants IS NOT NULL) AND owner IS NULL
                AND cluster IN ('', $2) GROUP BY caller"
        } else {
            "SELECT caller, count(*) FROM runs WHERE due_at <= $1 AND owner IS NULL
                AND cluster IN ('', $2) GROUP BY caller"
        };
        self.rows(sql, (now().0, self.cluster())).await
    }
}
