//! `<`, `<=`, `>` and `>=` in expressions. Jinja puts all text above all numbers, and null below them, so an amount
//! that came as the text "9.50" would be more than 1000. Here it is compared as the number that it is, and anything
//! else that is set against a number is an error.

use super::invalid;
use minijinja::machinery::{CodeGenerator, Instruction, eval, make_string_output, parse_expr};
use minijinja::{AutoEscape, Environment, Error, Value};
use std::cmp::Ordering;

pub(super) fn add_functions(environment: &mut Environment) {
    environment.add_function("_lt", |left: Value, right: Value| order(left, right).map(Ordering::is_lt));
    environment.add_function("_le", |left: Value, right: Value| order(left, right).map(Ordering::is_le));
    environment.add_function("_gt", |left: Value, right: Value| order(left, right).map(Ordering::is_gt));
    environment.add_function("_ge", |left: Value, right: Value| order(left, right).map(Ordering::is_ge));
}

/// Evaluates the expression with those functions in place of the operators.
pub(super) fn evaluate<'a>(
    environment: &'a Environment<'a>,
    source: &'a str,
    root: Value,
) -> Result<Value, Error> {
    let mut generator = CodeGenerator::new("expression", source);
    generator.compile_expr(&parse_expr(source)?);
    let (mut code, blocks) = generator.finish();
    for position in 0.. {
        let Some(instruction) = code.get_mut(position) else { break };
        let function = match instruction {
            Instruction::Lt => "_lt",
            Instruction::Lte => "_le",
            Instruction::Gt => "_gt",
            Instruction::Gte => "_ge",
            _ => continue,
        };
        *instruction = Instruction::CallFunction(function, Some(2));
    }
    let mut unused = String::new();
    let (value, _) =
        eval(environment, &code, root, &blocks, &mut make_string_output(&mut unused), AutoEscape::None)?;
    Ok(value.unwrap_or_default())
}

fn order(left: Value, right: Value) -> Result<Ordering, Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(invalid("a value that is compared is undefined"));
    }
    if left.is_number() == right.is_number() {
        return Ok(left.cmp(&right));
    }
    let number = |value: Value| {
        let parsed =
            value.as_str().and_then(|text| text.trim().parse::<f64>().ok()).filter(|it| it.is_finite());
        match parsed {
            Some(number) => Ok(Value::from(number)),
            None if value.is_number() => Ok(value),
            None => Err(invalid(format!(
                "{} cannot be compared with a number",
                crate::text::clip(&format!("{value:?}"), 40)
            ))),
        }
    };
    Ok(number(left)?.cmp(&number(right)?))
}
