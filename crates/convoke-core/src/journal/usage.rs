//! Tokens and their cost. This is stored in events.

use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Not};

/// The tokens and cost of one model call, or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, with what was read from the provider's cache or written to it.
    pub input_tokens: u64,
    /// The whole reply, with its reasoning.
    pub output_tokens: u64,
    /// The input tokens that were read from the provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_tokens: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reasoning_tokens: u64,
    /// `None` if none of the models has a price.
    pub cost: Option<f64>,
    /// Whether `cost` leaves out a model that has no price.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub cost_is_partial: bool,
}

pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Four decimals, or as many more as two significant digits need.
pub fn format_cost(cost: f64) -> String {
    let decimals = if cost > 0.0 { (1.0 - cost.log10().floor()).clamp(4.0, 12.0) as usize } else { 4 };
    format!("{cost:.decimals$}")
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    fn has_unpriced_tokens(&self) -> bool {
        self.cost_is_partial || self.cost.is_none() && self.tokens() > 0
    }

    /// The cost as people are shown it.
    pub fn shown_cost(&self) -> Option<String> {
        let mark = if self.cost_is_partial { " (partial)" } else { "" };
        self.cost.map(|cost| format!("{}{mark}", format_cost(cost)))
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Usage) {
        let has_unpriced_tokens = self.has_unpriced_tokens() || more.has_unpriced_tokens();
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(more.reasoning_tokens);
        self.cost = self.cost.into_iter().chain(more.cost).reduce(|a, b| a + b);
        self.cost_is_partial = self.cost.is_some() && has_unpriced_tokens;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_is_partial_once_it_has_both_priced_and_unpriced_tokens() {
        let priced = Usage { input_tokens: 5, cost: Some(0.5), ..Usage::default() };
        let unpriced = Usage { input_tokens: 5, ..Usage::default() };
        for (parts, shown) in [
            (vec![priced, priced], Some("1.0000")),
            (vec![unpriced, unpriced], None),
            (vec![unpriced, priced, priced], Some("1.0000 (partial)")),
            (vec![priced, unpriced, Usage::default()], Some("0.5000 (partial)")),
        ] {
            let mut sum = Usage::default();
            parts.into_iter().for_each(|part| sum += part);
            assert_eq!(sum.shown_cost().as_deref(), shown);
        }
    }

    #[test]
    fn a_small_cost_does_not_read_as_nothing() {
        let shown = [0.0, 0.000_012_3, 0.000_42, 0.003_1, 12.5].map(format_cost);
        assert_eq!(shown, ["0.0000", "0.000012", "0.00042", "0.0031", "12.5000"]);
    }
}
