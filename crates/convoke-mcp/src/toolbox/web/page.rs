//! A response's body as text, in the charset that it declares or else the one that is detected. HTML becomes Markdown.

use super::markdown::{markdown, style_sheets};
use convoke_core::text::{clip, decode_as};
use encoding_rs::Encoding;
use std::sync::Arc;
use url::Url;

/// The parser's time grows with the square of the depth, and the converter recurses.
const DEPTH: usize = 4_000;
const STACK_BYTES: usize = 1 << 30;
/// Elements that need no end tag.
const UNCLOSED: &str =
    "area base br col dd dt embed hr img input li link meta option p param source td th tr track wbr";

/// A fetched body that has been decoded.
pub(super) struct Page {
    text: Arc<str>,
    is_html: bool,
    url: Url,
    /// The encoding that the page was read in, if some of its bytes do not fit it.
    pub(super) misfit_encoding: Option<&'static Encoding>,
}

impl Page {
    pub(super) async fn style_sheets(&self) -> Result<Vec<Url>, String> {
        if !self.is_html {
            return Ok(Vec::new());
        }
        let html = self.text.clone();
        let url = self.url.clone();
        on_large_stack(move || style_sheets(&html, &url)).await
    }

    pub(super) async fn into_text(self, style_sheets: Vec<String>) -> Result<String, String> {
        if !self.is_html {
            return Ok(self.text.to_string());
        }
        on_large_stack(move || markdown(&self.text, self.url, &style_sheets)).await
    }
}

pub(super) fn decode(body: &[u8], content_type: &str, url: Url) -> Result<Page, String> {
    let content_type = content_type.to_ascii_lowercase();
    let is_html = content_type.is_empty() || content_type.contains("html");
    if !is_html
        && !["text/", "json", "xml", "javascript", "yaml"].iter().any(|kind| content_type.contains(kind))
    {
        return Err(format!("it is {}, which is not text", clip(&content_type, 80)));
    }
    let head = String::from_utf8_lossy(&body[..body.len().min(4_096)]).to_ascii_lowercase();
    let in_page = || {
        head.split("<meta")
            .skip(1)
            .find_map(|tag| charset(tag.split('>').next()?))
            .map(Encoding::output_encoding)
    };
    let (text, encoding, has_errors) = decode_as(body, charset(&content_type).or_else(in_page));
    if is_html && depth(&text) > DEPTH {
        return Err(format!("its elements are nested more than {DEPTH} deep"));
    }
    Ok(Page { text: text.into(), is_html, url, misfit_encoding: has_errors.then_some(encoding) })
}

async fn on_large_stack<T: Send + 'static>(
    job: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, String> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(job()))
        .map_err(|error| error.to_string())?;
    result.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

fn charset(declaration: &str) -> Option<&'static Encoding> {
    let label = declaration.split_once("charset")?.1.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label(label.split([';', '"', '\'', ' ', '/']).next()?.as_bytes())
}

/// About the deepest nesting, by counting tags.
fn depth(html: &str) -> usize {
    let mut open = std::collections::HashMap::<String, usize>::new();
    let (mut depth, mut deepest) = (0, 0);
    for tag in html.split('<').skip(1) {
        let name = tag
            .trim_start_matches('/')
            .split(|c: char| !c.is_ascii_alphanumeric())
            .next()
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_svg_leaf =
            ["path", "circle", "rect", "line", "use", "stop", "polygon"].contains(&name.as_str());
        if name.is_empty() || is_svg_leaf || UNCLOSED.split(' ').any(|unclosed| unclosed == name) {
            continue;
        }
        let count = open.entry(name).or_default();
        match tag.starts_with('/') {
            true if *count > 0 => (*count, depth) = (*count - 1, depth - 1),
            true => {}
            false => (*count, depth) = (*count + 1, depth + 1),
        }
        deepest = deepest.max(depth);
    }
    deepest
}
