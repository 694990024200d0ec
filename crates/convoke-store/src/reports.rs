//! The read-only queries behind listings, metrics and the audit trail.

pub(crate) mod audit;
pub(crate) mod listing;
pub(crate) mod threads;
pub(crate) mod totals;
