//! Decodes a web page or an HTML file, in the charset that it declares or else the one that is detected, and converts
//! HTML to Markdown.

mod markdown;
mod styled_html;
mod styles;

use crate::ReadError;
use convoke_core::data::text::{clip, decode_as};
use encoding_rs::Encoding;
use markdown::{style_sheet_urls, to_markdown};
use std::collections::HashMap;
use url::Url;

/// Deeper pages are refused, because the parser's time grows with the square of the depth.
const MAX_DEPTH: usize = 4_000;
/// The converter recurses once for each level of nesting, so it needs a large stack.
const STACK_BYTES: usize = 1 << 30;
/// Elements that need no end tag.
const UNCLOSED_TAGS: &str =
    "area base br col dd dt embed hr img input li link meta option p param source td th tr track wbr";

/// A decoded body, which is HTML or plain text. Its methods block.
#[derive(Clone)]
pub struct WebPage {
    text: std::sync::Arc<str>,
    is_html: bool,
    /// A file has none.
    url: Option<Url>,
    /// The encoding that the page was read in, if some of its bytes do not fit it.
    mismatched_encoding: Option<&'static Encoding>,
}

impl WebPage {
    pub fn decode(body: &[u8], content_type: &str, url: Option<Url>) -> Result<WebPage, ReadError> {
        let content_type = content_type.to_ascii_lowercase();
        let is_html = content_type.is_empty() || content_type.contains("html");
        if !is_html
            && !["text/", "json", "xml", "javascript", "yaml"].iter().any(|kind| content_type.contains(kind))
        {
            return Err(ReadError::NotText(format!("it is {}, which is not text", clip(&content_type, 80))));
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
            return Err(ReadError::TooDeep(MAX_DEPTH));
        }
        Ok(WebPage { text: text.into(), is_html, url, mismatched_encoding: has_errors.then_some(encoding) })
    }

    pub fn encoding_note(&self) -> Option<String> {
        Some(format!(
            "The page is not valid {}, so some of its text is garbled.",
            self.mismatched_encoding?.name()
        ))
    }

    pub fn style_sheet_urls(&self) -> Result<Vec<Url>, ReadError> {
        match &self.url {
            Some(url) if self.is_html => on_large_stack(|| style_sheet_urls(&self.text, url)),
            _ => Ok(Vec::new()),
        }
    }

    pub fn into_text(self, style_sheets: Vec<String>) -> Result<String, ReadError> {
        if !self.is_html {
            return Ok(self.text.to_string());
        }
        on_large_stack(move || to_markdown(&self.text, self.url, &style_sheets))
    }
}

fn on_large_stack<T: Send>(job: impl FnOnce() -> std::io::Result<T> + Send) -> Result<T, ReadError> {
    let result = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, job)?;
        thread.join().unwrap_or_else(|_| Err(std::io::Error::other("its HTML cannot be converted")))
    });
    result.map_err(|error| ReadError::Damaged(error.to_string()))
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
