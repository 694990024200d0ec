//! Refuses a query whose result is wrong because a number was passed as text.
//!
//! SQLite converts a parameter only for a column that has a type. Compared with anything else, such as `sum(amount)`,
//! the text "20" is greater than every number. Binding it as a number would only move the fault, to comparisons such as
//! `strftime('%Y', day) = ?`. SQLite does not tell which a placeholder needs, so this tries both.

use super::super::{QueryError, Rows};
use super::{Parameter, Query};

/// Each parameter that is tried alone costs another run of the query.
const MAX_TRIED_ALONE: usize = 4;

/// `rows` is the result with the parameters as they were given.
pub(super) fn check(query: &Query, given: &[Parameter], rows: &Rows) -> Result<(), QueryError> {
    let suspects: Vec<usize> =
        (0..given.len()).filter(|position| as_number(&given[*position]).is_some()).collect();
    let mut groups: Vec<&[usize]> = Vec::new();
    if (2..=MAX_TRIED_ALONE).contains(&suspects.len()) {
        groups.extend(suspects.chunks(1));
    }
    if !suspects.is_empty() {
        groups.push(&suspects);
    }
    for group in groups {
        let replaced = |replace: fn(&Parameter) -> Option<Parameter>| {
            let mut parameters = given.to_vec();
            for &position in group {
                if let Some(replacement) = replace(&given[position]) {
                    parameters[position] = replacement;
                }
            }
            parameters
        };
        // The text was compared only with numbers if the number gives other rows, while infinity gives the same ones.
        // The last trial rules out a text column that holds "7" when "007" was asked for.
        let trials = [(replaced(as_number), false), (replaced(as_infinity), true), (replaced(respelt), true)];
        if all_hold(query, rows, &trials) {
            let positions: Vec<_> = group.iter().map(|position| (position + 1).to_string()).collect();
            return Err(QueryError(format!(
                "parameter {} is text, but is compared with a number, and SQLite would give the wrong rows. Pass a \
                 number without quotes, or write CAST(? AS NUMERIC)",
                positions.join(" or ")
            )));
        }
    }
    Ok(())
}

/// Each trial has parameters, and whether they should give the same rows. A trial that fails shows nothing.
fn all_hold(query: &Query, rows: &Rows, trials: &[(Vec<Parameter>, bool)]) -> bool {
    for (parameters, expects_same) in trials {
        let Ok(other) = query.fetch(parameters) else { return false };
        if (other.rows == rows.rows) != *expects_same {
            return false;
        }
    }
    true
}

fn as_number(parameter: &Parameter) -> Option<Parameter> {
    let Parameter::Text(text) = parameter else { return None };
    if let Ok(integer) = text.trim().parse() {
        return Some(Parameter::Integer(integer));
    }
    text.trim().parse().ok().filter(|real: &f64| real.is_finite()).map(Parameter::Real)
}

fn as_infinity(_: &Parameter) -> Option<Parameter> {
    Some(Parameter::Real(f64::INFINITY))
}

/// The text that a text column would turn the number into.
fn respelt(parameter: &Parameter) -> Option<Parameter> {
    match as_number(parameter)? {
        Parameter::Integer(integer) => Some(Parameter::Text(integer.to_string())),
        Parameter::Real(real) => Some(Parameter::Text(format!("{real:?}"))),
        _ => None,
    }
}
