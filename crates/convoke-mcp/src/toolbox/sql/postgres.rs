//! PostgreSQL: one statement, inside a read-only transaction that is never committed.

use super::{Job, NO_ROWS, Rows, collect, refuse, typed};
use futures::future::BoxFuture;
use serde_json::Value;
use sqlx::postgres::PgRow;
use sqlx::{
    AssertSqlSafe, Column, Connection, Executor, PgConnection, Row, SqlSafeStr, Statement, TypeInfo,
    ValueRef, raw_sql,
};

pub(super) const TABLES: &str = "
    SELECT oid::regclass::text AS name FROM pg_class
    WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND has_any_column_privilege(oid, 'SELECT')
    AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema') ORDER BY 1";
pub(super) const COLUMNS: &str = "
    SELECT attname AS name, format_type(atttypid, atttypmod) AS type,
        col_description(attrelid, attnum) AS comment,
        (SELECT 'primary' FROM pg_constraint
         WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY(conkey)) AS key,
        (SELECT min(confrelid::regclass::text) FROM pg_constraint
         WHERE conrelid = attrelid AND contype = 'f' AND attnum = ANY(conkey)) AS refers_to
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

pub(super) fn run(job: Job<'_>) -> BoxFuture<'_, sqlx::Result<Rows>> {
    Box::pin(async move {
        let mut connection = PgConnection::connect(job.url).await?;
        // Once a query has run in it, a transaction cannot be made writable.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SELECT 1",
            job.timeout.as_millis().clamp(1, i32::MAX as u128)
        );
        connection.execute(raw_sql(AssertSqlSafe(begin))).await?;
        // The server refuses to prepare more than one statement.
        if connection.prepare(AssertSqlSafe(job.sql).into_sql_str()).await?.columns().is_empty() {
            return refuse(NO_ROWS);
        }
        // The simple protocol gives every type as text. It has no parameters, so they go through EXECUTE.
        let statement = match job.params {
            [] => job.sql.to_owned(),
            params => {
                connection
                    .execute(sqlx::query(AssertSqlSafe(format!("PREPARE query AS {}", job.sql))))
                    .await?;
                format!("EXECUTE query({})", params.iter().map(literal).collect::<Vec<_>>().join(", "))
            }
        };
        collect(connection.fetch(raw_sql(AssertSqlSafe(statement))), job.max_rows, cell).await
    })
}

/// Every character but a letter or digit is written as its code, so none can end the literal.
fn literal(value: &Value) -> String {
    let escape =
        |c: char| if c.is_ascii_alphanumeric() { c.to_string() } else { format!("\\U{:08X}", c as u32) };
    if value.is_null() {
        "NULL".into()
    } else {
        format!("E'{}'", convoke_core::value::to_text(value).chars().map(escape).collect::<String>())
    }
}

fn cell(row: &PgRow, at: usize) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(at)?;
    Ok(typed(raw.as_bytes().ok().filter(|_| !raw.is_null()), row.column(at).type_info().name()))
}
