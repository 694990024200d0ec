//! The calls that a driver makes to models, tools and remote agents, and how their outcomes become events.

mod deliver;
pub(crate) mod in_flight;
pub(crate) mod live_text;
pub(crate) mod model;
pub(crate) mod outcome;
mod recall;
pub(crate) mod remote;
pub(crate) mod remote_reply;
pub(crate) mod tool;
