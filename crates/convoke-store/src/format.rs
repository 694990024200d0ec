//! The store's format version, and the forward migrations that lead to it.

use crate::db::{Db, present};
use crate::owner::OWNERS;
use crate::{Error, Result};
use std::path::Path;

/// SQLite's default, which Convoke keeps.
const PAGE_BYTES: u64 = 4_096;

/// Format N is what the first N of these make. A released migration never changes.
const MIGRATIONS: &[&str] =
    &[include_str!("../migrations/0001_journal.sql"), include_str!("../migrations/0002_clusters.sql")];

const POSTGRES: &[&str] = &[
    include_str!("../migrations/postgres/0001_journal.sql"),
    include_str!("../migrations/postgres/0002_clusters.sql"),
];

pub(crate) fn bring_up_to_date(db: &Db, folder: &Path) -> Result<()> {
    db.at_leisure(|| migrate(db, folder, db.pick(MIGRATIONS, POSTGRES)))
}

/// SQLite takes a missing or empty file for a new database. `owners` is made only once the journal has its tables.
pub(crate) fn check_not_cut(journal: &Path) -> Result<()> {
    let was_in_use = journal.with_file_name(OWNERS).exists();
    let size = |path: &Path| std::fs::metadata(path).map_or(0, |file| file.len());
    // A write that a full disk cut short is repeated from the log.
    let has_log = || size(&journal.with_extension("sqlite-wal")) > 0;
    match size(journal) {
        0 if was_in_use => Err(Error::Damaged(format!("{} is missing or empty", journal.display()))),
        bytes if bytes % PAGE_BYTES != 0 && !has_log() => {
            Err(Error::Damaged(format!("{} has been cut short", journal.display())))
        }
        _ => Ok(()),
    }
}

pub(crate) fn mark_in_use(journal: &Path) {
    // A store on a full or read-only disk can still be read. Whoever takes a run makes the folder, or reports why not.
    _ = std::fs::create_dir(journal.with_file_name(OWNERS));
}

fn migrate(db: &Db, folder: &Path, migrations: &[&str]) -> Result<()> {
    if version(db, migrations)? == migrations.len() {
        return Ok(());
    }
    let _turn =
        if db.is_postgres() { check_encoding(db).map(|()| None)? } else { Some(set_up_file(db, folder)?) };
    db.transaction(|| {
        db.take_turn()?;
        migrations[version(db, migrations)?..].iter().try_for_each(|migration| db.script(migration))?;
        db.execute("DELETE FROM format", ())?;
        db.execute("INSERT INTO format VALUES (?1, ?2)", (migrations.len() as i64, env!("CARGO_PKG_VERSION")))
    })
}

/// SQLite does not wait for others when it changes journal mode, so processes take turns by this lock.
fn set_up_file(db: &Db, folder: &Path) -> Result<std::fs::File> {
    let turn = std::fs::File::create(folder.join("migration.lock"))?;
    turn.lock()?;
    db.script("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL").map(|()| turn)
}

fn check_encoding(db: &Db) -> Result<()> {
    match present(db.value::<String>("SELECT current_setting('server_encoding')", ())?)?.as_str() {
        "UTF8" => Ok(()),
        other => Err(Error::Refused(format!(
            "the database's encoding is {other}, which cannot hold all text. Create one with \
             `ENCODING 'UTF8'`"
        ))),
    }
}

/// 0 for an empty database.
fn version(db: &Db, migrations: &[&str]) -> Result<usize> {
    let tables = db.pick(
        "SELECT count(*) FROM sqlite_schema",
        "SELECT count(*) FROM pg_tables WHERE schemaname = 'convoke'",
    );
    if db.value(tables, ())? == Some(0) {
        return Ok(0);
    }
    let (found, written_by): (i64, String) = present(db.row("SELECT version, written_by FROM format", ())?)?;
    match usize::try_from(found) {
        Ok(version) if version <= migrations.len() => Ok(version),
        _ => Err(Error::Newer { found, known: migrations.len() as i64, written_by }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_go_forward_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::for_writing(&folder.path().join("journal")).unwrap();
        migrate(&db, folder.path(), MIGRATIONS).unwrap();
        db.script("INSERT INTO cache VALUES ('k', '1', 5)").unwrap();

        let next = "ALTER TABLE cache ADD COLUMN hits INTEGER DEFAULT 7";
        let broken = [MIGRATIONS, &[next, "nonsense"]].concat();
        migrate(&db, folder.path(), &broken).unwrap_err();
        assert_eq!(version(&db, &broken).unwrap(), MIGRATIONS.len());

        migrate(&db, folder.path(), &[MIGRATIONS, &[next]].concat()).unwrap();
        assert_eq!(db.row("SELECT key, hits FROM cache", ()).unwrap(), Some(("k".to_owned(), 7)));
        let refusal = migrate(&db, folder.path(), MIGRATIONS).unwrap_err();
        assert!(matches!(refusal, Error::Newer { found, known, .. } if found == known + 1));
    }
}
