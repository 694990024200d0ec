//! Run ids. Each has 45 bits of time and then 35 random bits, in base 32. So ids sort by age, and new rows go at
//! the end of an index.

use crate::now;
use convoke_core::{RunId, Time};

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const BITS_PER_DIGIT: usize = 5;
const TIME_DIGITS: usize = 9;
const RANDOM_DIGITS: usize = 7;
const RANDOM_BITS: usize = RANDOM_DIGITS * BITS_PER_DIGIT;

pub(crate) fn new_run_id() -> RunId {
    let bits = (now().0 as u128) << RANDOM_BITS | fastrand::u128(..1 << RANDOM_BITS);
    let digit = |position: usize| {
        let value = (bits >> (BITS_PER_DIGIT * position)) as usize % ALPHABET.len();
        char::from(ALPHABET[value])
    };
    let id: String = (0..TIME_DIGITS + RANDOM_DIGITS).rev().map(digit).collect();
    RunId::new(id)
}

/// When the run was submitted, read from its id.
pub fn submission_time(run: &RunId) -> Time {
    let value_of = |digit: u8| ALPHABET.iter().position(|known| *known == digit);
    let values = run.as_str().bytes().take(TIME_DIGITS).filter_map(value_of);
    Time(values.fold(0, |time: i64, value| time << BITS_PER_DIGIT | value as i64))
}
