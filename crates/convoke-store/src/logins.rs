//! OAuth logins on PostgreSQL, sealed, so that one login serves every machine that has the key.

use crate::db::Db;
use crate::{Engine, Result, Seal, Store};
use std::time::Instant;

/// Its calls block, and may be made on any thread.
#[derive(Clone)]
pub struct Logins(Store);

impl Store {
    /// `None` on SQLite, whose logins are files in its folder.
    pub fn logins(&self) -> Option<Logins> {
        self.is_postgres().then(|| Logins(self.clone()))
    }
}

pub(crate) fn save(db: &Db, seal: &Seal, name: &str, bytes: &[u8]) -> Result<()> {
    let sql = "INSERT INTO logins VALUES (?1, ?2, ?3) ON CONFLICT (name, seal) DO UPDATE SET sealed = ?3";
    db.execute(sql, (name, &seal.name, seal.seal(name, bytes.into())))
}

/// A connection cannot be used on an executor's thread.
fn aside<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Logins {
    fn with<T: Send>(&self, mut work: impl FnMut(&Db) -> Result<T> + Send) -> Result<T> {
        aside(|| self.0.inner.connections.attempt(&mut work, Instant::now()))
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let rows: Vec<Vec<u8>> =
            self.with(|db| db.values("SELECT sealed FROM logins WHERE name = ?1", [name]))?;
        // A machine that needs no login needs no key.
        let seal = (!rows.is_empty()).then(|| self.0.seal()).transpose()?;
        Ok(rows.iter().find_map(|sealed| seal.as_ref()?.unseal(name, sealed)))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let seal = self.0.seal()?;
        self.with(|db| save(db, &seal, name, bytes))
    }

    /// Waits for a lock of this name, which is held across all machines until the result is dropped.
    pub fn turn(&self, name: &str) -> Result<impl Send + Sync + use<>> {
        let Engine::Postgres(server) = &self.0.inner.engine else {
            unreachable!("only PostgreSQL has these")
        };
        aside(|| {
            let db = server.connect()?;
            db.execute("SELECT pg_advisory_lock(hashtextextended(?1, 0))", [name])?;
            Ok(std::sync::Mutex::new(db))
        })
    }
}
