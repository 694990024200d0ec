//! Naming a run's artifacts, which are the files that its tasks produce. When several tasks use one name, all
//! their files are stored, under distinct names.

use crate::Result;
use crate::journal::append::Appender;
use convoke_core::data::text::is_inner_path;
use convoke_core::{Artifact, FileRef, TaskId, digest};
use serde_json::Value;

/// Records an artifact. The latest task to use a name gets it, and the earlier task's artifact is renamed. The
/// items of a `for_each` end in any order, so none of them gets a name that they share.
pub(crate) fn add(journal: &Appender, task: &TaskId, artifact: &Artifact) -> Result<()> {
    let db = journal.db;
    let run = journal.run.as_str();
    let given = artifact.name.as_str();
    let is_in_item = task.is_in_item();
    let task = without_reruns(task);
    let sql = "DELETE FROM artifacts WHERE run = $1 AND given_name = $2 AND task IN ($3, '')";
    db.execute(sql, (run, given, task.as_str()))?;
    let sql = "SELECT task FROM artifacts WHERE run = $1 AND name = $2";
    if let Some(earlier) = db.value::<String>(sql, (run, given))? {
        let name = free_name(journal, given, &earlier)?;
        db.execute("UPDATE artifacts SET name = $3 WHERE run = $1 AND name = $2", (run, given, name))?;
    }
    let sql = "SELECT 1 FROM artifacts WHERE run = $1 AND given_name = $2 LIMIT 1";
    let name = if is_in_item && db.value::<i64>(sql, (run, given))?.is_some() {
        free_name(journal, given, task.as_str())?
    } else {
        given.to_owned()
    };
    let row = (run, name, &artifact.file, artifact.size as i64, task.as_str(), given);
    db.execute("INSERT INTO artifacts VALUES ($1, $2, $3, $4, $5, $6)", row)
}

/// Tasks share their workspace, so several may deliver the same file. It is then recorded once.
pub(crate) fn add_delivered(journal: &Appender, task: &TaskId, artifact: &Artifact) -> Result<()> {
    let sql = "SELECT 1 FROM artifacts WHERE run = $1 AND name = $2 AND hash = $3";
    let same = journal.db.value::<i64>(sql, (journal.run.as_str(), &artifact.name, &artifact.file))?;
    if same.is_some() { Ok(()) } else { add(journal, task, artifact) }
}

/// The files in a run's answer are artifacts too, under the names that are still free.
pub(crate) fn add_files_in(journal: &Appender, output: &Value) -> Result<()> {
    for FileRef { file, name, .. } in
        FileRef::within(output).into_iter().filter(|file| is_inner_path(&file.name))
    {
        let sql = "INSERT INTO artifacts SELECT run, iif(EXISTS (SELECT 1 FROM artifacts
            WHERE run = $1 AND name = $2 AND hash != $3), substr($3, 1, 8) || '-' || $2, $2),
            hash, length(bytes), 'main', '' FROM blobs WHERE run = $1 AND hash = $3 ON CONFLICT DO NOTHING";
        journal.db.execute(sql, (journal.run.as_str(), name, file))?;
    }
    Ok(())
}

/// Removes the rerun suffix from ids such as `each[2]~2`, so that a rerun item replaces its earlier artifacts.
fn without_reruns(task: &TaskId) -> String {
    let parts = task.as_str().split('/').map(|part| part.find("]~").map_or(part, |end| &part[..=end]));
    parts.collect::<Vec<_>>().join("/")
}

/// Returns an unused name for the artifact that `task` called `given`.
fn free_name(journal: &Appender, given: &str, task: &str) -> Result<String> {
    let name = with_task(given, task);
    let sql = "SELECT 1 FROM artifacts WHERE run = $1 AND name = $2";
    let is_taken = journal.db.value::<i64>(sql, (journal.run.as_str(), &name))?.is_some();
    if is_inner_path(&name) && !is_taken {
        return Ok(name);
    }
    let folder = digest(format!("{task} {} {given}", journal.seq).as_bytes());
    Ok(format!("{}/{given}", &folder[..8]))
}

/// `report.md` from `main/each[2]` is `report.each-2.md`.
fn with_task(name: &str, task: &str) -> String {
    let label = task.strip_prefix("main/").unwrap_or(task).replace(['/', '[', '~'], "-").replace(']', "");
    match name.rsplit_once('.').filter(|(_, extension)| !extension.contains('/')) {
        Some((stem, extension)) => format!("{stem}.{label}.{extension}"),
        None => format!("{name}.{label}"),
    }
}
