//! Fetches skills from git repositories. Each commit is checked out once into a cache, and is then used
//! without a network.

use convoke_core::data::text::{clip, is_inner_path};
use convoke_core::digest;
use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use wait_timeout::ChildExt;

const GIT_TIMEOUT: Duration = Duration::from_secs(300);
/// Variables that are set when a git hook runs Convoke. They are removed, because they would point our
/// commands at the repository of that hook.
const INHERITED_GIT_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// Why a git source is not valid or cannot be fetched.
#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("this is not a git URL. Write https://…, ssh://…, git@host:path or a folder's path")]
    InvalidUrl,
    #[error("`{0}` is not a tag, a branch or a commit")]
    InvalidReference(String),
    #[error("`path` must be a folder inside the repository")]
    PathOutsideRepository,
    #[error("{repository} has no folder {folder}")]
    NoSuchFolder { repository: String, folder: String },
    #[error("it has no commit {0}")]
    NoSuchCommit(String),
    #[error("this user has no home folder. Set CONVOKE_CACHE")]
    NoCacheFolder,
    #[error("cannot write to {folder}: {error}. CONVOKE_CACHE sets that folder")]
    CacheNotWritable { folder: String, error: io::Error },
    #[error("git cannot be run: {0}. Install it")]
    CannotRun(io::Error),
    #[error("git did not finish within five minutes")]
    TimedOut,
    /// git exited with an error. This holds the start of its stderr.
    #[error("git said: {0}")]
    CommandFailed(String),
}

/// A git repository at a tag, branch or commit. The URL and the reference are validated, so that git cannot
/// take either for an option, a refspec or a command.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GitSource {
    url: String,
    pub reference: String,
    /// The folder that a relative `url` is resolved against.
    base: PathBuf,
    /// The folder in the repository that is searched for skills.
    subfolder: PathBuf,
}

impl fmt::Display for GitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.public_url(), self.reference)
    }
}

/// This is not derived, because the URL may hold a token.
impl fmt::Debug for GitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl GitSource {
    /// Validates a source. Without a `reference`, the repository's default branch is used.
    pub fn new(url: &str, reference: Option<&str>, base: &Path) -> Result<GitSource, GitError> {
        let url = url.trim();
        let reference = reference.unwrap_or("HEAD").trim();
        let host = url.rsplit("://").next().unwrap_or(url);
        if url.is_empty()
            || url.starts_with('-')
            || host.starts_with('-')
            || url.contains(char::is_control)
            || url.split('/').next().is_some_and(|start| start.contains("::"))
        {
            return Err(GitError::InvalidUrl);
        }
        let is_plain = |c: char| !c.is_control() && !c.is_whitespace() && !"~^:?*[\\".contains(c);
        if reference.is_empty()
            || reference.starts_with(['-', '+'])
            || reference.contains("..")
            || reference.contains("@{")
            || !reference.chars().all(is_plain)
        {
            return Err(GitError::InvalidReference(clip(reference, 80).into_owned()));
        }
        Ok(GitSource {
            url: url.into(),
            reference: reference.into(),
            base: base.into(),
            subfolder: PathBuf::new(),
        })
    }

    /// Narrows the source to one folder of the repository.
    pub fn with_subfolder(self, path: Option<&str>) -> Result<GitSource, GitError> {
        match path.unwrap_or_default().trim().trim_start_matches("./").trim_end_matches('/') {
            "" | "." => Ok(self),
            path if is_inner_path(path) => Ok(GitSource { subfolder: path.into(), ..self }),
            _ => Err(GitError::PathOutsideRepository),
        }
    }

    /// Returns the same source at another tag, branch or commit.
    pub fn with_reference(&self, reference: &str) -> Result<GitSource, GitError> {
        Ok(GitSource {
            subfolder: self.subfolder.clone(),
            ..GitSource::new(&self.url, Some(reference), &self.base)?
        })
    }

