//! OAuth logins to MCP servers, stored encrypted in PostgreSQL. One login serves every machine that has the key.

use crate::db::Db;
use crate::service::seal::SealingKey;
use crate::{Engine, Result, Store};
use std::time::Instant;

/// A handle to the stored logins. Its calls block, and may be made on any thread.
#[derive(Clone)]
pub struct Logins {
    store: Store,
}

impl Store {
    /// Returns `None` on SQLite, where logins are files in the store's folder.
    pub fn logins(&self) -> Option<Logins> {
        if self.is_postgres() { Some(Logins { store: self.clone() }) } else { None }
    }
}

impl Logins {
    /// Returns the login of this name, if one was saved with this machine's key.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let rows: Vec<Vec<u8>> =
            self.with_connection(|db| db.values("SELECT sealed FROM logins WHERE name = $1", [name]))?;
        // A machine that uses no login should not need a key.
        if rows.is_empty() {
            return Ok(None);
        }
        let key = self.store.sealing_key()?;
        Ok(rows.iter().find_map(|sealed| key.unseal(name, sealed)))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let key = self.store.sealing_key()?;
        self.with_connection(|db| save_login(db, &key, name, bytes))
    }

    /// Waits for the lock of this name, which is held across all machines until the result is dropped.
    pub fn lock(&self, name: &str) -> Result<impl Send + Sync + use<>> {
        let Engine::Postgres(server) = &self.store.inner.engine else {
            unreachable!("only PostgreSQL has these")
        };
        on_new_thread(|| {
            // The lock belongs to this connection, and ends when it closes.
            let db = server.connect()?;
            db.execute("SELECT pg_advisory_lock(hashtextextended($1, 0))", [name])?;
            Ok(std::sync::Mutex::new(db))
        })
    }

    fn with_connection<T: Send>(&self, mut work: impl FnMut(&Db) -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| self.store.inner.pool.attempt(&mut work, Instant::now()))
    }
}

pub(crate) fn save_login(db: &Db, key: &SealingKey, name: &str, bytes: &[u8]) -> Result<()> {
    let sql = "INSERT INTO logins VALUES ($1, $2, $3) ON CONFLICT (name, seal) DO UPDATE SET sealed = $3";
    db.execute(sql, (name, &key.id, key.seal(name, bytes.into())))
}

/// Runs `work` and waits for it. The caller may be on an executor's thread, where a connection cannot be used.
fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
