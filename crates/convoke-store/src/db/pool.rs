//! A small pool of connections, opened as they are needed. It serves SQLite's reads, and both reads and writes
//! on PostgreSQL.

use crate::db::Db;
use crate::error::closed;
use crate::{Error, Result, lock};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

/// The pause between attempts to reach a server that is down.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What to do with a connection. It is boxed so that the pool is compiled only once for each type of result.
pub(crate) type Work<T> = Box<dyn FnMut(&Db) -> Result<T> + Send>;

/// At most `size` connections, each used by one caller at a time.
pub(crate) struct Pool {
    open: Box<dyn Fn() -> Result<Db> + Send + Sync>,
    size: u32,
    idle: Mutex<Vec<Db>>,
    permits: Arc<Semaphore>,
    /// When and why opening a connection last failed. Callers that were already queued get the same error, so
    /// that each does not wait for its own timeout.
    last_connect_failure: Mutex<Option<(Instant, Error)>>,
}

impl Pool {
    pub(crate) fn new(size: u32, open: impl Fn() -> Result<Db> + Send + Sync + 'static) -> Arc<Pool> {
        let permits = Arc::new(Semaphore::new(size as usize));
        Arc::new(Pool {
            open: Box::new(open),
            size,
            idle: Mutex::default(),
            permits,
            last_connect_failure: Mutex::default(),
        })
    }

    /// Runs `work` on a blocking thread. While the server is unreachable, it retries for up to `retry_window`,
    /// even if an earlier attempt may have taken effect.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        mut work: Work<T>,
        retry_window: Duration,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let pool = self.clone();
            let queued_at = Instant::now();
            let permit = self.permits.clone().acquire_owned().await.map_err(|_| closed())?;
            let attempt = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                (pool.attempt(&mut work, queued_at), work)
            });
            let (result, same_work) = attempt.await.map_err(std::io::Error::other)?;
            let should_retry = matches!(result, Err(Error::Unreachable(_))) && began.elapsed() < retry_window;
            if !should_retry {
                return result;
            }
            work = same_work;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Runs `work` on this thread. If an idle connection turns out to have died, the work is repeated on a new
    /// one, unless its commit may have taken effect.
    pub(crate) fn attempt<T>(&self, work: &mut dyn FnMut(&Db) -> Result<T>, queued_at: Instant) -> Result<T> {
        let mut idle = lock(&self.idle).pop();
        loop {
            let was_idle = idle.is_some();
            let db = match idle.take() {
                Some(db) => db,
                None => self.connect(queued_at)?,
            };
            let result = work(&db);
            if !matches!(result, Err(Error::Unreachable(_))) {
                lock(&self.idle).push(db);
                return result;
            }
            lock(&self.idle).clear();
            if !was_idle || db.is_in_doubt() {
                return result;
            }
        }
    }

    fn connect(&self, queued_at: Instant) -> Result<Db> {
        if let Some((_, error)) =
            lock(&self.last_connect_failure).as_ref().filter(|(when, _)| *when > queued_at)
        {
            return Err(error.clone());
        }
        (self.open)()
            .inspect_err(|error| *lock(&self.last_connect_failure) = Some((Instant::now(), error.clone())))
    }

    /// Waits for the work in progress, then closes every connection.
    pub(crate) async fn close(&self) {
        // This fails only if the pool is already closed.
        let _all_permits = self.permits.acquire_many(self.size).await;
        self.permits.close();
        lock(&self.idle).clear();
    }
}
