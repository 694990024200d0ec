//! The embedded model that turns texts into vectors.

use crate::bert::Bert;
use crate::{Error, ModelSource, PreparationStep, download, run_on_thread};
use std::sync::Arc;
use tokio::sync::OnceCell;

/// It puts some fifty languages in one space, Chinese and English among them.
pub const DEFAULT_EMBEDDING_MODEL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

/// It is downloaded and loaded on first use.
pub struct EmbeddingModel {
    source: ModelSource,
    loaded: OnceCell<Arc<Bert>>,
}

impl EmbeddingModel {
    pub fn new(source: ModelSource) -> EmbeddingModel {
        EmbeddingModel { source, loaded: OnceCell::new() }
    }

    pub async fn download(&self, progress: &(dyn Fn(PreparationStep) + Sync)) -> Result<(), Error> {
        download::ensure_downloaded(&self.source, progress).await?;
        Ok(())
    }

    pub async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, Error> {
        let load = async || {
            let folder = download::ensure_downloaded(&self.source, &|_| ()).await?;
            run_on_thread(move || Bert::load(&folder).map(Arc::new)).await
        };
        let bert = self.loaded.get_or_try_init(load).await?.clone();
        run_on_thread(move || bert.embed_all(&texts)).await
    }
}
