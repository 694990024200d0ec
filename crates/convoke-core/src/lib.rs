//! Convoke's pure core. It folds a task's events into its state, and decides what the task does next. It has no
//! I/O, clock or randomness. It is internal to Convoke: nothing here is a stable API.
//!
//! Start reading at [`decide()`]. Each module uses only those that come before it in this list:
//!
//! 1. `data`: text, JSON values, schemas, templates, ids and secrets.
//! 2. `config`: what the cluster file defines, and how to reach models and servers.
//! 3. `prompt` and `prompt_files`: a request to a model and its reply, and the texts that models are sent.
//! 4. `journal`: the events of a run, and the types inside them.
//! 5. `task` and `ledger`: the state of a task and the spending of a run, both rebuilt from events.
//! 6. `world`: the inputs to a decision that come from outside the task.
//! 7. `prompting`: what an agent's model is shown and offered.
//! 8. `decide`: what a task does next.

mod assignment;
mod builtin;
pub mod builtin_tool;
mod cycle;
mod decide;
pub mod definition;
mod error;
mod event;
mod failure;
mod file;
mod graph;
mod grounding;
mod id;
pub mod inbox;
mod ledger;
mod limits;
mod loaded_skills;
mod memo;
mod needs;
pub mod pause;
mod plan;
pub mod prompt;
mod prompt_builder;
mod prompt_files;
pub mod provider;
pub mod remote;
pub mod schema;
pub mod search;
mod secrets;
pub mod settings;
pub mod skills;
mod state;
mod task;
pub mod template;
pub mod text;
mod time;
pub mod tool;
mod transcript;
mod usage;
pub mod value;
mod view;
mod window;
mod world;

pub use crate::assignment::{Assignment, Exchange, Request, Role, Today};
pub use crate::cycle::find_cycle;
pub use crate::decide::{Decision, Effect, decide, worker_for};
pub use crate::definition::Work;
pub use crate::event::{
    CacheEntry, Event, EventFilter, FileVersion, RefusalReason, Rerun, SummarySubject, TaskOutcome, Undo,
};
pub use crate::failure::{Failure, FailureKind};
pub use crate::file::{Artifact, Attachment, File};
pub use crate::id::{CallId, ItemId, RunId, TaskId, digest};
pub use crate::ledger::Ledger;
pub use crate::limits::{Expiry, Limits};
pub use crate::needs::{HiddenInputs, Needs};
pub use crate::secrets::Secrets;
pub use crate::state::{State, UnknownStateError};
pub use crate::task::Task;
pub use crate::time::{Millis, Time};
pub use crate::usage::Usage;
pub use crate::world::DecisionContext;
