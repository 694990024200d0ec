//! The table of model providers: where each one is, which API it speaks, and how it departs from that API.
//! A row is a starting point. Where a provider refuses a field, `convoke-models` adjusts that model's quirks.

/// The wire format that a model is called with: one of the HTTP APIs, or the embedded model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
    Local,
}

impl Wire {
    /// Stored with replies, to say who issued their signatures.
    pub fn name(self) -> &'static str {
        match self {
            Wire::Chat => "Chat",
            Wire::Responses => "Responses",
            Wire::Anthropic => "Anthropic",
            Wire::Gemini => "Gemini",
            Wire::Ollama => "Ollama",
            Wire::Local => "Local",
        }
    }
}

/// A row of [`PROVIDERS`]: the defaults for the models of one provider.
#[derive(Clone, Copy)]
pub struct Provider {
    pub name: &'static str,
    pub wire: Wire,
    /// Empty if each account has its own address.
    pub base_url: &'static str,
    /// The prefix of its environment variables `…_API_KEY` and `…_BASE_URL`.
    pub variables: &'static str,
    pub takes_images: bool,
    /// The usual price of writing to its cache, as a multiple of the price of input.
    pub cache_write_factor: f64,
    pub quirks: Quirks,
}

/// The ways in which a provider or a model departs from the API that it implements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quirks {
    /// On Chat Completions, the name of the limit on a reply's length.
    pub max_tokens_field: MaxTokensField,
    /// On Anthropic's API, which requires that limit, what is sent when the model sets none.
    pub default_max_tokens: u32,
    /// Whether it accepts `temperature`.
    pub temperature: bool,
    /// Whether it takes `stream_options`. Most servers report no usage without it.
    pub stream_options: bool,
    /// Whether it takes `prompt_cache_key` or, on Anthropic's API, `cache_control`.
    pub cache_hints: bool,
    /// On Responses, whether it may be asked for encrypted reasoning.
    pub encrypted_reasoning: bool,
    pub tool_choice: ToolChoice,
    pub json_output: JsonOutput,
    pub past_reasoning: PastReasoning,
    /// A tool's top-level properties must have short ASCII names.
    pub ascii_property_names: bool,
    /// A call's id must be nine letters and digits.
    pub short_call_ids: bool,
    /// A user's message may directly follow a tool's result.
    pub user_after_results: bool,
    /// On Chat Completions, each turn's first call needs a Gemini signature.
    pub signed_calls: bool,
    /// Its code `insufficient_quota` is a limit for each minute, and not an empty account.
    pub quota_means_rate_limit: bool,
    /// It drops the start of a prompt that is too long, unless it is told not to.
    pub cuts_prompts: bool,
}

/// The request field that limits a reply's length on Chat Completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

/// Whether a request can force the model to call a named tool, to call some tool, or neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolChoice {
    Named,
    AnyTool,
    Unsupported,
}

/// What `response_format` can constrain a reply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonOutput {
    Schema,
    Object,
    Unsupported,
}

/// Whether a provider wants the reasoning of earlier turns sent back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PastReasoning {
    AsReceived,
    /// Even on a turn that another model made, or whose prompt has changed since.
    Required,
    Refused,
}

const DEFAULT_QUIRKS: Quirks = Quirks {
    max_tokens_field: MaxTokensField::MaxTokens,
    default_max_tokens: 64_000,
    temperature: true,
    stream_options: true,
    cache_hints: false,
    encrypted_reasoning: true,
    tool_choice: ToolChoice::Named,
    json_output: JsonOutput::Schema,
    past_reasoning: PastReasoning::AsReceived,
    ascii_property_names: false,
    short_call_ids: false,
    user_after_results: true,
    signed_calls: false,
    quota_means_rate_limit: false,
    cuts_prompts: false,
};
const OPENAI: Quirks =
    Quirks { max_tokens_field: MaxTokensField::MaxCompletionTokens, cache_hints: true, ..DEFAULT_QUIRKS };
const OPENAI_URL: &str = "https://api.openai.com/v1";

