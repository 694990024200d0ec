//! The `write` and `edit` tools. They are not annotated as read-only, so outside a workspace each call needs a
//! person's approval unless a rule says otherwise.

use super::encoding::TextFormat;
use super::{FilesServer, MAX_FILE_BYTES, versioned_result};
use crate::error::ToolError;
use crate::meta::read_bounds;
use crate::paths::resolve_links;
use convoke_core::FileVersion;
use convoke_core::config::skills::BuiltinCallContext;
use convoke_core::data::text::decode_as;
use indexmap::IndexMap;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// A file is read whole before it is replaced, because any part of it may be what shows its encoding.
const MAX_REPLACED_BYTES: u64 = 64 << 20;

const DIFF_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

/// Two edits at once would lose one of them. The lock is global because two servers can share a folder.
static WRITE_LOCK: Mutex<()> = Mutex::new(());

/// The content hash of each file as the calling task last saw it, by the hash of the file's path.
type KnownVersions = IndexMap<String, String>;

#[derive(Deserialize, JsonSchema)]
struct WriteArgs {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct EditArgs {
    path: String,
    /// Text that occurs exactly once in the file
    old: String,
    new: String,
}

#[tool_router(router = writing_tools, vis = "pub(super)")]
impl FilesServer {
    /// Creates or replaces a text file, and the folders above it.
    #[tool]
    async fn write(
        &self,
        Parameters(args): Parameters<WriteArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ToolError> {
        let bounds = read_bounds(&context)?;
        self.run_blocking(move |server| server.write_file(args, &bounds)).await
    }

    /// Replaces one piece of text in a file.
    #[tool]
    async fn edit(
        &self,
        Parameters(args): Parameters<EditArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, ToolError> {
        let bounds = read_bounds(&context)?;
        self.run_blocking(move |server| server.edit_file(args, &bounds)).await
    }
}

impl FilesServer {
    fn write_file(&self, args: WriteArgs, bounds: &BuiltinCallContext) -> Result<CallToolResult, ToolError> {
        let known = &bounds.versions;
        let WriteArgs { path, mut content } = args;
        let file = self.normalize(&path);
        let _lock = WRITE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

        let existing = match self.read_bytes(file, MAX_REPLACED_BYTES) {
            Ok(bytes) => Some(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(self.tool_error(&path, error)),
        };
        let before = existing.as_deref().unwrap_or_default();
        refuse_document(&path, before)?;
        let format = TextFormat::of(before);
        if format.has_crlf && !content.contains('\r') {
            content = content.replace('\n', "\r\n");
        }
        let after = format.encode(&content);
        if bounds.only_diff {
            return Ok(self.diff_result(file, before, &after));
        }
        if has_changed(known, &self.version(file, before)) && existing.as_ref() != Some(&after) {
            return Err(ToolError::new(format!(
                "`{path}` has changed since it was read, and this write would undo that change. Nothing was \
                 written. Read it again, and then write"
            )));
        }
        self.replace_file(file, &after).map_err(|error| self.tool_error(&path, error))?;

        // Only a task that has read the file is given the new version. Other tasks' writes stay unchecked.
        let version = self.version(file, &after);
        let reported = if known.contains_key(&version.path) { Some(version) } else { None };
        Ok(versioned_result(ContentBlock::text(format!("Wrote {} bytes to {path}", after.len())), reported))
    }

    fn edit_file(&self, args: EditArgs, bounds: &BuiltinCallContext) -> Result<CallToolResult, ToolError> {
        let known = &bounds.versions;
        let EditArgs { path, mut old, mut new } = args;
        let file = self.normalize(&path);
        let _lock = WRITE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

        let before = self.read_bytes(file, MAX_FILE_BYTES).map_err(|error| self.tool_error(&path, error))?;
        refuse_document(&path, &before)?;
        let (text, encoding, has_errors) = decode_as(&before, None);
        if has_errors || text.contains('\0') {
            return Err(ToolError::new(format!("`{path}` is not text in any one usual encoding")));
        }
        // The encoding is only a guess. If the guess is wrong, saving in another encoding would garble other lines.
        let (_, _, has_unmappable) = encoding.encode(&new);
        if has_unmappable {
            let encoding = encoding.name();
            return Err(ToolError::new(format!(
                "`{path}` seems to be saved as {encoding}, which cannot hold `new`. Nothing was written"
            )));
        }
        // `read` shows every line as ending in LF, but the file keeps its own line endings.
        let matches_as_given = old.contains('\n') && text.contains(&old);
        if text.contains("\r\n") && !matches_as_given {
            old = old.replace('\n', "\r\n");
            new = new.replace('\n', "\r\n");
        }
        let count = text.matches(&old).count();
        if count == 0 {
            return Err(ToolError::new(format!(
                "`old` does not occur in `{path}`. Read the file, and copy the text exactly"
            )));
        }
        if count > 1 || old.is_empty() {
            return Err(ToolError::new(format!(
                "`old` occurs {count} times in `{path}`. Give more of the text around it"
            )));
        }
        let after = TextFormat::of(&before).encode(&text.replacen(&old, &new, 1));
        if bounds.only_diff {
            return Ok(self.diff_result(file, &before, &after));
        }
        self.replace_file(file, &after).map_err(|error| self.tool_error(&path, error))?;

        // An edit keeps other tasks' changes. If this task has not seen those, its known version must stay stale.
        let previous = self.version(file, &before);
        let was_up_to_date = known.get(&previous.path) == Some(&previous.content);
        let reported = if was_up_to_date { Some(self.version(file, &after)) } else { None };
        Ok(versioned_result(ContentBlock::text(format!("Edited {path}")), reported))
    }

    /// It names the version that was compared, so that the write fails if the file changes after a person has looked.
    fn diff_result(&self, file: &str, before: &[u8], after: &[u8]) -> CallToolResult {
        let [old, new] = [before, after].map(|bytes| decode_as(bytes, None).0);
        let lines = similar::TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&*old, &*new);
        let diff = if old == new {
            "(The file would stay as it is.)".into()
        } else {
            lines.unified_diff().header(file, file).to_string()
        };
        versioned_result(ContentBlock::text(diff), Some(self.version(file, before)))
    }

    /// Replaces a file atomically: a reader sees the old content or the new, never a part.
    fn replace_file(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        // A write to the cluster file could loosen its own rules, and a file under `.git` could run as a hook.
        let resolved = resolve_links(&self.root.join(path));
        if self.is_private(path)
            || self.protected.read_only.contains(&resolved)
            || resolved.iter().any(|part| part.eq_ignore_ascii_case(".git"))
        {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let target = match self.dir.canonicalize(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => PathBuf::from(path),
            target => target?,
        };
        self.dir.create_dir_all(target.parent().unwrap_or(Path::new("")))?;
        let draft = target.with_file_name(format!(".convoke-{}.draft", std::process::id()));
        let result = self.write_then_rename(&draft, &target, bytes);
        if result.is_err()
            && let Err(error) = self.dir.remove_file(&draft)
        {
            tracing::debug!(%error, "cannot remove the draft of a failed write");
        }
        result
    }

    fn write_then_rename(&self, draft: &Path, target: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.dir.create(draft)?;
        file.write_all(bytes)?;
        if let Ok(existing) = self.dir.metadata(target) {
            file.set_permissions(existing.permissions())?;
        }
        file.sync_all()?;
        drop(file);
        self.dir.rename(draft, &self.dir, target)
    }
}

/// Whether the task has seen this file with other content.
fn has_changed(known: &KnownVersions, current: &FileVersion) -> bool {
    known.get(&current.path).is_some_and(|content| *content != current.content)
}

/// `read` shows a document as Markdown, and writing that back would destroy it.
fn refuse_document(path: &str, bytes: &[u8]) -> Result<(), ToolError> {
    if convoke_documents::is_document(bytes) {
        return Err(ToolError::new(format!(
            "`{path}` is a document, and this tool writes only text. Write another file"
        )));
    }
    Ok(())
}
