//! The MySQL and MariaDB backend. It runs one statement, in a read-only transaction of a read-only session.

use super::{Dialect, Limits, NO_ROWS_MESSAGE, QueryError, QueryRequest, Rows, text_cell_to_json};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use serde_json::Value;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::{
    AssertSqlSafe, Column, Connection, Executor, MySqlConnection, Row, SqlSafeStr, Statement, TypeInfo,
    query, raw_sql,
};

pub(super) const DIALECT: Dialect =
    Dialect { name: "MySQL", placeholders: "?", tables_query: TABLES_QUERY, columns_query: COLUMNS_QUERY };

const TABLES_QUERY: &str =
    "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = database() ORDER BY 1";
const COLUMNS_QUERY: &str = "
    SELECT c.column_name AS name, c.column_type AS type, nullif(c.column_comment, '') AS comment,
        if(c.column_key = 'PRI', 'primary', NULL) AS `key`,
        (SELECT min(referenced_table_name) FROM information_schema.key_column_usage k
         WHERE (k.table_schema, k.table_name, k.column_name) = (c.table_schema, c.table_name, c.column_name)
        ) AS refers_to
    FROM information_schema.columns c
    WHERE c.table_schema = database() AND c.table_name = ? ORDER BY c.ordinal_position";

pub(super) fn run(request: QueryRequest<'_>) -> BoxFuture<'_, Result<Rows, QueryError>> {
    Box::pin(async move {
        if !starts_as_query(request.sql) {
            return Err(QueryError(
                "it must begin with SELECT, WITH, VALUES, SHOW, EXPLAIN or DESCRIBE".into(),
            ));
        }
        let mut options: MySqlConnectOptions = request.url.replacen("mariadb:", "mysql:", 1).parse()?;
        // By default sqlx sets the session to UTC, and dates would then differ from the database's own.
        if !["timezone=", "time-zone="].iter().any(|parameter| request.url.contains(parameter)) {
            options = options.timezone(None);
        }
        let mut connection = MySqlConnection::connect_with(&options).await?;
        let set = |variable: &str, value: String| {
            raw_sql(AssertSqlSafe(format!("SET SESSION {variable} = {value}")))
        };
        // MariaDB and MySQL have different names for the time-out. MariaDB's is tried first.
        if connection
            .execute(set("max_statement_time", request.timeout.as_secs_f64().to_string()))
            .await
            .is_err()
        {
            connection.execute(set("max_execution_time", request.timeout.as_millis().to_string())).await?;
        }
        // By default the server cuts GROUP_CONCAT with only a warning. This length is above our own limits, which say
        // when they cut a value.
        connection.execute(set("group_concat_max_len", (64 << 20).to_string())).await?;
        connection.execute(raw_sql("SET SESSION TRANSACTION READ ONLY; START TRANSACTION READ ONLY")).await?;
        // The server refuses to prepare two statements. What could leave the transaction or write a file (a
        // compound statement, CALL, SET, INTO OUTFILE) is described as returning no columns.
        if connection.prepare(AssertSqlSafe(request.sql).into_sql_str()).await?.columns().is_empty() {
            return Err(QueryError(NO_ROWS_MESSAGE.into()));
        }
        // The text protocol gives every type as text. It has no parameters, so they go through variables.
        connection.execute(query("SET @statement = ?").bind(request.sql)).await?;
        for (position, param) in request.params.iter().enumerate() {
            let set = query(AssertSqlSafe(format!("SET @p{position} = ?")));
            let set = match param {
                Value::Null => set.bind(None::<i64>),
                Value::Bool(flag) => set.bind(*flag),
                Value::Number(number) if number.is_i64() => set.bind(number.as_i64()),
                Value::Number(number) => set.bind(number.as_f64()),
                other => set.bind(convoke_core::data::value::to_text(other).into_owned()),
            };
            connection.execute(set).await?;
        }
        connection.execute(raw_sql("PREPARE query FROM @statement")).await?;
        let using: String = (0..request.params.len())
            .map(|position| format!("{} @p{position}", if position == 0 { " USING" } else { "," }))
            .collect();
        collect_rows(
            connection.fetch(raw_sql(AssertSqlSafe(format!("EXECUTE query{using}")))),
            request.limits,
        )
        .await
    })
}

/// Whether the statement's first word is that of a query. The read-only transaction is not enough here.
///
/// `SET STATEMENT … FOR` can lift the read-only mode for a statement that returns rows, such as OPTIMIZE. It can
/// only come first, or inside a `/* */` comment that the server runs, so only `-- ` comments are skipped.
fn starts_as_query(sql: &str) -> bool {
    let line = sql
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with("-- "))
        .unwrap_or_default();
    let word = line
        .trim_start_matches(['(', ' '])
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    ["select", "with", "values", "show", "explain", "describe", "desc"]
        .iter()
        .any(|start| word.eq_ignore_ascii_case(start))
}

/// Reads rows from the stream until it ends or a limit is reached.
async fn collect_rows(
    mut stream: impl Stream<Item = sqlx::Result<MySqlRow>> + Unpin,
    limits: Limits,
) -> Result<Rows, QueryError> {
    let mut rows = Rows::default();
    while let Some(row) = stream.next().await.transpose()? {
        let cells =
            row.columns().iter().map(|column| Ok((column.name(), read_cell(&row, column.ordinal())?)));
        if !rows.try_add(cells.collect::<sqlx::Result<Vec<_>>>()?, limits) {
            break;
        }
    }
    Ok(rows)
}

fn read_cell(row: &MySqlRow, index: usize) -> sqlx::Result<Value> {
    Ok(text_cell_to_json(row.try_get_unchecked(index)?, row.column(index).type_info().name()))
}

impl From<sqlx::Error> for QueryError {
    fn from(error: sqlx::Error) -> QueryError {
        QueryError(match error {
            // The server reports a time-out as "interrupted", which would not tell a model what to change.
            sqlx::Error::Database(error) => {
                error.message().replace("interrupted", "stopped at the statement time-out")
            }
            other => other.to_string(),
        })
    }
}
