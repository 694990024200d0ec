//! Generates the list of example files that `convoke init` copies. Hidden files are left out, because running an
//! example leaves a store in its folder, and perhaps a `.env`.
//!
//! `teams` is a link to the repository's `examples`, which `cargo package` follows.

use std::fmt::Write;
use std::path::Path;
use walkdir::WalkDir;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join("teams");
    let is_shipped = |entry: &walkdir::DirEntry| {
        entry
            .file_name()
            .to_str()
            .is_some_and(|name| !name.starts_with('.') && name != "out" && name != "__pycache__")
    };
    let mut list = String::new();
    for entry in WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_shipped) {
        let entry = entry?;
        // Watching an example's own folder would rebuild the command after each run of it.
        if entry.depth() > 1 {
            println!("cargo::rerun-if-changed={}", entry.path().display());
        }
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
            writeln!(list, "({name:?}, include_bytes!({:?})),", entry.path())?;
        }
    }
    let generated = Path::new(&std::env::var("OUT_DIR")?).join("examples.rs");
    std::fs::write(generated, format!("&[{list}]"))?;
    Ok(())
}
