//! Values that must be quoted from a source, not invented: the `grounded` check, and `x-quote` in a schema.

use crate::Task;
use crate::inbox::Ruling;
use crate::value::{leaves, to_text};
use crate::view::View;
use indexmap::IndexSet;
use serde_json::{Value, json};

/// With more passages than this to choose from, a grammar is slow to build, and the model quotes unaided.
const PASSAGES: usize = 500;

/// Every text that a task was given or has read.
pub(crate) struct Sources(IndexSet<String>);

impl Sources {
    pub(crate) fn of(task: &Task, View { request, needs, .. }: &View) -> Sources {
        // A workflow's templates carry data into a step's text and arguments. A planner's are its own words.
        let given = &task.assignment;
        let written = given.workflow.as_ref().map(|_| json!([given.text, given.args, given.item]));
        let results = task
            .tool_results()
            .filter(|(id, ..)| !id.as_str().starts_with("check."))
            .map(|(.., value)| &**value);
        let answers = task.items.values().filter_map(|item| match &item.ruling {
            Some((Ruling::Answered { answer }, _)) => Some(answer),
            _ => None,
        });
        let attached: Value =
            request.attachments.iter().filter_map(|attachment| attachment.text.as_deref()).collect();
        let today = request.today.as_ref().map(|today| Value::from(today.date.as_str()));
        let sources = ([&request.input, &attached]
            .into_iter()
            .chain(&written)
            .chain(needs.outputs.values().map(|output| &output.value)))
        .chain(&today)
        .chain(request.earlier.iter().flat_map(|exchange| [&exchange.request, &exchange.answer]))
        .chain(task.graph.nodes.iter().filter_map(|node| node.output().map(|output| &**output)))
        .chain(results)
        .chain(answers);
        Sources::new(sources)
    }

    fn new<'a>(values: impl Iterator<Item = &'a Value>) -> Sources {
        fn collect(value: &Value, texts: &mut IndexSet<String>) {
            match value {
                Value::Array(items) => items.iter().for_each(|item| collect(item, texts)),
                Value::Object(fields) => {
                    texts.extend(fields.keys().cloned());
                    fields.values().for_each(|field| collect(field, texts));
                }
                leaf => {
                    let text = to_text(leaf).into_owned();
                    texts.extend([as_read(&text), text]);
                }
            }
        }
        let mut texts = IndexSet::new();
        values.for_each(|value| collect(value, &mut texts));
        Sources(texts)
    }

    /// The strings and numbers in `claimed` that occur whole in none of them.
    pub(crate) fn lacks(&self, claimed: &Value) -> Vec<String> {
        leaves(claimed)
            .filter(|leaf| leaf.is_string() || leaf.is_number())
            .map(|leaf| to_text(leaf).trim().to_owned())
            .filter(|claim| !self.0.contains(claim) && !self.0.iter().any(|text| occurs_whole(claim, text)))
            .collect()
    }

    /// Their lines and those lines' sentences, without Markdown's marks.
    fn passages(&self) -> IndexSet<&str> {
        let plain = self.0.iter().filter(|text| **text == as_read(text));
        let lines = plain.flat_map(|text| text.lines()).map(|line| {
            let rest = line.trim().trim_start_matches(['#', '*', '-', '>']);
            if rest.starts_with(' ') { rest } else { line }
        });
        let sentences =
            |line| str::split_inclusive(line, ". ").flat_map(|part| part.split_inclusive(['。', '！', '？']));
        let all = lines.flat_map(|line| std::iter::once(line).chain(sentences(line))).map(str::trim);
        all.filter(|passage| !passage.contains(char::is_control)).chain([""]).collect()
    }
}

