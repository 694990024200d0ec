//! A connection to PostgreSQL.

use super::{Cell, Db, Link, Row};
use crate::{Error, Result};
use rusqlite::types::Value;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection, PgRow, Postgres};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Row as _, TypeInfo};
use std::borrow::Cow;
use std::cell::RefCell;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

const TO_CONNECT: Duration = Duration::from_secs(5);
/// A server that is silent for this long counts as lost.
const TO_ANSWER: Duration = Duration::from_secs(10);

/// A process that freezes inside a transaction must not keep its locks. A commit must be on disk.
const SETTINGS: &str = "SET search_path = convoke; SET jit = off; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// PostgreSQL's text cannot hold U+0000. This noncharacter followed by `0` stands for it, and doubled for itself.
const ESCAPE: char = '\u{ffff}';

/// Where a store is. It prints without its password.
#[derive(Clone)]
pub(crate) struct Server(PgConnectOptions);

pub(super) struct Session {
    connection: RefCell<PgConnection>,
    /// Its own, so that a call blocks one thread and needs no other.
    executor: Executor,
    patience: std::cell::Cell<Duration>,
}

struct Executor(Option<Runtime>);

impl Server {
    pub(crate) fn at(url: &str) -> Result<Server> {
        let options =
            super::url::read(url).map_err(|why| Error::Refused(format!("the store's URL {why}")))?;
        let name = options.get_application_name().unwrap_or("convoke").to_owned();
        Ok(Server(options.application_name(&name).statement_cache_capacity(256).disable_statement_logging()))
    }

    pub(crate) fn connect(&self) -> Result<Db> {
        let executor = Executor(Some(Builder::new_current_thread().enable_all().build()?));
        let connection = executor.wait(TO_CONNECT, self.0.connect()).map_err(|error| match error {
            Error::Unreachable(why) => Error::Unreachable(format!("{self}: {why}")),
            other => other,
        })?;
        let session = Session { connection: connection.into(), executor, patience: TO_ANSWER.into() };
        session.script(SETTINGS)?;
        Ok(Db::new(Link::Postgres(session)))
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (user, host, port) = (self.0.get_username(), self.0.get_host(), self.0.get_port());
        write!(f, "postgres://{user}@{host}:{port}/{}", self.0.get_database().unwrap_or(user))
    }
}

impl Executor {
    fn wait<T>(&self, patience: Duration, call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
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
        let (script, connection) = (sqlx::raw_sql(AssertSqlSafe(sql)), &mut *self.connection.borrow_mut());
        self.executor.wait(self.patience.get(), script.execute(connection)).map(drop)
    }

    pub(super) fn changes(&self, sql: &str, cells: &[Cell]) -> Result<bool> {
        let connection = &mut *self.connection.borrow_mut();
        Ok(self.executor.wait(self.patience.get(), query(sql, cells).execute(connection))?.rows_affected()
            > 0)
    }

    /// The rows are all fetched first, because `is_last` may use the connection.
    pub(super) fn visit(
        &self,
        sql: &str,
        cells: &[Cell],
        is_last: &mut dyn FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let rows = {
            let connection = &mut *self.connection.borrow_mut();
            self.executor.wait(self.patience.get(), query(sql, cells).fetch_all(connection))?
        };
        for row in rows {
            if is_last(&read(&row)?)? {
                break;
            }
        }
        Ok(())
    }
}

fn query<'q>(sql: &str, cells: &[Cell]) -> Query<'q, Postgres, PgArguments> {
    cells.iter().fold(sqlx::query(AssertSqlSafe(sql.replace('?', "$"))), |query, cell| match *cell {
        Cell::Flag(flag) => query.bind(flag),
        Cell::Integer(number) => query.bind(number),
        Cell::Real(number) => query.bind(number),
        Cell::Text(text) => query.bind(text.map(escaped)),
        Cell::Bytes(bytes) => query.bind(bytes),
    })
}

fn read(row: &PgRow) -> sqlx::Result<Row<'_>> {
    let columns = row.columns().iter().enumerate().map(|(place, column)| {
        let value = match column.type_info().name() {
            "BOOL" => row.try_get::<Option<bool>, _>(place)?.into(),
            "INT4" => row.try_get::<Option<i32>, _>(place)?.into(),
            "INT8" => row.try_get::<Option<i64>, _>(place)?.into(),
            "FLOAT8" => row.try_get::<Option<f64>, _>(place)?.into(),
            "BYTEA" => row.try_get::<Option<Vec<u8>>, _>(place)?.into(),
            _ => Value::from(row.try_get::<Option<&str>, _>(place)?.map(unescaped)),
        };
        Ok((column.name(), value))
    });
    columns.collect::<sqlx::Result<_>>().map(Row::Postgres)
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

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Error {
        let refusal = match error {
            sqlx::Error::Database(refusal) => refusal,
            sqlx::Error::Io(error) => return Error::Unreachable(error.to_string()),
            sqlx::Error::Protocol(why) => return Error::Unreachable(why),
            sqlx::Error::ColumnDecode { .. } => return Error::Damaged(error.to_string()),
            other => return Error::Declined(other.to_string()),
        };
        let (code, message) = (refusal.code().unwrap_or_default(), refusal.message().to_owned());
        match &*code {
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
