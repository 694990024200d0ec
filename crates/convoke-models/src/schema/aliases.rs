//! ASCII names for a tool's top-level properties, for providers that refuse any other.

use serde_json::{Map, Value};
use std::collections::HashMap;

const LONGEST_NAME: usize = 64;

/// Each alias, with the property's own name.
#[derive(Default)]
pub(crate) struct Aliases(HashMap<String, String>);

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

impl Aliases {
    /// Renames the properties of a schema that [`super::portable`] made. Their descriptions give the own names.
    pub(crate) fn apply(schema: &mut Value) -> Aliases {
        let mut aliases = HashMap::new();
        let is_refused =
            |name: &String| !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed);
        let Some(properties) = schema["properties"].as_object().filter(|it| it.keys().any(is_refused)) else {
            return Aliases(aliases);
        };
        let mut renamed = Map::new();
        for (position, (name, property)) in properties.iter().enumerate() {
            let mut property = property.clone();
            if !is_refused(name) {
                renamed.insert(name.clone(), property);
                continue;
            }
            let stem: String = name.chars().filter(|c| is_allowed(*c)).take(LONGEST_NAME / 2).collect();
            let mut alias = format!("{}_{}", if stem.is_empty() { "field" } else { &stem }, position + 1);
            while properties.contains_key(&alias) {
                alias.push('_');
            }
            if property.is_object() {
                let about = property["description"].as_str().unwrap_or_default();
                property["description"] = format!("This is `{name}`. {about}").trim_end().into();
            }
            renamed.insert(alias.clone(), property);
            aliases.insert(alias, name.clone());
        }
        schema["properties"] = renamed.into();
        for required in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some((alias, _)) = aliases.iter().find(|(_, name)| *required == **name) {
                *required = alias.as_str().into();
            }
        }
        Aliases(aliases)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn restore(&self, arguments: Map<String, Value>) -> Map<String, Value> {
        arguments.into_iter().map(|(key, value)| (self.0.get(&key).cloned().unwrap_or(key), value)).collect()
    }
}
