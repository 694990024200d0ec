//! The workspace's CSV, Excel and SQLite files as tables.
//!
//! CSV files and sheets are loaded into one database, and SQLite files are copied and attached to it. So SQLite never opens a path
//! that a command could have turned into a link. A file is read again only when it has changed.

mod aggregates;
mod column;
mod csv_file;
mod data_rows;
mod dates;
mod full_width;
mod header;
mod numbers;
mod pivot;
mod spreadsheet;
mod two_rows;

use crate::environment::RunEnvironment;
use crate::error::{StartError, ToolError};
use cap_std::fs::{Dir, Metadata};
use convoke_core::data::text::{clip, listed};
use rusqlite::Connection;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::TempDir;
use tokio::sync::{Mutex, OwnedMutexGuard};

const DATABASE_FILE: &str = "tables.sqlite";
/// SQLite's own limit.
const MAX_ATTACHED: usize = 10;
const MAX_SUMMARY_CHARS: usize = 4_000;

/// A copy of one of the workspace's SQLite files, and the name that a query knows it by.
#[derive(Clone)]
pub(super) struct AttachedDatabase {
    pub(super) name: String,
    pub(super) copy: PathBuf,
}

pub(super) struct WorkspaceTables {
    database: PathBuf,
    /// It stays locked during a query, so that no table is replaced under it.
    loaded: Arc<Mutex<LoadedFiles>>,
}

/// The files as they were last read.
pub(super) struct LoadedFiles {
    workspace: Dir,
    folder: TempDir,
    files: BTreeMap<PathBuf, LoadedFile>,
}

struct LoadedFile {
    source: SourceFile,
    tables: Result<Vec<Table>, LoadError>,
}

/// A file that may hold tables.
#[derive(Clone, PartialEq)]
struct SourceFile {
    kind: SourceKind,
    /// The name of its table, or of its database.
    name: String,
    /// It changes when the file or its write-ahead log does.
    version: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum SourceKind {
    Csv,
    Sqlite,
    Spreadsheet,
}

#[derive(Serialize)]
struct Table {
    table: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<usize>,
    columns: Vec<Column>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
}

/// Why a file is not among the tables.
#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Document(#[from] convoke_documents::ReadError),
    #[error("{0}")]
    Content(String),
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl WorkspaceTables {
    pub(super) fn new(environment: &RunEnvironment) -> Result<WorkspaceTables, StartError> {
        let cannot_open = |error: io::Error| StartError::new(format!("cannot open the workspace: {error}"));
        let root = &environment.workspace()?.root;
        let workspace = Dir::open_ambient_dir(root, cap_std::ambient_authority()).map_err(cannot_open)?;
        let folder = environment.temporary_folder().map_err(cannot_open)?;
        let database = folder.path().join(DATABASE_FILE);
        let loaded = LoadedFiles { workspace, folder, files: BTreeMap::new() };
        Ok(WorkspaceTables { database, loaded: Arc::new(Mutex::new(loaded)) })
    }

    pub(super) fn database(&self) -> &Path {
        &self.database
    }

    /// Brings the tables up to date with the files.
    pub(super) async fn load(&self) -> Result<OwnedMutexGuard<LoadedFiles>, ToolError> {
        let mut loaded = self.loaded.clone().lock_owned().await;
        let refreshed = tokio::task::spawn_blocking(move || loaded.refresh().map(|()| loaded));
        refreshed
            .await
            .map_err(ToolError::new)?
            .map_err(|error| ToolError::new(format!("cannot load the tables: {error}")))
    }
}

impl LoadedFiles {
    fn refresh(&mut self) -> Result<(), LoadError> {
        let mut connection = Connection::open(self.folder.path().join(DATABASE_FILE))?;
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")?;
        let found = find_files(&self.workspace)?;
        let views: Vec<String> =
            query(&connection, "SELECT name FROM sqlite_schema WHERE type = 'view'", |row| row.get(0))?;
        for view in views {
            connection.execute_batch(&format!("DROP VIEW {}", quoted(&view)))?;
        }
        for (_, old) in self.files.extract_if(.., |path, old| found.get(path) != Some(&old.source)) {
            if old.source.kind != SourceKind::Sqlite {
                for table in old.tables.iter().flatten() {
                    connection.execute_batch(&format!("DROP TABLE IF EXISTS {}", quoted(&table.table)))?;
                }
            }
        }
        for (path, source) in found {
            if self.files.contains_key(&path) {
                continue;
            }
            let tables = match source.kind {
                SourceKind::Csv => {
                    let bytes = self.workspace.read(&path).map_err(LoadError::from);
                    bytes
                        .and_then(|bytes| csv_file::load(&mut connection, &source.name, &bytes))
                        .map(|table| vec![table])
                }
                SourceKind::Sqlite => self.copy_database(&path, &source.name),
                SourceKind::Spreadsheet => {
                    let bytes = self.workspace.read(&path).map_err(LoadError::from);
                    bytes.and_then(|bytes| spreadsheet::load(&mut connection, &source.name, &bytes))
                }
            };
            self.files.insert(path, LoadedFile { source, tables });
        }
        // SQLite would take the first of several tables of one name. A view of that name fails with the reason instead.
        for name in self.ambiguous_names() {
            let reason = quoted(&format!("{name} is in several files, so write FILE.{name}"));
            connection.execute_batch(&format!(
                "CREATE VIEW IF NOT EXISTS {} AS SELECT * FROM {reason}",
                quoted(&name)
            ))?;
        }
        Ok(())
    }

