//! The SQLite backend. The file is opened read-only, and no other file can be attached.

use super::{Dialect, QueryError, QueryRequest, Rows, collect_rows, text_cell_to_json};
use futures::future::BoxFuture;
use libsqlite3_sys::{SQLITE_LIMIT_ATTACHED, SQLITE_LIMIT_LENGTH, sqlite3_limit};
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row, TypeInfo, ValueRef};
use std::time::Instant;

pub(super) const DIALECT: Dialect =
    Dialect { name: "SQLite", placeholders: "?", tables_query: TABLES_QUERY, columns_query: COLUMNS_QUERY };

const TABLES_QUERY: &str = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name \
    NOT LIKE 'sqlite%' ORDER BY name";
const COLUMNS_QUERY: &str = r#"
    SELECT c.name, c.type, iif(c.pk, 'primary', NULL) AS "key", k."table" AS refers_to
    FROM pragma_table_info(?1) c LEFT JOIN pragma_foreign_key_list(?1) k ON k."from" = c.name
    ORDER BY c.cid"#;

pub(super) fn run(request: QueryRequest<'_>) -> BoxFuture<'_, Result<Rows, QueryError>> {
    Box::pin(async move {
        let mut connection = SqliteConnectOptions::new()
            .filename(request.url)
            .read_only(true)
            .pragma("query_only", "ON")
            .connect()
            .await?;
        let mut handle = connection.lock_handle().await?;
        let deadline = Instant::now() + request.timeout;
        handle.set_progress_handler(1_000, move || Instant::now() < deadline);
        // ATTACH could read any file, and VACUUM INTO, which uses it, could write one. The second limit caps the size
        // of a value. sqlx has no API for these limits.
        for (limit, maximum) in [(SQLITE_LIMIT_ATTACHED, 0), (SQLITE_LIMIT_LENGTH, 64 << 20)] {
            #[expect(unsafe_code, reason = "the handle is open, and locked for as long as it is used")]
            unsafe {
                sqlite3_limit(handle.as_raw_handle().as_ptr(), limit, maximum);
            }
        }
        drop(handle);
        let query =
            request.params.iter().fold(sqlx::query(AssertSqlSafe(request.sql)), |query, param| match param {
                Value::Null => query.bind(None::<i64>),
                Value::Bool(flag) => query.bind(*flag),
                Value::Number(number) if number.is_i64() => query.bind(number.as_i64()),
                Value::Number(number) => query.bind(number.as_f64()),
                other => query.bind(convoke_core::data::value::to_text(other).into_owned()),
            });
        collect_rows(query.fetch(&mut connection), request.limits, read_cell).await
    })
}

fn read_cell(row: &SqliteRow, index: usize) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(index)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "INTEGER" => row.try_get_unchecked::<i64, _>(index)?.into(),
        "REAL" => row.try_get_unchecked::<f64, _>(index)?.into(),
        _ => text_cell_to_json(row.try_get_unchecked(index)?, "TEXT"),
    })
}
