//! The changes that a transaction's events make to their run's row. They are gathered and written in one statement,
//! because that row is wide and has many indexes.

use crate::Result;
use crate::db::{Joined, Params};
use crate::journal::append::Appender;
use convoke_core::{State, Usage};

/// The `SET` clause that adds the parameters of [`UsageColumns::params`] to a row of `tasks` or `runs`.
macro_rules! add_usage {
    () => {
        "input_tokens = input_tokens + $1, output_tokens = output_tokens + $2, cached_tokens = cached_tokens + $3,
        cache_write_tokens = cache_write_tokens + $4, reasoning_tokens = reasoning_tokens + $5,
        cost = coalesce(cost + $6, cost, $6), unpriced_calls = unpriced_calls + $7"
    };
}
pub(super) use add_usage;

/// What has yet to be written to the run's row.
#[derive(Default)]
pub(super) struct RunChanges {
    pub(super) state: Option<State>,
    pub(super) usage: UsageColumns,
}

/// The usage of some model calls, as the columns count it.
#[derive(Default, PartialEq)]
pub(super) struct UsageColumns {
    input: i64,
    output: i64,
    cached: i64,
    cache_write: i64,
    reasoning: i64,
    cost: Option<f64>,
    unpriced_calls: i64,
}

impl UsageColumns {
    pub(super) fn add(&mut self, usage: &Usage) {
        // No real call comes near this limit, which keeps the sums from overflowing.
        let count = |tokens: u64| tokens.min(u32::MAX.into()) as i64;
        self.input += count(usage.input_tokens);
        self.output += count(usage.output_tokens);
        self.cached += count(usage.cached_tokens);
        self.cache_write += count(usage.cache_write_tokens);
        self.reasoning += count(usage.reasoning_tokens);
        match usage.cost {
            Some(cost) => *self.cost.get_or_insert_default() += cost,
            None => self.unpriced_calls += 1,
        }
    }

    pub(super) fn params(&self) -> impl Params {
        (
            self.input,
            self.output,
            self.cached,
            self.cache_write,
            self.reasoning,
            self.cost,
            self.unpriced_calls,
        )
    }
}

impl Appender<'_> {
    /// Writes the gathered changes, and the journal's counters.
    pub(super) fn save_run(&mut self) -> Result<()> {
        let RunChanges { state, usage } = std::mem::take(&mut self.changes);
        let run = self.run.as_str();
        if let Some(state) = state {
            let sql = concat!(
                "UPDATE runs SET ",
                add_usage!(),
                ", last_seq = $9, mail_seq = $10, state = $11, ended_at = $12, owner = iif($12 IS NULL, owner, NULL),
                due_at = iif($12 IS NULL, due_at, NULL), status_at = coalesce($12, status_at) WHERE id = $8"
            );
            let ended_at = state.is_final().then_some(self.time.0);
            let own = (run, self.seq, self.last_external_seq, state.as_str(), ended_at);
            return self.db.execute(sql, Joined(usage.params(), own));
        }
        let own = (run, self.seq, self.last_external_seq);
        if usage == UsageColumns::default() {
            return self.db.execute("UPDATE runs SET last_seq = $2, mail_seq = $3 WHERE id = $1", own);
        }
        let sql = concat!("UPDATE runs SET ", add_usage!(), ", last_seq = $9, mail_seq = $10 WHERE id = $8");
        self.db.execute(sql, Joined(usage.params(), own))
    }
}
