//! `sql`: read-only queries on SQLite, PostgreSQL and MySQL. The database enforces that, and nothing here
//! looks at the text. Each query has a connection of its own, so none can leave a setting behind for the next.

mod mysql;
mod postgres;
mod sqlite;

use convoke_core::text::prefix;
use futures::{Stream, StreamExt};
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{
    ListResourcesResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, Resource, ResourceContents, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sqlx::{Column, Row};
use std::time::Duration;

const ROWS: usize = 100;
/// A workflow's step gets every row and every character, up to this many bytes, or it fails.
const STEP_BYTES: usize = 10 << 20;
const CELL_CHARS: usize = 100_000;
const RESULT_BYTES: usize = 4 << 20;
const NO_ROWS: &str = "only a statement that returns rows can be run";

#[derive(Clone)]
pub(super) struct Sql {
    url: String,
    kind: Kind,
    /// As the file gives it.
    max_rows: Option<usize>,
    timeout: Duration,
    tools: ToolRouter<Sql>,
}

#[derive(Clone, Copy)]
enum Kind {
    Sqlite,
    Postgres,
    MySql,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// One statement
    sql: String,
    /// Values for its placeholders
    #[serde(default)]
    params: Vec<Value>,
}

/// What a backend is asked.
struct Job<'a> {
    url: &'a str,
    sql: &'a str,
    params: &'a [Value],
    limits: Limits,
    timeout: Duration,
}

#[derive(Clone, Copy)]
struct Limits {
    rows: usize,
    bytes: usize,
    cell_chars: usize,
}

impl Limits {
    fn of_rows(rows: usize) -> Limits {
        Limits { rows, bytes: RESULT_BYTES, cell_chars: CELL_CHARS }
    }
}

/// What the database or its driver said.
struct Error(String);

#[derive(Default, Serialize)]
struct Rows {
    rows: Vec<Map<String, Value>>,
    /// There were more.
    truncated: bool,
    #[serde(skip)]
    bytes: usize,
}

