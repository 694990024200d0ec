//! Reads what a person types about a list of held writes.

use convoke_core::data::value;
use convoke_core::journal::changes::{Changes, Choices};

pub(crate) enum ChangesChoice {
    Send,
    Reject,
    Postpone,
    /// Some writes were dropped or edited, and nothing is decided yet.
    Changed,
}

#[derive(Debug, thiserror::Error)]
#[error("That changes nothing, because {0}.")]
pub(crate) struct ChoiceError(String);

/// Adds a `drop` or an `edit` to `choices`.
pub(crate) fn read_choice(
    typed: &str,
    changes: &Changes,
    choices: &mut Choices,
) -> Result<ChangesChoice, ChoiceError> {
    let (word, rest) = typed.trim().split_once(' ').unwrap_or((typed.trim(), ""));
    let is = |name: &str| !word.is_empty() && name.starts_with(&word.to_lowercase());
    let number = |text: &str| {
        text.parse::<usize>().map_err(|_| ChoiceError(format!("`{text}` is not a write's number")))
    };
    let mut wanted = choices.clone();
    match rest.trim() {
        "" if is("yes") => return Ok(ChangesChoice::Send),
        "" if is("no") => return Ok(ChangesChoice::Reject),
        "" if is("later") => return Ok(ChangesChoice::Postpone),
        numbers if is("drop") && !numbers.is_empty() => {
            for text in numbers.split([',', '，', '、', ' ']).filter(|text| !text.is_empty()) {
                wanted.drop.push(number(text)?);
                wanted.edit.remove(&number(text)?);
            }
        }
        edit if is("edit") && !edit.is_empty() => {
            let (text, args) = edit.split_once([' ', '=']).unwrap_or((edit, ""));
            let args = value::parse(args)
                .map_err(|why| ChoiceError(format!("the arguments are not JSON: {why}")))?;
            wanted.edit.insert(number(text)?, args);
        }
        _ => {
            return Err(ChoiceError(
                r#"it is not like `yes`, `no`, `later`, `drop 2,5` or `edit 3 {"amount": 10}`"#.into(),
            ));
        }
    }
    if let Some(problem) = changes.problem_with_approval(wanted.clone().into_args().as_ref()) {
        return Err(ChoiceError(problem));
    }
    *choices = wanted;
    Ok(ChangesChoice::Changed)
}
