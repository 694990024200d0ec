//! Reads a command's input from an argument, from stdin or from a file.

use crate::exit::{CommandError, CommandResult};
use convoke_core::data::{text, value};
use convoke_runtime::Upload;
use serde_json::Value;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_INPUT_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("it is larger than {} MiB", .limit >> 20)]
    TooLarge { limit: usize },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn read_limited(source: impl Read, limit: usize) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(ReadError::TooLarge { limit });
    }
    Ok(bytes)
}

/// Returns the text of stdin for `-`, the text of a file for `@FILE`, and otherwise the argument itself.
pub(crate) fn text(argument: &str) -> CommandResult<String> {
    if argument == "-" {
        return read_text(std::io::stdin(), "stdin");
    }
    let Some(path) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let hint = "Text that starts with @ can be given on stdin, with `-`";
    let file = File::open(path)
        .map_err(|error| CommandError::usage(format!("cannot read {path}: {error}. {hint}")))?;
    read_text(file, path)
}

fn read_text(source: impl Read, name: &str) -> CommandResult<String> {
    let cannot_read = |why: &dyn Display| CommandError::usage(format!("cannot read {name}: {why}"));
    let bytes = read_limited(source, MAX_INPUT_BYTES).map_err(|error| cannot_read(&error))?;
    let text = text::decode(&bytes).map_err(|error| cannot_read(&error))?;
    Ok(text.trim_end_matches('\n').into())
}

/// Reads a file to attach to a request. Its media type is detected from its first bytes, because providers reject
/// an image whose declared type is wrong.
pub(crate) fn attachment(path: &Path) -> CommandResult<Upload> {
    let bytes = File::open(path)
        .map_err(ReadError::Io)
        .and_then(|file| read_limited(file, convoke_core::MAX_TRANSFER_BYTES))
        .map_err(|why| CommandError::usage(format!("cannot attach {}: {why}", path.display())))?;
    // Some formats are marked by only a few letters, which a plain text may also start with.
    let detected = infer::get(&bytes).map(|kind| kind.mime_type());
    let media_type = match detected {
        Some(kind) if kind == "application/pdf" || kind.starts_with("text/") => kind,
        Some(kind) if kind.starts_with("image/") && !bytes[0].is_ascii() => kind,
        _ if text::decode(&bytes).is_ok() => "text/plain",
        kind => kind.unwrap_or("application/octet-stream"),
    };
    Ok(Upload {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        media_type: media_type.into(),
        bytes,
    })
}

/// Reads an argument as [`text()`] does, and parses it as JSON. `what` names the argument in the error.
pub(crate) fn json(argument: &str, what: &str) -> CommandResult<Value> {
    value::parse_user_input(&text(argument)?)
        .map_err(|why| CommandError::usage(format!("{what} must be JSON: {why}")))
}
