//! A run's life in the store: submitting it, leasing it to one process at a time, sending it messages, and
//! canceling or retrying it.

pub(crate) mod control;
pub(crate) mod lease;
pub(crate) mod messages;
pub(crate) mod next_turn;
pub(crate) mod run_id;
pub(crate) mod snapshots;
pub(crate) mod submit;
