//! Renders untrusted Markdown. HTML is shown as text, nothing is loaded from another host, and a link leads only to the
//! web, to an email address or to one of the run's own files.

mod as_written;

use crate::http::file_names::{encode_segment, guess_media_type};
use convoke_core::data::text::escape_controls;
use convoke_store::Run;
use minijinja::HtmlEscape;
use pulldown_cmark::{Alignment, Event, LinkType, Tag, TagEnd, TextMergeStream};
use regex::{Captures, Regex};
use std::sync::LazyLock;
use url::Url;

/// What Markdown leaves as text: an address, a citation's number, and bold text that touches Chinese punctuation.
static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let in_url = r"[!#-&*-;=?-Z_a-z~]";
    // Chinese belongs to an address only where it begins a part of the path, or a value.
    let part = format!(r"[/=_]\p{{Han}}+|\({in_url}*\)");
    let url = format!("https?://(?:{part}|{in_url})*(?:{part}|[0-9A-Za-z/=_])");
    Regex::new(&format!(
        r"(?<url>{url})|\[(?<number>[0-9]{{1,4}})\]|\*\*(?<bold>[^\s*\d](?:[^*]*[^\s*])?|\d[^*]*\p{{P}})\*\*"
    ))
    .expect("the pattern is covered by tests")
});

/// What a text may refer to.
#[derive(Clone, Copy, Default)]
pub(super) struct References<'a> {
    pub(super) run: Option<&'a Run>,
    /// The numbers of the citations whose passages are on the page.
    pub(super) citations: &'a [usize],
}

pub(super) fn artifact_address(run: &Run, name: &str) -> String {
    format!("/v1/runs/{}/artifacts/{}", run.run, encode_segment(name))
}

