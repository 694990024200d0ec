//! Brings the index up to date: to the end for a command, or in the background for a search.

use crate::{Error, Knowledge};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

/// Searches wait for a job only during its first seconds. So a small change is always seen, and a large one delays little.
const PATIENCE: Duration = Duration::from_secs(10);
/// A folder that takes longer than this to list is listed at most a twentieth of the time.
const SLOW_LISTING: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// One batch may fail because of its text. This many in a row mean that the model does not work.
const MAX_FAILED_BATCHES: usize = 2;

#[derive(Clone, Copy)]
pub enum Progress {
    Reading { done: usize, total: usize },
    Embedding { done: usize, total: usize },
}

type Listener<'a> = &'a (dyn Fn(Progress) + Sync);

/// How a job in the background ended.
#[derive(Clone)]
struct Ending {
    failure: Option<String>,
    /// It is not started again before this.
    rests_until: Instant,
}

#[derive(Clone)]
struct Job {
    started: Instant,
    ending: watch::Receiver<Option<Ending>>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    files: Mutex<Option<Job>>,
    vectors: Mutex<Option<Job>>,
}

fn lock(job: &Mutex<Option<Job>>) -> MutexGuard<'_, Option<Job>> {
    job.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Jobs {
    pub(crate) fn vector_failure(&self) -> Option<String> {
        lock(&self.vectors).as_ref()?.ending.borrow().as_ref()?.failure.clone()
    }
}

impl Job {
    /// Starts `work`, unless the job in `slot` is running or resting. `work` returns how long to rest.
    fn start(
        slot: &Mutex<Option<Job>>,
        work: impl Future<Output = Result<Duration, Error>> + Send + 'static,
    ) -> Job {
        let mut slot = lock(slot);
        let is_current = |job: &&Job| {
            job.ending.borrow().as_ref().is_none_or(|ending| ending.rests_until > Instant::now())
        };
        if let Some(job) = slot.as_ref().filter(is_current) {
            return job.clone();
        }
        let (sender, ending) = watch::channel(None);
        tokio::spawn(async move {
            let result = work.await;
            let rest = match &result {
                Ok(rest) => *rest,
                Err(Error::Embeddings(_)) => PAUSE_AFTER_FAILURE,
                Err(_) => Duration::ZERO,
            };
            sender.send_replace(Some(Ending {
                failure: result.err().map(|error| error.to_string()),
                rests_until: Instant::now() + rest,
            }));
        });
        slot.insert(Job { started: Instant::now(), ending }).clone()
    }

    /// `None` if it is still running at the deadline.
    async fn wait(mut self, deadline: Instant) -> Option<Ending> {
        let ended = tokio::time::timeout_at(
            deadline.min(self.started + PATIENCE),
            self.ending.wait_for(Option::is_some),
        )
        .await;
        ended.ok()?.ok()?.clone()
    }
}

impl Knowledge {
    /// Reads the files that have changed, and returns how many there were.
    pub async fn read_files(&self, listener: Listener<'_>) -> Result<usize, Error> {
        let changes = self.blocking(|shared| shared.find_changes()).await?;
        let total = changes.changed.len();
        for (done, file) in changes.changed.into_iter().enumerate() {
            listener(Progress::Reading { done, total });
            self.blocking(|shared| shared.read_into_index(file)).await?;
        }
        // These go last, so that a file that was only moved keeps its vectors.
        let count = total + changes.deleted.len();
        if !changes.deleted.is_empty() {
            self.blocking(move |shared| shared.index.delete(&changes.deleted)).await?;
        }
        Ok(count)
    }

    /// Makes the vectors that are missing, and returns how many there were.
    pub async fn make_vectors(&self, listener: Listener<'_>) -> Result<usize, Error> {
        let Some(embedder) = &self.0.embedder else { return Ok(0) };
        let total = self.counts().await?.without_vector;
        let size = embedder.batch_size();
        let mut done = 0;
        let mut after = 0;
        let mut failure = None;
        let mut failed_in_a_row = 0;
        while failed_in_a_row < MAX_FAILED_BATCHES {
            let batch = self.blocking(move |shared| shared.index.without_vector(after, size)).await?;
            let (rows, texts): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let Some(last) = rows.last() else { break };
            after = *last;
            listener(Progress::Embedding { done, total });
            match embedder.embed(&texts).await {
                Ok(vectors) => {
                    failed_in_a_row = 0;
                    done += rows.len();
                    self.blocking(move |shared| shared.index.set_vectors(&rows, &vectors)).await?;
                }
                Err(error) => {
                    failed_in_a_row += 1;
                    failure = Some(error);
                }
            }
        }
        failure.map_or(Ok(done), |error| Err(error.into()))
    }

    fn start_vectors(&self) -> Job {
        let knowledge = self.clone();
        Job::start(&self.0.jobs.vectors, async move {
            knowledge.make_vectors(&|_| ()).await.map(|_| Duration::ZERO)
        })
    }

    /// Returns whether all changes are now in the index.
    pub(crate) async fn refresh_files(&self) -> Result<bool, Error> {
        let knowledge = self.clone();
        let job = Job::start(&self.0.jobs.files, async move {
            let started = Instant::now();
            let changed = knowledge.read_files(&|_| ()).await?;
            if changed > 0 {
                knowledge.start_vectors();
            }
            Ok(if changed == 0 && started.elapsed() > SLOW_LISTING {
                started.elapsed() * 20
            } else {
                Duration::ZERO
            })
        });
        match job.wait(Instant::now() + PATIENCE).await {
            Some(Ending { failure: Some(why), .. }) => Err(Error::Update(why)),
            ending => Ok(ending.is_some()),
        }
    }

    /// Returns whether all changes are now in the index. Some may still lack their vectors.
    pub(crate) async fn refresh(&self) -> Result<bool, Error> {
        let deadline = Instant::now() + PATIENCE;
        let is_current = self.refresh_files().await?;
        self.start_vectors().wait(deadline).await;
        Ok(is_current)
    }
}
