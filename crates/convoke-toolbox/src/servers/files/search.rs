//! The `search` tool. Its result names whatever could not be searched, so that finding nothing means that the text is
//! not there.

use super::{FilesServer, Listing, MAX_SCANNED_BYTES, SkippedPath};
use crate::error::ToolError;
use crate::meta::read_bounds;
use convoke_core::data::text::{clip, decode, prefix};
use convoke_documents::{is_document, is_html, location_in};
use regex::{Regex, RegexBuilder};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::io;
use unicode_normalization::UnicodeNormalization;

const MAX_MATCHES: usize = 200;
/// A workflow step cannot notice that a result was cut, so it gets every match up to this limit and fails beyond it.
const MAX_MATCHES_FOR_STEP: usize = 10_000;
const EXCERPT_CHARS: usize = 300;
const MAX_CONTEXT_LINES: usize = 20;
const MAX_SKIPPED_SHOWN: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct SearchArgs {
    /// Words, or "a phrase" in quotes
    query: String,
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
    /// Takes `query` as a regular expression
    #[serde(default)]
    regex: bool,
    /// Lines to show around each match
    context: Option<usize>,
}

/// What a line must hold.
enum Pattern {
    /// All of these, each after [`fold_case`].
    Terms(Vec<String>),
    Regex(Regex),
}

impl Pattern {
    fn new(query: &str, is_regex: bool) -> Result<Pattern, ToolError> {
        if is_regex {
            let regex = RegexBuilder::new(query).case_insensitive(true).build();
            return regex.map(Pattern::Regex).map_err(ToolError::new);
        }
        let query = fold_case(query);
        let mut terms = Vec::new();
        for (position, part) in query.split('"').enumerate() {
            if position % 2 == 1 {
                terms.push(part.to_owned());
            } else {
                terms.extend(part.split_whitespace().map(Into::into));
            }
        }
        terms.retain(|term| !term.is_empty());
        Ok(Pattern::Terms(if terms.is_empty() { vec![query] } else { terms }))
    }

    /// If the line matches, how many characters come before the match.
    fn find(&self, line: &str) -> Option<usize> {
        match self {
            Pattern::Regex(regex) => Some(line[..regex.find(line)?.start()].chars().count()),
            Pattern::Terms(terms) => {
                let folded = fold_case(line);
                let start =
                    terms.iter().try_fold(folded.len(), |start, term| Some(start.min(folded.find(term)?)))?;
                Some(folded[..start].chars().count())
            }
        }
    }
}

#[tool_router(router = search_tool, vis = "pub(super)")]
impl FilesServer {
    /// Finds the lines that hold all the words, in any order and letter case.
    #[tool(annotations(read_only_hint = true))]
    async fn search(
        &self,
        Parameters(SearchArgs { query, path, regex, context: around }): Parameters<SearchArgs>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, ToolError> {
        let is_step = read_bounds(&context)?.is_step;
        let pattern = Pattern::new(&query, regex)?;
        let around = around.unwrap_or(if is_step { 0 } else { 1 }).min(MAX_CONTEXT_LINES);
        self.run_blocking(move |server| {
            let listing = server
                .list_files(server.normalize(&path))
                .map_err(|error| server.tool_error(&path, error))?;
            let limit = if is_step { MAX_MATCHES_FOR_STEP } else { MAX_MATCHES };
            let found = server.find_matches(&pattern, listing, limit, around, is_step);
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
    /// Each match comes with up to `around` lines before and after it.
    fn find_matches(
        &self,
        pattern: &Pattern,
        listing: Listing,
        limit: usize,
        around: usize,
        is_step: bool,
    ) -> SearchResult {
        let Listing { files, mut skipped } = listing;
        let mut matches = Vec::new();
        for path in files {
            if matches.len() > limit {
                break;
            }
            let mut search = || -> io::Result<Vec<String>> {
                let bytes = self.read_bytes(&path, MAX_SCANNED_BYTES)?;
                let before = matches.len();
                if is_document(&bytes) || is_html(&path) && !self.prefers_source(is_step) {
                    let document = self.documents.read(&path, &bytes).map_err(io::Error::other)?;
                    // One match past the limit shows that there are more.
                    matches
                        .extend(matches_in(&path, &document.markdown, pattern, around, true).take(limit + 1));
                    if is_document(&bytes) || matches.len() > before {
                        return Ok(document.notes.clone());
                    }
                }
                let text = decode(&bytes).map_err(io::Error::other)?;
                matches.extend(matches_in(&path, &text, pattern, around, false).take(limit + 1));
                if is_html(&path) && !self.prefers_source(is_step) {
                    for found in &mut matches[before..] {
                        found["location"] = "the page's source".into();
                    }
                }
                Ok(Vec::new())
            };
            match search() {
                Ok(notes) if notes.is_empty() => {}
                Ok(notes) => {
                    let reason = format!("only partly searched: {}", clip(&notes.join(" "), EXCERPT_CHARS));
                    skipped.push(SkippedPath { path, reason });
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

fn matches_in<'a>(
    path: &'a str,
    text: &'a str,
    pattern: &'a Pattern,
    around: usize,
    is_document: bool,
) -> impl Iterator<Item = Value> {
    let mut location = None;
    let mut offset = 0;
    (1_usize..).zip(text.split_inclusive('\n')).filter_map(move |(number, whole)| {
        let start = offset;
        offset += whole.len();
        let line = whole.trim_end_matches('\n');
        if is_document && let Some(marked) = location_in(line) {
            location = Some(marked);
            return None;
        }
        let shown = excerpt(line, pattern.find(line)?);
        let mut entry = json!({"path": path, "line": number, "text": shown.trim()});
        if let Some(location) = location {
            entry["location"] = location.into();
        }
        let mut before: Vec<_> = text[..start].lines().rev().take(around).collect();
        before.reverse();
        for (key, near) in [("before", before), ("after", text[offset..].lines().take(around).collect())] {
            if !near.is_empty() {
                entry[key] = near.iter().map(|line| clip(line, EXCERPT_CHARS)).collect();
            }
        }
        Some(entry)
    })
}

/// Converts text to lower case and to Unicode NFC, so that `é` matches whether it is one character or two.
fn fold_case(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().nfc().collect() }
}

/// Shortens a long line to the part around the match, which starts `position` characters in.
fn excerpt(line: &str, position: usize) -> String {
    if position <= EXCERPT_CHARS * 2 / 3 || prefix(line, EXCERPT_CHARS).len() == line.len() {
        return clip(line, EXCERPT_CHARS).into();
    }
    let skipped = prefix(line, position.saturating_sub(EXCERPT_CHARS / 3));
    format!("…{}", clip(&line[skipped.len()..], EXCERPT_CHARS))
}
