//! The embedded model as one more wire.

pub(crate) use implementation::Embedded;

#[cfg(feature = "local")]
mod implementation {
    use crate::error::ProviderError;
    use crate::reply::{Completion, Ending};
    use crate::usage::Tokens;
    use crate::wire::WireRequest;
    use crate::{Listener, Progress};
    use convoke_core::prompt::Message;
    use convoke_core::settings::Model;
    use convoke_local::{Chat, Error, Local, Preparing, Source};
    use std::path::Path;
    use std::sync::Arc;

    /// A small model that has lost its way writes until it is stopped.
    const MAX_TOKENS: u32 = 2_048;

    #[derive(Clone)]
    pub(crate) struct Embedded(Arc<Local>);

    impl Embedded {
        pub(crate) fn new(model: &Model) -> Embedded {
            Embedded(Arc::new(Local::new(match model.model.as_str() {
                "" => Source::Hub(convoke_local::DEFAULT.into()),
                folder if Path::new(folder).is_absolute() => Source::Folder(folder.into()),
                repository => Source::Hub(repository.into()),
            })))
        }

        /// Known once it is loaded.
        pub(crate) fn context(&self) -> Option<u64> {
            self.0.context()
        }

        pub(crate) fn status(&self) -> Result<String, ProviderError> {
            Ok(if self.0.is_cached().map_err(provider_error)? {
                "embedded, and ready"
            } else {
                "embedded; the first run prepares it"
            }
            .into())
        }

        pub(crate) async fn prepare(&self, listener: Listener<'_>) -> Result<(), ProviderError> {
            let tell = |step| match step {
                Preparing::Downloading { bytes, total } => listener(Progress::Downloading { bytes, total }),
                Preparing::Quantising => listener(Progress::Quantising),
            };
            self.0.prepare(&tell).await.map_err(provider_error)
        }

        pub(crate) async fn send(
            &self,
            request: &WireRequest<'_>,
            listener: Listener<'_>,
        ) -> Result<Completion, ProviderError> {
            self.prepare(listener).await?;
            let model = request.model;
            let turns = request.prompt.messages.iter().filter_map(|message| {
                Some(match message {
                    Message::Images(_) => return None,
                    Message::User(text) => ("user", text.clone()),
                    Message::Assistant(reply) => ("assistant", reply.text.clone()),
                    Message::Results(results) => {
                        ("user", results.iter().map(|result| result.shown()).collect::<Vec<_>>().join("\n\n"))
                    }
                })
            });
            let chat = Chat {
                turns: std::iter::once(("system", request.prompt.system.clone())).chain(turns).collect(),
                schema: request.reply_schema.cloned(),
                max_tokens: model.max_tokens.unwrap_or(MAX_TOKENS) as usize,
                temperature: model.temperature.unwrap_or(0.0) as f32,
            };
            let done = self
                .0
                .complete(chat, &|text| listener(Progress::Text(text.into())))
                .await
                .map_err(provider_error)?;
            let tokens = Tokens {
                input: done.prompt_tokens as u64,
                output: done.output_tokens as u64,
                cache_read: done.cached_tokens as u64,
                ..Tokens::default()
            };
            let ending = if done.ran_out { Ending::OutOfTokens } else { Ending::Finished };
            Ok(Completion { text: done.text, tokens: Some(tokens), ending, ..Completion::default() })
        }
    }

    fn provider_error(error: Error) -> ProviderError {
        match error {
            Error::TooLong { .. } => ProviderError::TooLong(format!("has no room: {error}")),
            other => ProviderError::Setup(other.to_string()),
        }
    }
}

#[cfg(not(feature = "local"))]
mod implementation {
    use crate::Listener;
    use crate::error::ProviderError;
    use crate::reply::Completion;
    use crate::wire::WireRequest;
    use convoke_core::settings::Model;

    const ABSENT: &str = "this build of Convoke has no embedded model. Build it with the feature `local`, \
        or name another model";

    #[derive(Clone)]
    pub(crate) struct Embedded;

    impl Embedded {
        pub(crate) fn new(_: &Model) -> Embedded {
            Embedded
        }

        pub(crate) fn context(&self) -> Option<u64> {
            None
        }

        pub(crate) fn status(&self) -> Result<String, ProviderError> {
            Err(ProviderError::Setup(ABSENT.into()))
        }

        pub(crate) async fn prepare(&self, _: Listener<'_>) -> Result<(), ProviderError> {
            Err(ProviderError::Setup(ABSENT.into()))
        }

        pub(crate) async fn send(
            &self,
            _: &WireRequest<'_>,
            _: Listener<'_>,
        ) -> Result<Completion, ProviderError> {
            Err(ProviderError::Setup(ABSENT.into()))
        }
    }
}
