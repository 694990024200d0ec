//! The order of a workflow's steps.

use indexmap::IndexMap;
use std::collections::BTreeSet;

/// The graph that a workflow's `needs` and `after` keys form. It may have cycles, which are reported
/// separately.
pub(crate) struct StepGraph<'a> {
    /// For each step, the steps that it waits for directly.
    pub(crate) predecessors: IndexMap<&'a str, Vec<&'a str>>,
}

impl<'a> StepGraph<'a> {
    /// Every step that `step` waits for, directly or not.
    pub(crate) fn ancestors(&self, step: &str) -> BTreeSet<&'a str> {
        let mut ancestors = BTreeSet::new();
        let mut queue = self.predecessors.get(step).cloned().unwrap_or_default();
        while let Some(step) = queue.pop() {
            if ancestors.insert(step) {
                queue.extend(&self.predecessors[step]);
            }
        }
        ancestors
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &'a str> {
        self.predecessors.keys().copied()
    }
}
