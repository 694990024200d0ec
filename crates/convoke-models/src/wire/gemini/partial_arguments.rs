//! Assembles a call's arguments when Vertex streams them as values at JSON paths.

use crate::wire::string;
use convoke_core::data::value::MAX_DEPTH;
use serde_json::{Value, json};

/// Adds one streamed piece to the arguments. Returns `None` if the piece's path cannot be followed.
pub(super) fn add(arguments: &mut Value, piece: &Value) -> Option<()> {
    let mut target = arguments;
    let mut path = string(&piece["jsonPath"]).strip_prefix('$')?;
    for _ in 0..MAX_DEPTH {
        if path.is_empty() {
            match (target, piece["stringValue"].as_str()) {
                (Value::String(text), Some(more)) => *text += more,
                (target, _) => {
                    let value =
                        ["stringValue", "numberValue", "boolValue"].iter().find_map(|key| piece.get(key));
                    *target = value.cloned().unwrap_or_default();
                }
            }
            return Some(());
        }
        (target, path) = follow_segment(target, path)?;
    }
    None
}

/// Follows `.name`, `['name']` or `[0]`, creating what does not exist yet. Also returns the rest of the
/// path.
fn follow_segment<'v, 'p>(target: &'v mut Value, path: &'p str) -> Option<(&'v mut Value, &'p str)> {
    let (name, rest) = if let Some(path) = path.strip_prefix('.') {
        path.split_at(path.find(['.', '[']).unwrap_or(path.len()))
    } else if let Some(path) = path.strip_prefix("['") {
        path.split_once("']")?
    } else {
        let (position, rest) = path.strip_prefix('[')?.split_once(']')?;
        let position: usize = position.parse().ok()?;
        if target.is_null() {
            *target = json!([]);
        }
        let list = target.as_array_mut()?;
        if position == list.len() {
            list.push(Value::Null);
        }
        return Some((list.get_mut(position)?, rest));
    };
    if target.is_null() {
        *target = json!({});
    }
    Some((target.as_object_mut()?.entry(name).or_insert(Value::Null), rest))
}
