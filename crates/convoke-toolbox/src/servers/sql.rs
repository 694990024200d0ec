//! The `sql` server: read-only queries on SQLite, PostgreSQL and MySQL. Each backend makes the database itself refuse
//! writes. Each query gets its own connection, so that it cannot leave a setting behind for the next one.

mod mysql;
mod postgres;
mod sqlite;
mod workspace;

use crate::environment::RunEnvironment;
use crate::error::{StartError, ToolError};
use crate::meta::read_bounds;
use convoke_core::data::text::prefix;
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
use std::sync::Arc;
use std::time::Duration;
use workspace::{AttachedDatabase, WorkspaceTables};

const DEFAULT_MAX_ROWS: usize = 100;
const MAX_CELL_CHARS: usize = 100_000;
const MAX_RESULT_BYTES: usize = 4 << 20;
/// A workflow step cannot notice that a result was cut, so it gets whole results up to this size and fails beyond it.
const MAX_STEP_RESULT_BYTES: usize = 10 << 20;
/// The limit on listed tables, and on one table's columns.
const MAX_SCHEMA_ROWS: usize = 10_000;
const NO_ROWS_MESSAGE: &str = "only a statement that returns rows can be run";

#[derive(Clone)]
pub(super) struct SqlServer {
    url: String,
    backend: Backend,
    /// Set if it queries the workspace's files. `url` is then the database that they are loaded into.
    workspace: Option<Arc<WorkspaceTables>>,
    /// The `max_rows` setting. Its default differs between models and workflow steps.
    max_rows: Option<usize>,
    timeout: Duration,
    tools: ToolRouter<SqlServer>,
}

#[derive(Clone, Copy)]
enum Backend {
    Sqlite,
    Postgres,
    MySql,
}

/// How a database is described to a model, and how its schema is read.
struct Dialect {
    name: &'static str,
    placeholders: &'static str,
    tables_query: &'static str,
    /// Takes the table's name as its one parameter.
    columns_query: &'static str,
}

