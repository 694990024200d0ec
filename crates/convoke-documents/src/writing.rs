//! What writing a document takes and gives. These exist in a build without the writers too.

/// Returns the bytes of the picture that a document names, if there is one.
pub type PictureSource<'a> = &'a mut dyn FnMut(&str) -> Option<Vec<u8>>;

pub struct Written {
    pub bytes: Vec<u8>,
    /// Sentences that say what the file lacks.
    pub notes: Vec<String>,
}

/// The message says what to change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WriteError(pub(crate) String);

impl WriteError {
    pub(crate) fn new(message: impl std::fmt::Display) -> WriteError {
        WriteError(message.to_string())
    }
}

#[cfg(not(feature = "formats"))]
pub fn write(_: convoke_core::OutputFormat, _: &str, _: PictureSource) -> Result<Written, WriteError> {
    Err(WriteError::new(crate::ReadError::NotBuilt))
}

#[cfg(not(feature = "formats"))]
pub fn draw_chart(_: &serde_json::Value, _: &str) -> Result<Written, WriteError> {
    Err(WriteError::new(crate::ReadError::NotBuilt))
}
