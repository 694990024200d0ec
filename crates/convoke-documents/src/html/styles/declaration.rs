//! Parses the few CSS declarations that change what a page says.

use cssparser::{Delimiter, ParseError, Parser, Token};

pub(super) struct Declaration {
    pub(super) property: Property,
    pub(super) is_important: bool,
}

pub(super) enum Property {
    DisplayNone(bool),
    LineThrough(bool),
    /// `sup` or `sub`, if `vertical-align` has the effect of that tag.
    ScriptTag(Option<&'static str>),
    VisibilityHidden(bool),
    Transparent(bool),
    Content(Vec<ContentPart>),
    /// Tailwind sets `content` through the variable `--tw-content`.
    TailwindContent(Vec<ContentPart>),
}

pub(super) enum ContentPart {
    Text(String),
    Attribute(String),
    TailwindVariable,
}

impl Property {
    /// Whether it leaves text as it would be with no styles.
    pub(super) fn is_plain(&self) -> bool {
        matches!(self, Property::DisplayNone(false) | Property::LineThrough(false))
    }
}

/// Parses a declaration's value. Returns `None` for any other property.
pub(super) fn parse(name: &str, input: &mut Parser) -> Option<Declaration> {
    let property = input.parse_until_before(Delimiter::Bang, |input| {
        parse_property(name, input).ok_or_else(ParseError::<()>::unexpected_token)
    });
    Some(Declaration { property: property.ok()?, is_important: cssparser::parse_important(input).is_ok() })
}

fn parse_property(name: &str, input: &mut Parser) -> Option<Property> {
    Some(match name.to_ascii_lowercase().as_str() {
        "display" => Property::DisplayNone(keywords(input) == ["none"]),
        "text-decoration" | "text-decoration-line" => {
            Property::LineThrough(keywords(input).iter().any(|word| word == "line-through"))
        }
        "vertical-align" => Property::ScriptTag(match keywords(input).first().map(String::as_str) {
            Some("super") => Some("sup"),
            Some("sub") => Some("sub"),
            _ => None,
        }),
        "visibility" => Property::VisibilityHidden(keywords(input) == ["hidden"]),
        "opacity" => Property::Transparent(match input.next().ok()? {
            Token::Number { value, .. } | Token::Percentage { unit_value: value, .. } => *value == 0.0,
            _ => false,
        }),
        "content" => Property::Content(content_parts(input)),
        "--tw-content" => Property::TailwindContent(content_parts(input)),
        _ => return None,
    })
}

fn keywords(input: &mut Parser) -> Vec<String> {
    let mut words = Vec::new();
    while let Ok(token) = input.next() {
        if let Token::Ident(word) = token {
            words.push(word.to_ascii_lowercase());
        }
    }
    words
}

/// Images and quotation marks are left out. A value with a part that cannot be worked out, such as a counter, gives
/// no parts.
fn content_parts(input: &mut Parser) -> Vec<ContentPart> {
    let mut parts = Vec::new();
    let mut is_known = true;
    // What follows a slash is for screen readers only.
    let mut is_alternative = false;
    while let Ok(token) = input.next().cloned() {
        match token {
            _ if is_alternative => {}
            Token::Delim('/') => is_alternative = true,
            Token::QuotedString(text) => parts.push(ContentPart::Text(text.to_string())),
            Token::Function(name) => {
                let argument = input
                    .parse_nested_block(|input| Ok::<_, ParseError<()>>(input.expect_ident()?.to_string()));
                match (name.to_ascii_lowercase().as_str(), argument.as_deref()) {
                    ("attr", Ok(attribute)) => parts.push(ContentPart::Attribute(attribute.into())),
                    ("var", Ok("--tw-content")) => parts.push(ContentPart::TailwindVariable),
                    ("url", _) => {}
                    _ => is_known = false,
                }
            }
            _ => {}
        }
    }
    if is_known { parts } else { Vec::new() }
}