impl Backend {
    fn dialect(self) -> &'static Dialect {
        match self {
            Backend::Sqlite => &sqlite::DIALECT,
            Backend::Postgres => &postgres::DIALECT,
            Backend::MySql => &mysql::DIALECT,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct QueryArgs {
    /// One statement
    sql: String,
    /// Values for its placeholders
    #[serde(default)]
    params: Vec<Value>,
}

/// Everything that a backend needs to run one query.
struct QueryRequest<'a> {
    url: &'a str,
    /// For SQLite, more files to query.
    attached: &'a [AttachedDatabase],
    sql: &'a str,
    params: &'a [Value],
    limits: Limits,
    timeout: Duration,
}

/// How much of a result is read.
#[derive(Clone, Copy)]
struct Limits {
    rows: usize,
    bytes: usize,
    cell_chars: usize,
}

impl Limits {
    fn with_rows(rows: usize) -> Limits {
        Limits { rows, bytes: MAX_RESULT_BYTES, cell_chars: MAX_CELL_CHARS }
    }
}

/// Why a query was refused or failed. It is usually the message of the database or its driver.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct QueryError(String);

/// A query's result, as it is sent to the caller.
#[derive(Default, Serialize)]
struct Rows {
    rows: Vec<Map<String, Value>>,
    /// Whether rows were left out because of the limits.
    truncated: bool,
    /// How the files behind the query's tables were read, where that could change its meaning.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// The approximate size of `rows` as JSON.
    #[serde(skip)]
    bytes: usize,
}

// The tool's description depends on the settings, so `SqlServer::new` sets it.
#[tool_router]
impl SqlServer {
    #[tool(annotations(read_only_hint = true))]
    async fn query(
        &self,
        Parameters(QueryArgs { sql, params }): Parameters<QueryArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let is_step = read_bounds(&context)?.is_step;
        let limits = if is_step {
            Limits {
                rows: self.max_rows.unwrap_or(usize::MAX),
                bytes: MAX_STEP_RESULT_BYTES,
                cell_chars: usize::MAX,
            }
        } else {
            Limits::with_rows(self.max_rows.unwrap_or(DEFAULT_MAX_ROWS))
        };
        let result = match &self.workspace {
            Some(workspace) => {
                let loaded = workspace.load().await?;
                match self.run_query(&sql, &params, limits, &loaded.attached()).await {
                    Ok(rows) => Rows { notes: loaded.notes_for(&sql), ..rows },
                    Err(error) => return Err(ToolError::new(format!("{error}. {}", loaded.summary()))),
                }
            }
            None => self.run_query(&sql, &params, limits, &[]).await.map_err(ToolError::new)?,
        };
        if !is_step || !result.truncated {
            return Ok(json!(result).to_string());
        }
        if result.rows.len() == limits.rows {
            return Err(ToolError::new(format!(
                "the query has more than {} rows, and a step takes all or none. Raise `max_rows`, or add a LIMIT",
                limits.rows
            )));
        }
        Err(ToolError::new(
            "the query's rows are larger than 10 MiB, and a step takes all or none. Select fewer",
        ))
    }
}

#[tool_router(router = workspace_tools)]
impl SqlServer {
    /// Lists the tables and their columns.
    #[tool(annotations(read_only_hint = true))]
    async fn tables(&self) -> Result<String, ToolError> {
        let workspace =
            self.workspace.as_ref().ok_or_else(|| ToolError::new("this server has no workspace"))?;
        Ok(workspace.load().await?.describe().to_string())
    }
}

// Each table of a database at a `url` is an MCP resource, whose content lists its columns.
#[tool_handler(router = self.tools)]
impl ServerHandler for SqlServer {
    fn get_info(&self) -> ServerConfig {
        if self.workspace.is_some() {
            return super::tool_server_info("sql");
        }
        super::server_info("sql", ServerCapabilities::builder().enable_tools().enable_resources().build())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let dialect = self.backend.dialect();
        let tables = self.query_schema(dialect.tables_query, &[]).await?.rows;
        let resource = |name: &str| {
            Resource::new(format!("table:///{name}"), name)
                .with_description(format!("A {} table's columns", dialect.name))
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
        let table = request.uri.trim_start_matches("table:").trim_start_matches('/');
        let dialect = self.backend.dialect();
        let columns = self.query_schema(dialect.columns_query, &[table.into()]).await?.rows;
        if columns.is_empty() {
            return Err(ErrorData::invalid_params(format!("there is no table `{table}`"), None));
        }
        let text = json!({"table": table, "dialect": dialect.name, "columns": columns}).to_string();
        let contents = ResourceContents::text(text, &request.uri).with_mime_type("application/json");
        Ok(ReadResourceResult::new(vec![contents]).into())
    }
}

impl SqlServer {
    /// A `url` with no known scheme is the path of a SQLite file.
    pub(super) fn new(url: &str, max_rows: Option<usize>, timeout: Duration) -> SqlServer {
        let backend = match url.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Backend::Postgres,
            Some("mysql" | "mariadb") => Backend::MySql,
            _ => Backend::Sqlite,
        };
        let dialect = backend.dialect();
        let row_limit = max_rows.unwrap_or(DEFAULT_MAX_ROWS);
        let description = format!(
            "Runs one read-only {} query, with {} for placeholders, and returns at most {row_limit} rows. Each \
             table's columns are among this server's resources.",
            dialect.name, dialect.placeholders,
        );
        let mut tools = SqlServer::tool_router();
        super::set_description(&mut tools, "query", description);
        SqlServer { url: url.into(), backend, workspace: None, max_rows, timeout, tools }
    }

