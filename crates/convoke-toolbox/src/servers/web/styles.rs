//! Works out which of a page's elements are hidden or struck out by its style sheets.

use htmd::node::Node;
use simplecss::{AttributeOperator, DeclarationTokenizer, PseudoClass, Selector, StyleSheet};
use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

/// Limits the work on one page. Matching takes the number of rules times the number of elements, and more
/// for nested selectors.
const MAX_MATCHING_STEPS: usize = 50_000_000;

/// The elements that are hidden or struck out. The converter's handlers cannot borrow the tree, so this holds the
/// hashes of the elements' identities.
#[derive(Default)]
pub(super) struct Styles {
    hasher: RandomState,
    hidden: HashSet<u64>,
    struck: HashSet<u64>,
    /// Matching reached its limit before the end of the page.
    pub(super) is_partial: bool,
}

impl Styles {
    /// `linked` has the text of the sheets that the page links to. The page's own `<style>` elements follow them.
    pub(super) fn compute(root: &Node, linked: &[String]) -> Styles {
        let own_sheets: Vec<String> = elements(root)
            .filter(|node| node.tag_name() == Some("style") && is_for_screen(node))
            .filter_map(|node| Some(node.first_child()?.text()?.to_string()))
            .collect();
        let blocks: Vec<Block> =
            linked.iter().chain(&own_sheets).flat_map(|sheet| split_blocks(sheet)).collect();
        let hiding = Cascade::new(&blocks, Effect::Hidden);
        let striking = Cascade::new(&blocks, Effect::Struck);

        let mut styles = Styles::default();
        let steps_left = Cell::new(MAX_MATCHING_STEPS);
        for node in elements(root) {
            let identity = styles.hasher.hash_one(&node);
            let element = Element { node, steps_left: &steps_left };
            if element.node.attr("hidden").is_some() || hiding.applies_to(&element) {
                styles.hidden.insert(identity);
            }
            if has_strike_class(&element.node) || striking.applies_to(&element) {
                styles.struck.insert(identity);
            }
        }
        styles.is_partial = steps_left.get() == 0;
        styles
    }

    pub(super) fn is_hidden(&self, node: &Node) -> bool {
        self.hidden.contains(&self.hasher.hash_one(node))
    }

    pub(super) fn is_struck(&self, node: &Node) -> bool {
        self.struck.contains(&self.hasher.hash_one(node))
    }
}

/// The `href` of each style sheet that the page links to, which may be relative.
pub(super) fn linked_sheets(root: &Node) -> Vec<String> {
    let is_sheet = |node: &Node| node.attr("rel").is_some_and(|rel| rel.eq_ignore_ascii_case("stylesheet"));
    elements(root)
        .filter(|node| node.tag_name() == Some("link") && is_sheet(node) && is_for_screen(node))
        .filter_map(|node| Some(node.attr("href")?.to_string()))
        .collect()
}

/// Every element under `root`, in the order of the page.
pub(super) fn elements<'a>(root: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    let mut pending = vec![root.clone()];
    let nodes = std::iter::from_fn(move || {
        let node = pending.pop()?;
        pending.extend(std::iter::successors(node.last_child(), Node::prev_sibling));
        Some(node)
    });
    nodes.filter(|node| node.tag_name().is_some())
}

fn is_for_screen(node: &Node) -> bool {
    node.attr("media").is_none_or(|media| !media.trim().eq_ignore_ascii_case("print"))
}

/// Utility classes such as Tailwind's name their effect, and their sheet is often made by a script.
fn has_strike_class(node: &Node) -> bool {
    let is_strike = |name: &str| name.ends_with("line-through") && !name.contains(':');
    node.attr("class").is_some_and(|names| names.split_whitespace().any(is_strike))
}

/// The two things that a style can do which change what a page says.
#[derive(Clone, Copy)]
enum Effect {
    Hidden,
    Struck,
}

/// What a declaration does to an effect.
#[derive(Clone, Copy)]
struct Setting {
    is_on: bool,
    is_important: bool,
}

impl Effect {
    /// Reads the last of these declarations that concerns the effect.
    fn setting_in(self, declarations: &str) -> Option<Setting> {
        // The tokenizer stops at a value that it does not know, so each declaration is read alone.
        let mut declarations =
            declarations.rsplit(';').filter_map(|text| DeclarationTokenizer::from(text).next());
        declarations.find_map(|declaration| {
            let value = declaration.value.to_ascii_lowercase();
            let is_on = match (self, declaration.name.to_ascii_lowercase().as_str()) {
                (Effect::Hidden, "display") => value == "none",
                (Effect::Struck, "text-decoration" | "text-decoration-line") => {
                    value.contains("line-through")
                }
                _ => return None,
            };
            Some(Setting { is_on, is_important: declaration.important })
        })
    }
}

