//! `files`: read, list and search under one root, and write and edit if that is enabled. Every path goes
//! through cap-std, which refuses `..`, an absolute path or a symlink that leads out of it.

mod search;
mod writing;

use super::{VERSION, real};
use crate::Surroundings;
use base64::prelude::{BASE64_STANDARD, Engine};
use cap_std::{ambient_authority, fs::Dir};
use convoke_core::text::{clip, decode, listed};
use convoke_core::{FileVersion, digest};
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wildmatch::WildMatch;

const FILE_BYTES: u64 = 4 << 20;
const MOST_LISTED: usize = 10_000;

#[derive(Clone)]
pub(super) struct Files {
    dir: Arc<Dir>,
    root: PathBuf,
    private: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    tools: ToolRouter<Files>,
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct List {
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
}

/// What a folder or a pattern covers.
#[derive(Default)]
struct Listing {
    files: Vec<String>,
    /// The files and folders that were left out, each with the reason.
    skipped: Vec<(String, String)>,
}

#[tool_router]
impl Files {
    /// Returns the text of a file, or an image.
    #[tool(annotations(read_only_hint = true))]
    async fn read(&self, Parameters(Read { path }): Parameters<Read>) -> Result<CallToolResult, String> {
        self.off_thread(move |files| files.content(inner(&path)).map_err(|error| files.explain(&path, error)))
            .await
    }

    /// Lists the paths of files, in subfolders too.
    #[tool(annotations(read_only_hint = true))]
    async fn list(&self, Parameters(List { path }): Parameters<List>) -> Result<String, String> {
        self.off_thread(move |files| {
            Ok(json!(files.paths(inner(&path)).map_err(|error| files.explain(&path, error))?.files)
                .to_string())
        })
        .await
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Files {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        super::with_tools("files")
    }
}

/// Models write the root as `.`, `./` or `/`.
fn inner(path: &str) -> &str {
    match path.trim().trim_start_matches("./").trim_end_matches('/') {
        "" => ".",
        path => path,
    }
}

fn result(block: ContentBlock, version: Option<FileVersion>) -> CallToolResult {
    let mut result = CallToolResult::success(vec![block]);
    result.meta = version.and_then(|version| serde_json::from_value(json!({VERSION: version})).ok());
    result
}

impl Files {
    pub(super) fn open(root: &Path, write: bool, surroundings: &Surroundings) -> Result<Files, String> {
        let made = if write { std::fs::create_dir_all(root) } else { Ok(()) };
        let dir = made
            .and_then(|()| Dir::open_ambient_dir(root, ambient_authority()))
            .map_err(|error| format!("cannot open {}: {error}. Check its `root`", root.display()))?;
        let resolve = |paths: &[PathBuf]| paths.iter().map(|path| real(path)).collect();
        let reading = Files::tool_router() + Files::search_tool();
        Ok(Files {
            dir: Arc::new(dir),
            root: real(root),
            private: resolve(&surroundings.private),
            protected: resolve(&surroundings.protected),
            tools: if write { reading + Files::writing_tools() } else { reading },
        })
    }

    /// A root of `.` holds the cluster's own secrets and its store, and a link may lead to them.
    fn is_private(&self, path: &str) -> bool {
        let path = real(&self.root.join(path));
        let is_ours = |part: &str| part == ".convoke" || part == ".env" || part.starts_with(".env.");
        let inside = path.strip_prefix(&self.root).unwrap_or(Path::new(""));
        self.private.iter().any(|private| path.starts_with(private))
            || inside.iter().any(|part| is_ours(&part.to_string_lossy().to_lowercase()))
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let files = self.clone();
        tokio::task::spawn_blocking(move || work(&files)).await.map_err(|error| error.to_string())?
    }

    fn content(&self, path: &str) -> io::Result<CallToolResult> {
        let bytes = self.bytes(path, FILE_BYTES)?;
        let image = |kind| ContentBlock::image(BASE64_STANDARD.encode(&bytes), kind);
        let block = match path.to_lowercase().rsplit('.').next() {
            Some("png") => image("image/png"),
            Some("jpg" | "jpeg") => image("image/jpeg"),
            Some("webp") => image("image/webp"),
            _ => ContentBlock::text(decode(&bytes).map_err(io::Error::other)?),
        };
        Ok(result(block, Some(self.version(path, &bytes))))
    }

    /// Two servers on one folder give a file the same version.
    fn version(&self, path: &str, bytes: &[u8]) -> FileVersion {
        let whole = real(&self.root.join(path));
        FileVersion {
            path: digest(whole.as_os_str().as_encoded_bytes())[..16].into(),
            content: digest(bytes)[..16].into(),
        }
    }

    fn bytes(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        let about = self.dir.metadata(path)?;
        match () {
            _ if self.is_private(path) => Err(ErrorKind::NotFound.into()),
            _ if !about.is_file() => Err(ErrorKind::IsADirectory.into()),
            _ if about.len() > limit => {
                Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)))
            }
            _ => self.dir.read(path),
        }
    }

    /// The files in or below a folder, or those that match a pattern. Links to folders are not followed.
    fn paths(&self, path: &str) -> io::Result<Listing> {
        let pattern =
            path.contains(['*', '?']).then(|| WildMatch::new_case_insensitive(&path.replace("**/", "*")));
        if pattern.is_none() && self.dir.metadata(path)?.is_file() {
            return Ok(Listing { files: vec![path.into()], skipped: Vec::new() });
        }
        let mut listing = Listing::default();
        let mut folders = vec![if pattern.is_some() { "." } else { path }.to_owned()];
        while let Some(folder) = folders.pop() {
            let entries = self.dir.read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let entries =
                entries.inspect_err(|error| listing.skipped.push((folder.clone(), error.to_string())));
            for entry in entries.unwrap_or_default() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = if folder == "." { name.clone() } else { format!("{folder}/{name}") };
                let is_wanted =
                    self.dir.is_dir(&path) || pattern.as_ref().is_none_or(|pattern| pattern.matches(&path));
                if !is_wanted || self.is_private(&path) {
                    continue;
                }
                if name.starts_with('.') {
                    listing.skipped.push((path, "it is hidden. Name it to search it".into()));
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if self.dir.is_file(&path) {
                    listing.files.push(path);
                } else {
                    listing
                        .skipped
                        .push((path, "it is a link that is not followed, or cannot be opened".into()));
                }
            }
            if listing.files.len() > MOST_LISTED {
                return Err(io::Error::other(format!(
                    "it has more than {MOST_LISTED} files. Name a folder inside it, or a pattern"
                )));
            }
        }
        listing.files.sort();
        Ok(listing)
    }

    fn explain(&self, path: &str, error: io::Error) -> String {
        let some = || {
            self.paths(".")
                .map(|paths| format!(". Some files that there are: {}", listed(paths.files.iter().take(20))))
                .unwrap_or_default()
        };
        let path = clip(path, 200);
        match error.kind() {
            ErrorKind::NotFound => format!("there is no `{path}`{}", some()),
            ErrorKind::IsADirectory => format!("`{path}` is not a file{}", some()),
            ErrorKind::PermissionDenied => {
                format!(
                    "`{path}` is outside the root, or may not be touched. Give a path relative to the root"
                )
            }
            _ => format!("`{path}`: {error}"),
        }
    }
}
