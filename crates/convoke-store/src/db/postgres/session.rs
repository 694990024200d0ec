//! One connection to PostgreSQL, with blocking calls. To save round trips, a transaction's statements are queued until
//! one of them has a result, and are then sent together.

use super::Executor;
use super::values::{Parameter, parameter, read, size};
use crate::Result;
use crate::db::{Row, SqlValue};
use convoke_postgres::Connection;
use convoke_postgres::driver::types::ToSql;
use convoke_postgres::driver::{self, SimpleQueryMessage, Statement};
use futures::future::maybe_done;
use futures::poll;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

/// A server that is silent for this long counts as lost.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A statement with more parameters is not cached. Moving a store makes long ones, each for a few uses.
const MAX_CACHED_PARAMETERS: usize = 32;
/// These two limits keep a batch well within the time-out.
const MAX_QUEUED_STATEMENTS: usize = 128;
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// The server ends a transaction that is idle for long, and it cannot see what is queued.
const MAX_SILENCE: Duration = Duration::from_millis(100);

pub(in crate::db) struct Session {
    client: Connection,
    executor: Executor,
    /// The prepared statements, by their SQL.
    statements: RefCell<HashMap<String, Statement>>,
    /// How long a call waits for the server's answer.
    timeout: Cell<Duration>,
    transaction: Cell<Transaction>,
    queue: RefCell<Vec<BoundStatement>>,
    /// When the transaction began, or last sent anything.
    silent_since: Cell<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// `BEGIN` is in the queue.
    Unsent,
    Open,
    /// `COMMIT` was sent, and nothing shows that it failed or succeeded.
    InDoubt,
}

struct BoundStatement {
    statement: Statement,
    parameters: Vec<Parameter>,
    bytes: usize,
}

impl BoundStatement {
    fn parameters(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.parameters.iter().map(|value| &**value as _).collect()
    }
}

impl Session {
    pub(super) fn new(client: Connection, executor: Executor) -> Session {
        Session {
            client,
            executor,
            statements: RefCell::default(),
            timeout: ANSWER_TIMEOUT.into(),
            transaction: Transaction::None.into(),
            queue: RefCell::default(),
            silent_since: Instant::now().into(),
        }
    }

