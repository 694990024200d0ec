//! Workspaces as they are stored: a list of files, and the files' contents in chunks that are known by their hashes.
//!
//! Chunks are written first. The list then changes in the commit that records a call's result.

use super::history::{ThreadKey, in_thread};
use crate::db::{Db, SqlValue, required, text};
use crate::{Error, Result, Store};
use convoke_core::{RunId, Time};

const ROWS_PER_STATEMENT: usize = 100;

/// A file, folder or link in a workspace.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkspaceEntry {
    Folder,
    Link { target: String },
    File { mode: u32, size: u64, modified: Time, chunks: Vec<String> },
}

/// What one commit changes in a workspace.
#[derive(Debug, Default)]
pub struct WorkspaceChange {
    pub workspace: String,
    /// The new entry for each path, or `None` for a path that is gone. The root's path is empty.
    pub entries: std::collections::BTreeMap<Vec<u8>, Option<WorkspaceEntry>>,
    /// The chunks that no file has any more.
    pub unused_chunks: Vec<String>,
}

impl Store {
    /// It is empty only for a workspace that has never been saved.
    pub async fn workspace_entries(&self, workspace: &str) -> Result<Vec<(Vec<u8>, WorkspaceEntry)>> {
        let workspace = workspace.to_owned();
        let sql =
            "SELECT path, kind, mode, size, modified, content FROM workspace_entries WHERE workspace = $1";
        self.read(move |db| {
            db.map_rows(sql, [&workspace], |row| {
                let content = text(row, 5)?;
                let entry = match text(row, 1)? {
                    "folder" => WorkspaceEntry::Folder,
                    "link" => WorkspaceEntry::Link { target: content.into() },
                    _ => WorkspaceEntry::File {
                        mode: row.get(2)?,
                        size: row.get::<_, i64>(3)?.unsigned_abs(),
                        modified: Time(row.get(4)?),
                        chunks: content.split_whitespace().map(Into::into).collect(),
                    },
                };
                Ok((row.get(0)?, entry))
            })
        })
        .await
    }

    /// The hashes of all the workspace's chunks, including any that a crash left unused.
    pub async fn workspace_chunk_hashes(&self, workspace: &str) -> Result<Vec<String>> {
        let workspace = workspace.to_owned();
        self.read(move |db| db.values("SELECT hash FROM workspace_chunks WHERE workspace = $1", [&workspace]))
            .await
    }

    pub async fn workspace_chunk(&self, workspace: &str, hash: &str) -> Result<Vec<u8>> {
        let sql = "SELECT bytes FROM workspace_chunks WHERE workspace = $1 AND hash = $2";
        let chunk = self.value(sql, (workspace.to_owned(), hash.to_owned())).await?;
        chunk.ok_or_else(|| Error::Damaged(format!("a file of workspace {workspace} is missing")))
    }

    /// Whether a run that began after this one has the same workspace.
    pub async fn has_later_run_in_workspace(&self, run: &RunId) -> Result<bool> {
        let sql = "SELECT 1 FROM runs own JOIN runs other USING (workspace) WHERE own.id = $1 AND other.id > $1 LIMIT 1";
        Ok(self.value::<i64>(sql, [run.to_string()]).await?.is_some())
    }

    /// `chunks` holds each one's hash and bytes.
    pub async fn add_workspace_chunks(&self, workspace: &str, chunks: Vec<(String, Vec<u8>)>) -> Result<()> {
        let workspace = workspace.to_owned();
        self.write(move |db| {
            let rows = chunks
                .iter()
                .map(|(hash, bytes)| [as_text(&workspace), as_text(hash), SqlValue::Bytes(Some(bytes))]);
            execute_for_rows(db, "INSERT INTO workspace_chunks VALUES", rows, "ON CONFLICT DO NOTHING")
        })
        .await
    }
}

impl WorkspaceChange {
    pub(crate) fn apply(&self, db: &Db) -> Result<()> {
        let workspace = as_text(&self.workspace);
        let mut written = Vec::new();
        for (path, entry) in &self.entries {
            match entry {
                None => db.execute(
                    "DELETE FROM workspace_entries WHERE workspace = $1 AND path = $2",
                    (&self.workspace, path),
                )?,
                Some(WorkspaceEntry::Folder) => written.push((path, "folder", [0; 3], String::new())),
                Some(WorkspaceEntry::Link { target }) => written.push((path, "link", [0; 3], target.clone())),
                Some(WorkspaceEntry::File { mode, size, modified, chunks }) => {
                    written.push((
                        path,
                        "file",
                        [i64::from(*mode), *size as i64, modified.0],
                        chunks.join(" "),
                    ));
                }
            }
        }
        let rows = written.iter().map(|(path, kind, numbers, content)| {
            let [mode, size, modified] = numbers.map(|number| SqlValue::Integer(Some(number)));
            [workspace, SqlValue::Bytes(Some(path)), as_text(kind), mode, size, modified, as_text(content)]
        });
        let replace =
            "ON CONFLICT (workspace, path) DO UPDATE SET kind = excluded.kind, mode = excluded.mode,
            size = excluded.size, modified = excluded.modified, content = excluded.content";
        execute_for_rows(db, "INSERT INTO workspace_entries VALUES", rows, replace)?;
        for hash in &self.unused_chunks {
            db.execute(
                "DELETE FROM workspace_chunks WHERE workspace = $1 AND hash = $2
                AND NOT EXISTS (SELECT 1 FROM workspace_entries WHERE workspace = $3)",
                (&self.workspace, hash, mark_of(&self.workspace)),
            )?;
        }
        Ok(())
    }
}

