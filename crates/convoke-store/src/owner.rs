//! Whether a run's owner is alive. On PostgreSQL, see `presence`. On SQLite, each owner holds a lock on a
//! file of its own, which the system drops when the process dies, and keeps that file's modification time a
//! lease ahead, which stops if it freezes.

use crate::db::Db;
use crate::{Engine, POSTGRES_LEASE, Result, SQLITE_LEASE, Store, blocking, presence};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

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
            let inner = self.0.clone();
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
        Ok(self.0.owner.get_or_try_init(register).await?.id.clone())
    }
}

fn hold_file(store: &Path, id: &str, lease: Duration, ended: mpsc::Receiver<()>) -> io::Result<PathBuf> {
    let folder = store.join("owners");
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

pub(crate) fn is_alive(db: &Db, store: &Path, id: &str) -> Result<bool> {
    match db.is_postgres() {
        true => Ok(db.value::<i64>("SELECT 1 FROM alive WHERE id = ?1", [id])?.is_some()),
        false => Ok(holds_file(store, id)?),
    }
}

fn holds_file(store: &Path, id: &str) -> io::Result<bool> {
    let file = match File::open(store.join("owners").join(id)) {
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
