//! Decides whether an answer is similar to an example, without asking a model.

use super::ExpectationError;
use convoke_core::data::search::{index_terms, terms};
use convoke_core::data::text::clip;
use convoke_core::data::value::to_text;
use regex::Regex;
use serde_json::Value;
use std::collections::HashSet;
use std::sync::LazyLock;

const NEGATIONS: [&str; 11] = ["not", "no", "never", "cannot", "none", "n't", "n’t", "不", "未", "没", "无"];
/// Matches a number. A hyphen after a letter or a digit, as in `R-1`, is not a minus sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:(?-u:\B)-)?(?:[0-9]{1,3}(?:,[0-9]{3})+(?-u:\b)|[0-9]+)(?:\.[0-9]+)*")
        .expect("it is valid")
});

/// The numbers in a text, with their signs and without the commas between thousands.
fn numbers(text: &str) -> impl Iterator<Item = String> {
    NUMBER.find_iter(text).map(|number| number.as_str().replace(',', ""))
}

fn is_negated(text: &str) -> bool {
    let text = text.to_lowercase();
    NEGATIONS.iter().any(|word| {
        if word.bytes().all(|c| c.is_ascii_alphabetic()) {
            text.split(|c: char| !c.is_alphanumeric()).any(|other| other == *word)
        } else {
            text.contains(word)
        }
    })
}

/// Checks that `answer` contains everything in `example`. It may have more fields and more items. `subject` names
/// the answer in the error.
pub(super) fn check_similar(example: &Value, answer: &Value, subject: &str) -> Result<(), ExpectationError> {
    match (example, answer) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, field) in fields {
                let Some(actual) = answer.get(name) else {
                    return Err(ExpectationError(format!("{subject} has no `{name}`")));
                };
                check_similar(field, actual, &format!("`{name}`"))?;
            }
            Ok(())
        }
        (Value::Array(expected), Value::Array(actual)) if !expected.is_empty() => {
            for item in expected {
                if actual.iter().all(|other| check_similar(item, other, subject).is_err()) {
                    return Err(ExpectationError(nothing_like(item, subject)));
                }
            }
            Ok(())
        }
        (Value::String(text), _) if !terms(text).is_empty() => {
            match text_difference(text, &to_text(answer)) {
                Some(difference) => {
                    Err(ExpectationError(format!("{}: {difference}", nothing_like(example, subject))))
                }
                None => Ok(()),
            }
        }
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => Ok(()),
        _ if example == answer => Ok(()),
        _ => Err(ExpectationError(nothing_like(example, subject))),
    }
}

fn nothing_like(example: &Value, subject: &str) -> String {
    format!("{subject} has nothing like {}", clip(&example.to_string(), 120))
}

/// Describes how an answer differs from an example, if it does. No model repeats an example word for word, so the
/// answer needs only to have the example's numbers and most of its words, and not to contradict it.
fn text_difference(example: &str, answer: &str) -> Option<String> {
    let answer_numbers: HashSet<_> = numbers(answer).collect();
    if let Some(number) = numbers(example).find(|number| !answer_numbers.contains(number)) {
        return Some(format!("it lacks {number}"));
    }
    // A "not" in a long answer may be about something else, so it counts only in a short one.
    let is_short = answer.len() <= 2 * example.len();
    if is_negated(example) != is_negated(answer) && (is_negated(example) || is_short) {
        return Some("only one of them is negated".into());
    }
    let example_words: HashSet<_> = terms(example).into_iter().collect();
    let answer_words: HashSet<_> = index_terms(answer).into_iter().collect();
    let shared = example_words.intersection(&answer_words).count();
    if 2 * shared <= example_words.len() {
        return Some(format!("{shared} of its {} words occur", example_words.len()));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_answer_is_like_an_example_in_its_facts_and_most_of_its_words() {
        let example = json!({"rows": [{"id": "R-1", "n": 2, "note": "库存不足"}], "late": []});
        let like = |answer| check_similar(&example, &answer, "the answer").is_ok();
        assert!(like(
            json!({"rows": [0, {"id": "r-1", "n": 2.0, "note": "该商品库存不足。", "x": 1}], "late": []})
        ));
        assert!(!like(json!({"rows": [{"id": "R-2", "n": 2, "note": "库存不足"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 3, "note": "库存不足"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 2, "note": "已经发货"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 2, "note": "库存不足"}], "late": [1]})));
        assert!(!like(json!({"late": []})));
        let texts_match = |example: &str, answer: &str| {
            check_similar(&example.into(), &answer.into(), "the answer").is_ok()
        };
        assert!(texts_match("The refund is 12.5 yuan.", "So the refund is 12.5 yuan"));
        assert!(!texts_match("The refund is 12.5 yuan.", "The refund is 125 yuan."));
        assert!(!texts_match("The order was shipped.", "The order wasn't shipped."));
        assert!(!texts_match("The order was shipped.", "The order wasn’t shipped."));
        assert!(texts_match("The order wasn't shipped.", "The order wasn’t shipped."));
        assert!(!texts_match("The balance is 50 dollars.", "The balance is -50 dollars."));
        assert!(!texts_match("账户余额为50元", "账户余额为-50元"));
        assert!(texts_match("It takes 3 to 5 days.", "It takes 3-5 days."));
        assert!(!texts_match("The total is 1,000 dollars.", "The total is 1,000,000 dollars."));
        assert!(texts_match("The total is 1,000 dollars.", "The total is 1000 dollars."));
        assert!(texts_match("The rows are 1, 2 and 2024.", "The rows are 1,2,2024."));
        assert!(!texts_match("这个订单还没有发货", "这个订单有发货"));
    }
}
