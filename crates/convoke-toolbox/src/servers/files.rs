//! The `files` server: reads, lists and searches under one root folder, and writes and edits if that is enabled.
//! Every path goes through cap-std, which refuses an absolute path, and a `..` or a symlink that leads out of the root.

mod documents;
mod encoding;
mod lines;
mod search;
mod writing;

use super::ServerSetup;
use crate::error::{StartError, ToolError};
use crate::meta::{VERSION_META_KEY, read_bounds};
use crate::paths::{ProtectedPaths, resolve_links};
use base64::prelude::{BASE64_STANDARD, Engine};
use cap_std::{ambient_authority, fs::Dir};
use convoke_core::data::text::{clip, decode, listed};
use convoke_core::{FileVersion, digest};
use convoke_documents::{is_document, is_empty_document, is_html};
use documents::{DocumentCache, image_block};
use lines::LineRange;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wildmatch::WildMatch;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// The largest file that is searched, or read in part.
const MAX_SCANNED_BYTES: u64 = convoke_core::MAX_TRANSFER_BYTES as u64;
const MAX_LISTED_FILES: usize = 10_000;

#[derive(Clone)]
pub(super) struct FilesServer {
    /// The open root folder. All file access goes through it.
    dir: Arc<Dir>,
    /// The root's resolved path, used only to compare and identify files.
    root: PathBuf,
    is_workspace: bool,
    may_write: bool,
    protected: ProtectedPaths,
    documents: Arc<DocumentCache>,
    tools: ToolRouter<FilesServer>,
}

// The schema is kept short, since an agent with only this tool must have a first request of under 600 bytes.
#[derive(Deserialize, JsonSchema)]
struct ReadArgs {
    path: String,
    /// Such as 100-200
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    lines: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pages: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "bool")]
    html_source: Option<bool>,
}

/// How much of a file to read, and in which form.
struct Reading {
    lines: Option<LineRange>,
    pages: Option<LineRange>,
    html_as_source: bool,
}

#[derive(Deserialize, JsonSchema)]
struct ListArgs {
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
}

/// The files in a folder, or those that match a pattern.
#[derive(Default)]
struct Listing {
    files: Vec<String>,
    skipped: Vec<SkippedPath>,
}

/// A file or folder that was left out of a listing or a search.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SkippedPath {
    path: String,
    reason: String,
}

impl Listing {
    fn skip(&mut self, path: String, reason: impl Into<String>) {
        self.skipped.push(SkippedPath { path, reason: reason.into() });
    }
}

