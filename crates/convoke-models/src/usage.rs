//! Works out the tokens and cost of one request, and notices from the counts if the server truncated the prompt.

use crate::reply::{Completion, TokenCounts};
use crate::wire::WireRequest;
use convoke_core::Usage;
use convoke_core::config::provider::Wire;
use convoke_core::data::text;
use convoke_core::prompt::Message;

/// Returns the usage that the provider reported, or an estimate if it reported none.
pub(crate) fn measure(request: &WireRequest, completion: &Completion) -> Usage {
    // Without an estimate, a server that reports nothing would never reach a budget.
    let estimate = || {
        let calls: u64 = completion.calls.iter().map(|call| text::tokens(&call.arguments) + 8).sum();
        let output = text::tokens(&completion.text) + calls;
        TokenCounts { input: request.prompt.tokens(), output, ..TokenCounts::default() }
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

/// Evidence that a server silently dropped part of a prompt.
pub(crate) struct TruncatedPrompt {
    /// Completes a sentence that starts with "the model `x`".
    pub(crate) what: String,
    /// If this is false, the cause may only be that our estimate of the prompt's tokens is too high.
    pub(crate) is_certain: bool,
}

/// Looks for two signs that a server truncated the prompt: it reports less than half of the tokens that were
/// sent, or it reports fewer than were sent and almost exactly the size of a context window.
pub(crate) fn detect_truncation(request: &WireRequest, completion: &Completion) -> Option<TruncatedPrompt> {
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
    (is_certain || lost_half).then(|| TruncatedPrompt {
        what: format!(
            "reports {reported} prompt tokens where about {sent} were sent, so its server seems to be cutting \
             the prompt"
        ),
        is_certain,
    })
}
