//! Moving a store from SQLite into PostgreSQL, whole or not at all.

use crate::db::{Cell, Db, present};
use crate::{Address, Error, JOURNAL, Result, Seal, Store, blocking, format, logins};
use rusqlite::types::Value;
use std::path::Path;

/// While this file is in a store's folder, the store does not open, or its waiting runs could be run twice.
const MOVED: &str = "moved";
const TABLES: [&str; 19] = [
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
];
/// The most that goes into one statement.
const ROWS: usize = 500;
const BYTES: usize = 4 << 20;

pub(crate) fn check_not_moved(folder: &Path) -> Result<()> {
    let Ok(to) = std::fs::read_to_string(folder.join(MOVED)) else { return Ok(()) };
    Err(Error::Refused(format!(
        "this store has moved to {}. Name that with `--store` or CONVOKE_STORE. To use the old copy, \
         delete {}",
        to.trim(),
        folder.join(MOVED).display()
    )))
}

/// Says how many rows each table had. The SQLite file stays as it is.
pub async fn transfer(from: Address, to: Address) -> Result<Vec<(&'static str, i64)>> {
    blocking(move || {
        let folder = &from.folder;
        if from.url.is_some() || !Store::exists(folder) {
            let shown = from.shown()?;
            return Err(Error::Refused(format!(
                "there is no SQLite store in {shown}. Name the one to move with `--store`, as in `--store \
                 .convoke`"
            )));
        }
        check_not_moved(folder)?;
        format::check_not_cut(&folder.join(JOURNAL))?;
        let server = to
            .server()?
            .ok_or_else(|| Error::Refused("a store can move only to a postgres:// URL".into()))?;
        let (old, new) = (Db::for_writing(&folder.join(JOURNAL))?, server.connect()?);
        [&old, &new].into_iter().try_for_each(|db| format::bring_up_to_date(db, folder))?;
        let hold = "PRAGMA busy_timeout = 1000; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT";
        old.script(hold).map_err(|error| match error {
            Error::Busy => Error::Refused("another process has the store open. Stop it first".into()),
            other => other,
        })?;
        let seals = (Seal::of(&from)?, Seal::of(&to)?);
        let copy_all = || {
            new.script("SET LOCAL idle_in_transaction_session_timeout = 0")?;
            new.script(&format!("LOCK TABLE {} IN EXCLUSIVE MODE", TABLES.join(", ")))?;
            let counts = TABLES
                .into_iter()
                .map(|table| Ok((table, copy(&old, &new, table)?)))
                .collect::<Result<_>>()?;
            finish(&old, &new, folder, &seals)?;
            // Before the commit, so that no crash leaves two stores in use.
            std::fs::write(folder.join(MOVED), format!("{server}\n"))?;
            Ok(counts)
        };
        new.at_leisure(|| new.transaction(copy_all))
    })
    .await
}

fn count(db: &Db, table: &str) -> Result<i64> {
    present(db.value(&format!("SELECT count(*) FROM {table}"), ())?)
}

fn copy(old: &Db, new: &Db, table: &str) -> Result<i64> {
    // A command that only looked at the new database has left its cluster's name there.
    if table == "clusters" {
        new.execute("DELETE FROM clusters", ())?;
    }
    if count(new, table)? > 0 {
        return Err(Error::Refused("the database already holds a store. Name an empty one".into()));
    }
    let mut names: Vec<String> = old.values("SELECT name FROM pragma_table_info(?1)", [table])?;
    names.extend((table == "memory_terms").then(|| "rowid".into()));
    let sql =
        "SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = ?1::regclass AND attname = ?2";
    let types: Vec<String> =
        names.iter().map(|name| present(new.value(sql, (table, name))?)).collect::<Result<_>>()?;
    let (columns, width) = (names.join(", "), names.len());

    let insert = |values: &[Value]| {
        let cells = values.iter().zip(types.iter().cycle()).map(|(value, kind)| cell(value, kind));
        let row =
            |row| (1..=width).map(|place| format!("?{}", row * width + place)).collect::<Vec<_>>().join(", ");
        let rows: Vec<_> = (0..values.len() / width).map(row).collect();
        new.execute(
            &format!("INSERT INTO {table} ({columns}) VALUES ({})", rows.join("), (")),
            cells.collect::<Vec<_>>(),
        )
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    old.all(&format!("SELECT {columns} FROM {table}"), (), |row| {
        for place in 0..width {
            batch.push(row.get(place)?);
            bytes += match batch.last() {
                Some(Value::Text(text)) => text.len(),
                Some(Value::Blob(blob)) => blob.len(),
                _ => 0,
            };
        }
        if batch.len() >= ROWS * width || bytes >= BYTES {
            insert(&std::mem::take(&mut batch))?;
            bytes = 0;
        }
        Ok(())
    })?;
    if !batch.is_empty() {
        insert(&batch)?;
    }
    count(new, table)
}

fn cell<'a>(value: &'a Value, kind: &str) -> Cell<'a> {
    match (value, kind) {
        (Value::Integer(number), "boolean") => Cell::Flag(*number != 0),
        (Value::Integer(number), _) => Cell::Integer(Some(*number)),
        (Value::Real(number), _) => Cell::Real(Some(*number)),
        (Value::Text(text), _) => Cell::Text(Some(text)),
        (Value::Blob(bytes), _) => Cell::Bytes(bytes),
        (Value::Null, "bigint") => Cell::Integer(None),
        (Value::Null, "double precision") => Cell::Real(None),
        (Value::Null, _) => Cell::Text(None),
    }
}

/// Carries over the counters, and seals the webhooks and the logins with the new store's key.
fn finish(old: &Db, new: &Db, folder: &Path, (old_seal, new_seal): &(Seal, Seal)) -> Result<()> {
    new.execute("UPDATE runs SET owner = NULL WHERE owner IS NOT NULL", ())?;
    for (table, last) in
        old.rows::<(String, i64)>("SELECT name, seq FROM sqlite_sequence WHERE seq > 0", ())?
    {
        let column = if table == "locks" { "place" } else { "id" };
        new.execute("SELECT setval(pg_get_serial_sequence(?1, ?2), ?3)", (table, column, last))?;
    }
    for (run, id, sealed) in
        old.rows::<(String, String, Vec<u8>)>("SELECT run, id, sealed FROM webhooks", ())?
    {
        let sealed = old_seal.unseal(&run, &sealed).map_or(sealed, |plain| new_seal.seal(&run, plain));
        new.execute("UPDATE webhooks SET sealed = ?3 WHERE run = ?1 AND id = ?2", (run, id, sealed))?;
    }
    for file in std::fs::read_dir(folder.join("tokens")).into_iter().flatten() {
        let path = file?.path();
        // The others are locks and drafts.
        if let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.contains('.'))
        {
            logins::save(new, new_seal, name, &std::fs::read(&path)?)?;
        }
    }
    Ok(())
}
