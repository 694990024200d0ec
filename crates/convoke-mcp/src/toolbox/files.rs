//! `files`: read, list and search under one root, and write and edit if that is enabled. Every path goes
//! through cap-std, which refuses `..`, an absolute path or a symlink that leads out of it.

mod writing;

use super::real;
use crate::Surroundings;
use base64::prelude::{BASE64_STANDARD, Engine};
use cap_std::{ambient_authority, fs::Dir};
use convoke_core::text::{clip, decode, listed};
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::ContentBlock;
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
const MOST_MATCHES: usize = 200;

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

#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
}

#[tool_router]
impl Files {
    /// Returns the text of a file, or an image.
    #[tool(annotations(read_only_hint = true))]
    async fn read(&self, Parameters(Read { path }): Parameters<Read>) -> Result<ContentBlock, String> {
        self.off_thread(move |files| files.content(inner(&path)).map_err(|error| files.explain(&path, error)))
            .await
    }

    /// Lists the paths of files, in subfolders too.
    #[tool(annotations(read_only_hint = true))]
    async fn list(&self, Parameters(List { path }): Parameters<List>) -> Result<String, String> {
        self.off_thread(move |files| {
            Ok(json!(files.paths(inner(&path)).map_err(|error| files.explain(&path, error))?).to_string())
        })
        .await
    }

    /// Finds the lines that hold some text, in any letter case.
    #[tool(annotations(read_only_hint = true))]
    async fn search(&self, Parameters(Search { query, path }): Parameters<Search>) -> Result<String, String> {
        self.off_thread(move |files| {
            let (query, mut matches) = (query.to_lowercase(), Vec::new());
            for path in files.paths(inner(&path)).map_err(|error| files.explain(&path, error))? {
                let text = files.text(&path).unwrap_or_default();
                for (number, line) in
                    (1..).zip(text.lines()).filter(|(_, line)| line.to_lowercase().contains(&query))
                {
                    if matches.len() == MOST_MATCHES {
                        return Ok(json!({"matches": matches, "more": true}).to_string());
                    }
                    matches.push(json!({"path": path, "line": number, "text": clip(line.trim(), 300)}));
                }
            }
            Ok(json!({"matches": matches, "more": false}).to_string())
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

impl Files {
    pub(super) fn open(root: &Path, write: bool, surroundings: &Surroundings) -> Result<Files, String> {
        let made = if write { std::fs::create_dir_all(root) } else { Ok(()) };
        let dir = made
            .and_then(|()| Dir::open_ambient_dir(root, ambient_authority()))
            .map_err(|error| format!("cannot open {}: {error}. Check its `root`", root.display()))?;
        let resolve = |paths: &[PathBuf]| paths.iter().map(|path| real(path)).collect();
        Ok(Files {
            dir: Arc::new(dir),
            root: real(root),
            private: resolve(&surroundings.private),
            protected: resolve(&surroundings.protected),
            tools: if write { Files::tool_router() + Files::writing_tools() } else { Files::tool_router() },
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

    fn content(&self, path: &str) -> io::Result<ContentBlock> {
        let kind = match path.to_lowercase().rsplit('.').next() {
            Some("png") => "image/png",
            Some("jpg" | "jpeg") => "image/jpeg",
            Some("webp") => "image/webp",
            _ => return self.text(path).map(ContentBlock::text),
        };
        Ok(ContentBlock::image(BASE64_STANDARD.encode(self.bytes(path)?), kind))
    }

    fn text(&self, path: &str) -> io::Result<String> {
        decode(&self.bytes(path)?).map_err(io::Error::other)
    }

    fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        let about = self.dir.metadata(path)?;
        match () {
            _ if self.is_private(path) => Err(ErrorKind::NotFound.into()),
            _ if !about.is_file() => Err(ErrorKind::IsADirectory.into()),
            _ if about.len() > FILE_BYTES => Err(io::Error::other("it is larger than 4 MiB")),
            _ => self.dir.read(path),
        }
    }

    /// The files in or below a folder, or those that match a pattern. Links to folders are not followed.
    fn paths(&self, path: &str) -> io::Result<Vec<String>> {
        let pattern = path.contains(['*', '?']).then(|| WildMatch::new(&path.replace("**/", "*")));
        if pattern.is_none() && self.dir.metadata(path)?.is_file() {
            return Ok(vec![path.into()]);
        }
        let (mut found, mut folders) =
            (Vec::new(), vec![if pattern.is_some() { "." } else { path }.to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in self.dir.read_dir(&folder).into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = if folder == "." { name.clone() } else { format!("{folder}/{name}") };
                if name.starts_with('.') || self.is_private(&path) {
                } else if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if self.dir.is_file(&path)
                    && pattern.as_ref().is_none_or(|pattern| pattern.matches(&path))
                {
                    found.push(path);
                }
            }
            if found.len() > MOST_LISTED {
                return Err(io::Error::other(format!(
                    "it has more than {MOST_LISTED} files. Name a folder inside it, or a pattern"
                )));
            }
        }
        found.sort();
        Ok(found)
    }

    fn explain(&self, path: &str, error: io::Error) -> String {
        let some = || {
            self.paths(".")
                .map(|paths| format!(". Some files that there are: {}", listed(paths.iter().take(20))))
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
