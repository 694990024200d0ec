//! Recognizes a Python virtual environment under `read`. Its interpreter lies elsewhere, and must be readable too.

use crate::paths::resolve_links;
use std::path::{Path, PathBuf};

pub(super) struct VirtualEnvironment {
    /// Its `bin` folder.
    pub(super) programs: PathBuf,
    /// The interpreter that it was made from, and that one's libraries.
    pub(super) interpreter: Vec<PathBuf>,
}

impl VirtualEnvironment {
    pub(super) fn at(folder: &Path) -> Option<VirtualEnvironment> {
        let folder = resolve_links(folder);
        let settings = std::fs::read_to_string(folder.join("pyvenv.cfg")).ok()?;
        let programs = folder.join("bin");
        let mut executable = resolve_links(&programs.join("python"));
        // An environment with a copy of the interpreter names the original's folder as its `home`.
        if executable.starts_with(&folder) {
            let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
            let (_, home) = pairs.find(|(key, _)| key.trim() == "home")?;
            executable = resolve_links(&Path::new(home.trim()).join("python3"));
        }
        let prefix = executable.parent()?.parent()?;
        let interpreter = vec![prefix.join("lib"), prefix.join("lib64"), executable];
        Some(VirtualEnvironment { programs, interpreter })
    }
}
