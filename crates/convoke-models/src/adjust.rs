//! Changing the form of a request after the provider has said which part of it it refuses.
//!
//! Only what Convoke itself adds is changed, and `temperature`. A field from a model's `extra` is sent as it
//! is written, because leaving out a setting such as one for privacy could do harm.

use crate::error::ProviderError;
use crate::wire::{Format, WireRequest};
use convoke_core::provider::{JsonOutput, MaxTokensField, PastReasoning, ToolChoice, Wire};

/// Where an error has all the phrases of any one group, `change` is tried.
struct Adjustment {
    signs: &'static [&'static [&'static str]],
    change: fn(&mut Format, &str),
}

const ADJUSTMENTS: &[Adjustment] = &[
    Adjustment {
        signs: &[&["v1/responses"], &["responses api"]],
        change: |format, _| {
            if format.wire == Wire::Chat {
                format.wire = Wire::Responses;
            }
        },
    },
    Adjustment {
        signs: &[&["max_tokens", "use", "max_completion_tokens", "instead"]],
        change: |format, _| format.quirks.max_tokens_field = MaxTokensField::MaxCompletionTokens,
    },
    Adjustment {
        signs: &[&["max_completion_tokens", "unrecognized"], &["max_completion_tokens", "not permitted"]],
        change: |format, _| format.quirks.max_tokens_field = MaxTokensField::MaxTokens,
    },
    Adjustment { signs: &[&["max_tokens"]], change: lower_default_max_tokens },
    Adjustment { signs: &[&["temperature"]], change: |format, _| format.quirks.temperature = false },
    Adjustment {
        signs: &[&["stream_options"], &["include_usage"]],
        change: |format, _| format.quirks.stream_options = false,
    },
    Adjustment {
        signs: &[&["prompt_cache_key"], &["cache_control"]],
        change: |format, _| format.quirks.cache_hints = false,
    },
    Adjustment {
        signs: &[&["encrypted content is not supported"], &["reasoning.encrypted_content"], &["`include`"]],
        change: |format, _| format.quirks.encrypted_reasoning = false,
    },
    Adjustment {
        signs: &[&["tool_choice"], &["tool choice"], &["forced function calling"]],
        change: |format, _| {
            format.quirks.tool_choice = match format.quirks.tool_choice {
                ToolChoice::Named if format.wire == Wire::Chat => ToolChoice::AnyTool,
                _ => ToolChoice::Unsupported,
            }
        },
    },
    Adjustment {
        signs: &[&["response_format"], &["json_schema"]],
        change: |format, _| {
            format.quirks.json_output = match format.quirks.json_output {
                JsonOutput::Schema => JsonOutput::Object,
                _ => JsonOutput::Unsupported,
            }
        },
    },
    Adjustment {
        signs: &[
            &["reasoning_content", "passed back"],
            &["reasoning_content", "missing"],
            &["thinking", "passed back"],
            &["expected `thinking`"],
        ],
        change: |format, _| format.quirks.past_reasoning = PastReasoning::Required,
    },
    Adjustment {
        signs: &[&["reasoning", "unsupported", "messages"], &["reasoning", "not permitted"]],
        change: |format, _| format.quirks.past_reasoning = PastReasoning::Refused,
    },
    Adjustment {
        signs: &[&["property keys should match"], &["property key", "pattern"]],
        change: |format, _| format.quirks.ascii_property_names = true,
    },
    Adjustment {
        signs: &[&["tool call id"], &["tool_call_id", "too long"], &["tool_calls", ".id"], &["tool_use.id"]],
        change: |format, _| format.quirks.short_call_ids = true,
    },
    Adjustment {
        signs: &[&["role 'user' after role 'tool'"]],
        change: |format, _| format.quirks.user_after_results = false,
    },
    Adjustment {
        signs: &[&["missing", "thought_signature"]],
        change: |format, _| format.quirks.signed_calls = true,
    },
    // Another key or account may have issued them, or a secret in them was masked.
    Adjustment {
        signs: &[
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

/// The same prompt in a form that may be accepted. `None` if the error names nothing that was sent.
pub(crate) fn after_refusal<'a>(request: &WireRequest<'a>, error: &ProviderError) -> Option<WireRequest<'a>> {
    let mut format = request.format;
    match error {
        ProviderError::IsOllama => {
            format.wire = Wire::Ollama;
            format.quirks.cuts_prompts = true;
            Some(request.in_format(format))
        }
        // A proxy may pass on only Ollama's OpenAI-compatible routes.
        ProviderError::NotFound(_) | ProviderError::Key(_) if format.wire == Wire::Ollama => {
            format.wire = Wire::Chat;
            Some(request.in_format(format))
        }
        ProviderError::BadRequest(message) => {
            let message = message.to_lowercase();
            let is_named = |adjustment: &&Adjustment| {
                adjustment.signs.iter().any(|phrases| phrases.iter().all(|phrase| message.contains(phrase)))
            };
            let sent = request.body(&[]);
            ADJUSTMENTS.iter().filter(is_named).find_map(|adjustment| {
                let mut format = request.format;
                (adjustment.change)(&mut format, &message);
                let adjusted = request.in_format(format);
                (adjusted.body(&[]) != sent).then_some(adjusted)
            })
        }
        _ => None,
    }
}

/// The message gives the model's maximum, as in "max_tokens: 64000 > 32000".
fn lower_default_max_tokens(format: &mut Format, message: &str) {
    let current = format.quirks.default_max_tokens;
    let numbers = message.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(|word| word.parse().ok());
    let mut numbers: Vec<u32> = numbers.filter(|number| (1_024..=current).contains(number)).collect();
    numbers.sort_unstable();
    // Of two numbers, the larger is what was sent.
    let maximum = numbers.iter().rev().nth(1).or(numbers.last()).copied();
    format.quirks.default_max_tokens = maximum.unwrap_or(current);
}
