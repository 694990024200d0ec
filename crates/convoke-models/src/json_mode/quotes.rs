//! `x-quote`: turns a string that must be quoted into a choice among the sources' passages. A small model rewords
//! what it should copy, but it can choose.

use convoke_core::data::schema::is_marked_as_quote;
use indexmap::IndexSet;
use serde_json::{Value, json};

/// With more passages than this, a grammar is slow to build, so the model quotes unaided.
const MAX_PASSAGES: usize = 500;

/// Gives each marked string in `schema` an `enum` of the passages that fit its length. `None` if there are too
/// many passages.
pub(super) fn with_quote_choices(schema: &Value, sources: &[String]) -> Option<Value> {
    let passages = split_into_passages(sources);
    if passages.len() > MAX_PASSAGES {
        return None;
    }
    let mut schema = schema.clone();
    add_choices(&mut schema, &passages);
    Some(schema)
}

fn add_choices(schema: &mut Value, passages: &IndexSet<&str>) {
    if is_marked_as_quote(schema) {
        let lengths =
            schema["minLength"].as_u64().unwrap_or(0)..=schema["maxLength"].as_u64().unwrap_or(u64::MAX);
        let fitting: Vec<_> =
            passages.iter().filter(|passage| lengths.contains(&(passage.chars().count() as u64))).collect();
        if !fitting.is_empty() {
            schema["enum"] = json!(fitting);
        }
        return;
    }
    match schema {
        Value::Object(fields) => fields.values_mut().for_each(|inner| add_choices(inner, passages)),
        Value::Array(items) => items.iter_mut().for_each(|inner| add_choices(inner, passages)),
        _ => {}
    }
}

/// The sources' lines and those lines' sentences, without Markdown's marks, and the empty string for "no quote".
fn split_into_passages(sources: &[String]) -> IndexSet<&str> {
    let mut passages = IndexSet::new();
    for line in sources.iter().flat_map(|text| text.lines()) {
        let after_marks = line.trim().trim_start_matches(['#', '*', '-', '>']);
        let line = if after_marks.starts_with(' ') { after_marks } else { line };
        let sentences = line.split_inclusive(". ").flat_map(|part| part.split_inclusive(['。', '！', '？']));
        let candidates = std::iter::once(line).chain(sentences).map(str::trim);
        passages.extend(candidates.filter(|passage| !passage.contains(char::is_control)));
    }
    passages.insert("");
    passages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_is_a_choice_of_lines_and_sentences() {
        let sources = ["# Plans\n\n*   Solo: $9. No trial\n-5 元。包邮".to_owned()];
        let schema =
            json!({"properties": {"a": {"x-quote": true, "minLength": 1, "maxLength": 12}, "b": {}}});
        let narrowed = with_quote_choices(&schema, &sources).unwrap();
        let quotes = &narrowed["properties"]["a"]["enum"];
        assert_eq!(*quotes, json!(["Plans", "Solo: $9.", "No trial", "-5 元。包邮", "-5 元。", "包邮"]));
        assert_eq!(narrowed["properties"]["b"], json!({}));
    }
}
