//! Work on a whole store: pruning old runs, and moving it to PostgreSQL.

pub(crate) mod prune;
pub(crate) mod transfer;
