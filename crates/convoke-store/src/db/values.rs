//! The parameters and result rows of statements, in a form that suits both databases.

use crate::{Error, Result};
use rusqlite::types::{FromSql, Value, ValueRef};

/// The value of a parameter. Each type has its own null, because PostgreSQL needs the type of a null too.
#[derive(Clone, Copy)]
pub(crate) enum SqlValue<'a> {
    Bool(bool),
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
}

/// A Rust value that can be bound to one parameter.
pub(crate) trait Param {
    fn sql_value(&self) -> SqlValue<'_>;
}

macro_rules! param {
    ($($type:ty: $value:ident => $converted:expr;)*) => {$(
        impl Param for $type {
            fn sql_value(&self) -> SqlValue<'_> {
                let $value = self;
                $converted
            }
        }
    )*};
}

param! {
    bool: flag => SqlValue::Bool(*flag);
    i64: number => SqlValue::Integer(Some(*number));
    u32: number => SqlValue::Integer(Some((*number).into()));
    Option<i64>: number => SqlValue::Integer(*number);
    Option<f64>: number => SqlValue::Real(*number);
    str: text => SqlValue::Text(Some(text));
    String: text => SqlValue::Text(Some(text));
    Option<&str>: text => SqlValue::Text(*text);
    Option<String>: text => SqlValue::Text(text.as_deref());
    [u8]: bytes => SqlValue::Bytes(Some(bytes));
    Vec<u8>: bytes => SqlValue::Bytes(Some(bytes));
}

impl<T: Param + ?Sized> Param for &T {
    fn sql_value(&self) -> SqlValue<'_> {
        T::sql_value(self)
    }
}

/// All of a statement's parameters, in order: `()`, an array of one, a tuple or a `Vec`.
pub(crate) trait Params {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R;
}

impl Params for () {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
        run(&[])
    }
}

impl<T: Param> Params for [T; 1] {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
        run(&[self[0].sql_value()])
    }
}

impl Params for Vec<SqlValue<'_>> {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
        run(self)
    }
}

impl<T: Params> Params for &T {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
        T::with(self, run)
    }
}

/// One list of parameters, followed by another.
pub(crate) struct Joined<A, B>(pub(crate) A, pub(crate) B);

impl<A: Params, B: Params> Params for Joined<A, B> {
    fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
        self.0.with(|first| self.1.with(|second| run(&[first, second].concat())))
    }
}

/// A tuple that can be read from the first columns of a row.
pub(crate) trait Columns: Sized {
    fn read(row: &Row) -> Result<Self>;
}

/// Implements [`Params`] and [`Columns`] for each tuple of two or more items.
macro_rules! tuples {
    ($($type:ident $position:tt)*;) => {};
    ($($type:ident $position:tt)*; $next:ident $next_position:tt $($rest:tt)*) => {
        impl<$($type: Param,)* $next: Param> Params for ($($type,)* $next) {
            fn with<R>(&self, run: impl FnOnce(&[SqlValue]) -> R) -> R {
                run(&[$(self.$position.sql_value(),)* self.$next_position.sql_value()])
            }
        }

        impl<$($type: FromSql,)* $next: FromSql> Columns for ($($type,)* $next) {
            fn read(row: &Row) -> Result<Self> {
                Ok(($(row.get($position)?,)* row.get($next_position)?))
            }
        }

        tuples!($($type $position)* $next $next_position; $($rest)*);
    };
}

tuples!(A 0; B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15 Q 16);

/// One row of a result.
pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    /// Each column's name, and its value as SQLite would hold it.
    Postgres(Vec<(&'a str, Value)>),
}

/// A column's position or name.
pub(crate) trait Column: rusqlite::RowIndex {
    fn identifies(&self, position: usize, name: &str) -> bool;
}

impl Column for usize {
    fn identifies(&self, position: usize, _: &str) -> bool {
        *self == position
    }
}

impl Column for &str {
    fn identifies(&self, _: usize, name: &str) -> bool {
        *self == name
    }
}

fn damaged(error: impl ToString) -> Error {
    Error::Damaged(error.to_string())
}

impl Row<'_> {
    fn raw(&self, column: impl Column) -> Result<ValueRef<'_>> {
        match self {
            Row::Sqlite(row) => Ok(row.get_ref(column)?),
            Row::Postgres(columns) => {
                let found = columns
                    .iter()
                    .enumerate()
                    .find(|(position, (name, _))| column.identifies(*position, name));
                found.map(|(_, (_, value))| value.into()).ok_or_else(|| damaged("a column is missing"))
            }
        }
    }

    pub(crate) fn get<C: Column, T: FromSql>(&self, column: C) -> Result<T> {
        T::column_result(self.raw(column)?).map_err(damaged)
    }
}

/// Borrows a column's text.
pub(crate) fn text<'a>(row: &'a Row, column: impl Column) -> Result<&'a str> {
    row.raw(column)?.as_str().map_err(damaged)
}
