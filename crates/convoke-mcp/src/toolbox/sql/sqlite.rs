//! SQLite: the file is opened read-only, and no other file can be attached.

use super::{Error, Job, Rows, collect, typed};
use futures::future::BoxFuture;
use libsqlite3_sys::{SQLITE_LIMIT_ATTACHED, SQLITE_LIMIT_LENGTH, sqlite3_limit};
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row, TypeInfo, ValueRef};
use std::time::Instant;

pub(super) const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name \
    NOT LIKE 'sqlite%' ORDER BY name";
pub(super) const COLUMNS: &str = r#"
    SELECT c.name, c.type, iif(c.pk, 'primary', NULL) AS "key", k."table" AS refers_to
    FROM pragma_table_info(?1) c LEFT JOIN pragma_foreign_key_list(?1) k ON k."from" = c.name
    ORDER BY c.cid"#;

pub(super) fn run(job: Job<'_>) -> BoxFuture<'_, Result<Rows, Error>> {
    Box::pin(async move {
        let mut connection = SqliteConnectOptions::new()
            .filename(job.url)
            .read_only(true)
            .pragma("query_only", "ON")
            .connect()
            .await?;
        let (mut handle, deadline) = (connection.lock_handle().await?, Instant::now() + job.timeout);
        handle.set_progress_handler(1_000, move || Instant::now() < deadline);
        // ATTACH would read any file, and VACUUM INTO, which uses it, would write one. sqlx has no call for this.
        for (limit, most) in [(SQLITE_LIMIT_ATTACHED, 0), (SQLITE_LIMIT_LENGTH, 64 << 20)] {
            #[expect(unsafe_code, reason = "the handle is open, and locked for as long as it is used")]
            unsafe {
                sqlite3_limit(handle.as_raw_handle().as_ptr(), limit, most);
            }
        }
        drop(handle);
        let query = job.params.iter().fold(sqlx::query(AssertSqlSafe(job.sql)), |query, param| match param {
            Value::Null => query.bind(None::<i64>),
            Value::Bool(flag) => query.bind(*flag),
            Value::Number(number) if number.is_i64() => query.bind(number.as_i64()),
            Value::Number(number) => query.bind(number.as_f64()),
            other => query.bind(convoke_core::value::to_text(other).into_owned()),
        });
        collect(query.fetch(&mut connection), job.limits, cell).await
    })
}

fn cell(row: &SqliteRow, at: usize) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(at)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "INTEGER" => row.try_get_unchecked::<i64, _>(at)?.into(),
        "REAL" => row.try_get_unchecked::<f64, _>(at)?.into(),
        _ => typed(row.try_get_unchecked(at)?, "TEXT"),
    })
}
