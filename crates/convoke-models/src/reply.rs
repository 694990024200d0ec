//! A provider's response in a form that all wires share, and the rules for whether an agent may use it.

mod call_in_text;
mod thinking;
mod tokens;

pub(crate) use call_in_text::reject_call_in_text;
pub(crate) use thinking::{LiveText, without_thinking};
pub(crate) use tokens::{TokenCounts, token_count};

use crate::error::ProviderError;
use convoke_core::prompt::{Message, Prompt, Reply, ToolCall};
use serde_json::{Map, Value};
use std::collections::HashSet;

const OUT_OF_TOKENS: &str =
    "The reply was cut off at the limit on its length, so nothing in it was used. Give a shorter one.";
const COMMENTARY_ONLY: &str = "That was a remark, and neither a tool call nor the answer. Go on.";

/// What a wire has read from one response, before it is checked and turned into a [`Reply`].
#[derive(Default)]
pub(crate) struct Completion {
    pub(crate) text: String,
    pub(crate) calls: Vec<ToolCall>,
    /// Data that the provider wants sent back with this reply in later requests, such as signed reasoning. It
    /// is in the wire's own form.
    pub(crate) saved: Map<String, Value>,
    /// Whether `saved` is valid only after exactly the prompt that it answered.
    pub(crate) is_bound_to_prompt: bool,
    /// Whether the thinking came separately from the text. A closing tag in the text then does not mark its
    /// end.
    pub(crate) has_separate_thinking: bool,
    pub(crate) tokens: Option<TokenCounts>,
    pub(crate) finish_reason: FinishReason,
}

/// Why a response ended.
#[derive(Debug, Default, PartialEq)]
pub(crate) enum FinishReason {
    /// The stream stopped without saying why.
    #[default]
    Missing,
    Finished,
    /// The model said what it would do next, and did not do it.
    CommentaryOnly,
    OutOfTokens,
    ContextFull,
    /// The provider's own tools are still running, and the request must be sent again to continue.
    Paused,
    InvalidToolCall(String),
    Refused(String),
    Unfinished(String),
}

impl FinishReason {
    /// All wires share this list, because a gateway may pass on one provider's reasons over another's wire.
    pub(crate) fn parse(reason: &str) -> FinishReason {
        match reason.to_lowercase().as_str() {
            "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "stop_sequence" | "eos"
            | "eos_token" | "completed" | "complete" | "tool_call" => FinishReason::Finished,
            "length" | "max_tokens" | "max_output_tokens" => FinishReason::OutOfTokens,
            "model_length" | "model_context_window_exceeded" => FinishReason::ContextFull,
            "pause_turn" => FinishReason::Paused,
            "malformed_function_call" | "unexpected_tool_call" | "malformed_tool_use" => {
                FinishReason::InvalidToolCall(reason.into())
            }
            "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "refusal"
            | "sensitive"
            | "safety"
            | "recitation"
            | "language"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "model_armor"
            | "image_safety"
            | "image_prohibited_content"
            | "image_recitation" => FinishReason::Refused(reason.into()),
            _ => FinishReason::Unfinished(reason.into()),
        }
    }

    /// Adds the provider's explanation, where it gave one.
    pub(crate) fn with_explanation(mut self, explanation: &Value) -> FinishReason {
        if let FinishReason::InvalidToolCall(why) | FinishReason::Refused(why) | FinishReason::Unfinished(why) =
            &mut self
            && let Some(explanation) = explanation.as_str()
        {
            *why = format!("{why}: {explanation}");
        }
        self
    }
}

impl Completion {
    pub(crate) fn invalid_tool_call(why: &str) -> Completion {
        Completion { finish_reason: FinishReason::InvalidToolCall(why.into()), ..Completion::default() }
    }

    /// Returns the message for the model if the reply has a flaw that the model itself can fix. Any other reply
    /// that did not finish is an error.
    pub(crate) fn check_finished(&self) -> Result<Option<String>, ProviderError> {
        let shown = |why: &str| convoke_core::data::text::clip(why.trim(), 500).into_owned();
        let flaw = match &self.finish_reason {
            FinishReason::Finished => None,
            FinishReason::CommentaryOnly => Some(COMMENTARY_ONLY.to_owned()),
            FinishReason::OutOfTokens => Some(OUT_OF_TOKENS.to_owned()),
            FinishReason::InvalidToolCall(why) => {
                Some(format!("The tool call was not valid, and was not run ({}). Make it again.", shown(why)))
            }
            FinishReason::ContextFull => {
                return Err(ProviderError::PromptTooLong(
                    "filled its context window before it had finished".into(),
                ));
            }
            FinishReason::Refused(why) => {
                return Err(ProviderError::Refusal(format!("refused to reply ({})", shown(why))));
            }
            FinishReason::Missing => {
                return Err(ProviderError::temporary("broke off in the middle of its reply"));
            }
            FinishReason::Paused => return Err(ProviderError::temporary("kept pausing for its own tools")),
            FinishReason::Unfinished(why) => {
                return Err(ProviderError::temporary(format!("did not finish its reply ({})", shown(why))));
            }
        };
        Ok(flaw)
    }
}

/// Replaces missing and repeated call ids. Some servers send no id, or count from zero in every reply.
pub(crate) fn give_calls_unique_ids(reply: &mut Reply, prompt: &Prompt) {
    let earlier = prompt.messages.iter().filter_map(|message| match message {
        Message::Assistant(reply) => Some(reply.calls.iter().map(|call| call.id.as_str())),
        _ => None,
    });
    let mut taken = HashSet::new();
    for (position, call) in reply.calls.iter_mut().enumerate() {
        let is_taken = |id: &str| taken.contains(id) || earlier.clone().flatten().any(|other| other == id);
        // After a summary the prompt is shorter again, so a count of its messages may have been used before.
        let mut count = prompt.messages.len();
        while call.id.is_empty() || is_taken(&call.id) {
            call.id = format!("call_{count}_{position}");
            count += 1;
        }
        taken.insert(call.id.as_str());
    }
}
