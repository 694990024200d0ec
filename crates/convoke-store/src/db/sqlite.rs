//! A connection to SQLite.

use super::{Backend, Db, Row, SqlValue};
use crate::Result;
use memchr::memmem::Finder;
use rusqlite::config::DbConfig;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement, ToSql};
use std::path::Path;
use std::time::Duration;
use wildmatch::WildMatch;

/// How long a write waits for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// This exceeds the number of statements in the crate, so each is compiled only once.
const STATEMENT_CACHE_SIZE: usize = 192;

type ListError = Box<dyn std::error::Error + Send + Sync>;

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
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Otherwise many statements are compiled again for each new set of parameters.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_SIZE);
    connection.create_scalar_function("matches_any", 2, FunctionFlags::SQLITE_DETERMINISTIC, matches_any)?;
    connection.create_scalar_function("has_words", 2, FunctionFlags::SQLITE_DETERMINISTIC, has_words)?;
    connection.execute_batch(pragmas)?;
    Ok(Db::new(Backend::Sqlite(connection)))
}

/// The SQL function that says whether a name fits one of a JSON list of patterns.
fn matches_any(call: &mut Context) -> rusqlite::Result<bool> {
    let patterns = call.get_or_create_aux(0, |json| -> std::result::Result<_, ListError> {
        let patterns: Vec<String> = serde_json::from_str(json.as_str()?)?;
        Ok(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect::<Vec<_>>())
    })?;
    let name: String = call.get(1)?;
    Ok(patterns.iter().any(|pattern| pattern.matches(&name)))
}

/// The SQL function that says whether a text has each of a JSON list of words. It is much faster than `instr`.
fn has_words(call: &mut Context) -> rusqlite::Result<bool> {
    let finders = call.get_or_create_aux(0, |json| -> std::result::Result<_, ListError> {
        let words: Vec<String> = serde_json::from_str(json.as_str()?)?;
        Ok(words.iter().map(|word| Finder::new(word).into_owned()).collect::<Vec<_>>())
    })?;
    let text = call.get_raw(1).as_bytes()?;
    Ok(finders.iter().all(|finder| finder.find(text).is_some()))
}

impl ToSql for SqlValue<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let value = match *self {
            SqlValue::Bool(flag) => Some(ValueRef::Integer(flag.into())),
            SqlValue::Integer(number) => number.map(ValueRef::Integer),
            SqlValue::Real(number) => number.map(ValueRef::Real),
            SqlValue::Text(text) => text.map(ValueRef::from),
            SqlValue::Bytes(bytes) => bytes.map(ValueRef::Blob),
        };
        Ok(ToSqlOutput::Borrowed(value.unwrap_or(ValueRef::Null)))
    }
}

/// Binds the `N`th value to `$N`. To SQLite, `$N` is only a name, and it numbers names in the order of their first
/// appearance. Binding by position would therefore mix up the values of `$2 … $1`.
fn bind(statement: &mut Statement, values: &[SqlValue]) -> Result<()> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).unwrap_or_default();
        let Some(value) = position_of(name).and_then(|position| values.get(position)) else {
            return Err(rusqlite::Error::InvalidParameterName(name.into()).into());
        };
        statement.raw_bind_parameter(index, value)?;
    }
    Ok(())
}

/// Returns 0 for `$1`, 1 for `$2`, and so on.
fn position_of(parameter: &str) -> Option<usize> {
    let number: usize = parameter.strip_prefix('$')?.parse().ok()?;
    number.checked_sub(1)
}

/// Runs the statement, and returns whether it changed a row.
pub(super) fn changes(connection: &Connection, sql: &str, values: &[SqlValue]) -> Result<bool> {
    let mut statement = connection.prepare_cached(sql)?;
    bind(&mut statement, values)?;
    let changed_rows = statement.raw_execute()?;
    Ok(changed_rows > 0)
}

/// Passes each row to `should_stop`, until that returns true.
pub(super) fn visit(
    connection: &Connection,
    sql: &str,
    values: &[SqlValue],
    should_stop: &mut dyn FnMut(&Row) -> Result<bool>,
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    bind(&mut statement, values)?;
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next()? {
        if should_stop(&Row::Sqlite(row))? {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_bound_by_their_number_and_not_their_position() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::for_writing(&folder.path().join("journal")).unwrap();
        let text: Option<String> = db.value("SELECT $3 || '?' || $1 || $3", ("a", "unused", "c")).unwrap();
        assert_eq!(text.as_deref(), Some("c?ac"));
        assert!(db.value::<String>("SELECT $2", ["a"]).is_err());
    }
}
