//! The list filters that order or add values. Each converts text that spells a number, and leaves the rest to
//! Jinja's filter. The items in a result are the original ones.

use super::numbers::{Reading, not_a_number};
use super::strict_lists::attribute_at;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value, filters};

pub(super) fn sort(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let paths = options.get::<Option<&str>>("attribute")?.unwrap_or_default();
    let sorted = sort_by(state, &list, paths, &options)?;
    options.assert_all_used()?;
    Ok(sorted)
}

pub(super) fn dictsort(state: &State, map: &Value, options: Kwargs) -> Result<Value, Error> {
    let path = if options.peek::<Option<&str>>("by")? == Some("value") { "1" } else { "0" };
    sort_by(state, &filters::dictsort(map, options.clone())?, path, &options)
}

pub(super) fn groupby(
    state: &State,
    list: Value,
    path: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    sort_by(state, &filters::groupby(list, path, options.clone())?, "0", &options)
}

pub(super) fn min(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let (entries, options) = candidates(&list, &options)?;
    item_of(filters::min(state, entries, options)?)
}

pub(super) fn max(state: &State, list: Value, options: Kwargs) -> Result<Value, Error> {
    let (entries, options) = candidates(&list, &options)?;
    item_of(filters::max(state, entries, options)?)
}

pub(super) fn sum(
    state: &State,
    list: Value,
    path: Option<&str>,
    start: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    let path = path.or(options.get("attribute")?).unwrap_or_default();
    let mut terms = Vec::new();
    for value in column(&list, path)? {
        terms.push(match Reading::of(&value) {
            Reading::Number(number) => number,
            _ if value.kind() == ValueKind::String => return Err(not_a_number(&value)),
            _ => value,
        });
    }
    let start = start.or(options.get("start")?);
    options.assert_all_used()?;
    filters::sum(state, terms.into(), None, start, Kwargs::try_from(Value::UNDEFINED)?)
}

/// Sorts by the attributes in `paths`, which commas separate. Jinja sorts entries of the form `[item, key, …]`.
fn sort_by(state: &State, list: &Value, paths: &str, options: &Kwargs) -> Result<Value, Error> {
    let mut entries: Vec<_> = list.try_iter()?.map(|item| vec![item]).collect();
    let mut positions = Vec::new();
    for (index, path) in paths.split(',').enumerate() {
        for (entry, key) in entries.iter_mut().zip(sort_keys(column(list, path.trim())?)?) {
            entry.push(key);
        }
        positions.push((index + 1).to_string());
    }
    let sorted = filters::sort(state, entries.into(), entry_options(options, &positions.join(","))?)?;
    sorted.try_iter()?.map(item_of).collect()
}

/// The entries `[item, key]` that `min` or `max` chooses from, and its options. Among numbers, blanks are skipped.
fn candidates(list: &Value, options: &Kwargs) -> Result<(Value, Kwargs), Error> {
    let path = options.get::<Option<&str>>("attribute")?.unwrap_or_default();
    let keys = sort_keys(column(list, path)?)?;
    let has_numbers = keys.iter().any(Value::is_number);
    let mut entries = Vec::new();
    for (item, key) in list.try_iter()?.zip(keys) {
        if !has_numbers || key.is_number() {
            entries.push(vec![item, key]);
        } else if !key.is_none() {
            return Err(not_a_number(&key));
        }
    }
    let entry_options = entry_options(options, "1")?;
    options.assert_all_used()?;
    Ok((entries.into(), entry_options))
}

fn entry_options(options: &Kwargs, key_positions: &str) -> Result<Kwargs, Error> {
    let mut passed = vec![("attribute", Value::from(key_positions))];
    for name in ["case_sensitive", "reverse"] {
        if options.has(name) {
            passed.push((name, options.get(name)?));
        }
    }
    Ok(passed.into_iter().collect())
}

/// An empty list has no least or greatest entry, and the result stays undefined.
fn item_of(entry: Value) -> Result<Value, Error> {
    if entry.is_undefined() { Ok(entry) } else { entry.get_item_by_index(0) }
}

fn column(list: &Value, path: &str) -> Result<Vec<Value>, Error> {
    list.try_iter()?.map(|item| attribute_at(item, path)).collect()
}

/// A key for each value, by which Jinja puts blanks first, then numbers by size, then other text.
fn sort_keys(values: Vec<Value>) -> Result<Vec<Value>, Error> {
    if values.iter().all(|value| value.kind() == ValueKind::Seq) {
        return sequence_keys(&values);
    }
    let readings: Vec<_> = values.iter().map(Reading::of).collect();
    // Next to a version or an id, text such as "1.2" is one too.
    if readings.iter().any(|reading| matches!(reading, Reading::Code)) && !values.iter().any(Value::is_number)
    {
        return Ok(values);
    }
    let key = |(value, reading)| match reading {
        Reading::Number(number) => Ok(number),
        Reading::Formatted => Err(not_a_number(&value)),
        Reading::Blank => Ok(Value::from(())),
        Reading::Code | Reading::Other => Ok(value),
    };
    values.into_iter().zip(readings).map(key).collect()
}

/// The keys of pairs and other sequences, which are compared position by position.
fn sequence_keys(sequences: &[Value]) -> Result<Vec<Value>, Error> {
    let mut rows = Vec::new();
    for sequence in sequences {
        rows.push(sequence.try_iter()?.collect::<Vec<_>>());
    }
    for position in 0..rows.iter().map(Vec::len).max().unwrap_or(0) {
        let cells: Vec<_> = rows.iter_mut().filter_map(|row| row.get_mut(position)).collect();
        let keys = sort_keys(cells.iter().map(|cell| Value::clone(cell)).collect())?;
        cells.into_iter().zip(keys).for_each(|(cell, key)| *cell = key);
    }
    Ok(rows.into_iter().map(Value::from).collect())
}
