//! Converts HTML to Markdown without changing its meaning. htmd does most of the work. It drops row headers, cell
//! spans and some inline marks, so this file has its own handlers for those.

use super::styled_html::{HIDDEN_ATTRIBUTE, MARKED_TAGS, STRUCK_ATTRIBUTE, apply_styles};
use super::styles::{Styles, elements, linked_sheets};
use htmd::element_handler::{Context, HandlerResult, Handlers};
use htmd::node::Node;
use htmd::{Element, HtmlToMarkdown};
use url::Url;

/// Spans repeat a cell's text, so a small page could otherwise make a huge table.
const MAX_SPANNED_BYTES: usize = 4 << 20;
const MAX_COLUMNS: usize = 1_000;

/// The URLs of the style sheets that the page links to.
pub(super) fn style_sheet_urls(html: &str, url: &Url) -> std::io::Result<Vec<Url>> {
    let tree = HtmlToMarkdown::new().html_to_tree(html)?;
    Ok(linked_sheets(&tree.root()).iter().filter_map(|href| url.join(href).ok()).collect())
}

/// Converts a page. Links become absolute, so that a model can follow them. An image becomes its `alt` text.
pub(super) fn to_markdown(html: &str, url: Option<Url>, linked_sheets: &[String]) -> std::io::Result<String> {
    let link = move |handlers: &dyn Handlers, element: &Element| {
        let text = handlers.walk_children(element.node, element.context).content;
        let target = element
            .node
            .attr("href")
            .and_then(|href| Url::options().base_url(url.as_ref()).parse(&href).ok());
        let target = target
            .filter(|target| !["javascript", "data"].contains(&target.scheme()) && !text.trim().is_empty());
        Some(target.map_or(text.clone(), |target| format!("[{}](<{target}>)", text.trim())).into())
    };
    let image =
        |_: &dyn Handlers, element: &Element| element.node.attr("alt").map(|alt| alt.to_string().into());
    let tree = HtmlToMarkdown::new().html_to_tree(html)?;
    let mut styles = Styles::new(&tree.root(), linked_sheets);
    let styled_html = apply_styles(&tree.root(), &mut styles);
    let mut text = HtmlToMarkdown::builder()
        .skip_tags(vec!["svg"])
        .add_handler(vec!["a"], link)
        .add_handler(vec!["img"], image)
        .add_handler(vec!["sup", "sub"], convert_sup_or_sub)
        .add_handler(vec!["input", "option"], convert_form_field)
        .add_handler(vec!["table"], convert_table)
        .add_handler(MARKED_TAGS.split(' ').collect(), convert_styled)
        .build()
        .convert(styled_html.as_str())?;
    if styles.is_partial() {
        text +=
            "\n\n[The page's styles were too many to apply, so hidden or struck-out text may not be marked.]";
    }
    Ok(text)
}

/// Without its mark, 10<sup>3</sup> would read as 103.
fn convert_sup_or_sub(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let text = handlers.walk_children(element.node, element.context).content;
    Some(surround(&format!("<{}>", element.tag), &text, &format!("</{}>", element.tag)).into())
}

/// Converts an element that styles may hide or strike out. It also separates ARIA cells.
fn convert_styled(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is_cell =
        element.node.attr("role").is_some_and(|role| role.ends_with("cell") || role.ends_with("header"));
    let mut result =
        handlers.fallback(element).unwrap_or_else(|| handlers.walk_children(element.node, element.context));
    result.content = with_marks(element.node, result.content);
    if is_cell {
        result.content = format!("{} | ", result.content.trim());
    }
    Some(result)
}

