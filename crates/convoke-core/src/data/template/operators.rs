//! Operators and tests that take text which spells a number as that number. In plain Jinja, `"9.50"` is more than
//! 1000, differs from 9.5, and is repeated by `* 3`.

use super::invalid;
use super::numbers::{Reading, not_a_number};
use minijinja::machinery::{
    CodeGenerator, Instruction, Instructions, Token, eval, make_string_output, parse, parse_expr, tokenize,
};
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, State, Value, tests};

/// Puts two operands in a form in which Jinja's own operator gives the right result.
type Conversion = fn(Value, Value) -> Result<(Value, Value), Error>;

const ORDERING: &str = "_for_ordering";
const EQUALITY: &str = "_for_equality";
const MEMBERSHIP: &str = "_for_membership";
const ARITHMETIC: &str = "_for_arithmetic";

pub(super) fn add_functions(environment: &mut Environment) {
    let conversions: [(&str, Conversion); 4] = [
        (ORDERING, for_ordering),
        (EQUALITY, for_equality),
        (MEMBERSHIP, for_membership),
        (ARITHMETIC, for_arithmetic),
    ];
    for (name, convert) in conversions {
        environment.add_function(name, move |left: Value, right: Value| {
            // Unpacking leaves the first item on top of the stack, where the right operand belongs.
            convert(left, right).map(|(left, right)| vec![right, left])
        });
    }
    type Predicate = fn(&Value, &Value) -> bool;
    let comparisons: [(&[&str], Conversion, Predicate); 6] = [
        (&["lt", "lessthan", "<"], for_ordering, Value::lt),
        (&["le", "<="], for_ordering, Value::le),
        (&["gt", "greaterthan", ">"], for_ordering, Value::gt),
        (&["ge", ">="], for_ordering, Value::ge),
        (&["eq", "equalto", "=="], for_equality, Value::eq),
        (&["ne", "!="], for_equality, Value::ne),
    ];
    for (names, convert, holds) in comparisons {
        for name in names {
            environment.add_test(*name, move |left: Value, right: Value| {
                convert(left, right).map(|(left, right)| holds(&left, &right))
            });
        }
    }
    environment.add_test("in", |state: &State, value: Value, list: Value| {
        let (value, list) = for_membership(value, list)?;
        tests::is_in(state, &value, &list)
    });
}

pub(super) fn evaluate(environment: &Environment, source: &str, root: Value) -> Result<Value, Error> {
    let source = prevent_folding(source, true);
    let mut generator = CodeGenerator::new("expression", &source);
    generator.compile_expr(&parse_expr(&source)?);
    let value = run(environment, generator, root, AutoEscape::None, &mut String::new())?;
    Ok(value.unwrap_or_default())
}

