//! Keyword search: splits text into terms, in scripts with or without spaces, and ranks candidates by them.

use crate::data::text;
use std::collections::{BTreeSet, HashMap};

fn is_unspaced(c: char) -> bool {
    c.is_alphanumeric() && c >= '\u{2E80}'
}

/// Lower-case words, split at `camelCase` too. Chinese has no spaces to split at, so each pair of
/// neighbouring characters stands for a word.
pub fn terms(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    let joined = |a: &char, b: &char| {
        a.is_alphanumeric()
            && b.is_alphanumeric()
            && is_unspaced(*a) == is_unspaced(*b)
            && !(a.is_lowercase() && b.is_uppercase())
    };
    let mut terms = Vec::new();
    for run in chars.chunk_by(joined).filter(|run| run[0].is_alphanumeric()) {
        if is_unspaced(run[0]) && run.len() > 1 {
            terms.extend(run.windows(2).map(String::from_iter));
        } else {
            terms.push(String::from_iter(run).to_lowercase());
        }
    }
    // `iPhone` is also one word.
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| {
        word.as_bytes().windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    });
    terms.extend(words.map(str::to_lowercase));
    terms
}

/// The terms under which to index a text. Single Chinese characters are included, for one-character queries.
pub fn index_terms(text: &str) -> Vec<String> {
    terms(text).into_iter().chain(text.chars().filter(|c| is_unspaced(*c)).map(String::from)).collect()
}

/// The positions of the best candidates, at most `limit` of them. Each candidate is a name and a description.
/// Rare words count for more, and so do words in the name.
pub(crate) fn rank<'a>(
    query: &str,
    candidates: impl Iterator<Item = (&'a str, &'a str)>,
    limit: usize,
) -> Vec<usize> {
    let stems = |terms: Vec<String>| -> BTreeSet<String> {
        terms.iter().map(|term| text::prefix(term.trim_end_matches('s'), 6).to_owned()).collect()
    };
    let wanted = stems(terms(query));
    let hits = |text: &str| &stems(index_terms(text)) & &wanted;
    let found: Vec<_> = candidates.map(|(name, description)| (hits(name), hits(description))).collect();
    let mut candidates_with_term: HashMap<&String, f64> = HashMap::new();
    for term in found.iter().flat_map(|(name, description)| name.union(description)) {
        *candidates_with_term.entry(term).or_default() += 1.0;
    }
    let weight = |terms: &BTreeSet<String>| {
        terms.iter().map(|term| (1.0 + found.len() as f64 / candidates_with_term[term]).ln()).sum::<f64>()
    };
    let mut scored: Vec<_> = found
        .iter()
        .map(|(name, description)| 2.0 * weight(name) + weight(description))
        .zip(0..)
        .filter(|(score, _)| *score > 0.0)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(limit).map(|(_, position)| position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_by_rare_words_in_either_script() {
        assert_eq!(
            terms("getOrder_v2 查询SKU库存量"),
            ["get", "order", "v2", "查询", "sku", "库存", "存量", "getorder"]
        );
        let tools = [
            ("list_users", "Lists the users."),
            ("get_stock", "查询商品的库存"),
            ("refundOrder", "Refunds the order."),
        ];
        for (query, best) in [("the refund", 2), ("库存还有多少", 1), ("库", 1), ("user", 0)] {
            assert_eq!(rank(query, tools.into_iter(), 1), [best], "{query}");
        }
        assert_eq!(rank("weather", tools.into_iter(), 3), [0; 0]);
    }
}
