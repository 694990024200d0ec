//! Parses the YAML frontmatter at the top of a `SKILL.md`. It accepts the invalid YAML that other hosts
//! accept.

use crate::error::SkillError;
use convoke_core::data::value::to_text;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The keys whose values are free text.
const PROSE_KEYS: [&str; 2] = ["description", "compatibility"];

/// Chinese and Japanese have no spaces, so only its length tells a clause from a key. This is eight of their characters.
const MAX_NON_ASCII_KEY_BYTES: usize = 24;
const SENTENCE_PUNCTUATION: &str = ",;!?()，。、；：！？（）「」“”…—";

/// The frontmatter's fields, with their top-level keys in lower case.
pub(crate) type Fields = Map<String, Value>;

/// Splits a `SKILL.md` into its fields and the body after them.
pub(crate) fn split(text: &str) -> Result<(Fields, &str), SkillError> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let (first, rest) = text.trim_start().split_once('\n').unwrap_or_default();
    if !is_fence(first) {
        return Err(SkillError::new(
            "it has no frontmatter. Start it with `---`, a `name`, a `description` and `---`",
        ));
    }
    let length: usize = rest.split_inclusive('\n').take_while(|line| !is_fence(line)).map(str::len).sum();
    let (yaml, body) = rest.split_at(length);
    let body =
        body.strip_prefix("---").ok_or_else(|| SkillError::new("its frontmatter has no closing `---`"))?;
    // Text copied from a web page brings no-break spaces with it.
    let yaml = &yaml.replace('\u{a0}', " ");
    let fields = parse_fields(&quote_values(yaml)).or_else(|_| parse_fields(yaml))?;
    Ok((fields.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect(), body))
}

/// Returns a field's value as trimmed text, or `None` if it is absent or blank.
pub(crate) fn text(fields: &Fields, name: &str) -> Option<String> {
    let value = fields.get(name).filter(|value| !value.is_null())?;
    Some(to_text(value).trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, SkillError> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(SkillError::new)
}

fn parse_fields(text: &str) -> Result<Fields, SkillError> {
    parse_yaml(text).map_err(|error| SkillError::new(format!("its frontmatter is not valid YAML: {error}")))
}

/// Adds the quotes that YAML needs. Other hosts read `description: a: b` and `description: see #4` as text,
/// though YAML does not.
fn quote_values(yaml: &str) -> String {
    let mut entries: Vec<String> = Vec::new();
    for line in yaml.lines() {
        match entries.last_mut() {
            Some(entry)
                if line.is_empty() || line.starts_with([' ', '\t', '-']) || continues_prose(entry, line) =>
            {
                entry.extend(["\n", line])
            }
            _ => entries.push(line.into()),
        }
    }
    entries.iter().map(|entry| quote_entry(entry) + "\n").collect()
}

/// Quotes one top-level entry, with the lines that it wraps onto, if it is unquoted prose or is not valid
/// YAML by itself.
fn quote_entry(entry: &str) -> String {
    let Some((key, value)) = entry.split_once(':').filter(|(key, _)| !key.starts_with('#')) else {
        return entry.to_owned();
    };
    let is_unquoted = !value.trim_start().starts_with(['"', '\'', '|', '>']);
    let is_nested = value.lines().next().is_some_and(|first| first.trim().is_empty());
    if (is_prose_key(key) && is_unquoted) || (!is_nested && parse_fields(entry).is_err()) {
        let lines: Vec<_> = value.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        return format!("{key}: {}", Value::from(lines.join(" ")));
    }
    entry.lines().map(quote_version).collect::<Vec<_>>().join("\n")
}

/// Quotes a numeric version, so that `version: 1.10` is not read as the number 1.1.
fn quote_version(line: &str) -> String {
    match line.split_once("version: ") {
        Some((indent, number)) if indent.trim().is_empty() && number.trim().parse::<f64>().is_ok() => {
            format!("{indent}version: \"{}\"", number.trim())
        }
        _ => line.into(),
    }
}

fn is_prose_key(key: &str) -> bool {
    PROSE_KEYS.contains(&key.to_lowercase().as_str())
}

/// Whether an unindented line continues a prose field. `Use when: it is due` does, because a key has no
/// spaces.
fn continues_prose(entry: &str, line: &str) -> bool {
    let is_prose = entry.split_once(':').is_some_and(|(key, _)| is_prose_key(key));
    is_prose && !line.starts_with('#') && !starts_with_key(line)
}

/// Whether the text before the first colon is short, and has no spaces or sentence punctuation.
fn starts_with_key(line: &str) -> bool {
    let Some((key, value)) = line.split_once(':') else { return false };
    let key = key.trim_end();
    let is_short =
        key.chars().filter(|c| !c.is_ascii()).map(char::len_utf8).sum::<usize>() <= MAX_NON_ASCII_KEY_BYTES;
    let is_sentence =
        key.contains(|c: char| c.is_whitespace() || SENTENCE_PUNCTUATION.contains(c)) || key.ends_with('.');
    // A line may also start with a URL, or with Markdown such as `**Note**:`.
    let is_markup = value.starts_with("//") || key.starts_with(['*', '`', '[', '<', '>']);
    is_short && !is_sentence && !is_markup
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_ends_an_unquoted_description() {
        for (key, value) in [("x.owner", "me"), ("作者", "张三"), ("größe", "klein"), ("acme/team", "ops")]
        {
            let (fields, _) = split(&format!("---\ndescription: Writes it.\n{key}: {value}\n---\n")).unwrap();
            assert_eq!(Value::from(fields), serde_json::json!({"description": "Writes it.", key: value}));
        }
    }

    #[test]
    fn unquoted_text_loads_whole() {
        for (typed, expected) in [
            (
                "Writes the report for\n  the team. Use when: it is due.",
                "Writes the report for the team. Use when: it is due.",
            ),
            ("Writes it.\nUse when: it is due.", "Writes it. Use when: it is due."),
            (
                "写周报。\n注意，触发: 周报\n当用户要求写周报时使用: 是",
                "写周报。 注意，触发: 周报 当用户要求写周报时使用: 是",
            ),
            (
                "See\nhttps://example.com\ne.g.: this\n**Note**: that",
                "See https://example.com e.g.: this **Note**: that",
            ),
            ("Sorts tickets such as #42.", "Sorts tickets such as #42."),
            ("\n  [Beta] Starts below.", "[Beta] Starts below."),
            (">\n  Is folded.", "Is folded."),
            ("'Is quoted.' # A comment.", "Is quoted."),
        ] {
            let file = format!("---\ndescription: {typed}\nmetadata:\n  version: 1.10\n---\n");
            let (fields, _) = split(&file).unwrap();
            assert_eq!(
                (text(&fields, "description").unwrap(), &fields["metadata"]["version"]),
                (expected.into(), &"1.10".into())
            );
        }
    }
}
