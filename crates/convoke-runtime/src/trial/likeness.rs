//! Whether an answer is like an example, judged with no model.

use convoke_core::search::{index_terms, terms};
use convoke_core::text::clip;
use convoke_core::value::to_text;
use regex::Regex;
use serde_json::Value;
use std::collections::HashSet;
use std::sync::LazyLock;

const NEGATIONS: [&str; 11] = ["not", "no", "never", "cannot", "none", "n't", "n’t", "不", "未", "没", "无"];
/// A hyphen after a letter or digit, as in `R-1`, is no sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:(?-u:\B)-)?(?:[0-9]{1,3}(?:,[0-9]{3})+(?-u:\b)|[0-9]+)(?:\.[0-9]+)*")
        .expect("it is valid")
});

/// With their signs, and without the commas between thousands.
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

/// No model repeats an example word for word, so a text need only have the example's numbers and most of its words.
pub(super) fn likeness(example: &Value, answer: &Value, place: &str) -> Result<(), String> {
    let unlike = |example: &Value| format!("{place} has nothing like {}", clip(&example.to_string(), 120));
    match (example, answer) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().try_for_each(|(name, field)| {
            likeness(
                field,
                answer.get(name).ok_or_else(|| format!("{place} has no `{name}`"))?,
                &format!("`{name}`"),
            )
        }),
        (Value::Array(items), Value::Array(others)) if !items.is_empty() => {
            let lacking =
                items.iter().find(|item| others.iter().all(|other| likeness(item, other, place).is_err()));
            lacking.map_or(Ok(()), |item| Err(unlike(item)))
        }
        (Value::String(text), _) if !terms(text).is_empty() => {
            let (wanted, there) = (
                HashSet::<_>::from_iter(terms(text)),
                HashSet::<_>::from_iter(index_terms(&to_text(answer))),
            );
            let shared = wanted.intersection(&there).count();
            let answer = to_text(answer);
            // A short answer is about nothing else, so a "not" in it is about this.
            let is_contrary = is_negated(text) != is_negated(&answer)
                && (is_negated(text) || answer.len() <= 2 * text.len());
            let given: HashSet<_> = numbers(&answer).collect();
            if let Some(number) = numbers(text).find(|number| !given.contains(number)) {
                Err(format!("{}: it lacks {number}", unlike(example)))
            } else if is_contrary {
                Err(format!("{}: only one of them is negated", unlike(example)))
            } else if 2 * shared > wanted.len() {
                Ok(())
            } else {
                Err(format!("{}: {shared} of its {} words occur", unlike(example), wanted.len()))
            }
        }
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => Ok(()),
        _ if example == answer => Ok(()),
        _ => Err(unlike(example)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_answer_is_like_an_example_in_its_facts_and_most_of_its_words() {
        let example = json!({"rows": [{"id": "R-1", "n": 2, "note": "库存不足"}], "late": []});
        let like = |answer| likeness(&example, &answer, "the answer").is_ok();
        assert!(like(
            json!({"rows": [0, {"id": "r-1", "n": 2.0, "note": "该商品库存不足。", "x": 1}], "late": []})
        ));
        assert!(!like(json!({"rows": [{"id": "R-2", "n": 2, "note": "库存不足"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 3, "note": "库存不足"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 2, "note": "已经发货"}], "late": []})));
        assert!(!like(json!({"rows": [{"id": "R-1", "n": 2, "note": "库存不足"}], "late": [1]})));
        assert!(!like(json!({"late": []})));
        let says =
            |example: &str, answer: &str| likeness(&example.into(), &answer.into(), "the answer").is_ok();
        assert!(says("The refund is 12.5 yuan.", "So the refund is 12.5 yuan"));
        assert!(!says("The refund is 12.5 yuan.", "The refund is 125 yuan."));
        assert!(!says("The order was shipped.", "The order wasn't shipped."));
        assert!(!says("The order was shipped.", "The order wasn’t shipped."));
        assert!(says("The order wasn't shipped.", "The order wasn’t shipped."));
        assert!(!says("The balance is 50 dollars.", "The balance is -50 dollars."));
        assert!(!says("账户余额为50元", "账户余额为-50元"));
        assert!(says("It takes 3 to 5 days.", "It takes 3-5 days."));
        assert!(!says("The total is 1,000 dollars.", "The total is 1,000,000 dollars."));
        assert!(says("The total is 1,000 dollars.", "The total is 1000 dollars."));
        assert!(says("The rows are 1, 2 and 2024.", "The rows are 1,2,2024."));
        assert!(!says("这个订单还没有发货", "这个订单有发货"));
    }
}
