//! The sources that an answer may quote, for the `grounded` check and for `x-quote` in a schema.

use crate::data::text::occurs_whole;
use crate::data::value::{leaves, to_text};
use crate::journal::inbox::InboxDecision;
use crate::prompting::view::InputView;
use crate::task::Task;
use indexmap::IndexSet;
use serde_json::{Value, json};

/// Every text that a task was given or has read.
pub(crate) struct GroundingSources {
    texts: IndexSet<String>,
}

impl GroundingSources {
    pub(crate) fn of(task: &Task, view: &InputView) -> GroundingSources {
        let request = &view.request;
        let assignment = &task.assignment;
        let attached = attached_texts(&request.attachments);
        // A workflow's templates carry data into a step's text and arguments. A planner's are its own words.
        let from_workflow =
            assignment.workflow.as_ref().map(|_| json!([assignment.text, assignment.args, assignment.item]));
        let today = request.today.as_ref().map(|today| Value::from(today.date.as_str()));

        let past_turns = request.past_turns();
        let past = past_turns.iter().flat_map(|turn| &turn.messages);
        let past = past.map(|message| json!([message.text, attached_texts(&message.attachments)]));
        let later =
            task.read_messages().map(|message| json!([message.input, attached_texts(&message.attachments)]));
        let said: Value = past.chain(later).collect();
        let mut values: Vec<&Value> = vec![&request.input, &attached];
        values.extend(from_workflow.as_ref());
        values.extend(view.needs.outputs.values().map(|output| &output.value));
        values.extend(today.as_ref());
        values.push(&said);
        values.extend(&view.additions);
        values.extend(task.graph.nodes.iter().filter_map(|node| node.output()).map(|output| &**output));
        values.extend(task.results_of_own_calls().map(|(.., value)| &**value));
        values.extend(task.inbox.values().filter_map(|item| match item.decision() {
            Some(InboxDecision::Answered { answer }) => Some(answer),
            _ => None,
        }));
        GroundingSources::new(values.into_iter())
    }

    fn new<'a>(values: impl Iterator<Item = &'a Value>) -> GroundingSources {
        fn collect(value: &Value, texts: &mut IndexSet<String>) {
            match value {
                Value::Array(items) => items.iter().for_each(|item| collect(item, texts)),
                Value::Object(fields) => {
                    texts.extend(fields.keys().cloned());
                    fields.values().for_each(|field| collect(field, texts));
                }
                leaf => {
                    let text = to_text(leaf).into_owned();
                    texts.extend([unescape_markdown(&text), text]);
                }
            }
        }
        let mut texts = IndexSet::new();
        values.for_each(|value| collect(value, &mut texts));
        GroundingSources { texts }
    }

    /// The strings and numbers in `claimed` that occur whole in none of them.
    pub(crate) fn ungrounded_values(&self, claimed: &Value) -> Vec<String> {
        leaves(claimed)
            .filter(|leaf| leaf.is_string() || leaf.is_number())
            .map(|leaf| to_text(leaf).trim().to_owned())
            .filter(|claim| {
                !self.texts.contains(claim) && !self.texts.iter().any(|text| occurs_whole(claim, text))
            })
            .collect()
    }

    /// The texts as a reader sees them, without Markdown's escapes.
    pub(crate) fn into_plain_texts(self) -> Vec<String> {
        self.texts.into_iter().filter(|text| *text == unescape_markdown(text)).collect()
    }
}

fn attached_texts(attachments: &[crate::data::file::Attachment]) -> Value {
    attachments.iter().filter_map(|attachment| attachment.text.as_deref()).collect()
}

/// Removes Markdown's escapes. A page's `$9` reaches a model as `\$9`, and may be quoted either way.
fn unescape_markdown(text: &str) -> String {
    let mut rest = text.chars().peekable();
    let next = || match rest.next()? {
        '\\' => rest.next_if(|c| *c != '\\' && c.is_ascii_punctuation()).or(Some('\\')),
        c => Some(c),
    };
    std::iter::from_fn(next).collect()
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
        assert_eq!(
            GroundingSources::new(sources.iter()).ungrounded_values(&claimed),
            ["SKU-X1", "X12", "25", "12", ""]
        );
    }

    #[test]
    fn lines_and_sentences_without_their_escapes_are_grounded() {
        let page = [json!("# Plans\n\n*   Solo: \\$9. No trial\n-5 元。包邮")];
        let quotes = json!(["Plans", "Solo: $9.", "No trial", "-5 元。包邮", "-5 元。", "包邮"]);
        let sources = GroundingSources::new(page.iter());
        assert!(sources.ungrounded_values(&quotes).is_empty());
        assert_eq!(sources.into_plain_texts(), ["# Plans\n\n*   Solo: $9. No trial\n-5 元。包邮"]);
    }
}
