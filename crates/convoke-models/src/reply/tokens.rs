//! The token counts that a provider reports for one response.

use serde_json::Value;

/// The tokens of one request and its reply, as the provider reports them.
#[derive(Clone, Copy, Default)]
pub(crate) struct TokenCounts {
    /// The whole prompt, including what was read from the cache and written to it.
    pub(crate) input: u64,
    /// The whole reply, including its reasoning.
    pub(crate) output: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
    pub(crate) reasoning: u64,
}

impl std::ops::AddAssign for TokenCounts {
    fn add_assign(&mut self, more: TokenCounts) {
        self.input += more.input;
        self.output += more.output;
        self.cache_read += more.cache_read;
        self.cache_write += more.cache_write;
        self.reasoning += more.reasoning;
    }
}

/// Reads a reported number of tokens. It is capped so that sums of such numbers cannot overflow.
pub(crate) fn token_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}
