//! What the server stores besides runs: tokens, sessions, webhooks, triggers, chat channels' records and logins, and their encryption. On
//! PostgreSQL it also passes live text between machines.

pub(crate) mod channels;
pub(crate) mod duties;
pub(crate) mod live_text;
pub(crate) mod logins;
pub(crate) mod seal;
pub(crate) mod sessions;
pub(crate) mod tokens;
pub(crate) mod triggers;
pub(crate) mod webhooks;
