//! The SQLite file that holds a folder's passages, terms and vectors. Several processes may use it at once.

use crate::passages::NewPassage;
use crate::ranking::{Entry, TermMatches, rank};
use crate::{Error, terms};
use convoke_core::data::citations::Passage;
use convoke_core::data::vector::Vector;
use convoke_core::{Secrets, digest};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, Transaction, TransactionBehavior};
use serde::Serialize;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Part of the file's name. Raise it when the tables, the terms or the cutting of passages change.
const VERSION: u32 = 1;
/// A search reads its terms from the rarest on, until it has this many occurrences. The commonest say the least.
const MAX_OCCURRENCES: i64 = 250_000;
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Index {
    pub(crate) path: std::path::PathBuf,
    writer: Mutex<Connection>,
    reader: Mutex<Reader>,
}

struct Reader {
    connection: Connection,
    entries: Vec<Entry>,
    /// The database's `data_version` when `entries` were read.
    version: Option<i64>,
}

#[derive(Serialize)]
pub struct Unread {
    pub source: String,
    pub why: String,
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub passages: usize,
    pub without_vector: usize,
}

pub(crate) struct Found {
    pub(crate) passages: Vec<Passage>,
    /// Whether some vectors have another size than the query's.
    pub(crate) has_other_vectors: bool,
}

pub(crate) struct Unembedded {
    pub(crate) row: i64,
    pub(crate) source: String,
    pub(crate) text: String,
}

/// A file as it was last read.
pub(crate) struct FileRecord {
    pub(crate) source: String,
    pub(crate) stamp: String,
    pub(crate) hash: String,
    pub(crate) unread: Option<String>,
}

/// Only its owner may read it, since it holds the documents' text.
pub(crate) fn create_folder(path: &Path) -> Result<(), Error> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(|cause| Error::Folder { path: path.into(), cause })
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
    connection.execute_batch(include_str!("index.sql"))?;
    Ok(connection)
}

pub(crate) fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
}

fn delete_database(path: &Path) -> Result<(), Error> {
    for path in ["sqlite-wal", "sqlite-shm", "sqlite"].map(|extension| path.with_extension(extension)) {
        if path.exists() {
            std::fs::remove_file(&path).map_err(|cause| Error::Folder { path, cause })?;
        }
    }
    Ok(())
}

fn embedded_text(headings: &str, text: &str) -> String {
    if headings.is_empty() { text.into() } else { format!("{headings}\n{text}") }
}

fn read_passage(row: &Row) -> rusqlite::Result<Passage> {
    Ok(Passage {
        id: row.get("id")?,
        source: row.get("source")?,
        location: row.get("location")?,
        text: row.get("text")?,
    })
}

