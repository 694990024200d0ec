//! Converts parameters and rows between the store's values and PostgreSQL's types.

use crate::db::{Row, SqlValue};
use crate::{Error, Result};
use convoke_postgres::driver::types::{ToSql, Type};
use convoke_postgres::{describe, driver};
use rusqlite::types::Value;
use std::borrow::Cow;

/// PostgreSQL's text cannot hold U+0000, so it is stored as this noncharacter followed by `0`. The noncharacter
/// itself is stored doubled.
const ESCAPE: char = '\u{ffff}';

/// It owns its value, since its statement may be sent after the call that gave it has returned.
pub(super) type Parameter = Box<dyn ToSql + Sync + Send>;

pub(super) fn parameter(value: &SqlValue) -> (Type, Parameter) {
    match *value {
        SqlValue::Bool(flag) => (Type::BOOL, Box::new(flag)),
        SqlValue::Integer(number) => (Type::INT8, Box::new(number)),
        SqlValue::Real(number) => (Type::FLOAT8, Box::new(number)),
        SqlValue::Text(text) => (Type::TEXT, Box::new(text.map(|text| escaped(text).into_owned()))),
        SqlValue::Bytes(bytes) => (Type::BYTEA, Box::new(bytes.map(<[u8]>::to_vec))),
    }
}

/// About how many bytes it takes to send the value.
pub(super) fn size(value: &SqlValue) -> usize {
    match *value {
        SqlValue::Text(Some(text)) => text.len(),
        SqlValue::Bytes(Some(bytes)) => bytes.len(),
        _ => size_of::<i64>(),
    }
}

/// Converts a row to the values that SQLite would hold, so that the same code reads both.
pub(super) fn read(row: &driver::Row) -> Result<Row<'_>> {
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
