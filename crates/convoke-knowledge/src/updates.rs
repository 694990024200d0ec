//! Brings the index up to date: to the end for a command, or in the background for a search.

use crate::index::Unembedded;
use crate::{Error, Knowledge};
use convoke_models::Embedder;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

/// Searches wait for a job only during its first seconds. So a small change is always seen, and a large one delays little.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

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
    /// Starts `work`, unless the job in `slot` is running or resting.
    fn start(
        slot: &Mutex<Option<Job>>,
        work: impl Future<Output = Result<usize, Error>> + Send + 'static,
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
            let rest = if let Err(Error::Embeddings(_) | Error::Refused { .. }) = result {
                PAUSE_AFTER_FAILURE
            } else {
                Duration::ZERO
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
        let mut refused = None;
        loop {
            let batch = self.blocking(move |shared| shared.index.without_vector(after, size)).await?;
            let Some(last) = batch.last() else { return refused.map_or(Ok(done), Err) };
            after = last.row;
            listener(Progress::Embedding { done, total });
            if self.embed(embedder, &batch).await.is_ok() {
                done += batch.len();
                continue;
            }
            // If the model takes another text, it has refused one of these. That must not hold up the rest.
            embedder.embed(&["test".into()]).await?;
            for passage in batch.chunks(1) {
                match self.embed(embedder, passage).await {
                    Ok(()) => done += 1,
                    Err(Error::Embeddings(cause)) => {
                        refused = Some(Error::Refused { file: passage[0].source.clone(), cause })
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }

    async fn embed(&self, embedder: &Embedder, passages: &[Unembedded]) -> Result<(), Error> {
        let texts: Vec<_> =
            passages.iter().map(|passage| self.0.settings.secrets.mask(passage.text.clone())).collect();
        let vectors = embedder.embed(&texts).await?;
        let rows: Vec<_> = passages.iter().map(|passage| passage.row).collect();
        self.blocking(move |shared| shared.index.set_vectors(&rows, &vectors)).await
    }

    fn start_vectors(&self) -> Job {
        let knowledge = self.clone();
        Job::start(&self.0.jobs.vectors, async move { knowledge.make_vectors(&|_| ()).await })
    }

    /// Returns whether all changes are now in the index.
    pub(crate) async fn refresh_files(&self) -> Result<bool, Error> {
        let asked = Instant::now();
        loop {
            let knowledge = self.clone();
            let job = Job::start(&self.0.jobs.files, async move {
                let changed = knowledge.read_files(&|_| ()).await?;
                if changed > 0 {
                    knowledge.start_vectors();
                }
                Ok(changed)
            });
            // A job that was already running may have listed the folder before the latest change.
            let has_seen_all = job.started >= asked;
            match job.wait(asked + PATIENCE).await {
                Some(Ending { failure: Some(why), .. }) => return Err(Error::Update(why)),
                Some(_) if !has_seen_all => {}
                ending => return Ok(ending.is_some()),
            }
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
