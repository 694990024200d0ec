//! `write` and `edit`. They are not annotated read-only, so each call asks a person unless a rule says otherwise.

use super::{FILE_BYTES, Files, inner, result};
use crate::toolbox::{bounds, real};
use convoke_core::FileVersion;
use convoke_core::text::decode_as;
use encoding_rs::UTF_8;
use indexmap::IndexMap;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use std::io::{self, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

const BOM: &str = "\u{feff}";

/// Two edits at once would lose one of them, also through two servers on one folder.
static WRITING: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[derive(Deserialize, JsonSchema)]
struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    path: String,
    /// Text that occurs exactly once in the file
    old: String,
    new: String,
}

#[tool_router(router = writing_tools, vis = "pub(super)")]
impl Files {
    /// Creates or replaces a text file, and the folders above it.
    #[tool]
    async fn write(
        &self,
        Parameters(Write { path, content }): Parameters<Write>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, String> {
        let seen = bounds(&context)?.versions;
        self.off_thread(move |files| {
            let _turn = crate::lock(&WRITING);
            let old = files.bytes(inner(&path), FILE_BYTES).ok();
            let has_crlf = old.as_ref().is_some_and(|old| old.windows(2).any(|pair| pair == b"\r\n"));
            let content = if has_crlf && !content.contains('\r') { content.replace('\n', "\r\n") } else { content };
            let bytes = in_encoding_of(old.as_deref().unwrap_or_default(), &content);
            if has_changed(&seen, &files.version(inner(&path), old.as_deref().unwrap_or_default())) && old.as_ref() != Some(&bytes) {
                return Err(format!(
                    "`{path}` has changed since it was read, and this write would undo that change. Nothing was \
                     written. Read it again, and then write"
                ));
            }
            files.replace(inner(&path), &bytes).map_err(|error| files.explain(&path, error))?;
            // A task that has not read the file is not held to what it wrote there itself.
            let version = Some(files.version(inner(&path), &bytes)).filter(|it| seen.contains_key(&it.path));
            Ok(result(ContentBlock::text(format!("Wrote {} bytes to {path}", bytes.len())), version))
        })
        .await
    }

    /// Replaces one piece of text in a file.
    #[tool]
    async fn edit(
        &self,
        Parameters(Edit { path, old, new }): Parameters<Edit>,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResult, String> {
        let seen = bounds(&context)?.versions;
        self.off_thread(move |files| {
            let (_turn, fault) = (crate::lock(&WRITING), |error| files.explain(&path, error));
            let before = files.bytes(inner(&path), FILE_BYTES).map_err(fault)?;
            let (text, encoding, has_errors) = decode_as(&before, None);
            if has_errors || text.contains('\0') {
                return Err(format!("`{path}` is not text in any one usual encoding"));
            }
            // The encoding was detected. If that was wrong, saving in another would change every other line.
            if encoding.encode(&new).2 {
                let encoding = encoding.name();
                return Err(format!(
                    "`{path}` seems to be saved as {encoding}, which cannot hold `new`. Nothing was written"
                ));
            }
            // `read` shows every line as ending in LF. The file keeps its own endings, and its encoding.
            let as_saved = |piece: String| {
                if text.contains("\r\n") && !(old.contains('\n') && text.contains(&old)) {
                    piece.replace('\n', "\r\n")
                } else {
                    piece
                }
            };
            let (from, to) = (as_saved(old.clone()), as_saved(new));
            let after = match text.matches(&from).count() {
                1 if !from.is_empty() => in_encoding_of(&before, &text.replacen(&from, &to, 1)),
                0 => {
                    return Err(format!(
                        "`old` does not occur in `{path}`. Read the file, and copy the text exactly"
                    ));
                }
                count => {
                    return Err(format!(
                        "`old` occurs {count} times in `{path}`. Give more of the text around it"
                    ));
                }
            };
            files.replace(inner(&path), &after).map_err(fault)?;
            // An edit keeps what others have changed, but the task has still not seen that.
            let before = files.version(inner(&path), &before);
            let knew_it = seen.get(&before.path) == Some(&before.content);
            Ok(result(
                ContentBlock::text(format!("Edited {path}")),
                knew_it.then(|| files.version(inner(&path), &after)),
            ))
        })
        .await
    }
}

fn has_changed(seen: &IndexMap<String, String>, now: &FileVersion) -> bool {
    seen.get(&now.path).is_some_and(|content| *content != now.content)
}

/// `text` as the file `old` was saved, so that the program that made it can still open it. What that encoding cannot
/// hold is saved as UTF-8 with a BOM, which Excel reads too.
fn in_encoding_of(old: &[u8], text: &str) -> Vec<u8> {
    let (old_text, encoding, has_errors) = decode_as(old, None);
    if has_errors || old_text.contains('\0') || encoding == UTF_8 && !old.starts_with(BOM.as_bytes()) {
        return text.into();
    }
    let text = text.trim_start_matches(BOM);
    match encoding.encode(text) {
        (bytes, used, false) if used != UTF_8 => bytes.into(),
        _ => [BOM, text].concat().into(),
    }
}

impl Files {
    /// A reader sees the old file or the new one, never half of it.
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        // A write to the cluster file could loosen its own rules, and one under `.git` could run as a hook.
        let whole = real(&self.root.join(path));
        if self.is_private(path)
            || self.protected.contains(&whole)
            || whole.iter().any(|part| part.eq_ignore_ascii_case(".git"))
        {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let target = match self.dir.canonicalize(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => PathBuf::from(path),
            target => target?,
        };
        self.dir.create_dir_all(target.parent().unwrap_or(Path::new("")))?;
        let draft = target.with_file_name(format!(".convoke-{}.draft", std::process::id()));
        let written = self.dir.create(&draft).and_then(|mut file| {
            file.write_all(bytes)?;
            self.dir.metadata(&target).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            file.sync_all()
        });
        written
            .and_then(|()| self.dir.rename(&draft, &self.dir, &target))
            .inspect_err(|_| drop(self.dir.remove_file(&draft)))
    }
}
