//! Carries cited passages between tasks, so that a citation outlasts delegation, and resolves those of the run's answer.

use super::Decider;
use crate::data::citations::{Passage, Passages, ids_in, ids_within};
use crate::data::value::{leaves, to_text};
use crate::journal::assignment::Assignment;
use crate::prompting::cited::citation_problems;
use serde_json::Value;
use std::borrow::Cow;
use std::sync::Arc;

impl Decider<'_> {
    /// Whether citations in this run are resolved. In any other, a text that looks like one is left alone.
    pub(super) fn run_cites(&self) -> bool {
        self.decision_context.stored_definitions.citing.contains(&self.decision_context.request.to)
    }

    /// The root task may also cite what the thread's earlier turns have.
    pub(super) fn known_passages(&self) -> Cow<'_, Passages> {
        let mut known = Cow::Borrowed(&self.task.passages);
        if self.task.id.is_root() && self.run_cites() {
            known.to_mut().add(self.decision_context.request.past_passages());
        }
        known
    }

    pub(super) fn passages_for_child(&self, assignment: &Assignment) -> Vec<Arc<Passage>> {
        let known = self.known_passages();
        if known.is_empty() {
            return Vec::new();
        }
        let needs = assignment.needs.shown(&assignment.hidden.in_needs);
        let texts = assignment.text.iter().chain(needs.outputs.values().map(|output| &output.text));
        let values = assignment.args.iter().chain(&assignment.item);
        known.select(texts.flat_map(|text| ids_in(text)).chain(values.flat_map(ids_within)))
    }

    /// A parent also learns those that were cited below it, or written to a file, since it may deliver that file.
    pub(super) fn passages_for_parent(&self, output: &Value) -> Vec<Arc<Passage>> {
        let written = self.task.tool_results().flat_map(|(_, sent, _)| ids_within(&sent.args));
        let below = self
            .task
            .children
            .endings()
            .flat_map(|ending| &ending.passages)
            .map(|passage| passage.id.as_str());
        self.known_passages().select(ids_within(output).chain(written).chain(below))
    }

    /// What is wrong with the citations in `answer`, if anything is.
    pub(super) fn check_citations(&self, answer: &Value) -> Option<String> {
        let mut known = self.known_passages().into_owned();
        // An earlier step may have searched for it.
        known.has_searched |= !self.task.assignment.needs.is_empty();
        let problems = citation_problems(&as_lines(answer), &known);
        (!problems.is_empty()).then(|| problems.join(" "))
    }

    pub(super) fn resolve_citations(&self, name: &str, text: String) -> String {
        if self.run_cites() { self.known_passages().resolve_in_file(name, &text) } else { text }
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
