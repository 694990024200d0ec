//! The PostgreSQL backend. It runs one statement, inside a read-only transaction that is never committed.

use super::{Dialect, NO_ROWS_MESSAGE, QueryError, QueryRequest, Rows, text_cell_to_json};
use convoke_postgres::driver::{self, SimpleQueryMessage};
use convoke_postgres::{Server, describe};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use serde_json::Value;

pub(super) const DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    placeholders: "$1, $2",
    tables_query: TABLES_QUERY,
    columns_query: COLUMNS_QUERY,
};

const TABLES_QUERY: &str = "
    SELECT oid::regclass::text AS name FROM pg_class
    WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND has_any_column_privilege(oid, 'SELECT')
    AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema') ORDER BY 1";
const COLUMNS_QUERY: &str = "
    SELECT attname AS name, format_type(atttypid, atttypmod) AS type,
        col_description(attrelid, attnum) AS comment,
        (SELECT 'primary' FROM pg_constraint
         WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY(conkey)) AS key,
        (SELECT min(confrelid::regclass::text) FROM pg_constraint
         WHERE conrelid = attrelid AND contype = 'f' AND attnum = ANY(conkey)) AS refers_to
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

pub(super) fn run(request: QueryRequest<'_>) -> BoxFuture<'_, Result<Rows, QueryError>> {
    Box::pin(async move {
        let server = Server::at(request.url).map_err(|error| QueryError(format!("the URL {error}")))?;
        let client = server.connect().await?;
        // The `SELECT 1` locks the mode: once a query has run, a transaction cannot be made writable.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL DateStyle = ISO; SELECT 1",
            request.timeout.as_millis().clamp(1, i32::MAX as u128)
        );
        client.batch_execute(&begin).await?;
        // The server refuses to prepare more than one statement.
        let prepared = client.prepare(request.sql).await?;
        if prepared.columns().is_empty() {
            return Err(QueryError(NO_ROWS_MESSAGE.into()));
        }
        let columns: Vec<_> = prepared
            .columns()
            .iter()
            .map(|column| (column.name(), column.type_().name().to_uppercase()))
            .collect();
        // The simple protocol gives every type as text. It has no parameters, so they go through EXECUTE.
        let statement = match request.params {
            [] => request.sql.to_owned(),
            params => {
                client.execute(&format!("PREPARE query AS {}", request.sql), &[]).await?;
                format!("EXECUTE query({})", params.iter().map(to_literal).collect::<Vec<_>>().join(", "))
            }
        };
        let mut rows = Rows::default();
        let mut messages = Box::pin(client.simple_query_raw(&statement).await?);
        while let Some(message) = messages.try_next().await? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            let cells = columns.iter().enumerate().map(|(index, (name, sql_type))| {
                let bytes = row.try_get(index).ok().flatten().map(str::as_bytes);
                (*name, text_cell_to_json(bytes, sql_type))
            });
            if !rows.try_add(cells, request.limits) {
                break;
            }
        }
        Ok(rows)
    })
}

impl From<driver::Error> for QueryError {
    fn from(error: driver::Error) -> QueryError {
        QueryError(describe(&error))
    }
}

/// Writes a parameter as a SQL literal. Everything but ASCII letters and digits is escaped, so no
/// character can end the literal early.
fn to_literal(value: &Value) -> String {
    let escape =
        |c: char| if c.is_ascii_alphanumeric() { c.to_string() } else { format!("\\U{:08X}", c as u32) };
    if value.is_null() {
        "NULL".into()
    } else {
        format!("E'{}'", convoke_core::data::value::to_text(value).chars().map(escape).collect::<String>())
    }
}
