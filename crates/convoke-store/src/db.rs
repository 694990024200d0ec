//! Running SQL on either database. A [`Db`] is one connection. Its calls block, so it is never used on an async
//! executor's thread.
//!
//! Statements are written once, with `$1`, `$2` and so on for parameters. The few that differ between the
//! databases go through [`Db::by_dialect`].
//!
//! Inside a transaction on PostgreSQL, a statement with no result is sent together with the next one that has a result,
//! or with the commit. Its error is then returned by that later call.
//!
//! `pool` and `writer` hand connections to async callers, `wakeup` tells drivers of commits that concern them, and
//! `format` migrates the schema.

pub(crate) mod format;
pub(crate) mod pool;
mod postgres;
mod sqlite;
pub(crate) mod url;
mod values;
pub(crate) mod wakeup;
pub(crate) mod writer;

pub(crate) use postgres::Server;
pub(crate) use values::{Columns, Joined, Params, Row, SqlValue, text};

use crate::{Error, Result};
use convoke_core::RunId;
use rusqlite::types::FromSql;
use std::borrow::Cow;
use std::cell::RefCell;

/// One blocking connection to SQLite or PostgreSQL.
pub(crate) struct Db {
    backend: Backend,
    /// The runs that received external events in the current transaction. Their drivers are woken after it.
    pub(crate) runs_to_wake: RefCell<Vec<RunId>>,
}

enum Backend {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Session>),
}

impl Db {
    fn new(backend: Backend) -> Db {
        Db { backend, runs_to_wake: RefCell::default() }
    }

    pub(crate) fn is_postgres(&self) -> bool {
        matches!(self.backend, Backend::Postgres(_))
    }

    /// Returns the argument that suits this database.
    pub(crate) fn by_dialect<T>(&self, sqlite: T, postgres: T) -> T {
        if self.is_postgres() { postgres } else { sqlite }
    }

    /// Makes a `SELECT` lock its rows until the commit. SQLite has only one writer, so it needs no lock.
    pub(crate) fn for_update<'s>(&self, sql: &'s str) -> Cow<'s, str> {
        if self.is_postgres() { format!("{sql} FOR NO KEY UPDATE").into() } else { sql.into() }
    }

    /// Takes the lock that serializes transactions that touch more than one run. It must be the first statement
    /// of such a transaction. Every other transaction locks only its own run's row, so none can deadlock.
    pub(crate) fn lock_across_runs(&self) -> Result<()> {
        if self.is_postgres() {
            self.execute("SELECT pg_advisory_xact_lock($1)", [CROSS_RUN_LOCK])
        } else {
            Ok(())
        }
    }

    /// Runs work whose duration grows with the store. Otherwise a slow answer is treated as a lost server.
    pub(crate) fn without_timeout<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.backend {
            Backend::Sqlite(_) => work(),
            Backend::Postgres(session) => session.without_timeout(work),
        }
    }

    /// Runs several statements that have no parameters.
    pub(crate) fn execute_batch(&self, sql: &str) -> Result<()> {
        match &self.backend {
            Backend::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Backend::Postgres(session) => session.execute_batch(sql),
        }
    }

    /// Commits what `work` does, or none of it.
    pub(crate) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin()?;
        let result = work().and_then(|value| {
            self.commit()?;
            Ok(value)
        });
        // A connection that is unreachable is discarded, which rolls its transaction back.
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Unreachable(_))) {
            self.roll_back();
        }
        result
    }

    fn begin(&self) -> Result<()> {
        match &self.backend {
            Backend::Sqlite(_) => self.execute("BEGIN IMMEDIATE", ()),
            Backend::Postgres(session) => session.begin(),
        }
    }

    fn commit(&self) -> Result<()> {
        match &self.backend {
            Backend::Sqlite(_) => self.execute("COMMIT", ()),
            Backend::Postgres(session) => session.commit(),
        }
    }

    fn roll_back(&self) {
        let result = match &self.backend {
            Backend::Sqlite(_) => self.execute("ROLLBACK", ()),
            Backend::Postgres(session) => session.roll_back(),
        };
        // After some errors the database has already rolled back, and then this fails harmlessly.
        if let Err(error) = result {
            tracing::debug!(%error, "a rollback failed");
        }
    }

    /// Whether the connection was lost after a `COMMIT` was sent, which may or may not have taken effect.
    pub(crate) fn is_in_doubt(&self) -> bool {
        matches!(&self.backend, Backend::Postgres(session) if session.is_in_doubt())
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        params.with(|values| match &self.backend {
            Backend::Sqlite(connection) => sqlite::changes(connection, sql, values).map(drop),
            Backend::Postgres(session) => session.execute(sql, values),
        })
    }

    /// Runs the statement, and returns whether it changed a row.
    pub(crate) fn changes(&self, sql: &str, params: impl Params) -> Result<bool> {
        params.with(|values| match &self.backend {
            Backend::Sqlite(connection) => sqlite::changes(connection, sql, values),
            Backend::Postgres(session) => session.changes(sql, values),
        })
    }

    /// Calls `visit` on each row until it returns `Some`.
    pub(crate) fn find_map<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        let mut should_stop = |row: &Row| {
            found = visit(row)?;
            Ok(found.is_some())
        };
        params.with(|values| match &self.backend {
            Backend::Sqlite(connection) => sqlite::visit(connection, sql, values, &mut should_stop),
            Backend::Postgres(session) => session.visit(sql, values, &mut should_stop),
        })?;
        Ok(found)
    }

    pub(crate) fn map_rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        self.find_map(sql, params, |row| {
            results.push(read(row)?);
            Ok(None::<()>)
        })?;
        Ok(results)
    }

    /// Returns every row as a tuple.
    pub(crate) fn rows<T: Columns>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.map_rows(sql, params, T::read)
    }

    /// Returns the first row as a tuple.
    pub(crate) fn row<T: Columns>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find_map(sql, params, |row| T::read(row).map(Some))
    }

    /// Returns the first column of every row.
    pub(crate) fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.map_rows(sql, params, |row| row.get(0))
    }

    /// Returns the first column of the first row.
    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find_map(sql, params, |row| row.get(0).map(Some))
    }
}

/// The key of the advisory lock that [`Db::lock_across_runs`] takes.
pub(crate) const CROSS_RUN_LOCK: i64 = i64::from_be_bytes(*b"\0convoke");

/// Unwraps a row that other rows refer to. If it is missing, the store is damaged.
pub(crate) fn required<T>(row: Option<T>) -> Result<T> {
    row.ok_or_else(|| Error::Damaged("a row is missing".into()))
}
