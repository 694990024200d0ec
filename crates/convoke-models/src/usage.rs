//! Tokens and cost of one call.

use crate::reply::Completion;
use crate::wire::WireRequest;
use convoke_core::prompt::Message;
use convoke_core::provider::Wire;
use convoke_core::{Usage, text};
use serde_json::Value;

/// As the provider reports them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tokens {
    /// The whole prompt, with what was read from the cache and written to it.
    pub(crate) input: u64,
    /// The whole reply, with its reasoning.
    pub(crate) output: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
    pub(crate) reasoning: u64,
}

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, more: Tokens) {
        self.input += more.input;
        self.output += more.output;
        self.cache_read += more.cache_read;
        self.cache_write += more.cache_write;
        self.reasoning += more.reasoning;
    }
}

/// A reported number of tokens, small enough that sums of them cannot overflow.
pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

pub(crate) fn of(request: &WireRequest, completion: &Completion) -> Usage {
    // Without an estimate, a server that reports nothing would never reach a budget.
    let estimate = || {
        let calls: u64 = completion.calls.iter().map(|call| text::tokens(&call.arguments) + 8).sum();
        let output = text::tokens(&completion.text) + calls;
        Tokens { input: request.prompt.tokens(), output, ..Tokens::default() }
    };
    let tokens = completion.tokens.filter(|tokens| tokens.input + tokens.output > 0).unwrap_or_else(estimate);
    let cost = request.model.price.map(|price| {
        let uncached = tokens.input.saturating_sub(tokens.cache_read + tokens.cache_write);
        let parts = [
            (uncached, price.input),
            (tokens.cache_read, price.cached_input),
            (tokens.cache_write, price.cache_write),
            (tokens.output, price.output),
        ];
        parts.iter().map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6
    });
    Usage {
        input_tokens: tokens.input,
        output_tokens: tokens.output,
        cached_tokens: tokens.cache_read,
        cache_write_tokens: tokens.cache_write,
        reasoning_tokens: tokens.reasoning,
        cost,
        cost_is_partial: false,
    }
}

pub(crate) struct CutPrompt {
    /// Follows "the model `x`".
    pub(crate) what: String,
    /// Otherwise it may only be that the estimate of the prompt's tokens is too high.
    pub(crate) is_certain: bool,
}

/// Looks for the signs of a server that has cut a long prompt: it reports less than half of it, or it reports
/// less of it and exactly as much as a context holds.
pub(crate) fn cut_prompt(request: &WireRequest, completion: &Completion) -> Option<CutPrompt> {
    let reported = completion.tokens?.input;
    // What an image costs differs too much between providers to count here.
    let images = request.prompt.messages.iter().filter(|message| matches!(message, Message::Images(_)));
    let sent = request.prompt.tokens() - images.map(Message::tokens).sum::<u64>();
    let lost_half = sent > 1_000 && reported > 0 && reported * 2 < sent;
    let mut contexts =
        [Some(reported.next_power_of_two().max(512)), request.model.context].into_iter().flatten();
    let fills_context = sent * 10 > reported * 11 && contexts.any(|context| context.abs_diff(reported) <= 8);
    // Ollama's own API is told not to cut, which only old versions ignore.
    let is_unguarded = request.format.wire != Wire::Ollama;
    let is_certain = request.format.quirks.cuts_prompts && (fills_context || lost_half && is_unguarded);
    (is_certain || lost_half).then(|| CutPrompt {
        what: format!(
            "reports {reported} prompt tokens where about {sent} were sent, so its server seems to be cutting \
             the prompt"
        ),
        is_certain,
    })
}