/// Without its mark, an old price would read as the price. Hidden text is marked and not dropped, because a click
/// often shows it, as in tabs and menus.
fn with_marks(node: &Node, mut text: String) -> String {
    let is_struck =
        matches!(node.tag_name(), Some("s" | "del" | "strike")) || node.attr(STRUCK_ATTRIBUTE).is_some();
    let is_marked =
        text.trim().starts_with("~~") && text.trim().ends_with("~~") && text.matches("~~").count() == 2;
    if is_struck && !is_marked {
        text = surround("~~", &text, "~~");
    }
    if node.attr(HIDDEN_ATTRIBUTE).is_some() {
        text = surround("<hidden>", &text, "</hidden>");
    }
    text
}

/// Converts a form field to its current value.
fn convert_form_field(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let has = |name| element.node.attr(name).is_some();
    let kind = element.node.attr("type").map(|kind| kind.to_lowercase()).unwrap_or_default();
    let text = match (element.tag, kind.as_str()) {
        ("option", _) => {
            let label = handlers.walk_children(element.node, element.context).content;
            format!("{}{} ", if has("selected") { "[x] " } else { "" }, label.trim())
        }
        (_, "checkbox" | "radio") => if has("checked") { "[x] " } else { "[ ] " }.into(),
        (_, "hidden" | "password") => String::new(),
        _ => element.node.attr("value").map(|value| value.to_string()).unwrap_or_default(),
    };
    Some(text.into())
}

/// Puts marks around the text, and leaves its leading and trailing spaces outside them.
fn surround(open: &str, text: &str, close: &str) -> String {
    match text.trim() {
        "" => text.into(),
        inner => text.replacen(inner, &format!("{open}{inner}{close}"), 1),
    }
}

struct TableCell {
    text: String,
    is_header: bool,
    row_span: usize,
    column_span: usize,
}

/// Converts a table. A cell that spans rows or columns is repeated in each, so that every value is under its heading.
fn convert_table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let mut caption = String::new();
    let mut rows = Vec::new();
    let cells_of = |row: &Node| -> Vec<TableCell> {
        row.children().iter().filter_map(|node| read_cell(handlers, &node)).collect()
    };
    for part in element.node.children().iter() {
        match part.tag_name() {
            Some("caption") => caption = handlers.walk_children(&part, Context::BLOCK).content,
            Some("thead" | "tbody" | "tfoot") => {
                let mut group: Vec<_> = part
                    .children()
                    .iter()
                    .map(|node| cells_of(&node))
                    .filter(|cells| !cells.is_empty())
                    .collect();
                // A span ends with its group of rows.
                let count = group.len();
                for (position, cells) in group.iter_mut().enumerate() {
                    for cell in cells {
                        cell.row_span = cell.row_span.min(count - position);
                        cell.is_header |= part.tag_name() == Some("thead");
                    }
                }
                rows.extend(group);
            }
            _ => {}
        }
    }
    // A table of one column only lays the page out. So does an uneven one that holds other tables.
    let is_even = rows.len() > 1 && rows.iter().all(|row| row.len() == rows[0].len());
    let is_layout = rows.iter().flatten().all(|cell| !cell.is_header)
        && (rows.iter().all(|row| row.len() < 2)
            || !is_even && rows.iter().flatten().any(|cell| cell.text.contains("\n| ---")));
    let body = if is_layout {
        rows.iter().flatten().map(|cell| cell.text.as_str()).collect::<Vec<_>>().join("\n\n")
    } else {
        let has_header =
            rows.first().is_some_and(|row| row.iter().all(|cell| cell.is_header || cell.text.is_empty()));
        render_grid(expand_spans(&rows), has_header)
    };
    Some(format!("\n\n{}\n\n", [caption.trim(), &body].join("\n\n").trim()).into())
}

