//! Jinja templates and conditions, set up so that a condition never fails open: an undefined name, a missing
//! attribute and a loop over null are all errors. Rendered text is never rendered again.

mod escapes;
mod lists;
mod numbers;
mod operators;
mod strict_lists;

use crate::data::error::message_error;
use crate::data::text::occurs_whole;
use crate::data::value;
use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, Serde, ValueKind};
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value as TemplateValue, filters,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use strict_lists::{check_list, guard_loops, not_null};

/// Bounds the work of one rendering. A table of 10,000 rows needs well under a tenth of it.
const FUEL: u64 = 20_000_000;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(environment);

message_error! {
    /// A template or an expression has a syntax error, or cannot be evaluated with the values at hand.
    pub struct TemplateError;
}

/// A Jinja expression, without braces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Expression(pub String);

/// A value whose strings are templates. A string that is one `{{ … }}` alone keeps its value's type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template(pub Value);

/// The variables that a template can read. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Scope(BTreeMap<String, TemplateValue>);

/// Converts a value to minijinja's representation. Callers keep the result where they use it often.
pub(crate) fn to_template_value(value: &impl Serialize) -> TemplateValue {
    TemplateValue::from(Serde(value))
}

impl Scope {
    pub fn with(self, name: &str, value: &impl Serialize) -> Self {
        self.with_converted(name, to_template_value(value))
    }

    pub(crate) fn with_converted(mut self, name: &str, value: TemplateValue) -> Self {
        self.0.insert(name.to_owned(), value);
        self
    }

    fn root(&self) -> TemplateValue {
        TemplateValue::from(self.0.clone())
    }

    /// The parts of this scope that `names` reach, to carry into another task.
    pub(crate) fn excerpt(&self, names: &BTreeSet<String>) -> serde_json::Map<String, Value> {
        let mut excerpt = serde_json::Map::new();
        for name in names {
            let mut parts = name.split('.');
            let Some((top, whole)) = parts.next().and_then(|top| self.0.get_key_value(top)) else { continue };
            let is_keyed_by_step = matches!(top.as_str(), "steps" | "states" | "errors");
            match parts.next() {
                Some(step) if is_keyed_by_step => {
                    let part = whole.get_attr(step).ok().and_then(|part| to_json(&part).ok());
                    excerpt.entry(top).or_insert(Value::Null)[step] = part.unwrap_or_default();
                }
                _ => {
                    excerpt.insert(top.clone(), to_json(whole).unwrap_or_default());
                }
            }
        }
        excerpt
    }
}

impl Expression {
    /// Takes an expression with or without `{{ }}` around it.
    pub fn new(source: &str) -> Self {
        Self(lone_expression(source).unwrap_or(source).trim().to_owned())
    }

    /// The dotted names that it reads, or its syntax error.
    pub fn names(&self) -> Result<BTreeSet<String>, TemplateError> {
        let names = ENVIRONMENT.compile_expression(&self.0).map_err(describe)?.undeclared_variables(true);
        Ok(without_globals(names.into_iter().chain(scan(&self.0, true)?)))
    }

    fn evaluate(&self, scope: &Scope) -> Result<TemplateValue, TemplateError> {
        let value = operators::evaluate(&ENVIRONMENT, &self.0, scope.root());
        match value {
            Ok(value) if value.is_undefined() => {
                Err(TemplateError::new(format!("`{}` is undefined", self.0)))
            }
            Ok(value) => Ok(value),
            Err(error) => Err(TemplateError::new(format!("in `{}`: {}", self.0, describe(error)))),
        }
    }

    pub(crate) fn value(&self, scope: &Scope) -> Result<Value, TemplateError> {
        to_json(&self.evaluate(scope)?)
            .map_err(|error| TemplateError::new(format!("in `{}`: {error}", self.0)))
    }

    /// The values of the names that it reads.
    pub(crate) fn values_read(&self, scope: &Scope) -> Vec<Value> {
        let value = |name: &String| {
            // The end of a dotted name may be a method.
            let step = |value: TemplateValue, part| {
                value.get_attr(part).ok().filter(|attribute| !attribute.is_undefined()).unwrap_or(value)
            };
            let (top, rest) = name.split_once('.').unwrap_or((name, ""));
            to_json(&rest.split('.').fold(scope.0.get(top)?.clone(), step)).ok()
        };
        self.names().unwrap_or_default().iter().filter_map(value).collect()
    }

