//! Ordering in templates and conditions. Jinja puts all text above all numbers, and null below them, so an amount
//! that came as the text "9.50" would be more than 1000. Here text that spells a number is ordered as that number.
//! Anything else that is compared with a number is an error.

use super::invalid;
use minijinja::machinery::{
    CodeGenerator, Instruction, Instructions, eval, make_string_output, parse, parse_expr,
};
use minijinja::value::Kwargs;
use minijinja::{AutoEscape, Environment, Error, Value};
use std::cmp::Ordering;

const COMPARABLE: &str = "_comparable";

pub(super) fn add_functions(environment: &mut Environment) {
    environment.add_function(COMPARABLE, |left: Value, right: Value| {
        // Unpacking leaves the first item on top of the stack, where the right operand belongs.
        comparable(left, right).map(|(left, right)| vec![right, left])
    });
    type Predicate = fn(Ordering) -> bool;
    let tests: [(&[&str], Predicate); 4] = [
        (&["lt", "lessthan", "<"], Ordering::is_lt),
        (&["le", "<="], Ordering::is_le),
        (&["gt", "greaterthan", ">"], Ordering::is_gt),
        (&["ge", ">="], Ordering::is_ge),
    ];
    for (names, holds) in tests {
        for name in names {
            environment.add_test(*name, move |left: Value, right: Value| {
                comparable(left, right).map(|(left, right)| holds(left.cmp(&right)))
            });
        }
    }
}

pub(super) fn evaluate<'a>(
    environment: &'a Environment<'a>,
    source: &'a str,
    root: Value,
) -> Result<Value, Error> {
    let mut generator = CodeGenerator::new("expression", source);
    generator.compile_expr(&parse_expr(source)?);
    let value = run(environment, generator, root, AutoEscape::None, &mut String::new())?;
    Ok(value.unwrap_or_default())
}

pub(super) fn render<'a>(
    environment: &'a Environment<'a>,
    source: &'a str,
    root: Value,
    escape: AutoEscape,
) -> Result<String, Error> {
    let mut generator = CodeGenerator::new("template", source);
    generator.compile_stmt(&parse(source, "template", super::syntax())?);
    let mut text = String::new();
    run(environment, generator, root, escape, &mut text)?;
    Ok(text)
}

fn run<'a>(
    environment: &'a Environment<'a>,
    generator: CodeGenerator<'a>,
    root: Value,
    escape: AutoEscape,
    output: &mut String,
) -> Result<Option<Value>, Error> {
    let (mut code, mut blocks) = generator.finish();
    convert_operands(&mut code);
    blocks.values_mut().for_each(convert_operands);
    let (value, _) = eval(environment, &code, root, &blocks, &mut make_string_output(output), escape)?;
    Ok(value)
}

/// Makes each ordering operator pass its operands through [`comparable`] first. Inserting instructions would shift
/// the targets of jumps, so the operator moves to the end of the code, and a jump takes its place.
fn convert_operands(code: &mut Instructions) {
    let end = code.add(Instruction::Jump(0));
    let mut last = end;
    for position in 0..end {
        let line = code.get_line(position).and_then(|line| u16::try_from(line).ok()).unwrap_or_default();
        let Some(
            operator @ (Instruction::Lt
            | Instruction::Lte
            | Instruction::Gt
            | Instruction::Gte
            | Instruction::CompareAndPreserve(_)),
        ) = code.get_mut(position)
        else {
            continue;
        };
        let operator = std::mem::replace(operator, Instruction::Jump(last + 1));
        code.add_with_line(Instruction::CallFunction(COMPARABLE, Some(2)), line);
        code.add(Instruction::UnpackList(2));
        code.add(operator);
        last = code.add(Instruction::Jump(position + 1));
    }
    if let Some(exit) = code.get_mut(end) {
        *exit = Instruction::Jump(last + 1);
    }
}

/// The two values in a form in which Jinja orders them correctly.
fn comparable(left: Value, right: Value) -> Result<(Value, Value), Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(invalid("a value that is compared is undefined"));
    }
    let refusal = |value: &Value| {
        let shown = crate::data::text::clip(&format!("{value:?}"), 40).into_owned();
        invalid(format!("{shown} cannot be compared with a number"))
    };
    match (as_number(&left), as_number(&right)) {
        (Some(left), Some(right)) => Ok((left, right)),
        (None, _) if right.is_number() => Err(refusal(&left)),
        (_, None) if left.is_number() => Err(refusal(&right)),
        _ => Ok((left, right)),
    }
}

fn as_number(value: &Value) -> Option<Value> {
    if value.is_number() {
        return Some(value.clone());
    }
    let text = value.as_str()?.trim();
    if let Ok(whole) = text.parse::<i128>() {
        return Some(whole.into());
    }
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
}

/// The result of `sort`, `min` or `max` over numbers of which some are text. `None` leaves the job to Jinja's filter.
pub(super) fn order_numeric_text(filter: &str, args: &[Value]) -> Option<Value> {
    if !matches!(filter, "sort" | "min" | "max") {
        return None;
    }
    let options = Kwargs::try_from(args.get(1).cloned().unwrap_or_default()).ok()?;
    let path = options.peek::<Option<&str>>("attribute").ok()?.unwrap_or_default();
    let is_reversed = filter == "max" || options.peek::<Option<bool>>("reverse").ok()? == Some(true);
    let mut keyed = Vec::new();
    let mut has_text = false;
    for item in args.first()?.try_iter().ok()? {
        let key = super::attribute_at(item.clone(), path).ok()?;
        has_text |= !key.is_number();
        keyed.push((as_number(&key)?, item));
    }
    if !has_text {
        return None;
    }
    keyed.sort_by(|(left, _), (right, _)| if is_reversed { right.cmp(left) } else { left.cmp(right) });
    let mut items = keyed.into_iter().map(|(_, item)| item);
    if filter == "sort" { Some(items.collect::<Vec<_>>().into()) } else { items.next() }
}
