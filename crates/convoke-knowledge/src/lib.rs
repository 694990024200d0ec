//! Indexes a folder of documents, and searches it by words and by meaning. Internal to Convoke: nothing here is a
//! stable API.
//!
//! The index is one SQLite file that can always be made again. `folder` brings it up to date with the files, a file in
//! each commit, and `updates` then adds the passages' vectors. A search starts both, and waits for them only briefly.

mod folder;
mod index;
mod passages;
mod ranking;
mod terms;
mod updates;

pub use index::{Counts, Unread};
pub use updates::Progress;

use convoke_core::config::settings::Model;
use convoke_core::data::citations::Passage;
use convoke_core::data::text::{clip, listed};
use convoke_core::{Secrets, digest};
use convoke_models::Embedder;
use index::Index;
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use updates::Jobs;

/// A search goes on by words if the query's vector takes longer.
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);
/// How many passages before and after one [`Knowledge::around`] returns.
const NEIGHBOURS: i64 = 2;
const MAX_UNREAD_NAMED: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: std::io::Error },
    #[error("the index cannot be used: {0}")]
    Index(#[from] rusqlite::Error),
    #[error(transparent)]
    Embeddings(#[from] convoke_models::ModelSetupError),
    #[error("a passage of {file} has no vector: {cause}")]
    Refused { file: String, cause: convoke_models::ModelSetupError },
    #[error("the index was damaged, and is being made again. Try once more")]
    Damaged,
    /// An error of the work in the background, which several searches may be waiting for.
    #[error("{0}")]
    Update(String),
    #[error("indexing stopped: {0}")]
    Stopped(#[from] tokio::task::JoinError),
}

pub struct Settings {
    pub root: PathBuf,
    /// The folder for indexes.
    pub indexes: PathBuf,
    pub embeddings: Option<Model>,
    /// These are masked before a text is stored or embedded.
    pub secrets: Secrets,
    /// Files and folders that are never read.
    pub private: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct SearchResult {
    pub passages: Vec<Passage>,
    /// Why a passage that matches may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    /// The files that could not be read, wholly or in part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_read: Option<String>,
}

/// Clones share their index and their work on it.
#[derive(Clone)]
pub struct Knowledge(Arc<Shared>);

struct Shared {
    settings: Settings,
    embedder: Option<Embedder>,
    index: Index,
    jobs: Jobs,
}

impl Knowledge {
    pub fn open(mut settings: Settings) -> Result<Knowledge, Error> {
        let resolve =
            |path: &PathBuf| path.canonicalize().map_err(|cause| Error::Folder { path: path.clone(), cause });
        index::create_folder(&settings.indexes)?;
        settings.root = resolve(&settings.root)?;
        settings.private = settings.private.iter().chain([&settings.indexes]).flat_map(resolve).collect();
        let embedder = settings.embeddings.clone().map(Embedder::new);
        // A project's index is in `.convoke/knowledge`, and stays valid if the project is moved with its documents.
        let indexes = resolve(&settings.indexes)?;
        let root = indexes.ancestors().nth(2).and_then(|project| settings.root.strip_prefix(project).ok());
        let identity = format!(
            "{}\n{}",
            root.unwrap_or(&settings.root).display(),
            embedder.as_ref().map(Embedder::identity).unwrap_or_default()
        );
        let index = Index::open(&indexes, &digest(identity.as_bytes())[..16])?;
        match index.erase_secrets(&settings.secrets) {
            Err(Error::Index(error)) if index::is_damage(&error) => index.start_again()?,
            result => result?,
        }
        Ok(Knowledge(Arc::new(Shared { settings, embedder, index, jobs: Jobs::default() })))
    }

    pub async fn search(&self, query: &str, limit: usize) -> Result<SearchResult, Error> {
        let mut gaps = Vec::new();
        if !self.refresh().await? {
            gaps.push("some files are still being read. Search again later".to_owned());
        }
        let counts = self.counts().await?;
        let mut vector = None;
        if let Some(embedder) = &self.0.embedder {
            if counts.without_vector > 0 {
                let cause = self
                    .0
                    .jobs
                    .vector_failure()
                    .unwrap_or_else(|| "their vectors are still being made".into());
                let Counts { without_vector, passages } = counts;
                gaps.push(format!(
                    "{without_vector} of {passages} passages were searched by words alone, because {cause}"
                ));
            }
            if counts.without_vector < counts.passages {
                let query = [self.0.settings.secrets.mask(query.into())];
                match tokio::time::timeout(QUERY_TIMEOUT, embedder.embed(&query)).await {
                    Ok(Ok(mut vectors)) => vector = vectors.pop(),
                    Ok(Err(error)) => gaps.push(format!("this search was by words alone, because {error}")),
                    Err(_) => gaps
                        .push("this search was by words alone, because the embedding model is slow".into()),
                }
            }
        }
        let terms = terms::of_query(query);
        let found = self.blocking(move |shared| shared.index.search(&terms, vector.as_ref(), limit)).await?;
        if found.has_other_vectors {
            gaps.push(format!(
                "the embedding model has changed since the index was made. Delete {}",
                self.0.index.path.display()
            ));
        }
        let unread = self.unread().await?;
        let named = unread
            .iter()
            .take(MAX_UNREAD_NAMED)
            .map(|file| format!("{} ({})", file.source, clip(&file.why, 90)));
        let more = match unread.len().saturating_sub(MAX_UNREAD_NAMED) {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        Ok(SearchResult {
            passages: self.masked(found.passages),
            incomplete: (!gaps.is_empty()).then(|| self.0.settings.secrets.mask(gaps.join("; "))),
            not_read: (!unread.is_empty()).then(|| listed(named) + &more),
        })
    }

    /// The passage and its neighbours in its file. It is empty if there is no such passage.
    pub async fn around(&self, id: &str) -> Result<Vec<Passage>, Error> {
        self.refresh_files().await?;
        let id = id.to_owned();
        Ok(self.masked(self.blocking(move |shared| shared.index.around(&id, NEIGHBOURS)).await?))
    }

    /// A process with other secrets may share the index.
    fn masked(&self, passages: Vec<Passage>) -> Vec<Passage> {
        let mask = |own: Passage| Passage { text: self.0.settings.secrets.mask(own.text), ..own };
        passages.into_iter().map(mask).collect()
    }

    pub async fn unread(&self) -> Result<Vec<Unread>, Error> {
        self.blocking(|shared| shared.index.unread()).await
    }

    pub async fn counts(&self) -> Result<Counts, Error> {
        self.blocking(|shared| shared.index.counts()).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.0.clone();
        let work_or_start_again = move || match work(&shared) {
            Err(Error::Index(error)) if index::is_damage(&error) => {
                shared.index.start_again().and(Err(Error::Damaged))
            }
            result => result,
        };
        tokio::task::spawn_blocking(work_or_start_again).await?
    }
}
