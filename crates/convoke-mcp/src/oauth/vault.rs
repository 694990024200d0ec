//! Where OAuth tokens are kept. They stay out of the journal, which people copy and share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

/// Its calls block.
pub trait Vault: Send + Sync {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>>;
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    /// Waits for a lock that all who share the vault respect. Dropping the result frees it.
    fn turn(&self, name: &str) -> io::Result<Box<dyn Send + Sync>>;
}

/// Files that only their owner can read.
pub(super) struct Folder(pub(super) PathBuf);

impl Vault for Folder {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(fs::read(self.0.join(name)).ok())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        // A temporary file is made with mode 600, and keeps it.
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.0.join(name))?;
        Ok(())
    }

    fn turn(&self, name: &str) -> io::Result<Box<dyn Send + Sync>> {
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.0)?;
        let file = File::create(self.0.join(format!("{name}.lock")))?;
        file.lock()?;
        Ok(Box::new(file))
    }
}
