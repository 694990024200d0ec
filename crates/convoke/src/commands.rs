//! The implementation of the commands, with one module for each command or family of commands.

pub(crate) mod a2a;
pub(crate) mod cluster;
pub(crate) mod completions;
pub(crate) mod eval;
pub(crate) mod graph;
pub(crate) mod inbox;
pub(crate) mod init;
pub(crate) mod mcp;
pub(crate) mod memory;
pub(crate) mod records;
pub(crate) mod remote;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod scheduler;
pub(crate) mod serve;
pub(crate) mod skill;
pub(crate) mod stats;
pub(crate) mod store;
pub(crate) mod token;
