//! Moving a store from SQLite to PostgreSQL, in one transaction.

use crate::address::Address;
use crate::db::format::{check_not_truncated, migrate_to_latest};
use crate::db::{Db, SqlValue, required};
use crate::journal::report_tables;
use crate::service::logins::save_login;
use crate::service::seal::SealingKey;
use crate::{Error, JOURNAL_FILE, Result, Store, blocking};
use rusqlite::types::Value;
use std::path::Path;

/// A store whose folder holds this file refuses to open. Otherwise its waiting runs could run in both copies.
const MOVED_MARKER: &str = "moved";
const TABLES: [&str; 30] = [
    "definitions",
    "runs",
    "events",
    "tasks",
    "inbox",
    "blobs",
    "artifacts",
    "locks",
    "signals",
    "listeners",
    "cache",
    "memories",
    "memory_terms",
    "triggers",
    "tokens",
    "webhooks",
    "heard",
    "sessions",
    "clusters",
    "past_turns",
    "thread_summaries",
    "message_keys",
    "workspace_entries",
    "workspace_chunks",
    "skill_packages",
    "run_texts",
    "model_usage",
    "notice_addresses",
    "notices",
    "channel_records",
];
/// The limits on what one `INSERT` carries.
const MAX_ROWS: usize = 500;
const MAX_BYTES: usize = 4 << 20;

pub(crate) fn check_not_moved(folder: &Path) -> Result<()> {
    let Ok(to) = std::fs::read_to_string(folder.join(MOVED_MARKER)) else { return Ok(()) };
    Err(Error::Refused(format!(
        "this store has moved to {}. Name that with `--store` or CONVOKE_STORE. To use the old copy, \
         delete {}",
        to.trim(),
        folder.join(MOVED_MARKER).display()
    )))
}

/// Copies the store, and returns how many rows each table had. The SQLite file stays in place, marked as moved.
pub async fn transfer(from: Address, to: Address) -> Result<Vec<(&'static str, i64)>> {
    blocking(move || {
        let folder = &from.folder;
        if from.url.is_some() || !Store::exists(folder) {
            let shown = from.redacted()?;
            return Err(Error::Refused(format!(
                "there is no SQLite store in {shown}. Name the one to move with `--store`, as in `--store \
                 .convoke`"
            )));
        }
        check_not_moved(folder)?;
        check_not_truncated(&folder.join(JOURNAL_FILE))?;
        let server = to
            .server()?
            .ok_or_else(|| Error::Refused("a store can move only to a postgres:// URL".into()))?;
        let old = Db::for_writing(&folder.join(JOURNAL_FILE))?;
        let new = server.connect()?;
        migrate_to_latest(&old, folder, report_tables::fill)?;
        migrate_to_latest(&new, folder, report_tables::fill)?;
        let lock_file =
            "PRAGMA busy_timeout = 1000; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT";
        old.execute_batch(lock_file).map_err(|error| match error {
            Error::Busy => Error::Refused("another process has the store open. Stop it first".into()),
            other => other,
        })?;
        let old_key = SealingKey::load(&from)?;
        let new_key = SealingKey::load(&to)?;
        let copy_all = || {
            new.execute_batch("SET LOCAL idle_in_transaction_session_timeout = 0")?;
            new.execute_batch(&format!("LOCK TABLE {} IN EXCLUSIVE MODE", TABLES.join(", ")))?;
            let counts = TABLES
                .into_iter()
                .map(|table| Ok((table, copy_table(&old, &new, table)?)))
                .collect::<Result<_>>()?;
            new.execute("UPDATE runs SET owner = NULL WHERE owner IS NOT NULL", ())?;
            copy_sequences(&old, &new)?;
            reseal_webhooks(&old, &new, &old_key, &new_key)?;
            copy_logins(folder, &new, &new_key)?;
            // The marker is written before the commit, so that no crash leaves two stores in use.
            std::fs::write(folder.join(MOVED_MARKER), format!("{server}\n"))?;
            Ok(counts)
        };
        new.without_timeout(|| new.transaction(copy_all))
    })
    .await
}

fn count_rows(db: &Db, table: &str) -> Result<i64> {
    required(db.value(&format!("SELECT count(*) FROM {table}"), ())?)
}

