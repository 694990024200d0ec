//! Checks the keys that agents, workflows and steps have in common: schemas, checks, review, artifacts,
//! limits and approval.

use crate::check::Checker;
use crate::check::templates::TemplateScope;
use crate::diagnostic::KeyPath;
use crate::file::{self, TextOr};
use crate::syntax::yaml::{SyntaxError, parse_yaml};
use convoke_core::config::definition::{ArtifactTemplate, Check, CheckKind, Contract, Review, ToolUse};
use convoke_core::data::schema::Schema;
use convoke_core::data::template::Template;
use convoke_core::data::text::is_inner_path;
use convoke_core::{Expiry, Limits, Work};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use std::num::{NonZeroU32, NonZeroU64};

/// The reviewer's name that means a human.
pub(crate) const PERSON: &str = "person";
/// The default for `rounds`, in `review` and in `redo`.
pub(crate) const DEFAULT_ROUNDS: u32 = 2;

/// The common keys of one agent, workflow or step, as they are written.
pub(crate) struct TaskKeys<'a> {
    pub(crate) input: &'a Option<TextOr<Map<String, Value>>>,
    pub(crate) output: &'a Option<TextOr<Map<String, Value>>>,
    pub(crate) checks: &'a [TextOr<file::Check>],
    pub(crate) review: &'a Option<TextOr<file::Review>>,
    pub(crate) artifacts: &'a IndexMap<String, String>,
    pub(crate) deliver: &'a [TextOr<file::Delivery>],
    pub(crate) limits: &'a file::Limits,
    pub(crate) approve: file::Approval,
}

pub(crate) fn build_limits(raw: &file::Limits) -> Limits {
    let millis = |duration: Option<file::Duration>| duration.map(|duration| duration.millis);
    let [approval, question, uncertain] = match &raw.expiry {
        None => [None; 3],
        Some(file::Expiry::All(all)) => [Some(all.millis); 3],
        Some(file::Expiry::ByKind(each)) => [each.approval, each.question, each.uncertain].map(millis),
    };
    Limits {
        tokens: raw.tokens.map(|tokens| tokens.count),
        cost: raw.cost,
        time: millis(raw.time),
        turns: raw.turns.map(NonZeroU64::get),
        hops: raw.hops,
        tasks: raw.tasks.map(NonZeroU64::get),
        parallel: raw.parallel.map(NonZeroU64::get),
        expiry: Expiry { approval, question, uncertain },
    }
}

/// Why an `input` or `output` is not a JSON Schema.
#[derive(Debug, thiserror::Error)]
enum SchemaError {
    #[error("line {line} of {path}: {message}")]
    Syntax { path: String, line: usize, message: String },
    #[error("it is not a map")]
    NotAMap,
    #[error("{0}")]
    Invalid(String),
}

fn parse_schema_file(path: &str, text: &str) -> Result<Value, SchemaError> {
    match parse_yaml(text) {
        Ok(tree) => Ok(tree.to_json()),
        Err(SyntaxError { message, span }) => {
            let line = text[..span.start].matches('\n').count() + 1;
            Err(SchemaError::Syntax { path: path.into(), line, message })
        }
    }
}

fn compile_schema(json: Value) -> Result<Schema, SchemaError> {
    let json = convoke_core::data::value::check_depth(json)
        .map_err(|error| SchemaError::Invalid(error.to_string()))?;
    Ok(Schema::new(json))
}

fn validate_schema(schema: &Schema) -> Result<(), SchemaError> {
    if !schema.json().is_object() {
        return Err(SchemaError::NotAMap);
    }
    match schema.compile_error() {
        Some(reason) => Err(SchemaError::Invalid(reason.to_string())),
        None => Ok(()),
    }
}

/// Whether a schema has none of the usual keywords, as when its fields are written without `properties`.
fn accepts_anything(schema: &Schema) -> bool {
    let keywords =
        ["type", "properties", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "items", "required"];
    keywords.iter().all(|key| schema.json().get(key).is_none())
}

