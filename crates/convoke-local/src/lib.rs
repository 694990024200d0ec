//! The embedded models, which run on the CPU: a small chat model of the Llama architecture, whose output can be
//! constrained to a JSON schema, and an embedding model of the BERT architecture.
//! Internal to Convoke: nothing here is a stable API.

mod bert;
mod download;
mod embedding;
mod generate;
mod llama;
mod lookahead;
mod matrix;
mod prefix_cache;
mod sampler;
mod vocabulary;
mod weights;

pub use embedding::{DEFAULT_EMBEDDING_MODEL, EmbeddingModel};

use generate::Engine;
use serde_json::Value;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::sync::{OnceCell, mpsc, oneshot};

/// The Hugging Face repository of the model that is used unless another is named.
pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// Why the embedded model could not be prepared or could not reply.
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
    UnsupportedModel(String),
    #[error(
        "{0}. An embedded embedding model must be a BERT with mean pooling and one model.safetensors of 32-bit floats"
    )]
    UnsupportedEmbeddingModel(String),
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
pub enum ModelSource {
    /// `owner/name` on Hugging Face.
    Hub(String),
    Folder(PathBuf),
}

/// Progress of the one-off work before a model's first use.
#[derive(Clone, Copy, Debug)]
pub enum PreparationStep {
    Downloading { bytes: u64, total: Option<u64> },
    Quantising,
}

/// One message of a chat.
pub struct Turn {
    /// The ChatML role: `system`, `user` or `assistant`.
    pub role: &'static str,
    pub text: String,
}

/// A conversation for the model to continue.
pub struct ChatRequest {
    pub turns: Vec<Turn>,
    /// The JSON schema that the reply must match.
    pub schema: Option<Value>,
    pub max_tokens: usize,
    pub temperature: f32,
}

/// The model's reply, with its token counts.
#[derive(Debug, Default)]
pub struct Completion {
    pub text: String,
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens an earlier request had already processed.
    pub cached_tokens: usize,
    pub output_tokens: usize,
    /// Whether the reply was cut off by `max_tokens` or by the end of the context window.
    pub hit_token_limit: bool,
}

/// A model that runs in this process. It is downloaded and loaded on first use.
pub struct LocalModel {
    source: ModelSource,
    loaded: OnceCell<LoadedModel>,
}

struct LoadedModel {
    engine: Arc<Mutex<Engine>>,
    /// A copy that can be read while a request holds the engine's lock.
    context_window: u64,
}

impl LocalModel {
    pub fn new(source: ModelSource) -> LocalModel {
        LocalModel { source, loaded: OnceCell::new() }
    }

    /// Returns the context window in tokens, once the model is loaded.
    pub fn context_window(&self) -> Option<u64> {
        self.loaded.get().map(|loaded| loaded.context_window)
    }

    /// Whether the quantised weights are already on disk.
    pub fn is_cached(&self) -> Result<bool, Error> {
        Ok(download::cache_folder(&self.source)?.join(download::QUANTISED).exists())
    }

    /// Downloads, quantises and loads the model, skipping whatever has already been done.
    pub async fn prepare(&self, progress: &(dyn Fn(PreparationStep) + Sync)) -> Result<(), Error> {
        self.engine(progress).await?;
        Ok(())
    }

    async fn engine(
        &self,
        progress: &(dyn Fn(PreparationStep) + Sync),
    ) -> Result<&Arc<Mutex<Engine>>, Error> {
        let load = async || {
            let files = download::ensure_cached(&self.source, progress).await?;
            let engine = run_on_thread(move || Engine::load(&files)).await?;
            let context_window = engine.context_window() as u64;
            Ok::<_, Error>(LoadedModel { engine: Arc::new(Mutex::new(engine)), context_window })
        };
        Ok(&self.loaded.get_or_try_init(load).await?.engine)
    }

    /// Generates a reply, and passes its text to `on_text` as it is written. Requests run one at a time.
    /// Dropping the future stops the model within one token.
    pub async fn complete(
        &self,
        chat: ChatRequest,
        on_text: &(dyn Fn(&str) + Sync),
    ) -> Result<Completion, Error> {
        let engine = self.engine(&|_| ()).await?.clone();
        let (sender, mut pieces) = mpsc::unbounded_channel::<String>();
        let completion = run_on_thread(move || {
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

/// Starts `work` at once on its own thread. Unlike tokio's blocking pool, a plain thread does not delay
/// the process's exit.
fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let (sender, result) = oneshot::channel();
    std::thread::spawn(move || {
        // If the caller has dropped the future, nobody needs the result.
        sender.send(work()).ok();
    });
    async { result.await.unwrap_or_else(|_| Err(Error::Compute("its thread crashed".into()))) }
}
