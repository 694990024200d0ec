//! Tokens and cost of one call.

use convoke_core::Usage;
use convoke_core::prompt::{Prompt, Reply};
use convoke_core::settings::Model;

/// As the provider reports them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tokens {
    /// The whole prompt.
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
}

/// The usage, and a warning if the server seems to have dropped part of the prompt.
pub(crate) fn account(
    name: &str,
    model: &Model,
    prompt: &Prompt,
    reply: &Reply,
    reported: Option<Tokens>,
) -> (Usage, Option<String>) {
    let sent = prompt.tokens();
    // Without an estimate, a server that reports nothing would never reach a budget.
    let tokens = reported.filter(|tokens| tokens.input + tokens.output > 0);
    let tokens =
        tokens.unwrap_or_else(|| Tokens { input: sent, output: reply.tokens(), ..Tokens::default() });
    let cost = model.price.map(|price| {
        let fresh = tokens.input.saturating_sub(tokens.cache_read + tokens.cache_write);
        let parts = [
            (fresh, price.input),
            (tokens.cache_read, price.cached_input),
            (tokens.cache_write, price.cache_write),
            (tokens.output, price.output),
        ];
        parts.iter().map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6
    });
    let warning = (sent > 1_000 && tokens.input * 2 < sent).then(|| {
        format!(
            "the model `{name}` reports {} prompt tokens where about {sent} were sent, so its server seems \
             to be cutting the prompt. Raise the server's context: OLLAMA_CONTEXT_LENGTH (num_ctx) for \
             Ollama, --ctx-size for llama.cpp, --max-model-len for vLLM",
            tokens.input
        )
    });
    (
        Usage {
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            cached_tokens: tokens.cache_read,
            cost,
        },
        warning,
    )
}