/// The name under which an earlier list of the workspace's files is kept. No chunk is removed while there is one.
fn mark_of(workspace: &str) -> String {
    format!("{workspace} marked")
}

/// Keeps the list of the run's workspace as it is now.
pub(super) fn mark(db: &Db, run: &RunId) -> Result<()> {
    let workspace = unmark(db, run)?;
    let sql = "INSERT INTO workspace_entries SELECT $2, path, kind, mode, size, modified, content
        FROM workspace_entries WHERE workspace = $1";
    db.execute(sql, (&workspace, mark_of(&workspace)))
}

/// Forgets the kept list, and returns the id of the run's workspace.
pub(super) fn unmark(db: &Db, run: &RunId) -> Result<String> {
    let workspace = workspace_of(db, run)?;
    db.execute("DELETE FROM workspace_entries WHERE workspace = $1", [mark_of(&workspace)])?;
    Ok(workspace)
}

/// Makes the kept list the workspace's own again.
pub(super) fn restore(db: &Db, run: &RunId) -> Result<()> {
    let workspace = workspace_of(db, run)?;
    db.execute("DELETE FROM workspace_entries WHERE workspace = $1", [&workspace])?;
    db.execute(
        "UPDATE workspace_entries SET workspace = $1 WHERE workspace = $2",
        (&workspace, mark_of(&workspace)),
    )
}

fn workspace_of(db: &Db, run: &RunId) -> Result<String> {
    required(db.value("SELECT workspace FROM runs WHERE id = $1", [run.as_str()])?)
}

fn as_text(text: &str) -> SqlValue<'_> {
    SqlValue::Text(Some(text))
}

/// Inserts many rows in few statements, since installing a package can add tens of thousands of files.
fn execute_for_rows<'v, const WIDTH: usize>(
    db: &Db,
    before: &str,
    rows: impl Iterator<Item = [SqlValue<'v>; WIDTH]>,
    after: &str,
) -> Result<()> {
    for batch in rows.collect::<Vec<_>>().chunks(ROWS_PER_STATEMENT) {
        let placeholders = |row: usize| {
            (1..=WIDTH).map(|column| format!("${}", row * WIDTH + column)).collect::<Vec<_>>().join(", ")
        };
        let values: Vec<_> = (0..batch.len()).map(placeholders).collect();
        db.execute(&format!("{before} ({}) {after}", values.join("), (")), batch.concat())?;
    }
    Ok(())
}

/// The workspace for the thread's new run. Files may tell of every run that their author could see, so a token that
/// sees only some agents' runs has a workspace of its own.
pub(crate) fn for_new_run(
    db: &Db,
    cluster: &str,
    thread: &ThreadKey,
    run: &RunId,
    branched_from: Option<&str>,
) -> Result<String> {
    let latest = concat!(
        "SELECT workspace FROM runs WHERE ",
        in_thread!(),
        " AND visible = $5 AND workspace IS NOT NULL ORDER BY turn DESC LIMIT 1"
    );
    // The lock keeps `prune` from removing that run, and the workspace with it, before this one is stored.
    let sql = format!("{latest}{}", db.by_dialect("", " FOR KEY SHARE"));
    for name in std::iter::once(thread.name.as_str()).chain(branched_from) {
        let params = (cluster, &thread.caller, thread.user_name(), name, thread.visible_json());
        if let Some(workspace) = db.value(&sql, params)? {
            return Ok(workspace);
        }
    }
    Ok(run.to_string())
}

/// Removes the workspace, unless some run still names it.
pub(crate) fn remove_if_unused(db: &Db, workspace: &str) -> Result<()> {
    if required(db.value("SELECT EXISTS (SELECT 1 FROM runs WHERE workspace = $1)", [workspace])?)? {
        return Ok(());
    }
    db.execute("DELETE FROM workspace_entries WHERE workspace = $1", [workspace])?;
    db.execute("DELETE FROM workspace_chunks WHERE workspace = $1", [workspace])
}
