//! The `search` tool. Its result names whatever could not be searched, so that finding nothing means that the text is
//! not there.

use super::{FilesServer, Listing, SkippedPath, normalize};
use crate::error::ToolError;
use crate::meta::read_bounds;
use convoke_core::data::text::{clip, decode, prefix};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::io;
use unicode_normalization::UnicodeNormalization;

const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const MAX_MATCHES: usize = 200;
/// A workflow step cannot notice that a result was cut, so it gets every match up to this limit and fails beyond it.
const MAX_MATCHES_FOR_STEP: usize = 10_000;
const EXCERPT_CHARS: usize = 300;
const MAX_SKIPPED_SHOWN: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct SearchArgs {
    query: String,
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
}

#[tool_router(router = search_tool, vis = "pub(super)")]
impl FilesServer {
    /// Finds the lines that hold some text, in any letter case.
    #[tool(annotations(read_only_hint = true))]
    async fn search(
        &self,
        Parameters(SearchArgs { query, path }): Parameters<SearchArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let is_step = read_bounds(&context)?.is_step;
        self.run_blocking(move |server| {
            let listing =
                server.list_files(normalize(&path)).map_err(|error| server.tool_error(&path, error))?;
            let limit = if is_step { MAX_MATCHES_FOR_STEP } else { MAX_MATCHES };
            let found = server.find_matches(&fold_case(&query), listing, limit);
            if is_step && found.has_more {
                return Err(ToolError::new(format!(
                    "more than {limit} lines match, and a step takes all or none. Narrow the search"
                )));
            }
            Ok(found.to_json().to_string())
        })
        .await
    }
}

struct SearchResult {
    matches: Vec<Value>,
    has_more: bool,
    skipped: Vec<SkippedPath>,
}

impl SearchResult {
    fn to_json(&self) -> Value {
        let mut result = json!({"matches": self.matches, "more": self.has_more});
        if !self.skipped.is_empty() {
            let shown = self.skipped.iter().take(MAX_SKIPPED_SHOWN);
            result["not_searched"] =
                shown.map(|entry| json!({"path": entry.path, "why": entry.reason})).collect();
            result["not_searched_count"] = self.skipped.len().into();
        }
        result
    }
}

impl FilesServer {
    /// `query` must have been through [`fold_case`].
    fn find_matches(&self, query: &str, listing: Listing, limit: usize) -> SearchResult {
        let Listing { files, mut skipped } = listing;
        let mut matches = Vec::new();
        for path in files {
            if matches.len() > limit {
                break;
            }
            let bytes = self.read_bytes(&path, MAX_SEARCHED_BYTES);
            match bytes.and_then(|bytes| decode(&bytes).map_err(io::Error::other)) {
                Ok(text) => {
                    let lines = (1..).zip(text.lines()).filter(|(_, line)| fold_case(line).contains(query));
                    // One match past the limit shows that there are more.
                    for (number, line) in lines.take(limit + 1) {
                        let shown = excerpt(line.trim(), query);
                        matches.push(json!({"path": path, "line": number, "text": shown}));
                    }
                }
                Err(error) => skipped.push(SkippedPath { path, reason: error.to_string() }),
            }
        }
        let has_more = matches.len() > limit;
        matches.truncate(limit);
        skipped.sort();
        SearchResult { matches, has_more, skipped }
    }
}

/// Converts text to lower case and to Unicode NFC, so that `é` matches whether it is one character or two.
fn fold_case(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().nfc().collect() }
}

/// Shortens a long line to the part around the match.
fn excerpt(line: &str, query: &str) -> String {
    let lower = fold_case(line);
    let position = lower[..lower.find(query).unwrap_or(0)].chars().count();
    if position + query.chars().count() <= EXCERPT_CHARS {
        return clip(line, EXCERPT_CHARS).into();
    }
    let skipped = prefix(line, position.saturating_sub(EXCERPT_CHARS / 3));
    format!("…{}", clip(&line[skipped.len()..], EXCERPT_CHARS))
}
