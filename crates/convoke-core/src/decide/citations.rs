//! Carries cited passages between tasks, so that a citation outlasts delegation, and resolves those of the run's answer.

use super::Decider;
use crate::data::citations::{Passage, ids_in, ids_within};
use crate::data::value::{leaves, to_text};
use crate::journal::assignment::Assignment;
use crate::prompting::cited::citation_problems;
use serde_json::Value;
use std::sync::Arc;

impl Decider<'_> {
    /// Whether citations in this run are resolved. In any other, a text that looks like one is left alone.
    pub(super) fn run_cites(&self) -> bool {
        self.decision_context.stored_definitions.citing.contains(&self.decision_context.request.to)
    }

    pub(super) fn passages_for_child(&self, assignment: &Assignment) -> Vec<Arc<Passage>> {
        if self.task.passages.is_empty() {
            return Vec::new();
        }
        let needs = assignment.needs.shown(&assignment.hidden.in_needs);
        let texts = assignment.text.iter().chain(needs.outputs.values().map(|output| &output.text));
        let values = assignment.args.iter().chain(&assignment.item);
        self.task.passages.select(texts.flat_map(|text| ids_in(text)).chain(values.flat_map(ids_within)))
    }

    /// A parent also learns those that were cited below it, or written to a file, since it may deliver that file.
    pub(super) fn passages_for_parent(&self, output: &Value) -> Vec<Arc<Passage>> {
        if self.task.id.is_root() {
            return self.task.passages.select(ids_within(output));
        }
        let written = self.task.tool_results().flat_map(|(_, sent, _)| ids_within(&sent.args));
        let below = self
            .task
            .children
            .endings()
            .flat_map(|ending| &ending.passages)
            .map(|passage| passage.id.as_str());
        self.task.passages.select(ids_within(output).chain(written).chain(below))
    }

    /// What is wrong with the citations in `answer`, if anything is.
    pub(super) fn check_citations(&self, answer: &Value) -> Option<String> {
        let task = &*self.task;
        let has_searched = task.tool_results().next().is_some()
            || !task.children.by_id.is_empty()
            || !task.assignment.needs.is_empty();
        let problems = citation_problems(&as_lines(answer), &task.passages, has_searched);
        (!problems.is_empty()).then(|| problems.join(" "))
    }

    pub(super) fn resolve_citations(&self, name: &str, text: String) -> String {
        if self.run_cites() { self.task.passages.resolve_in_file(name, &text) } else { text }
    }
}

/// Each object with only plain values is one line, so that a citation in one field covers its other fields.
fn as_lines(value: &Value) -> String {
    let is_flat = |field: &Value| {
        leaves(field).count() <= 1 || leaves(field).all(|leaf| ids_within(leaf).next().is_some())
    };
    let cell = |leaf: &Value| {
        let text = to_text(leaf);
        if ids_in(&text).next() == Some(&text) { format!("[{text}]") } else { text.into_owned() }
    };
    match value {
        Value::Object(fields) if fields.values().all(is_flat) => {
            leaves(value).map(cell).collect::<Vec<_>>().join(" | ")
        }
        Value::Object(fields) => fields.values().map(as_lines).collect::<Vec<_>>().join("\n"),
        Value::Array(items) => items.iter().map(as_lines).collect::<Vec<_>>().join("\n"),
        leaf => cell(leaf),
    }
}
