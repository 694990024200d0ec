//! The process's one SQLite writer, on a thread of its own. Writes that queue up during a commit all go into the
//! next one, so many runs share each sync of the disk.

use crate::db::Db;
use crate::db::wakeup::Wakeups;
use crate::error::closed;
use crate::{Error, Result};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

const MAX_BATCH: usize = 512;
/// How often the thread checks for events from other processes, while this process owns a run.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Sends a job's result to its caller. It is called once the batch is on disk.
type Acknowledge = Box<dyn FnOnce() + Send>;
type Work = Box<dyn FnOnce(&Db) -> Result<Acknowledge> + Send>;

/// One caller's write.
struct Job {
    work: Work,
    /// Receives the error if the whole batch fails.
    on_failure: oneshot::Sender<Error>,
}

enum Message {
    Job(Job),
    /// Stops the thread, which drops this sender once the connection is closed.
    Close(oneshot::Sender<()>),
}

/// A handle to the writer thread.
pub(crate) struct Writer {
    queue: Sender<Message>,
}

impl Writer {
    pub(crate) fn start(db: Db, wakeups: Wakeups) -> Result<Writer> {
        let (queue, messages) = mpsc::channel();
        std::thread::Builder::new().name("writer".into()).spawn(move || serve(db, &wakeups, &messages))?;
        Ok(Writer { queue })
    }

    /// Runs `work` in a transaction, and returns once that is on disk. `work` may return [`Error::Refused`] or
    /// [`Error::LeaseLost`] only before it has changed anything, because the rest of its batch is still committed.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (on_commit, result) = oneshot::channel();
        let (on_failure, failure) = oneshot::channel();
        let work: Work = Box::new(|db| match work(db) {
            result @ (Ok(_) | Err(Error::Refused(_) | Error::LeaseLost(_))) => Ok(Box::new(move || {
                // The caller may have stopped waiting.
                on_commit.send(result).ok();
            })),
            Err(error) => Err(error),
        });
        // If the thread has stopped, the job is dropped with both its senders, which is reported below.
        self.queue.send(Message::Job(Job { work, on_failure })).ok();
        match result.await {
            Ok(result) => result,
            Err(_) => Err(failure.await.unwrap_or_else(|_| closed())),
        }
    }

    /// Waits until the queued writes are done and the connection is closed.
    pub(crate) async fn close(&self) {
        let (on_close, has_closed) = oneshot::channel();
        // The thread may have stopped already.
        self.queue.send(Message::Close(on_close)).ok();
        // Nothing is ever sent: the sender's drop is the signal.
        has_closed.await.ok();
    }
}

/// The writer thread's loop.
fn serve(db: Db, wakeups: &Wakeups, messages: &Receiver<Message>) {
    let mut close_requests = Vec::new();
    let mut last_poll = Instant::now();
    let mut data_version = None;
    while close_requests.is_empty() {
        // Only jobs register wakeups. With none registered, there is nothing to poll for until a job comes.
        let timeout = if wakeups.is_empty() {
            Duration::MAX
        } else {
            POLL_INTERVAL.saturating_sub(last_poll.elapsed())
        };
        let first = match messages.recv_timeout(timeout) {
            Ok(message) => Some(message),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        let batch = first.into_iter().chain(messages.try_iter()).take(MAX_BATCH);
        let mut jobs = batch.filter_map(|message| match message {
            Message::Job(job) => Some(job),
            Message::Close(on_close) => {
                close_requests.push(on_close);
                None
            }
        });
        if let Some(job) = jobs.next() {
            commit_batch(&db, wakeups, job, jobs);
        }
        if last_poll.elapsed() >= POLL_INTERVAL {
            // If this fails, so will each driver's next commit, and that reports the cause.
            if let Err(error) = wakeups.poll_sqlite(&db, &mut data_version) {
                tracing::debug!(%error, "checking for other processes' events failed");
            }
            last_poll = Instant::now();
        }
    }
    // The connection must close before `close_requests` is dropped.
    drop(db);
}

/// Commits the jobs in one transaction. `rest` is read lazily, so jobs that arrive meanwhile join the batch.
fn commit_batch(db: &Db, wakeups: &Wakeups, first: Job, rest: impl Iterator<Item = Job>) {
    let mut callers = vec![first.on_failure];
    let mut batch = std::iter::once(first.work).chain(rest.map(|job| {
        callers.push(job.on_failure);
        job.work
    }));
    let result = db.transaction(|| batch.by_ref().map(|work| work(db)).collect::<Result<Vec<_>>>());
    // This comes first, so that a run knows of a message by the time its sender is told that it has arrived.
    wakeups.wake(db.runs_to_wake.take());
    match result {
        Ok(acknowledgements) => {
            for acknowledge in acknowledgements {
                acknowledge();
            }
        }
        Err(error) => {
            // Jobs that queued meanwhile fail too. Otherwise each would wait for a locked store in its turn.
            batch.for_each(drop);
            for caller in callers {
                // The caller may have stopped waiting.
                caller.send(error.clone()).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use convoke_core::RunId;

    #[test]
    fn a_run_is_woken_before_the_write_that_concerns_it_is_acknowledged() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::for_writing(&folder.path().join("journal")).unwrap();
        let wakeups = Wakeups::default();
        let run = RunId::new("run");
        let wakeup = wakeups.register(&run);
        let (report, was_woken) = mpsc::channel();
        let acknowledge: Acknowledge =
            Box::new(move || report.send(std::pin::pin!(wakeup.notify.notified()).enable()).unwrap());
        let work: Work = Box::new(|db| {
            db.runs_to_wake.borrow_mut().push(run);
            Ok(acknowledge)
        });
        commit_batch(&db, &wakeups, Job { work, on_failure: oneshot::channel().0 }, std::iter::empty());
        assert_eq!(was_woken.try_recv(), Ok(true));
    }
}
