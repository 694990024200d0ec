//! Adapts the embedded models to the same requests and completions as the HTTP providers. A build without the
//! `local` feature gets a stub that always fails.

pub(crate) use implementation::{EmbeddedModel, download_embedding_model, embed};

#[cfg(feature = "local")]
mod implementation {
    use crate::error::ProviderError;
    use crate::reply::{Completion, FinishReason, TokenCounts};
    use crate::wire::WireRequest;
    use crate::{Progress, ProgressListener};
    use convoke_core::config::settings::Model;
    use convoke_core::prompt::Message;
    use convoke_local::{ChatRequest, EmbeddingModel, Error, LocalModel, ModelSource, PreparationStep, Turn};
    use std::collections::BTreeMap;
    use std::path::Path;
    use std::sync::{Arc, Mutex, PoisonError};

    /// The default limit on a reply. Without one, a confused small model can keep writing for ever.
    const MAX_TOKENS: u32 = 2_048;

    /// A handle to the embedded model. Clones share its weights.
    #[derive(Clone)]
    pub(crate) struct EmbeddedModel {
        local: Arc<LocalModel>,
    }

    impl EmbeddedModel {
        pub(crate) fn new(model: &Model) -> EmbeddedModel {
            EmbeddedModel { local: Arc::new(LocalModel::new(source_of(model, convoke_local::DEFAULT_MODEL))) }
        }

        /// The context window in tokens, which is known only once the model is loaded.
        pub(crate) fn context_window(&self) -> Option<u64> {
            self.local.context_window()
        }

        pub(crate) fn status(&self) -> Result<String, ProviderError> {
            let is_cached = self.local.is_cached().map_err(provider_error)?;
            let status =
                if is_cached { "embedded, and ready" } else { "embedded; the first run prepares it" };
            Ok(status.into())
        }

        pub(crate) async fn prepare(&self, listener: ProgressListener<'_>) -> Result<(), ProviderError> {
            self.local.prepare(&|step| listener(progress_of(step))).await.map_err(provider_error)
        }

        pub(crate) async fn send(
            &self,
            request: &WireRequest<'_>,
            listener: ProgressListener<'_>,
        ) -> Result<Completion, ProviderError> {
            self.prepare(listener).await?;
            let model = request.model;
            let turns = request.prompt.messages.iter().filter_map(|message| {
                Some(match message {
                    Message::Images(_) => return None,
                    Message::User(text) => Turn { role: "user", text: text.clone() },
                    Message::Assistant(reply) => Turn { role: "assistant", text: reply.text.clone() },
                    Message::Results(results) => {
                        let texts: Vec<_> = results.iter().map(|result| result.display_text()).collect();
                        Turn { role: "user", text: texts.join("\n\n") }
                    }
                })
            });
            let system = Turn { role: "system", text: request.prompt.system.clone() };
            let chat = ChatRequest {
                turns: std::iter::once(system).chain(turns).collect(),
                schema: request.reply_schema.cloned(),
                max_tokens: model.max_tokens.unwrap_or(MAX_TOKENS) as usize,
                temperature: model.temperature.unwrap_or(0.0) as f32,
            };
            let completion = self
                .local
                .complete(chat, &|text| listener(Progress::Text(text.into())))
                .await
                .map_err(provider_error)?;
            let tokens = TokenCounts {
                input: completion.prompt_tokens as u64,
                output: completion.output_tokens as u64,
                cache_read: completion.cached_tokens as u64,
                ..TokenCounts::default()
            };
            let finish_reason =
                if completion.hit_token_limit { FinishReason::OutOfTokens } else { FinishReason::Finished };
            Ok(Completion {
                text: completion.text,
                tokens: Some(tokens),
                finish_reason,
                ..Completion::default()
            })
        }
    }

    fn source_of(model: &Model, default: &str) -> ModelSource {
        match model.model.as_str() {
            "" => ModelSource::Hub(default.into()),
            folder if Path::new(folder).is_absolute() => ModelSource::Folder(folder.into()),
            repository => ModelSource::Hub(repository.into()),
        }
    }

    fn progress_of(step: PreparationStep) -> Progress {
        match step {
            PreparationStep::Downloading { bytes, total } => Progress::Downloading { bytes, total },
            PreparationStep::Quantising => Progress::Quantising,
        }
    }

    /// All the knowledge servers and memories of a process share one copy of its weights.
    fn embedding_model(model: &Model) -> Arc<EmbeddingModel> {
        static BY_NAME: Mutex<BTreeMap<String, Arc<EmbeddingModel>>> = Mutex::new(BTreeMap::new());
        let new = || Arc::new(EmbeddingModel::new(source_of(model, convoke_local::DEFAULT_EMBEDDING_MODEL)));
        BY_NAME
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(model.model.clone())
            .or_insert_with(new)
            .clone()
    }

    pub(crate) async fn download_embedding_model(
        model: &Model,
        listener: ProgressListener<'_>,
    ) -> Result<(), ProviderError> {
        embedding_model(model).download(&|step| listener(progress_of(step))).await.map_err(provider_error)
    }

    pub(crate) async fn embed(model: &Model, texts: &[String]) -> Result<Vec<Vec<f32>>, ProviderError> {
        embedding_model(model).embed(texts.to_vec()).await.map_err(provider_error)
    }

    fn provider_error(error: Error) -> ProviderError {
        match error {
            Error::TooLong { .. } => ProviderError::PromptTooLong(format!("has no room: {error}")),
            other => ProviderError::Setup(other.to_string()),
        }
    }
}

#[cfg(not(feature = "local"))]
mod implementation {
    use crate::ProgressListener;
    use crate::error::ProviderError;
    use crate::reply::Completion;
    use crate::wire::WireRequest;
    use convoke_core::config::settings::Model;

    const NOT_IN_THIS_BUILD: &str = "this build of Convoke has no embedded model. Build it with the feature `local`, \
        or name another model";

    pub(crate) async fn download_embedding_model(
        _: &Model,
        _: ProgressListener<'_>,
    ) -> Result<(), ProviderError> {
        Err(ProviderError::Setup(NOT_IN_THIS_BUILD.into()))
    }

    pub(crate) async fn embed(_: &Model, _: &[String]) -> Result<Vec<Vec<f32>>, ProviderError> {
        Err(ProviderError::Setup(NOT_IN_THIS_BUILD.into()))
    }

    #[derive(Clone)]
    pub(crate) struct EmbeddedModel;

    impl EmbeddedModel {
        pub(crate) fn new(_: &Model) -> EmbeddedModel {
            EmbeddedModel
        }

        pub(crate) fn context_window(&self) -> Option<u64> {
            None
        }

        pub(crate) fn status(&self) -> Result<String, ProviderError> {
            Err(ProviderError::Setup(NOT_IN_THIS_BUILD.into()))
        }

        pub(crate) async fn prepare(&self, _: ProgressListener<'_>) -> Result<(), ProviderError> {
            Err(ProviderError::Setup(NOT_IN_THIS_BUILD.into()))
        }

        pub(crate) async fn send(
            &self,
            _: &WireRequest<'_>,
            _: ProgressListener<'_>,
        ) -> Result<Completion, ProviderError> {
            Err(ProviderError::Setup(NOT_IN_THIS_BUILD.into()))
        }
    }
}
