//! Downloads and quantises a model into the cache. A file gets its final name only once it is complete.

use crate::{Error, ModelSource, PreparationStep, file_error, run_on_thread, weights};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) const QUANTISED: &str = "model-q8_0.gguf";
pub(crate) const CHECKPOINT: &str = "model.safetensors";

/// Where the files of a prepared model are.
pub(crate) struct ModelFiles {
    /// The folder that holds `config.json` and `tokenizer.json`.
    pub(crate) folder: PathBuf,
    pub(crate) quantised: PathBuf,
}

pub(crate) async fn ensure_cached(
    source: &ModelSource,
    progress: &(dyn Fn(PreparationStep) + Sync),
) -> Result<ModelFiles, Error> {
    let cache = cache_folder(source)?;
    fs::create_dir_all(&cache).map_err(file_error(&cache))?;
    let folder = match source {
        ModelSource::Hub(_) => cache.clone(),
        ModelSource::Folder(folder) => folder.clone(),
    };
    let files = ModelFiles { folder, quantised: cache.join(QUANTISED) };
    if files.quantised.exists() {
        return Ok(files);
    }
    let _lock_guard = lock(&cache).await?;
    if files.quantised.exists() {
        return Ok(files);
    }
    for name in ["config.json", "tokenizer.json", CHECKPOINT] {
        if let ModelSource::Hub(repository) = source {
            let quiet = |_| ();
            fetch(repository, name, &cache, if name == CHECKPOINT { progress } else { &quiet }).await?;
        }
        // The configuration is checked first, so that gigabytes are not downloaded for a model that cannot run.
        if name == "config.json" {
            weights::Config::read(&files.folder)?;
        }
    }
    progress(PreparationStep::Quantising);
    let checkpoint = files.folder.join(CHECKPOINT);
    let quantised = files.quantised.clone();
    run_on_thread(move || write_atomically(&quantised, |file| weights::quantise(&checkpoint, file))).await?;
    // A downloaded checkpoint is no longer needed. If it cannot be deleted, it only wastes space.
    if let ModelSource::Hub(_) = source
        && let Err(error) = fs::remove_file(cache.join(CHECKPOINT))
    {
        tracing::warn!(%error, "cannot delete the downloaded checkpoint");
    }
    Ok(files)
}

/// Downloads a model that is used as it is. Returns its folder.
pub(crate) async fn ensure_downloaded(
    source: &ModelSource,
    progress: &(dyn Fn(PreparationStep) + Sync),
) -> Result<PathBuf, Error> {
    let repository = match source {
        ModelSource::Hub(repository) => repository,
        ModelSource::Folder(folder) => return Ok(folder.clone()),
    };
    let cache = cache_folder(source)?;
    if !cache.join(CHECKPOINT).exists() {
        fs::create_dir_all(&cache).map_err(file_error(&cache))?;
        let _lock_guard = lock(&cache).await?;
        for name in ["config.json", "tokenizer.json"] {
            fetch(repository, name, &cache, &|_| ()).await?;
        }
        fetch(repository, CHECKPOINT, &cache, progress).await?;
    }
    Ok(cache)
}

/// A second process waits for this lock, and then finds that the work is done.
async fn lock(cache: &Path) -> Result<File, Error> {
    let path = cache.join("lock");
    run_on_thread(move || {
        File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(file_error(&path))
    })
    .await
}

pub(crate) fn cache_folder(source: &ModelSource) -> Result<PathBuf, Error> {
    let root = std::env::var_os("CONVOKE_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("convoke")));
    let root = root.ok_or_else(|| file_error("the cache")("this user has no home folder"))?;
    let name = match source {
        ModelSource::Hub(repository) => repository.replace('/', "--"),
        // A checkpoint that is replaced gets a new entry.
        ModelSource::Folder(folder) => {
            let checkpoint = folder.join(CHECKPOINT);
            let metadata = fs::metadata(&checkpoint)
                .map_err(|error| Error::UnsupportedModel(format!("{}: {error}", checkpoint.display())))?;
            let mut hasher = DefaultHasher::new();
            (checkpoint.canonicalize().ok(), metadata.len(), metadata.modified().ok()).hash(&mut hasher);
            format!("folder-{:016x}", hasher.finish())
        }
    };
    Ok(root.join("models").join(name))
}

async fn fetch(
    repository: &str,
    name: &str,
    cache: &Path,
    progress: &(dyn Fn(PreparationStep) + Sync),
) -> Result<(), Error> {
    let path = cache.join(name);
    if path.exists() {
        return Ok(());
    }
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{repository}/resolve/main/{name}", hub.trim_end_matches('/'));
    let failed = |error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Error::Download {
            url: url.clone(),
            cause: causes.last().map(ToString::to_string).unwrap_or_default(),
        }
    };
    let client = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(20))
        .read_timeout(Duration::from_secs(120));
    let mut request = client.build().map_err(failed)?.get(&url);
    if let Ok(token) = std::env::var("HF_TOKEN") {
        request = request.bearer_auth(token);
    }
    let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let partial = partial_path(&path);
    let total = response.content_length();
    let mut bytes = 0;
    let mut file = File::create(&partial).map_err(file_error(&partial))?;
    progress(PreparationStep::Downloading { bytes, total });
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        file.write_all(&chunk).map_err(file_error(&partial))?;
        bytes += chunk.len() as u64;
        progress(PreparationStep::Downloading { bytes, total });
    }
    publish(&file, &path)
}

fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> Result<(), Error>) -> Result<(), Error> {
    let mut file = File::create(partial_path(path)).map_err(file_error(partial_path(path)))?;
    write(&mut file)?;
    publish(&file, path)
}

/// Returns the name of a file while it is being written. The name is fixed, so that the next attempt
/// overwrites what an interrupted one left.
fn partial_path(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// Gives a complete file its final name.
fn publish(file: &File, path: &Path) -> Result<(), Error> {
    file.sync_all().and_then(|()| fs::rename(partial_path(path), path)).map_err(file_error(path))
}
