//! One connection, to either database. Its calls block, so it is never used on the executor.
//!
//! Statements are written once, with `?N` for parameters. The few that differ go through [`Db::pick`].

mod postgres;
mod sqlite;
pub(crate) mod url;
mod values;

pub(crate) use postgres::Server;
pub(crate) use values::{Cell, Columns, Params, Row, text};

use crate::{Error, Result};
use convoke_core::RunId;
use rusqlite::types::FromSql;
use std::borrow::Cow;
use std::cell::RefCell;

pub(crate) struct Db {
    link: Link,
    /// The runs that have been sent mail in the transaction under way.
    pub(crate) mailed: RefCell<Vec<RunId>>,
    /// A commit was sent and failed, so it may have gone through.
    pub(crate) is_in_doubt: std::cell::Cell<bool>,
}

enum Link {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Session>),
}

impl Db {
    fn new(link: Link) -> Db {
        Db { link, mailed: RefCell::default(), is_in_doubt: false.into() }
    }

    pub(crate) fn is_postgres(&self) -> bool {
        matches!(self.link, Link::Postgres(_))
    }

    pub(crate) fn pick<T>(&self, sqlite: T, postgres: T) -> T {
        if self.is_postgres() { postgres } else { sqlite }
    }

    /// Makes a `SELECT` keep its rows from other writers until the commit. SQLite has only one writer.
    pub(crate) fn holding<'s>(&self, sql: &'s str) -> Cow<'s, str> {
        if self.is_postgres() { format!("{sql} FOR NO KEY UPDATE").into() } else { sql.into() }
    }

    /// The first thing in a transaction that reaches beyond one run. Such transactions take turns, and each
    /// of the others holds only its own run's row, so none can deadlock.
    pub(crate) fn take_turn(&self) -> Result<()> {
        if self.is_postgres() { self.execute("SELECT pg_advisory_xact_lock(?1)", [TURN]) } else { Ok(()) }
    }

    /// For work that grows with the store. A slow answer is otherwise taken for a lost server.
    pub(crate) fn at_leisure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.link {
            Link::Sqlite(_) => work(),
            Link::Postgres(session) => session.at_leisure(work),
        }
    }

    /// Several statements, without parameters.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        match &self.link {
            Link::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Link::Postgres(session) => session.script(sql),
        }
    }

    /// Commits what `work` does, or none of it.
    pub(crate) fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute(self.pick("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED"), ())?;
        let result = work().and_then(|value| {
            self.execute("COMMIT", ()).inspect_err(|_| self.is_in_doubt.set(true)).map(|()| value)
        });
        // After some errors SQLite has already rolled back, and then this one fails harmlessly.
        if result.as_ref().is_err_and(|error| !matches!(error, Error::Unreachable(_))) {
            drop(self.execute("ROLLBACK", ()));
        }
        result
    }

    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.changes(sql, params).map(drop)
    }

    /// Says whether it changed a row.
    pub(crate) fn changes(&self, sql: &str, params: impl Params) -> Result<bool> {
        params.with(|cells| match &self.link {
            Link::Sqlite(connection) => sqlite::changes(connection, sql, cells),
            Link::Postgres(session) => session.changes(sql, cells),
        })
    }

    /// Goes through the rows until `visit` gives something.
    pub(crate) fn find<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut found = None;
        let mut is_last = |row: &Row| {
            found = visit(row)?;
            Ok(found.is_some())
        };
        params.with(|cells| match &self.link {
            Link::Sqlite(connection) => sqlite::visit(connection, sql, cells, &mut is_last),
            Link::Postgres(session) => session.visit(sql, cells, &mut is_last),
        })?;
        Ok(found)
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
        self.all(sql, params, T::read)
    }

    pub(crate) fn row<T: Columns>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find(sql, params, |row| T::read(row).map(Some))
    }

    pub(crate) fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
    }

    pub(crate) fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.find(sql, params, |row| row.get(0).map(Some))
    }
}

/// The advisory lock of [`Db::take_turn`].
pub(crate) const TURN: i64 = i64::from_be_bytes(*b"\0convoke");

/// A row that other rows say is there.
pub(crate) fn present<T>(row: Option<T>) -> Result<T> {
    row.ok_or_else(|| Error::Damaged("a row is missing".into()))
}
