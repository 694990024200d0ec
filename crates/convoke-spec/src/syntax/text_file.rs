//! Reads the text files that make up a cluster: the cluster file, `.env`, schemas and templates.

use std::io;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Why a text file cannot be read. Its message follows "cannot read PATH: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum TextFileError {
    #[error("there is no such file")]
    NotFound,
    #[error("it is not a file")]
    NotAFile,
    #[error("it is larger than 4 MiB")]
    TooLarge,
    /// The file's bytes are not text. This holds the decoder's explanation.
    #[error("{0}")]
    NotText(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a file in any common encoding, and normalizes its line endings.
pub(crate) fn read_text(path: &Path) -> Result<String, TextFileError> {
    match std::fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => return Err(TextFileError::NotAFile),
        Ok(metadata) if metadata.len() > MAX_FILE_BYTES => return Err(TextFileError::TooLarge),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(TextFileError::NotFound),
        _ => {}
    }
    let bytes = std::fs::read(path)?;
    convoke_core::data::text::decode(&bytes).map_err(|error| TextFileError::NotText(error.to_string()))
}
