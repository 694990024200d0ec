//! The terms by which passages are indexed and found.

use convoke_core::data::search;
use rust_stemmers::{Algorithm, Stemmer};
use std::collections::BTreeSet;
use unicode_normalization::UnicodeNormalization;

const MAX_QUERY_TERMS: usize = 64;
/// The words that make a sentence a question, and say nothing of its subject.
const QUESTION_WORDS: &str = "a an and are at be by can did do does for from how i in is it many me much my of on or our \
    that the there this to was we were what when where which who whom whose why with you 什么 多少 怎么 怎样 如何 哪些 哪个 哪里 是否 请问";

/// Full-width letters and digits become the usual ones.
fn normalized(text: &str) -> String {
    text.nfkc().collect()
}

fn stems(terms: Vec<String>) -> impl Iterator<Item = String> {
    let stemmer = Stemmer::create(Algorithm::English);
    terms.into_iter().map(move |term| if term.is_ascii() { stemmer.stem(&term).into_owned() } else { term })
}

pub(crate) fn of_passage(text: &str) -> Vec<String> {
    stems(search::index_terms(&normalized(text))).collect()
}

/// Whether at least half are in Latin letters. Numbers belong to no script.
pub(crate) fn are_latin<'a>(terms: impl IntoIterator<Item = &'a String>) -> bool {
    let initials =
        terms.into_iter().filter_map(|term| term.chars().next()).filter(|first| first.is_alphabetic());
    initials.map(|first| if first < '\u{250}' { 1 } else { -1 }).sum::<i32>() >= 0
}

pub(crate) fn of_query(query: &str) -> BTreeSet<String> {
    let mut terms = search::terms(&normalized(query));
    let is_subject = |term: &String| !QUESTION_WORDS.split(' ').any(|word| word == term);
    if terms.iter().any(is_subject) {
        terms.retain(is_subject);
    }
    stems(terms).take(MAX_QUERY_TERMS).collect()
}
