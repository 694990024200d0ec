//! `convoke serve` and `convoke worker`. Internal to Convoke: nothing here is a stable API.
//!
//! There are four front ends: `rest`, `a2a`, `mcp` and `console`. They share the plumbing in `http`, and act
//! on runs through `service`, whose `operations` module decides who may do what.

mod a2a;
mod auth;
mod console;
mod credentials;
mod desk;
mod extract;
mod file_names;
mod guard;
mod handover;
mod health;
mod listener;
mod mcp;
mod metrics;
mod monitoring;
mod openapi;
mod pool;
mod problem;
mod reload;
mod rest;
mod route;
mod server;
mod service;
mod tls;
mod triggers;
mod watch;
mod worker;

pub use crate::auth::issue_token;
pub use crate::problem::Error;
pub use crate::server::{Server, serve_mcp_on_stdio};
pub use crate::service::ServiceConfig;
pub use crate::worker::Worker;
