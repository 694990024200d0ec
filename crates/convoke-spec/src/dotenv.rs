//! The `.env` file. A value is taken as it was typed: `$`, spaces and backslashes mean nothing special, which is not so
//! in the libraries that read such files as a shell would.

use std::collections::HashMap;

/// An error names the line and never quotes it, since it may hold a secret.
pub(crate) fn parse(text: &str) -> Result<HashMap<String, String>, String> {
    let mut variables = HashMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let fault =
            |what: &str| format!("line {} {what}", text[..text.len() - rest.len()].matches('\n').count() + 1);
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        if !line.starts_with('#') {
            let (name, value) = line.split_once('=').ok_or_else(|| fault("is not NAME=value"))?;
            let start = line.len() - value.trim_start().len();
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
                return Err(fault("is not NAME=value"));
            }
            let value = match value.trim_start().chars().next() {
                Some(quote @ ('"' | '\'')) => {
                    let (value, after) = quoted(&rest[start + 1..], quote)
                        .filter(|(value, _)| !value.lines().skip(1).any(is_assignment))
                        .ok_or_else(|| fault("has no closing quote"))?;
                    next = after;
                    value
                }
                _ => value.replace("\t#", " #").split(" #").next().unwrap_or_default().trim().to_owned(),
            };
            variables.insert(name.to_owned(), value);
        }
        rest = next.trim_start();
    }
    Ok(variables)
}

/// Inside a quoted value, such a line shows that the closing quote was forgotten. A line of base64 may end in `=`.
fn is_assignment(line: &str) -> bool {
    line.split_once('=').is_some_and(|(name, value)| {
        !value.trim_matches('=').is_empty()
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    })
}

/// The value, and the lines after it. It ends at the first quote that only a comment follows on its line.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut endings = text.match_indices(quote).filter_map(|(end, _)| {
        let (tail, next) = text[end + 1..].split_once('\n').unwrap_or((&text[end + 1..], ""));
        let is_end = tail.trim().is_empty() || tail.trim_start().starts_with('#');
        is_end.then(|| (&text[..end], next))
    });
    let with_escapes = endings
        .clone()
        .take(2)
        .filter(|_| quote == '"')
        .find_map(|(value, next)| Some((unescaped(value)?, next)));
    with_escapes.or_else(|| endings.next().map(|(value, next)| (value.into(), next)))
}

/// `None` for a Windows path, or if some backslash is no escape. Then all of them stand for themselves.
fn unescaped(value: &str) -> Option<String> {
    if let [_, b':', b'\\', first, ..] | [b'\\', b'\\', first, ..] = value.as_bytes()
        && first.is_ascii_alphanumeric()
    {
        return None;
    }
    let (mut plain, mut rest) = (String::new(), value.chars());
    while let Some(c) = rest.next() {
        plain.push(match c {
            '\\' => match rest.next()? {
                'n' => '\n',
                escaped @ ('\\' | '"' | '$') => escaped,
                _ => return None,
            },
            c => c,
        });
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_arrive_as_typed() {
        for (typed, value) in [
            ("blue$sky42", "blue$sky42"),
            (" Northwind Trading  # the shop", "Northwind Trading"),
            (r"C:\Users\new", r"C:\Users\new"),
            (r#""C:\Users\new""#, r"C:\Users\new"),
            (r#""D:\new""#, r"D:\new"),
            (r##""\\nas\new"#c"##, r"\\nas\new"),
            ("a#b=c's", "a#b=c's"),
            (r#""a \"b\" # c\n${D}" # note"#, "a \"b\" # c\n${D}"),
            ("'two\nlines\\n'", "two\nlines\\n"),
            ("", ""),
        ] {
            let read = parse(&format!("# top\n\nexport A={typed}\nB = 2")).unwrap();
            assert_eq!((&*read["A"], &*read["B"]), (value, "2"));
        }
        assert_eq!(parse("A=1\n\nsk-123").unwrap_err(), "line 3 is not NAME=value");
        assert_eq!(parse("A='1\nB='2'").unwrap_err(), "line 1 has no closing quote");
    }
}
