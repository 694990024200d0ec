//! The store's format version, and the forward migrations that lead to it.

use crate::db::{Db, required};
use crate::{Error, Result};
use std::path::Path;

/// The folder, inside the store's, that holds a lock file for each process that owns runs.
pub(crate) const OWNERS_FOLDER: &str = "owners";

/// SQLite's default page size, which Convoke does not change.
const PAGE_BYTES: u64 = 4_096;

macro_rules! migration {
    ($file:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/", $file))
    };
}

/// Format N is the result of the first N migrations. A released migration never changes.
const SQLITE_MIGRATIONS: &[&str] = &[
    migration!("0001_journal.sql"),
    migration!("0002_clusters.sql"),
    migration!("0003_threads.sql"),
    migration!("0004_workspaces.sql"),
    migration!("0005_people.sql"),
];

/// A new SQLite store is made from this. The migrations would add half to the time of its first run, because SQLite parses
/// the whole schema again after each `ALTER TABLE`.
const LATEST_SQLITE_SCHEMA: &str = migration!("latest.sql");

const POSTGRES_MIGRATIONS: &[&str] = &[
    migration!("postgres/0001_journal.sql"),
    migration!("postgres/0002_clusters.sql"),
    migration!("postgres/0003_threads.sql"),
    migration!("postgres/0004_workspaces.sql"),
    migration!("postgres/0005_people.sql"),
];

/// Fills the new tables that SQL alone cannot. It is given the format that the store had.
pub(crate) type FillTables = fn(&Db, usize) -> Result<()>;

pub(crate) fn migrate_to_latest(db: &Db, folder: &Path, fill: FillTables) -> Result<()> {
    db.without_timeout(|| migrate(db, folder, db.by_dialect(SQLITE_MIGRATIONS, POSTGRES_MIGRATIONS), fill))
}

/// Reports a journal file that has been deleted or cut short. SQLite itself would treat a missing or empty file
/// as a new database. The owners folder shows that it is not new, since that is created after the tables.
pub(crate) fn check_not_truncated(journal: &Path) -> Result<()> {
    let was_in_use = journal.with_file_name(OWNERS_FOLDER).exists();
    let size = |path: &Path| std::fs::metadata(path).map_or(0, |file| file.len());
    // If a full disk cut a write short, SQLite repeats it from the write-ahead log.
    let has_log = || size(&journal.with_extension("sqlite-wal")) > 0;
    match size(journal) {
        0 if was_in_use => Err(Error::Damaged(format!("{} is missing or empty", journal.display()))),
        bytes if bytes % PAGE_BYTES != 0 && !has_log() => {
            Err(Error::Damaged(format!("{} has been cut short", journal.display())))
        }
        _ => Ok(()),
    }
}

/// Creates the owners folder, which [`check_not_truncated`] looks for.
pub(crate) fn mark_in_use(journal: &Path) {
    // A store on a full or read-only disk can still be read. A process that claims a run tries again, and reports
    // the error then.
    if let Err(error) = std::fs::create_dir(journal.with_file_name(OWNERS_FOLDER))
        && error.kind() != std::io::ErrorKind::AlreadyExists
    {
        tracing::debug!(%error, "the owners folder was not created");
    }
}

fn migrate(db: &Db, folder: &Path, migrations: &[&str], fill: FillTables) -> Result<()> {
    if version(db, migrations)? == migrations.len() {
        return Ok(());
    }
    let _file_lock = if db.is_postgres() {
        check_encoding(db)?;
        None
    } else {
        Some(set_up_file(db, folder)?)
    };
    db.transaction(|| {
        db.lock_across_runs()?;
        // Another process may have migrated the store since the check above.
        let format = version(db, migrations)?;
        let is_new_sqlite_store = format == 0 && !db.is_postgres();
        let scripts = if is_new_sqlite_store { &[LATEST_SQLITE_SCHEMA] } else { &migrations[format..] };
        for migration in scripts {
            db.execute_batch(migration)?;
        }
        fill(db, format)?;
        db.execute("DELETE FROM format", ())?;
        db.execute("INSERT INTO format VALUES ($1, $2)", (migrations.len() as i64, env!("CARGO_PKG_VERSION")))
    })
}

