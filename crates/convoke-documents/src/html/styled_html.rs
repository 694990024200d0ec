//! Writes a page's HTML again with its styles applied, for the Markdown converter. This is a pass of its own because
//! the converter merges neighbouring elements that look alike before any handler sees them.

use super::styles::{Style, Styles};
use htmd::node::Node;

pub(super) const HIDDEN_ATTRIBUTE: &str = "data-convoke-hidden";
pub(super) const STRUCK_ATTRIBUTE: &str = "data-convoke-struck";

/// The elements that are marked when hidden or struck out, apart from a table's rows and cells.
pub(super) const MARKED_TAGS: &str = "a article aside b bdi dd del div dl dt em fieldset figure font footer form h1 \
    h2 h3 h4 h5 h6 header i ins label li nav ol p s section small span strike strong table time u ul";
const SKIPPED_TAGS: &str = "iframe noembed noframes noscript script style template";
/// What is inside these is not HTML.
const VERBATIM_TAGS: &str = "plaintext svg xmp";
/// The parser or the converter would move text that is put directly inside these.
const TEXTLESS_TAGS: &str = "colgroup head html ol select table tbody tfoot thead tr ul";
/// The elements that `vertical-align` can make a superscript or a subscript.
const INLINE_TAGS: &str = "a abbr b bdi cite data del em font i ins label s small span strong time u";
/// A place to wrap a line, and the highlight of a search term. Both occur inside one number.
const NUMBER_PART_TAGS: &str = "mark wbr";

pub(super) fn apply_styles<'a>(root: &Node<'a>, styles: &mut Styles<'a>) -> String {
    let mut writer = Writer::default();
    writer.write_children(root, styles);
    writer.html
}

#[derive(Default)]
struct Writer {
    html: String,
    /// How many of the open elements will be written with a tag such as `<sup>`, which sets their digits apart.
    mark_depth: usize,
    /// Set while the text so far ends in a digit.
    last_digit: Option<LastDigit>,
}

struct LastDigit {
    /// Where in the HTML a space would go: after the end tags that follow the digit.
    gap: usize,
    mark_depth: usize,
    is_before_boundary: bool,
}

impl Writer {
    fn write_children<'a>(&mut self, parent: &Node<'a>, styles: &mut Styles<'a>) {
        for node in std::iter::successors(parent.first_child(), Node::next_sibling) {
            match node.tag_name() {
                None => self.write_text(node.text().as_deref().unwrap_or_default()),
                Some(tag) if is_among(tag, SKIPPED_TAGS) => {}
                Some(tag) if is_among(tag, VERBATIM_TAGS) => {
                    self.cross_boundary();
                    self.html += &node.html();
                }
                Some(tag) => self.write_element(&node, tag, styles),
            }
        }
    }

    fn write_element<'a>(&mut self, node: &Node<'a>, tag: &str, styles: &mut Styles<'a>) {
        let style = styles.of(node);
        let is_boundary = !is_among(tag, NUMBER_PART_TAGS);
        if is_boundary {
            self.cross_boundary();
        }
        let Some(end_tag) = node.closing_tag().filter(|end_tag| !end_tag.is_empty()) else {
            self.write_void_element(node, tag, &style);
            return;
        };
        let script_tag = if is_among(tag, INLINE_TAGS) { style.script_tag } else { None };
        let is_marked = matches!(tag, "sup" | "sub")
            || script_tag.is_some()
            || style.is_hidden && is_among(tag, MARKED_TAGS);

        self.write_start_tag(node, tag, &style);
        if let Some(script_tag) = script_tag {
            self.html += &format!("<{script_tag}>");
        }
        self.mark_depth += usize::from(is_marked);
        self.write_added_text(tag, &style.before);
        self.write_children(node, styles);
        self.write_added_text(tag, &style.after);
        self.mark_depth -= usize::from(is_marked);
        if let Some(script_tag) = script_tag {
            self.write_end_tag(&format!("</{script_tag}>"));
        }
        self.write_end_tag(&end_tag);
        if is_boundary {
            self.cross_boundary();
        }
    }

    /// An image becomes its `alt` text and a field may become its value, so either can be a number.
    fn write_void_element(&mut self, node: &Node, tag: &str, style: &Style) {
        let text = node.attr(if tag == "img" { "alt" } else { "value" });
        let text = text.as_deref().unwrap_or_default();
        self.separate_digits(text);
        self.write_start_tag(node, tag, style);
        if tag == "br" {
            self.last_digit = None;
        } else if text.ends_with(char::is_numeric) {
            self.note_digit();
            self.cross_boundary();
        }
    }

    fn write_start_tag(&mut self, node: &Node, tag: &str, style: &Style) {
        self.html += node.opening_tag().unwrap_or_default().trim_end_matches('>');
        for (is_set, name) in [(style.is_hidden, HIDDEN_ATTRIBUTE), (style.is_struck, STRUCK_ATTRIBUTE)] {
            if is_set {
                self.html.extend([" ", name]);
            }
        }
        self.html.push('>');
        // The parser drops one newline after these tags.
        if matches!(tag, "pre" | "textarea" | "listing") {
            self.html.push('\n');
        }
    }

    fn write_end_tag(&mut self, end_tag: &str) {
        if let Some(digit) = &mut self.last_digit
            && digit.gap == self.html.len()
        {
            digit.gap += end_tag.len();
        }
        self.html += end_tag;
    }

    fn write_added_text(&mut self, tag: &str, text: &str) {
        if text.is_empty() || is_among(tag, TEXTLESS_TAGS) {
            return;
        }
        self.cross_boundary();
        self.write_text(text);
        self.cross_boundary();
    }

    fn write_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.separate_digits(text);
        self.html += &text.replace('&', "&amp;").replace('<', "&lt;");
        self.last_digit = None;
        if text.ends_with(char::is_numeric) {
            self.note_digit();
        }
    }

    /// Adds a space if `next_text` would join the number in another element. Whether a browser shows a gap there
    /// depends on the whole layout, and joining two numbers does more harm than splitting one.
    fn separate_digits(&mut self, next_text: &str) {
        if next_text.starts_with(char::is_numeric)
            && let Some(digit) = self.last_digit.take()
            && digit.is_before_boundary
            && digit.mark_depth == self.mark_depth
        {
            self.html.insert(digit.gap, ' ');
        }
    }

    fn note_digit(&mut self) {
        self.last_digit =
            Some(LastDigit { gap: self.html.len(), mark_depth: self.mark_depth, is_before_boundary: false });
    }

    fn cross_boundary(&mut self) {
        if let Some(digit) = &mut self.last_digit {
            digit.is_before_boundary = true;
        }
    }
}

fn is_among(tag: &str, tags: &str) -> bool {
    tags.split(' ').any(|listed| listed == tag)
}
