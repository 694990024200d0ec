//! Skills from git. Each commit is checked out once into a cache, which then serves without a network.

use convoke_core::digest;
use convoke_core::text::{clip, is_inner_path};
use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use wait_timeout::ChildExt;

const PATIENCE: Duration = Duration::from_secs(300);
/// A git hook that runs Convoke has these set, and they would point our commands at its repository.
const INHERITED: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// A repository at a tag, branch or commit. Neither part can pass for an option, a refspec or a command.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    url: String,
    pub reference: String,
    /// What a relative `url` starts from.
    base: PathBuf,
    /// The folder in the repository that is searched for skills.
    inner: PathBuf,
}

/// The URL may hold a token.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.public_url(), self.reference)
    }
}

impl Source {
    /// Without a `reference`, it is the default branch.
    pub fn new(url: &str, reference: Option<&str>, base: &Path) -> Result<Source, String> {
        let (url, reference) = (url.trim(), reference.unwrap_or("HEAD").trim());
        let host = url.rsplit("://").next().unwrap_or(url);
        if url.is_empty()
            || url.starts_with('-')
            || host.starts_with('-')
            || url.contains(char::is_control)
            || url.split('/').next().is_some_and(|start| start.contains("::"))
        {
            return Err(
                "this is not a git URL. Write https://…, ssh://…, git@host:path or a folder's path".into()
            );
        }
        let is_plain = |c: char| !c.is_control() && !c.is_whitespace() && !"~^:?*[\\".contains(c);
        if reference.is_empty()
            || reference.starts_with(['-', '+'])
            || reference.contains("..")
            || reference.contains("@{")
            || !reference.chars().all(is_plain)
        {
            return Err(format!("`{}` is not a tag, a branch or a commit", clip(reference, 80)));
        }
        Ok(Source { url: url.into(), reference: reference.into(), base: base.into(), inner: PathBuf::new() })
    }

    /// Narrows it to one folder of the repository.
    pub fn within(self, path: Option<&str>) -> Result<Source, String> {
        match path.unwrap_or_default().trim().trim_start_matches("./").trim_end_matches('/') {
            "" | "." => Ok(self),
            path if is_inner_path(path) => Ok(Source { inner: path.into(), ..self }),
            _ => Err("`path` must be a folder inside the repository".into()),
        }
    }

    /// The same folder at another tag, branch or commit.
    pub fn at(&self, reference: &str) -> Result<Source, String> {
        Ok(Source { inner: self.inner.clone(), ..Source::new(&self.url, Some(reference), &self.base)? })
    }

    /// The repository that holds a skill's `folder`, narrowed to that skill and those beside it.
    pub fn holding(folder: &Path) -> Result<Source, String> {
        let root = git(folder, &["rev-parse", "--show-toplevel"])?;
        let mut inner = PathBuf::from(git(folder, &["rev-parse", "--show-prefix"])?);
        inner.pop();
        Ok(Source { inner, ..Source::new(&root, None, Path::new(&root))? })
    }

    /// Its folder in a checkout. A link that leads out of the checkout is no folder.
    pub fn folder_in(&self, checkout: &Path) -> Result<PathBuf, String> {
        let folder = checkout.join(&self.inner);
        match (folder.canonicalize(), checkout.canonicalize()) {
            (Ok(real), Ok(root)) if real.is_dir() && real.starts_with(&root) => Ok(folder),
            _ => Err(format!("{self:?} has no folder {}", self.inner.display())),
        }
    }

    /// Without a login or a query, either of which may be a token.
    pub fn public_url(&self) -> String {
        match url::Url::parse(&self.url) {
            Ok(mut url) if url.scheme().starts_with("http") => {
                let _ = (url.set_username(""), url.set_password(None));
                url.set_query(None);
                url.into()
            }
            _ => self.url.clone(),
        }
    }

    fn location(&self) -> PathBuf {
        Some(self.base.join(&self.url))
            .filter(|folder| folder.exists())
            .unwrap_or_else(|| self.url.clone().into())
    }
}

pub(crate) fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub struct Cache(PathBuf);

