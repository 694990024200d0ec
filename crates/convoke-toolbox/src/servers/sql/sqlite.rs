//! The SQLite backend. The file is opened read-only, and a query can attach no other file.

mod numeric_text;
mod strict;

use super::{
    AttachedDatabase, Dialect, Limits, NO_ROWS_MESSAGE, QueryError, QueryRequest, Rows, text_cell_to_json,
};
use futures::future::BoxFuture;
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Parameter, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement};
use serde_json::Value;
use std::time::Instant;
use tokio::sync::oneshot;

const MAX_VALUE_BYTES: i32 = 64 << 20;
/// How many of SQLite's instructions run between checks of the time-out.
const STEPS_BETWEEN_CHECKS: i32 = 1_000;

pub(super) const DIALECT: Dialect =
    Dialect { name: "SQLite", placeholders: "?", tables_query: TABLES_QUERY, columns_query: COLUMNS_QUERY };

const TABLES_QUERY: &str = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name \
    NOT LIKE 'sqlite%' ORDER BY name";
const COLUMNS_QUERY: &str = r#"
    SELECT c.name, c.type, iif(c.pk, 'primary', NULL) AS "key", k."table" AS refers_to
    FROM pragma_table_info(?1) c LEFT JOIN pragma_foreign_key_list(?1) k ON k."from" = c.name
    ORDER BY c.cid"#;

/// A statement on an open connection, which can be run with several sets of parameters.
struct Query<'a> {
    connection: &'a Connection,
    sql: &'a str,
    limits: Limits,
}

pub(super) fn run(request: QueryRequest<'_>) -> BoxFuture<'_, Result<Rows, QueryError>> {
    let path = request.url.to_owned();
    let attached = request.attached.to_vec();
    let sql = request.sql.to_owned();
    let parameters: Vec<_> = request.params.iter().map(parameter).collect();
    let limits = request.limits;
    let deadline = Instant::now() + request.timeout;
    Box::pin(async move {
        // The receiver is dropped if the call is canceled.
        let (caller, _is_waiting) = oneshot::channel::<()>();
        let work = move || {
            let mut connection = open(&path, &attached)?;
            let should_stop = move || Instant::now() >= deadline || caller.is_closed();
            connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(should_stop))?;
            strict::check(&connection, &sql, parameters.len())?;
            let query = Query { connection: &connection, sql: &sql, limits };
            let rows = query.fetch(&parameters)?;
            numeric_text::check(&query, &parameters, &rows)?;
            Ok(rows)
        };
        tokio::task::spawn_blocking(work).await.map_err(|error| QueryError(error.to_string()))?
    })
}

fn open(path: &str, attached: &[AttachedDatabase]) -> rusqlite::Result<Connection> {
    let flags =
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    for database in attached {
        connection.execute("ATTACH ? AS ?", (database.copy.display().to_string(), &database.name))?;
    }
    connection.execute_batch("PRAGMA query_only = ON")?;
    // ATTACH could read any file, and VACUUM INTO, which uses it, could write one.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    Ok(connection)
}

fn parameter(value: &Value) -> Parameter {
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

impl Query<'_> {
    fn fetch(&self, parameters: &[Parameter]) -> Result<Rows, QueryError> {
        let mut statement = self.connection.prepare(self.sql)?;
        if statement.column_count() == 0 {
            return Err(QueryError(NO_ROWS_MESSAGE.into()));
        }
        bind(&mut statement, parameters)?;
        let names: Vec<String> = statement.column_names().map(Into::into).collect();
        let mut found = statement.raw_query();
        let mut rows = Rows::default();
        while let Some(row) = found.next()? {
            let cells =
                names.iter().enumerate().map(|(index, name)| Ok((&**name, read_cell(row.get_ref(index)?))));
            if !rows.try_add(cells.collect::<rusqlite::Result<Vec<_>>>()?, self.limits) {
                break;
            }
        }
        Ok(rows)
    }
}

/// Gives `$2` and `?2` the second value. To SQLite, `$2` is only a name, which it numbers by its first appearance.
fn bind(statement: &mut Statement, parameters: &[Parameter]) -> Result<(), QueryError> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index);
        let number = name.map_or(Some(index), |name| name.strip_prefix(['$', '?'])?.parse().ok());
        let Some(value) = number.and_then(|number| parameters.get(number.checked_sub(1)?)) else {
            return Err(QueryError(format!(
                "`{}` cannot be a placeholder. Write `?`",
                name.unwrap_or_default()
            )));
        };
        statement.raw_bind_parameter(index, value)?;
    }
    Ok(())
}

fn read_cell(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) => real.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => text_cell_to_json(Some(bytes), "TEXT"),
    }
}

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> QueryError {
        // SQLite reports a time-out only as "interrupted", which would not tell a model what to change.
        if error.sqlite_error_code() == Some(rusqlite::ErrorCode::OperationInterrupted) {
            return QueryError("stopped at the statement time-out".into());
        }
        QueryError(match error {
            rusqlite::Error::SqlInputError { msg, .. } => msg,
            other => other.to_string(),
        })
    }
}