fn copy_table(old: &Db, new: &Db, table: &str) -> Result<i64> {
    // A command that only read the new database has still recorded its cluster there.
    if table == "clusters" {
        new.execute("DELETE FROM clusters", ())?;
    }
    if count_rows(new, table)? > 0 {
        return Err(Error::Refused("the database already holds a store. Name an empty one".into()));
    }
    let mut names: Vec<String> = old.values("SELECT name FROM pragma_table_info($1)", [table])?;
    if table == "memory_terms" {
        names.push("rowid".into());
    }
    let sql =
        "SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = $1::regclass AND attname = $2";
    let types: Vec<String> =
        names.iter().map(|name| required(new.value(sql, (table, name))?)).collect::<Result<_>>()?;
    let columns = names.join(", ");
    let width = names.len();

    let insert = |values: &[Value]| {
        let parameters = values
            .iter()
            .zip(types.iter().cycle())
            .map(|(value, column_type)| to_parameter(value, column_type));
        let row = |row| {
            (1..=width).map(|position| format!("${}", row * width + position)).collect::<Vec<_>>().join(", ")
        };
        let rows: Vec<_> = (0..values.len() / width).map(row).collect();
        new.execute(
            &format!("INSERT INTO {table} ({columns}) VALUES ({})", rows.join("), (")),
            parameters.collect::<Vec<_>>(),
        )
    };
    let mut batch = Vec::new();
    let mut bytes = 0;
    old.map_rows(&format!("SELECT {columns} FROM {table}"), (), |row| {
        for position in 0..width {
            batch.push(row.get(position)?);
            bytes += match batch.last() {
                Some(Value::Text(text)) => text.len(),
                Some(Value::Blob(blob)) => blob.len(),
                _ => 0,
            };
        }
        if batch.len() >= MAX_ROWS * width || bytes >= MAX_BYTES {
            insert(&std::mem::take(&mut batch))?;
            bytes = 0;
        }
        Ok(())
    })?;
    if !batch.is_empty() {
        insert(&batch)?;
    }
    count_rows(new, table)
}

/// Converts a value from SQLite for a PostgreSQL column of this type.
fn to_parameter<'a>(value: &'a Value, column_type: &str) -> SqlValue<'a> {
    match (value, column_type) {
        (Value::Integer(number), "boolean") => SqlValue::Bool(*number != 0),
        (Value::Integer(number), _) => SqlValue::Integer(Some(*number)),
        (Value::Real(number), _) => SqlValue::Real(Some(*number)),
        (Value::Text(text), _) => SqlValue::Text(Some(text)),
        (Value::Blob(bytes), _) => SqlValue::Bytes(Some(bytes)),
        (Value::Null, "bigint") => SqlValue::Integer(None),
        (Value::Null, "double precision") => SqlValue::Real(None),
        (Value::Null, "bytea") => SqlValue::Bytes(None),
        (Value::Null, _) => SqlValue::Text(None),
    }
}

/// Sets each auto-increment counter to where it was, so that no id is used twice.
fn copy_sequences(old: &Db, new: &Db) -> Result<()> {
    for (table, last) in
        old.rows::<(String, i64)>("SELECT name, seq FROM sqlite_sequence WHERE seq > 0", ())?
    {
        let column = if table == "locks" { "place" } else { "id" };
        new.execute("SELECT setval(pg_get_serial_sequence($1, $2), $3)", (table, column, last))?;
    }
    Ok(())
}

/// Encrypts the webhooks with the new store's key. One that the old key cannot open is left as it is.
fn reseal_webhooks(old: &Db, new: &Db, old_key: &SealingKey, new_key: &SealingKey) -> Result<()> {
    for (run, id, sealed) in
        old.rows::<(String, String, Vec<u8>)>("SELECT run, id, sealed FROM webhooks", ())?
    {
        let sealed = old_key.unseal(&run, &sealed).map_or(sealed, |plain| new_key.seal(&run, plain));
        new.execute("UPDATE webhooks SET sealed = $3 WHERE run = $1 AND id = $2", (run, id, sealed))?;
    }
    Ok(())
}

/// Copies the OAuth logins, which a SQLite store keeps as files.
fn copy_logins(folder: &Path, new: &Db, new_key: &SealingKey) -> Result<()> {
    for file in std::fs::read_dir(folder.join("tokens")).into_iter().flatten() {
        let path = file?.path();
        // Names with a dot are lock files and temporary files.
        if let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.contains('.'))
        {
            save_login(new, new_key, name, &std::fs::read(&path)?)?;
        }
    }
    Ok(())
}