    pub(in crate::db) fn without_timeout<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // What came before may wait for a lock, and keeps its time-out.
        self.send_queue()?;
        let usual = self.timeout.replace(Duration::MAX);
        let result = work().and_then(|value| self.send_queue().map(|()| value));
        self.timeout.set(usual);
        result
    }

    pub(in crate::db) fn begin(&self) -> Result<()> {
        let begin = self.bind("BEGIN ISOLATION LEVEL READ COMMITTED", &[])?;
        self.queue.replace(vec![begin]);
        self.silent_since.set(Instant::now());
        self.transaction.set(Transaction::Unsent);
        Ok(())
    }

    pub(in crate::db) fn commit(&self) -> Result<()> {
        // The connection may have died while it was idle. Finding that out first leaves no commit in doubt.
        if self.transaction.get() == Transaction::Unsent {
            self.send_queue()?;
        }
        let commit = self.bind("COMMIT", &[])?;
        self.transaction.set(Transaction::InDoubt);
        self.send_after_queue(self.client.execute(&commit.statement, &[]))?;
        self.transaction.set(Transaction::None);
        Ok(())
    }

    pub(in crate::db) fn roll_back(&self) -> Result<()> {
        self.queue.take();
        self.transaction.set(Transaction::None);
        self.execute_batch("ROLLBACK")
    }

    pub(in crate::db) fn is_in_doubt(&self) -> bool {
        self.transaction.get() == Transaction::InDoubt
    }

    pub(in crate::db) fn execute_batch(&self, sql: &str) -> Result<()> {
        self.send_after_queue(self.client.batch_execute(sql))
    }

    /// Runs the statements in `prefix`, then returns the id of the server process that ran them.
    pub(super) fn backend_pid(&self, prefix: &str) -> Result<Option<String>> {
        let sql = format!("{prefix} SELECT pg_backend_pid()");
        let messages = self.send_after_queue(self.client.simple_query(&sql))?;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
            _ => None,
        }))
    }

    /// Queues the statement if a transaction is open, and otherwise runs it.
    pub(in crate::db) fn execute(&self, sql: &str, values: &[SqlValue]) -> Result<()> {
        let statement = self.bind(sql, values)?;
        let mut queue = self.queue.borrow_mut();
        queue.push(statement);
        let bytes: usize = queue.iter().map(|statement| statement.bytes).sum();
        let is_full = queue.len() >= MAX_QUEUED_STATEMENTS || bytes >= MAX_QUEUED_BYTES;
        drop(queue);
        let is_late = self.silent_since.get().elapsed() >= MAX_SILENCE;
        if is_full || is_late || self.transaction.get() == Transaction::None {
            self.send_queue()
        } else {
            Ok(())
        }
    }

    pub(in crate::db) fn changes(&self, sql: &str, values: &[SqlValue]) -> Result<bool> {
        let bound = self.bind(sql, values)?;
        Ok(self.send_after_queue(self.client.execute(&bound.statement, &bound.parameters()))? > 0)
    }

    /// Passes each row to `should_stop`, until that returns true. All rows are fetched first, because
    /// `should_stop` may use the connection.
    pub(in crate::db) fn visit(
        &self,
        sql: &str,
        values: &[SqlValue],
        should_stop: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let bound = self.bind(sql, values)?;
        for row in self.send_after_queue(self.client.query(&bound.statement, &bound.parameters()))? {
            if should_stop(&read(&row)?)? {
                break;
            }
        }
        Ok(())
    }

    fn bind(&self, sql: &str, values: &[SqlValue]) -> Result<BoundStatement> {
        let (types, parameters): (Vec<_>, Vec<_>) = values.iter().map(parameter).unzip();
        let bytes = values.iter().map(size).sum();
        if let Some(statement) = self.statements.borrow().get(sql).filter(|known| known.params() == types) {
            return Ok(BoundStatement { statement: statement.clone(), parameters, bytes });
        }
        // The statement may name a table that exists only once a queued lock has been granted.
        let statement = self.send_after_queue(self.client.prepare_typed(sql, &types))?;
        if values.len() <= MAX_CACHED_PARAMETERS {
            self.statements.borrow_mut().insert(sql.into(), statement.clone());
        }
        Ok(BoundStatement { statement, parameters, bytes })
    }

    fn send_queue(&self) -> Result<()> {
        self.send_after_queue(std::future::ready(Ok(())))
    }

    /// Sends the queued statements and then `last`, in one round trip. Returns the first error.
    fn send_after_queue<T>(
        &self,
        last: impl Future<Output = std::result::Result<T, driver::Error>>,
    ) -> Result<T> {
        let queue = self.queue.take();
        self.silent_since.set(Instant::now());
        if self.transaction.get() == Transaction::Unsent {
            self.transaction.set(Transaction::Open);
        }
        let batch = async {
            // The driver sends a statement when its future is first polled, so the futures are started in order.
            let mut calls = Vec::new();
            let mut is_queue_sent = true;
            for bound in &queue {
                let call = async { self.client.execute(&bound.statement, &bound.parameters()).await };
                let mut call = Box::pin(maybe_done(call));
                _ = poll!(call.as_mut());
                is_queue_sent = !matches!(call.as_mut().output_mut(), Some(Err(_)));
                calls.push(call);
                // The server knows nothing of a statement that the driver refuses, and would commit the others.
                if !is_queue_sent {
                    break;
                }
            }
            let mut last = pin!(maybe_done(last));
            if is_queue_sent {
                _ = poll!(last.as_mut());
            }
            for call in &mut calls {
                call.as_mut().await;
                if let Some(Err(error)) = call.as_mut().take_output() {
                    // After the server has refused a statement, it treats a `COMMIT` as a `ROLLBACK`.
                    if self.is_in_doubt() && (!is_queue_sent || error.as_db_error().is_some()) {
                        self.transaction.set(Transaction::Open);
                    }
                    return Err(error);
                }
            }
            last.as_mut().await;
            last.take_output().expect("it has just been awaited")
        };
        // Tokio could otherwise make a future yield before it has sent its statement.
        self.executor.block_on(self.timeout.get(), tokio::task::unconstrained(batch))
    }
}

#[cfg(test)]
mod tests {
    use crate::db::Server;
    use crate::{Error, Result};

    #[test]
    #[ignore = "needs scripts/with-peers"]
    fn queued_statements_run_in_order_and_one_that_fails_undoes_them_all() {
        let db = Server::at(&convoke_testkit::new_database()).unwrap().connect().unwrap();
        db.execute_batch("CREATE TEMPORARY TABLE t (n int8 CHECK (n >= 0)); INSERT INTO t VALUES (0)")
            .unwrap();
        // Each statement changes the row only if the one before it has run.
        let count_up = |from: i64, to: i64| {
            (from..to).try_for_each(|n| db.execute("UPDATE t SET n = n + 1 WHERE n = $1", [n]))
        };
        let stored = || db.value::<i64>("SELECT n FROM t", ());
        let seen = db.transaction(|| count_up(0, 300).and_then(|()| stored())).unwrap();
        assert_eq!(seen, Some(300));

        let set = |n: i64| db.execute("UPDATE t SET n = $1", [n]);
        db.transaction(|| set(1)).unwrap();
        let failed = db.transaction(|| {
            set(2)?;
            stored()?;
            set(-1)?;
            set(3)
        });
        assert!(
            matches!(&failed, Err(Error::Declined(why)) if why.contains("check constraint")),
            "{failed:?}"
        );
        assert!(!db.is_in_doubt());
        let refused: Result<()> = db.transaction(|| set(4).and(Err(Error::Refused("no".into()))));
        assert!(refused.is_err());
        let lacks_a_parameter = db.transaction(|| {
            stored()?;
            db.execute("UPDATE t SET n = $1 + $2", [5_i64])?;
            set(6)
        });
        assert!(lacks_a_parameter.is_err());
        assert_eq!(stored().unwrap(), Some(1));
    }
}
