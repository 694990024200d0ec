//! The errors of the built-in servers.

use rmcp::model::{ContentBlock, IntoContents};
use std::fmt::Display;

/// Why a built-in server could not start. The message continues a sentence that begins "the server `x`".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl StartError {
    pub(crate) fn new(message: impl Display) -> StartError {
        StartError(message.to_string())
    }
}

/// Why a URL was refused or could not be fetched.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FetchError(String);

impl FetchError {
    pub(crate) fn new(message: impl Display) -> FetchError {
        FetchError(message.to_string())
    }
}

/// Why a tool call failed. The message is written for the model that made the call.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ToolError(String);

impl ToolError {
    pub(crate) fn new(message: impl Display) -> ToolError {
        ToolError(message.to_string())
    }
}

/// When a handler returns `Err`, rmcp sends these contents as a tool result with `isError` set.
impl IntoContents for ToolError {
    fn into_contents(self) -> Vec<ContentBlock> {
        vec![ContentBlock::text(self.to_string())]
    }
}

impl From<FetchError> for ToolError {
    fn from(error: FetchError) -> ToolError {
        ToolError::new(error)
    }
}
