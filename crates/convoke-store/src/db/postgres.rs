//! A connection to PostgreSQL.

use super::{Cell, Db, Link, Row};
use crate::{Error, Result};
use convoke_postgres::driver::types::{ToSql, Type};
use convoke_postgres::driver::{self, SimpleQueryMessage, Statement};
use convoke_postgres::{Connection, describe};
use rusqlite::types::Value;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

const TO_CONNECT: Duration = Duration::from_secs(5);
/// A server that is silent for this long counts as lost.
const TO_ANSWER: Duration = Duration::from_secs(10);
const MAX_KEPT_PARAMETERS: usize = 32;

/// A process that freezes inside a transaction must not keep its locks. A commit must be on disk.
const SETTINGS: &str = "SET search_path = convoke; SET jit = off; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// PostgreSQL's text cannot hold U+0000. This noncharacter followed by `0` stands for it, and doubled for itself.
const ESCAPE: char = '\u{ffff}';

/// Where a store is. It prints without its password.
#[derive(Clone)]
pub(crate) struct Server(convoke_postgres::Server);

pub(super) struct Session {
    client: Connection,
    /// Each is prepared once.
    statements: RefCell<HashMap<String, Statement>>,
    /// Its own, so that a call blocks one thread and needs no other.
    executor: Executor,
    patience: std::cell::Cell<Duration>,
}

struct Executor(Option<Runtime>);

impl Server {
    pub(crate) fn at(url: &str) -> Result<Server> {
        let server = convoke_postgres::Server::at(url);
        server.map(Server).map_err(|why| Error::Refused(format!("the store's URL {why}")))
    }

    pub(crate) fn connect(&self) -> Result<Db> {
        let session = self.open()?;
        session.script(SETTINGS)?;
        Ok(Db::new(Link::Postgres(Box::new(session))))
    }

    fn open(&self) -> Result<Session> {
        let executor = Executor(Some(Builder::new_current_thread().enable_all().build()?));
        let client = executor.wait(TO_CONNECT, self.0.connect()).map_err(|error| match error {
            Error::Unreachable(why) => Error::Unreachable(format!("{self}: {why}")),
            other => other,
        })?;
        Ok(Session { client, statements: RefCell::default(), executor, patience: TO_ANSWER.into() })
    }

    /// Refuses a pooler that lends a server connection for one transaction only. There, a second client's
    /// transaction takes the first one's server connection, or the first one is given another.
    pub(crate) fn check_keeps_sessions(&self) -> Result<()> {
        let first = self.open()?;
        let before = first.backend("")?;
        // A server with no room for a second connection cannot be tested.
        let Ok(second) = self.open() else { return Ok(()) };
        let keeps_sessions = second.backend("BEGIN;")? != before && first.backend("")? == before;
        second.script("ROLLBACK")?;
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
        self.0.fmt(f)
    }
}

impl Executor {
    fn wait<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = std::result::Result<T, driver::Error>>,
    ) -> Result<T> {
        let runtime = self.0.as_ref().expect("it is there until the drop");
        let answer = runtime.block_on(async { tokio::time::timeout(patience, call).await });
        Ok(answer.map_err(|_| Error::Unreachable(format!("no answer within {patience:?}")))??)
    }
}

/// A plain drop panics on an executor's thread.
impl Drop for Executor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Session {
    pub(super) fn at_leisure<T>(&self, work: impl FnOnce() -> T) -> T {
        let usual = self.patience.replace(Duration::MAX);
        let result = work();
        self.patience.set(usual);
        result
    }

    pub(super) fn script(&self, sql: &str) -> Result<()> {
        self.executor.wait(self.patience.get(), self.client.batch_execute(sql))
    }