fn read_cell(handlers: &dyn Handlers, node: &Node) -> Option<TableCell> {
    let tag = node.tag_name().filter(|tag| ["td", "th"].contains(tag))?;
    let span = |name| node.attr(name).and_then(|count| count.trim().parse::<usize>().ok()).unwrap_or(1);
    let mut text = handlers.walk_children(node, Context::BLOCK).content.trim().to_owned();
    if text.is_empty() {
        text = icon_name(node).map(|name| format!("[icon {name}]")).unwrap_or_default();
    }
    text = with_marks(node, text);
    if let Some(row) = node.parent() {
        text = with_marks(&row, text);
    }
    Some(TableCell {
        text,
        is_header: tag == "th",
        // A `rowspan` of 0 means all the remaining rows, so it becomes the largest number.
        row_span: span("rowspan").wrapping_sub(1).saturating_add(1),
        column_span: span("colspan").clamp(1, MAX_COLUMNS),
    })
}

/// A table of features often has only a tick or a cross in a cell, which would otherwise read as empty.
fn icon_name(cell: &Node) -> Option<String> {
    let inside: Vec<_> = elements(cell).skip(1).collect();
    let attribute = |name| inside.iter().find_map(|node| Some(node.attr(name)?.to_string()));
    let title = inside.iter().find(|node| node.tag_name() == Some("title"));
    let title = title.and_then(|title| Some(title.first_child()?.text()?.to_string()));
    let name = attribute("aria-label").or_else(|| attribute("title")).or(title);
    name.or_else(|| ["href", "src", "class"].into_iter().find_map(attribute))
        .map(|name| convoke_core::data::text::clip(name.trim(), 60).into_owned())
}

/// Gives each position in the table its text. A cell whose span would pass [`MAX_SPANNED_BYTES`] fills only one.
fn expand_spans(rows: &[Vec<TableCell>]) -> Vec<Vec<Option<String>>> {
    let mut grid = vec![Vec::new(); rows.len()];
    let mut bytes_left = MAX_SPANNED_BYTES;
    for (top, row) in rows.iter().enumerate() {
        let mut left = 0;
        for cell in row {
            let lines: Vec<_> = cell.text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            let text = lines.join("<br>").replace("\\|", "|").replace('|', "\\|");
            while grid[top].get(left).is_some_and(Option::is_some) {
                left += 1;
            }
            let spanned = (cell.row_span * cell.column_span - 1).saturating_mul(text.len() + left + 1);
            let (height, width) =
                if spanned <= bytes_left { (cell.row_span, cell.column_span) } else { (1, 1) };
            bytes_left = bytes_left.checked_sub(spanned).unwrap_or(bytes_left);
            for slots in &mut grid[top..top + height] {
                slots.resize(slots.len().max(left + width), None);
                slots[left..left + width].fill(Some(text.clone()));
            }
        }
    }
    grid
}

