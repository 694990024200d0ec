//! Connects the `selectors` crate to htmd's tree: which pseudo-classes and pseudo-elements are understood, and how an
//! element is matched.

use cssparser::ToCss;
use htmd::node::Node;
use precomputed_hash::PrecomputedHash;
use selectors::attr::{AttrSelectorOperation, CaseSensitivity, NamespaceConstraint};
use selectors::bloom::BloomFilter;
use selectors::context::{
    MatchingContext, MatchingForInvalidation, MatchingMode, NeedsSelectorFlags, QuirksMode, SelectorCaches,
};
use selectors::matching::{ElementSelectorFlags, matches_selector};
use selectors::parser::{SelectorParseError, SelectorParseErrorKind};
use selectors::{OpaqueElement, SelectorImpl};
use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

/// Limits the work on one page. At worst, matching takes the number of rules times the number of elements, and more
/// for nested selectors.
const MAX_MATCHING_STEPS: usize = 20_000_000;

pub(super) type Selector = selectors::parser::Selector<Syntax>;

#[derive(Clone, Debug)]
pub(super) struct Syntax;

impl SelectorImpl for Syntax {
    type ExtraMatchingData<'a> = ();
    type AttrValue = Name;
    type Identifier = Name;
    type LocalName = Name;
    type NamespaceUrl = Name;
    type NamespacePrefix = Name;
    type BorrowedNamespaceUrl = Name;
    type BorrowedLocalName = Name;
    type NonTSPseudoClass = PseudoClass;
    type PseudoElement = PseudoElement;
}

impl selectors::Parser<'_> for Syntax {
    type Impl = Syntax;
    type Error = SelectorParseErrorKind;

    fn parse_is_and_where(&self) -> bool {
        true
    }

    fn parse_has(&self) -> bool {
        true
    }

    fn parse_parent_selector(&self) -> bool {
        true
    }

    fn parse_non_ts_pseudo_class(&self, name: &str) -> Result<PseudoClass, SelectorParseError> {
        match name.to_ascii_lowercase().as_str() {
            "checked" => Ok(PseudoClass::Attribute("checked")),
            "disabled" => Ok(PseudoClass::Attribute("disabled")),
            "link" | "any-link" => Ok(PseudoClass::Attribute("href")),
            "active" | "focus" | "focus-visible" | "focus-within" | "hover" | "target" | "visited" => {
                Ok(PseudoClass::Interaction)
            }
            _ => Err(SelectorParseError::unexpected_token()),
        }
    }

    fn parse_pseudo_element(&self, name: &str) -> Result<PseudoElement, SelectorParseError> {
        match name.to_ascii_lowercase().as_str() {
            "before" => Ok(PseudoElement::Before),
            "after" => Ok(PseudoElement::After),
            _ => Err(SelectorParseError::unexpected_token()),
        }
    }
}

/// Any name or value in a selector, with its escapes resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Name(pub(super) String);