/// Makes each string that is marked `x-quote` a choice among the sources' passages. A small model cannot
/// copy, but it can choose. `None` if none is marked.
pub(crate) fn with_quotes(schema: &Value, sources: impl FnOnce() -> Sources) -> Option<Value> {
    fn marked<'a>(schema: &'a mut Value, found: &mut Vec<&'a mut Value>) {
        if schema["x-quote"] == true {
            return found.push(schema);
        }
        match schema {
            Value::Object(fields) => fields.values_mut().for_each(|inner| marked(inner, found)),
            Value::Array(all) => all.iter_mut().for_each(|inner| marked(inner, found)),
            _ => {}
        }
    }
    fn has_mark(schema: &Value) -> bool {
        let inner = schema.as_object().into_iter().flat_map(|fields| fields.values());
        schema["x-quote"] == true || inner.chain(schema.as_array().into_iter().flatten()).any(has_mark)
    }
    let sources = has_mark(schema).then(sources)?;
    let (mut schema, mut found) = (schema.clone(), Vec::new());
    marked(&mut schema, &mut found);

    let passages = Some(sources.passages()).filter(|passages| passages.len() <= PASSAGES)?;
    for string in found {
        let lengths =
            string["minLength"].as_u64().unwrap_or(0)..=string["maxLength"].as_u64().unwrap_or(u64::MAX);
        let fitting: Vec<_> =
            passages.iter().filter(|it| lengths.contains(&(it.chars().count() as u64))).collect();
        if !fitting.is_empty() {
            string["enum"] = json!(fitting);
        }
    }
    Some(schema)
}

/// Markdown as a reader takes it: a page's `$9` reaches a model as `\$9`, and is quoted either way.
fn as_read(text: &str) -> String {
    let mut rest = text.chars().peekable();
    let next = || match rest.next()? {
        '\\' => rest.next_if(|c| *c != '\\' && c.is_ascii_punctuation()).or(Some('\\')),
        c => Some(c),
    };
    std::iter::from_fn(next).collect()
}

/// `SKU-X1` is not in `SKU-X12`, nor `25` in `25.5`. Scripts without spaces have no edges to respect.
pub(crate) fn occurs_whole(claim: &str, text: &str) -> bool {
    fn joined(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
        let in_word = |c: Option<char>| c.is_some_and(|c| c.is_alphanumeric() && c < '\u{0E00}');
        in_word(edge)
            && match beyond.next() {
                Some('-' | '_' | '.') => in_word(beyond.next()),
                next => in_word(next),
            }
    }
    !claim.is_empty()
        && text.match_indices(claim).any(|(at, _)| {
            !joined(claim.chars().next(), text[..at].chars().rev())
                && !joined(claim.chars().last(), text[at + claim.len()..].chars())
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_whole_occurrences_count() {
        let sources = [json!("Ship SKU-X12, 25.5 kg. 订单A1001已付款."), json!({"SKU-Y2": [128]})];
        let claimed =
            json!(["SKU-X12", "SKU-X1", "X12", 25, 25.5, "A1001", "付款", "SKU-Y2", 128, 12, "", true]);
        assert_eq!(Sources::new(sources.iter()).lacks(&claimed), ["SKU-X1", "X12", "25", "12", ""]);
    }

    #[test]
    fn a_quote_is_a_choice_of_lines_and_sentences_that_are_all_grounded() {
        let page = [json!("# Plans\n\n*   Solo: \\$9. No trial\n-5 元。包邮")];
        let schema =
            json!({"properties": {"a": {"x-quote": true, "minLength": 1, "maxLength": 12}, "b": {}}});
        let narrowed = with_quotes(&schema, || Sources::new(page.iter())).unwrap();
        let quotes = &narrowed["properties"]["a"]["enum"];
        assert_eq!(*quotes, json!(["Plans", "Solo: $9.", "No trial", "-5 元。包邮", "-5 元。", "包邮"]));
        assert!(Sources::new(page.iter()).lacks(quotes).is_empty());
        assert_eq!(with_quotes(&json!({"type": "string"}), || unreachable!()), None);
    }
}