impl Cache {
    /// `root` is `CONVOKE_CACHE`, if that is set.
    pub fn open(root: Option<String>) -> Result<Cache, String> {
        let root = root.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("convoke")));
        let root = root.and_then(|root| std::path::absolute(root).ok());
        Ok(Cache(root.ok_or("this user has no home folder. Set CONVOKE_CACHE")?.join("skills")))
    }

    /// The commit's files, fetched if need be.
    pub fn checkout(&self, source: &Source, commit: &str) -> Result<PathBuf, String> {
        if !self.0.join(commit).is_dir() {
            self.fetch(source, commit)?;
        }
        Ok(self.0.join(commit))
    }

    /// The commit that the source means now.
    pub fn resolve(&self, source: &Source) -> Result<String, String> {
        if is_commit(&source.reference) && self.0.join(&source.reference).is_dir() {
            return Ok(source.reference.clone());
        }
        let commit = self.fetch(source, &source.reference)?;
        // Only going back to this reference without a network needs the note.
        drop(fs::write(self.note(source), &commit));
        Ok(commit)
    }

    /// The commit that the source meant when this machine last asked.
    pub fn recall(&self, source: &Source) -> Option<String> {
        fs::read_to_string(self.note(source))
            .ok()
            .filter(|commit| is_commit(commit) && self.0.join(commit).is_dir())
    }

    fn note(&self, source: &Source) -> PathBuf {
        let place = if source.url.contains(':') {
            source.public_url()
        } else {
            source.base.join(&source.url).display().to_string()
        };
        self.0.join(format!("{}.ref", digest(format!("{place}\n{}", source.reference).as_bytes())))
    }

    /// A checkout appears under its commit's name only once it is whole.
    fn fetch(&self, source: &Source, wanted: &str) -> Result<String, String> {
        let unwritable = |error: std::io::Error| {
            format!("cannot write to {}: {error}. CONVOKE_CACHE sets that folder", self.0.display())
        };
        fs::create_dir_all(&self.0).map_err(unwritable)?;
        let scratch = tempfile::tempdir_in(&self.0).map_err(unwritable)?;
        let (folder, location) = (scratch.path(), source.location());
        let fetch = |depth: &str, what: &str| {
            let options = ["fetch", "--quiet", "--no-recurse-submodules", depth, "--"].map(OsStr::new);
            git(folder, &[&options[..], &[location.as_os_str(), what.as_ref()]].concat())
        };
        git(folder, &["init", "--quiet", "--template="])?;
        let name = match fetch("--depth=1", wanted) {
            Ok(_) => "FETCH_HEAD",
            // A short id is known only to the history, and some servers give out no commit by its id.
            Err(_) if wanted.len() >= 4 && wanted.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                fetch("--tags", "+refs/heads/*:refs/remotes/source/*")?;
                wanted
            }
            Err(why) => return Err(why),
        };
        let commit = git(folder, &["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]);
        let commit = commit.map_err(|_| format!("it has no commit {wanted}"))?;
        git(folder, &["checkout", "--quiet", "--detach", &commit])?;
        fs::remove_dir_all(folder.join(".git")).map_err(unwritable)?;
        match fs::rename(folder, self.0.join(&commit)) {
            Err(error) if !self.0.join(&commit).is_dir() => Err(unwritable(error)),
            _ => Ok(commit),
        }
    }
}

/// Its stdout. It never asks for a password and runs no hook.
fn git<A: AsRef<OsStr>>(folder: &Path, args: &[A]) -> Result<String, String> {
    let run = || -> std::io::Result<_> {
        let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new("git");
        INHERITED.iter().fold(&mut command, Command::env_remove);
        command
            .current_dir(folder)
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false"])
            .args(args);
        command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        let mut child =
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
        let Some(status) = child.wait_timeout(PATIENCE)? else {
            child.kill().and_then(|()| child.wait())?;
            return Ok(Err("git did not finish within five minutes".into()));
        };
        let (mut file, mut bytes) = (if status.success() { output } else { errors }, Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes).trim().to_owned();
        Ok(if status.success() {
            Ok(text)
        } else {
            Err(format!("git said: {}", clip(&text.replace('\n', " "), 600)))
        })
    };
    run().unwrap_or_else(|error| Err(format!("git cannot be run: {error}. Install it")))
}