/// Writes a Markdown table. Markdown requires a header row, so a table without one gets an empty one.
fn render_grid(mut grid: Vec<Vec<Option<String>>>, has_header: bool) -> String {
    let width = grid.iter().map(Vec::len).max().unwrap_or(0);
    if !has_header {
        grid.insert(0, Vec::new());
    }
    grid[0].resize(width, None);
    grid.insert(1, vec![Some("---".into()); width]);
    let line = |row: Vec<Option<String>>| {
        format!("| {} |", row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join(" | "))
    };
    grid.into_iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(html: &str, expected: &str) {
        assert_eq!(to_markdown(html, "https://example.com".parse().ok(), &[]).unwrap().trim(), expected);
    }

    #[test]
    fn every_cell_stands_under_its_own_heading() {
        check(
            "<table><caption>Rent</caption><tr><th>City<th colspan=2>Van<tr><th rowspan=2>Oslo<td>a|b<td>80<br>net<tr><td><td>95</table>",
            "Rent\n\n| City | Van | Van |\n| --- | --- | --- |\n| Oslo | a\\|b | 80<br>net |\n| Oslo |  | 95 |",
        );
        check("<table><tr><th>Weight<td>2 kg</table>", "|  |  |\n| --- | --- |\n| Weight | 2 kg |");
    }

    #[test]
    fn a_table_that_only_lays_out_the_page_leaves_the_one_inside_it() {
        check(
            "<table><tr><td>Menu<td><table><tr><th>A<th>B<tr><td>1<td>2</table></table>",
            "Menu\n\n| A | B |\n| --- | --- |\n| 1 | 2 |",
        );
    }

    #[test]
    fn a_table_keeps_its_columns_when_a_cell_holds_another() {
        check(
            "<table><tr><th>N<th>A<th>B<tr><td>x<td><td><table><tr><th>k<tr><td>1</table></table>",
            "| N | A | B |\n| --- | --- | --- |\n| x |  | \\| k \\|<br>\\| --- \\|<br>\\| 1 \\| |",
        );
    }

    #[test]
    fn what_styles_and_fields_show_is_kept() {
        check("<p style='text-decoration:line-through'>Cancelled", "~~Cancelled~~");
        check("<span class='hover:line-through'>79</span>", "79");
        check("¥<span>19</span><span class=cents>99</span>", "¥19 99");
        check("<span style='display: none'>1</span><span>99</span>", "<hidden>1</hidden>99");
        check("<input type=checkbox checked>Paid <input value=12>", "[x] Paid 12");
    }

    #[test]
    fn marks_that_change_a_number_are_kept() {
        check(
            "<p>10<sup>3</sup> H<sub>2</sub>O <del>99</del> <span style='text-decoration: line-through'>89 </span>79",
            "10<sup>3</sup> H<sub>2</sub>O ~~99~~ ~~89~~ 79",
        );
    }

    #[test]
    fn a_style_sheet_marks_what_it_strikes_out_or_hides() {
        let page =
            "<div class=price><span class='old a'>99</span> <span>79</span></div><div id=note>Sold out</div>";
        for (sheet, expected) in [
            (".price .old{color:var(--x);text-decoration:line-through}", "~~99~~ 79\n\nSold out"),
            (
                "/* a{} */ @layer u { .old, a:is(b) { text-decoration-line: line-through } }",
                "~~99~~ 79\n\nSold out",
            ),
            ("span{text-decoration:line-through} .a{text-decoration:none}", "99 ~~79~~\n\nSold out"),
            ("#note{display:none}", "99 79\n\n<hidden>Sold out</hidden>"),
            ("#note{display:none} @media (min-width:9px){#note{display:block}}", "99 79\n\nSold out"),
            (
                "@media print{#note{display:none}} .old:hover{text-decoration:line-through}",
                "99 79\n\nSold out",
            ),
        ] {
            check(&format!("<style>{sheet}</style>{page}"), expected);
        }
        check("<style>del{text-decoration:line-through}</style><del>9</del>", "~~9~~");
    }

    #[test]
    fn comments_escapes_and_nesting_are_read_as_a_browser_reads_them() {
        let page = "<p class=price><span class='old md:block'>99</span> <span>79</span>";
        for (sheet, expected) in [
            ("/* .a{} .price{text-decoration:line-through} */", "99 79"),
            (".old{color:red;/* a;text-decoration:line-through; */}", "99 79"),
            (".old/* } */{/* was */text-decoration:/* ; */line-through}", "~~99~~ 79"),
            (".a{content:'} .old{display:none}'}", "99 79"),
            (r".old{display:none} @media (min-width:768px){.md\:block{display:block}}", "99 79"),
            (r".old{display:none} .md\:block{@media (width>=48rem){display:block}}", "99 79"),
            (".old{display:none} @media print{.old{display:block}}", "<hidden>99</hidden> 79"),
            (".price{.old{text-decoration:line-through}}", "~~99~~ 79"),
            (".other{.old{text-decoration:line-through}}", "99 79"),
            (".price{color:red;span:first-child{display:none}}", "<hidden>99</hidden> 79"),
            (
                "span{&.old{text-decoration:line-through} b{color:red} display:none}",
                "<hidden>~~99~~</hidden> <hidden>79</hidden>",
            ),
            ("p:has(.old) span:not(.old){display:none}", "99 <hidden>79</hidden>"),
            ("span{display:inline} @layer base{.old{display:none}}", "99 79"),
        ] {
            check(&format!("<style>{sheet}</style>{page}"), expected);
        }
        check("<span style='/* display:none; */color:red'>9</span>", "9");
        check("<span style='*zoom:1;;display:none!important;display:block'>9</span>", "<hidden>9</hidden>");
        check("<span hidden>a</span><span hidden>b</span>", "<hidden>ab</hidden>");
    }

    #[test]
    fn nested_rules_cannot_multiply_without_limit() {
        check(&format!("<style>*{{{}display:none</style><p>a", "&&,&&{".repeat(60)), "a");
    }

    #[test]
    fn numbers_in_adjacent_elements_stay_apart() {
        for (html, expected) in [
            ("<div style='display:flex'><span>Qty 2</span><span>15.00</span></div>", "Qty 2 15.00"),
            ("<span class=block>SKU 100</span><span class=block>25 left</span>", "SKU 100 25 left"),
            ("<label><span>4.5</span></label><i></i><x-count>120</x-count>7", "4.5 120 7"),
            ("<b>2</b><b>15</b>", "**2** **15**"),
            ("2<sup></sup><input type=hidden value=x>3<input value=4><img alt=5>6", "2 3 4 5 6"),
            ("a<sup>1</sup><sup>2</sup>", "a<sup>1</sup> <sup>2</sup>"),
            ("<div>1</div><div><span>2</span></div><ul><li>3<li>4</ul>", "1\n\n2\n\n*   3\n*   4"),
            ("$19<span style='vertical-align:super'>99</span>", r"\$19<sup>99</sup>"),
            (
                "<style>.s,sub{vertical-align:sub}</style>1<span class=s>2</span>3<sub>4</sub>",
                "1<sub>2</sub>3<sub>4</sub>",
            ),
        ] {
            check(html, expected);
        }
    }

    #[test]
    fn the_parts_of_one_number_stay_together() {
        check("<span>$</span><span class=whole>19</span><span>.99</span>", r"\$19.99");
        check("1<wbr>000 <mark>20</mark>24 1<!-- -->5", "1000 2024 15");
    }

    #[test]
    fn text_that_a_style_adds_is_kept() {
        for (sheet, expected) in [
            (".n::before{content:'-'}", "-120.00"),
            (r".n:before{content:'\2212' attr(data-unit)} .n:after{content:' ✓' / 'paid'}", "−¥120.00 ✓"),
            (".n{&::before{--tw-content:'-';content:var(--tw-content)}}", "-120.00"),
            (".n::after{content:'5'}", "120.00 5"),
            (".n::before{content:'-'} span.n::before{content:none}", "120.00"),
            (".n::before{content:'-';display:none} .n::after{content:'.';visibility:hidden}", "120.00"),
            (r".n::before{content:'\f26e'} .n::after{content:counter(a) '.'}", "120.00"),
            (".n:hover::before{content:'-'} @media (max-width:9px){.n::after{content:'x'}}", "120.00"),
        ] {
            check(&format!("<style>{sheet}</style><span class=n data-unit=¥>120.00</span>"), expected);
        }
        check(
            "<style>.y:before,tr:after{content:'✓'}</style><table><tr><th>A<th>B<tr><td>SSO<td class=y></table>",
            "| A | B |\n| --- | --- |\n| SSO | ✓ |",
        );
    }

    #[test]
    fn applying_styles_leaves_other_text_as_it_is() {
        check("<pre><code>\na &lt;b&gt; &amp;lt;</code></pre><script>1</script>", "```\n\na <b> &lt;\n```");
    }

    #[test]
    fn a_cell_with_only_an_icon_is_not_empty() {
        check(
            "<table><tr><th>A<th>B<th>C<tr><td><svg><title>Yes</title></svg><td><i class='fa fa-xmark'></i><td></table>",
            "| A | B | C |\n| --- | --- | --- |\n| [icon Yes] | [icon fa fa-xmark] |  |",
        );
    }
}
