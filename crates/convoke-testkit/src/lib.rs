//! Internal to Convoke: a scripted model server and an MCP server for tests. Its API may change in any release.
//!
//! A [`Mock`] speaks five providers' streaming wires on loopback. It refuses what the provider refuses,
//! and answers the rest with the [`Reply`] that the test's script picks.

/// Returns a reason for refusing the request if the condition holds.
macro_rules! refuse_if {
    ($condition:expr, $($reason:tt)+) => {
        if $condition {
            return Err(format!($($reason)+));
        }
    };
}

mod postgres;
mod project;
mod reply;
mod schema;
mod seen;
mod server;
mod thinking;
mod wait;
mod wire;

pub use postgres::{new_database, psql};
pub use project::{Project, python};
pub use reply::Reply;
pub use seen::Seen;
pub use server::Mock;
pub use thinking::sign;
pub use wait::{Gate, wait_until};
pub use wire::Wire;
