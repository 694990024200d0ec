//! The SQLite backend. The file is opened read-only, and a query can attach no other file.

mod numeric_text;
mod strict;

use super::{Dialect, QueryError, QueryRequest, Rows, collect_rows, text_cell_to_json};
use futures::future::BoxFuture;
use libsqlite3_sys::{SQLITE_LIMIT_ATTACHED, SQLITE_LIMIT_LENGTH, sqlite3_limit};
use serde_json::Value;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row, SqliteConnection, TypeInfo, ValueRef};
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
        let mut connection =
            SqliteConnectOptions::new().filename(request.url).read_only(true).connect().await?;
        for database in request.attached {
            let attach =
                sqlx::query("ATTACH ? AS ?").bind(database.copy.display().to_string()).bind(&database.name);
            attach.execute(&mut connection).await?;
        }
        sqlx::query("PRAGMA query_only = ON").execute(&mut connection).await?;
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

        strict::check(&mut connection, request.sql, request.params.len()).await?;
        let parameters: Vec<_> = request.params.iter().map(Parameter::from).collect();
        let rows = fetch(&mut connection, &request, &parameters).await?;
        numeric_text::check(&mut connection, &request, &parameters, &rows).await?;
        Ok(rows)
    })
}

#[derive(Clone)]
enum Parameter {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
}

impl From<&Value> for Parameter {
    fn from(value: &Value) -> Parameter {
        match value {
            Value::Null => Parameter::Null,
            Value::Bool(flag) => Parameter::Integer(i64::from(*flag)),
            Value::Number(number) => match number.as_i64() {
                Some(integer) => Parameter::Integer(integer),
                None => number.as_f64().map_or(Parameter::Null, Parameter::Real),
            },
            other => Parameter::Text(convoke_core::data::value::to_text(other).into_owned()),
        }
    }
}

async fn fetch(
    connection: &mut SqliteConnection,
    request: &QueryRequest<'_>,
    parameters: &[Parameter],
) -> Result<Rows, QueryError> {
    let mut query = sqlx::query(AssertSqlSafe(request.sql));
    for parameter in parameters {
        query = match parameter {
            Parameter::Null => query.bind(None::<i64>),
            Parameter::Integer(integer) => query.bind(*integer),
            Parameter::Real(real) => query.bind(*real),
            Parameter::Text(text) => query.bind(text.as_str()),
        };
    }
    collect_rows(query.fetch(connection), request.limits, read_cell).await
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
