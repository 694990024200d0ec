//! Ranks passages by words and by meaning together.
//!
//! Both scores are made independent of the query's length, the model and the number of passages, and are then added.
//! Fusing the two ranks instead would let chance matches of words push a passage in another language down.

use convoke_core::data::vector::Vector;

/// BM25's usual settings.
const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;
/// What a passage with every word of the query gains, in standard deviations of similarity. It is more than chance gives
/// any passage, so an exact name or code is always found.
const WORDS_WEIGHT: f32 = 12.0;
/// A few passages say little of how similarities spread. So this many of a usual spread are counted with them.
const PRIOR_PASSAGES: f32 = 20.0;
const PRIOR_DEVIATION: f32 = 0.1;

/// What ranking needs of one passage.
pub(crate) struct Entry {
    pub(crate) row: i64,
    /// How many terms it has.
    pub(crate) length: u32,
    pub(crate) is_latin: bool,
    pub(crate) vector: Option<Vector>,
}

/// One term of a query.
pub(crate) struct TermMatches {
    /// How many passages have it.
    pub(crate) passages: usize,
    /// A passage's row for each time that it occurs, in order. It is empty for a term that is too common to be read.
    pub(crate) occurrences: Vec<i64>,
}

/// Returns the rows of the best passages. `entries` are in the order of their rows.
pub(crate) fn rank(
    entries: &[Entry],
    terms: &[TermMatches],
    is_latin: bool,
    query: Option<&Vector>,
    limit: usize,
) -> Vec<i64> {
    let similarities: Vec<_> =
        entries.iter().map(|entry| entry.vector.as_ref()?.similarity(query?)).collect();
    let known = similarities.iter().flatten();
    let count = known.clone().count() as f32;
    let mean = known.clone().sum::<f32>() / count.max(1.0);
    let squares = known.map(|similarity| (similarity - mean).powi(2)).sum::<f32>();
    let deviation = ((squares + PRIOR_PASSAGES * PRIOR_DEVIATION.powi(2)) / (count + PRIOR_PASSAGES)).sqrt();
    let mut words = word_scores(entries, terms);
    credit_other_script(&mut words, &similarities, |position| entries[position].is_latin != is_latin, limit);
    let mut scored = Vec::new();
    for ((entry, words), similarity) in entries.iter().zip(words).zip(similarities) {
        if words > 0.0 || similarity.is_some() {
            let meaning = similarity.map_or(0.0, |similarity| (similarity - mean) / deviation);
            scored.push((WORDS_WEIGHT * words + meaning, entry.row));
        }
    }
    best(scored, limit).into_iter().map(|(_, row)| row).collect()
}

/// The `limit` highest scores, in order.
fn best<T: Ord>(mut scored: Vec<(f32, T)>, limit: usize) -> Vec<(f32, T)> {
    let best_first = |a: &(f32, T), b: &(f32, T)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if scored.len() > limit {
        scored.select_nth_unstable_by(limit, best_first);
        scored.truncate(limit);
    }
    scored.sort_by(best_first);
    scored
}

/// A passage in another script cannot share the query's words, so chance matches in the query's own would outrank it.
/// The one that is best by meaning gets the second best score for words, the next one the third best, and so on.
fn credit_other_script(
    words: &mut [f32],
    similarities: &[Option<f32>],
    is_other: impl Fn(usize) -> bool,
    limit: usize,
) {
    let own = words.iter().copied().zip(0..).filter(|(score, position)| *score > 0.0 && !is_other(*position));
    let credits = best(own.collect(), limit + 1);
    let by_meaning = similarities.iter().zip(0..).filter_map(|(score, position)| Some(((*score)?, position)));
    for ((_, position), (credit, _)) in
        best(by_meaning.collect(), limit).into_iter().zip(credits.iter().skip(1))
    {
        if is_other(position) {
            words[position] = words[position].max(*credit);
        }
    }
}

/// BM25, scaled so that a passage of usual length that has each term once scores 1.
fn word_scores(entries: &[Entry], terms: &[TermMatches]) -> Vec<f32> {
    let total = entries.len() as f32;
    let usual_length = entries.iter().map(|entry| u64::from(entry.length)).sum::<u64>() as f32 / total;
    let rarity =
        |term: &TermMatches| ((total + 1.0) / ((term.passages as f32).clamp(1.0, total.max(1.0)) + 0.5)).ln();
    let full_score: f32 = terms.iter().map(rarity).sum();
    let mut scores = vec![0.0; entries.len()];
    for term in terms {
        let weight = rarity(term) / full_score;
        for same in term.occurrences.chunk_by(PartialEq::eq) {
            let Ok(position) = entries.binary_search_by_key(&same[0], |entry| entry.row) else { continue };
            let count = same.len() as f32;
            let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * entries[position].length as f32 / usual_length;
            scores[position] += weight * count * (SATURATION + 1.0) / (count + SATURATION * length);
        }
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passage_in_another_script_outranks_chance_matches_but_not_an_exact_one() {
        let entry = |row: i64| {
            let closeness = if row == 0 { 0.5 } else { 0.1 };
            let vector = Some(Vector::from_floats(&[closeness, 1.0]));
            Entry { row, length: 10, is_latin: row != 0, vector }
        };
        let entries: Vec<_> = (0..8).map(entry).collect();
        let term = |rows: &[i64]| TermMatches { passages: rows.len(), occurrences: rows.to_vec() };
        let query = Vector::from_floats(&[1.0, 0.0]);
        let ranked = |terms: &[TermMatches]| rank(&entries, terms, true, Some(&query), 2);
        assert_eq!(ranked(&[term(&[1, 2, 3]), term(&[4, 5, 6])]), [0, 1]);
        assert_eq!(ranked(&[term(&[1, 2, 3]), term(&[3])]), [3, 0]);
    }
}
