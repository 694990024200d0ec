//! Storage for OAuth tokens. They stay out of the journal, which people copy and share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

/// A key-value store for OAuth tokens, which several processes may share. Its methods block.
pub trait TokenStore: Send + Sync {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>>;
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()>;
    /// Waits for a named lock that all users of the store share. Dropping the result releases it.
    fn lock(&self, name: &str) -> io::Result<Box<dyn Send + Sync>>;
}

/// Stores each entry as a file that only its owner can read.
pub(super) struct FolderTokenStore {
    pub(super) folder: PathBuf,
}

impl TokenStore for FolderTokenStore {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(fs::read(self.folder.join(name)).ok())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        // A temporary file is made with mode 600, and keeps it.
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    fn lock(&self, name: &str) -> io::Result<Box<dyn Send + Sync>> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;
        let file = File::create(self.folder.join(format!("{name}.lock")))?;
        file.lock()?;
        Ok(Box::new(file))
    }
}
