//! The inputs to a decision that come from outside the task. The runtime supplies them.

use crate::config::definition::Definitions;
use crate::config::tool::Catalog;
use crate::data::id::RunId;
use crate::data::time::Time;
use crate::journal::assignment::Request;
use crate::task::Task;
use std::sync::Arc;

/// Everything outside the task that a decision may depend on.
pub struct DecisionContext<'a> {
    pub run: &'a RunId,
    pub request: &'a Arc<Request>,
    /// The definitions that the run began with, and stored.
    pub stored_definitions: &'a Definitions,
    /// The definitions in the cluster file now, which supply rules and limits.
    pub current_definitions: &'a Definitions,
    pub catalog: &'a Catalog,
    /// A model's context window in tokens, where it is known.
    pub context_window: &'a (dyn Fn(&str) -> Option<u64> + Sync),
    /// For a reviewer, the task under review.
    pub author: Option<&'a Task>,
    /// Whether the task holds one of the run's `parallel` slots. It starts no call without one.
    pub has_slot: bool,
    /// Whether this process makes the calls of the agent or workflow of this name.
    pub is_assigned: &'a (dyn Fn(&str) -> bool + Sync),
    /// Asks for prompts that hold only the messages from the model's latest reply on, unless something may be
    /// summarised. Statistics use this to follow a journal in time that is linear in its length.
    pub only_new_messages: bool,
    pub now: Time,
}
