//! The journal and its indexes, in SQLite or PostgreSQL. Several processes may share one store. Internal to
//! Convoke: nothing here is a stable API.
//!
//! Everything is reached through a [`Store`], and each module adds its own methods to that type. A module uses
//! only those that come before it in this list:
//!
//! - `db` runs SQL on either database, and knows nothing of what a run does.
//! - `clusters` keeps apart the clusters that share a store.
//! - `journal` appends and reads events, and updates the tables that index them.
//! - `workers` tracks which processes are alive, and which worker should get a run.
//! - `runs` submits runs, and leases each to one process at a time.
//! - `reports` answers the read-only queries behind listings, metrics and the audit trail.
//! - `service` holds the server's tokens, sessions, webhooks, triggers, logins and live text.
//! - `maintenance` prunes old runs, and moves a store to PostgreSQL.
//!
//! Two terms are used throughout. A run's *owner* is the process that holds its lease. An *external event* is a
//! journal event that the owner did not append itself, such as a person's decision or a granted lock. In the
//! schema, the column `outside` marks such an event, and `mail_seq` is a run's latest one.

mod address;
mod clock;
mod clusters;
mod db;
mod error;
mod journal;
mod maintenance;
mod reports;
mod runs;
mod service;
mod workers;

pub use crate::address::Address;
pub use crate::clock::{now, rfc3339};
pub use crate::clusters::Access;
pub use crate::error::{Error, Result};
pub use crate::journal::history::ThreadKey;
pub use crate::journal::inbox::InboxItem;
pub use crate::journal::memory::Memory;
pub use crate::journal::notices::{NoticeAddress, OwedNotice};
pub use crate::journal::signals::Signal;
pub use crate::journal::workspaces::{WorkspaceChange, WorkspaceEntry};
pub use crate::journal::{EventType, Record};
pub use crate::maintenance::transfer::transfer;
pub use crate::reports::audit::{AuditFilter, AuditOutcome, AuditPosition, AuditedCall};
pub use crate::reports::listing::{ArtifactInfo, Run, RunFilter, RunHead, TaskRow, version_of};
pub use crate::reports::threads::{Thread, ThreadWithRuns};
pub use crate::reports::totals::{UsageGroup, UsageTotals};
pub use crate::runs::lease::{Claim, Claimed, Commit, Lease, ResumeConditions};
pub use crate::runs::messages::{
    KeyedMessage, MessageClaim, MessageKey, MessageOutcome, NewMessage, ThreadHead,
};
pub use crate::runs::run_id::submission_time;
pub use crate::runs::snapshots::DefinitionSnapshot;
pub use crate::runs::submit::{NotSubmitted, Submission};
pub use crate::service::channels::{ChannelRecords, OpenRecord};
pub use crate::service::live_text::{NewTextRow, TextCursor, TextRow};
pub use crate::service::logins::Logins;
pub use crate::service::seal::{SealingKey, private_file, random_bytes};
pub use crate::service::tokens::{Scope, Token};
pub use crate::service::triggers::{StoredTriggerCause, TriggerCursor};
pub use crate::service::webhooks::Webhook;
pub use crate::workers::outbox::UnsentRun;
pub use crate::workers::registry::{WorkerAgents, WorkerRegistry};

use crate::db::format::{check_not_truncated, mark_in_use, migrate_to_latest};
use crate::db::pool::Pool;
use crate::db::wakeup::Wakeups;
use crate::db::writer::Writer;
use crate::db::{Db, Params, Server};
use crate::journal::report_tables;
use crate::maintenance::transfer::check_not_moved;
use crate::workers::owner::Owner;
use rusqlite::types::FromSql;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

const JOURNAL_FILE: &str = "journal.sqlite";
const SQLITE_READERS: u32 = 4;
const POSTGRES_CONNECTIONS: u32 = 8;
/// How long a handle from [`Store::with_retries`] waits for PostgreSQL to come back.
const RETRY_WINDOW: Duration = Duration::from_secs(120);

/// A handle to a store. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    inner: Arc<Inner>,
    /// How long each call retries while PostgreSQL is unreachable.
    retry_window: Duration,
    /// The id of the cluster that this handle acts for, or empty for all. See [`Store::for_cluster`].
    cluster: Arc<str>,
    /// Whether the cluster file shares its folder with others. See [`Store::with_sibling_check`].
    has_sibling_files: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// What all the clones of a [`Store`] share.
struct Inner {
    address: Address,
    engine: Engine,
    /// All connections to PostgreSQL, or the read-only ones to SQLite.
    pool: Arc<Pool>,
    wakeups: Wakeups,
    /// This process as an owner of runs. It is registered on first use.
    owner: OnceCell<Owner>,
}

