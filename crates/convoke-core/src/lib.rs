//! Convoke's pure core: it folds events into a task's state and says what to do next.
//! It has no I/O, clock or randomness. Internal to Convoke: nothing here is a stable API.

mod assignment;
mod builtin;
mod decide;
pub mod definition;
mod event;
mod failure;
mod file;
mod graph;
mod grounding;
mod id;
pub mod inbox;
mod ledger;
mod limits;
pub mod pause;
mod plan;
pub mod prompt;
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
pub mod value;
mod window;

pub use assignment::{Assignment, Exchange, Request, Role, Work};
pub use decide::{Decision, Effect, World, decide, worker_for};
pub use event::{Artifact, CacheEntry, Ending, Event, Listener, Refusal, Rerun, Usage};
pub use failure::{Failure, FailureKind};
pub use file::{Attachment, File};
pub use graph::find_cycle;
pub use id::{CallId, ItemId, RunId, TaskId, digest};
pub use ledger::Ledger;
pub use limits::{Expiry, Limits};
pub use secrets::Secrets;
pub use state::State;
pub use task::Task;
pub use time::{Millis, Time};
pub use window::Subject;
