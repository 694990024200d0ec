//! Where a run's A2A updates are pushed to, and how far each address has been served.

use crate::clusters::in_cluster;
use crate::{Result, Seal, Store};
use convoke_core::RunId;

pub struct Webhook {
    pub run: String,
    pub caller: String,
    pub id: String,
    pub sealed: Vec<u8>,
    pub seen: Option<i64>,
}

impl Store {
    /// It is told of what comes after the event `seen`.
    pub async fn set_webhook(&self, run: &RunId, id: &str, sealed: Vec<u8>, seen: Option<i64>) -> Result<()> {
        let sql = "INSERT INTO webhooks VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT (run, id) DO UPDATE SET sealed = ?3, seen = ?4";
        self.change(sql, (run.to_string(), id.to_owned(), sealed, seen)).await.map(drop)
    }

    pub async fn webhooks(&self, run: &RunId) -> Result<Vec<Webhook>> {
        let sql = "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run WHERE run = ?1
            ORDER BY webhooks.id";
        self.rows(sql, [run.to_string()]).await.map(read)
    }

    /// Those whose runs have gone on since they were last served.
    pub async fn webhooks_behind(&self) -> Result<Vec<Webhook>> {
        let sql = concat!(
            "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run
            WHERE seen IS NOT NULL AND seen < last_seq AND ",
            in_cluster!()
        );
        self.rows(sql, [self.cluster()]).await.map(read)
    }

    /// Whether this process is the one that serves the webhooks that `seal` opens. It stays so while it lives.
    pub async fn serves_webhooks(&self, seal: &Seal) -> Result<bool> {
        if !self.is_postgres() {
            return Ok(true);
        }
        let duty = (seal.name.clone(), self.owner().await?, self.cluster());
        self.read(move |db| {
            let sql = "SELECT owner FROM couriers WHERE seal = ?1 AND cluster = ?2 AND owner IN (SELECT id FROM alive)";
            let take = "INSERT INTO couriers VALUES (?1, ?2, ?3) ON CONFLICT (seal, cluster) DO UPDATE SET owner = ?2
                WHERE couriers.owner NOT IN (SELECT id FROM alive)";
            db.value::<String>(sql, (&duty.0, &duty.2))?
                .map_or_else(|| db.changes(take, &duty), |owner| Ok(owner == duty.1))
        })
        .await
    }

    /// Whether a live front end has another key, and so cannot read what this one seals.
    pub async fn has_other_seals(&self, seal: &Seal) -> Result<bool> {
        let sql =
            "SELECT 1 FROM couriers WHERE seal != ?1 AND cluster = ?2 AND owner IN (SELECT id FROM alive)";
        Ok(self.is_postgres() && self.value::<i64>(sql, (seal.name.clone(), self.cluster())).await?.is_some())
    }

    /// False if it has been deleted.
    pub async fn advance_webhook(&self, hook: &Webhook, seen: Option<i64>) -> Result<bool> {
        let sql = "UPDATE webhooks SET seen = ?4 WHERE run = ?1 AND id = ?2 AND sealed = ?3";
        self.change(sql, (hook.run.clone(), hook.id.clone(), hook.sealed.clone(), seen)).await
    }

    pub async fn delete_webhook(&self, run: &RunId, id: &str) -> Result<()> {
        self.change("DELETE FROM webhooks WHERE run = ?1 AND id = ?2", (run.to_string(), id.to_owned()))
            .await
            .map(drop)
    }
}

type Row = (String, String, Vec<u8>, Option<i64>, String);

fn read(rows: Vec<Row>) -> Vec<Webhook> {
    rows.into_iter()
        .map(|(run, id, sealed, seen, caller)| Webhook { run, caller, id, sealed, seen })
        .collect()
}
