//! Does one connection's network I/O on the thread that calls it. A statement then needs no switch of threads, and a busy
//! application cannot delay a commit or a heartbeat.

use crate::{Error, Result};
use convoke_postgres::driver;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

/// A runtime with no thread of its own. Its tasks run only during [`Executor::block_on`].
pub(super) struct Executor {
    /// It is `None` only while this is dropped.
    runtime: Option<Runtime>,
}

impl Executor {
    pub(super) fn new() -> Result<Executor> {
        Ok(Executor { runtime: Some(Builder::new_current_thread().enable_all().build()?) })
    }

    /// Blocks this thread until the call ends or times out. It panics on an async executor's thread.
    pub(super) fn block_on<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = std::result::Result<T, driver::Error>>,
    ) -> Result<T> {
        let runtime = self.runtime.as_ref().expect("it has not been dropped");
        match runtime.block_on(async { tokio::time::timeout(timeout, call).await }) {
            Ok(answer) => Ok(answer?),
            Err(_) => Err(Error::Unreachable(format!("no answer within {timeout:?}"))),
        }
    }
}

/// A connection may be dropped in async code, where a runtime's usual drop panics.
impl Drop for Executor {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