impl Index {
    pub(crate) fn open(folder: &Path, name: &str) -> Result<Index, Error> {
        let path = folder.join(format!("{name}-{VERSION}.sqlite"));
        // SQLite does not wait for another process that is turning the same new file to WAL.
        let lock = path.with_extension("lock");
        let _lock_guard = std::fs::File::create(&lock)
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|cause| Error::Folder { path: lock, cause })?;
        let writer = match connect(&path) {
            Err(error) if is_damage(&error) => {
                delete_database(&path)?;
                connect(&path)?
            }
            connection => connection?,
        };
        let reader = Reader { connection: connect(&path)?, entries: Vec::new(), version: None };
        Ok(Index { path, writer: Mutex::new(writer), reader: Mutex::new(reader) })
    }

    /// Replaces a damaged index with an empty one.
    pub(crate) fn start_again(&self) -> Result<(), Error> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reader = self.reader();
        // Closing a connection would delete the new file's log, so both are closed first.
        *writer = Connection::open_in_memory()?;
        *reader = Reader { connection: Connection::open_in_memory()?, entries: Vec::new(), version: None };
        delete_database(&self.path)?;
        *writer = connect(&self.path)?;
        reader.connection = connect(&self.path)?;
        Ok(())
    }

    /// Erases the files whose stored text has a secret, which was declared after they were read.
    pub(crate) fn erase_secrets(&self, secrets: &Secrets) -> Result<(), Error> {
        if secrets.longest() == 0 {
            return Ok(());
        }
        let mut sources = BTreeSet::new();
        {
            let reader = self.reader();
            let mut select = reader.connection.prepare(
                "SELECT source, concat_ws(' ', location, headings, text) FROM passages
                 UNION ALL SELECT source, concat_ws(' ', source, unread) FROM files",
            )?;
            for row in select.query_map((), |row| <(String, String)>::try_from(row))? {
                let (source, text) = row?;
                if secrets.occurs_in(text) {
                    sources.insert(source);
                }
            }
        }
        if sources.is_empty() {
            return Ok(());
        }
        self.delete(&Vec::from_iter(sources))?;
        // Deleted text stays in the lists of terms, in free pages and in the log until each is written again.
        let writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let sql = "INSERT INTO words (words) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
        Ok(writer.execute_batch(sql)?)
    }

    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn select<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        Ok(self
            .reader()
            .connection
            .prepare_cached(sql)?
            .query_map(values, read)?
            .collect::<Result<_, _>>()?)
    }

    fn write(&self, change: impl FnOnce(&Transaction) -> rusqlite::Result<()>) -> Result<(), Error> {
        let mut connection = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change(&transaction)?;
        Ok(transaction.commit()?)
    }

    /// Each file's stamp, by its path.
    pub(crate) fn stamps(&self) -> Result<HashMap<String, String>, Error> {
        Ok(self.select("SELECT source, stamp FROM files", (), |row| row.try_into())?.into_iter().collect())
    }

    pub(crate) fn has_content(&self, source: &str, hash: &str) -> Result<bool, Error> {
        Ok(!self
            .select("SELECT 1 FROM files WHERE source = ? AND hash = ?", (source, hash), |_| Ok(()))?
            .is_empty())
    }

    pub(crate) fn set_stamp(&self, source: &str, stamp: &str) -> Result<(), Error> {
        self.write(|db| db.execute("UPDATE files SET stamp = ? WHERE source = ?", (stamp, source)).map(drop))
    }

    /// A passage whose text is already in the index, in any file, takes the vector from there.
    pub(crate) fn replace(&self, file: &FileRecord, passages: &[NewPassage]) -> Result<(), Error> {
        let source = &file.source;
        self.write(|db| {
            let sql = "SELECT vector FROM passages JOIN entries USING (row) WHERE hash = ? AND vector IS NOT NULL LIMIT 1";
            let mut known = db.prepare_cached(sql)?;
            let mut vectors = Vec::new();
            for NewPassage { headings, text, .. } in passages {
                let hash = digest(embedded_text(headings, text).as_bytes())[..24].to_owned();
                let vector: Option<Vec<u8>> = known.query_row([&hash], |row| row.get(0)).optional()?;
                vectors.push((hash, vector));
            }
            delete_file(db, source)?;
            db.execute("INSERT INTO files VALUES (?, ?, ?, ?)", (source, &file.stamp, &file.hash, &file.unread))?;
            let name = source.rsplit_once('.').map_or(&**source, |(stem, _)| stem);
            for (NewPassage { location, headings, text }, (hash, vector)) in passages.iter().zip(vectors) {
                let sql = "INSERT OR IGNORE INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?)";
                let mut id = Passage::id_for(&format!("{source}\n{location}\n{hash}"));
                // The position is added only to a repeated id, so that other ids outlast an edit above them.
                while db.prepare_cached(sql)?.execute((&id, source, location, headings, &hash, text))? == 0 {
                    id = Passage::id_for(&format!("{id}{}", db.last_insert_rowid()));
                }
                let row = db.last_insert_rowid();
                let terms = terms::of_passage(&format!("{name}\n{headings}\n{text}"));
                db.prepare_cached("INSERT INTO words (rowid, terms) VALUES (?, ?)")?.execute((row, terms.join(" ")))?;
                let entry = (row, terms.len() as i64, terms::are_latin(&terms), vector);
                db.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?)")?.execute(entry)?;
            }
            Ok(())
        })
    }

    pub(crate) fn delete(&self, sources: &[String]) -> Result<(), Error> {
        self.write(|db| sources.iter().try_for_each(|source| delete_file(db, source)))
    }

    /// The rows and the texts of the next passages that need a vector.
    pub(crate) fn without_vector(&self, after: i64, limit: usize) -> Result<Vec<Unembedded>, Error> {
        let sql = "SELECT row, headings, text, source FROM entries JOIN passages USING (row) WHERE vector IS NULL AND row > ?
            ORDER BY row LIMIT ?";
        self.select(sql, (after, limit as i64), |row| {
            let text = embedded_text(&row.get::<_, String>(1)?, &row.get::<_, String>(2)?);
            Ok(Unembedded { row: row.get(0)?, source: row.get(3)?, text })
        })
    }

    pub(crate) fn set_vectors(&self, rows: &[i64], vectors: &[Vector]) -> Result<(), Error> {
        self.write(|db| {
            let mut update = db.prepare_cached("UPDATE entries SET vector = ? WHERE row = ?")?;
            rows.iter()
                .zip(vectors)
                .try_for_each(|(row, vector)| update.execute((vector.as_bytes(), row)).map(drop))
        })
    }

    pub(crate) fn counts(&self) -> Result<Counts, Error> {
        let sql =
            "SELECT (SELECT count(*) FROM passages), (SELECT count(*) FROM entries WHERE vector IS NULL)";
        let (passages, without_vector): (u32, u32) =
            self.reader().connection.query_row(sql, (), |row| row.try_into())?;
        Ok(Counts { passages: passages as usize, without_vector: without_vector as usize })
    }

    pub(crate) fn unread(&self) -> Result<Vec<Unread>, Error> {
        let sql = "SELECT source, unread FROM files WHERE unread IS NOT NULL ORDER BY source";
        self.select(sql, (), |row| Ok(Unread { source: row.get(0)?, why: row.get(1)? }))
    }

    pub(crate) fn around(&self, id: &str, count: i64) -> Result<Vec<Passage>, Error> {
        let sql = "SELECT near.* FROM passages own JOIN passages near ON near.source = own.source
            AND near.row BETWEEN own.row - ?2 AND own.row + ?2 WHERE own.id = ?1 ORDER BY near.row";
        self.select(sql, (id, count), read_passage)
    }

    pub(crate) fn search(
        &self,
        terms: &BTreeSet<String>,
        query: Option<&Vector>,
        limit: usize,
    ) -> Result<Found, Error> {
        let Reader { connection, entries, version } = &mut *self.reader();
        let db = connection.transaction()?;
        let current =
            Some(db.query_row("SELECT data_version FROM pragma_data_version", (), |row| row.get(0))?);
        if *version != current {
            entries.clear();
            let read = |row: &Row| {
                let vector: Option<Vec<u8>> = row.get(3)?;
                let vector = vector.map(Vector::from_bytes);
                Ok(Entry { row: row.get(0)?, length: row.get(1)?, is_latin: row.get(2)?, vector })
            };
            *entries = db
                .prepare("SELECT * FROM entries ORDER BY row")?
                .query_map((), read)?
                .collect::<Result<_, _>>()?;
            *version = current;
        }
        let rows = rank(entries, &find_terms(&db, terms)?, terms::are_latin(terms), query, limit);
        let mut select = db.prepare_cached("SELECT * FROM passages WHERE row = ?")?;
        let passages =
            rows.iter().map(|row| select.query_row([row], read_passage)).collect::<Result<_, _>>()?;
        let sample = entries.iter().find_map(|entry| entry.vector.as_ref());
        Ok(Found {
            passages,
            has_other_vectors: sample.zip(query).is_some_and(|(own, query)| own.similarity(query).is_none()),
        })
    }
}

