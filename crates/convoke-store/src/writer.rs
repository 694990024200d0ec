//! The process's one writer, on a thread of its own. Whatever queues up during a commit goes into the next
//! one, so many runs share each sync of the disk.

use crate::db::Db;
use crate::doorbell::Doorbells;
use crate::error::closed;
use crate::{Error, Result};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

const BATCH: usize = 512;
/// How often it looks for other processes' mail, while this one has a run.
const POLL: Duration = Duration::from_millis(100);

/// Tells a job's caller its result, once the batch is on disk.
type Acknowledge = Box<dyn FnOnce() + Send>;
type Work = Box<dyn FnOnce(&Db) -> Result<Acknowledge> + Send>;

enum Message {
    Job {
        work: Work,
        failed: oneshot::Sender<Error>,
    },
    /// It is dropped once the connection is.
    Close(oneshot::Sender<()>),
}

pub(crate) struct Writer(Sender<Message>);

impl Writer {
    pub(crate) fn start(db: Db, bells: Doorbells) -> Result<Writer> {
        let (sender, queue) = mpsc::channel();
        std::thread::Builder::new().name("writer".into()).spawn(move || serve(db, &bells, &queue))?;
        Ok(Writer(sender))
    }

    /// Runs `work` in a transaction, and returns once that is on disk. `work` may end in [`Error::Refused`]
    /// or [`Error::LeaseLost`] only before it has changed anything, because the rest of its batch goes ahead.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let (failed, failure) = oneshot::channel();
        let work: Work = Box::new(|db| match work(db) {
            result @ (Ok(_) | Err(Error::Refused(_) | Error::LeaseLost(_))) => {
                Ok(Box::new(move || drop(done.send(result))))
            }
            Err(error) => Err(error),
        });
        drop(self.0.send(Message::Job { work, failed }));
        match result.await {
            Ok(result) => result,
            Err(_) => Err(failure.await.unwrap_or_else(|_| closed())),
        }
    }

    pub(crate) async fn close(&self) {
        let (done, closed) = oneshot::channel();
        drop(self.0.send(Message::Close(done)));
        drop(closed.await);
    }
}

fn serve(db: Db, bells: &Doorbells, queue: &Receiver<Message>) {
    let (mut closers, mut looked, mut version) = (Vec::new(), Instant::now(), None);
    while closers.is_empty() {
        // Bells are hung only by jobs, so with none there is nothing to wake for.
        let first = match queue.recv_timeout(if bells.is_empty() {
            Duration::MAX
        } else {
            POLL.saturating_sub(looked.elapsed())
        }) {
            Err(RecvTimeoutError::Disconnected) => break,
            first => first.ok(),
        };
        let mut jobs =
            first.into_iter().chain(queue.try_iter()).take(BATCH).filter_map(|message| match message {
                Message::Job { work, failed } => Some((work, failed)),
                Message::Close(done) => {
                    closers.push(done);
                    None
                }
            });
        if let Some(job) = jobs.next() {
            commit(&db, bells, job, jobs);
        }
        if looked.elapsed() >= POLL {
            // If this fails, so will each driver's next commit, and that says why.
            drop(bells.look_outside(&db, &mut version));
            looked = Instant::now();
        }
    }
    drop(db);
}

type Job = (Work, oneshot::Sender<Error>);

/// Jobs that arrive while the first are being worked join the batch.
fn commit(db: &Db, bells: &Doorbells, (first, caller): Job, rest: impl Iterator<Item = Job>) {
    let mut callers = vec![caller];
    let mut batch = std::iter::once(first).chain(rest.map(|(work, caller)| {
        callers.push(caller);
        work
    }));
    match db.transaction(|| batch.by_ref().map(|work| work(db)).collect::<Result<Vec<_>>>()) {
        Ok(acknowledgements) => acknowledgements.into_iter().for_each(|acknowledge| acknowledge()),
        Err(error) => {
            // Those that have queued meanwhile fail too, or each would wait out a locked store in its turn.
            batch.for_each(drop);
            callers.into_iter().for_each(|caller| drop(caller.send(error.clone())));
        }
    }
    bells.ring(db.mailed.take());
}
