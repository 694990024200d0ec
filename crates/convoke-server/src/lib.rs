//! `convoke serve` and `convoke worker`. Internal to Convoke: nothing here is a stable API.
//!
//! There are five front ends: `rest`, `a2a`, `mcp`, `openai` and `console`. They share the plumbing in `http`,
//! and act on runs through `service`, whose `operations` module decides who may do what. `outreach` sends notices,
//! and runs the bots in chat platforms.

mod a2a;
mod console;
mod error;
mod http;
mod mcp;
mod monitoring;
mod openai;
mod outreach;
mod rest;
mod server;
mod service;
mod worker;

pub use crate::error::Error;
pub use crate::outreach::probe_channels;
pub use crate::server::{Server, serve_mcp_on_stdio};
pub use crate::service::ServiceConfig;
pub use crate::service::auth::issue_token;
pub use crate::worker::Worker;