#[tool_router]
impl Sql {
    #[tool(annotations(read_only_hint = true))]
    async fn query(
        &self,
        Parameters(Query { sql, params }): Parameters<Query>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        if !super::bounds(&context)?.is_step {
            let limits = Limits::of_rows(self.max_rows.unwrap_or(ROWS));
            return Ok(json!(self.run(&sql, &params, limits).await?).to_string());
        }
        let limits =
            Limits { rows: self.max_rows.unwrap_or(usize::MAX), bytes: STEP_BYTES, cell_chars: usize::MAX };
        match self.run(&sql, &params, limits).await? {
            all if !all.truncated => Ok(json!(all).to_string()),
            some if some.rows.len() == limits.rows => Err(format!(
                "the query has more than {} rows, and a step takes all or none. Raise `max_rows`, or add a LIMIT",
                limits.rows
            )),
            _ => {
                Err("the query's rows are larger than 10 MiB, and a step takes all or none. Select fewer"
                    .into())
            }
        }
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Sql {
    fn get_info(&self) -> ServerConfig {
        super::config("sql", ServerCapabilities::builder().enable_tools().enable_resources().build())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let (dialect, tables, _) = self.dialect();
        let tables = self
            .run(tables, &[], Limits::of_rows(10_000))
            .await
            .map_err(|why| ErrorData::internal_error(why, None))?
            .rows;
        let resource = |name: &str| {
            Resource::new(format!("table:///{name}"), name)
                .with_description(format!("A {dialect} table's columns"))
        };
        Ok(ListResourcesResult::with_all_items(
            tables.iter().filter_map(|row| row["name"].as_str()).map(resource).collect(),
        ))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (table, (dialect, _, columns)) =
            (request.uri.trim_start_matches("table:").trim_start_matches('/'), self.dialect());
        match self
            .run(columns, &[table.into()], Limits::of_rows(10_000))
            .await
            .map_err(|why| ErrorData::internal_error(why, None))?
            .rows
        {
            columns if columns.is_empty() => {
                Err(ErrorData::invalid_params(format!("there is no table `{table}`"), None))
            }
            columns => {
                let text = json!({"table": table, "dialect": dialect, "columns": columns}).to_string();
                Ok(ReadResourceResult::new(vec![
                    ResourceContents::text(text, &request.uri).with_mime_type("application/json"),
                ])
                .into())
            }
        }
    }
}

impl Sql {
    pub(super) fn new(url: &str, max_rows: Option<usize>, timeout: Duration) -> Sql {
        let kind = match url.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Kind::Postgres,
            Some("mysql" | "mariadb") => Kind::MySql,
            _ => Kind::Sqlite,
        };
        let mut server = Sql { url: url.into(), kind, max_rows, timeout, tools: Sql::tool_router() };
        let max_rows = max_rows.unwrap_or(ROWS);
        let description = format!(
            "Runs one read-only {} query, with {} for placeholders, and returns at most {max_rows} rows. Each \
             table's columns are among this server's resources.",
            server.dialect().0,
            if matches!(kind, Kind::Postgres) { "$1, $2" } else { "?" },
        );
        super::describe(&mut server.tools, "query", description);
        server
    }

    /// Whether the database answers. An error follows "the server `x`".
    pub(super) async fn check(&self) -> Result<(), String> {
        self.run(self.dialect().1, &[], Limits::of_rows(1))
            .await
            .map(drop)
            .map_err(|why| format!("cannot use its database: {why}. Check its `url`"))
    }

    /// Its name, the query for its tables, and the query for one table's columns.
    fn dialect(&self) -> (&'static str, &'static str, &'static str) {
        match self.kind {
            Kind::Sqlite => ("SQLite", sqlite::TABLES, sqlite::COLUMNS),
            Kind::Postgres => ("PostgreSQL", postgres::TABLES, postgres::COLUMNS),
            Kind::MySql => ("MySQL", mysql::TABLES, mysql::COLUMNS),
        }
    }

    async fn run(&self, sql: &str, params: &[Value], limits: Limits) -> Result<Rows, String> {
        if sql.contains('\0') {
            return Err("the statement has a NUL character in it".into());
        }
        // These databases have no arrays. A list is bound as its JSON text, with which `IN (?)` would match nothing.
        let is_list_misused = !matches!(self.kind, Kind::Postgres)
            && params.iter().any(Value::is_array)
            && !sql.to_ascii_lowercase().contains("json");
        if is_list_misused {
            return Err(
                "a list cannot fill one placeholder. Write one `?` for each value, or read the list with a \
                        JSON function such as json_each(?) or JSON_CONTAINS(?, …)"
                    .into(),
            );
        }
        let job = Job { url: &self.url, sql, params, limits, timeout: self.timeout };
        let rows = match self.kind {
            Kind::Sqlite => sqlite::run(job),
            Kind::Postgres => postgres::run(job),
            Kind::MySql => mysql::run(job),
        };
        // The database stops the statement itself. This is for one that has stopped answering.
        match tokio::time::timeout(self.timeout + Duration::from_secs(2), rows).await {
            Ok(rows) => rows.map_err(|Error(why)| why),
            Err(_) => Err("the database did not answer within the server's `timeout`".into()),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Error {
        Error(match error {
            sqlx::Error::Database(error) => {
                error.message().replace("interrupted", "stopped at the statement time-out")
            }
            other => other.to_string(),
        })
    }
}

fn refuse<T>(why: &str) -> Result<T, Error> {
    Err(Error(why.into()))
}

impl Rows {
    /// Adds a row, or returns false at the limits. Columns of one name are told apart as `name`, `name_2` and so on.
    fn add<'a>(&mut self, cells: impl IntoIterator<Item = (&'a str, Value)>, limits: Limits) -> bool {
        self.truncated = self.rows.len() == limits.rows || self.bytes > limits.bytes;
        if self.truncated {
            return false;
        }
        let mut fields = Map::new();
        for (column, mut cell) in cells {
            let text = convoke_core::value::to_text(&cell);
            let head = prefix(&text, limits.cell_chars);
            self.bytes += column.len() + head.len() + 6;
            if head.len() < text.len() {
                cell = format!("{head}… [Cut here, of {} characters.]", text.chars().count()).into();
            }
            let mut names = (1..).map(|n| if n == 1 { column.into() } else { format!("{column}_{n}") });
            fields.insert(names.find(|name| !fields.contains_key(name)).unwrap_or_default(), cell);
        }
        self.rows.push(fields);
        true
    }
}

/// Reads no further than the limits.
async fn collect<R: Row>(
    mut stream: impl Stream<Item = sqlx::Result<R>> + Unpin,
    limits: Limits,
    cell: impl Fn(&R, usize) -> sqlx::Result<Value>,
) -> Result<Rows, Error> {
    let mut rows = Rows::default();
    while let Some(row) = stream.next().await.transpose()? {
        let cells = row.columns().iter().map(|column| Ok((column.name(), cell(&row, column.ordinal())?)));
        if !rows.add(cells.collect::<sqlx::Result<Vec<_>>>()?, limits) {
            break;
        }
    }
    Ok(rows)
}

/// A cell that came as text. A decimal stays text, so that it loses no digit.
fn typed(bytes: Option<&[u8]>, kind: &str) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let Ok(text) = std::str::from_utf8(bytes) else { return format!("[{} bytes]", bytes.len()).into() };
    let is_scalar = ["INT", "FLOAT", "DOUBLE", "REAL", "BOOL"].iter().any(|part| kind.contains(part));
    match kind {
        "BOOL" => (text == "t").into(),
        _ if kind.contains("JSON") => convoke_core::value::read(text).unwrap_or_else(|| text.into()),
        // An array is written in braces.
        _ if is_scalar && !text.starts_with('{') => {
            convoke_core::value::parse(text).unwrap_or_else(|_| text.into())
        }
        _ => text.into(),
    }
}