/// One `selectors { declarations }` of a sheet.
struct Block<'a> {
    /// The selectors, then an empty declaration for `simplecss` to attach to them.
    selectors: String,
    declarations: &'a str,
    /// It is inside `@media` or the like, so it holds only on some screens.
    is_conditional: bool,
}

/// Splits a sheet into blocks for `simplecss` to parse one at a time. Given a whole sheet, it would skip every
/// at-rule, and each of its errors would take time in proportion to the sheet.
fn split_blocks(sheet: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    // For each unclosed brace: the text before it, and whether it is inside a conditional at-rule.
    let mut open: Vec<(&str, bool)> = Vec::new();
    for part in sheet.split_inclusive(['{', '}']) {
        if let Some(before) = part.strip_suffix('{') {
            let prelude =
                before.rsplit("*/").next().and_then(|text| text.rsplit(';').next()).unwrap_or(before).trim();
            let is_conditional = open
                .last()
                .is_some_and(|(outer, is_conditional)| *is_conditional || !outer.starts_with("@layer"));
            open.push((prelude, is_conditional));
        } else if let Some((prelude, is_conditional)) = open.pop()
            && !prelude.starts_with('@')
        {
            let declarations = part.trim_end_matches('}');
            blocks.push(Block { selectors: format!("{prelude}{{a:b}}"), declarations, is_conditional });
        }
    }
    blocks
}

/// The rules for one effect, from the weakest to the strongest.
struct Cascade<'a> {
    effect: Effect,
    rules: Vec<Rule<'a>>,
    /// The positions of the rules that turn the effect on. They are few, so they are tried first.
    turning_on: Vec<usize>,
}

struct Rule<'a> {
    selector: Selector<'a>,
    is_on: bool,
    is_important: bool,
}

impl<'a> Cascade<'a> {
    fn new(blocks: &'a [Block], effect: Effect) -> Cascade<'a> {
        let mut rules = Vec::new();
        for block in blocks {
            let Some(Setting { is_on, is_important }) = effect.setting_in(block.declarations) else {
                continue;
            };
            // Text that is hidden or struck out only on some screens counts as plain text.
            if block.is_conditional && is_on {
                continue;
            }
            for parsed in StyleSheet::parse(&block.selectors).rules {
                rules.push(Rule { selector: parsed.selector, is_on, is_important });
            }
        }
        rules.sort_by_key(|rule| (rule.is_important, rule.selector.specificity()));
        let turning_on = (0..rules.len()).filter(|position| rules[*position].is_on).collect();
        Cascade { effect, rules, turning_on }
    }

    fn applies_to(&self, element: &Element) -> bool {
        if let Some(Setting { is_on, .. }) =
            element.node.attr("style").and_then(|style| self.effect.setting_in(&style))
        {
            return is_on;
        }
        let matches = |rule: &Rule| element.take_step() && rule.selector.matches(element);
        if element.steps_left.get() == 0 {
            return false;
        }
        let Some(strongest) = self.turning_on.iter().rfind(|position| matches(&self.rules[**position]))
        else {
            return false;
        };
        !self.rules[strongest + 1..].iter().any(matches)
    }
}

/// A node as `simplecss` sees it.
struct Element<'a> {
    node: Node<'a>,
    steps_left: &'a Cell<usize>,
}

impl<'a> Element<'a> {
    /// Counts one step against [`MAX_MATCHING_STEPS`], and returns false if none was left.
    fn take_step(&self) -> bool {
        self.steps_left.replace(self.steps_left.get().saturating_sub(1)) > 0
    }

    /// The nearest element in the direction that `next` goes.
    fn nearest(&self, next: fn(&Node<'a>) -> Option<Node<'a>>) -> Option<Element<'a>> {
        let mut nodes = std::iter::successors(next(&self.node), next).take_while(|_| self.take_step());
        let node = nodes.find(|node| node.tag_name().is_some())?;
        Some(Element { node, steps_left: self.steps_left })
    }
}

impl simplecss::Element for Element<'_> {
    fn parent_element(&self) -> Option<Self> {
        self.nearest(Node::parent)
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.nearest(Node::prev_sibling)
    }

    fn has_local_name(&self, name: &str) -> bool {
        self.node.tag_name().is_some_and(|tag| tag.eq_ignore_ascii_case(name))
    }

    fn attribute_matches(&self, name: &str, operator: AttributeOperator<'_>) -> bool {
        let Some(value) = self.node.attr(name) else { return false };
        match operator {
            AttributeOperator::Contains(word) => value.split_whitespace().any(|own| own == word),
            _ => operator.matches(&value),
        }
    }

    fn pseudo_class_matches(&self, class: PseudoClass<'_>) -> bool {
        class == PseudoClass::FirstChild && self.prev_sibling_element().is_none()
    }
}
