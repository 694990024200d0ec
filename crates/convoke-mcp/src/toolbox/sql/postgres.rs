//! PostgreSQL: one statement, inside a read-only transaction that is never committed.

use super::{Error, Job, NO_ROWS, Rows, refuse, typed};
use convoke_postgres::driver::{self, SimpleQueryMessage};
use convoke_postgres::{Server, describe};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use serde_json::Value;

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

pub(super) fn run(job: Job<'_>) -> BoxFuture<'_, Result<Rows, Error>> {
    Box::pin(async move {
        let client = Server::at(job.url).map_err(|why| Error(format!("the URL {why}")))?.connect().await?;
        // Once a query has run in it, a transaction cannot be made writable.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL DateStyle = ISO; SELECT 1",
            job.timeout.as_millis().clamp(1, i32::MAX as u128)
        );
        client.batch_execute(&begin).await?;
        // The server refuses to prepare more than one statement.
        let prepared = client.prepare(job.sql).await?;
        if prepared.columns().is_empty() {
            return refuse(NO_ROWS);
        }
        let columns: Vec<_> =
            prepared.columns().iter().map(|it| (it.name(), it.type_().name().to_uppercase())).collect();
        // The simple protocol gives every type as text. It has no parameters, so they go through EXECUTE.
        let statement = match job.params {
            [] => job.sql.to_owned(),
            params => {
                client.execute(&format!("PREPARE query AS {}", job.sql), &[]).await?;
                format!("EXECUTE query({})", params.iter().map(literal).collect::<Vec<_>>().join(", "))
            }
        };
        let (mut rows, mut messages) =
            (Rows::default(), Box::pin(client.simple_query_raw(&statement).await?));
        while let Some(message) = messages.try_next().await? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            let cell = |at: usize, kind: &str| typed(row.try_get(at).ok().flatten().map(str::as_bytes), kind);
            if !rows
                .add(columns.iter().enumerate().map(|(at, (name, kind))| (*name, cell(at, kind))), job.limits)
            {
                break;
            }
        }
        Ok(rows)
    })
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Error {
        Error(describe(&error))
    }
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