pub(super) fn render(
    environment: &Environment,
    source: &str,
    root: Value,
    escape: AutoEscape,
) -> Result<String, Error> {
    let source = prevent_folding(source, false);
    let mut generator = CodeGenerator::new("template", &source);
    generator.compile_stmt(&parse(&source, "template", super::syntax())?);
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

/// The compiler evaluates an operator between two literals itself, with no conversion. It leaves filters until run
/// time, so a literal such as `'9.50'` becomes `('9.50'|string)`.
fn prevent_folding(source: &str, is_expression: bool) -> String {
    let tokens: Vec<_> = tokenize(source, is_expression, super::syntax()).map_while(Result::ok).collect();
    let is_text = |token: &Token| matches!(token, Token::Str(_) | Token::String(_));
    let mut rewritten = String::new();
    let mut copied = 0;
    // Adjacent literals are parts of one text, and are left alone.
    for run in tokens.chunk_by(|(left, _), (right, _)| is_text(left) && is_text(right)) {
        if let [(Token::Str(text), span)] = run
            && matches!(Reading::of(&Value::from(*text)), Reading::Number(_) | Reading::Formatted)
        {
            let (start, end) = (span.start_offset as usize, span.end_offset as usize);
            rewritten.extend([&source[copied..start], "(", &source[start..end], "|string)"]);
            copied = end;
        }
    }
    rewritten + &source[copied..]
}

/// Makes each operator pass its operands through its [`Conversion`] first. Inserting instructions would shift the
/// targets of jumps, so the operator moves to the end of the code, and a jump takes its place.
fn convert_operands(code: &mut Instructions) {
    let end = code.add(Instruction::Jump(0));
    let mut last = end;
    for position in 0..end {
        let line = code.get_line(position).and_then(|line| u16::try_from(line).ok()).unwrap_or_default();
        let Some(operator) = code.get_mut(position) else { continue };
        let Some(conversion) = conversion_name(operator) else { continue };
        let operator = std::mem::replace(operator, Instruction::Jump(last + 1));
        code.add_with_line(Instruction::CallFunction(conversion, Some(2)), line);
        code.add(Instruction::UnpackList(2));
        code.add(operator);
        last = code.add(Instruction::Jump(position + 1));
    }
    if let Some(exit) = code.get_mut(end) {
        *exit = Instruction::Jump(last + 1);
    }
}

fn conversion_name(operator: &Instruction) -> Option<&'static str> {
    use Instruction::{
        Add, CompareAndPreserve, Div, Eq, Gt, Gte, In, IntDiv, Lt, Lte, Mul, Ne, Pow, Rem, Sub,
    };
    match operator {
        Lt | Lte | Gt | Gte => Some(ORDERING),
        // Like `==`, `+` has its own meaning for two texts.
        Eq | Ne | Add => Some(EQUALITY),
        In => Some(MEMBERSHIP),
        Sub | Mul | Div | IntDiv | Rem | Pow => Some(ARITHMETIC),
        // A link in a chain such as `a == b == 0`. minijinja does not export the type of `comparison`.
        CompareAndPreserve(comparison) => match format!("{comparison:?}").as_str() {
            "Eq" | "Ne" => Some(EQUALITY),
            "In" | "NotIn" => Some(MEMBERSHIP),
            _ => Some(ORDERING),
        },
        _ => None,
    }
}

fn for_ordering(left: Value, right: Value) -> Result<(Value, Value), Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(invalid("a value that is compared is undefined"));
    }
    match (Reading::of(&left), Reading::of(&right)) {
        (Reading::Number(left), Reading::Number(right)) => Ok((left, right)),
        // Next to a version or an id, text such as "1.2" is one too.
        (Reading::Number(_), Reading::Code) if !left.is_number() => Ok((left, right)),
        (Reading::Code, Reading::Number(_)) if !right.is_number() => Ok((left, right)),
        (Reading::Formatted, _) | (_, Reading::Number(_)) => Err(not_a_number(&left)),
        (_, Reading::Formatted) | (Reading::Number(_), _) => Err(not_a_number(&right)),
        _ => Ok((left, right)),
    }
}

/// Converts text only if the other operand is a real number, so the ids "007" and "7" still differ.
fn for_equality(left: Value, right: Value) -> Result<(Value, Value), Error> {
    if left.is_number() || right.is_number() { for_arithmetic(left, right) } else { Ok((left, right)) }
}

/// Replaces the value with the item of the list that it equals, if there is one.
fn for_membership(value: Value, list: Value) -> Result<(Value, Value), Error> {
    let is_list = matches!(list.kind(), ValueKind::Seq | ValueKind::Iterable);
    if is_list && matches!(Reading::of(&value), Reading::Number(_) | Reading::Formatted) {
        for item in list.try_iter()? {
            let (left, right) = for_equality(value.clone(), item.clone())?;
            if left == right {
                return Ok((item, list));
            }
        }
    }
    Ok((value, list))
}

/// Other text is left to Jinja, which repeats it for `*` and refuses it for the rest.
fn for_arithmetic(left: Value, right: Value) -> Result<(Value, Value), Error> {
    match (Reading::of(&left), Reading::of(&right)) {
        (Reading::Number(left), Reading::Number(right)) => Ok((left, right)),
        (Reading::Formatted, _) => Err(not_a_number(&left)),
        (_, Reading::Formatted) => Err(not_a_number(&right)),
        _ => Ok((left, right)),
    }
}
