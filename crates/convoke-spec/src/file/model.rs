//! The keys of the `models` section.

use super::{Duration, TokenCount, optional_keys};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::num::NonZeroU32;

optional_keys! {
    /// A language model, and how to call it.
    struct Model {
        /// The provider, such as `openai`, `anthropic`, `gemini`, `deepseek`, `qwen`, `ollama` or `local`.
        /// With `base_url` the default is `openai`, which then means any Chat Completions server.
        provider: Option<String>,
        /// The provider's name for the model. Without `provider` and `base_url`, write it as
        /// `provider/model`.
        model: Option<String>,
        /// The address of the API. Default: the provider's variable, such as `OPENAI_BASE_URL`, or else its
        /// usual address.
        base_url: Option<String>,
        /// The API key, written as `${NAME}` to keep it out of the file. Default: the provider's variable,
        /// such as `OPENAI_API_KEY`, unless `base_url` names another address.
        api_key: Option<String>,
        /// Extra HTTP headers to send with each request.
        headers: IndexMap<String, String>,
        /// Extra fields for the body of each request, merged at every depth. A null value removes a field.
        extra: Map<String, Value>,
        /// Whether the model is sent images. Default: true for OpenAI, Azure, Anthropic and Gemini, and
        /// otherwise false.
        images: Option<bool>,
        /// The size of the model's context window in tokens, such as `128k`. When a conversation nears it,
        /// old turns are summarized.
        context: Option<TokenCount>,
        /// The longest reply, in tokens. Default: the provider's, or up to 64,000 for Anthropic, whose API
        /// requires a limit.
        max_tokens: Option<TokenCount>,
        /// The sampling temperature. Default: the provider's.
        #[schemars(range(min = 0))]
        temperature: Option<f64>,
        /// The model's price per million tokens, which cost reports and `limits.cost` need. Convoke has no
        /// built-in prices.
        price: Option<Price>,
        /// How the model calls tools. Default: `native`; the embedded model always uses `json`.
        tool_mode: Option<ToolMode>,
        /// The model to use when this one keeps failing: a name under `models`, or `provider/model`.
        fallback: Option<String>,
        /// How many times to retry a request after a temporary failure. Default: 3.
        retries: Option<u32>,
        /// The most requests that one process sends to the model at once. Default: no limit.
        parallel: Option<NonZeroU32>,
        /// How long the server may send nothing before the request fails. Default: 5m.
        timeout: Option<Duration>,
    }
}

/// A model's prices per million tokens, in any one currency.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// The price of a million input tokens. Required.
    #[schemars(range(min = 0))]
    pub(crate) input: f64,
    /// The price of a million output tokens. Required.
    #[schemars(range(min = 0))]
    pub(crate) output: f64,
    /// The price of a million input tokens that are read from the provider's cache. Default: the same as
    /// `input`.
    #[schemars(range(min = 0))]
    pub(crate) cached_input: Option<f64>,
    /// The price of a million input tokens that are written to the provider's cache. Default: the same as
    /// `input`, or 1.25 times that for Anthropic.
    #[schemars(range(min = 0))]
    pub(crate) cache_write: Option<f64>,
}

/// How a model calls tools.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolMode {
    /// Uses the provider's own tool calling.
    Native,
    /// Describes the tools in the prompt, and asks for calls as JSON. Use it for a model without tool
    /// calling.
    Json,
}
