//! Reads the tools, domains, dependencies and schemas that a skill declares. Each key may be at the top level
//! of the frontmatter, or under `metadata`, where the Agent Skills specification's validator accepts it.

use crate::error::SkillError;
use crate::frontmatter::{self, Fields};
use crate::location::SkillFolder;
use convoke_core::data::schema::Schema;
use convoke_core::data::value::{self, to_text};
use serde_json::Value;

/// The keys that Convoke reads and the specification does not define.
pub(crate) const CONVOKE_KEYS: [&str; 6] =
    ["dependencies", "allowed-domains", "input-schema", "output-schema", "input", "output"];

/// Whether `raw` spells the key `name`, ignoring letter case and word separators.
pub(crate) fn is_key(raw: &str, name: &str) -> bool {
    raw.trim().to_lowercase().replace(['_', '-', ' '], "") == name.replace('-', "")
}

/// Looks up a key at the top level, and then under `metadata`.
pub(crate) fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    let metadata = fields.get("metadata").and_then(Value::as_object).into_iter().flatten();
    fields
        .iter()
        .chain(metadata)
        .find(|(key, value)| is_key(key, name) && !value.is_null())
        .map(|(_, value)| value)
}

/// Splits a list, or a text with commas or spaces between its entries. Nothing is split inside parentheses,
/// so `Bash(git add:*)` is one entry.
pub(crate) fn list_entries(value: &Value) -> Vec<String> {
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

/// Returns `None` if the skill does not restrict tools.
pub(crate) fn allowed_tools(fields: &Fields) -> Option<Vec<String>> {
    field(fields, "allowed-tools").filter(|value| *value != "").map(list_entries)
}

/// Whether `dependencies` lists software, such as `pandas>=2`, as skills written for other hosts often do.
pub(crate) fn lists_packages(fields: &Fields) -> bool {
    field(fields, "dependencies")
        .is_some_and(|value| value.is_object() || to_text(value).contains(['=', '>', '<', '@', '/', '(']))
}

/// The names of the skills that this one depends on.
pub(crate) fn dependencies(fields: &Fields) -> Vec<String> {
    if lists_packages(fields) {
        return Vec::new();
    }
    field(fields, "dependencies").map(list_entries).unwrap_or_default()
}

/// Returns `None` if the skill does not restrict domains.
pub(crate) fn allowed_domains(fields: &Fields) -> Result<Option<Vec<String>>, SkillError> {
    let Some(value) = field(fields, "allowed-domains") else { return Ok(None) };
    let hosts: Result<Vec<_>, _> = list_entries(value).iter().map(|entry| parse_host(entry)).collect();
    hosts.map(Some)
}

/// Normalizes a domain, which may be written with a scheme, a leading `*.` or a trailing slash.
fn parse_host(entry: &str) -> Result<String, SkillError> {
    let without_scheme = entry.rsplit("://").next().unwrap_or_default();
    let domain = without_scheme.trim_start_matches("*.").trim_end_matches(['/', '.']);
    match url::Host::parse(domain) {
        Ok(host) => Ok(host.to_string()),
        Err(_) => Err(SkillError::new(format!(
            "`{entry}` in its `allowed-domains` is not a domain, such as example.com"
        ))),
    }
}

/// Reads the skill's input or output schema, where `side` is `input` or `output`. The key is `SIDE-schema`,
/// or the bare `SIDE` if that holds a schema. Skills for other hosts put prose under the bare key, and that
/// is ignored.
pub(crate) fn schema(
    fields: &Fields,
    side: &str,
    location: &SkillFolder,
) -> Result<Option<Schema>, SkillError> {
    let is_schema = |value: &&Value| match value.as_str() {
        Some(path) => {
            [".json", ".yaml", ".yml"].iter().any(|ending| path.ends_with(ending)) && location.has(path)
        }
        None => value["type"] == "object" || value["type"] == "array" || value["properties"].is_object(),
    };
    let Some(raw) = field(fields, &format!("{side}-schema")).or(field(fields, side).filter(is_schema)) else {
        return Ok(None);
    };
    match load_schema(raw, location) {
        Ok(schema) => Ok(Some(schema)),
        Err(error) => Err(SkillError::new(format!("its {side} schema cannot be used: {error}"))),
    }
}

/// Loads a schema that is given as a map, as JSON text, or as the path of a file in the skill.
fn load_schema(raw: &Value, location: &SkillFolder) -> Result<Schema, SkillError> {
    let json = match raw.as_str().map(str::trim) {
        Some(text) if text.starts_with('{') => value::parse(text).map_err(SkillError::new)?,
        Some(path) => {
            read_yaml(path, location).map_err(|error| SkillError::new(format!("{path}: {error}")))?
        }
        None => raw.clone(),
    };
    let schema = Schema::new(value::check_depth(json).map_err(SkillError::new)?);
    if let Some(error) = schema.compile_error() {
        return Err(SkillError::new(error));
    }
    Ok(schema)
}

fn read_yaml(path: &str, location: &SkillFolder) -> Result<Value, SkillError> {
    let text = location.read(path).map_err(SkillError::new)?;
    frontmatter::parse_yaml(&text)
}
