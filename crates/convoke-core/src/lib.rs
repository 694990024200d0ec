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
//! 6. `decision_context`: the inputs to a decision that come from outside the task.
//! 7. `prompting`: what an agent's model is shown and offered.
//! 8. `decide`: what a task does next.

pub mod config;
pub mod data;
mod decide;
mod decision_context;
pub mod journal;
mod ledger;
pub mod prompt;
mod prompt_files;
mod prompting;
mod task;

pub use crate::config::definition::Work;
pub use crate::config::limits::{Expiry, Limits};
pub use crate::data::cycle::find_cycle;
pub use crate::data::file::{Artifact, Attachment, FileRef, MAX_TRANSFER_BYTES, OutputFormat};
pub use crate::data::id::{CallId, ItemId, RunId, TaskId, digest};
pub use crate::data::secrets::Secrets;
pub use crate::data::time::{Millis, Time};
pub use crate::decide::{
    ChartData, CitationCheck, Decision, Deliverable, Effect, PageRequest, decide, worker_for,
};
pub use crate::decision_context::DecisionContext;
pub use crate::journal::assignment::{
    Assignment, ImportedTurn, Request, Role, TEST_CALLER_PREFIX, Today, account, account_parts,
};
pub use crate::journal::event::{
    CacheEntry, Event, EventFilter, FileVersion, ProcessName, RefusalReason, Rerun, SummarySubject,
};
pub use crate::journal::failure::{Failure, FailureKind};
pub use crate::journal::needs::{HiddenInputs, Needs};
pub use crate::journal::outcome::{TaskOutcome, Undo};
pub use crate::journal::state::{State, UnknownStateError};
pub use crate::journal::thread::{History, UserMessage};
pub use crate::journal::usage::{Usage, format_cost};
pub use crate::ledger::Ledger;
pub use crate::prompting::cited::citation_problems;
pub use crate::task::{RepeatedWrite, Task, repeated_writes};
