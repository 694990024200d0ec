//! Internal to Convoke: a scripted model server and an MCP server for tests. Its API may change in any release.
//!
//! A [`Mock`] serves five providers' streaming APIs on loopback. Each API is called a [`Wire`]. The mock refuses the
//! requests that the real provider would, and answers the rest with the [`Reply`] that the test's script picks.
//!
//! Most tests start from a [`Project`], which is a temporary folder with a cluster file, a mock, and the MCP server in
//! `shop.py`.

/// If the condition holds, returns an `InvalidRequestError` with the formatted reason.
macro_rules! refuse_if {
    ($condition:expr, $($reason:tt)+) => {
        if $condition {
            return Err($crate::error::InvalidRequestError::new(format!($($reason)+)));
        }
    };
}

mod error;
pub mod fuzz;
mod json;
mod postgres;
mod project;
mod reply;
mod request;
mod schema;
mod server;
mod thinking;
mod wait;
mod wire;

pub use postgres::{new_database, psql};
pub use project::{Project, python};
pub use reply::Reply;
pub use request::{ReceivedRequest, Wire};
pub use server::Mock;
pub use thinking::sign;
pub use wait::{Gate, wait_until};
