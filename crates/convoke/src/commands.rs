//! The implementation of the commands, with one module for each command or family of commands.

pub(crate) mod a2a;
pub(crate) mod chat;
pub(crate) mod eval;
pub(crate) mod inbox;
pub(crate) mod inspect;
pub(crate) mod knowledge;
pub(crate) mod mcp;
pub(crate) mod remote;
pub(crate) mod run;
pub(crate) mod service;
pub(crate) mod setup;
pub(crate) mod skill;
pub(crate) mod threads;
