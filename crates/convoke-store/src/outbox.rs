//! The runs that Temporal has yet to be told of. Whatever makes a run due puts it here in the same commit, since
//! this is only a view of `runs`: those that are due, that nobody has, and that have not been sent as they now are.

use crate::{Crew, Result, Roster, Store, decode, encode, now};
use convoke_core::{RunId, digest};
use indexmap::IndexMap;

/// A run that is sent and not claimed is sent again after this long, and then after twice as long each time.
/// That covers a crash before the signal, and a Temporal that has lost it.
const FIRST_PAUSE: i64 = 10_000;
const LONGEST_PAUSE: i64 = 300_000;

/// A run, its target, what it wants, whether it has news, and its live homes, the latest first.
type Unsent = (String, String, Option<String>, bool, Option<String>);

impl Store {
    /// Takes at most `limit` runs from the outbox, each with its task queue. Those that no worker takes have
    /// none, and come again when the workers change.
    pub async fn take_unsent(&self, limit: u32) -> Result<Vec<(RunId, Option<String>)>> {
        let cluster = self.cluster();
        self.read(move |db| {
            let roster = Roster::read(db, &cluster)?;
            let sql = "WITH unsent AS (
                    SELECT id, mark FROM runs, concat_ws(' ', ?1, fence, iif(due_at <= ?2, due_at, NULL)) mark
                    WHERE (due_at <= ?2 OR wants IS NOT NULL) AND cluster IN ('', ?6)
                    AND (owner IS NULL OR owner NOT IN (SELECT id FROM alive))
                    AND (sent IS DISTINCT FROM mark OR sent_at + pause <= ?2)
                    ORDER BY due_at LIMIT ?3 FOR NO KEY UPDATE OF runs SKIP LOCKED)
                UPDATE runs SET sent = mark, sent_at = ?2, pause = iif(sent = mark, least(2 * pause, ?5), ?4)
                FROM unsent WHERE runs.id = unsent.id
                RETURNING runs.id, target, wants, coalesce(due_at <= ?2, false), (
                    SELECT json_object_agg(id, crew::json ORDER BY array_position(homes, id) DESC)::text
                    FROM owners
                    WHERE id = ANY (homes) AND crew IS NOT NULL AND id IN (SELECT id FROM alive))";
            let workers = digest(encode(&roster).as_bytes());
            let mut rows: Vec<Unsent> =
                db.rows(sql, (&workers[..16], now().0, limit, FIRST_PAUSE, LONGEST_PAUSE, &cluster))?;
            rows.sort();
            let route = |(run, target, wants, has_news, homes): Unsent| {
                let (run, wants) =
                    (RunId::new(run), wants.as_deref().map(decode::<Vec<String>>).transpose()?);
                let homes: IndexMap<String, Crew> = decode(homes.as_deref().unwrap_or("{}"))?;
                let fits = |crew: &Crew| wants.as_ref().is_none_or(|wants| roster.lets_any(crew, wants));
                let home = homes
                    .iter()
                    .filter(|(_, crew)| fits(crew))
                    .find_map(|(owner, crew)| crew.own_queue(owner));
                let queue = home.or_else(|| roster.route(&run, &wants.unwrap_or(vec![target]), has_news));
                Ok((run, queue))
            };
            rows.into_iter().map(route).collect()
        })
        .await
    }

    /// Puts back a run whose signal failed.
    pub async fn put_back(&self, run: &RunId) -> Result<()> {
        self.change("UPDATE runs SET sent = NULL WHERE id = ?1", [run.to_string()]).await.map(drop)
    }

    /// How many runs of each caller wait for a worker.
    pub async fn backlog(&self) -> Result<Vec<(String, i64)>> {
        let sql = match self.is_postgres() {
            true => {
                "SELECT caller, count(*) FROM runs WHERE (due_at <= ?1 OR wants IS NOT NULL) AND owner IS NULL
                AND cluster IN ('', ?2) GROUP BY caller"
            }
            false => {
                "SELECT caller, count(*) FROM runs WHERE due_at <= ?1 AND owner IS NULL
                AND cluster IN ('', ?2) GROUP BY caller"
            }
        };
        self.rows(sql, (now().0, self.cluster())).await
    }
}
