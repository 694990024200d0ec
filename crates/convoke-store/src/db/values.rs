//! What goes into statements and comes out of them, whichever the database.

use crate::{Error, Result};
use rusqlite::types::{FromSql, Value, ValueRef};

/// A parameter. PostgreSQL wants the type of a null too.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Flag(bool),
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

pub(crate) trait Param {
    fn cell(&self) -> Cell<'_>;
}

macro_rules! param {
    ($($type:ty: $value:ident => $cell:expr;)*) => {$(
        impl Param for $type {
            fn cell(&self) -> Cell<'_> {
                let $value = self;
                $cell
            }
        }
    )*};
}

param! {
    bool: flag => Cell::Flag(*flag);
    i64: number => Cell::Integer(Some(*number));
    u32: number => Cell::Integer(Some((*number).into()));
    Option<i64>: number => Cell::Integer(*number);
    Option<f64>: number => Cell::Real(*number);
    str: text => Cell::Text(Some(text));
    String: text => Cell::Text(Some(text));
    Option<&str>: text => Cell::Text(*text);
    Option<String>: text => Cell::Text(text.as_deref());
    [u8]: bytes => Cell::Bytes(bytes);
    Vec<u8>: bytes => Cell::Bytes(bytes);
}

impl<T: Param + ?Sized> Param for &T {
    fn cell(&self) -> Cell<'_> {
        T::cell(self)
    }
}

pub(crate) trait Params {
    fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R;
}

impl Params for () {
    fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R {
        run(&[])
    }
}

impl<T: Param> Params for [T; 1] {
    fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R {
        run(&[self[0].cell()])
    }
}

impl Params for Vec<Cell<'_>> {
    fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R {
        run(self)
    }
}

impl<T: Params> Params for &T {
    fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R {
        T::with(self, run)
    }
}

/// A tuple of columns.
pub(crate) trait Columns: Sized {
    fn read(row: &Row) -> Result<Self>;
}

/// Implements both traits for each tuple from two items up.
macro_rules! tuples {
    ($($type:ident $place:tt)*;) => {};
    ($($type:ident $place:tt)*; $next:ident $at:tt $($rest:tt)*) => {
        impl<$($type: Param,)* $next: Param> Params for ($($type,)* $next) {
            fn with<R>(&self, run: impl FnOnce(&[Cell]) -> R) -> R {
                run(&[$(self.$place.cell(),)* self.$at.cell()])
            }
        }

        impl<$($type: FromSql,)* $next: FromSql> Columns for ($($type,)* $next) {
            fn read(row: &Row) -> Result<Self> {
                Ok(($(row.get($place)?,)* row.get($at)?))
            }
        }

        tuples!($($type $place)* $next $at; $($rest)*);
    };
}

tuples!(A 0; B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12);

pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    /// Each column's name, and its value as SQLite would hold it.
    Postgres(Vec<(&'a str, Value)>),
}

/// A column's place or name.
pub(crate) trait Column: rusqlite::RowIndex {
    fn is(&self, place: usize, name: &str) -> bool;
}

impl Column for usize {
    fn is(&self, place: usize, _: &str) -> bool {
        *self == place
    }
}

impl Column for &str {
    fn is(&self, _: usize, name: &str) -> bool {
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
                let found = columns.iter().enumerate().find(|(place, (name, _))| column.is(*place, name));
                found.map(|(_, (_, value))| value.into()).ok_or_else(|| damaged("a column is missing"))
            }
        }
    }

    pub(crate) fn get<C: Column, T: FromSql>(&self, column: C) -> Result<T> {
        T::column_result(self.raw(column)?).map_err(damaged)
    }
}

/// A column's text, without a copy.
pub(crate) fn text<'a>(row: &'a Row, column: impl Column) -> Result<&'a str> {
    row.raw(column)?.as_str().map_err(damaged)
}