    /// The id of the server's process, after the statement `first`.
    fn backend(&self, first: &str) -> Result<Option<String>> {
        let sql = format!("{first} SELECT pg_backend_pid()");
        let messages = self.executor.wait(self.patience.get(), self.client.simple_query(&sql))?;
        Ok(messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
            _ => None,
        }))
    }

    fn prepare<'c>(&self, sql: &str, cells: &'c [Cell]) -> Result<(Statement, Vec<Parameter<'c>>)> {
        let (types, values): (Vec<_>, Vec<_>) = cells.iter().map(parameter).unzip();
        if let Some(statement) = self.statements.borrow().get(sql).filter(|known| known.params() == types) {
            return Ok((statement.clone(), values));
        }
        let numbered = sql.replace('?', "$");
        let statement =
            self.executor.wait(self.patience.get(), self.client.prepare_typed(&numbered, &types))?;
        // A move of the store makes long statements, each for a few uses.
        if cells.len() <= MAX_KEPT_PARAMETERS {
            self.statements.borrow_mut().insert(sql.into(), statement.clone());
        }
        Ok((statement, values))
    }

    pub(super) fn changes(&self, sql: &str, cells: &[Cell]) -> Result<bool> {
        let (statement, values) = self.prepare(sql, cells)?;
        Ok(self.executor.wait(self.patience.get(), self.client.execute(&statement, &borrowed(&values)))? > 0)
    }

    /// The rows are all fetched first, because `is_last` may use the connection.
    pub(super) fn visit(
        &self,
        sql: &str,
        cells: &[Cell],
        is_last: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let (statement, values) = self.prepare(sql, cells)?;
        let rows =
            self.executor.wait(self.patience.get(), self.client.query(&statement, &borrowed(&values)))?;
        for row in rows {
            if is_last(&read(&row)?)? {
                break;
            }
        }
        Ok(())
    }
}

type Parameter<'c> = Box<dyn ToSql + Sync + 'c>;

fn parameter<'c>(cell: &'c Cell) -> (Type, Parameter<'c>) {
    match *cell {
        Cell::Flag(flag) => (Type::BOOL, Box::new(flag)),
        Cell::Integer(number) => (Type::INT8, Box::new(number)),
        Cell::Real(number) => (Type::FLOAT8, Box::new(number)),
        Cell::Text(text) => (Type::TEXT, Box::new(text.map(escaped))),
        Cell::Bytes(bytes) => (Type::BYTEA, Box::new(bytes)),
    }
}

fn borrowed<'a>(values: &'a [Parameter]) -> Vec<&'a (dyn ToSql + Sync)> {
    values.iter().map(|value| &**value as _).collect()
}

fn read(row: &driver::Row) -> Result<Row<'_>> {
    let columns = row.columns().iter().enumerate().map(|(place, column)| {
        let value = match *column.type_() {
            Type::BOOL => row.try_get::<_, Option<bool>>(place)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(place)?.into(),
            Type::INT8 => row.try_get::<_, Option<i64>>(place)?.into(),
            Type::FLOAT8 => row.try_get::<_, Option<f64>>(place)?.into(),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(place)?.into(),
            Type::VOID => Value::Null,
            _ => Value::from(row.try_get::<_, Option<&str>>(place)?.map(unescaped)),
        };
        Ok((column.name(), value))
    });
    let columns: std::result::Result<_, driver::Error> = columns.collect();
    columns.map(Row::Postgres).map_err(|error| Error::Damaged(describe(&error)))
}

fn escaped(text: &str) -> Cow<'_, str> {
    match text.contains(['\0', ESCAPE]) {
        true => text.replace(ESCAPE, "\u{ffff}\u{ffff}").replace('\0', "\u{ffff}0").into(),
        false => text.into(),
    }
}

fn unescaped(text: &str) -> String {
    let pieces = text.split("\u{ffff}\u{ffff}").map(|piece| piece.replace("\u{ffff}0", "\0"));
    pieces.collect::<Vec<_>>().join("\u{ffff}")
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Error {
        let message = describe(&error);
        let cause =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let code = match error.code() {
            Some(code) => code.code(),
            // TLS reports a certificate that it refuses as invalid data.
            None if error.is_closed()
                || cause.is_some_and(|it| it.kind() != std::io::ErrorKind::InvalidData) =>
            {
                return Error::Unreachable(message);
            }
            // The driver has no code for a password that the server asks for and the URL lacks.
            None if message.ends_with("password missing") => "28P01",
            None => return Error::Declined(message),
        };
        match code {
            "53100" => Error::Full(message),
            // Another try may do: no free connection, a standby, an ended session, or a race with `prune`.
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
