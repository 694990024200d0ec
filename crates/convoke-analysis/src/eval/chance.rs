//! Says whether two versions' results differ by more than chance would explain.

use serde::Serialize;

/// The share of false findings that is accepted.
pub const SIGNIFICANCE: f64 = 0.05;

/// How one version did on one case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub passed: usize,
    pub runs: usize,
}

/// How likely a difference of at least this size, in either direction, is between two versions that are the same. Each entry
/// is one case. This is Fisher's exact test, with the cases kept apart.
pub fn probability(cases: &[(Tally, Tally)]) -> f64 {
    let sums = cases
        .iter()
        .fold(vec![1.0], |sums, (first, second)| convolve(&sums, &passes_of_first(*first, *second)));
    let mean: f64 = sums.iter().enumerate().map(|(sum, share)| sum as f64 * share).sum();
    let seen = (cases.iter().map(|(first, _)| first.passed).sum::<usize>() as f64 - mean).abs();
    let as_far = sums.iter().enumerate().filter(|(sum, _)| (*sum as f64 - mean).abs() >= seen - 1e-9);
    as_far.map(|(_, share)| share).sum::<f64>().min(1.0)
}

/// The greatest of these probabilities that still counts as a finding, by the rule of Benjamini and Hochberg. Among many
/// cases, some would otherwise differ by chance alone.
pub fn threshold(probabilities: &[f64]) -> f64 {
    let mut sorted = probabilities.to_vec();
    sorted.sort_by(f64::total_cmp);
    let is_finding =
        |(rank, own): &(u32, &f64)| **own <= SIGNIFICANCE * f64::from(*rank) / sorted.len() as f64;
    (1..).zip(&sorted).filter(is_finding).last().map_or(0.0, |(_, own)| *own)
}

/// The fewest runs of each version with which a case that always passed and now always fails is a finding, among this many.
pub fn runs_to_confirm(cases: usize) -> usize {
    const USUAL: usize = 5;
    let is_enough = |runs: &usize| {
        let all = Tally { passed: *runs, runs: *runs };
        probability(&[(all, Tally { passed: 0, ..all })]) <= SIGNIFICANCE / cases.max(1) as f64
    };
    (USUAL..).find(is_enough).unwrap_or(USUAL)
}

/// For each count, how likely the first version is to get that many of the case's passes, if they are dealt at random.
fn passes_of_first(first: Tally, second: Tally) -> Vec<f64> {
    let passed = first.passed + second.passed;
    let all = log_choose(first.runs + second.runs, passed);
    let share = |own: usize| {
        if passed - own > second.runs {
            0.0
        } else {
            (log_choose(first.runs, own) + log_choose(second.runs, passed - own) - all).exp()
        }
    };
    (0..=passed.min(first.runs)).map(share).collect()
}

fn log_choose(count: usize, chosen: usize) -> f64 {
    (0..chosen).map(|taken| ((count - taken) as f64 / (taken + 1) as f64).ln()).sum()
}

fn convolve(a: &[f64], b: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; a.len() + b.len() - 1];
    for (first, x) in a.iter().enumerate() {
        for (second, y) in b.iter().enumerate() {
            sums[first + second] += x * y;
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_match_those_worked_out_by_hand() {
        let case = |first, second, runs| (Tally { passed: first, runs }, Tally { passed: second, runs });
        for (cases, expected) in [
            (vec![case(5, 0, 5)], 2.0 / 252.0),
            (vec![case(3, 1, 4)], 34.0 / 70.0),
            (vec![case(1, 0, 1)], 1.0),
            (vec![case(1, 0, 1); 6], 2.0 / 64.0),
            (vec![case(5, 5, 5), case(0, 0, 5)], 1.0),
        ] {
            assert!((probability(&cases) - expected).abs() < 1e-9, "{cases:?}");
        }
        assert_eq!([1, 6, 7, 24].map(runs_to_confirm), [5, 5, 6, 7]);
        assert_eq!(threshold(&[0.04, 1.0]), 0.0);
        assert_eq!(threshold(&[0.008, 0.03, 0.9]), 0.03);
    }
}
