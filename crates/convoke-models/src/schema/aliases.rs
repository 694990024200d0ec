//! Gives a tool's top-level properties ASCII names, for providers that reject any others.

use serde_json::{Map, Value};
use std::collections::HashMap;

const LONGEST_NAME: usize = 64;

/// The properties of one tool that have been renamed for the provider.
#[derive(Default)]
pub(crate) struct PropertyAliases {
    /// Maps each alias to the property's original name.
    original_names: HashMap<String, String>,
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

impl PropertyAliases {
    /// Renames the properties of a schema that [`super::portable`] made. Each one's description gets its
    /// original name.
    pub(crate) fn apply(schema: &mut Value) -> PropertyAliases {
        let mut aliases = HashMap::new();
        let is_refused =
            |name: &String| !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed);
        let Some(properties) =
            schema["properties"].as_object().filter(|properties| properties.keys().any(is_refused))
        else {
            return PropertyAliases::default();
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
                let description = property["description"].as_str().unwrap_or_default();
                property["description"] = format!("This is `{name}`. {description}").trim_end().into();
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
        PropertyAliases { original_names: aliases }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.original_names.is_empty()
    }

    /// Gives a call's arguments their original names back.
    pub(crate) fn restore(&self, arguments: Map<String, Value>) -> Map<String, Value> {
        arguments
            .into_iter()
            .map(|(key, value)| (self.original_names.get(&key).cloned().unwrap_or(key), value))
            .collect()
    }
}
