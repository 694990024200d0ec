//! The processes that work on runs: which are alive, what each may run, and which should get a run.

pub(crate) mod heartbeat;
pub(crate) mod outbox;
pub(crate) mod owner;
pub(crate) mod registry;
