//! Turns texts into vectors, with the embedded model or a provider's.

use crate::error::ProviderError;
use crate::{ModelSetupError, ProgressListener, embedded, http, wire};
use backon::{BackoffBuilder, ExponentialBuilder};
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use convoke_core::data::value::fingerprint;
use convoke_core::data::vector::Vector;
use futures::future::{BoxFuture, try_join_all};
use std::sync::OnceLock;
use std::time::Duration;

/// Alibaba's API takes no more in one request.
const TEXTS_PER_REQUEST: usize = 10;
const DEFAULT_PARALLEL_REQUESTS: usize = 4;
/// Many models refuse more than 512 tokens.
const MAX_TEXT_BYTES: usize = 1_200;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// What messages call the model.
const NAME: &str = "embeddings";

pub struct Embedder {
    settings: Model,
    client: OnceLock<Result<reqwest::Client, http::ClientError>>,
}

impl Embedder {
    pub fn new(settings: Model) -> Embedder {
        Embedder { settings, client: OnceLock::new() }
    }

    /// Vectors can be compared only if they were made under the same identity.
    pub fn identity(&self) -> String {
        let Model { base_url, model, extra, .. } = &self.settings;
        fingerprint(serde_json::json!([base_url, model, extra]))
    }

    /// How many texts are best given to [`Embedder::embed`] at once.
    pub fn batch_size(&self) -> usize {
        TEXTS_PER_REQUEST * self.settings.parallel.unwrap_or(DEFAULT_PARALLEL_REQUESTS)
    }

    /// Downloads the embedded model, unless that has been done.
    pub fn prepare<'a>(
        &'a self,
        listener: ProgressListener<'a>,
    ) -> BoxFuture<'a, Result<(), ModelSetupError>> {
        Box::pin(async move {
            if self.settings.wire != Wire::Local {
                return Ok(());
            }
            embedded::download_embedding_model(&self.settings, listener)
                .await
                .map_err(|error| self.explain(error))
        })
    }

    /// Only the start of a long text counts.
    pub fn embed<'a>(&'a self, texts: &'a [String]) -> BoxFuture<'a, Result<Vec<Vector>, ModelSetupError>> {
        Box::pin(async move {
            if let Some(why) = &self.settings.unusable {
                return Err(ModelSetupError::new(format!("the model `{NAME}` cannot be used: {why}")));
            }
            let texts: Vec<_> = texts
                .iter()
                .map(|text| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
                .collect();
            let replies =
                try_join_all(texts.chunks(TEXTS_PER_REQUEST).map(|texts| self.request(texts))).await;
            let replies = replies.map_err(|error| self.explain(error))?;
            Ok(replies.iter().flatten().map(|values| Vector::from_floats(values)).collect())
        })
    }

    async fn request(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, ProviderError> {
        if self.settings.wire == Wire::Local {
            return embedded::embed(&self.settings, texts).await;
        }
        let client = self.client.get_or_init(|| http::client(&self.settings));
        let client = client.as_ref().map_err(|why| ProviderError::Setup(why.to_string()))?;
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_jitter()
            .with_max_times(self.settings.retries as usize)
            .build();
        loop {
            let error = match wire::embed(client, &self.settings, texts).await {
                Ok(vectors) => return Ok(vectors),
                Err(error) => error,
            };
            let delay = delays.next().and_then(|backoff| error.retry_delay(backoff));
            tokio::time::sleep(delay.filter(|delay| *delay <= LONGEST_WAIT).ok_or(error)?).await;
        }
    }

    fn explain(&self, error: ProviderError) -> ModelSetupError {
        error.into_setup_error(NAME, &self.settings)
    }
}