    fn copy_path(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{}.db", &convoke_core::digest(name.as_bytes())[..16]))
    }

    fn copy_database(&self, path: &Path, name: &str) -> Result<Vec<Table>, LoadError> {
        if self.attached().len() == MAX_ATTACHED {
            return Err(LoadError::Content(format!("only {MAX_ATTACHED} SQLite files can be queried")));
        }
        let copy = self.copy_path(name);
        // The log of a transaction is copied too. Opening the copy then completes or undoes that transaction.
        for suffix in ["", "-wal", "-journal"] {
            let mut target = std::fs::File::create(with_suffix(&copy, suffix))?;
            if self.workspace.is_file(with_suffix(path, suffix)) {
                io::copy(&mut self.workspace.open(with_suffix(path, suffix))?, &mut target)?;
            }
        }
        let connection = Connection::open(&copy)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA journal_mode = DELETE")?;
        let names = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite%' ORDER BY 1";
        let describe = |table: String| {
            let sql = format!("PRAGMA table_info({})", quoted(&table));
            let (columns, notes) =
                match query(&connection, &sql, |row| Ok(Column { name: row.get(1)?, sql_type: row.get(2)? }))
                {
                    Ok(columns) => (columns, Vec::new()),
                    Err(error) => (Vec::new(), vec![format!("It cannot be read: {error}")]),
                };
            Table { table, rows: None, columns, notes }
        };
        Ok(query(&connection, names, |row| row.get(0))?.into_iter().map(describe).collect())
    }

    fn tables(&self) -> impl Iterator<Item = (&Path, &SourceFile, &Table)> {
        self.files.iter().flat_map(|(path, file)| {
            file.tables.iter().flatten().map(move |table| (&**path, &file.source, table))
        })
    }

    /// The names, in lower case, that tables in several files have.
    fn ambiguous_names(&self) -> Vec<String> {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for (.., table) in self.tables() {
            *counts.entry(table.table.to_ascii_lowercase()).or_default() += 1;
        }
        counts.into_iter().filter(|(_, count)| *count > 1).map(|(name, _)| name).collect()
    }

    /// Each table, with its file and the name by which a query reaches it.
    fn named_tables(&self) -> impl Iterator<Item = (&Path, String, &Table)> {
        let ambiguous = self.ambiguous_names();
        self.tables().map(move |(path, source, table)| {
            let is_qualified =
                source.kind == SourceKind::Sqlite && ambiguous.contains(&table.table.to_ascii_lowercase());
            (
                path,
                if is_qualified { format!("{}.{}", source.name, table.table) } else { table.table.clone() },
                table,
            )
        })
    }

    fn not_loaded(&self) -> impl Iterator<Item = (&Path, &LoadError)> {
        self.files.iter().filter_map(|(path, file)| Some((&**path, file.tables.as_ref().err()?)))
    }

    pub(super) fn attached(&self) -> Vec<AttachedDatabase> {
        let databases =
            self.files.values().filter(|file| file.source.kind == SourceKind::Sqlite && file.tables.is_ok());
        databases
            .map(|file| AttachedDatabase {
                name: file.source.name.clone(),
                copy: self.copy_path(&file.source.name),
            })
            .collect()
    }

    /// The result of the `tables` tool.
    pub(super) fn describe(&self) -> Value {
        let describe = |(path, name, table): (&Path, String, &Table)| {
            let mut entry = json!(table);
            entry["table"] = name.into();
            entry["file"] = path.to_string_lossy().into();
            entry
        };
        let mut result = json!({"tables": self.named_tables().map(describe).collect::<Value>()});
        let not_loaded: Vec<_> = self
            .not_loaded()
            .map(|(path, why)| json!({"file": path.to_string_lossy(), "why": why.to_string()}))
            .collect();
        if !not_loaded.is_empty() {
            result["not_loaded"] = not_loaded.into();
        }
        result
    }

