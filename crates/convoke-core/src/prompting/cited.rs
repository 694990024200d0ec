//! The `cited` check: an answer cites passages that were retrieved, and those have its numbers and quotations.
//!
//! A sentence rests on the passages that it cites. One that cites none rests on those of its line, or else of the whole answer.

use crate::data::citations::{CITATION, NO_CLAIM, NOT_FOUND, Passage, Passages, cited_ids, pattern};
use crate::data::numbers::{missing_numbers, normalized};
use crate::data::text::{clip, listed};
use indexmap::IndexSet;
use regex::Regex;
use std::sync::{Arc, LazyLock};

const MAX_PROBLEMS: usize = 8;
/// A greeting or a question in return is shorter than this.
const MAX_NO_CLAIM_BYTES: usize = 400;
/// A longer answer says more than that nothing was found.
const MAX_NOT_FOUND_BYTES: usize = 1_000;

static DERIVED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)[\[【［](?:derived|推算)[\]】］]"));
/// What a reader would take for a citation, such as `[2]` or `[doc7]`.
static OTHER_CITATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[\[【]\^?[A-Za-z_:#-]*[0-9][0-9A-Za-z_, -]{0,24}[\]】]"));
static QUOTATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"“([^”\n]+)”|"([^"\n]+)"|「([^」\n]+)」|『([^』\n]+)』|‘([^’\n]+ [^’\n]+)’|(?:^| )'([^'\n]+ [^'\n]+)'(?:\W|$)|^ *> *([^"“「]+)$"#,
    )
});
/// The end of a sentence, with the citations and marks that follow it.
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:[。！？]|[.!?]["”)*]*(?: |$))[”」*]*(?: *[\[【［][^\]】］]{1,80}[\]】］])*"#)
});
/// The number of a list's item or of a heading.
static ITEM_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^[ >*-]*(?:#+ +[0-9]+(?:\.[0-9]+)*[.、]? |[# ]*(?:[0-9]{1,2}[.)] |[0-9]{1,2}[、）]|[(（][0-9]{1,2}[)）])|\| *[0-9]{1,2}\. *\|)",
    )
});
static LINK_ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\]\([^)]*[./][^)]*\)"));
/// Pictures, blocks of code, and the numbers of steps.
static NOT_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"!\[[^\]]*\]\([^)]*\)|(?s:```.*?```)|(?i:\bstep [0-9]+)|第 ?[0-9]+ ?步|步骤 ?[0-9]+")
});
static NEGATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:not|no|never|cannot|unless|except)\b|n't|[不未无非禁]"));