    /// Evaluates the expression as a condition.
    pub fn is_true(&self, scope: &Scope) -> Result<bool, TemplateError> {
        Ok(self.evaluate(scope)?.is_true())
    }
}

impl Template {
    /// The dotted names that it reads, or its first syntax error.
    pub fn names(&self) -> Result<BTreeSet<String>, TemplateError> {
        let mut names = BTreeSet::new();
        for source in value::leaves(&self.0).filter_map(Value::as_str) {
            names.extend(without_globals(
                ENVIRONMENT.template_from_str(source).map_err(describe)?.undeclared_variables(true),
            ));
            names.extend(scan(source, false)?);
        }
        Ok(names)
    }

    pub fn value(&self, scope: &Scope) -> Result<Value, TemplateError> {
        fn fill(template: &Value, scope: &Scope) -> Result<Value, TemplateError> {
            match template {
                Value::String(source) => match lone_expression(source) {
                    Some(expression) => Expression::new(expression).value(scope),
                    None => render(source, scope).map(Value::from),
                },
                Value::Array(items) => items.iter().map(|item| fill(item, scope)).collect(),
                Value::Object(fields) => {
                    fields.iter().map(|(key, field)| Ok((key.clone(), fill(field, scope)?))).collect()
                }
                other => Ok(other.clone()),
            }
        }
        value::check_depth(fill(&self.0, scope)?).map_err(TemplateError::new)
    }

    pub(crate) fn text(&self, scope: &Scope) -> Result<String, TemplateError> {
        Ok(value::to_text(&self.value(scope)?).into_owned())
    }
}

/// Renders `source` as text. If `name` ends in `.html`, `.htm`, `.svg` or `.xml`, values are escaped.
pub(crate) fn render_file(name: &str, source: &str, scope: &Scope) -> Result<String, TemplateError> {
    let escape = match name.to_ascii_lowercase().rsplit('.').next() {
        Some("html" | "htm" | "svg" | "xml") => AutoEscape::Html,
        _ => AutoEscape::None,
    };
    operators::render(&ENVIRONMENT, &guard_loops(source), scope.root(), escape).map_err(describe)
}

fn render(source: &str, scope: &Scope) -> Result<String, TemplateError> {
    if source.contains('{') { render_file("text", source, scope) } else { Ok(source.to_owned()) }
}

/// Renders one of Convoke's own prompt files, which is compiled at its first use.
pub fn render_prompt(source: &'static str, scope: Scope) -> String {
    static COMPILED: LazyLock<Mutex<BTreeMap<(usize, usize), minijinja::Template>>> =
        LazyLock::new(Mutex::default);
    const TESTED: &str = "the prompt files are covered by tests";
    // The text's address and length are quicker to compare than the text.
    let key = (source.as_ptr().addr(), source.len());
    let compile = || ENVIRONMENT.template_from_str(source).expect(TESTED);
    let template = COMPILED.lock().expect(TESTED).entry(key).or_insert_with(compile).clone();
    let text = template.render(TemplateValue::from(scope.0)).expect(TESTED);
    text.trim_end().to_owned()
}

fn syntax() -> SyntaxConfig {
    let mut syntax = SyntaxConfig::builder();
    syntax.trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true);
    syntax.build().expect("the default delimiters are valid")
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax());
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::String | ValueKind::Number | ValueKind::Undefined => {
            minijinja::escape_formatter(out, state, value)
        }
        _ => minijinja::escape_formatter(out, state, &to_json(value).map_err(invalid)?.to_string().into()),
    });
    environment.add_function("_looped", |list: TemplateValue| not_null(&list).map(|()| list));
    operators::add_functions(&mut environment);
    environment.add_filter("cell", escapes::markdown_cell);
    environment.add_filter("csv", escapes::csv_field);
    environment.add_filter("mentions", |text: &str, part: &str| occurs_whole(part, text));
    macro_rules! guard {
        ($module:ident: $($name:ident)*) => {$(
            let filter = TemplateValue::from_function($module::$name);
            let guarded = move |state: &mut State, args: Rest<minijinja::value::ValueOrKwargs>| {
                let args = args.into_values();
                check_list(stringify!($name), &args)?;
                filter.call(state, &args)
            };
            environment.add_filter(stringify!($name), guarded);
        )*};
    }
    guard!(filters: select reject selectattr rejectattr map list join unique batch slice reverse);
    guard!(lists: sort dictsort groupby min max sum);
    environment
}

