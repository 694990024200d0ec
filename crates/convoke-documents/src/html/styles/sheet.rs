//! Parses a style sheet into a flat list of rules. As in a browser, whatever is invalid or unknown is skipped.

use super::declaration::{self, Declaration};
use super::selector::{Selector, Syntax};
use cssparser::{
    AtRuleParser, CowRcStr, DeclarationParser, ParseError, Parser, ParserState, QualifiedRuleParser,
    RuleBodyItemParser, RuleBodyParser, StyleSheetParser, Token,
};
use selectors::SelectorList;
use selectors::parser::{ParseRelative, SelectorParseError};
use std::rc::Rc;

/// Each `&` repeats the outer selectors, so a few nested rules could make one that takes for ever to match.
const MAX_SELECTOR_BYTES: usize = 100_000;

/// Some declarations, and the selectors that they apply to.
pub(super) struct Rule {
    pub(super) selectors: Rc<Selectors>,
    pub(super) declarations: Vec<Declaration>,
    pub(super) is_layered: bool,
}

pub(super) struct Selectors {
    pub(super) list: SelectorList<Syntax>,
    /// Their length if they were written without nesting.
    pub(super) bytes: usize,
    /// The same for the longest of them.
    pub(super) longest_bytes: usize,
}

pub(super) fn parse_sheet(css: &str) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut parser = RuleParser { scope: Scope::default(), rules: &mut rules };
    StyleSheetParser::new(&mut Parser::new(css.trim_start_matches('\u{feff}')), &mut parser).for_each(drop);
    rules
}

pub(super) fn parse_style_attribute(css: &str) -> Vec<Declaration> {
    let mut input = Parser::new(css);
    let mut declarations = Vec::new();
    while !input.is_exhausted() {
        let parsed = input.parse_until_after(cssparser::Delimiter::Semicolon, |input| {
            let name = input.expect_ident_cloned()?;
            input.expect_colon()?;
            declaration::parse(&name, input).ok_or_else(ParseError::<()>::unexpected_token)
        });
        declarations.extend(parsed);
    }
    declarations
}

/// What the enclosing blocks say about a declaration.
#[derive(Clone, Default)]
struct Scope {
    selectors: Option<Rc<Selectors>>,
    /// It is inside `@media` or the like, so it holds only on some screens.
    is_conditional: bool,
    is_layered: bool,
}

struct RuleParser<'r> {
    scope: Scope,
    rules: &'r mut Vec<Rule>,
}

impl RuleParser<'_> {
    fn parse_body(&mut self, scope: Scope, input: &mut Parser) {
        RuleBodyParser::new(input, &mut RuleParser { scope, rules: self.rules }).for_each(drop);
    }

    fn add(&mut self, declaration: Declaration) {
        let Scope { selectors: Some(selectors), is_layered, .. } = self.scope.clone() else { return };
        match self.rules.last_mut() {
            Some(last) if Rc::ptr_eq(&last.selectors, &selectors) && last.is_layered == is_layered => {
                last.declarations.push(declaration);
            }
            _ => self.rules.push(Rule { selectors, declarations: vec![declaration], is_layered }),
        }
    }

    /// Parses one selector of a list, and returns it with its length as in [`Selectors::bytes`].
    fn parse_selector(&self, input: &mut Parser) -> Result<(Selector, usize), SelectorParseError> {
        let start = input.position();
        let Some(outer) = &self.scope.selectors else {
            let list = SelectorList::parse(&Syntax, input, ParseRelative::No)?;
            return Ok((list.slice()[0].clone(), input.slice_from(start).len()));
        };
        let list = SelectorList::parse(&Syntax, input, ParseRelative::ForNesting)?;
        let text = input.slice_from(start);
        let bytes = text.len() + outer.bytes * text.matches('&').count().max(1);
        if bytes > MAX_SELECTOR_BYTES {
            return Err(ParseError::unexpected_token());
        }
        Ok((list.slice()[0].replace_parent_selector(&outer.list), bytes))
    }
}

impl<'i> QualifiedRuleParser<'i> for RuleParser<'_> {
    type Prelude = Scope;
    type QualifiedRule = ();
    type Error = ();

    fn parse_prelude(&mut self, input: &mut Parser<'i>) -> Result<Scope, ParseError<()>> {
        let parsed = input.parse_comma_separated_ignoring_errors(|input| self.parse_selector(input));
        if parsed.is_empty() {
            return Err(ParseError::unexpected_token());
        }
        let bytes = parsed.iter().map(|(_, bytes)| bytes).sum();
        let longest_bytes = parsed.iter().map(|(_, bytes)| *bytes).max().unwrap_or_default();
        let list = SelectorList::from_iter(parsed.into_iter().map(|(selector, _)| selector));
        Ok(Scope { selectors: Some(Rc::new(Selectors { list, bytes, longest_bytes })), ..self.scope.clone() })
    }

    fn parse_block(
        &mut self,
        scope: Scope,
        _: &ParserState,
        input: &mut Parser<'i>,
    ) -> Result<(), ParseError<()>> {
        self.parse_body(scope, input);
        Ok(())
    }
}

impl<'i> AtRuleParser<'i> for RuleParser<'_> {
    type Prelude = Scope;
    type AtRule = ();
    type Error = ();

    fn parse_prelude(&mut self, name: CowRcStr<'i>, input: &mut Parser<'i>) -> Result<Scope, ParseError<()>> {
        let start = input.position();
        while input.next().is_ok() {}
        let condition = input.slice_from(start).trim().to_ascii_lowercase();
        let mut scope = self.scope.clone();
        match (name.to_ascii_lowercase().as_str(), condition.as_str()) {
            ("layer", _) => scope.is_layered = true,
            ("media", "all" | "screen" | "only screen") => {}
            ("media", "print") => return Err(ParseError::unexpected_token()),
            ("media" | "supports" | "container" | "scope", _) => scope.is_conditional = true,
            _ => return Err(ParseError::unexpected_token()),
        }
        Ok(scope)
    }

    fn parse_block(
        &mut self,
        scope: Scope,
        _: &ParserState,
        input: &mut Parser<'i>,
    ) -> Result<(), ParseError<()>> {
        self.parse_body(scope, input);
        Ok(())
    }
}

impl<'i> DeclarationParser<'i> for RuleParser<'_> {
    type Declaration = ();
    type Error = ();

    fn parse_value(
        &mut self,
        name: CowRcStr<'i>,
        input: &mut Parser<'i>,
        _: &ParserState,
    ) -> Result<(), ParseError<()>> {
        // A nested rule such as `li:first-child {…}` starts like a declaration. After an error it is parsed as a rule.
        let start = input.state();
        while let Ok(token) = input.next() {
            if *token == Token::CurlyBracketBlock {
                return Err(ParseError::unexpected_token());
            }
        }
        input.reset(&start);
        let declaration = declaration::parse(&name, input).ok_or_else(ParseError::unexpected_token)?;
        // Text that is hidden, struck out or added to only on some screens counts as plain text.
        if !self.scope.is_conditional || declaration.property.is_plain() {
            self.add(declaration);
        }
        Ok(())
    }
}

impl RuleBodyItemParser<'_, (), ()> for RuleParser<'_> {
    fn parse_declarations(&self) -> bool {
        self.scope.selectors.is_some()
    }

    fn parse_qualified(&self) -> bool {
        true
    }
}
