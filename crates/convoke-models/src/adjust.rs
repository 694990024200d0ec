//! Changes the format of a request after the provider has rejected a part of it.
//!
//! Only `temperature` and the fields that Convoke itself adds are changed. A field from a model's `extra` is always
//! sent as written, because leaving out a setting such as one for privacy could do harm.

use crate::error::ProviderError;
use crate::wire::{RequestFormat, WireRequest};
use convoke_core::config::provider::{JsonOutput, MaxTokensField, PastReasoning, ToolChoice, Wire};

/// A change to try when an error message contains all the phrases of any one group.
struct Adjustment {
    phrases: &'static [&'static [&'static str]],
    change: fn(&mut RequestFormat, &str),
}

const ADJUSTMENTS: &[Adjustment] = &[
    Adjustment {
        phrases: &[&["v1/responses"], &["responses api"]],
        change: |format, _| {
            if format.wire == Wire::Chat {
                format.wire = Wire::Responses;
            }
        },
    },
    Adjustment {
        phrases: &[&["max_tokens", "use", "max_completion_tokens", "instead"]],
        change: |format, _| format.quirks.max_tokens_field = MaxTokensField::MaxCompletionTokens,
    },
    Adjustment {
        phrases: &[&["max_completion_tokens", "unrecognized"], &["max_completion_tokens", "not permitted"]],
        change: |format, _| format.quirks.max_tokens_field = MaxTokensField::MaxTokens,
    },
    Adjustment { phrases: &[&["max_tokens"]], change: lower_default_max_tokens },
    Adjustment { phrases: &[&["temperature"]], change: |format, _| format.quirks.temperature = false },
    Adjustment {
        phrases: &[&["stream_options"], &["include_usage"]],
        change: |format, _| format.quirks.stream_options = false,
    },
    Adjustment {
        phrases: &[&["prompt_cache_key"], &["cache_control"]],
        change: |format, _| format.quirks.cache_hints = false,
    },
    Adjustment {
        phrases: &[&["encrypted content is not supported"], &["reasoning.encrypted_content"], &["`include`"]],
        change: |format, _| format.quirks.encrypted_reasoning = false,
    },
    Adjustment {
        phrases: &[&["tool_choice"], &["tool choice"], &["forced function calling"]],
        change: |format, _| {
            format.quirks.tool_choice = match format.quirks.tool_choice {
                ToolChoice::Named if format.wire == Wire::Chat => ToolChoice::AnyTool,
                _ => ToolChoice::Unsupported,
            }
        },
    },
    Adjustment {
        phrases: &[&["response_format"], &["json_schema"]],
        change: |format, _| {
            format.quirks.json_output = match format.quirks.json_output {
                JsonOutput::Schema => JsonOutput::Object,
                _ => JsonOutput::Unsupported,
            }
        },
    },
    Adjustment {
        phrases: &[
            &["reasoning_content", "passed back"],
            &["reasoning_content", "missing"],
            &["thinking", "passed back"],
            &["expected `thinking`"],
        ],
        change: |format, _| format.quirks.past_reasoning = PastReasoning::Required,
    },
    Adjustment {
        phrases: &[&["reasoning", "unsupported", "messages"], &["reasoning", "not permitted"]],
        change: |format, _| format.quirks.past_reasoning = PastReasoning::Refused,
    },
    Adjustment {
        phrases: &[&["property keys should match"], &["property key", "pattern"]],
        change: |format, _| format.quirks.ascii_property_names = true,
    },
    Adjustment {
        phrases: &[
            &["tool call id"],
            &["tool_call_id", "too long"],
            &["tool_calls", ".id"],
            &["tool_use.id"],
        ],
        change: |format, _| format.quirks.short_call_ids = true,
    },
    Adjustment {
        phrases: &[&["role 'user' after role 'tool'"]],
        change: |format, _| format.quirks.user_after_results = false,
    },
    Adjustment {
        phrases: &[&["missing", "thought_signature"]],
        change: |format, _| format.quirks.signed_calls = true,
    },
    // Saved parts are rejected if another key or account issued them, or if a secret in them was masked.
    Adjustment {
        phrases: &[
            &["signature"],
            &["encrypted content"],
            &["encrypted_content"],
            &["thinking", "cannot be modified"],
            &["item", "not persisted"],
            &["item", "was provided without its required"],
        ],
        change: |format, _| format.sends_saved_parts = false,
    },
];

/// Returns the same prompt in a format that may be accepted, or `None` if the error names nothing that
/// was sent.
pub(crate) fn adjust_after_rejection<'a>(
    request: &WireRequest<'a>,
    error: &ProviderError,
) -> Option<WireRequest<'a>> {
    let mut format = request.format;
    match error {
        ProviderError::IsOllama => {
            format.wire = Wire::Ollama;
            format.quirks.cuts_prompts = true;
            Some(request.with_format(format))
        }
        // A proxy may pass on only Ollama's OpenAI-compatible routes.
        ProviderError::NotFound(_) | ProviderError::Unauthorized(_) if format.wire == Wire::Ollama => {
            format.wire = Wire::Chat;
            Some(request.with_format(format))
        }
        ProviderError::BadRequest(message) => {
            let message = message.to_lowercase();
            let matches_error = |adjustment: &&Adjustment| {
                adjustment.phrases.iter().any(|group| group.iter().all(|phrase| message.contains(phrase)))
            };
            let sent = request.body(&[]);
            ADJUSTMENTS.iter().filter(matches_error).find_map(|adjustment| {
                let mut format = request.format;
                (adjustment.change)(&mut format, &message);
                let adjusted = request.with_format(format);
                (adjusted.body(&[]) != sent).then_some(adjusted)
            })
        }
        _ => None,
    }
}

/// Reads the model's maximum from a message such as "max_tokens: 64000 > 32000".
fn lower_default_max_tokens(format: &mut RequestFormat, message: &str) {
    let current = format.quirks.default_max_tokens;
    let numbers = message.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.parse().ok());
    let mut numbers: Vec<u32> = numbers.filter(|number| (1_024..=current).contains(number)).collect();
    numbers.sort_unstable();
    // Of two numbers, the larger is what was sent.
    let maximum = numbers.iter().rev().nth(1).or(numbers.last()).copied();
    format.quirks.default_max_tokens = maximum.unwrap_or(current);
}
