//! The example clusters that `build.rs` compiles into the binary for `convoke init`.

use std::collections::BTreeSet;

/// Each file's path under `examples/`, and its bytes.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// One file of an example.
pub(crate) struct ExampleFile {
    pub(crate) example: &'static str,
    /// The path inside the example's folder.
    pub(crate) path: &'static str,
    pub(crate) bytes: &'static [u8],
}

pub(crate) fn files() -> impl Iterator<Item = ExampleFile> {
    FILES.iter().filter_map(|&(full_path, bytes)| {
        let (example, path) = full_path.split_once('/')?;
        Some(ExampleFile { example, path, bytes })
    })
}

pub(crate) fn names() -> BTreeSet<&'static str> {
    files().map(|file| file.example).collect()
}
