//! Finds the files that a report or a page needs in order to be shown: its pictures, style sheets and scripts.

use convoke_core::data::text::decode;
use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Options, Parser, Tag};
use regex::Regex;
use std::sync::LazyLock;

/// An HTML attribute that embeds a file, a style's `url(…)`, or an import of a style or a script.
static EMBEDDED: LazyLock<Regex> = LazyLock::new(|| {
    let attribute =
        r#"(?:<\w[^<>]*?\s(?:src|poster)|<object\b[^<>]*?\sdata|<(?:link|image)\b[^<>]*?[\s:]href)\s*=\s*"#;
    let value = r#"(?:"([^"]*)"|'([^']*)'|([^\s"'<>()]+))"#;
    let import = r#"@import\s*["']([^"'\n]*)["']|\b(?:import|from)[\s(]*["'](\.\.?/[^"'\n]*)["']"#;
    Regex::new(&format!(r"(?:(?i:{attribute})|[\s:,]url\(\s*){value}|{import}"))
        .expect("the pattern is covered by tests")
});

/// The pictures of a `srcset`, each of which may have a size after it.
static PICTURE_SET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)\ssrcset\s*=\s*["']([^"':]*)["']"#).expect("the pattern is covered by tests")
});

/// The local paths that the file embeds, as it writes them.
pub(super) fn embedded_paths(name: &str, bytes: &[u8]) -> Vec<String> {
    let extension = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_markdown = matches!(&*extension, "md" | "markdown");
    if !is_markdown && !matches!(&*extension, "html" | "htm" | "svg" | "css" | "js" | "mjs") {
        return Vec::new();
    }
    let Ok(text) = decode(bytes) else { return Vec::new() };
    let mut addresses = Vec::new();
    let mut markup = String::new();
    if is_markdown {
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Image { dest_url, .. }) => addresses.push(dest_url.into_string()),
                Event::Html(html) | Event::InlineHtml(html) => markup.push_str(&html),
                _ => {}
            }
        }
    } else {
        markup = text;
    }
    for found in EMBEDDED.captures_iter(&markup) {
        addresses.extend(found.iter().skip(1).flatten().map(|value| value.as_str().replace("&amp;", "&")));
    }
    for found in PICTURE_SET.captures_iter(&markup) {
        addresses.extend(
            found[1].split(',').filter_map(|picture| picture.split_whitespace().next().map(Into::into)),
        );
    }
    let local_path = |address: &String| {
        let path = address.split(['?', '#']).next()?.trim();
        let is_local = !path.is_empty() && !path.contains([':', '{']) && !path.starts_with("//");
        is_local.then(|| percent_decode_str(path).decode_utf8_lossy().into_owned())
    };
    addresses.iter().filter_map(local_path).collect()
}

/// The path in the workspace that `reference` means in the file `from`. `None` if it is absolute or leads outside.
pub(super) fn resolve(from: &str, reference: &str) -> Option<String> {
    if reference.starts_with('/') {
        return None;
    }
    let mut parts: Vec<_> = from.split('/').collect();
    parts.pop();
    for part in reference.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            name => parts.push(name),
        }
    }
    Some(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_files_that_are_shown_count() {
        let report = "![a](图/a%20b.png) [data](d.csv) `![x](code.png)` ![w](https://x.test/w.png)\n\n<img alt='b' src='b.svg'>";
        assert_eq!(embedded_paths("r.md", report.as_bytes()), ["图/a b.png", "b.svg"]);
        let page = r#"<link rel=stylesheet href=s.css?v=2><a href="n.html"><IMG SRC="data:,"><p style="background: url(p.jpg)">"#;
        assert_eq!(embedded_paths("index.HTML", page.as_bytes()), ["s.css", "p.jpg"]);
        let page = r#"<object data="d.png"><style>@import "t.css"</style><script>import x from "./n.js"</script>
            <source srcset="b.png 1x, c.png 2x">"#;
        assert_eq!(embedded_paths("a.html", page.as_bytes()), ["d.png", "t.css", "./n.js", "b.png", "c.png"]);
        assert_eq!(resolve("out/r.md", "../图/./a.png").as_deref(), Some("图/a.png"));
        assert_eq!(resolve("r.md", "../a.png"), None);
    }
}
