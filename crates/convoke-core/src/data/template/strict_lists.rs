//! Makes loops and list filters fail on null and on a missing attribute, which Jinja passes over.

use super::{invalid, syntax};
use minijinja::machinery::{Token, tokenize};
use minijinja::{Error, Value as TemplateValue};

/// Jinja's list filters take null for an empty list, and a missing attribute for a false one.
pub(super) fn check_list(filter: &str, args: &[TemplateValue]) -> Result<(), Error> {
    let Some(list) = args.first() else { return Ok(()) };
    not_null(list)?;
    let option = |name| {
        let options = args.last().filter(|options| options.is_kwargs())?;
        options.get_attr(name).ok().filter(|value| !value.is_undefined())
    };
    let test = args.get(2).and_then(TemplateValue::as_str);
    let attribute = match filter {
        _ if option("default").is_some() => None,
        "selectattr" | "rejectattr" if matches!(test, Some("defined" | "undefined")) => None,
        "selectattr" | "rejectattr" | "groupby" | "sum" => {
            option("attribute").or_else(|| args.get(1).cloned())
        }
        _ => option("attribute"),
    };
    let Some(paths) = attribute.as_ref().and_then(TemplateValue::as_str) else { return Ok(()) };
    let paths = if filter == "sort" { paths.split(',').map(str::trim).collect() } else { vec![paths] };
    for path in paths {
        for item in list.try_iter()? {
            if attribute_at(item, path).is_ok_and(|value| value.is_undefined()) {
                return Err(invalid(format!("`{filter}` met an item with no `{path}`")));
            }
        }
    }
    Ok(())
}

/// The value at a dotted path of attributes and positions. The empty path is the item itself.
pub(super) fn attribute_at(item: TemplateValue, path: &str) -> Result<TemplateValue, Error> {
    let mut parts = path.split('.').filter(|part| !part.is_empty());
    parts.try_fold(item, |value, part| match part.parse::<usize>() {
        Ok(index) => value.get_item_by_index(index),
        Err(_) => value.get_attr(part),
    })
}

pub(super) fn not_null(list: &TemplateValue) -> Result<(), Error> {
    if list.is_none() { Err(invalid("cannot loop over null")) } else { Ok(()) }
}

/// Wraps the list of each `{% for %}` in `_looped(…)`, since Jinja loops over null as over an empty list.
pub(super) fn guard_loops(source: &str) -> String {
    enum LoopHeader {
        Outside,
        BlockStart,
        Target,
        List { depth: usize },
    }
    let mut guarded = String::new();
    let mut copied = 0;
    let mut place = LoopHeader::Outside;
    let mut last_end = 0;
    let mut insert = |at: usize, text: &str| {
        guarded.extend([&source[copied..at], text]);
        copied = at;
    };
    for (token, span) in tokenize(source, false, syntax()).map_while(Result::ok) {
        place = match (place, token) {
            (_, Token::BlockStart) => LoopHeader::BlockStart,
            (LoopHeader::BlockStart, Token::Ident("for")) => LoopHeader::Target,
            (LoopHeader::Target, Token::Ident("in")) => {
                insert(span.end_offset as usize, " _looped((");
                LoopHeader::List { depth: 0 }
            }
            (LoopHeader::Target, _) => LoopHeader::Target,
            (LoopHeader::List { depth: 0 }, Token::BlockEnd | Token::Ident("if" | "recursive")) => {
                insert(last_end, "))");
                LoopHeader::Outside
            }
            (LoopHeader::List { depth }, token) => LoopHeader::List {
                depth: match token {
                    Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth + 1,
                    Token::ParenClose | Token::BracketClose | Token::BraceClose => depth.saturating_sub(1),
                    _ => depth,
                },
            },
            _ => LoopHeader::Outside,
        };
        last_end = span.end_offset as usize;
    }
    guarded + &source[copied..]
}