#[tool_router]
impl FilesServer {
    /// Reads a text, PDF, Office or image file.
    #[tool(annotations(read_only_hint = true))]
    async fn read(
        &self,
        Parameters(ReadArgs { path, lines, pages, html_source }): Parameters<ReadArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ToolError> {
        let range = |text: Option<String>| {
            text.as_deref().filter(|text| !text.trim().is_empty()).map(LineRange::parse).transpose()
        };
        let html_as_source = html_source.unwrap_or(self.prefers_source(read_bounds(&context)?.is_step));
        let reading = Reading { lines: range(lines)?, pages: range(pages)?, html_as_source };
        self.run_blocking(move |server| {
            server
                .read_content(server.normalize(&path), reading)
                .map_err(|error| server.tool_error(&path, error))
        })
        .await
    }

    /// Lists the paths of files, in subfolders too.
    #[tool(annotations(read_only_hint = true))]
    async fn list(&self, Parameters(ListArgs { path }): Parameters<ListArgs>) -> Result<String, ToolError> {
        self.run_blocking(move |server| {
            let listing = server
                .list_files(server.normalize(&path))
                .map_err(|error| server.tool_error(&path, error))?;
            Ok(json!(listing.files).to_string())
        })
        .await
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for FilesServer {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        super::tool_server_info("files")
    }
}

/// A successful result, with the file's version in its `_meta` if one is given.
fn versioned_result(block: ContentBlock, version: Option<FileVersion>) -> CallToolResult {
    let mut result = CallToolResult::success(vec![block]);
    result.meta = version.and_then(|version| serde_json::from_value(json!({VERSION_META_KEY: version})).ok());
    result
}

impl FilesServer {
    /// Opens the root folder, or else the workspace. A server that may write creates the folder if it is missing.
    pub(super) fn open(
        root: Option<&Path>,
        may_write: bool,
        setup: &ServerSetup,
    ) -> Result<FilesServer, StartError> {
        let is_workspace = root.is_none();
        let root = match root {
            Some(root) => root,
            None => &setup.environment.workspace()?.root,
        };
        let cannot_open = |error: io::Error| {
            StartError::new(format!("cannot open {}: {error}. Check its `root`", root.display()))
        };
        if may_write {
            std::fs::create_dir_all(root).map_err(cannot_open)?;
        }
        let dir = Dir::open_ambient_dir(root, ambient_authority()).map_err(cannot_open)?;
        let reading_tools = FilesServer::tool_router() + FilesServer::search_tool();
        let mut tools = if may_write { reading_tools + FilesServer::writing_tools() } else { reading_tools };
        // Nobody else writes to a workspace, so a write that is sent again after a crash can undo nothing.
        if is_workspace && let Some(write) = tools.map.get_mut("write") {
            write.attr.annotations.get_or_insert_default().idempotent_hint = Some(true);
        }
        Ok(FilesServer {
            dir: Arc::new(dir),
            root: resolve_links(root),
            is_workspace,
            may_write,
            protected: setup.protected.resolved(),
            documents: Arc::default(),
            tools,
        })
    }

    /// Whoever may edit a page needs its source, and so does a workflow that passes it on.
    fn prefers_source(&self, is_step: bool) -> bool {
        self.may_write || is_step
    }

    /// Tidies a path that a model gave. Models write the root as `.`, `./` or `/`, and copy whole paths from a shell.
    fn normalize<'p>(&self, path: &'p str) -> &'p str {
        let path = path.trim();
        let inside = Path::new(path).strip_prefix(&self.root).ok().and_then(Path::to_str);
        match inside.unwrap_or(path).trim_start_matches("./").trim_end_matches('/') {
            "" => ".",
            path => path,
        }
    }

    /// Whether the path leads, even through a link, to a store or an `.env` file. A root of `.` contains both.
    fn is_private(&self, path: &str) -> bool {
        if self.is_workspace {
            return false;
        }
        let path = resolve_links(&self.root.join(path));
        let is_private_name = |part: &str| part == ".convoke" || part == ".env" || part.starts_with(".env.");
        let relative = path.strip_prefix(&self.root).unwrap_or(Path::new(""));
        self.protected.private.iter().any(|private| path.starts_with(private))
            || relative.iter().any(|part| is_private_name(&part.to_string_lossy().to_lowercase()))
    }

