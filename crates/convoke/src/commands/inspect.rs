//! The commands that show, analyse and delete what the store holds.

pub(crate) mod graph;
pub(crate) mod memory;
pub(crate) mod records;
pub(crate) mod replay;
pub(crate) mod stats;
