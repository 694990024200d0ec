//! Turns a cluster file into checked definitions, or into diagnostics. This crate is internal to Convoke, and
//! nothing here is a stable API.
//!
//! Start at `Cluster::load` in `load.rs`. It runs these stages. Each reports what is wrong and passes on the
//! rest, so that one load finds all the problems.
//!
//! 1. `yaml` parses the text into a tree that knows the position of each value.
//! 2. `pasted` rewrites MCP server entries that were copied from other hosts.
//! 3. `environment` expands variables, and collects the secrets.
//! 4. `shape` validates keys and types, and fills the structs of `file`.
//! 5. `check` resolves names, compiles templates, and builds the [`Cluster`].

pub mod cases;
mod check;
mod cluster;
mod diagnostic;
mod file;
mod load;
mod normalize;
mod options;
pub mod outreach;
mod secrets;
pub mod service;
mod syntax;

pub use crate::cluster::{Cluster, LOCAL_CALLER};
pub use crate::diagnostic::{Diagnostic, DiagnosticReport, Severity};
pub use crate::file::{DurationError, parse_duration};
pub use crate::load::{declared_name, has_sibling_cluster_files, locate_cluster_file, schema};
pub use crate::options::{LoadOptions, LoadPurpose, SkillUnderTest};
pub use crate::syntax::dotenv::dotenv_names;