/// What stands between the braces, if `source` is one `{{ … }}` and nothing else.
fn lone_expression(source: &str) -> Option<&str> {
    let inner = source.trim().strip_prefix("{{")?.strip_suffix("}}")?;
    // `{{-` strips whitespace, and is not a minus sign.
    let is_expression = !inner.starts_with('-') && ENVIRONMENT.compile_expression(inner).is_ok();
    is_expression.then_some(inner)
}

fn to_json(value: &TemplateValue) -> Result<Value, TemplateError> {
    fn defined(value: &TemplateValue, room: usize) -> Result<(), TemplateError> {
        let mut parts = match value.kind() {
            ValueKind::Undefined => return Err(TemplateError::new("a value is undefined")),
            _ if room == 0 => return Err(TemplateError::new("the value is nested too deeply")),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => value.try_iter().map_err(describe)?,
            _ => return Ok(()),
        };
        parts.try_for_each(|part| match value.kind() {
            ValueKind::Map => defined(&value.get_item(&part).map_err(describe)?, room - 1),
            _ => defined(&part, room - 1),
        })
    }
    defined(value, value::MAX_DEPTH + 8)?;
    serde_json::to_value(value).map_err(TemplateError::new)
}

/// Checks what the compiler leaves until run time. It rejects an unknown filter, and returns the names that
/// are written as `steps["x"]`.
fn scan(source: &str, is_expression: bool) -> Result<Vec<String>, TemplateError> {
    let tokens: Vec<_> =
        tokenize(source, is_expression, syntax()).map_while(Result::ok).map(|(token, _)| token).collect();
    let mut names = Vec::new();
    for at in 0..tokens.len() {
        match &tokens[at..] {
            [Token::Pipe, Token::Ident(filter), ..]
                if ENVIRONMENT
                    .empty_state()
                    .apply_filter(filter, &[])
                    .is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) =>
            {
                return Err(TemplateError::new(format!("there is no filter `{filter}`")));
            }
            [
                Token::Ident(top @ ("steps" | "states" | "errors")),
                Token::BracketOpen,
                Token::Str(step),
                Token::BracketClose,
                ..,
            ] if at == 0 || !matches!(tokens[at - 1], Token::Dot) => {
                names.push(format!("{top}.{step}"));
            }
            _ => {}
        }
    }
    Ok(names)
}

