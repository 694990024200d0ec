//! What Convoke and its built-in servers tell each other through MCP's `_meta` field, which a model never sees.

use crate::error::ToolError;
use convoke_core::config::skills::BuiltinCallContext;
use rmcp::RoleServer;
use rmcp::service::RequestContext;
use serde::Deserialize;

/// The key in a request's `_meta` for what the server must know of the calling task, such as its allowed domains.
pub const BOUNDS_META_KEY: &str = "convoke/bounds";
/// The key in a result's `_meta` for the version of the file that was read or written.
pub const VERSION_META_KEY: &str = "convoke/version";
/// The key in an image's `_meta` for its file name, which MCP has no field for.
pub const NAME_META_KEY: &str = "convoke/name";

/// Reads the value under [`BOUNDS_META_KEY`]. Other MCP hosts send none, and get the defaults.
pub(crate) fn read_bounds(context: &RequestContext<RoleServer>) -> Result<BuiltinCallContext, ToolError> {
    match context.meta.get(BOUNDS_META_KEY) {
        Some(bounds) => BuiltinCallContext::deserialize(bounds).map_err(ToolError::new),
        None => Ok(BuiltinCallContext::default()),
    }
}
