//! The keys that agents, workflows and steps share: schemas, checks, review, artifacts and limits.

use super::Checker;
use super::templates::Visible;
use crate::diagnostic::At;
use crate::file::{self, Short};
use convoke_core::definition::{ArtifactTemplate, Check, Review, Terms, Test, ToolUse};
use convoke_core::schema::Schema;
use convoke_core::template::Template;
use convoke_core::text::is_inner_path;
use convoke_core::{Expiry, Limits, Work};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use std::num::{NonZeroU32, NonZeroU64};

pub(super) const PERSON: &str = "person";
pub(super) const ROUNDS: u32 = 2;

pub(super) struct Written<'a> {
    pub(super) input: &'a Option<Short<Map<String, Value>>>,
    pub(super) output: &'a Option<Short<Map<String, Value>>>,
    pub(super) checks: &'a [file::Check],
    pub(super) review: &'a Option<Short<file::Review>>,
    pub(super) artifacts: &'a IndexMap<String, String>,
    pub(super) limits: &'a file::Limits,
    pub(super) approve: bool,
}

pub(super) fn limits(written: &file::Limits) -> Limits {
    let (count, length) = (
        |count: Option<NonZeroU64>| count.map(NonZeroU64::get),
        |length: Option<file::Duration>| length.map(|length| length.0),
    );
    let [approval, question, uncertain] = match &written.expiry {
        None => [None; 3],
        Some(file::Expiry::All(all)) => [Some(all.0); 3],
        Some(file::Expiry::ByKind(each)) => [each.approval, each.question, each.uncertain].map(length),
    };
    Limits {
        tokens: written.tokens.map(|tokens| tokens.0),
        cost: written.cost,
        time: length(written.time),
        turns: count(written.turns),
        hops: written.hops,
        tasks: count(written.tasks),
        parallel: count(written.parallel),
        expiry: Expiry { approval, question, uncertain },
    }
}