/// Every provider that a cluster file can name.
pub const PROVIDERS: &[Provider] = &[
    Provider::new("openai", Wire::Responses, OPENAI_URL, "OPENAI").with(OPENAI).with_images(),
    Provider::new("openai-chat", Wire::Chat, OPENAI_URL, "OPENAI").with(OPENAI).with_images(),
    Provider::new("openai-responses", Wire::Responses, OPENAI_URL, "OPENAI").with(OPENAI).with_images(),
    Provider::new("azure", Wire::Responses, "", "AZURE_OPENAI").with(OPENAI).with_images(),
    Provider {
        cache_write_factor: 1.25,
        ..Provider::new("anthropic", Wire::Anthropic, "https://api.anthropic.com", "ANTHROPIC")
            .with(Quirks { cache_hints: true, ascii_property_names: true, ..DEFAULT_QUIRKS })
            .with_images()
    },
    Provider::new("gemini", Wire::Gemini, "https://generativelanguage.googleapis.com", "GEMINI")
        .with(Quirks { ascii_property_names: true, ..DEFAULT_QUIRKS })
        .with_images(),
    Provider::new("deepseek", Wire::Chat, "https://api.deepseek.com/v1", "DEEPSEEK").with(Quirks {
        json_output: JsonOutput::Object,
        past_reasoning: PastReasoning::Required,
        ..DEFAULT_QUIRKS
    }),
    Provider::new("qwen", Wire::Chat, "https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE")
        .with(Quirks { quota_means_rate_limit: true, ..DEFAULT_QUIRKS }),
    Provider::new("moonshot", Wire::Chat, "https://api.moonshot.cn/v1", "MOONSHOT")
        .with(Quirks { past_reasoning: PastReasoning::Required, ..DEFAULT_QUIRKS }),
    Provider::new("zhipu", Wire::Chat, "https://open.bigmodel.cn/api/paas/v4", "ZHIPUAI").with(Quirks {
        tool_choice: ToolChoice::Unsupported,
        json_output: JsonOutput::Object,
        ..DEFAULT_QUIRKS
    }),
    Provider::new("minimax", Wire::Chat, "https://api.minimaxi.com/v1", "MINIMAX"),
    Provider::new("doubao", Wire::Chat, "https://ark.cn-beijing.volces.com/api/v3", "ARK"),
    Provider::new("siliconflow", Wire::Chat, "https://api.siliconflow.cn/v1", "SILICONFLOW"),
    Provider::new("openrouter", Wire::Chat, "https://openrouter.ai/api/v1", "OPENROUTER"),
    Provider::new("xai", Wire::Chat, "https://api.x.ai/v1", "XAI")
        .with(Quirks { max_tokens_field: MaxTokensField::MaxCompletionTokens, ..DEFAULT_QUIRKS }),
    Provider::new("mistral", Wire::Chat, "https://api.mistral.ai/v1", "MISTRAL").with(Quirks {
        stream_options: false,
        short_call_ids: true,
        user_after_results: false,
        ..DEFAULT_QUIRKS
    }),
    Provider::new("groq", Wire::Chat, "https://api.groq.com/openai/v1", "GROQ"),
    Provider::new("ollama", Wire::Ollama, "http://127.0.0.1:11434/v1", "OLLAMA")
        .with(Quirks { cuts_prompts: true, ..DEFAULT_QUIRKS }),
    Provider::new("vllm", Wire::Chat, "http://127.0.0.1:8000/v1", "VLLM"),
    Provider::new("llama.cpp", Wire::Chat, "http://127.0.0.1:8080/v1", "LLAMA_CPP")
        .with(Quirks { tool_choice: ToolChoice::AnyTool, ..DEFAULT_QUIRKS }),
    Provider::new("local", Wire::Local, "", ""),
];

impl Provider {
    const fn new(
        name: &'static str,
        wire: Wire,
        base_url: &'static str,
        variables: &'static str,
    ) -> Provider {
        Provider {
            name,
            wire,
            base_url,
            variables,
            takes_images: false,
            cache_write_factor: 1.0,
            quirks: DEFAULT_QUIRKS,
        }
    }

    const fn with(self, quirks: Quirks) -> Provider {
        Provider { quirks, ..self }
    }

    const fn with_images(self) -> Provider {
        Provider { takes_images: true, ..self }
    }

    /// The row that applies at `base_url`. Away from OpenAI's own hosts, `openai` means any Chat Completions
    /// server.
    pub fn at(self, base_url: &str) -> Provider {
        let url = url::Url::parse(base_url).ok();
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or_default();
        let is_openai = host == "api.openai.com" || host.ends_with(".api.openai.com");
        if matches!(self.name, "openai" | "openai-chat") && !is_openai {
            Provider::new(self.name, Wire::Chat, self.base_url, self.variables)
        } else {
            self
        }
    }

    /// Whether its usual address is a service that needs a key.
    pub fn is_hosted(&self) -> bool {
        self.wire != Wire::Local && !self.base_url.starts_with("http://")
    }
}
