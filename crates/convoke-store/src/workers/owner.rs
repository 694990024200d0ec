//! Registering this process as an owner of runs, and telling whether another owner is alive.
//!
//! On SQLite, each owner locks a file of its own, and the operating system releases that lock when the process
//! dies. The owner also keeps the file's modification time one lease in the future, which stops if the process
//! freezes. For PostgreSQL, see `heartbeat`.

use crate::db::Db;
use crate::db::format::OWNERS_FOLDER;
use crate::db::wakeup::Wakeups;
use crate::workers::heartbeat::start_heartbeat;
use crate::{Engine, Inner, Result, Store, blocking};
use convoke_core::RunId;
use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

const SQLITE_LEASE: Duration = Duration::from_secs(30);
const POSTGRES_LEASE: Duration = Duration::from_secs(10);
/// An unlocked file must be this old to be removed, which spares one that is created but not yet locked.
const STALE_FILE_AGE: Duration = Duration::from_secs(3600);

/// This process's identity as an owner of runs. Other processes see it as alive until it is dropped.
pub(crate) struct Owner {
    id: String,
    /// The file that it holds locked, on SQLite.
    file: Option<PathBuf>,
    /// Dropping this stops the heartbeat thread.
    _keep_alive: mpsc::Sender<()>,
}

impl Store {
    /// This process's id as an owner. The first call registers it and starts its heartbeat.
    pub(crate) async fn owner(&self) -> Result<String> {
        let register = || {
            let inner = self.inner.clone();
            blocking(move || register_owner(&inner))
        };
        Ok(self.inner.owner.get_or_try_init(register).await?.id.clone())
    }
}

fn register_owner(inner: &Inner) -> Result<Owner> {
    let id = format!("{}-{:08x}", std::process::id(), fastrand::u32(..));
    let (keep_alive, stop) = mpsc::channel();
    let file = match &inner.engine {
        Engine::Sqlite(_) => {
            let lease = inner.address.lease.unwrap_or(SQLITE_LEASE);
            Some(hold_file(&inner.address.folder, &id, lease, stop)?)
        }
        Engine::Postgres(server) => {
            let lease = inner.address.lease.unwrap_or(POSTGRES_LEASE);
            start_heartbeat(server, &id, lease, inner.wakeups.clone(), stop)?;
            None
        }
    };
    Ok(Owner { id, file, _keep_alive: keep_alive })
}

/// Creates and locks the owner's file, and keeps its modification time ahead until `stop` loses its sender.
fn hold_file(store: &Path, id: &str, lease: Duration, stop: mpsc::Receiver<()>) -> io::Result<PathBuf> {
    let folder = store.join(OWNERS_FOLDER);
    fs::create_dir_all(&folder)?;
    remove_stale_files(&folder);
    let path = folder.join(id);
    let file = File::create_new(&path)?;
    file.lock()?;
    file.set_modified(SystemTime::now() + lease)?;
    // The heartbeat has its own thread, so that a busy executor is not mistaken for a frozen process.
    std::thread::Builder::new().name("heartbeat".into()).spawn(move || {
        while stop.recv_timeout(lease / 4) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = file.set_modified(SystemTime::now() + lease) {
tracing::warn!(%error, "the lease was not renewed, so another process may take this one's runs");
}
        }
    })?;
    Ok(path)
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(path) = &self.file {
            remove_owner_file(path);
        }
    }
}

/// Tells whether a run's owner is still working on it. It checks each other process only once.
pub(crate) struct Liveness {
    folder: PathBuf,
    own_id: Option<String>,
    wakeups: Wakeups,
    alive_by_owner: HashMap<String, bool>,
}

impl Liveness {
    pub(crate) fn new(store: &Store) -> Liveness {
        let own_id = store.inner.owner.get().map(|owner| owner.id.clone());
        Liveness {
            folder: store.folder().into(),
            own_id,
            wakeups: store.inner.wakeups.clone(),
            alive_by_owner: HashMap::new(),
        }
    }

    /// This process may be alive and yet have dropped the run, as when a full disk kept it from recording the
    /// release. So for its own runs, the test is whether a lease still holds the run's wakeup.
    pub(crate) fn is_working(&mut self, db: &Db, owner: &str, run: &RunId) -> Result<bool> {
        if self.own_id.as_deref() == Some(owner) {
            return Ok(self.wakeups.contains(run));
        }
        self.is_alive(db, owner)
    }

    pub(crate) fn is_alive(&mut self, db: &Db, owner: &str) -> Result<bool> {
        if let Some(is_alive) = self.alive_by_owner.get(owner) {
            return Ok(*is_alive);
        }
        let is_alive = if db.is_postgres() {
            db.value::<i64>("SELECT 1 FROM alive WHERE id = $1", [owner])?.is_some()
        } else {
            is_file_held(&self.folder, owner)?
        };
        self.alive_by_owner.insert(owner.into(), is_alive);
        Ok(is_alive)
    }
}

fn is_file_held(store: &Path, id: &str) -> io::Result<bool> {
    let file = match File::open(store.join(OWNERS_FOLDER).join(id)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(file.metadata()?.modified()? > SystemTime::now()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Removes the files of owners that were killed.
fn remove_stale_files(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(STALE_FILE_AGE)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok())
        {
            remove_owner_file(&entry.path());
        }
    }
}

/// A file that stays behind is harmless, because an unlocked file counts as a dead owner.
fn remove_owner_file(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!(%error, path = %path.display(), "an owner's file was not removed");
    }
}