fn without_globals(names: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    names.into_iter().filter(|name| !ENVIRONMENT.globals().any(|(global, _)| global == name)).collect()
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

fn describe(error: Error) -> TemplateError {
    let what = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    match error.line() {
        Some(line) if line > 1 => TemplateError::new(format!("{what} (line {line})")),
        _ => TemplateError::new(what),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn scope() -> Scope {
        Scope::default()
            .with("rows", &json!([{"ok": true, "name": "甲"}]))
            .with("nothing", &Value::Null)
            .with("said", &"{{ rows }}")
    }

    fn fill(source: &str) -> Result<Value, TemplateError> {
        Template(source.into()).value(&scope())
    }

    #[test]
    fn a_lone_expression_keeps_its_type_and_text_gets_json() {
        assert_eq!(fill("{{ rows | length }}"), Ok(json!(1)));
        assert_eq!(fill("{{ rows[0].ok }} {{ nothing }}"), Ok(json!("true null")));
        assert_eq!(fill("a {{ rows }}"), Ok(json!(r#"a [{"ok":true,"name":"甲"}]"#)));
        assert_eq!(fill("{{ rows | map(attribute='name') | join('、') }}"), Ok(json!("甲")));
        assert_eq!(fill("{% for r in rows if r.ok -%} {{ r.name }}{% endfor %}"), Ok(json!("甲")));
        assert_eq!(fill("{{ 'x' if nothing }}y"), Ok(json!("y")));
    }

    #[test]
    fn a_decimal_that_came_as_text_is_compared_as_a_number() {
        let scope = Scope::default().with("price", &"9.50");
        for (source, holds) in
            [("price > 1000", false), ("10 > price", true), ("price >= 9.5", true), ("price < 'A1'", true)]
        {
            assert_eq!(Expression::new(source).is_true(&scope), Ok(holds), "{source}");
        }
    }

    #[test]
    fn numbers_that_came_as_text_are_ordered_as_numbers_everywhere() {
        let rows = json!([{"price": "100.00"}, {"price": "9.50"}, {"price": 20}]);
        let scope = Scope::default().with("price", &"9.50").with("rows", &rows);
        for (source, expected) in [
            ("{% if price > 1000 %}high{% else %}low{% endif %}", "low"),
            ("{{ price > 1000 }}, {{ 1 < price < 10 }}, {{ 10 < price < 20 }}", "false, true, false"),
            ("{{ price < rows[0].price }} {{ price is gt(1000) }}", "true false"),
            ("{% for r in rows if r.price >= 20 %}{{ r.price }};{% endfor %}", "100.00;20;"),
            ("{% macro m(x) %}{{ x <= 10 }}{% endmacro %}{{ m(price) }}", "true"),
            ("{{ rows | selectattr('price', '>', 50) | map(attribute='price') | join }}", "100.00"),
            ("{{ rows | sort(attribute='price') | map(attribute='price') | join(' ') }}", "9.50 20 100.00"),
            ("{{ rows | map(attribute='price') | max }} {{ ['10', '9'] | min }}", "100.00 9"),
            ("{{ ['9', '10'] | sort(reverse=true) | join(' ') }} {{ ['b', 'a'] | min }}", "10 9 a"),
            ("{{ '12345678901234567890123' < '12345678901234567890124' }}", "true"),
        ] {
            assert_eq!(render(source, &scope).as_deref(), Ok(expected), "{source}");
        }
        assert!(
            render("a\n{% if (price ~ '?') > 5 %}{% endif %}", &scope)
                .unwrap_err()
                .to_string()
                .ends_with("a number (line 2)")
        );
    }

    fn amounts() -> Scope {
        let rows = json!([{"p": "100.00", "n": "a"}, {"p": "9.50", "n": "C"}, {"p": "9.50", "n": "b"}]);
        scope().with("rows", &rows).with("price", &"9.50").with("zero", &"0.00")
    }

    fn check(cases: &[(&str, Value)]) {
        for (source, expected) in cases {
            assert_eq!(Expression::new(source).value(&amounts()).as_ref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn list_filters_take_numeric_text_as_numbers() {
        check(&[
            ("['9.50', none, '100.00', ''] | max", json!("100.00")),
            ("['100.00', none, '9.50', ' '] | min", json!("9.50")),
            ("['100.00', 'N/A', '', '9.50'] | sort", json!(["", "9.50", "100.00", "N/A"])),
            ("{'a': '100', 'b': '9'} | dictsort(by='value')", json!([["b", "9"], ["a", "100"]])),
            ("{'9': 1, '10': 2} | dictsort(reverse=true)", json!([["10", 2], ["9", 1]])),
            ("rows | groupby('p') | map(attribute='grouper') | list", json!(["9.50", "100.00"])),
            ("rows | groupby('x', default='-') | length", json!(1)),
            ("rows | sort(attribute='p, n') | map(attribute='n') | join", json!("bCa")),
            ("[['100', 'a'], ['9', 'b']] | sort | first", json!(["9", "b"])),
            ("(rows | max(attribute='p')).n", json!("a")),
            (
                "[rows | sum(attribute='p'), rows | sum('p', 1), ['1', 2] | sum(start=4)]",
                json!([119.0, 120.0, 7]),
            ),
            ("[[] | max | default(0), [] | sort]", json!([0, []])),
        ]);
    }

    #[test]
    fn dates_versions_and_ids_are_ordered_as_text() {
        check(&[
            ("['A9', 'a10', '7'] | sort", json!(["7", "a10", "A9"])),
            ("['2026-01-05', '2025-12-31', none] | max", json!("2026-01-05")),
            ("['1.3', '1.2.1', '1.2'] | sort", json!(["1.2", "1.2.1", "1.3"])),
            ("['1.2' < '1.2.1', '2026-01-05' > '2026', 'a' < 'b']", json!([true, true, true])),
        ]);
    }

    #[test]
    fn numeric_text_next_to_a_number_is_a_number_and_two_texts_stay_text() {
        check(&[
            ("[price * 3, 1 + price, price - '0.5', '3' * 2, price / 2]", json!([28.5, 10.5, 9.0, 6, 4.75])),
            (
                "[zero != 0, zero == 0, zero is eq 0, zero in [0], 0 not in [zero]]",
                json!([false, true, true, true, false]),
            ),
            ("rows | selectattr('p', 'in', [9.5]) | rejectattr('p', '==', 100) | list | length", json!(2)),
            ("[price + '1', '-' * 3, '1' '2', {'1': 2}['1']]", json!(["9.501", "---", "12", 2])),
            ("['007' == '7', '7' in ['007'], 'N/A' == 0, '$1' == '$1']", json!([false, false, false, true])),
            ("[nothing == zero == 0, nothing != 0 == zero, 0 in [zero] != 1]", json!([false, true, true])),
            ("['9.50' > 1000, '0.00' != 0, '5' < '10' < '20']", json!([false, false, true])),
        ]);
        assert_eq!(fill("é {{ '9.50' > 1000 }} '1' {{ \"2\" * 2 }}"), Ok(json!("é false '1' 4")));
    }

    #[test]
    fn an_amount_that_cannot_be_read_is_an_error() {
        for (source, expected) in [
            ("'1,200.00' > '500'", "is not a plain number"),
            ("['$9.50', '$100.00'] | max", "is not a plain number"),
            ("['9,50 €', '100,00 €'] | sort", "is not a plain number"),
            ("'$9.50' * 3", "is not a plain number"),
            ("'0,00' != 0", "is not a plain number"),
            ("['9.50', 'N/A'] | max", "cannot be used as a number"),
            ("['9.50', ''] | sum", "cannot be used as a number"),
            ("'N/A' > price", "cannot be used as a number"),
            ("nothing < price", "cannot be used as a number"),
            ("rows | sort(attribute='p,price')", "no `price`"),
            ("rows | groupby('price')", "no `price`"),
            ("rows | max(attribute='price')", "no `price`"),
            ("rows | sum(attribute='price')", "no `price`"),
            ("rows | unique(attribute='price')", "no `price`"),
            ("rows | sort(by='p')", "unknown keyword argument"),
        ] {
            let error = Expression::new(source).value(&amounts()).unwrap_err().to_string();
            assert!(error.contains(expected), "{source}: {error}");
        }
    }

    #[test]
    fn the_rows_of_a_large_csv_can_be_read() {
        let source = "{% for line in (text | lines)[1:] if line | trim %}
            {% set sku, quantity, price = line | split(',') | map('trim') %}
            {% if price > 10 %}{{ sku }}: {{ (quantity * price) | round(2) }};{% endif %}
            {% endfor %}";
        let text = format!("sku,quantity,price\n{}\n", "A1, 2, 9.50\nB2,3,19.99\n".repeat(5000));
        let rendered = render(source, &Scope::default().with("text", &text));
        assert_eq!(rendered, Ok("B2: 59.97;".repeat(5000)));
    }

    #[test]
    fn data_is_never_rendered_again() {
        assert_eq!(fill("{{ said }}"), Ok(json!("{{ rows }}")));
        assert_eq!(fill("a {{ said }}"), Ok(json!("a {{ rows }}")));
    }

    #[test]
    fn nothing_fails_open() {
        for source in [
            "{{ missing }}",
            "a {{ missing }}",
            "{{ [rows[0].missing] }}",
            "{{ rows[0].missing != 1 }}",
            "{{ 1 not in nothing }}",
            "{{ nothing | rejectattr('ok') | list | length == 0 }}",
            "{{ nothing | list }}",
            "{{ nothing < 1000 }}",
            "{{ said > 1000 }}",
            "{{ rows[0].missing > 'a' }}",
            "{{ rows | selectattr('late') | list | length == 0 }}",
            "{{ rows | map(attribute='late') | select | list }}",
            "{% for row in nothing %}{% endfor %}",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        ] {
            assert!(fill(source).is_err(), "{source} gave {:?}", fill(source));
        }
    }

    #[test]
    fn text_stays_text_in_files() {
        let scope = Scope::default().with("v", &"=<b>|\"x\"\ny");
        let file = |name, source| render_file(name, source, &scope).unwrap();
        assert_eq!(file("a.HTML", "{{ v }}"), "=&lt;b&gt;|&quot;x&quot;\ny");
        assert_eq!(file("a.md", "{{ v | cell }}"), "=\\<b>\\|\"x\"<br>y");
        assert_eq!(file("a.csv", "{{ v | csv }}"), "\"'=<b>|\"\"x\"\"\ny\"");
    }
}
