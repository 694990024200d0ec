//! Lists a folder's files without following links, and holds what differs between operating systems.

use cap_std::fs::{Dir, File, Metadata, OpenOptions};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// PostgreSQL cannot index a much longer path. A listing does not enter a folder whose path is longer.
pub(super) const MAX_PATH_BYTES: usize = 2_000;
/// A file's times advance in steps, so one that is changed twice within a step keeps its stamp.
const CLOCK_STEP: Duration = Duration::from_millis(20);

/// Each file, folder and link, by its path from the root. The root's own path is empty. A folder sorts before its files.
pub(super) type Listing = BTreeMap<PathBuf, Metadata>;

/// What changes whenever a file does.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    size: u64,
    inode: u64,
    changed: Duration,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Stamp {
        let (inode, changed) = system::identity(metadata);
        Stamp { size: metadata.len(), inode, changed }
    }

    /// Waits until any further change would give the file another stamp.
    pub(super) fn settle(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        std::thread::sleep((self.changed + CLOCK_STEP).saturating_sub(now).min(CLOCK_STEP));
    }
}

/// Lists what `is_wanted`, and does not enter other folders. Sockets and pipes are left out.
pub(super) fn list(
    root: &Dir,
    start: &Path,
    mut is_wanted: impl FnMut(&Path, &Metadata) -> io::Result<bool>,
) -> io::Result<Listing> {
    let mut listing = Listing::from([(start.to_owned(), root.metadata(Path::new(".").join(start))?)]);
    let mut folders = vec![start.to_owned()];
    while let Some(folder) = folders.pop() {
        let Some(entries) = unless_gone(root.read_dir(Path::new(".").join(&folder)))? else { continue };
        for entry in entries {
            let entry = entry?;
            let Some(metadata) = unless_gone(entry.metadata())? else { continue };
            let path = folder.join(entry.file_name());
            let is_ordinary = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
            if is_ordinary && is_wanted(&path, &metadata)? {
                if metadata.is_dir() && path.as_os_str().len() <= MAX_PATH_BYTES {
                    folders.push(path.clone());
                }
                listing.insert(path, metadata);
            }
        }
    }
    Ok(listing)
}

/// Lists a folder of our own, and gives back any permission that a command has taken and that we need.
pub(super) fn list_own(folder: &Path) -> io::Result<Listing> {
    #[cfg(unix)]
    std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    let root = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
    list(&root, Path::new(""), |path, metadata| {
        let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
        if !metadata.is_symlink() && mode(metadata) & needed != needed {
            unless_gone(set_mode(&root, path, mode(metadata) | needed))?;
        }
        Ok(true)
    })
}

/// A background process may remove a file at any moment.
pub(super) fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Opens a regular file. It does not wait if something has put a pipe there.
pub(super) fn open_file(root: &Dir, path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let file = root.open_with(path, options.read(true))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
}

pub(super) use system::{make_link, mode, path_of, set_mode};

#[cfg(unix)]
mod system {
    use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};
    use std::ffi::OsString;
    use std::io;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    pub(super) fn identity(metadata: &Metadata) -> (u64, Duration) {
        (metadata.ino(), Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32))
    }

    /// A name need not be UTF-8. Those in an archive from Windows often are not.
    pub(in crate::workspace) fn path_of(bytes: Vec<u8>) -> PathBuf {
        OsString::from_vec(bytes).into()
    }

    pub(in crate::workspace) fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o777
    }

    pub(in crate::workspace) fn set_mode(root: &Dir, path: &Path, mode: u32) -> io::Result<()> {
        root.set_permissions(path, Permissions::from_mode(mode))
    }

    pub(in crate::workspace) fn make_link(root: &Dir, path: &Path, target: &Path) -> io::Result<()> {
        root.symlink_contents(target, path)
    }
}

#[cfg(not(unix))]
mod system {
    use cap_std::fs::{Dir, Metadata};
    use std::io;
    use std::path::{Path, PathBuf};
    use std::time::{Duration, SystemTime};

    pub(super) fn identity(metadata: &Metadata) -> (u64, Duration) {
        let since_epoch =
            |time: cap_std::time::SystemTime| time.into_std().duration_since(SystemTime::UNIX_EPOCH).ok();
        (0, metadata.modified().ok().and_then(since_epoch).unwrap_or_default())
    }

    pub(in crate::workspace) fn path_of(bytes: Vec<u8>) -> PathBuf {
        String::from_utf8_lossy(&bytes).into_owned().into()
    }

    pub(in crate::workspace) fn mode(_: &Metadata) -> u32 {
        0o744
    }

    pub(in crate::workspace) fn set_mode(_: &Dir, _: &Path, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub(in crate::workspace) fn make_link(root: &Dir, path: &Path, target: &Path) -> io::Result<()> {
        root.symlink_file(target, path)
    }
}
