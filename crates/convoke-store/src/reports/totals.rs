//! Counts and sums over many runs, for metrics and the console.

use crate::clusters::{Access, accessible, in_cluster, is_real};
use crate::{Result, Store};
use convoke_core::{Millis, RunId, Time};
use serde::Serialize;

/// What some runs have spent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct UsageTotals {
    pub runs: i64,
    pub failed: i64,
    pub tokens: i64,
    pub cost: Option<f64>,
    /// The number of model calls that have no price, which `cost` leaves out.
    pub unpriced_calls: i64,
}

/// What usage can be divided by.
#[derive(Clone, Copy)]
pub enum UsageGroup {
    /// The agent whose model spent it, and not the one that the run was addressed to.
    Agent,
    Model,
    /// The run's user, or else its caller.
    Person,
}

/// A query for the totals of the runs since `$6`, by `$group`. `$spent` is the table that has the cost.
macro_rules! select_totals {
    ($group:literal, $tokens:literal, $spent:literal, $from:literal) => {
        concat!(
            "SELECT ",
            $group,
            ", count(DISTINCT id), count(DISTINCT id) FILTER (WHERE state = 'failed'), CAST(sum(",
            $tokens,
            ") AS BIGINT), sum(",
            $spent,
            ".cost), CAST(sum(",
            $spent,
            ".unpriced_calls) AS BIGINT) FROM ",
            $from,
            " WHERE created_at >= $6 AND ",
            accessible!(),
            " AND ",
            is_real!(),
            " GROUP BY 1 ORDER BY 1"
        )
    };
}

fn read_totals<K>(
    (key, runs, failed, tokens, cost, unpriced_calls): (K, i64, i64, i64, Option<f64>, i64),
) -> (K, UsageTotals) {
    (key, UsageTotals { runs, failed, tokens, cost, unpriced_calls })
}

impl std::ops::AddAssign<&UsageTotals> for UsageTotals {
    fn add_assign(&mut self, more: &UsageTotals) {
        self.runs += more.runs;
        self.failed += more.failed;
        self.tokens += more.tokens;
        self.unpriced_calls += more.unpriced_calls;
        self.cost = self.cost.into_iter().chain(more.cost).reduce(|a, b| a + b);
    }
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

    /// Totals for each period in which a run began since that time. Each lasts `length`, and the first starts at `since`.
    pub async fn usage_over_time(
        &self,
        access: &Access,
        since: Time,
        length: Millis,
    ) -> Result<Vec<(Time, UsageTotals)>> {
        let sql = select_totals!(
            "created_at - (created_at - $6) % $7",
            "input_tokens + output_tokens",
            "runs",
            "runs"
        );
        let rows = self.rows(sql, access.params(self, (since.0, length.0 as i64))).await?;
        Ok(rows.into_iter().map(read_totals).map(|(start, totals)| (Time(start), totals)).collect())
    }

    /// Totals for each member of a group, over the runs that began since that time.
    pub async fn usage_by(
        &self,
        group: UsageGroup,
        access: &Access,
        since: Time,
    ) -> Result<Vec<(String, UsageTotals)>> {
        let sql = match group {
            UsageGroup::Agent => {
                select_totals!("agent", "tokens", "spent", "model_usage spent JOIN runs ON id = run")
            }
            UsageGroup::Model => {
                select_totals!("model", "tokens", "spent", "model_usage spent JOIN runs ON id = run")
            }
            UsageGroup::Person => select_totals!(
                "iif(user_name = '', caller, user_name || ' (' || caller || ')')",
                "input_tokens + output_tokens",
                "runs",
                "runs"
            ),
        };
        Ok(self.rows(sql, access.params(self, [since.0])).await?.into_iter().map(read_totals).collect())
    }

    /// The real runs created since then, newest first. Each comes with a key that is equal for runs that have the
    /// same definitions and tools.
    pub async fn runs_since(&self, since: Time) -> Result<Vec<(RunId, String)>> {
        let sql = concat!(
            "SELECT id, definitions || catalog FROM runs WHERE created_at >= $2 AND ",
            in_cluster!(),
            " AND ",
            is_real!(),
            " ORDER BY id DESC"
        );
        let rows: Vec<(String, String)> = self.rows(sql, (self.cluster(), since.0)).await?;
        Ok(rows.into_iter().map(|(run, hashes)| (RunId::new(run), hashes)).collect())
    }
}
