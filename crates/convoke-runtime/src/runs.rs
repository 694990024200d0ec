//! The operations on a whole run: submitting it, resuming it, retrying it, and running it as an eval case.

pub(crate) mod eval;
pub(crate) mod judge;
pub(crate) mod message;
pub(crate) mod resume;
pub(crate) mod retry;
pub(crate) mod submit;
pub(crate) mod uploads;