impl References<'_> {
    /// The address of the artifact that a link names.
    fn artifact(&self, target: &str) -> Option<String> {
        let run = self.run?;
        let wanted = target.trim_start_matches("sandbox:").trim_start_matches(['.', '/']);
        let is_wanted =
            |name: &&String| *name == wanted || encode_segment(name).replace("%2F", "/") == wanted;
        run.artifacts.iter().map(|file| &file.name).find(is_wanted).map(|name| artifact_address(run, name))
    }

    /// The opening tag of a link to `target`, if it may be linked to.
    fn link(&self, target: &str) -> Option<String> {
        if let Some(address) = self.artifact(target) {
            return Some(format!(r#"<a href="{address}" download>"#));
        }
        let url =
            Url::parse(target).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"))?;
        let address = HtmlEscape(url.as_str());
        Some(format!(r#"<a href="{address}" title="{address}" target="_blank" rel="noopener noreferrer">"#))
    }

    fn text(&self, text: &str) -> String {
        let mut html = String::new();
        let mut end = 0;
        for found in IN_TEXT.captures_iter(text) {
            let Some(markup) = self.markup(&found) else { continue };
            html += &format!("{}{markup}", HtmlEscape(&text[end..found.get_match().start()]));
            end = found.get_match().end();
        }
        html + &HtmlEscape(&text[end..]).to_string()
    }

    fn markup(&self, found: &Captures) -> Option<String> {
        if let Some(url) = found.name("url") {
            return Some(format!("{}{}</a>", self.link(url.as_str())?, HtmlEscape(url.as_str())));
        }
        if let Some(bold) = found.name("bold") {
            return Some(format!("<strong>{}</strong>", self.text(bold.as_str())));
        }
        let number = found["number"].parse().ok().filter(|number| self.citations.contains(number))?;
        let run = &self.run?.run;
        Some(format!(
            r#"<button type="button" class="citation" popovertarget="passage-{run}-{number}">{number}</button>"#
        ))
    }
}

pub(super) fn to_html(text: &str, references: References) -> String {
    let text = as_written::with_definitions_shown(&escape_controls(text));
    let parser = as_written::events(&text);
    let mut writer = Writer { references, ..Writer::default() };
    let mut html = String::new();
    pulldown_cmark::html::push_html(
        &mut html,
        TextMergeStream::new(parser).map(|event| writer.rewrite(event)),
    );
    html
}

#[derive(Default)]
struct Writer<'a> {
    references: References<'a>,
    /// What ends each open link or picture.
    link_ends: Vec<&'static str>,
    is_in_code: bool,
    alignments: Vec<Alignment>,
    column: usize,
    is_in_header: bool,
}

impl Writer<'_> {
    fn rewrite<'e>(&mut self, event: Event<'e>) -> Event<'e> {
        let html = match event {
            Event::InlineHtml(tag) if matches!(&*tag, "<br>" | "<br/>" | "<br />") => {
                return Event::HardBreak;
            }
            Event::SoftBreak => return Event::HardBreak,
            Event::Html(html) | Event::InlineHtml(html) => return Event::Text(html),
            Event::Text(text) if !self.is_in_code && self.link_ends.is_empty() => {
                // An entity may have stood for a control character.
                self.references.text(&escape_controls(&text))
            }
            Event::Text(text) => return Event::Text(escape_controls(&text).into()),
            Event::Start(Tag::Link { link_type: LinkType::Email, dest_url, .. }) => {
                self.open_link(&format!("mailto:{dest_url}"))
            }
            Event::Start(Tag::Link { dest_url, .. }) => self.open_link(&dest_url),
            Event::Start(Tag::Image { dest_url, .. }) => match self.references.artifact(&dest_url) {
                Some(address) if guess_media_type(&dest_url).starts_with("image/") => {
                    self.link_ends.push("</small></span>");
                    format!(r#"<span class="picture"><img src="{address}" alt=""><small>"#)
                }
                _ => self.open_link(&dest_url),
            },
            Event::End(TagEnd::Link | TagEnd::Image) => self.link_ends.pop().unwrap_or_default().into(),
            Event::Start(Tag::CodeBlock(_)) => {
                self.is_in_code = true;
                r#"<div class="code-block"><pre tabindex="0"><code>"#.into()
            }
            Event::End(TagEnd::CodeBlock) => {
                self.is_in_code = false;
                "</code></pre></div>".into()
            }
            // The library would write a column's alignment as a style, which the page's policy forbids.
            Event::Start(Tag::Table(alignments)) => {
                self.alignments = alignments;
                r#"<div class="scrolls" tabindex="0"><table>"#.into()
            }
            Event::End(TagEnd::Table) => "</tbody></table></div>".into(),
            Event::Start(ref tag @ (Tag::TableHead | Tag::TableRow)) => {
                self.is_in_header = *tag == Tag::TableHead;
                self.column = 0;
                return event;
            }
            Event::Start(Tag::TableCell) => self.open_cell(),
            other => return other,
        };
        Event::InlineHtml(html.into())
    }

    fn open_link(&mut self, target: &str) -> String {
        let tag = self.references.link(target);
        self.link_ends.push(if tag.is_some() { "</a>" } else { "" });
        tag.unwrap_or_default()
    }

    fn open_cell(&mut self) -> String {
        let class = match self.alignments.get(self.column) {
            Some(Alignment::Right) => r#" class="number""#,
            Some(Alignment::Center) => r#" class="centre""#,
            _ => "",
        };
        self.column += 1;
        format!("<{}{class}>", if self.is_in_header { "th" } else { "td" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn html(text: &str) -> String {
        to_html(text, References::default()).replace("&#x2f;", "/")
    }

    #[test]
    fn hostile_markdown_makes_no_element_of_its_own() {
        for text in [
            "<script>x()</script>",
            "a <img src=x onerror=y()> b",
            "[a](javascript:x()) [b]( JaVaScRiPt:x()) [c](java&#9;script:x()) <javascript:x()>",
            "[a](data:text/html,x) [b](/signout) [c](//other.example) ![d](/v1/runs)",
            "[a]: vbscript:x\n\n[a]",
            "**<b>：**x",
        ] {
            let html = html(text);
            assert!(!["<a", "<img", "<script", "<b>"].iter().any(|tag| html.contains(tag)), "{html}");
        }
        let html = html("![\"><i>](https://other.example/a.png?\"x=')");
        assert!(
            html.contains(r#"<a href="https://other.example/a.png?%22x=%27""#) && !html.contains("<i"),
            "{html}"
        );
    }

    #[test]
    fn what_models_write_is_rendered() {
        assert!(html("见 https://a.example/b?c=1。").contains(">https://a.example/b?c=1</a>。"));
        assert!(html("**注意：**这里").contains("<strong>注意：</strong>这里"));
        assert!(html("|a|b|\n|-|-:|\n|1|2|").contains(r#"<td>1</td><td class="number">2</td>"#));
        assert!(html("```\n**a** https://a.example\n```").contains("<code>**a** https://a.example\n</code>"));
    }

    #[test]
    fn no_figure_or_word_is_changed() {
        for text in [
            "温度-5℃~-1℃，明天-3℃~-2℃",
            "30*40*50",
            "2*3=6，4*5=20",
            "2**3=8，3**2=9",
            "f(**a, **b)",
            "[^1]: 仅限上海",
        ] {
            assert_eq!(html(text), format!("<p>{text}</p>\n"));
        }
        assert_eq!(html("~~a~~ *b* **1**"), "<p><del>a</del> <em>b</em> <strong>1</strong></p>\n");
        assert!(html("|a|b|\n|-|-|\n|`x|y`|last|").contains("<td>last</td>"));
        assert!(!html("[&#x202E;a](https://a.example) &#x202E;").contains('\u{202e}'));
    }

    #[test]
    fn a_bare_address_is_linked_whole() {
        for path in ["wiki/上海市", "s?q=报销&amp;page=2", "Mercury_(planet)"] {
            let html = html(&format!("(见 https://a.example/{path})"));
            assert!(html.contains(&format!(">https://a.example/{path}</a>)")), "{html}");
        }
    }
}