impl Checker<'_> {
    /// `authors` are those whose work a review would be of.
    pub(super) fn terms(&mut self, written: Written, at: &At, visible: &Visible, authors: &[&str]) -> Terms {
        let visible = visible.and("output");
        let checks = (0..)
            .zip(written.checks)
            .filter_map(|(index, check)| self.check(check, &at.key("checks").key(index), &visible));
        let checks = checks.collect();
        let artifacts = written
            .artifacts
            .iter()
            .filter_map(|(name, path)| self.artifact(name, path, &at.key("artifacts").key(name), &visible));
        Terms {
            artifacts: artifacts.collect(),
            checks,
            input: written.input.as_ref().and_then(|schema| self.schema(schema, &at.key("input"))),
            output: written.output.as_ref().and_then(|schema| self.schema(schema, &at.key("output"))),
            review: written
                .review
                .as_ref()
                .and_then(|review| self.review(review, &at.key("review"), authors)),
            limits: limits(written.limits),
            approve: written.approve,
        }
    }

    pub(super) fn read(&mut self, path: &str, at: &At) -> Option<String> {
        let help = || Some("This is the path of a file, relative to the cluster file.".into());
        let path = path.trim().replace('\\', "/");
        crate::read_text(&self.path(&path))
            .map_err(|why| self.findings.error(at, format!("cannot read {path}: {why}"), help()))
            .ok()
    }

    fn schema(&mut self, written: &Short<Map<String, Value>>, at: &At) -> Option<Schema> {
        let json = match written {
            Short::Full(fields) => Ok(fields.clone().into()),
            Short::Text(path) => {
                let text = self.read(path, at)?;
                let line = |offset| text[..offset].matches('\n').count() + 1;
                let tree = crate::yaml::parse(&text)
                    .map_err(|(why, span)| format!("line {} of {path}: {why}", line(span.start)));
                tree.map(|tree| tree.to_json())
            }
        };
        let schema = json.and_then(convoke_core::value::bounded).map(Schema::new);
        let fault = match &schema {
            Ok(schema) if !schema.json().is_object() => Some("it is not a map"),
            Ok(schema) => schema.fault(),
            Err(why) => Some(why.as_str()),
        };
        if let Some(fault) = fault {
            self.findings.error(at, format!("this is not a valid JSON Schema: {fault}"), None);
        }
        let keywords =
            ["type", "properties", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "items", "required"];
        if fault.is_none()
            && schema.as_ref().is_ok_and(|schema| keywords.iter().all(|key| schema.json().get(key).is_none()))
        {
            let help = "Write `type: object`, and put the fields under `properties`.";
            self.findings.warn(at, "this schema lets any value through", Some(help.into()));
        }
        schema.ok()
    }

    pub(super) fn tool_use(
        &mut self,
        tool: &str,
        args: Option<&Value>,
        at: &At,
        visible: &Visible,
    ) -> Option<ToolUse> {
        let args = self.template(args.unwrap_or(&json!({})), &at.key("args"), visible);
        let tool = self.tool(tool, &at.key("tool"))?;
        self.use_script(&tool, Some(&args.0), at);
        Some(ToolUse { tool, args })
    }

    fn check(&mut self, written: &file::Check, at: &At, visible: &Visible) -> Option<Check> {
        let test = match (&written.expr, &written.grounded, &written.tool, &written.script, &written.args) {
            (Some(source), None, None, None, None) => {
                Test::Expr(self.expression(source, &at.key("expr"), visible))
            }
            (None, Some(source), None, None, None) => {
                Test::Grounded(self.expression(source, &at.key("grounded"), visible))
            }
            (None, None, Some(tool), None, args) => {
                Test::Tool(self.tool_use(tool, args.as_ref(), at, visible)?)
            }
            (None, None, None, Some(path), args) => {
                Test::Tool(self.script_check(path, args.as_ref(), at, visible)?)
            }
            _ => {
                self.findings.lacks(
                    at,
                    "a check is one of `expr`, `grounded`, `tool` and `script`, and only the last two \
                     take `args`",
                    "Give exactly one.",
                );
                return None;
            }
        };
        let message = written
            .message
            .as_deref()
            .map(|message| self.template(&message.into(), &at.key("message"), visible));
        Some(Check { test, message })
    }

    fn review(&mut self, written: &Short<file::Review>, at: &At, authors: &[&str]) -> Option<Review> {
        let (by, rounds, at) = match written {
            Short::Text(by) => (by, ROUNDS, at.clone()),
            Short::Full(review) => (&review.by, review.rounds.map_or(ROUNDS, NonZeroU32::get), at.key("by")),
        };
        if by.trim().eq_ignore_ascii_case(PERSON) {
            return Some(Review { by: None, rounds });
        }
        let fault = match self.work(by, &at)? {
            Work::Agent(name) if authors.contains(&name.as_str()) => {
                format!("`{name}` cannot review its own work")
            }
            Work::Agent(name) => return Some(Review { by: Some(name), rounds }),
            _ => "a workflow cannot review".into(),
        };
        self.findings.error(&at, fault, Some("Name another agent, or `person`.".into()));
        None
    }

    fn artifact(&mut self, name: &str, path: &str, at: &At, visible: &Visible) -> Option<ArtifactTemplate> {
        if !name.contains('{') && !is_inner_path(name) {
            let help = "Use a name such as report.md or tables/cases.csv.";
            self.findings.error(
                &at.on_key(),
                "an artifact's name must stay inside the output folder",
                Some(help.into()),
            );
        }
        let name = self.template(&name.into(), &at.on_key(), visible);
        let source = self.read(path, at)?;
        let source = self.with_included(&source, at);
        self.check_reads(Template(source.as_str().into()).names(), at, visible, &format!("in {path}, "));
        Some(ArtifactTemplate { name, source })
    }
}
