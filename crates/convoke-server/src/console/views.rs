//! Gathers the values that the templates show.

pub(super) mod audit;
pub(super) mod chat;
pub(super) mod cluster;
pub(super) mod files;
pub(super) mod inbox;
pub(super) mod live_turn;
mod progress;
pub(super) mod run;
pub(super) mod runs;
mod timeline;
mod turn;
pub(super) mod usage;