    /// Returns the local repository that contains `folder`, narrowed to that folder.
    pub fn of_folder(folder: &Path) -> Result<GitSource, GitError> {
        let root = run_git(folder, &["rev-parse", "--show-toplevel"])?;
        let subfolder = PathBuf::from(run_git(folder, &["rev-parse", "--show-prefix"])?);
        Ok(GitSource { subfolder, ..GitSource::new(&root, None, Path::new(&root))? })
    }

    /// This local repository at any revision that git knows, such as `HEAD~1`.
    pub fn at_local_revision(&self, revision: &str) -> Result<GitSource, GitError> {
        let wanted = format!("{revision}^{{commit}}");
        self.with_reference(&run_git(
            Path::new(&self.url),
            &["rev-parse", "--verify", "--end-of-options", &wanted],
        )?)
    }

    /// Returns the local repository that contains a skill's `folder`, narrowed to that folder's parent.
    pub fn enclosing_repository(folder: &Path) -> Result<GitSource, GitError> {
        let mut source = GitSource::of_folder(folder)?;
        source.subfolder.pop();
        Ok(source)
    }

    /// Returns the source's subfolder in a checkout. A symlink that leads out of the checkout is refused.
    pub fn folder_in(&self, checkout: &Path) -> Result<PathBuf, GitError> {
        let folder = checkout.join(&self.subfolder);
        match (folder.canonicalize(), checkout.canonicalize()) {
            (Ok(real), Ok(root)) if real.is_dir() && real.starts_with(&root) => Ok(folder),
            _ => Err(GitError::NoSuchFolder {
                repository: self.to_string(),
                folder: self.subfolder.display().to_string(),
            }),
        }
    }

    /// The URL without its login and its query, either of which may hold a token.
    pub fn public_url(&self) -> String {
        match url::Url::parse(&self.url) {
            Ok(mut url) if url.scheme().starts_with("http") => {
                // These fail only for a URL without a host, which has no login to remove.
                url.set_username("").ok();
                url.set_password(None).ok();
                url.set_query(None);
                url.into()
            }
            _ => self.url.clone(),
        }
    }

    /// What to pass to `git fetch`: the folder that `url` names if there is one, and otherwise `url` itself.
    fn location(&self) -> PathBuf {
        let folder = self.base.join(&self.url);
        if folder.exists() { folder } else { self.url.clone().into() }
    }
}

/// Whether `text` is a full commit id, in SHA-1 or SHA-256.
pub(crate) fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// This user's cache of checkouts, which has one folder for each commit.
pub struct GitCache {
    folder: PathBuf,
}

