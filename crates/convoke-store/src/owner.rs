//! Whether a run's owner is alive. On PostgreSQL, see `presence`. On SQLite, each owner holds a lock on a
//! file of its own, which the system drops when the process dies, and keeps that file's modification time a
//! lease ahead, which stops if it freezes.

use crate::db::Db;
use crate::doorbell::Doorbells;
use crate::{Engine, POSTGRES_LEASE, Result, SQLITE_LEASE, Store, blocking, presence};
use convoke_core::RunId;
use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

/// The folder, in the store's, of the owners' files.
pub(crate) const OWNERS: &str = "owners";

pub(crate) struct Owner {
    pub(crate) id: String,
    file: Option<PathBuf>,
    /// Dropping it ends the heartbeat.
    _alive: mpsc::Sender<()>,
}

impl Store {
    /// This handle's name as an owner.
    pub(crate) async fn owner(&self) -> Result<String> {
        let register = || {
            let inner = self.inner.clone();
            blocking(move || {
                let (id, (alive, ended)) =
                    (format!("{}-{:08x}", std::process::id(), fastrand::u32(..)), mpsc::channel());
                let (folder, lease) = (&inner.address.folder, inner.address.lease);
                let file = match &inner.engine {
                    Engine::Sqlite(_) => Some(hold_file(folder, &id, lease.unwrap_or(SQLITE_LEASE), ended)?),
                    Engine::Postgres(server) => {
                        presence::keep(
                            server,
                            &id,
                            lease.unwrap_or(POSTGRES_LEASE),
                            inner.bells.clone(),
                            ended,
                        )?;
                        None
                    }
                };
                Ok(Owner { id, file, _alive: alive })
            })
        };
        Ok(self.inner.owner.get_or_try_init(register).await?.id.clone())
    }
}

fn hold_file(store: &Path, id: &str, lease: Duration, ended: mpsc::Receiver<()>) -> io::Result<PathBuf> {
    let folder = store.join(OWNERS);
    fs::create_dir_all(&folder)?;
    sweep(&folder);
    let path = folder.join(id);
    let file = File::create_new(&path)?;
    file.lock()?;
    file.set_modified(SystemTime::now() + lease)?;
    // A thread of its own, so that a busy executor is not taken for a frozen process.
    std::thread::Builder::new().name("heartbeat".into()).spawn(move || {
        while ended.recv_timeout(lease / 4) == Err(RecvTimeoutError::Timeout) {
            drop(file.set_modified(SystemTime::now() + lease));
        }
    })?;
    Ok(path)
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.file.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// Tells whether a run's owner is still working on it.
pub(crate) struct Liveness {
    folder: PathBuf,
    me: Option<String>,
    bells: Doorbells,
    others: HashMap<String, bool>,
}

impl Liveness {
    pub(crate) fn new(store: &Store) -> Liveness {
        let me = store.inner.owner.get().map(|owner| owner.id.clone());
        Liveness {
            folder: store.folder().into(),
            me,
            bells: store.inner.bells.clone(),
            others: HashMap::new(),
        }
    }

    /// This process may be alive and yet have dropped the run, as when a full disk kept it from saying so. A bell
    /// is hung before a claim commits, and for as long as its lease is held.
    pub(crate) fn is_working(&mut self, db: &Db, owner: &str, run: &RunId) -> Result<bool> {
        if self.me.as_deref() == Some(owner) {
            return Ok(self.bells.has(run));
        }
        if let Some(is_alive) = self.others.get(owner) {
            return Ok(*is_alive);
        }
        let is_alive = if db.is_postgres() {
            db.value::<i64>("SELECT 1 FROM alive WHERE id = ?1", [owner])?.is_some()
        } else {
            holds_file(&self.folder, owner)?
        };
        self.others.insert(owner.into(), is_alive);
        Ok(is_alive)
    }
}

fn holds_file(store: &Path, id: &str) -> io::Result<bool> {
    let file = match File::open(store.join(OWNERS).join(id)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(file.metadata()?.modified()? > SystemTime::now()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Removes the files of killed owners. The age test spares one that is made but not yet locked.
fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(Duration::from_secs(3600))
            && File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok())
        {
            drop(fs::remove_file(entry.path()));
        }
    }
}
