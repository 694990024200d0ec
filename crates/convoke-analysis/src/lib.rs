//! Reads the journals of runs and reports on them. Internal to Convoke: nothing here is a stable API.
//!
//! Nothing in this crate starts a run, calls a model or a tool, or writes to the store.

pub mod eval;
pub mod outline;
pub mod replay;
pub mod stats;
pub mod traces;
