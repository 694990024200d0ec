//! A call's arguments, where Vertex streams them as values at JSON paths.

use crate::wire::string;
use convoke_core::value::MAX_DEPTH;
use serde_json::{Value, json};

/// `None` if the piece's path cannot be followed.
pub(super) fn add(arguments: &mut Value, piece: &Value) -> Option<()> {
    let mut place = arguments;
    let mut path = string(&piece["jsonPath"]).strip_prefix('$')?;
    for _ in 0..MAX_DEPTH {
        if path.is_empty() {
            match (place, piece["stringValue"].as_str()) {
                (Value::String(text), Some(more)) => *text += more,
                (place, _) => {
                    let value =
                        ["stringValue", "numberValue", "boolValue"].iter().find_map(|key| piece.get(key));
                    *place = value.cloned().unwrap_or_default();
                }
            }
            return Some(());
        }
        (place, path) = step(place, path)?;
    }
    None
}

/// Follows `.name`, `['name']` or `[0]`, making what is not there yet. Gives the rest of the path too.
fn step<'v, 'p>(place: &'v mut Value, path: &'p str) -> Option<(&'v mut Value, &'p str)> {
    let (name, rest) = if let Some(path) = path.strip_prefix('.') {
        path.split_at(path.find(['.', '[']).unwrap_or(path.len()))
    } else if let Some(path) = path.strip_prefix("['") {
        path.split_once("']")?
    } else {
        let (position, rest) = path.strip_prefix('[')?.split_once(']')?;
        let position: usize = position.parse().ok()?;
        if place.is_null() {
            *place = json!([]);
        }
        let list = place.as_array_mut()?;
        if position == list.len() {
            list.push(Value::Null);
        }
        return Some((list.get_mut(position)?, rest));
    };
    if place.is_null() {
        *place = json!({});
    }
    Some((place.as_object_mut()?.entry(name).or_insert(Value::Null), rest))
}
