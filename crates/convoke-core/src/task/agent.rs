//! The part of a task's state that only an agent with a model has.

use crate::data::id::CallId;
use crate::journal::plan::Plan;
use crate::task::transcript::Transcript;
use indexmap::{IndexMap, IndexSet};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

/// An agent's conversation, and what it has planned, loaded and found in it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct AgentState {
    pub(crate) transcript: Transcript,
    /// By the call that made each plan.
    pub(crate) plans: HashMap<CallId, AcceptedPlan>,
    /// The planned steps that a retry has reset, and whose new results the model has not seen yet.
    pub(crate) rerun_nodes: BTreeSet<usize>,
    /// The steps that were unfinished when a message came, until the planner says what becomes of them.
    pub(crate) suspended_nodes: BTreeSet<usize>,
    /// Whether the planner has been told that an answer would cancel those steps.
    pub(crate) was_reminded: bool,
    /// The steps that the planner has canceled. A retry does not run them.
    pub(crate) canceled_nodes: BTreeSet<usize>,
    /// Each loaded skill, with the length of the transcript when it was first loaded.
    pub(crate) loaded_skills: IndexMap<String, usize>,
    /// The loaded skills that the model asked for, as opposed to their dependencies.
    pub(crate) chosen_skills: IndexSet<String>,
    /// The tools that `find_tools` has found, by their offered names, oldest first.
    pub(crate) found_tools: IndexSet<String>,
}

/// A plan whose steps have been added to the task's graph.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AcceptedPlan {
    pub(crate) plan: Arc<Plan>,
    /// The indexes of its steps in the graph.
    pub(crate) nodes: Range<usize>,
    /// The steps of a suspended plan that this one has taken over, and waits for too.
    pub(crate) resumed: BTreeSet<usize>,
}

impl AcceptedPlan {
    pub(crate) fn all_nodes(&self) -> impl Iterator<Item = usize> {
        self.resumed.iter().copied().chain(self.nodes.clone())
    }
}

impl AgentState {
    pub(super) fn skill_loaded(&mut self, skill: &str, is_dependency: bool) {
        self.loaded_skills.entry(skill.to_owned()).or_insert(self.transcript.entries.len());
        if !is_dependency {
            self.chosen_skills.insert(skill.to_owned());
        }
    }

    /// A tool that is found again becomes the newest.
    pub(super) fn tools_found(&mut self, tools: &[String]) {
        self.found_tools.retain(|tool| !tools.contains(tool));
        self.found_tools.extend(tools.iter().cloned());
    }

    /// The steps of the plans whose results the model has not had yet.
    pub(crate) fn open_plan_nodes(&self) -> BTreeSet<usize> {
        let open = self.transcript.open_calls().filter_map(|(id, _)| self.plans.get(&id));
        open.flat_map(AcceptedPlan::all_nodes).chain(self.suspended_nodes.iter().copied()).collect()
    }
}
