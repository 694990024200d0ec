//! A response's body as text, in the charset that it declares or else the one that is detected. HTML becomes Markdown.

use super::markdown::markdown;
use convoke_core::text::{clip, decode_as};
use encoding_rs::Encoding;
use url::Url;

/// The parser's time grows with the square of the depth, and the converter recurses.
const DEPTH: usize = 4_000;
const STACK_BYTES: usize = 1 << 30;
/// Elements that need no end tag.
const UNCLOSED: &str =
    "area base br col dd dt embed hr img input li link meta option p param source td th tr track wbr";

pub(super) async fn text(body: &[u8], content_type: &str, url: Url) -> Result<String, String> {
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
    let text = decode_as(body, charset(&content_type).or_else(in_page)).0.into_owned();
    if !is_html {
        return Ok(text);
    }
    if depth(&text) > DEPTH {
        return Err(format!("its elements are nested more than {DEPTH} deep"));
    }
    let (sender, converted) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(markdown(&text, url)))
        .map_err(|error| error.to_string())?;
    converted.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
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
