//! The YAML at the top of a `SKILL.md`, as people really write it.

use convoke_core::value::to_text;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const PROSE: [&str; 2] = ["description", "compatibility"];

pub(crate) type Fields = Map<String, Value>;

/// The fields, and the body after them.
pub(crate) fn split(text: &str) -> Result<(Fields, &str), String> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let (first, rest) = text.trim_start().split_once('\n').unwrap_or_default();
    if !is_fence(first) {
        return Err("it has no frontmatter. Start it with `---`, a `name`, a `description` and `---`".into());
    }
    let length: usize = rest.split_inclusive('\n').take_while(|line| !is_fence(line)).map(str::len).sum();
    let (yaml, body) = rest.split_at(length);
    let body = body.strip_prefix("---").ok_or("its frontmatter has no closing `---`")?;
    // Text copied from a web page brings no-break spaces with it.
    let yaml = &yaml.replace('\u{a0}', " ");
    let fields = parse(&quote_values(yaml)).or_else(|_| parse(yaml))?;
    Ok((fields.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect(), body))
}

pub(crate) fn text(fields: &Fields, name: &str) -> Option<String> {
    let value = fields.get(name).filter(|value| !value.is_null())?;
    Some(to_text(value).trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}

fn parse(text: &str) -> Result<Fields, String> {
    yaml(text).map_err(|error| format!("its frontmatter is not valid YAML: {error}"))
}

/// Other hosts take `description: a: b` and `description: see #4` as text, though YAML does not. So a field of prose
/// that is not in quotes is quoted, with the lines that it is wrapped onto. So is any value that is not valid by itself.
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
    let quote = |entry: &String| {
        let Some((key, value)) = entry.split_once(':').filter(|(key, _)| !key.starts_with('#')) else {
            return entry.clone();
        };
        let is_prose = PROSE.contains(&key.to_lowercase().as_str());
        let is_plain = !value.trim_start().starts_with(['"', '\'', '|', '>']);
        let is_nested = value.lines().next().is_some_and(|first| first.trim().is_empty());
        if is_prose && is_plain || !is_nested && parse(entry).is_err() {
            let lines: Vec<_> = value.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
            return format!("{key}: {}", Value::from(lines.join(" ")));
        }
        // `version: 1.10` is not the number 1.1.
        let as_text = |line: &str| match line.split_once("version: ") {
            Some((indent, number)) if indent.trim().is_empty() && number.trim().parse::<f64>().is_ok() => {
                format!("{indent}version: \"{}\"", number.trim())
            }
            _ => line.into(),
        };
        entry.lines().map(as_text).collect::<Vec<_>>().join("\n")
    };
    entries.iter().map(|entry| quote(entry) + "\n").collect()
}

/// Whether an unindented line goes on with a field of prose, as `Use when: it is due` does. A key has no spaces.
fn continues_prose(entry: &str, line: &str) -> bool {
    let is_prose = entry.split_once(':').is_some_and(|(key, _)| PROSE.contains(&key.to_lowercase().as_str()));
    let is_key = |key: &str| key.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || "-_'\"".contains(c));
    is_prose && !line.starts_with('#') && !line.split_once(':').is_some_and(|(key, _)| is_key(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unquoted_text_loads_whole() {
        for (typed, meant) in [
            (
                "Writes the report for\n  the team. Use when: it is due.",
                "Writes the report for the team. Use when: it is due.",
            ),
            ("Writes it.\nUse when: it is due.\n触发: 周报", "Writes it. Use when: it is due. 触发: 周报"),
            ("Sorts tickets such as #42.", "Sorts tickets such as #42."),
            ("\n  [Beta] Starts below.", "[Beta] Starts below."),
            (">\n  Is folded.", "Is folded."),
            ("'Is quoted.' # A comment.", "Is quoted."),
        ] {
            let file = format!("---\ndescription: {typed}\nmetadata:\n  version: 1.10\n---\n");
            let (fields, _) = split(&file).unwrap();
            assert_eq!(
                (text(&fields, "description").unwrap(), &fields["metadata"]["version"]),
                (meant.into(), &"1.10".into())
            );
        }
    }
}