impl GitCache {
    /// Locates the cache. `root` is the value of `CONVOKE_CACHE`, if that is set.
    pub fn open(root: Option<String>) -> Result<GitCache, GitError> {
        let root = root.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("convoke")));
        let root = root.and_then(|root| std::path::absolute(root).ok());
        Ok(GitCache { folder: root.ok_or(GitError::NoCacheFolder)?.join("skills") })
    }

    /// Returns the folder with the commit's files, and fetches them if they are not cached.
    pub fn checkout(&self, source: &GitSource, commit: &str) -> Result<PathBuf, GitError> {
        if !self.folder.join(commit).is_dir() {
            self.fetch(source, commit)?;
        }
        Ok(self.folder.join(commit))
    }

    /// Returns the commit that the source's reference points to now.
    pub fn resolve(&self, source: &GitSource) -> Result<String, GitError> {
        if is_commit(&source.reference) && self.folder.join(&source.reference).is_dir() {
            return Ok(source.reference.clone());
        }
        let commit = self.fetch(source, &source.reference)?;
        // The record is needed only to use this reference later without a network.
        if let Err(error) = fs::write(self.reference_file(source), &commit) {
            tracing::debug!(%error, "cannot record the commit of a git reference in the cache");
        }
        Ok(commit)
    }

    /// Returns the commit that the reference pointed to when this machine last resolved it.
    pub fn last_resolved(&self, source: &GitSource) -> Option<String> {
        fs::read_to_string(self.reference_file(source))
            .ok()
            .filter(|commit| is_commit(commit) && self.folder.join(commit).is_dir())
    }

    /// The file that records the commit that the source's reference last pointed to.
    fn reference_file(&self, source: &GitSource) -> PathBuf {
        let repository = if source.url.contains(':') {
            source.public_url()
        } else {
            source.base.join(&source.url).display().to_string()
        };
        self.folder.join(format!("{}.ref", digest(format!("{repository}\n{}", source.reference).as_bytes())))
    }

    /// Checks out `reference`, and returns its commit id. The checkout is made in a temporary folder and then
    /// renamed, so the cache never holds a partial one.
    fn fetch(&self, source: &GitSource, reference: &str) -> Result<String, GitError> {
        let cache_error =
            |error| GitError::CacheNotWritable { folder: self.folder.display().to_string(), error };
        fs::create_dir_all(&self.folder).map_err(cache_error)?;
        let temporary = tempfile::tempdir_in(&self.folder).map_err(cache_error)?;
        let folder = temporary.path();
        let location = source.location();
        let fetch = |option: &str, refspec: &str| {
            let options = ["fetch", "--quiet", "--no-recurse-submodules", option, "--"].map(OsStr::new);
            run_git(folder, &[&options[..], &[location.as_os_str(), refspec.as_ref()]].concat())
        };
        run_git(folder, &["init", "--quiet", "--template="])?;
        let name = match fetch("--depth=1", reference) {
            Ok(_) => "FETCH_HEAD",
            // A short id can be resolved only with the whole history, and some servers refuse a fetch by id.
            Err(_) if reference.len() >= 4 && reference.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                fetch("--tags", "+refs/heads/*:refs/remotes/source/*")?;
                reference
            }
            Err(error) => return Err(error),
        };
        let commit = run_git(folder, &["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]);
        let commit = commit.map_err(|_| GitError::NoSuchCommit(reference.into()))?;
        run_git(folder, &["checkout", "--quiet", "--detach", &commit])?;
        fs::remove_dir_all(folder.join(".git")).map_err(cache_error)?;
        // Another process may have cached the same commit meanwhile.
        match fs::rename(folder, self.folder.join(&commit)) {
            Err(error) if !self.folder.join(&commit).is_dir() => Err(cache_error(error)),
            _ => Ok(commit),
        }
    }
}

/// Runs git in `folder`, and returns its stdout. It never asks for a password, and runs no hook.
fn run_git<A: AsRef<OsStr>>(folder: &Path, args: &[A]) -> Result<String, GitError> {
    let mut command = Command::new("git");
    for variable in INHERITED_GIT_VARIABLES {
        command.env_remove(variable);
    }
    command
        .current_dir(folder)
        .args(["-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false"])
        .args(args);
    command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
    match run_with_timeout(command).map_err(GitError::CannotRun)? {
        CommandOutcome::Succeeded { stdout } => Ok(stdout),
        CommandOutcome::Failed { stderr } => {
            Err(GitError::CommandFailed(clip(&stderr.replace('\n', " "), 600).into_owned()))
        }
        CommandOutcome::TimedOut => Err(GitError::TimedOut),
    }
}

enum CommandOutcome {
    Succeeded { stdout: String },
    Failed { stderr: String },
    TimedOut,
}

/// Output goes to temporary files, because a full pipe would block the command while we wait for it.
fn run_with_timeout(mut command: Command) -> io::Result<CommandOutcome> {
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    match child.wait_timeout(GIT_TIMEOUT)? {
        Some(status) if status.success() => Ok(CommandOutcome::Succeeded { stdout: read_output(stdout)? }),
        Some(_) => Ok(CommandOutcome::Failed { stderr: read_output(stderr)? }),
        None => {
            child.kill()?;
            child.wait()?;
            Ok(CommandOutcome::TimedOut)
        }
    }
}

fn read_output(mut file: fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
