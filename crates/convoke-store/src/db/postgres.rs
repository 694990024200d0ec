//! A connection to PostgreSQL.

use super::{Backend, Db, Row, SqlValue};
use crate::{Error, Result};
use convoke_postgres::driver::types::{ToSql, Type};
use convoke_postgres::driver::{self, SimpleQueryMessage, Statement};
use convoke_postgres::{Connection, describe};
use rusqlite::types::Value;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that is silent for this long counts as lost.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const IO_THREADS: usize = 2;
/// A statement with more parameters is not cached. Moving a store makes long ones, each for a few uses.
const MAX_CACHED_PARAMETERS: usize = 32;

/// Every session's settings. The idle timeout frees the locks of a process that freezes inside a transaction,
/// and `synchronous_commit` makes sure that a commit is on disk.
const SETTINGS: &str = "SET search_path = convoke; SET jit = off; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// PostgreSQL's text cannot hold U+0000, so it is stored as this noncharacter followed by `0`. The noncharacter
/// itself is stored doubled.
const ESCAPE: char = '\u{ffff}';

/// The PostgreSQL database that a store is in. It prints without its password.
#[derive(Clone)]
pub(crate) struct Server {
    target: convoke_postgres::Server,
}

/// One connection, with blocking calls.
pub(super) struct Session {
    client: Connection,
    /// The prepared statements, by their SQL.
    statements: RefCell<HashMap<String, Statement>>,
    /// How long a call waits for the server's answer.
    timeout: std::cell::Cell<Duration>,
}

impl Server {
    pub(crate) fn at(url: &str) -> Result<Server> {
        let target = convoke_postgres::Server::at(url)
            .map_err(|why| Error::Refused(format!("the store's URL {why}")))?;
        Ok(Server { target })
    }

    pub(crate) fn connect(&self) -> Result<Db> {
        let session = self.open()?;
        session.execute_batch(SETTINGS)?;
        Ok(Db::new(Backend::Postgres(Box::new(session))))
    }

    fn open(&self) -> Result<Session> {
        let client = block_on(CONNECT_TIMEOUT, self.target.connect()).map_err(|error| match error {
            Error::Unreachable(why) => Error::Unreachable(format!("{self}: {why}")),
            other => other,
        })?;
        Ok(Session { client, statements: RefCell::default(), timeout: ANSWER_TIMEOUT.into() })
    }

    /// Refuses a pooler in transaction mode, which lends a server connection for one transaction only. Behind
    /// one, a second client's transaction takes the first client's server connection, or the first client is
    /// given another.
    pub(crate) fn check_session_pooling(&self) -> Result<()> {
        let first = self.open()?;
        let before = first.backend_pid("")?;
        // A server with no room for a second connection cannot be tested.
        let Ok(second) = self.open() else { return Ok(()) };
        let keeps_sessions = second.backend_pid("BEGIN;")? != before && first.backend_pid("")? == before;
        second.execute_batch("ROLLBACK")?;
        if keeps_sessions {
            return Ok(());
        }
        Err(Error::Declined(format!(
            "{self} is a pooler in transaction mode. Convoke keeps settings and locks in its sessions, and tells \
             by them which workers are alive. Set `pool_mode = session` for this database, or connect directly"
        )))
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.target.fmt(f)
    }
}

/// The runtime that does the network I/O of all this process's connections. It is separate from the
/// application's runtime, so that a busy or blocked executor cannot delay a commit or a heartbeat.
fn io_runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let runtime = Builder::new_multi_thread()
        .worker_threads(IO_THREADS)
        .thread_name("postgres")
        .enable_all()
        .build()?;
    // If another thread got there first, its runtime is used and this one is dropped.
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Blocks this thread until the call ends or times out. It panics on an async executor's thread.
fn block_on<T>(
    timeout: Duration,
    call: impl Future<Output = std::result::Result<T, driver::Error>>,
) -> Result<T> {
    match io_runtime()?.block_on(async { tokio::time::timeout(timeout, call).await }) {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Error::Unreachable(format!("no answer within {timeout:?}"))),
    }
}

impl Session {
    pub(super) fn without_timeout<T>(&self, work: impl FnOnce() -> T) -> T {
        let usual = self.timeout.replace(Duration::MAX);
        let result = work();
        self.timeout.set(usual);
        result
    }

    pub(super) fn execute_batch(&self, sql: &str) -> Result<()> {
        block_on(self.timeout.get(), self.client.batch_execute(sql))
    }

