//! Text given on the command line, on stdin or in a file.

use crate::exit::{Outcome, Trouble};
use convoke_core::{text, value};
use convoke_runtime::Upload;
use serde_json::Value;
use std::io::Read;
use std::path::Path;

const INPUT_BYTES: u64 = 16 << 20;

/// The argument itself, stdin for `-`, or a file for `@FILE`.
pub(crate) fn text(argument: &str) -> Outcome<String> {
    let (source, name): (Box<dyn Read>, _) = match argument.strip_prefix('@') {
        None if argument == "-" => (Box::new(std::io::stdin()), "stdin"),
        None => return Ok(argument.into()),
        Some(path) => {
            let hint = "Text that starts with @ can be given on stdin, with `-`";
            (
                Box::new(
                    std::fs::File::open(path)
                        .map_err(|error| Trouble::usage(format!("cannot read {path}: {error}. {hint}")))?,
                ),
                path,
            )
        }
    };
    let mut bytes = Vec::new();
    let read = match source.take(INPUT_BYTES + 1).read_to_end(&mut bytes) {
        Ok(count) if count as u64 > INPUT_BYTES => Err("it is larger than 16 MiB".into()),
        Ok(_) => text::decode(&bytes).map_err(Into::into),
        Err(error) => Err(error.to_string()),
    };
    read.map(|text| text.trim_end_matches('\n').into())
        .map_err(|why: String| Trouble::usage(format!("cannot read {name}: {why}")))
}

/// Its kind is read from its first bytes, since a provider refuses an image that is not what it is said to be.
pub(crate) fn attachment(path: &Path) -> Outcome<Upload> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(INPUT_BYTES + 1).read_to_end(&mut bytes));
    let refuse = |why: String| Trouble::usage(format!("cannot attach {}: {why}", path.display()));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > INPUT_BYTES {
        return Err(refuse("it is larger than 16 MiB".into()));
    }
    // A few letters are all that marks some formats, and a text may start with them too.
    let kind = infer::get(&bytes).map(|kind| kind.mime_type());
    let media_type = match kind {
        Some(kind) if kind == "application/pdf" || kind.starts_with("text/") => kind,
        _ if text::decode(&bytes).is_ok() => "text/plain",
        kind => kind.unwrap_or("application/octet-stream"),
    };
    Ok(Upload {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        media_type: media_type.into(),
        bytes,
    })
}

pub(crate) fn json(text: &str, what: &str) -> Outcome<Value> {
    value::typed(text).map_err(|why| Trouble::usage(format!("{what} must be JSON: {why}")))
}
