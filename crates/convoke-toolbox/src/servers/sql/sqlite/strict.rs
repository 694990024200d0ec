//! Refuses mistakes that SQLite would accept in silence: a misspelt name in double quotes, which it reads as a string,
//! and a placeholder with no value, which it reads as NULL.

use super::super::QueryError;
use rusqlite::Connection;
use std::collections::HashSet;

/// Prepares a strict copy of the statement, and does not run it.
pub(super) fn check(connection: &Connection, sql: &str, given: usize) -> Result<(), QueryError> {
    let statement = match connection.prepare(&strict_copy(sql)?) {
        Ok(statement) => statement,
        Err(error) => {
            let QueryError(mut message) = error.into();
            if message.starts_with("no such column") && sql.contains('"') {
                message += ". Double quotes are for names, and single quotes are for text";
            }
            return Err(QueryError(message));
        }
    };
    let wanted = statement.parameter_count();
    if wanted != given {
        return Err(QueryError(format!(
            "the statement takes {wanted} in `params`, but was given {given}. Give one value for each placeholder"
        )));
    }
    Ok(())
}

/// Rewrites `"name"` with backticks, which can only be a name. SQLite's own switch for this, `SQLITE_DBCONFIG_DQS_DML`,
/// would also break the views that have text in double quotes. `$2` becomes `?2`, so that it counts as the second value.
fn strict_copy(sql: &str) -> Result<String, QueryError> {
    let mut copy = String::new();
    let mut placeholder_kinds = HashSet::new();
    let mut has_ended = false;
    let mut rest = sql;
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        // rusqlite would refuse further statements too, but it takes a level of the stack for each.
        let is_blank =
            token.trim().is_empty() || token == ";" || token.starts_with("--") || token.starts_with("/*");
        if has_ended && !is_blank {
            return Err(QueryError("only one statement can be run at a time".into()));
        }
        has_ended |= token == ";";
        if let Some(name) = token.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')) {
            copy += &format!("`{}`", name.replace("\"\"", "\"").replace('`', "``"));
        } else if let Some(number) = token.strip_prefix(['?', '$'])
            && number.starts_with(|c: char| c.is_ascii_digit())
        {
            placeholder_kinds.insert(if token.starts_with('$') { "$1" } else { "?1" });
            copy.extend(["?", number]);
        } else {
            if token == "?" {
                placeholder_kinds.insert("?");
            }
            copy += token;
        }
    }
    // In a mixture, SQLite can give two placeholders the same number.
    if placeholder_kinds.len() > 1 {
        return Err(QueryError(
            "the statement mixes kinds of placeholder. Use only one of `?`, `?1` and `$1`".into(),
        ));
    }
    Ok(copy)
}

/// The length of the comment, quoted text, word, placeholder or other character that `sql` starts with.
fn token_length(sql: &str) -> usize {
    let through =
        |start: usize, end: &str| sql[start..].find(end).map_or(sql.len(), |at| start + at + end.len());
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
    match sql.as_bytes() {
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'[', ..] => through(1, "]"),
        [b'\'' | b'"' | b'`', ..] => {
            let quote = &sql[..1];
            let mut end = through(1, quote);
            // A doubled quote stands for itself.
            while sql[end..].starts_with(quote) {
                end = through(end + 1, quote);
            }
            end
        }
        [b'?', rest @ ..] => 1 + rest.iter().take_while(|byte| byte.is_ascii_digit()).count(),
        _ => sql.find(|c| !is_in_word(c)).unwrap_or(sql.len()).max(1),
    }
}
