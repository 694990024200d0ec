//! A few connections for reading, opened as they are needed.

use crate::db::Db;
use crate::error::closed;
use crate::{Result, lock};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::sync::Semaphore;

const CONNECTIONS: u32 = 4;

/// Boxed, so that the code around it is compiled once for each type of result.
type Work<T> = Box<dyn FnOnce(&Db) -> Result<T> + Send>;

pub(crate) struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Db>>,
    turns: Arc<Semaphore>,
}

impl Readers {
    pub(crate) fn new(path: PathBuf) -> Arc<Readers> {
        Arc::new(Readers {
            path,
            idle: Mutex::default(),
            turns: Arc::new(Semaphore::new(CONNECTIONS as usize)),
        })
    }

    pub(crate) async fn read<T: Send + 'static>(self: &Arc<Self>, work: Work<T>) -> Result<T> {
        let (readers, turn) = (self.clone(), self.turns.clone().acquire_owned().await.map_err(|_| closed())?);
        let reading = tokio::task::spawn_blocking(move || {
            let (_turn, idle) = (turn, lock(&readers.idle).pop());
            let db = idle.map_or_else(|| Db::for_reading(&readers.path), Ok)?;
            let result = work(&db);
            lock(&readers.idle).push(db);
            result
        });
        reading.await.map_err(std::io::Error::other)?
    }

    /// Waits for the reads under way.
    pub(crate) async fn close(&self) {
        let _all = self.turns.acquire_many(CONNECTIONS).await;
        self.turns.close();
        lock(&self.idle).clear();
    }
}
