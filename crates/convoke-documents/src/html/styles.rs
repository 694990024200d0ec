//! Works out what a page's style sheets do to the meaning of each element: hide it, strike it out, raise or lower it,
//! or add text to it.

mod declaration;
mod selector;
mod sheet;

use declaration::{ContentPart, Declaration, Property};
use htmd::node::Node;
use selector::{Matcher, PseudoElement, Selector};
use selectors::context::SelectorCaches;
use selectors::parser::{Combinator, Component};
use sheet::{Rule, parse_sheet, parse_style_attribute};
use std::collections::HashMap;

/// Adding a byte of text counts as this many matching steps, so that a small page cannot grow huge.
const STEPS_PER_ADDED_BYTE: usize = 4;

/// The style of one element.
pub(super) struct Style {
    pub(super) is_hidden: bool,
    pub(super) is_struck: bool,
    /// `sup` or `sub`, if the element is aligned like one.
    pub(super) script_tag: Option<&'static str>,
    /// The text of `::before`.
    pub(super) before: String,
    /// The text of `::after`.
    pub(super) after: String,
}

/// The rules of all of a page's sheets.
pub(super) struct Styles<'a> {
    rules: Vec<Rule>,
    /// The positions of a rule and of one of its selectors, under something that a matching element must have.
    index: HashMap<Key, Vec<(usize, usize)>>,
    matcher: Matcher<'a>,
    caches: SelectorCaches,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Id(String),
    Class(String),
    Tag(String),
    Any,
}

/// A declaration that applies to an element or to one of its pseudo-elements.
struct Match<'d> {
    declaration: &'d Declaration,
    target: Option<PseudoElement>,
    priority: Priority,
}

/// The order of the cascade. The greater one wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    is_important: bool,
    is_inline: bool,
    /// A rule outside any `@layer` beats one inside, and the reverse if they are `!important`.
    wins_by_layer: bool,
    specificity: u32,
    position: usize,
}