/// Switches SQLite to its write-ahead log. SQLite does not wait for other processes while it does that, so they
/// take turns by locking a file. The lock is held until the returned file is dropped.
fn set_up_file(db: &Db, folder: &Path) -> Result<std::fs::File> {
    let lock_file = std::fs::File::create(folder.join("migration.lock"))?;
    lock_file.lock()?;
    // An empty file has nothing for a rollback journal to protect, and that journal would cost six more syncs.
    if db.value("PRAGMA page_count", ())? == Some(0) {
        db.execute_batch("PRAGMA journal_mode = MEMORY")?;
    }
    db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    // On a file system that cannot share memory, SQLite keeps the earlier mode and reports no error.
    if db.values::<String>("PRAGMA journal_mode = WAL", ())? != ["wal"] {
        db.execute_batch("PRAGMA journal_mode = DELETE")?;
    }
    Ok(lock_file)
}

fn check_encoding(db: &Db) -> Result<()> {
    match required(db.value::<String>("SELECT current_setting('server_encoding')", ())?)?.as_str() {
        "UTF8" => Ok(()),
        other => Err(Error::Refused(format!(
            "the database's encoding is {other}, which cannot hold all text. Create one with \
             `ENCODING 'UTF8'`"
        ))),
    }
}

/// Returns the store's format number, which is 0 for an empty database.
fn version(db: &Db, migrations: &[&str]) -> Result<usize> {
    let tables = db.by_dialect(
        "SELECT count(*) FROM sqlite_schema",
        "SELECT count(*) FROM pg_tables WHERE schemaname = 'convoke'",
    );
    if db.value(tables, ())? == Some(0) {
        return Ok(0);
    }
    let (found, written_by): (i64, String) = required(db.row("SELECT version, written_by FROM format", ())?)?;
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
        let migrate = |db, folder, migrations: &[&str]| migrate(db, folder, migrations, |_, _| Ok(()));
        migrate(&db, folder.path(), SQLITE_MIGRATIONS).unwrap();
        db.execute_batch("INSERT INTO cache VALUES ('k', '1', 5)").unwrap();

        let next = "ALTER TABLE cache ADD COLUMN hits INTEGER DEFAULT 7";
        let broken = [SQLITE_MIGRATIONS, &[next, "nonsense"]].concat();
        migrate(&db, folder.path(), &broken).unwrap_err();
        assert_eq!(version(&db, &broken).unwrap(), SQLITE_MIGRATIONS.len());

        migrate(&db, folder.path(), &[SQLITE_MIGRATIONS, &[next]].concat()).unwrap();
        assert_eq!(db.row("SELECT key, hits FROM cache", ()).unwrap(), Some(("k".to_owned(), 7)));
        let refusal = migrate(&db, folder.path(), SQLITE_MIGRATIONS).unwrap_err();
        assert!(matches!(refusal, Error::Newer { found, known, .. } if found == known + 1));
    }

    #[test]
    fn a_new_store_has_the_schema_that_the_migrations_give() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::for_writing(&folder.path().join("journal")).unwrap();
        db.execute_batch(&SQLITE_MIGRATIONS.concat()).unwrap();
        let sql = "SELECT char(10) || sql || ';' || char(10) FROM sqlite_schema
            WHERE sql IS NOT NULL AND name != 'sqlite_sequence'
            AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow') ORDER BY rowid";
        let heading = "-- The result of all the migrations. A test in `src/db/format.rs` writes this file.\n";
        let schema = heading.to_owned() + &db.values::<String>(sql, ()).unwrap().concat();
        if std::env::var_os("UPDATE_SCHEMA").is_some() {
            std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/latest.sql"), &schema).unwrap();
        }
        assert_eq!(schema, LATEST_SQLITE_SCHEMA, "run this test again with UPDATE_SCHEMA=1");
    }
}
