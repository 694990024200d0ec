//! `search`. It names whatever it could not look in, so that "no match" means that the text is not there.

use super::{Files, Listing, inner};
use convoke_core::text::{clip, decode, prefix};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::service::RequestContext;
use rmcp::{RoleServer, tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::io;
use unicode_normalization::UnicodeNormalization;

const FILE_BYTES: u64 = 64 << 20;
const MOST_MATCHES: usize = 200;
/// A workflow's step gets every match, or fails.
const MOST_MATCHES_FOR_STEP: usize = 10_000;
const SHOWN_CHARS: usize = 300;
const MOST_SKIPPED: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct Search {
    query: String,
    /// A folder, or a pattern such as *.md
    #[serde(default)]
    path: String,
}

#[tool_router(router = search_tool, vis = "pub(super)")]
impl Files {
    /// Finds the lines that hold some text, in any letter case.
    #[tool(annotations(read_only_hint = true))]
    async fn search(
        &self,
        Parameters(Search { query, path }): Parameters<Search>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        let is_step = crate::toolbox::bounds(&context)?.is_step;
        self.off_thread(move |files| {
            let listing = files.paths(inner(&path)).map_err(|error| files.explain(&path, error))?;
            let most = if is_step { MOST_MATCHES_FOR_STEP } else { MOST_MATCHES };
            match files.find(&folded(&query), listing, most) {
                found if is_step && found["more"] == true => Err(format!(
                    "more than {most} lines match, and a step takes all or none. Narrow the search"
                )),
                found => Ok(found.to_string()),
            }
        })
        .await
    }
}

impl Files {
    fn find(&self, query: &str, Listing { files, mut skipped }: Listing, most: usize) -> Value {
        let mut matches = Vec::new();
        for path in files {
            if matches.len() > most {
                break;
            }
            match self.bytes(&path, FILE_BYTES).and_then(|bytes| decode(&bytes).map_err(io::Error::other)) {
                Ok(text) => {
                    let lines = (1..).zip(text.lines()).filter(|(_, line)| folded(line).contains(query));
                    let found = lines.map(|(number, line)| json!({"path": path, "line": number, "text": excerpt(line.trim(), query)}));
                    matches.extend(found.take(most + 1));
                }
                Err(error) => skipped.push((path, error.to_string())),
            }
        }
        let mut found = json!({"matches": matches[..most.min(matches.len())], "more": matches.len() > most});
        if !skipped.is_empty() {
            skipped.sort();
            let named =
                skipped.iter().take(MOST_SKIPPED).map(|(path, why)| json!({"path": path, "why": why}));
            found["not_searched"] = named.collect();
            found["not_searched_count"] = skipped.len().into();
        }
        found
    }
}

/// In lower case, and with `é` as one character whether it was typed as one or as two.
fn folded(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_lowercase().nfc().collect() }
}

/// The part of a long line that has the match.
fn excerpt(line: &str, query: &str) -> String {
    let lower = folded(line);
    let position = lower[..lower.find(query).unwrap_or(0)].chars().count();
    if position + query.chars().count() <= SHOWN_CHARS {
        return clip(line, SHOWN_CHARS).into();
    }
    let skipped = prefix(line, position.saturating_sub(SHOWN_CHARS / 3));
    format!("…{}", clip(&line[skipped.len()..], SHOWN_CHARS))
}