impl<'a> Styles<'a> {
    /// `linked` has the text of the sheets that the page links to. The page's own `<style>` elements follow them.
    pub(super) fn new(root: &Node<'a>, linked: &[String]) -> Styles<'a> {
        let own_sheets: Vec<String> = elements(root)
            .filter(|node| node.tag_name() == Some("style") && is_for_screen(node))
            .filter_map(|node| Some(node.first_child()?.text()?.to_string()))
            .collect();
        let rules: Vec<Rule> = linked.iter().chain(&own_sheets).flat_map(|css| parse_sheet(css)).collect();
        let matcher = Matcher::new(elements(root));
        let mut index = HashMap::<Key, Vec<_>>::new();
        for (position, rule) in rules.iter().enumerate() {
            if !matcher.take_steps(rule.selectors.bytes / 8) {
                break;
            }
            for (place, selector) in rule.selectors.list.slice().iter().enumerate() {
                index.entry(selector_key(selector)).or_default().push((position, place));
            }
        }
        Styles { rules, index, matcher, caches: SelectorCaches::default() }
    }

    /// Whether matching reached its limit, so that some rules were not applied.
    pub(super) fn is_partial(&self) -> bool {
        self.matcher.is_exhausted()
    }

    pub(super) fn of(&mut self, node: &Node<'a>) -> Style {
        let inline = node.attr("style").map(|css| parse_style_attribute(&css)).unwrap_or_default();
        let mut matches = Vec::new();
        for declaration in &inline {
            let priority =
                Priority { is_important: declaration.is_important, is_inline: true, ..Priority::default() };
            matches.push(Match { declaration, target: None, priority });
        }
        let keys = element_keys(node);
        for &(position, place) in keys.iter().filter_map(|key| self.index.get(key)).flatten() {
            let Rule { selectors, declarations, is_layered } = &self.rules[position];
            let selector = &selectors.list.slice()[place];
            if !self.matcher.take_steps(declarations.len() + selectors.longest_bytes / 32) {
                break;
            }
            if !self.matcher.matches(selector, node, &mut self.caches) {
                continue;
            }
            for declaration in declarations {
                let priority = Priority {
                    is_important: declaration.is_important,
                    is_inline: false,
                    wins_by_layer: *is_layered == declaration.is_important,
                    specificity: selector.specificity(),
                    position,
                };
                matches.push(Match { declaration, target: selector.pseudo_element().copied(), priority });
            }
        }
        matches.sort_by_key(|found| found.priority);

        let own = Values::cascade(&matches, None);
        Style {
            is_hidden: own.is_display_none || node.attr("hidden").is_some(),
            is_struck: own.is_line_through || has_strike_class(node),
            script_tag: own.script_tag,
            before: self.added_text(node, &Values::cascade(&matches, Some(PseudoElement::Before))),
            after: self.added_text(node, &Values::cascade(&matches, Some(PseudoElement::After))),
        }
    }

    /// The text that a pseudo-element shows. Tooltips and float-clearing tricks have text that does not show.
    fn added_text(&self, node: &Node, values: &Values) -> String {
        if values.is_display_none || values.is_visibility_hidden || values.is_transparent {
            return String::new();
        }
        let parts = match values.content {
            [ContentPart::TailwindVariable] => values.tailwind_content,
            parts => parts,
        };
        let mut text = String::new();
        for part in parts {
            let start = text.len();
            match part {
                ContentPart::Text(literal) => text += literal,
                ContentPart::Attribute(name) => text += node.attr(name).as_deref().unwrap_or_default(),
                ContentPart::TailwindVariable => {}
            }
            if !self.matcher.take_steps(1 + (text.len() - start) * STEPS_PER_ADDED_BYTE) {
                return String::new();
            }
        }
        // Icon fonts use the private use areas, whose characters mean nothing without the font.
        text.retain(|c| !matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{f0000}'.. | '\u{200b}'));
        if text.trim().is_empty() { String::new() } else { text }
    }
}

/// The winning value of each property.
#[derive(Default)]
struct Values<'d> {
    is_display_none: bool,
    is_line_through: bool,
    is_visibility_hidden: bool,
    is_transparent: bool,
    script_tag: Option<&'static str>,
    content: &'d [ContentPart],
    tailwind_content: &'d [ContentPart],
}

impl<'d> Values<'d> {
    /// `matches` go from the weakest to the strongest.
    fn cascade(matches: &[Match<'d>], target: Option<PseudoElement>) -> Values<'d> {
        let mut values = Values::default();
        for found in matches.iter().filter(|found| found.target == target) {
            match &found.declaration.property {
                Property::DisplayNone(is_on) => values.is_display_none = *is_on,
                Property::LineThrough(is_on) => values.is_line_through = *is_on,
                Property::VisibilityHidden(is_on) => values.is_visibility_hidden = *is_on,
                Property::Transparent(is_on) => values.is_transparent = *is_on,
                Property::ScriptTag(tag) => values.script_tag = *tag,
                Property::Content(parts) => values.content = parts,
                Property::TailwindContent(parts) => values.tailwind_content = parts,
            }
        }
        values
    }
}

/// An id, a class or a tag that every element which the selector matches has.
fn selector_key(selector: &Selector) -> Key {
    let mut key = Key::Any;
    for component in selector.iter_raw_match_order() {
        match component {
            Component::ID(id) => return Key::Id(id.0.clone()),
            Component::Class(class) => return Key::Class(class.0.clone()),
            Component::LocalName(tag) => key = Key::Tag(tag.lower_name.0.clone()),
            Component::Combinator(Combinator::PseudoElement) => {}
            Component::Combinator(_) => break,
            _ => {}
        }
    }
    key
}

fn element_keys(node: &Node) -> Vec<Key> {
    let mut keys = vec![Key::Any];
    keys.extend(node.tag_name().map(|tag| Key::Tag(tag.into())));
    keys.extend(node.attr("id").map(|id| Key::Id(id.to_string())));
    if let Some(classes) = node.attr("class") {
        keys.extend(classes.split_ascii_whitespace().map(|class| Key::Class(class.into())));
    }
    keys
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
