//! Counts and sums over many runs, for metrics and the console.

use crate::clusters::{Access, accessible, in_cluster};
use crate::{Result, Store};
use convoke_core::{RunId, Time};
use serde::Serialize;

/// The totals of the runs that began in one period.
#[derive(Clone, Debug, Default, Serialize)]
pub struct UsageTotals {
    pub runs: i64,
    pub failed: i64,
    pub tokens: i64,
    pub cost: Option<f64>,
    /// The number of model calls that have no price, which `cost` leaves out.
    pub unpriced_calls: i64,
}

impl Store {
    /// The number of tasks in each state, over the unfinished runs.
    pub async fn open_tasks(&self) -> Result<Vec<(String, i64)>> {
        let sql = concat!(
            "SELECT state, count(*) FROM tasks WHERE run IN (SELECT id FROM runs WHERE ended_at IS NULL AND ",
            in_cluster!(),
            ") GROUP BY state"
        );
        self.rows(sql, [self.cluster()]).await
    }

    /// For each kind of open inbox item: how many there are, and when the oldest was created.
    pub async fn open_items(&self, access: &Access) -> Result<Vec<(String, i64, i64)>> {
        let sql = concat!(
            "SELECT kind, count(*), min(events.time) FROM inbox JOIN events USING (run, seq)
            WHERE status = 'open' AND EXISTS (SELECT 1 FROM runs WHERE id = inbox.run AND ",
            accessible!(),
            ") GROUP BY kind"
        );
        self.rows(sql, access.params(self, ())).await
    }

    /// Totals for each period and target. Period 0 starts at `since`, and each lasts `length` milliseconds.
    pub async fn usage(
        &self,
        access: &Access,
        since: Time,
        length: i64,
    ) -> Result<Vec<(usize, String, UsageTotals)>> {
        let sql = concat!(
            "SELECT (created_at - $6) / $7, target, count(*), count(*) FILTER (WHERE state = 'failed'),
            CAST(sum(input_tokens + output_tokens) AS BIGINT), sum(cost),
            CAST(sum(unpriced_calls) AS BIGINT) FROM runs WHERE created_at >= $6 AND ",
            accessible!(),
            " GROUP BY 1, 2"
        );
        let rows: Vec<(i64, _, _, _, _, _, _)> =
            self.rows(sql, access.params(self, (since.0, length))).await?;
        Ok(rows
            .into_iter()
            .map(|(period, to, runs, failed, tokens, cost, unpriced_calls)| {
                (period as usize, to, UsageTotals { runs, failed, tokens, cost, unpriced_calls })
            })
            .collect())
    }

    /// The runs created since then, newest first. Each comes with a key that is equal for runs that have the
    /// same definitions and tools.
    pub async fn runs_since(&self, since: Time) -> Result<Vec<(RunId, String)>> {
        let sql = concat!(
            "SELECT id, definitions || catalog FROM runs WHERE created_at >= $2 AND ",
            in_cluster!(),
            " ORDER BY id DESC"
        );
        let rows: Vec<(String, String)> = self.rows(sql, (self.cluster(), since.0)).await?;
        Ok(rows.into_iter().map(|(run, hashes)| (RunId::new(run), hashes)).collect())
    }
}
