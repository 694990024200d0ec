//! The commands that run and administer a long-running service.

mod logs;
pub(crate) mod scheduler;
pub(crate) mod serve;
pub(crate) mod store;
pub(crate) mod token;
