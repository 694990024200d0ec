//! The `cited` check: an answer cites passages that were retrieved, and those have its numbers and quotations.
//!
//! A sentence rests on the passages that it cites. One that cites none rests on those of its line, or else of the whole answer.

use crate::data::citations::{CITATION, NO_CLAIM, Passage, Passages, ids_in, pattern};
use crate::data::numbers::{missing_numbers, normalized};
use crate::data::text::{clip, listed};
use regex::Regex;
use std::sync::{Arc, LazyLock};

const MAX_PROBLEMS: usize = 8;
/// A greeting or a question in return is shorter than this.
const MAX_NO_CLAIM_BYTES: usize = 400;

static DERIVED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)[\[【［](?:derived|推算)[\]】］]"));
static NOT_FOUND: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)[\[【［](?:not found|未找到)[\]】］]"));
/// What a reader would take for a citation, such as `[2]` or `[doc7]`.
static OTHER_CITATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[\[【]\^?[A-Za-z_:#-]*[0-9][0-9A-Za-z_, -]{0,24}[\]】]"));
static QUOTATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"“([^”\n]+)”|"([^"\n]+)"|「([^」\n]+)」|『([^』\n]+)』|^ *> *([^"“「]+)$"#));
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
static LINK_ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"!\[[^\]]*\]\([^)]*\)|\]\([^)]*[./][^)]*\)"));

/// Returns what is wrong with the answer. `has_searched` says whether its author has looked in the documents at all.
pub(crate) fn citation_problems(answer: &str, known: &Passages, has_searched: bool) -> Vec<String> {
    let answer = LINK_ADDRESS.replace_all(answer, " ");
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
        return vec![format!(
            "No passage that was retrieved for this task has the id {}. Search, and cite the ids that you get.",
            listed(unknown)
        )];
    }
    let is_small_talk = answer.contains(NO_CLAIM) && answer.len() <= MAX_NO_CLAIM_BYTES;
    if cited.is_empty() && !is_small_talk && !NOT_FOUND.is_match(&answer) {
        return vec!["It cites nothing. Put a passage's id in square brackets after each statement, or write [not found] after saying that the documents do not answer this.".into()];
    }
    if cited.is_empty() && !is_small_talk && !has_searched {
        return vec!["Search before you say that the documents do not answer this.".into()];
    }
    let mut problems = Vec::new();
    for line in answer.lines() {
        let line = ITEM_NUMBER.replace(line, "");
        let of_line = known.select(cited_ids(&line));
        for sentence in sentences(&line).into_iter().filter(|sentence| !NOT_FOUND.is_match(sentence)) {
            let own = known.select(cited_ids(sentence));
            let support =
                [&own, &of_line].into_iter().find(|passages| !passages.is_empty()).unwrap_or(&cited);
            problems.extend(check_sentence(sentence, support));
        }
    }
    problems.dedup();
    problems.truncate(MAX_PROBLEMS);
    problems
}

fn cited_ids(text: &str) -> impl Iterator<Item = &str> {
    CITATION.find_iter(text).flat_map(|found| ids_in(found.as_str()))
}

/// A quotation is never divided.
fn sentences(line: &str) -> Vec<&str> {
    let quotations: Vec<_> = QUOTATION.find_iter(line).map(|found| found.range()).collect();
    let mut sentences = Vec::new();
    let mut start = 0;
    for end in SENTENCE_END.find_iter(line).map(|found| found.end()) {
        let next = quotations.partition_point(|quotation| quotation.end <= end);
        if quotations.get(next).is_none_or(|quotation| quotation.start >= end) {
            sentences.push(&line[start..end]);
            start = end;
        }
    }
    sentences.push(&line[start..]);
    sentences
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
    let letters =
        |text: &str| normalized(&text.replace("<br>", "")).replace(|c: char| !c.is_alphanumeric(), "");
    for found in QUOTATION.captures_iter(&claim) {
        let Some(quotation) = found.iter().skip(1).flatten().next().map(|part| part.as_str()) else {
            continue;
        };
        let original = letters(&evidence);
        if !quotation.replace("...", "…").split('…').all(|part| original.contains(&letters(part))) {
            problems.push(format!(
                "The quotation \"{}\" is not in {place}. Copy it exactly, or leave out the quotation marks.",
                clip(quotation, 80)
            ));
        }
    }
    let missing = if DERIVED.is_match(sentence) { Vec::new() } else { missing_numbers(&claim, &evidence) };
    if !missing.is_empty() {
        problems.push(format!(
            "In \"{}\", {} is not in {place}. Correct it, cite its passage, or write [derived] in that sentence if you worked it out or took it from the question.",
            clip(claim.trim(), 80),
            listed(missing)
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
            {"id": "p00000b", "source": "差旅.pdf", "location": "page 2", "text": "伙食补贴为每天 120 元。"},
        ]}));
        let problems = citation_problems(answer, &known, true).join(" ");
        assert!(problems.contains(expected) && problems.is_empty() == expected.is_empty(), "{problems}");
    }

    #[test]
    fn an_answer_that_its_passages_support_passes() {
        check("You get 12 days [p00000a]. Meals are 120 yuan. [p00000b]", "");
        check("1. 病假十二天【p00000a】。\n2. 规定是“伙食补贴为每天120元”[p00000b]。", "");
        check("It says \"Staff get twelve paid sick days. A note is needed…3 days\" [p00000a].", "");
        check("Five days come to 600 yuan [derived]. That is 120 a day [p00000b].", "");
        check("The documents do not mention \"pet leave\" in 2027 [not found].", "");
        check("不客气！[no claim]", "");
        check("| a | 120 |\n![chart 7](7.png)\nSee page 2 [p00000b]", "");
    }

    #[test]
    fn an_answer_that_they_do_not_support_is_sent_back() {
        check("You get 12 days.", "cites nothing");
        check("You get 12 days. [no claim]", "12 is not in");
        check("You get 12 days [p00000c].", "p00000c");
        check("You get 12 days [p00000a], as ever [2].", "[2]");
        check("You get fifteen days [p00000a].", "fifteen is not in p00000a");
        check("Meals are 120 yuan [p00000a]. You get 12 days [p00000b].", "120 is not in p00000a");
        check("每天一百五十元[p00000b]。", "一百五十");
        check("It says \"unlimited sick days\" [p00000a] [derived].", "quotation");
        check("> Staff get a car. [p00000a]", "quotation");
        check("Nothing on pets [not found]. You get 30 days.", "30 is not in");
        check("A week is 600 yuan [derived]. You get 13 days [p00000a].", "13");
    }
}
