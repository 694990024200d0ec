//! The HTTP plumbing that all front ends share: connections, request checks, extractors and route declarations.

pub(crate) mod credentials;
pub(crate) mod extract;
pub(crate) mod file_names;
pub(crate) mod listener;
pub(crate) mod middleware;
pub(crate) mod openapi;
pub(crate) mod route;
