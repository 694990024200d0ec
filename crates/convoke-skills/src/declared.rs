//! What a skill declares of its tools, domains, dependencies and schemas. Each key may stand at the top of
//! the frontmatter or, where the specification's validator must pass, under `metadata`.

use crate::Home;
use crate::frontmatter::Fields;
use convoke_core::schema::Schema;
use convoke_core::value::{self, to_text};
use serde_json::Value;

pub(crate) const OWN_KEYS: [&str; 6] =
    ["dependencies", "allowed-domains", "input-schema", "output-schema", "input", "output"];

pub(crate) fn is_key(written: &str, name: &str) -> bool {
    written.trim().to_lowercase().replace(['_', '-', ' '], "") == name.replace('-', "")
}

pub(crate) fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    let metadata = fields.get("metadata").and_then(Value::as_object).into_iter().flatten();
    fields
        .iter()
        .chain(metadata)
        .find(|(key, value)| is_key(key, name) && !value.is_null())
        .map(|(_, value)| value)
}

/// A list, or text with commas or spaces between its entries. `Bash(git add:*)` is one entry.
pub(crate) fn entries(value: &Value) -> Vec<String> {
    let mut entries = Vec::new();
    for text in value::leaves(value).filter(|leaf| !leaf.is_null()).map(to_text) {
        let mut depth = 0_usize;
        let parts = text.split(|c: char| {
            depth = match c {
                '(' => depth + 1,
                ')' => depth.saturating_sub(1),
                _ => depth,
            };
            depth == 0 && (",，、".contains(c) || c.is_whitespace() && value.is_string())
        });
        entries.extend(
            parts
                .map(|part| part.trim_matches([' ', '[', ']', '"', '\'']))
                .filter(|part| !part.is_empty())
                .map(String::from),
        );
    }
    entries
}

pub(crate) fn tools(fields: &Fields) -> Option<Vec<String>> {
    field(fields, "allowed-tools").filter(|value| *value != "").map(entries)
}

/// Other hosts' skills list software under this key, as in `pandas>=2`.
pub(crate) fn lists_packages(fields: &Fields) -> bool {
    field(fields, "dependencies")
        .is_some_and(|value| value.is_object() || to_text(value).contains(['=', '>', '<', '@', '/', '(']))
}

pub(crate) fn dependencies(fields: &Fields) -> Vec<String> {
    field(fields, "dependencies").filter(|_| !lists_packages(fields)).map(entries).unwrap_or_default()
}

pub(crate) fn domains(fields: &Fields) -> Result<Option<Vec<String>>, String> {
    let host = |entry: String| {
        let plain = entry
            .rsplit("://")
            .next()
            .unwrap_or_default()
            .trim_start_matches("*.")
            .trim_end_matches(['/', '.']);
        let host = url::Host::parse(plain).map(|host| host.to_string());
        host.map_err(|_| format!("`{entry}` in its `allowed-domains` is not a domain, such as example.com"))
    };
    field(fields, "allowed-domains").map(|value| entries(value).into_iter().map(host).collect()).transpose()
}

/// `side` is `input` or `output`. Other hosts' skills put prose under those bare keys, which is passed over.
pub(crate) fn schema(fields: &Fields, side: &str, home: &Home) -> Result<Option<Schema>, String> {
    let is_schema = |value: &&Value| match value.as_str() {
        Some(path) => {
            [".json", ".yaml", ".yml"].iter().any(|ending| path.ends_with(ending)) && home.has(path)
        }
        None => value["type"] == "object" || value["type"] == "array" || value["properties"].is_object(),
    };
    let Some(written) = field(fields, &format!("{side}-schema")).or(field(fields, side).filter(is_schema))
    else {
        return Ok(None);
    };
    let json = match written.as_str().map(str::trim) {
        Some(text) if text.starts_with('{') => value::parse(text),
        Some(path) => home
            .read(path)
            .and_then(|text| crate::frontmatter::yaml(&text))
            .map_err(|why| format!("{path}: {why}")),
        None => Ok(written.clone()),
    };
    let schema = json.and_then(value::bounded).map(Schema::new).and_then(|schema| match schema.fault() {
        Some(fault) => Err(fault.into()),
        None => Ok(schema),
    });
    schema.map(Some).map_err(|why| format!("its {side} schema cannot be used: {why}"))
}