    /// Runs the statements in `prefix`, then returns the id of the server process that ran them.
    fn backend_pid(&self, prefix: &str) -> Result<Option<String>> {
        let sql = format!("{prefix} SELECT pg_backend_pid()");
        let messages = block_on(self.timeout.get(), self.client.simple_query(&sql))?;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
            _ => None,
        }))
    }

    fn prepare<'c>(&self, sql: &str, values: &'c [SqlValue]) -> Result<(Statement, Vec<Parameter<'c>>)> {
        let (types, parameters): (Vec<_>, Vec<_>) = values.iter().map(parameter).unzip();
        if let Some(statement) = self.statements.borrow().get(sql).filter(|known| known.params() == types) {
            return Ok((statement.clone(), parameters));
        }
        let statement = block_on(self.timeout.get(), self.client.prepare_typed(sql, &types))?;
        if values.len() <= MAX_CACHED_PARAMETERS {
            self.statements.borrow_mut().insert(sql.into(), statement.clone());
        }
        Ok((statement, parameters))
    }

    pub(super) fn changes(&self, sql: &str, values: &[SqlValue]) -> Result<bool> {
        let (statement, parameters) = self.prepare(sql, values)?;
        Ok(block_on(self.timeout.get(), self.client.execute(&statement, &borrowed(&parameters)))? > 0)
    }

    /// Passes each row to `should_stop`, until that returns true. All rows are fetched first, because
    /// `should_stop` may use the connection.
    pub(super) fn visit(
        &self,
        sql: &str,
        values: &[SqlValue],
        should_stop: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let (statement, parameters) = self.prepare(sql, values)?;
        let rows = block_on(self.timeout.get(), self.client.query(&statement, &borrowed(&parameters)))?;
        for row in rows {
            if should_stop(&read(&row)?)? {
                break;
            }
        }
        Ok(())
    }
}

type Parameter<'c> = Box<dyn ToSql + Sync + 'c>;

fn parameter<'c>(value: &'c SqlValue) -> (Type, Parameter<'c>) {
    match *value {
        SqlValue::Bool(flag) => (Type::BOOL, Box::new(flag)),
        SqlValue::Integer(number) => (Type::INT8, Box::new(number)),
        SqlValue::Real(number) => (Type::FLOAT8, Box::new(number)),
        SqlValue::Text(text) => (Type::TEXT, Box::new(text.map(escaped))),
        SqlValue::Bytes(bytes) => (Type::BYTEA, Box::new(bytes)),
    }
}

fn borrowed<'a>(parameters: &'a [Parameter]) -> Vec<&'a (dyn ToSql + Sync)> {
    parameters.iter().map(|value| &**value as _).collect()
}

/// Converts a row to the values that SQLite would hold, so that the same code reads both.
fn read(row: &driver::Row) -> Result<Row<'_>> {
    let columns = row.columns().iter().enumerate().map(|(position, column)| {
        let value = match *column.type_() {
            Type::BOOL => row.try_get::<_, Option<bool>>(position)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(position)?.into(),
            Type::INT8 => row.try_get::<_, Option<i64>>(position)?.into(),
            Type::FLOAT8 => row.try_get::<_, Option<f64>>(position)?.into(),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(position)?.into(),
            Type::VOID => Value::Null,
            _ => Value::from(row.try_get::<_, Option<&str>>(position)?.map(unescaped)),
        };
        Ok((column.name(), value))
    });
    let columns: std::result::Result<_, driver::Error> = columns.collect();
    columns.map(Row::Postgres).map_err(|error| Error::Damaged(describe(&error)))
}

fn escaped(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', ESCAPE]) {
        text.replace(ESCAPE, "\u{ffff}\u{ffff}").replace('\0', "\u{ffff}0").into()
    } else {
        text.into()
    }
}

fn unescaped(text: &str) -> String {
    let pieces = text.split("\u{ffff}\u{ffff}").map(|piece| piece.replace("\u{ffff}0", "\0"));
    pieces.collect::<Vec<_>>().join("\u{ffff}")
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Error {
        let message = describe(&error);
        let code = match error.code() {
            Some(code) => code.code(),
            None if is_connection_failure(&error) => return Error::Unreachable(message),
            // The driver reports a missing password only in words. They decide nothing but whether a hint is added.
            None if message.ends_with("password missing") => "28P01",
            None => return Error::Declined(message),
        };
        match code {
            "53100" => Error::Full(message),
            // A retry may succeed: no free connection, a standby, an ended session, or a race with `prune`.
            "53300" | "25006" | "25P03" | "23503" => Error::Unreachable(message),
            // A lost connection, a deadlock, or a server that is starting or stopping.
            _ if ["08", "40", "57"].iter().any(|class| code.starts_with(class)) => {
                Error::Unreachable(message)
            }
            "28P01" => Error::Declined(format!(
                "{message}. Give the password in the URL, in PGPASSWORD, or in a ~/.pgpass that only you \
                 can read"
            )),
            "3D000" => Error::Declined(format!("{message}. Create it, or name another")),
            "42501" => {
                Error::Declined(format!("{message}. The user must be able to create the schema `convoke`"))
            }
            _ => Error::Declined(message),
        }
    }
}

fn is_connection_failure(error: &driver::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    // TLS reports a rejected certificate as invalid data, and a retry would not fix that.
    error.is_closed() || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_as_it_went() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let text: String = (0..6).map(|_| ['\0', ESCAPE, '0', '周'][random.usize(..4)]).collect();
            assert!(!escaped(&text).contains('\0'));
            assert_eq!(unescaped(&escaped(&text)), text);
        }
    }
}
