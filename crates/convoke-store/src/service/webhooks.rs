//! The webhooks that a run's A2A updates are pushed to, and how far delivery to each has got.

use crate::clusters::in_cluster;
use crate::db::Row;
use crate::service::seal::SealingKey;
use crate::{Result, Store};
use convoke_core::RunId;

/// One subscription to the updates of a run.
pub struct Webhook {
    pub run: String,
    pub caller: String,
    pub id: String,
    /// Its URL and credentials, encrypted.
    pub sealed: Vec<u8>,
    /// The last event that was delivered or given up on. It is `None` once that was the run's end.
    pub seen: Option<i64>,
}

impl Store {
    /// Adds or replaces a webhook. It receives the updates after the event `seen`.
    pub async fn set_webhook(&self, run: &RunId, id: &str, sealed: Vec<u8>, seen: Option<i64>) -> Result<()> {
        let sql = "INSERT INTO webhooks VALUES ($1, $2, $3, $4)
            ON CONFLICT (run, id) DO UPDATE SET sealed = $3, seen = $4";
        self.execute(sql, (run.to_string(), id.to_owned(), sealed, seen)).await
    }

    pub async fn webhooks(&self, run: &RunId) -> Result<Vec<Webhook>> {
        let sql = "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run WHERE run = $1
            ORDER BY webhooks.id";
        let run = run.to_string();
        self.read(move |db| db.map_rows(sql, [&run], read_webhook)).await
    }

    /// The webhooks whose runs have events that are not yet delivered.
    pub async fn pending_webhooks(&self) -> Result<Vec<Webhook>> {
        let sql = concat!(
            "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run
            WHERE seen IS NOT NULL AND seen < last_seq AND ",
            in_cluster!()
        );
        let cluster = self.cluster();
        self.read(move |db| db.map_rows(sql, [&cluster], read_webhook)).await
    }

    /// Whether this process delivers the webhooks that are encrypted with `key`. It takes the job if no live
    /// process has it, and keeps it while it lives. The table `couriers` records who has the job for each key.
    pub async fn serves_webhooks(&self, key: &SealingKey) -> Result<bool> {
        if !self.is_postgres() {
            return Ok(true);
        }
        let key_id = key.id.clone();
        let own_id = self.owner().await?;
        let cluster = self.cluster();
        self.read(move |db| {
            let sql = "SELECT owner FROM couriers WHERE seal = $1 AND cluster = $2 AND owner IN (SELECT id FROM alive)";
            let take = "INSERT INTO couriers VALUES ($1, $2, $3) ON CONFLICT (seal, cluster) DO UPDATE SET owner = $2
                WHERE couriers.owner NOT IN (SELECT id FROM alive)";
            match db.value::<String>(sql, (&key_id, &cluster))? {
                Some(owner) => Ok(owner == own_id),
                None => db.changes(take, (&key_id, &own_id, &cluster)),
            }
        })
        .await
    }

    /// Whether a live front end has another key, and so cannot read what this one encrypts.
    pub async fn has_other_sealing_keys(&self, key: &SealingKey) -> Result<bool> {
        let sql =
            "SELECT 1 FROM couriers WHERE seal != $1 AND cluster = $2 AND owner IN (SELECT id FROM alive)";
        Ok(self.is_postgres() && self.value::<i64>(sql, (key.id.clone(), self.cluster())).await?.is_some())
    }

    /// Records how far delivery has got. Returns false if the webhook has been deleted or replaced.
    pub async fn advance_webhook(&self, hook: &Webhook, seen: Option<i64>) -> Result<bool> {
        let sql = "UPDATE webhooks SET seen = $4 WHERE run = $1 AND id = $2 AND sealed = $3";
        self.change(sql, (hook.run.clone(), hook.id.clone(), hook.sealed.clone(), seen)).await
    }

    pub async fn delete_webhook(&self, run: &RunId, id: &str) -> Result<()> {
        self.execute("DELETE FROM webhooks WHERE run = $1 AND id = $2", (run.to_string(), id.to_owned()))
            .await
    }
}

fn read_webhook(row: &Row) -> Result<Webhook> {
    Ok(Webhook {
        run: row.get("run")?,
        caller: row.get("caller")?,
        id: row.get("id")?,
        sealed: row.get("sealed")?,
        seen: row.get("seen")?,
    })
}
