//! Decodes a response's body to text, in the charset that it declares or else the one that is detected. HTML is then
//! converted to Markdown.

use super::markdown::{style_sheet_urls, to_markdown};
use crate::error::ToolError;
use convoke_core::data::text::{clip, decode_as};
use encoding_rs::Encoding;
use std::collections::HashMap;
use std::sync::Arc;
use url::Url;

/// Deeper pages are refused, because the parser's time grows with the square of the depth.
const MAX_DEPTH: usize = 4_000;
/// The converter recurses once for each level of nesting, so it needs a large stack.
const STACK_BYTES: usize = 1 << 30;
/// Elements that need no end tag.
const UNCLOSED_TAGS: &str =
    "area base br col dd dt embed hr img input li link meta option p param source td th tr track wbr";

/// A fetched body that has been decoded.
pub(super) struct Page {
    text: Arc<str>,
    is_html: bool,
    url: Url,
    /// The encoding that the page was read in, if some of its bytes do not fit it.
    pub(super) mismatched_encoding: Option<&'static Encoding>,
}

impl Page {
    pub(super) async fn style_sheet_urls(&self) -> Result<Vec<Url>, ToolError> {
        if !self.is_html {
            return Ok(Vec::new());
        }
        let html = self.text.clone();
        let url = self.url.clone();
        on_large_stack(move || style_sheet_urls(&html, &url)).await
    }

    pub(super) async fn into_text(self, style_sheets: Vec<String>) -> Result<String, ToolError> {
        if !self.is_html {
            return Ok(self.text.to_string());
        }
        on_large_stack(move || to_markdown(&self.text, self.url, &style_sheets)).await
    }
}

pub(super) fn decode(body: &[u8], content_type: &str, url: Url) -> Result<Page, ToolError> {
    let content_type = content_type.to_ascii_lowercase();
    let is_html = content_type.is_empty() || content_type.contains("html");
    if !is_html
        && !["text/", "json", "xml", "javascript", "yaml"].iter().any(|kind| content_type.contains(kind))
    {
        return Err(ToolError::new(format!("it is {}, which is not text", clip(&content_type, 80))));
    }
    let head = String::from_utf8_lossy(&body[..body.len().min(4_096)]).to_ascii_lowercase();
    let charset_in_page = || {
        head.split("<meta")
            .skip(1)
            .find_map(|tag| charset(tag.split('>').next()?))
            .map(Encoding::output_encoding)
    };
    let (text, encoding, has_errors) = decode_as(body, charset(&content_type).or_else(charset_in_page));
    if is_html && estimate_depth(&text) > MAX_DEPTH {
        return Err(ToolError::new(format!("its elements are nested more than {MAX_DEPTH} deep")));
    }
    Ok(Page { text: text.into(), is_html, url, mismatched_encoding: has_errors.then_some(encoding) })
}

async fn on_large_stack<T: Send + 'static>(
    job: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, ToolError> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(job()))
        .map_err(ToolError::new)?;
    result.await.map_err(ToolError::new)?.map_err(ToolError::new)
}

/// Finds the `charset=` in a Content-Type header or a `<meta>` tag.
fn charset(declaration: &str) -> Option<&'static Encoding> {
    let (_, rest) = declaration.split_once("charset")?;
    let label = rest.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label(label.split([';', '"', '\'', ' ', '/']).next()?.as_bytes())
}

/// Estimates the deepest nesting by counting tags, without parsing the page.
fn estimate_depth(html: &str) -> usize {
    let mut open_tags = HashMap::<String, usize>::new();
    let mut depth = 0;
    let mut deepest = 0;
    for tag in html.split('<').skip(1) {
        let name = tag
            .trim_start_matches('/')
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_svg_leaf =
            ["path", "circle", "rect", "line", "use", "stop", "polygon"].contains(&name.as_str());
        if name.is_empty() || is_svg_leaf || UNCLOSED_TAGS.split(' ').any(|unclosed| unclosed == name) {
            continue;
        }
        let count = open_tags.entry(name).or_default();
        if !tag.starts_with('/') {
            *count += 1;
            depth += 1;
        } else if *count > 0 {
            *count -= 1;
            depth -= 1;
        }
        deepest = deepest.max(depth);
    }
    deepest
}
