//! What a wire has read, and whether it makes a reply that an agent may use.

mod call_in_text;
mod thinking;

pub(crate) use call_in_text::reject_call_in_text;
pub(crate) use thinking::{LiveText, without_thinking};

use crate::error::ProviderError;
use crate::usage::Tokens;
use crate::wire::WireRequest;
use convoke_core::prompt::{Message, Prompt, Reply, ToolCall};
use serde_json::{Map, Value};
use std::collections::HashSet;

const OUT_OF_TOKENS: &str =
    "The reply was cut off at the limit on its length, so nothing in it was used. Give a shorter one.";
const REMARK_ONLY: &str = "That was a remark, and neither a tool call nor the answer. Go on.";

#[derive(Default)]
pub(crate) struct Completion {
    pub(crate) text: String,
    pub(crate) calls: Vec<ToolCall>,
    /// What the provider wants back with this reply, in its wire's own form.
    pub(crate) saved: Map<String, Value>,
    /// `saved` is valid only after exactly the prompt that it answered.
    pub(crate) is_bound_to_prompt: bool,
    /// The thinking came apart from the text, so a closing tag in the text is not the end of it.
    pub(crate) has_separate_thinking: bool,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) ending: Ending,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Ending {
    /// The stream stopped without saying why.
    #[default]
    Missing,
    Finished,
    /// The model said what it would do next, and did not do it.
    RemarkOnly,
    OutOfTokens,
    ContextFull,
    /// The provider's own tools are still at work, and it wants the request again.
    Paused,
    BadCall(String),
    Refused(String),
    Unfinished(String),
}

impl Ending {
    /// Gateways pass one provider's reasons on over another's wire, so all wires share this list.
    pub(crate) fn of(reason: &str) -> Ending {
        match reason.to_lowercase().as_str() {
            "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "stop_sequence" | "eos"
            | "eos_token" | "completed" | "complete" | "tool_call" => Ending::Finished,
            "length" | "max_tokens" | "max_output_tokens" => Ending::OutOfTokens,
            "model_length" | "model_context_window_exceeded" => Ending::ContextFull,
            "pause_turn" => Ending::Paused,
            "malformed_function_call" | "unexpected_tool_call" | "malformed_tool_use" => {
                Ending::BadCall(reason.into())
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
            | "image_recitation" => Ending::Refused(reason.into()),
            _ => Ending::Unfinished(reason.into()),
        }
    }

    /// Adds the provider's explanation, where it gave one.
    pub(crate) fn explained(mut self, explanation: &Value) -> Ending {
        if let Ending::BadCall(why) | Ending::Refused(why) | Ending::Unfinished(why) = &mut self
            && let Some(explanation) = explanation.as_str()
        {
            *why = format!("{why}: {explanation}");
        }
        self
    }
}

impl Completion {
    pub(crate) fn bad_call(why: &str) -> Completion {
        Completion { ending: Ending::BadCall(why.into()), ..Completion::default() }
    }

    /// A flaw is what the model itself can fix. Any other reply that did not finish is an error.
    pub(crate) fn into_reply(mut self, request: &WireRequest) -> Result<Reply, ProviderError> {
        let shown = |why: &str| convoke_core::text::clip(why.trim(), 500).into_owned();
        let flaw = match &self.ending {
            Ending::Finished => None,
            Ending::RemarkOnly => Some(REMARK_ONLY.to_owned()),
            Ending::OutOfTokens => Some(OUT_OF_TOKENS.to_owned()),
            Ending::BadCall(why) => {
                Some(format!("The tool call was not valid, and was not run ({}). Make it again.", shown(why)))
            }
            Ending::ContextFull => {
                return Err(ProviderError::TooLong(
                    "filled its context window before it had finished".into(),
                ));
            }
            Ending::Refused(why) => {
                return Err(ProviderError::Refusal(format!("refused to reply ({})", shown(why))));
            }
            Ending::Missing => return Err(ProviderError::temporary("broke off in the middle of its reply")),
            Ending::Paused => return Err(ProviderError::temporary("kept pausing for its own tools")),
            Ending::Unfinished(why) => {
                return Err(ProviderError::temporary(format!("did not finish its reply ({})", shown(why))));
            }
        };
        for call in &mut self.calls {
            request.restore_property_names(call);
        }
        let text = without_thinking(&self.text, self.has_separate_thinking).to_owned();
        let opaque = request.save(self.saved, self.is_bound_to_prompt);
        Ok(Reply { text, calls: self.calls, flaw, opaque })
    }
}

/// Some servers send no id, or count from zero in every reply.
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