impl Checker<'_> {
    /// `authors` names the agents that produce the output, since none of them may review it.
    pub(crate) fn build_task_keys(
        &mut self,
        raw: TaskKeys,
        at: &KeyPath,
        scope: &TemplateScope,
        authors: &[&str],
    ) -> Contract {
        let scope = scope.and("output");
        let checks = raw
            .checks
            .iter()
            .enumerate()
            .filter_map(|(index, check)| self.build_check(check, &at.key("checks").key(index), &scope));
        let checks = checks.collect();
        let deliver = self.build_deliveries(raw.deliver, &at.key("deliver"), &scope);
        let artifacts = raw.artifacts.iter().filter_map(|(name, path)| {
            self.build_artifact(name, path, &at.key("artifacts").key(name), &scope)
        });
        Contract {
            artifacts: artifacts.collect(),
            deliver,
            checks,
            input: raw.input.as_ref().and_then(|schema| self.load_schema(schema, &at.key("input"))),
            output: raw.output.as_ref().and_then(|schema| self.load_schema(schema, &at.key("output"))),
            review: raw
                .review
                .as_ref()
                .and_then(|review| self.build_review(review, &at.key("review"), authors)),
            limits: build_limits(raw.limits),
            approve: raw.approve == file::Approval::Start(true),
            approves_changes: raw.approve == file::Approval::Of(file::Approved::Changes),
        }
    }

    /// Loads a schema that is given inline or as a file's path.
    fn load_schema(&mut self, raw: &TextOr<Map<String, Value>>, at: &KeyPath) -> Option<Schema> {
        let json = match raw {
            TextOr::Map(fields) => Ok(Value::Object(fields.clone())),
            TextOr::Text(path) => parse_schema_file(path, &self.read_file(path, at)?),
        };
        let schema = match json.and_then(compile_schema) {
            Ok(schema) => schema,
            Err(error) => {
                self.report_invalid_schema(&error, at);
                return None;
            }
        };
        if let Err(error) = validate_schema(&schema) {
            self.report_invalid_schema(&error, at);
        } else if accepts_anything(&schema) {
            let help = "Write `type: object`, and put the fields under `properties`.";
            self.diagnostics.warn(at, "this schema lets any value through", Some(help.into()));
        }
        Some(schema)
    }

    fn report_invalid_schema(&mut self, error: &SchemaError, at: &KeyPath) {
        self.diagnostics.error(at, format!("this is not a valid JSON Schema: {error}"), None);
    }

    /// Builds the tool call of a check or an `undo`.
    pub(crate) fn build_tool_use(
        &mut self,
        tool: &str,
        args: Option<&Value>,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Option<ToolUse> {
        let args = self.compile_template(args.unwrap_or(&json!({})), &at.key("args"), scope);
        let tool = self.resolve_tool(tool, &at.key("tool"))?;
        self.use_script(&tool, Some(&args.0), at);
        Some(ToolUse { tool, args })
    }

    fn build_check(
        &mut self,
        raw: &TextOr<file::Check>,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Option<Check> {
        let raw = match raw {
            TextOr::Map(raw) => raw,
            TextOr::Text(word) => {
                let is_cited = word.trim().eq_ignore_ascii_case("cited");
                &file::Check { cited: is_cited.then(|| "output".into()), ..file::Check::default() }
            }
        };
        let test = match (&raw.expr, &raw.grounded, &raw.cited, &raw.tool, &raw.script, &raw.args) {
            (Some(source), None, None, None, None, None) => {
                CheckKind::Expr(self.compile_expression(source, &at.key("expr"), scope))
            }
            (None, Some(source), None, None, None, None) => {
                CheckKind::Grounded(self.compile_expression(source, &at.key("grounded"), scope))
            }
            (None, None, Some(source), None, None, None) => {
                let source = if source == "true" { "output" } else { source };
                CheckKind::Cited(self.compile_expression(source, &at.key("cited"), scope))
            }
            (None, None, None, Some(tool), None, args) => {
                CheckKind::Tool(self.build_tool_use(tool, args.as_ref(), at, scope)?)
            }
            (None, None, None, None, Some(path), args) => {
                CheckKind::Tool(self.build_script_check(path, args.as_ref(), at, scope)?)
            }
            _ => {
                self.diagnostics.incomplete(
                    at,
                    "a check is one of `expr`, `grounded`, `cited`, `tool` and `script`, and only the last two \
                     take `args`",
                    "Give exactly one.",
                );
                return None;
            }
        };
        let message = raw
            .message
            .as_deref()
            .map(|message| self.compile_template(&message.into(), &at.key("message"), scope));
        Some(Check { test, message })
    }

    fn build_review(&mut self, raw: &TextOr<file::Review>, at: &KeyPath, authors: &[&str]) -> Option<Review> {
        let (by, rounds, at) = match raw {
            TextOr::Text(by) => (by, DEFAULT_ROUNDS, at.clone()),
            TextOr::Map(review) => {
                (&review.by, review.rounds.map_or(DEFAULT_ROUNDS, NonZeroU32::get), at.key("by"))
            }
        };
        if by.trim().eq_ignore_ascii_case(PERSON) {
            return Some(Review { by: None, rounds });
        }
        let message = match self.resolve_work(by, &at)? {
            Work::Agent(name) if authors.contains(&name.as_str()) => {
                format!("`{name}` cannot review its own work")
            }
            Work::Agent(name) => return Some(Review { by: Some(name), rounds }),
            _ => "a workflow cannot review".into(),
        };
        self.diagnostics.error(&at, message, Some("Name another agent, or `person`.".into()));
        None
    }

    fn build_artifact(
        &mut self,
        name: &str,
        path: &str,
        at: &KeyPath,
        scope: &TemplateScope,
    ) -> Option<ArtifactTemplate> {
        // A name that is a template is checked when it is rendered.
        if !name.contains('{') && !is_inner_path(name) {
            let help = "Use a name such as report.md or tables/cases.csv.";
            self.diagnostics.error(
                &at.on_key(),
                "an artifact's name must stay inside the output folder",
                Some(help.into()),
            );
        }
        let name = self.compile_template(&name.into(), &at.on_key(), scope);
        let source = self.read_file(path, at)?;
        let source = self.inline_includes(&source, at);
        self.check_template_names(
            Template(source.as_str().into()).names(),
            at,
            scope,
            &format!("in {path}, "),
        );
        Some(ArtifactTemplate { name, source })
    }
}
