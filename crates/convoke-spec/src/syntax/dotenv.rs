//! Parses the `.env` file. A value is taken as it was typed, with its `$`, spaces and backslashes. That is
//! why no dotenv library is used: they read such files as a shell would.

use crate::syntax::text_file::{TextFileError, read_text};
use std::collections::HashMap;
use std::path::Path;

/// Why `.env` cannot be used. An error gives a line's number and never its text, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DotenvError {
    #[error(transparent)]
    Unreadable(#[from] TextFileError),
    #[error("line {line} is not NAME=value")]
    NotAnAssignment { line: usize },
    #[error("line {line} has no closing quote")]
    UnclosedQuote { line: usize },
}

/// The variables that have a value in the `.env` beside a cluster file. Loading the cluster reports a faulty one.
pub fn dotenv_names(cluster_file: &Path) -> Vec<String> {
    let variables = read_dotenv(&cluster_file.with_file_name(".env")).unwrap_or_default();
    variables.into_iter().filter(|(_, value)| !value.trim().is_empty()).map(|(name, _)| name).collect()
}

/// Reads the variables in a `.env` file. There are none if the file is missing, or if `path` is a folder, as
/// a Python virtual environment is.
pub(crate) fn read_dotenv(path: &Path) -> Result<HashMap<String, String>, DotenvError> {
    if !path.is_file() {
        return Ok(HashMap::new());
    }
    parse(&read_text(path)?)
}

fn parse(text: &str) -> Result<HashMap<String, String>, DotenvError> {
    let mut variables = HashMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let line_number = || text[..text.len() - rest.len()].matches('\n').count() + 1;
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        if !line.starts_with('#') {
            let (name, value) =
                line.split_once('=').ok_or_else(|| DotenvError::NotAnAssignment { line: line_number() })?;
            let start = line.len() - value.trim_start().len();
            let name = name.strip_prefix("export ").unwrap_or(name).trim();
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)) {
                return Err(DotenvError::NotAnAssignment { line: line_number() });
            }
            let value = match value.trim_start().chars().next() {
                Some(quote @ ('"' | '\'')) => {
                    let (value, after) = read_quoted(&rest[start + 1..], quote)
                        .filter(|(value, _)| !value.lines().skip(1).any(is_assignment))
                        .ok_or_else(|| DotenvError::UnclosedQuote { line: line_number() })?;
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

/// Whether a line looks like `NAME=value`. Inside a quoted value, that shows that the closing quote was
/// forgotten. A line of base64 that ends in `=` does not count.
fn is_assignment(line: &str) -> bool {
    line.split_once('=').is_some_and(|(name, value)| {
        !value.trim_matches('=').is_empty()
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    })
}

/// Reads a value from just after its opening quote, and returns it with the lines that follow. The value ends
/// at the first quote that has nothing but a comment after it on its line.
fn read_quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut endings = text.match_indices(quote).filter_map(|(end, _)| {
        let (tail, next) = text[end + 1..].split_once('\n').unwrap_or((&text[end + 1..], ""));
        let is_end = tail.trim().is_empty() || tail.trim_start().starts_with('#');
        if is_end { Some((&text[..end], next)) } else { None }
    });
    if quote == '"' {
        // The first ending may be an escaped quote, so the second is tried too.
        for (value, next) in endings.clone().take(2) {
            if let Some(value) = unescape(value) {
                return Some((value, next));
            }
        }
    }
    endings.next().map(|(value, next)| (value.into(), next))
}

/// Replaces the backslash escapes. Returns `None` for a Windows path, or if any backslash starts no known
/// escape. The caller then keeps every backslash as it is.
fn unescape(value: &str) -> Option<String> {
    if let [_, b':', b'\\', first, ..] | [b'\\', b'\\', first, ..] = value.as_bytes()
        && first.is_ascii_alphanumeric()
    {
        return None;
    }
    let mut plain = String::new();
    let mut rest = value.chars();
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
        assert_eq!(parse("A=1\n\nsk-123").unwrap_err().to_string(), "line 3 is not NAME=value");
        assert_eq!(parse("A='1\nB='2'").unwrap_err().to_string(), "line 1 has no closing quote");
    }
}
