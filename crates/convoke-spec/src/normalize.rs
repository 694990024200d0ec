//! The stages that turn the YAML tree into the structs of the cluster file: pasted entries, variables, and keys and types.

pub(crate) mod environment;
pub(crate) mod pasted;
pub(crate) mod shape;
