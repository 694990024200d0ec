//! The events of a run's journal, and the types that are stored inside them.

pub(crate) mod assignment;
pub mod changes;
pub(crate) mod event;
pub(crate) mod failure;
pub mod inbox;
pub(crate) mod needs;
pub(crate) mod outcome;
pub mod pause;
pub(crate) mod plan;
pub mod remote;
pub(crate) mod state;
pub mod thread;
pub mod turn_record;
pub(crate) mod usage;
