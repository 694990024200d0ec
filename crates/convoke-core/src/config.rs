//! What the cluster file defines, once it has been checked, and how to reach models, servers and remote agents.

pub mod builtin_tool;
pub mod definition;
pub(crate) mod limits;
pub mod notice;
pub mod provider;
pub mod settings;
pub mod skill_package;
pub mod skills;
pub mod tool;
