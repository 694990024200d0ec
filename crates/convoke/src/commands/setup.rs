//! The commands that create and check a cluster file, and set up the shell.

pub(crate) mod cluster;
pub(crate) mod completions;
pub(crate) mod init;