    /// Runs file I/O on a thread where it may block.
    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&FilesServer) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let server = self.clone();
        tokio::task::spawn_blocking(move || work(&server)).await.map_err(ToolError::new)?
    }

    fn read_content(&self, path: &str, reading: Reading) -> io::Result<CallToolResult> {
        let image_type = match path.to_lowercase().rsplit('.').next() {
            Some("png") => Some("image/png"),
            Some("jpg" | "jpeg") => Some("image/jpeg"),
            Some("webp") => Some("image/webp"),
            _ => None,
        };
        let too_large =
            |advice| io::Error::other(format!("it is larger than {} MiB{advice}", MAX_FILE_BYTES >> 20));
        let bytes = self.read_bytes(path, MAX_SCANNED_BYTES)?;
        let version = Some(self.version(path, &bytes));
        if let Some(media_type) = image_type {
            if bytes.len() as u64 > MAX_FILE_BYTES {
                return Err(too_large(""));
            }
            let name = path.rsplit('/').next().unwrap_or(path);
            return Ok(versioned_result(
                image_block(&BASE64_STANDARD.encode(&bytes), media_type, name)?,
                version,
            ));
        }
        let mut document = None;
        let mut text = if is_document(&bytes)
            || is_empty_document(path, &bytes)
            || is_html(path) && !reading.html_as_source
        {
            let document = document.insert(self.documents.read(path, &bytes).map_err(io::Error::other)?);
            reading.pages.map_or_else(|| Ok(document.markdown.clone()), |pages| document.part(pages))?
        } else {
            decode(&bytes).map_err(io::Error::other)?
        };
        if let Some(lines) = reading.lines {
            text = lines.of(&text)?;
        }
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large(". Read a part of it with `lines`, or search it"));
        }
        let scans = document.map(|document| document.scans(path, &bytes, &text)).transpose()?;
        let mut result = versioned_result(ContentBlock::text(text), version);
        result.content.extend(scans.into_iter().flatten());
        Ok(result)
    }

    /// Identifies a file and its content. It hashes the resolved path, so two servers on one folder agree. A workspace
    /// may move to another machine, so only the path inside it counts.
    fn version(&self, path: &str, bytes: &[u8]) -> FileVersion {
        let resolved = resolve_links(&self.root.join(path));
        let name = match resolved.strip_prefix(&self.root) {
            Ok(inside) if self.is_workspace => inside,
            _ => &resolved,
        };
        FileVersion {
            path: digest(name.as_os_str().as_encoded_bytes())[..16].into(),
            content: digest(bytes)[..16].into(),
        }
    }

    /// Reads a whole file. A private file is reported as missing.
    fn read_bytes(&self, path: &str, max_bytes: u64) -> io::Result<Vec<u8>> {
        let metadata = self.dir.metadata(path)?;
        if self.is_private(path) {
            return Err(ErrorKind::NotFound.into());
        }
        if !metadata.is_file() {
            return Err(ErrorKind::IsADirectory.into());
        }
        if metadata.len() > max_bytes {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                format!("it is larger than {} MiB", max_bytes >> 20),
            ));
        }
        self.dir.read(path)
    }

    /// Lists the files in or below a folder, or those that match a pattern. Links to folders are not followed.
    fn list_files(&self, path: &str) -> io::Result<Listing> {
        let pattern = if path.contains(['*', '?']) {
            Some(WildMatch::new_case_insensitive(&path.replace("**/", "*")))
        } else {
            None
        };
        if pattern.is_none() && self.dir.metadata(path)?.is_file() {
            return Ok(Listing { files: vec![path.into()], skipped: Vec::new() });
        }
        let mut listing = Listing::default();
        let start = if pattern.is_some() { "." } else { path };
        let mut folders = vec![start.to_owned()];
        while let Some(folder) = folders.pop() {
            let entries = match self.dir.read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
                Ok(entries) => entries,
                Err(error) => {
                    listing.skip(folder, error.to_string());
                    continue;
                }
            };
            for entry in entries {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = if folder == "." { name.clone() } else { format!("{folder}/{name}") };
                let is_wanted =
                    self.dir.is_dir(&path) || pattern.as_ref().is_none_or(|pattern| pattern.matches(&path));
                if !is_wanted || self.is_private(&path) {
                    continue;
                }
                if name.starts_with('.') {
                    listing.skip(path, "it is hidden. Name it to search it");
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if self.dir.is_file(&path) {
                    listing.files.push(path);
                } else {
                    listing.skip(path, "it is a link that is not followed, or cannot be opened");
                }
            }
            if listing.files.len() > MAX_LISTED_FILES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_LISTED_FILES} files. Name a folder inside it, or a pattern"
                )));
            }
        }
        listing.files.sort();
        Ok(listing)
    }

    /// Words an I/O error so that the model can correct its call.
    fn tool_error(&self, path: &str, error: io::Error) -> ToolError {
        let suggestions = || match self.list_files(".") {
            Ok(listing) if listing.files.is_empty() => ". The folder has no files".into(),
            Ok(listing) => format!(". Some files that there are: {}", listed(listing.files.iter().take(20))),
            Err(_) => String::new(),
        };
        let path = clip(path, 200);
        ToolError::new(match error.kind() {
            ErrorKind::NotFound => format!("there is no `{path}`{}", suggestions()),
            ErrorKind::IsADirectory => format!("`{path}` is not a file{}", suggestions()),
            ErrorKind::PermissionDenied => {
                format!(
                    "`{path}` is outside the root, or may not be touched. Give a path relative to the root"
                )
            }
            _ => format!("`{path}`: {error}"),
        })
    }
}
