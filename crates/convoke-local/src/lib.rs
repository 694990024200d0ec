//! The embedded model: a small Llama-architecture chat model on the CPU, its output held to a JSON schema.
//! Internal to Convoke: nothing here is a stable API.

mod download;
mod generate;
mod llama;
mod matrix;
mod reader;
mod sampler;
mod shelf;
mod weights;

use generate::Engine;
use serde_json::Value;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::sync::{OnceCell, mpsc, oneshot};

pub const DEFAULT: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot download {url}: {cause}. Check the model's name and the network, or set HF_ENDPOINT to \
         a mirror"
    )]
    Download { url: String, cause: String },
    #[error(
        "{0}. The embedded model must be of the Llama architecture, with a ChatML template and one \
         model.safetensors"
    )]
    Unsuitable(String),
    #[error("cannot use {}: {cause}. CONVOKE_CACHE sets the folder for models", path.display())]
    File { path: PathBuf, cause: String },
    #[error("the prompt has {tokens} tokens, and the model's context holds {context}")]
    TooLong { tokens: usize, context: usize },
    #[error("the model cannot be held to this schema: {0}")]
    Grammar(String),
    #[error("the embedded model failed: {0}")]
    Compute(String),
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Error::Compute(error.to_string())
    }
}

fn file_error<E: ToString>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Error {
    move |cause| Error::File { path: path.into(), cause: cause.to_string() }
}

/// Where a model's files come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// `owner/name` on Hugging Face.
    Hub(String),
    Folder(PathBuf),
}

/// One-off work before a model's first use.
#[derive(Clone, Copy, Debug)]
pub enum Preparing {
    Downloading { bytes: u64, total: Option<u64> },
    Quantising,
}

pub struct Chat {
    /// Each turn's role and text.
    pub turns: Vec<(&'static str, String)>,
    pub schema: Option<Value>,
    pub max_tokens: usize,
    pub temperature: f32,
}

#[derive(Debug, Default)]
pub struct Completion {
    pub text: String,
    pub prompt_tokens: usize,
    /// The prompt's tokens that the previous call had already worked through.
    pub cached_tokens: usize,
    pub output_tokens: usize,
    pub ran_out: bool,
}

pub struct Local {
    source: Source,
    /// With its context, which is read while a call holds the lock.
    engine: OnceCell<(Arc<Mutex<Engine>>, u64)>,
}

impl Local {
    pub fn new(source: Source) -> Local {
        Local { source, engine: OnceCell::new() }
    }

    /// In tokens, once it is loaded.
    pub fn context(&self) -> Option<u64> {
        self.engine.get().map(|(_, context)| *context)
    }

    pub fn is_cached(&self) -> Result<bool, Error> {
        Ok(download::cache_folder(&self.source)?.join(download::QUANTISED).exists())
    }

    /// Downloads, quantises and loads the model, as far as that has not been done.
    pub async fn prepare(&self, progress: &(dyn Fn(Preparing) + Sync)) -> Result<(), Error> {
        self.engine(progress).await.map(drop)
    }

    async fn engine(&self, progress: &(dyn Fn(Preparing) + Sync)) -> Result<&Arc<Mutex<Engine>>, Error> {
        let load = async || {
            let files = download::gather(&self.source, progress).await?;
            let engine = on_a_thread(move || Engine::load(&files)).await?;
            let context = engine.context() as u64;
            Ok::<_, Error>((Arc::new(Mutex::new(engine)), context))
        };
        Ok(&self.engine.get_or_try_init(load).await?.0)
    }

    /// Calls take turns. Dropping the future stops the model within a token.
    pub async fn complete(&self, chat: Chat, on_text: &(dyn Fn(&str) + Sync)) -> Result<Completion, Error> {
        let engine = self.engine(&|_| ()).await?.clone();
        let (sender, mut pieces) = mpsc::unbounded_channel::<String>();
        let completion = on_a_thread(move || {
            let mut engine = engine.lock().map_err(|_| Error::Compute("an earlier call crashed".into()))?;
            candle_core::utils::with_threadpool({
                let engine = &mut *engine;
                move || engine.complete(&chat, &sender)
            })
        });
        while let Some(piece) = pieces.recv().await {
            on_text(&piece);
        }
        completion.await
    }
}

/// Starts at once. Unlike tokio's blocking pool, a plain thread does not hold up the process's exit.
fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let (sender, result) = oneshot::channel();
    std::thread::spawn(move || drop(sender.send(work())));
    async { result.await.unwrap_or_else(|_| Err(Error::Compute("its thread crashed".into()))) }
}
