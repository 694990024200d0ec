//! The journal and its indexes, in SQLite. Several processes may share one store.
//! Internal to Convoke: nothing here is a stable API.

mod append;
mod audit;
mod clock;
mod db;
mod doorbell;
mod error;
mod format;
mod inbox;
mod index;
mod journal;
mod lease;
mod listing;
mod locks;
mod memory;
mod owner;
mod prune;
mod readers;
mod signals;
mod submit;
mod tokens;
mod totals;
mod triggers;
mod webhooks;
mod writer;

pub use audit::{AuditFilter, AuditedCall, CallOutcome};
pub use clock::{now, rfc3339};
pub use error::{Error, Result};
pub use inbox::Item;
pub use journal::Record;
pub use lease::{Claim, Claimed, Commit, Lease};
pub use listing::{Head, Run, RunFilter, StoredArtifact, TaskRow};
pub use memory::Memory;
pub use signals::Signal;
pub use submit::{Kept, Submission, birth};
pub use tokens::{Scope, Token};
pub use totals::Period;
pub use triggers::Cursor;
pub use webhooks::Webhook;

use db::Db;
use doorbell::Doorbells;
use owner::Owner;
use readers::Readers;
use rusqlite::{Params, types::FromSql};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use writer::Writer;

/// The usual `lease` for [`Store::open`].
pub const LEASE: Duration = Duration::from_secs(30);
const JOURNAL: &str = "journal.sqlite";

/// A handle to a store. Clones share one writer.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    folder: PathBuf,
    readers: Arc<Readers>,
    bells: Doorbells,
    writer: Writer,
    lease: Duration,
    /// Made when this handle first takes a run.
    owner: Mutex<Option<Owner>>,
}

impl Store {
    pub fn exists(folder: &Path) -> bool {
        folder.join(JOURNAL).exists()
    }

    /// Makes the folder, closed to other users and to git, unless it is there.
    pub fn make_folder(folder: &Path) -> Result<()> {
        if !folder.exists() {
            make_private_folder(folder)?;
            std::fs::write(folder.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    /// Opens the store in `folder`, making it or bringing its format up to date if need be. If this process
    /// freezes for longer than `lease`, others may take its runs.
    pub async fn open(folder: &Path, lease: Duration) -> Result<Store> {
        Store::make_folder(folder)?;
        let (home, bells) = (folder.to_owned(), Doorbells::default());
        let opening = tokio::task::spawn_blocking(move || {
            let db = Db::for_writing(&home.join(JOURNAL))?;
            format::bring_up_to_date(&db, &home).map(|()| db)
        });
        Ok(Store(Arc::new(Inner {
            folder: folder.to_owned(),
            readers: Readers::new(std::path::absolute(folder.join(JOURNAL))?),
            writer: Writer::start(opening.await.map_err(std::io::Error::other)??, bells.clone())?,
            bells,
            lease,
            owner: Mutex::default(),
        })))
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.readers.read(Box::new(work)).await
    }

    async fn rows<T: db::Columns + Send + 'static>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        self.read(move |db| db.rows(sql, params)).await
    }

    async fn value<T: FromSql + Send + 'static>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Option<T>> {
        self.read(move |db| db.value(sql, params)).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.writer.write(work).await
    }

    /// One statement. Says whether it changed a row.
    async fn change(&self, sql: &'static str, params: impl Params + Send + 'static) -> Result<bool> {
        self.write(move |db| db.changes(sql, params)).await
    }

    /// Finishes pending writes and leaves the journal as one file, unless another process has it open.
    pub async fn close(&self) {
        self.0.readers.close().await;
        self.0.writer.close().await;
    }
}

fn make_private_folder(folder: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn decode<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::Damaged(format!("a record cannot be read: {error}")))
}

fn encode(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}
