//! Where a run's A2A updates are pushed to, and how far each address has been served.

use crate::{Result, Store};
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
        let sql = "INSERT OR REPLACE INTO webhooks VALUES (?1, ?2, ?3, ?4)";
        self.change(sql, (run.to_string(), id.to_owned(), sealed, seen)).await.map(drop)
    }

    pub async fn webhooks(&self, run: &RunId) -> Result<Vec<Webhook>> {
        let sql = "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run WHERE run = ?1
            ORDER BY webhooks.id";
        self.rows(sql, [run.to_string()]).await.map(read)
    }

    /// Those whose runs have gone on since they were last served.
    pub async fn webhooks_behind(&self) -> Result<Vec<Webhook>> {
        let sql = "SELECT webhooks.*, caller FROM webhooks JOIN runs ON runs.id = run
            WHERE seen IS NOT NULL AND seen < last_seq";
        self.rows(sql, ()).await.map(read)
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
