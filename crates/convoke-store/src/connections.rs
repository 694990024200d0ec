//! A few connections, opened as they are needed: SQLite's readers, or all that is done on PostgreSQL.

use crate::db::Db;
use crate::error::closed;
use crate::{Error, Result, lock};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

/// Between tries at a server that is not there.
const PAUSE: Duration = Duration::from_millis(200);

/// Boxed, so that the code around it is compiled once for each type of result.
pub(crate) type Work<T> = Box<dyn FnMut(&Db) -> Result<T> + Send>;

pub(crate) struct Connections {
    open: Box<dyn Fn() -> Result<Db> + Send + Sync>,
    most: u32,
    idle: Mutex<Vec<Db>>,
    turns: Arc<Semaphore>,
    /// Why a connection last could not be opened, and when. Those who queued meanwhile do not each wait for it too.
    failed: Mutex<Option<(Instant, Error)>>,
}

impl Connections {
    pub(crate) fn new(most: u32, open: impl Fn() -> Result<Db> + Send + Sync + 'static) -> Arc<Connections> {
        let turns = Arc::new(Semaphore::new(most as usize));
        Arc::new(Connections {
            open: Box::new(open),
            most,
            idle: Mutex::default(),
            turns,
            failed: Mutex::default(),
        })
    }

    /// While the server is lost, it tries again for as long as `patience`, even if the work may have been done.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        mut work: Work<T>,
        patience: Duration,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let (all, asked) = (self.clone(), Instant::now());
            let turn = self.turns.clone().acquire_owned().await.map_err(|_| closed())?;
            let attempt = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                (all.attempt(&mut work, asked), work)
            });
            match attempt.await.map_err(std::io::Error::other)? {
                (Err(Error::Unreachable(_)), undone) if began.elapsed() < patience => work = undone,
                (result, _) => return result,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Blocks. An idle connection may have died since its last use, and then the work goes to a new one.
    pub(crate) fn attempt<T>(&self, work: &mut dyn FnMut(&Db) -> Result<T>, asked: Instant) -> Result<T> {
        let mut idle = lock(&self.idle).pop();
        loop {
            let was_idle = idle.is_some();
            let db = idle.take().map_or_else(|| self.connect(asked), Ok)?;
            let result = work(&db);
            if !matches!(result, Err(Error::Unreachable(_))) {
                db.is_in_doubt.set(false);
                lock(&self.idle).push(db);
                return result;
            }
            lock(&self.idle).clear();
            if !was_idle || db.is_in_doubt.get() {
                return result;
            }
        }
    }

    fn connect(&self, asked: Instant) -> Result<Db> {
        if let Some((_, error)) = lock(&self.failed).as_ref().filter(|(when, _)| *when > asked) {
            return Err(error.clone());
        }
        (self.open)().inspect_err(|error| *lock(&self.failed) = Some((Instant::now(), error.clone())))
    }

    /// Waits for the work under way.
    pub(crate) async fn close(&self) {
        let _all = self.turns.acquire_many(self.most).await;
        self.turns.close();
        lock(&self.idle).clear();
    }
}
