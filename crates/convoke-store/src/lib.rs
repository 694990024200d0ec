//! The journal and its indexes, in SQLite or PostgreSQL. Several processes may share one store.
//! Internal to Convoke: nothing here is a stable API.

mod append;
mod artifacts;
mod audit;
mod clock;
mod clusters;
mod connections;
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
mod logins;
mod memory;
mod outbox;
mod owner;
mod presence;
mod prune;
mod roster;
mod seal;
mod sessions;
mod signals;
mod submit;
mod tokens;
mod totals;
mod transfer;
mod triggers;
mod webhooks;
mod writer;

pub use audit::{AuditFilter, AuditedCall, CallOutcome};
pub use clock::{now, rfc3339};
pub use clusters::Access;
pub use error::{Error, Result};
pub use inbox::Item;
pub use journal::Record;
pub use lease::{Claim, Claimed, Commit, Lease, Pause};
pub use listing::{Head, Run, RunFilter, StoredArtifact, TaskRow};
pub use logins::Logins;
pub use memory::Memory;
pub use roster::{Crew, Roster};
pub use seal::{Seal, private_file, random};
pub use signals::Signal;
pub use submit::{Kept, Submission, birth};
pub use tokens::{Scope, Token};
pub use totals::Period;
pub use transfer::transfer;
pub use triggers::Cursor;
pub use webhooks::Webhook;

use connections::Connections;
use db::{Db, Params, Server};
use doorbell::Doorbells;
use owner::Owner;
use rusqlite::types::FromSql;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::OnceCell;
use writer::Writer;

const JOURNAL: &str = "journal.sqlite";
const SQLITE_READERS: u32 = 4;
const POSTGRES_CONNECTIONS: u32 = 8;
const SQLITE_LEASE: Duration = Duration::from_secs(30);
const POSTGRES_LEASE: Duration = Duration::from_secs(10);
/// How long a [`Store::patient`] handle waits for PostgreSQL to come back.
const PATIENCE: Duration = Duration::from_secs(120);

/// Where a store is.
#[derive(Clone, Default)]
pub struct Address {
    /// It holds the journal or, beside PostgreSQL, only the key and the first token.
    pub folder: PathBuf,
    pub url: Option<String>,
    /// With a URL, what [`Seal`] derives its key from, in place of the folder's.
    pub key: Option<String>,
    /// If this process freezes for longer, others may take its runs.
    pub lease: Option<Duration>,
}

impl Address {
    /// `store` is a folder or a PostgreSQL URL. By default, and beside a URL, the folder is `.convoke` by the file.
    pub fn new(store: Option<&Path>, cluster_file: &Path) -> Address {
        let url = store.filter(|store| !Store::exists(store)).and_then(Path::to_str).map(str::trim);
        let url = url.filter(|store| db::url::is_meant(store));
        Address {
            folder: store
                .filter(|_| url.is_none())
                .map_or_else(|| cluster_file.with_file_name(".convoke"), Into::into),
            url: url.map(Into::into),
            key: std::env::var("CONVOKE_STORE_KEY").ok().filter(|key| !key.is_empty()),
            lease: None,
        }
    }

    /// The folder, or the URL without its password.
    pub fn shown(&self) -> Result<String> {
        Ok(self.server()?.map_or_else(|| self.folder.display().to_string(), |server| server.to_string()))
    }

    fn server(&self) -> Result<Option<Server>> {
        self.url.as_deref().map(Server::at).transpose()
    }
}

/// A handle to a store. Clones share its connections.
#[derive(Clone)]
pub struct Store {
    inner: Arc<Inner>,
    /// How long it waits for PostgreSQL to come back.
    patience: Duration,
    /// See [`Store::for_cluster`].
    cluster: Arc<str>,
    /// See [`Store::beside_other_files`].
    has_rivals: bool,
}

struct Inner {
    address: Address,
    engine: Engine,
    connections: Arc<Connections>,
    bells: Doorbells,
    /// Made when this handle first takes a run.
    owner: OnceCell<Owner>,
}

enum Engine {
    Sqlite(Writer),
    Postgres(Box<Server>),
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

    /// Opens the store, making it or bringing its format up to date if need be.
    pub async fn open(address: Address) -> Result<Store> {
        blocking(move || {
            let (bells, folder) = (Doorbells::default(), &address.folder);
            let (engine, connections) = match address.server()? {
                Some(server) => {
                    server.check_keeps_sessions()?;
                    let ours = server.clone();
                    let connections = Connections::new(POSTGRES_CONNECTIONS, move || ours.connect());
                    connections
                        .attempt(&mut |db| format::bring_up_to_date(db, folder), std::time::Instant::now())?;
                    (Engine::Postgres(server.into()), connections)
                }
                None => {
                    Store::make_folder(folder)?;
                    transfer::check_not_moved(folder)?;
                    let path = std::path::absolute(folder.join(JOURNAL))?;
                    format::check_not_cut(&path)?;
                    let db = Db::for_writing(&path)?;
                    format::bring_up_to_date(&db, folder)?;
                    format::mark_in_use(&path);
                    let writer = Writer::start(db, bells.clone())?;
                    (Engine::Sqlite(writer), Connections::new(SQLITE_READERS, move || Db::for_reading(&path)))
                }
            };
            let inner = Inner { address, engine, connections, bells, owner: OnceCell::new() };
            Ok(Store {
                inner: Arc::new(inner),
                patience: Duration::ZERO,
                cluster: "".into(),
                has_rivals: false,
            })
        })
        .await
    }

    /// A handle that waits out a restart of the server, for one who holds results that must not be lost. A
    /// write through it may be tried twice.
    pub fn patient(&self) -> Store {
        Store { patience: PATIENCE, ..self.clone() }
    }

    pub fn folder(&self) -> &Path {
        &self.inner.address.folder
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.inner.engine, Engine::Postgres(_))
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnMut(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.inner.connections.run(Box::new(work), self.patience).await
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

    /// Runs `work` in a transaction, and returns once that is on disk. PostgreSQL batches commits by itself.
    async fn write<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Engine::Sqlite(writer) = &self.inner.engine {
            return writer.write(work).await;
        }
        let bells = self.inner.bells.clone();
        self.read(move |db| {
            let result = db.transaction(|| work(db));
            bells.ring(db.mailed.take());
            result
        })
        .await
    }

    /// One statement. Says whether it changed a row.
    async fn change(&self, sql: &'static str, params: impl Params + Send + 'static) -> Result<bool> {
        self.write(move |db| db.changes(sql, &params)).await
    }

    /// Finishes pending writes. SQLite's journal is left as one file, unless another process has it open.
    pub async fn close(&self) {
        self.inner.connections.close().await;
        if let Engine::Sqlite(writer) = &self.inner.engine {
            writer.close().await;
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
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
