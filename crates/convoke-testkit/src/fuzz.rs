//! Seeded random damage to valid input, for tests of parsers.

use fastrand::Rng;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// Gives a generator for each case, seeded with the case's number. There are `count` cases, or as many as fit in
/// `FUZZ_SECONDS` if that variable is set.
pub fn cases(count: u64) -> impl Iterator<Item = Rng> {
    let seconds =
        std::env::var("FUZZ_SECONDS").ok().map(|text| text.parse().expect("FUZZ_SECONDS is a number"));
    let deadline = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    (0..).map_while(move |seed| {
        let has_more = deadline.map_or(seed < count, |deadline| Instant::now() < deadline);
        if !has_more {
            println!("{}: {seed} cases", std::thread::current().name().unwrap_or_default());
        }
        has_more.then(|| Rng::with_seed(seed))
    })
}

/// Joins up to `most` of the pieces, chosen at random.
pub fn text(pieces: &[&str], most: usize, random: &mut Rng) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

/// Changes, removes or repeats a few bytes.
pub fn damage_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    if bytes.is_empty() {
        return;
    }
    let start = random.usize(..bytes.len());
    let end = bytes.len().min(start + random.usize(1..12));
    match random.u8(..4) {
        0 => bytes[start] = random.u8(..),
        1 => bytes[start] = bytes[random.usize(..bytes.len())],
        2 => drop(bytes.drain(start..end)),
        _ => {
            let repeated = bytes[start..end].to_vec();
            bytes.splice(start..start, repeated);
        }
    }
}

/// Changes one place in the value: it is removed, repeated, moved, or replaced with an awkward value.
pub fn damage_json(value: &mut Value, random: &mut Rng) {
    let goes_deeper = random.u8(..6) > 0;
    match value {
        Value::Array(items) if !items.is_empty() && goes_deeper => {
            let (one, other) = (random.usize(..items.len()), random.usize(..items.len()));
            match random.u8(..10) {
                0 => drop(items.remove(one)),
                1 => items.insert(other, items[one].clone()),
                2 => items.swap(one, other),
                _ => damage_json(&mut items[one], random),
            }
        }
        Value::Object(fields) if !fields.is_empty() && goes_deeper => {
            let key = random.choice(fields.keys()).cloned().unwrap_or_default();
            if random.u8(..8) == 0 {
                fields.remove(&key);
            } else {
                damage_json(&mut fields[&key], random);
            }
        }
        Value::String(text) if random.bool() => {
            let mut bytes = std::mem::take(text).into_bytes();
            damage_bytes(&mut bytes, random);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        _ => {
            let awkward = json!([
                null, true, 0, 1, -1, 0.5, 1e300, 4_000_000_000_u64, u64::MAX, "", "中", "{", "\u{0}", "<think>", "$.a[9999999999]",
                [], [null], [[]], {}, {"type": "text"}, {"index": 7}
            ]);
            *value =
                random.choice(awkward.as_array().map_or(&[][..], Vec::as_slice)).cloned().unwrap_or_default();
        }
    }
}