    /// What follows a query's error, so that the next one can be right.
    pub(super) fn summary(&self) -> String {
        let failures: String =
            self.not_loaded().map(|(path, why)| format!("{} is no table: {why}. ", path.display())).collect();
        let tables = self.named_tables().map(|(_, name, table)| {
            let columns: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
            format!("{name}({})", columns.join(", "))
        });
        clip(&format!("{failures}The tables: {}", listed(tables)), MAX_SUMMARY_CHARS).into()
    }

    /// The notes on the tables that the query names.
    pub(super) fn notes_for(&self, sql: &str) -> Vec<String> {
        let sql = sql.to_lowercase();
        let words: Vec<_> = sql.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let mut notes = Vec::new();
        if ["sqlite_master", "sqlite_schema"].iter().any(|name| words.contains(name))
            && !self.attached().is_empty()
        {
            notes.push(
                "Each SQLite file has a schema of its own. The tool `tables` lists all the tables.".into(),
            );
        }
        for (path, name, table) in self.named_tables() {
            if words.contains(&table.table.to_lowercase().as_str()) {
                notes.extend(table.notes.iter().map(|note| format!("{}: {note}", path.display())));
                if name != table.table && !sql.contains(&name.to_lowercase()) {
                    notes
                        .push(format!("{} has a table of the same name, which is `{name}`.", path.display()));
                }
            }
        }
        notes
    }
}

fn query<T>(
    connection: &Connection,
    sql: &str,
    read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    connection.prepare(sql)?.query_map([], read)?.collect()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Finds the files that may hold tables, outside hidden folders and installed packages. The nearest to the root come
/// first, and get the plainest names.
fn find_files(workspace: &Dir) -> io::Result<BTreeMap<PathBuf, SourceFile>> {
    let mut found = BTreeMap::<PathBuf, SourceFile>::new();
    let mut folders = std::collections::VecDeque::from([PathBuf::new()]);
    while let Some(folder) = folders.pop_front() {
        let mut entries: Vec<_> =
            workspace.read_dir(Path::new(".").join(&folder))?.collect::<io::Result<_>>()?;
        entries.sort_by_key(|entry| entry.file_name());
        for entry in entries {
            let name = entry.file_name();
            let path = folder.join(&name);
            if name.as_encoded_bytes().starts_with(b".") || name == "node_modules" || name == "site-packages"
            {
                continue;
            }
            if entry.file_type()?.is_dir() {
                folders.push_back(path);
            } else if let Some(kind) = kind_of(workspace, &path) {
                let files = ["", "-wal"].map(|suffix| workspace.metadata(with_suffix(&path, suffix)));
                let version = files.iter().flatten().flat_map(version_of).collect();
                let is_free = |name: &String| {
                    let is_taken = |other: &SourceFile| {
                        (other.kind == SourceKind::Sqlite) == (kind == SourceKind::Sqlite)
                            && other.name.eq_ignore_ascii_case(name)
                    };
                    let is_reserved =
                        kind == SourceKind::Sqlite && ["main", "temp"].contains(&&*name.to_ascii_lowercase());
                    !is_reserved && !found.values().any(is_taken)
                };
                let stem = as_name(Path::new(path.file_stem().unwrap_or_default()));
                let whole = as_name(&path.with_extension(""));
                let numbered = (2..).map(|number| format!("{whole}_{number}"));
                let name =
                    [stem, whole.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
                found.insert(path, SourceFile { kind, name, version });
            }
        }
    }
    Ok(found)
}

fn kind_of(workspace: &Dir, path: &Path) -> Option<SourceKind> {
    let kind = match path.extension()?.to_ascii_lowercase().to_str()? {
        "csv" | "tsv" => SourceKind::Csv,
        "db" | "db3" | "sqlite" | "sqlite3" => SourceKind::Sqlite,
        "xlsx" | "xlsm" | "xls" | "ods" => SourceKind::Spreadsheet,
        _ => return None,
    };
    workspace.is_file(path).then_some(kind)
}

/// `Sales 2026` becomes `Sales_2026`.
fn as_name(path: &Path) -> String {
    let text = path.to_string_lossy();
    let words: Vec<_> =
        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "data".into() } else { words.join("_") }
}

#[cfg(unix)]
fn version_of(metadata: &Metadata) -> [i64; 4] {
    use cap_std::fs::MetadataExt;
    [metadata.len() as i64, metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()]
}

#[cfg(not(unix))]
fn version_of(metadata: &Metadata) -> [i64; 2] {
    let age =
        metadata.modified().ok().and_then(|time| time.into_std().duration_since(std::time::UNIX_EPOCH).ok());
    [metadata.len() as i64, age.unwrap_or_default().as_nanos() as i64]
}