/// Which database the store is in.
enum Engine {
    Sqlite(Writer),
    Postgres(Box<Server>),
}

impl Store {
    /// Whether the folder holds a SQLite store.
    pub fn exists(folder: &Path) -> bool {
        folder.join(JOURNAL_FILE).exists()
    }

    /// Creates the folder if it is missing. A new folder is private to this user, and ignored by git.
    pub fn make_folder(folder: &Path) -> Result<()> {
        if !folder.exists() {
            make_private_folder(folder)?;
            std::fs::write(folder.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    /// Opens the store. Creates it, or migrates it to the latest format, if necessary.
    pub async fn open(address: Address) -> Result<Store> {
        blocking(move || {
            let wakeups = Wakeups::default();
            let (engine, pool) = match address.server()? {
                Some(server) => open_postgres(server, &address.folder)?,
                None => open_sqlite(&address.folder, &wakeups)?,
            };
            let inner = Inner { address, engine, pool, wakeups, owner: OnceCell::new() };
            Ok(Store {
                inner: Arc::new(inner),
                retry_window: Duration::ZERO,
                cluster: "".into(),
                has_sibling_files: Arc::new(|| false),
            })
        })
        .await
    }

    /// Returns a handle whose calls retry while PostgreSQL restarts, for a caller whose results must not be
    /// lost. A write through it may be attempted twice.
    pub fn with_retries(&self) -> Store {
        Store { retry_window: RETRY_WINDOW, ..self.clone() }
    }

    pub fn folder(&self) -> &Path {
        &self.inner.address.folder
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.inner.engine, Engine::Postgres(_))
    }

    /// Runs `work` on a pooled connection, outside any transaction.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnMut(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.inner.pool.run(Box::new(work), self.retry_window).await
    }

    async fn rows<T: db::Columns + Send + 'static>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<T>> {
        self.read(move |db| db.rows(sql, &params)).await
    }

    async fn value<T: FromSql + Send + 'static>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Option<T>> {
        self.read(move |db| db.value(sql, &params)).await
    }

    /// Runs `work` in a transaction, and returns once that is on disk. SQLite's writer batches transactions,
    /// and PostgreSQL groups commits by itself.
    async fn write<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Engine::Sqlite(writer) = &self.inner.engine {
            return writer.write(work).await;
        }
        let wakeups = self.inner.wakeups.clone();
        self.read(move |db| {
            let result = db.transaction(|| work(db));
            wakeups.wake(db.runs_to_wake.take());
            result
        })
        .await
    }

    /// Runs one statement in a transaction, and returns whether it changed a row.
    async fn change(&self, sql: &'static str, params: impl Params + Send + 'static) -> Result<bool> {
        self.write(move |db| db.changes(sql, &params)).await
    }

    /// Runs one statement in a transaction.
    async fn execute(&self, sql: &'static str, params: impl Params + Send + 'static) -> Result<()> {
        self.change(sql, params).await?;
        Ok(())
    }

    /// Finishes pending writes. SQLite's journal is left as one file, unless another process has it open.
    pub async fn close(&self) {
        self.inner.pool.close().await;
        if let Engine::Sqlite(writer) = &self.inner.engine {
            writer.close().await;
        }
    }
}

fn open_postgres(server: Server, folder: &Path) -> Result<(Engine, Arc<Pool>)> {
    server.check_session_pooling()?;
    let for_pool = server.clone();
    let pool = Pool::new(POSTGRES_CONNECTIONS, move || for_pool.connect());
    pool.attempt(&mut |db| migrate_to_latest(db, folder, report_tables::fill), Instant::now())?;
    Ok((Engine::Postgres(server.into()), pool))
}

fn open_sqlite(folder: &Path, wakeups: &Wakeups) -> Result<(Engine, Arc<Pool>)> {
    Store::make_folder(folder)?;
    check_not_moved(folder)?;
    let path = std::path::absolute(folder.join(JOURNAL_FILE))?;
    check_not_truncated(&path)?;
    let db = Db::for_writing(&path)?;
    migrate_to_latest(&db, folder, report_tables::fill)?;
    mark_in_use(&path);
    let writer = Writer::start(db, wakeups.clone())?;
    let readers = Pool::new(SQLITE_READERS, move || Db::for_reading(&path));
    Ok((Engine::Sqlite(writer), readers))
}

/// Runs `work` on a thread that may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}

fn make_private_folder(folder: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Locks the mutex, even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Parses JSON that was read from the store.
fn decode<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::Damaged(format!("a record cannot be read: {error}")))
}

fn encode(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}