/// Returns what is wrong with the answer.
pub fn citation_problems(answer: &str, known: &Passages) -> Vec<String> {
    let answer = NOT_PROSE.replace_all(answer, " ");
    let answer = LINK_ADDRESS.replace_all(&answer, "]");
    let cited = known.select(cited_ids(&answer));
    let without_citations = CITATION.replace_all(&answer, "");
    let is_copied = |text: &&str| cited.iter().any(|passage| passage.text.contains(text));
    let lookalikes = OTHER_CITATION
        .find_iter(&without_citations)
        .map(|found| found.as_str())
        .filter(|text| !is_copied(text));
    let unknown: Vec<_> = cited_ids(&answer)
        .filter(|id| known.get(id).is_none())
        .chain(lookalikes)
        .take(MAX_PROBLEMS)
        .collect();
    if !unknown.is_empty() {
        let ids: Vec<_> = known.iter().map(|passage| &passage.id).collect();
        let advice = if (1..=MAX_PROBLEMS).contains(&ids.len()) {
            format!("The passages so far are {}.", listed(ids))
        } else {
            "Search, and cite the ids that you get.".into()
        };
        return vec![format!(
            "No passage that was retrieved for this task has the id {}. {advice} Give a mark such as [derived] its own brackets.",
            listed(unknown)
        )];
    }
    let is_small_talk = answer.contains(NO_CLAIM) && answer.len() <= MAX_NO_CLAIM_BYTES;
    if cited.is_empty()
        && !is_small_talk
        && !(NOT_FOUND.is_match(&answer) && answer.len() <= MAX_NOT_FOUND_BYTES)
    {
        return vec!["It cites nothing. Put a passage's id in square brackets after each statement, or write [not found] after saying that the documents do not answer this.".into()];
    }
    if cited.is_empty() && !is_small_talk && !known.has_searched {
        return vec!["Search before you say that the documents do not answer this.".into()];
    }
    let mut problems = Vec::new();
    let mut table_rows = 0;
    for line in answer.lines() {
        // A table's first column may only count its rows.
        let first_cell = line.trim_start().strip_prefix('|').and_then(|row| row.split_once('|'));
        table_rows = if first_cell.is_some() { table_rows + 1 } else { 0 };
        let line = first_cell
            .filter(|(cell, _)| cell.trim().parse() == Ok(table_rows - 2))
            .map_or(line, |(_, rest)| rest);
        let line = ITEM_NUMBER.replace(line, "");
        let of_line = known.select(cited_ids(&line));
        for sentence in sentences(&line) {
            let own = known.select(cited_ids(sentence));
            let support =
                [&own, &of_line].into_iter().find(|passages| !passages.is_empty()).unwrap_or(&cited);
            // What comes after the last citation is what was not found.
            let cited_end = CITATION.find_iter(sentence).last().map_or(0, |found| found.end());
            let claim =
                if NOT_FOUND.is_match(&sentence[cited_end..]) { &sentence[..cited_end] } else { sentence };
            problems.extend(check_sentence(claim, support));
        }
    }
    problems.dedup();
    problems.truncate(MAX_PROBLEMS);
    problems
}

/// A quotation is never divided.
fn sentences(line: &str) -> Vec<&str> {
    let quotations: Vec<_> = QUOTATION.find_iter(line).map(|found| found.range()).collect();
    let mut sentences = Vec::new();
    let mut start = 0;
    for end in SENTENCE_END.find_iter(line).map(|found| found.end()) {
        let next = quotations.partition_point(|quotation| quotation.end <= end);
        let is_abbreviation = ["i.e. ", "e.g. ", "approx. ", "vs. ", "a.m. ", "p.m. "]
            .iter()
            .any(|word| line[..end].ends_with(word));
        if !is_abbreviation && quotations.get(next).is_none_or(|quotation| quotation.start >= end) {
            sentences.push(&line[start..end]);
            start = end;
        }
    }
    sentences.push(&line[start..]);
    sentences
}

/// Letter case, spacing and punctuation do not count. What an ellipsis leaves out must not be a negation.
fn has_quotation(evidence: &str, quotation: &str) -> bool {
    let evidence = normalized(&evidence.replace("<br>", " "));
    let letters = |text: &str| -> Vec<(usize, char)> {
        let is_decimal_point = |at: usize| {
            text[..at].ends_with(|c: char| c.is_ascii_digit())
                && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
        };
        text.char_indices()
            .filter(|(at, c)| c.is_alphanumeric() || *c == '.' && is_decimal_point(*at))
            .collect()
    };
    let original = letters(&evidence);
    let mut next = 0;
    for part in
        normalized(quotation).replace("...", "…").split('…').map(letters).filter(|part| !part.is_empty())
    {
        let is_same = |window: &[(usize, char)]| window.iter().zip(&part).all(|(a, b)| a.1 == b.1);
        let Some(skipped) = original[next..].windows(part.len()).position(is_same) else { return false };
        if next > 0 && NEGATION.is_match(&evidence[original[next].0..original[next + skipped].0]) {
            return false;
        }
        next += skipped + part.len();
    }
    true
}