fn delete_file(db: &Transaction, source: &str) -> rusqlite::Result<()> {
    for sql in [
        "DELETE FROM words WHERE rowid IN (SELECT row FROM passages WHERE source = ?)",
        "DELETE FROM entries WHERE row IN (SELECT row FROM passages WHERE source = ?)",
        "DELETE FROM passages WHERE source = ?",
        "DELETE FROM files WHERE source = ?",
    ] {
        db.prepare_cached(sql)?.execute([source])?;
    }
    Ok(())
}

fn find_terms(db: &Transaction, terms: &BTreeSet<String>) -> rusqlite::Result<Vec<TermMatches>> {
    let mut counted = Vec::new();
    for term in terms {
        let mut select = db.prepare_cached("SELECT cnt, doc FROM term_counts WHERE term = ?")?;
        let (count, passages): (i64, u32) =
            select.query_row([term], |row| row.try_into()).optional()?.unwrap_or_default();
        counted.push((count, passages as usize, term));
    }
    counted.sort();
    let mut read = 0;
    let mut matches = Vec::new();
    for (count, passages, term) in counted {
        let mut occurrences = Vec::new();
        if read == 0 || read + count <= MAX_OCCURRENCES {
            let mut select = db.prepare_cached("SELECT doc FROM occurrences WHERE term = ?")?;
            occurrences = select.query_map([term], |row| row.get(0))?.collect::<Result<_, _>>()?;
            read += count;
        }
        matches.push(TermMatches { passages, occurrences });
    }
    Ok(matches)
}