impl From<&str> for Name {
    fn from(text: &str) -> Name {
        Name(text.into())
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl ToCss for Name {
    fn to_css<W: fmt::Write>(&self, output: &mut W) -> fmt::Result {
        cssparser::serialize_identifier(&self.0, output)
    }
}

// The hash is only for Bloom filters, and matching is given none.
impl PrecomputedHash for Name {
    fn precomputed_hash(&self) -> u32 {
        0
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum PseudoClass {
    /// Matches an element that has this attribute.
    Attribute(&'static str),
    /// Such as `:hover`. It matches nothing on a page that has just loaded.
    Interaction,
}

impl selectors::parser::NonTSPseudoClass for PseudoClass {
    fn is_active_or_hover(&self) -> bool {
        false
    }

    fn is_user_action_state(&self) -> bool {
        false
    }
}

impl ToCss for PseudoClass {
    fn to_css<W: fmt::Write>(&self, output: &mut W) -> fmt::Result {
        match self {
            PseudoClass::Attribute(name) => write!(output, "[{name}]"),
            PseudoClass::Interaction => output.write_str(":hover"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PseudoElement {
    Before,
    After,
}

impl selectors::parser::PseudoElement for PseudoElement {}

impl ToCss for PseudoElement {
    fn to_css<W: fmt::Write>(&self, output: &mut W) -> fmt::Result {
        output.write_str(match self {
            PseudoElement::Before => "::before",
            PseudoElement::After => "::after",
        })
    }
}

/// Matches selectors against the elements of one page.
#[derive(Debug)]
pub(super) struct Matcher<'a> {
    /// `selectors` identifies an element by its address, so each one is kept here.
    elements: HashSet<Node<'a>>,
    steps_left: Cell<usize>,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(elements: impl Iterator<Item = Node<'a>>) -> Matcher<'a> {
        Matcher { elements: elements.collect(), steps_left: Cell::new(MAX_MATCHING_STEPS) }
    }

    /// A selector that ends in a pseudo-element matches the element which that belongs to.
    pub(super) fn matches(&self, selector: &Selector, node: &Node<'a>, caches: &mut SelectorCaches) -> bool {
        let Some(node) = self.elements.get(node) else { return false };
        let mode = if selector.has_pseudo_element() {
            MatchingMode::ForStatelessPseudoElement
        } else {
            MatchingMode::Normal
        };
        let mut context = MatchingContext::new(
            mode,
            None,
            caches,
            QuirksMode::NoQuirks,
            NeedsSelectorFlags::No,
            MatchingForInvalidation::No,
        );
        // A match that was cut short cannot be trusted.
        matches_selector(selector, 0, None, Element { node, matcher: self }, &mut context)
            && !self.is_exhausted()
    }

    /// Counts steps against [`MAX_MATCHING_STEPS`], and returns false if they have run out.
    pub(super) fn take_steps(&self, count: usize) -> bool {
        self.steps_left.set(self.steps_left.get().saturating_sub(count));
        !self.is_exhausted()
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.steps_left.get() == 0
    }
}

#[derive(Clone, Copy, Debug)]
struct Element<'m, 'a> {
    node: &'m Node<'a>,
    matcher: &'m Matcher<'a>,
}

impl<'a> Element<'_, 'a> {
    /// The first element from `start` on, in the direction that `next` goes.
    fn nearest(&self, start: Option<Node<'a>>, next: fn(&Node<'a>) -> Option<Node<'a>>) -> Option<Self> {
        let mut nodes = std::iter::successors(start, next).take_while(|_| self.matcher.take_steps(1));
        let node = nodes.find(|node| node.tag_name().is_some())?;
        Some(Element { node: self.matcher.elements.get(&node)?, matcher: self.matcher })
    }

    fn attribute_satisfies(&self, name: &str, test: impl FnOnce(&str) -> bool) -> bool {
        self.node.attr(name).is_some_and(|value| self.matcher.take_steps(value.len() / 64) && test(&value))
    }
}

impl selectors::Element for Element<'_, '_> {
    type Impl = Syntax;

    fn opaque(&self) -> OpaqueElement {
        OpaqueElement::new(self.node)
    }

    fn parent_element(&self) -> Option<Self> {
        self.nearest(self.node.parent(), Node::parent)
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.nearest(self.node.prev_sibling(), Node::prev_sibling)
    }

    fn next_sibling_element(&self) -> Option<Self> {
        self.nearest(self.node.next_sibling(), Node::next_sibling)
    }

    fn first_element_child(&self) -> Option<Self> {
        self.nearest(self.node.first_child(), Node::next_sibling)
    }

    fn has_local_name(&self, name: &Name) -> bool {
        self.node.tag_name() == Some(&name.0)
    }

    fn is_same_type(&self, other: &Self) -> bool {
        self.node.tag_name() == other.node.tag_name()
    }

    fn has_id(&self, id: &Name, _: CaseSensitivity) -> bool {
        self.attribute_satisfies("id", |own| own == id.0)
    }

    fn has_class(&self, name: &Name, _: CaseSensitivity) -> bool {
        self.attribute_satisfies("class", |names| names.split_ascii_whitespace().any(|own| own == name.0))
    }

    fn attr_matches(
        &self,
        _: &NamespaceConstraint<&Name>,
        name: &Name,
        test: &AttrSelectorOperation<&Name>,
    ) -> bool {
        self.attribute_satisfies(&name.0, |value| test.eval_str(value))
    }

    fn match_non_ts_pseudo_class(&self, class: &PseudoClass, _: &mut MatchingContext<Syntax>) -> bool {
        matches!(class, PseudoClass::Attribute(name) if self.node.attr(name).is_some())
    }

    fn is_empty(&self) -> bool {
        self.node.children().iter().all(|child| self.matcher.take_steps(1) && child.comment().is_some())
    }

    fn is_root(&self) -> bool {
        self.node.tag_name() == Some("html")
    }

    fn is_html_element_in_html_document(&self) -> bool {
        true
    }

    fn has_namespace(&self, _: &Name) -> bool {
        true
    }

    // The rest is for shadow trees and for a browser's own bookkeeping.

    fn parent_node_is_shadow_root(&self) -> bool {
        false
    }

    fn containing_shadow_host(&self) -> Option<Self> {
        None
    }

    fn is_pseudo_element(&self) -> bool {
        false
    }

    fn match_pseudo_element(&self, _: &PseudoElement, _: &mut MatchingContext<Syntax>) -> bool {
        false
    }

    fn apply_selector_flags(&self, _: ElementSelectorFlags) {}

    fn is_link(&self) -> bool {
        false
    }

    fn is_html_slot_element(&self) -> bool {
        false
    }

    fn has_custom_state(&self, _: &Name) -> bool {
        false
    }

    fn imported_part(&self, _: &Name) -> Option<Name> {
        None
    }

    fn is_part(&self, _: &Name) -> bool {
        false
    }

    fn add_element_unique_hashes(&self, _: &mut BloomFilter) -> bool {
        false
    }
}