fn check_sentence(sentence: &str, support: &[Arc<Passage>]) -> Vec<String> {
    let claim = CITATION.replace_all(sentence, " ");
    if claim.trim().is_empty() {
        return Vec::new();
    }
    let evidence: String =
        support.iter().map(|own| format!("{}\n{}\n{}\n", own.source, own.location, own.text)).collect();
    let place = if support.is_empty() {
        "any cited passage".into()
    } else {
        listed(support.iter().take(5).map(|own| &own.id))
    };
    let mut problems = Vec::new();
    for found in QUOTATION.captures_iter(&claim) {
        let Some(quotation) = found.iter().skip(1).flatten().next().map(|part| part.as_str()) else {
            continue;
        };
        if !has_quotation(&evidence, quotation) {
            problems.push(format!(
                "The quotation \"{}\" is not in {place}. Copy it exactly, or leave out the quotation marks.",
                clip(quotation, 80)
            ));
        }
    }
    let missing = if DERIVED.is_match(sentence) { Vec::new() } else { missing_numbers(&claim, &evidence) };
    if !missing.is_empty() {
        problems.push(format!(
            "In \"{}\", {} is not in {place}, or has another unit there. Correct it, cite its passage, or write [derived] in that sentence if you worked it out or took it from the question.",
            clip(claim.trim(), 80),
            listed(missing.iter().collect::<IndexSet<_>>())
        ));
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// `expected` is a part of the first problem, or empty if there must be none.
    #[track_caller]
    fn check(answer: &str, expected: &str) {
        let mut known = Passages::default();
        known.add_result(&json!({"passages": [
            {"id": "p00000a", "source": "leave.docx", "location": "Sick", "text": "Staff get **twelve** paid sick days. A note is needed after 3 days."},
            {"id": "p00000b", "source": "差旅.pdf", "location": "page 2", "text": "伙食补贴为每天 120 元。不得预支。"},
        ]}));
        let problems = citation_problems(answer, &known).join(" ");
        assert!(problems.contains(expected) && problems.is_empty() == expected.is_empty(), "{problems}");
    }

    #[test]
    fn an_answer_that_its_passages_support_passes() {
        check("You get 12 days [p00000a]. Meals are 120 yuan. [p00000b]", "");
        check("1. 病假十二天【p00000a】。\n2. 规定是“伙食补贴为每天120元”[p00000b]。", "");
        check("It says \"Staff get twelve paid sick days. A note is needed…3 days\" [p00000a].", "");
        check("Five days come to 600 yuan [derived]. That is 120 a day [p00000b].", "");
        check("The documents do not mention \"pet leave\" in 2027 [not found].", "");
        check(
            "Here are the four points:\n| # | Days |\n|---|---|\n| 1 | 12 [p00000a](leave.docx) |\nStep 4: rest.",
            "",
        );
        check("That is 24 in all, i.e. two years of it [derived] [p00000a].", "");
        check("不客气！[no claim]", "");
        check("| a | 120 |\n![chart 7](7.png)\nSee page 2 [p00000b]", "");
    }

    #[test]
    fn an_answer_that_they_do_not_support_is_sent_back() {
        check("You get 12 days.", "cites nothing");
        check("You get 99 days [p00000a], but pets are not covered [not found].", "99");
        check("It says 'cars for all' [p00000a].", "quotation");
        check("\"Sick days…Staff get\" [p00000a].", "quotation");
        check("You get 12 days. [no claim]", "`12` is not in");
        check("You get 12 days [p00000c].", "`p00000c`. The passages so far are `p00000a`");
        check("You get 12 days [p00000a], as ever [2].", "[2]");
        check("You get fifteen days [p00000a].", "`fifteen` is not in `p00000a`");
        check("Meals are 120 yuan [p00000a]. You get 12 days [p00000b].", "`120` is not in `p00000a`");
        check("“120 元…预支”[p00000b]", "quotation");
        check("每天一百五十元[p00000b]。", "一百五十");
        check("It says \"unlimited sick days\" [p00000a] [derived].", "quotation");
        check("> Staff get a car. [p00000a]", "quotation");
        check("Nothing on pets [not found]. You get 30 days.", "`30` is not in");
        check("A week is 600 yuan [derived]. You get 13 days [p00000a].", "13");
    }
}
