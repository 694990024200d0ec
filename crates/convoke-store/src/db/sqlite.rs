//! A connection to SQLite.

use super::{Cell, Db, Link, Row};
use crate::Result;
use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, ToSql, params_from_iter};
use std::path::Path;
use std::time::Duration;

/// How long a write waits for another process's write.
const BUSY: Duration = Duration::from_secs(60);
/// More than there are, so that each is compiled once.
const STATEMENTS: usize = 128;

impl Db {
    pub(crate) fn for_writing(path: &Path) -> Result<Db> {
        // On macOS a plain fsync leaves the data in the drive's cache.
        let pragmas = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON";
        open(path, OpenFlags::SQLITE_OPEN_CREATE, pragmas)
    }

    pub(crate) fn for_reading(path: &Path) -> Result<Db> {
        open(path, OpenFlags::empty(), "PRAGMA query_only = ON")
    }
}

fn open(path: &Path, flags: OpenFlags, pragmas: &str) -> Result<Db> {
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // A relative path could be taken for a `file:` URI.
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    connection.busy_timeout(BUSY)?;
    // Otherwise many statements are compiled again for each new set of parameters.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(STATEMENTS);
    connection.execute_batch(pragmas)?;
    Ok(Db::new(Link::Sqlite(connection)))
}

impl ToSql for Cell<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let value = match *self {
            Cell::Flag(flag) => Some(ValueRef::Integer(flag.into())),
            Cell::Integer(number) => number.map(ValueRef::Integer),
            Cell::Real(number) => number.map(ValueRef::Real),
            Cell::Text(text) => text.map(ValueRef::from),
            Cell::Bytes(bytes) => Some(ValueRef::Blob(bytes)),
        };
        Ok(ToSqlOutput::Borrowed(value.unwrap_or(ValueRef::Null)))
    }
}

pub(super) fn changes(connection: &Connection, sql: &str, cells: &[Cell]) -> Result<bool> {
    Ok(connection.prepare_cached(sql)?.execute(params_from_iter(cells))? > 0)
}

pub(super) fn visit(
    connection: &Connection,
    sql: &str,
    cells: &[Cell],
    is_last: &mut dyn FnMut(&Row) -> Result<bool>,
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params_from_iter(cells))?;
    while let Some(row) = rows.next()?
        && !is_last(&Row::Sqlite(row))?
    {}
    Ok(())
}
