//! An axis of numbers with round steps, and how numbers are written.

const STEPS: f64 = 5.0;

pub(super) struct Scale {
    low: f64,
    high: f64,
    step: f64,
}

impl Scale {
    /// The axis of a bar chart must have its zero. Others have it if it is near.
    pub(super) fn new(values: impl Iterator<Item = f64>, needs_zero: bool) -> Scale {
        let (mut low, mut high) =
            values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        if needs_zero || low == high || low > 0.0 && low < high / 2.0 {
            low = low.min(0.0);
            high = high.max(0.0);
        }
        if low == high {
            high = 1.0;
        }
        let rough = high / STEPS - low / STEPS;
        let power = 10_f64.powf(rough.log10().floor());
        let step =
            power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough * 0.8).unwrap_or(10.0);
        Scale { low: (low / step).floor() * step, high: (high / step).ceil() * step, step }
    }

    /// From 0 at the low end to 1 at the high end.
    pub(super) fn share(&self, value: f64) -> f32 {
        ((value - self.low) / (self.high - self.low)) as f32
    }

    /// Each tick's value and label.
    pub(super) fn ticks(&self, unit: &str) -> Vec<(f64, String)> {
        let decimals = (-self.step.log10().floor()).clamp(0.0, 12.0) as usize;
        let count = ((self.high - self.low) / self.step).round().min(2.0 * STEPS) as usize;
        let values = (0..=count).map(|index| self.low + self.step * index as f64);
        values.map(|value| (value, with_separators(value, decimals) + unit)).collect()
    }
}

/// A value with at most two decimals, or three significant digits if it is below 1.
pub(super) fn value_label(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(2.0, 12.0) };
    let text = with_separators(value, decimals as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

fn with_separators(value: f64, decimals: usize) -> String {
    let mut text = format!("{:.decimals$}", value.abs());
    let whole = text.find('.').unwrap_or(text.len());
    for position in (1..whole).rev().filter(|position| (whole - position).is_multiple_of(3)) {
        text.insert(position, ',');
    }
    if value < 0.0 && text.contains(|c| matches!(c, '1'..='9')) { format!("-{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        let labels = |values: [f64; 2], needs_zero| {
            Scale::new(values.into_iter(), needs_zero)
                .ticks("")
                .into_iter()
                .map(|(_, label)| label)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(labels([3_100.0, 4_200.0], true), "0 1,000 2,000 3,000 4,000 5,000");
        assert_eq!(labels([-0.15, 0.3], false), "-0.2 -0.1 0.0 0.1 0.2 0.3");
        assert_eq!(
            [1_234_567.891, 0.004_56, -20.0, 0.0].map(value_label),
            ["1,234,567.89", "0.00456", "-20", "0"]
        );
    }
}
