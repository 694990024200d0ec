//! Text, JSON values, schemas, templates, ids and secrets. These modules know nothing about agents or runs.

pub mod citations;
pub(crate) mod cycle;
pub(crate) mod error;
pub(crate) mod file;
pub(crate) mod id;
pub(crate) mod memo;
pub(crate) mod numbers;
pub mod schema;
pub mod search;
pub(crate) mod secrets;
pub mod template;
pub mod text;
pub(crate) mod time;
pub mod value;
pub mod vector;
