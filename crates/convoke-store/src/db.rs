//! One connection. Its calls block, so it is used on the writer's thread or a reader's, never on the executor.

use crate::{Error, Result};
use convoke_core::RunId;
use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, Params, Row};
use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

/// How long a write waits for another process's write.
const BUSY: Duration = Duration::from_secs(60);
/// More than there are, so that each is compiled once.
const STATEMENTS: usize = 128;

pub(crate) struct Db {
    connection: Connection,
    /// The runs that have been sent mail in the transaction under way.
    pub(crate) mailed: RefCell<Vec<RunId>>,
}

/// A tuple of columns.
pub(crate) trait Columns: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error> {}

impl<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>> Columns for T {}

impl Db {
    pub(crate) fn for_writing(path: &Path) -> Result<Db> {
        // On macOS a plain fsync leaves the data in the drive's cache.
        let pragmas = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON";
        Db::open(path, OpenFlags::SQLITE_OPEN_CREATE, pragmas)
    }

    pub(crate) fn for_reading(path: &Path) -> Result<Db> {
        Db::open(path, OpenFlags::empty(), "PRAGMA query_only = ON")
    }

    fn open(path: &Path, flags: OpenFlags, pragmas: &str) -> Result<Db> {
        // A relative path could be taken for a `file:` URI.
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
        connection.busy_timeout(BUSY)?;
        // Otherwise many statements are compiled again for each new set of parameters.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(STATEMENTS);
        connection.execute_batch(pragmas)?;
        Ok(Db { connection, mailed: RefCell::default() })
    }

    /// Several statements, without parameters.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    /// Commits what `work` does, or none of it.
    pub(crate) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute("BEGIN IMMEDIATE", ())?;
        let result = work().and_then(|value| self.execute("COMMIT", ()).map(|()| value));
        // After some errors SQLite has already rolled back, and then this one fails harmlessly.
        result.inspect_err(|_| drop(self.execute("ROLLBACK", ())))
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.changes(sql, params).map(drop)
    }

    /// Says whether it changed a row.
    pub(crate) fn changes(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)? > 0)
    }

    /// Goes through the rows until `visit` gives something.
    pub(crate) fn find<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            if let Some(found) = visit(row)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub(crate) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.find(sql, params, |row| read(row).map(|one| all.push(one)).map(|()| None::<()>))?;
        Ok(all)
    }

    pub(crate) fn rows<T: Columns>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| Ok(T::try_from(row)?))
    }

    pub(crate) fn row<T: Columns>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find(sql, params, |row| Ok(Some(T::try_from(row)?)))
    }

    pub(crate) fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| Ok(row.get(0)?))
    }

    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find(sql, params, |row| Ok(Some(row.get(0)?)))
    }
}

/// A column's text, without a copy.
pub(crate) fn text<'a>(row: &'a Row, column: impl rusqlite::RowIndex) -> Result<&'a str> {
    row.get_ref(column)?.as_str().map_err(|error| Error::Damaged(error.to_string()))
}

/// A row that other rows say is there.
pub(crate) fn present<T>(row: Option<T>) -> Result<T> {
    row.ok_or_else(|| Error::Damaged("a row is missing".into()))
}