    pub(super) fn for_workspace(
        environment: &RunEnvironment,
        max_rows: Option<usize>,
        timeout: Duration,
    ) -> Result<SqlServer, StartError> {
        let workspace = WorkspaceTables::new(environment)?;
        let description = format!(
            "Runs one read-only SQLite query, with ? for placeholders, and returns at most {} rows. The workspace's CSV \
             and SQLite files are its tables: sales.csv is `sales`.",
            max_rows.unwrap_or(DEFAULT_MAX_ROWS)
        );
        let mut tools = SqlServer::tool_router() + SqlServer::workspace_tools();
        super::set_description(&mut tools, "query", description);
        let url = workspace.database().display().to_string();
        Ok(SqlServer {
            url,
            backend: Backend::Sqlite,
            workspace: Some(Arc::new(workspace)),
            max_rows,
            timeout,
            tools,
        })
    }

    /// Checks that the database answers a query.
    pub(super) async fn check_connection(&self) -> Result<(), StartError> {
        self.run_query(self.backend.dialect().tables_query, &[], Limits::with_rows(1), &[])
            .await
            .map_err(|error| StartError::new(format!("cannot use its database: {error}. Check its `url`")))?;
        Ok(())
    }

    async fn query_schema(&self, sql: &str, params: &[Value]) -> Result<Rows, ErrorData> {
        self.run_query(sql, params, Limits::with_rows(MAX_SCHEMA_ROWS), &[])
            .await
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn run_query(
        &self,
        sql: &str,
        params: &[Value],
        limits: Limits,
        attached: &[AttachedDatabase],
    ) -> Result<Rows, QueryError> {
        if sql.contains('\0') {
            return Err(QueryError("the statement has a NUL character in it".into()));
        }
        // SQLite and MySQL have no arrays. A list is bound as its JSON text, so `IN (?)` would silently match nothing.
        let is_list_misused = !matches!(self.backend, Backend::Postgres)
            && params.iter().any(Value::is_array)
            && !sql.to_ascii_lowercase().contains("json");
        if is_list_misused {
            return Err(QueryError(
                "a list cannot fill one placeholder. Write one `?` for each value, or read the list with a \
                 JSON function such as json_each(?) or JSON_CONTAINS(?, …)"
                    .into(),
            ));
        }
        let request = QueryRequest { url: &self.url, attached, sql, params, limits, timeout: self.timeout };
        let rows = match self.backend {
            Backend::Sqlite => sqlite::run(request),
            Backend::Postgres => postgres::run(request),
            Backend::MySql => mysql::run(request),
        };
        // The database enforces the time-out itself. This longer one is for a database that has stopped answering.
        match tokio::time::timeout(self.timeout + Duration::from_secs(2), rows).await {
            Ok(result) => result,
            Err(_) => Err(QueryError("the database did not answer within the server's `timeout`".into())),
        }
    }
}

impl Rows {
    /// Adds a row, or returns false if a limit has been reached. Repeated column names become `name_2` and so on.
    fn try_add<'a>(&mut self, cells: impl IntoIterator<Item = (&'a str, Value)>, limits: Limits) -> bool {
        self.truncated = self.rows.len() == limits.rows || self.bytes > limits.bytes;
        if self.truncated {
            return false;
        }
        let mut fields = Map::new();
        for (column, mut cell) in cells {
            let text = convoke_core::data::value::to_text(&cell);
            let head = prefix(&text, limits.cell_chars);
            // The 6 is for JSON's four quotes, colon and comma.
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

/// Converts a cell that the database sent as text, going by the upper-case name of its SQL type. A decimal stays text,
/// so that it loses no digit.
fn text_cell_to_json(bytes: Option<&[u8]>, sql_type: &str) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let Ok(text) = std::str::from_utf8(bytes) else { return format!("[{} bytes]", bytes.len()).into() };
    if sql_type == "BOOL" {
        return (text == "t").into();
    }
    if sql_type.contains("JSON") {
        return convoke_core::data::value::parse_lossless(text).unwrap_or_else(|| text.into());
    }
    let is_scalar = ["INT", "FLOAT", "DOUBLE", "REAL", "BOOL"].iter().any(|part| sql_type.contains(part));
    // PostgreSQL writes an array in braces, and it stays text.
    if is_scalar && !text.starts_with('{') {
        return convoke_core::data::value::parse(text).unwrap_or_else(|_| text.into());
    }
    text.into()
}
