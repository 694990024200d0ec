//! Reads the test cases of a skill or of a whole cluster, from `tests/test_cases.yaml` and from pairs of
//! files in a skill's `examples/`.

mod setup;

pub use setup::{Criterion, Turn};

use crate::diagnostic::{DiagnosticReport, Diagnostics, KeyPath};
use crate::file::{TextOr, optional_keys};
use crate::normalize::shape::{deserialize_tree, schema_of};
use crate::syntax::yaml::parse_yaml;
use convoke_core::data::schema::Schema;
use convoke_core::data::template::Expression;
use convoke_core::data::value;
use convoke_core::journal::changes::{CallPattern, Mock};
use convoke_core::{Secrets, State};
use convoke_skills::SkillFolder;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use setup::{RawCall, RawCriterion, RawTurn};

/// Where the test cases are, relative to a skill's folder or to the cluster file's.
pub const CASES_FILE: &str = "tests/test_cases.yaml";

/// The names that an `expr` expectation can read.
const EXPRESSION_NAMES: [&str; 6] = ["input", "output", "error", "calls", "usage", "artifacts"];

optional_keys! {
    /// A file of test cases, as users write it.
    struct CasesFile {
        /// For a skill, the tools to test it with, each as `server` or `server.pattern`. Default: those of
        /// the first agent that has the skill.
        tools: Option<Vec<String>>,
        /// The test cases.
        cases: Vec<RawCase>,
    }

    /// One test case.
    struct RawCase {
        /// The case's name in reports. Default: `case 1`, `case 2` and so on.
        name: Option<String>,
        /// The request, as text or any other value. Required for a skill.
        input: Option<Value>,
        /// For `convoke eval`, the agent or workflow to run. Default: the `entry`.
        to: Option<String>,
        /// Files to attach to `input`, as paths from the folder that `schema` paths start from.
        attach: Vec<String>,
        /// The messages that come before `input` in one conversation, each as text or as `{input, attach, answer}`.
        /// With no `input`, the last of them takes its place.
        turns: Vec<TextOr<RawTurn>>,
        /// Results to give in place of tools' own: a map from each tool to its result, or a list of
        /// `{tool, args, result}` and `{tool, args, error}`.
        mocks: Option<Value>,
        /// Criteria that a model decides on, each as text or as `{criterion, model}`.
        judge: Vec<TextOr<RawCriterion>>,
        /// What must be true of the run.
        expect: RawExpectations,
    }

    /// What must be true of a case's run. At least one key is required, and all that are given must hold.
    struct RawExpectations {
        /// The state that the run must end in. Default: `completed`.
        state: Option<String>,
        /// Texts that the answer must contain, in any letter case.
        contains: Vec<String>,
        /// Texts that the answer must not contain, in any letter case.
        excludes: Vec<String>,
        /// Regular expressions that must each match somewhere in the answer.
        matches: Vec<String>,
        /// A JSON Schema that the answer must match, inline or as a file's path.
        schema: Option<TextOr<Map<String, Value>>>,
        /// Jinja conditions that must be true. They can read `input`, `output`, `error`, `calls`, `usage` and
        /// `artifacts`.
        expr: Vec<String>,
        /// An example that the answer must resemble.
        like: Option<Value>,
        /// MCP tools that must have been called, each as a name or as `{tool, args}`.
        calls: Vec<TextOr<RawCall>>,
        /// MCP tools that the run must not have called or tried to call.
        never_calls: Vec<TextOr<RawCall>>,
        /// Skills that a model must have loaded. In a skill's own file, `true` and `false` refer to that
        /// skill.
        picked: Vec<String>,
        /// Skills that no model may have loaded.
        not_picked: Vec<String>,
    }
}

/// The checked test cases of one skill or one file.
#[derive(Debug, Default)]
pub struct EvalSuite {
    /// For a skill, the tools to test it with.
    pub tools: Option<Vec<String>>,
    pub cases: Vec<EvalCase>,
}

/// One request, and what must be true of the run that it starts.
#[derive(Clone, Debug)]
pub struct EvalCase {
    pub name: String,
    /// There is at least one, and the expectations are about the last.
    pub turns: Vec<Turn>,
    pub mocks: Vec<Mock>,
    pub criteria: Vec<Criterion>,
    /// The agent or workflow to run, if it is not the entry.
    pub to: Option<String>,
    /// The state that the run must end in.
    pub state: State,
    pub expectations: Vec<Expectation>,
    /// For one of a skill's examples, the file that holds the expected answer.
    pub answer_file: Option<String>,
}

/// One thing that must be true of a case's run. Each `bool` is true if the thing is required, and false if it
/// is forbidden.
#[derive(Clone, Debug)]
pub enum Expectation {
    /// A text in the answer.
    Keyword(String, bool),
    /// A call to this tool.
    ToolCall(CallPattern, bool),
    /// A model's loading of this skill.
    SkillLoaded(String, bool),
    /// The answer matches this regular expression.
    Pattern(Regex),
    /// The answer matches this JSON Schema.
    Schema(Schema),
    /// This Jinja condition is true.
    Expr(Expression),
    /// The answer resembles this example.
    Like(Value),
}

/// Why an expectation cannot be used.
#[derive(Debug, thiserror::Error)]
enum ExpectationError {
    #[error("name the skills here")]
    NoSkillNamed,
    #[error("this is not a regular expression: {0}")]
    InvalidRegex(String),
    #[error("this is not valid Jinja: {0}")]
    InvalidJinja(String),
    #[error(
        "`{0}` is not defined here. There are `input`, `output`, `error`, `calls`, `usage` and `artifacts`"
    )]
    UndefinedName(String),
    #[error("this schema cannot be used: {0}")]
    InvalidSchema(String),
}

impl EvalCase {
    /// Whether the case tests which skills the model chooses to load.
    pub fn tests_skill_selection(&self) -> bool {
        self.expectations.iter().any(|expectation| matches!(expectation, Expectation::SkillLoaded(..)))
    }
}

impl EvalSuite {
    /// Reads a skill's file of test cases, and then adds a case for each of its examples.
    pub fn of_skill(skill: &str, location: &SkillFolder) -> Result<EvalSuite, DiagnosticReport> {
        let files = location.list();
        let is_cases_file =
            |path: &str| path.to_lowercase().replace('-', "_").replace(".yml", ".yaml") == CASES_FILE;
        let mut suite = match files.iter().find(|path| is_cases_file(path)) {
            Some(path) => EvalSuite::read(location, path, Some(skill))?,
            None => EvalSuite::default(),
        };
        for input_file in &files {
            let Some(answer_file) = find_answer_file(input_file, &files) else { continue };
            let expectations = vec![Expectation::Like(read_example(location, answer_file)?)];
            suite.cases.push(EvalCase {
                name: input_file.clone(),
                turns: vec![Turn { input: read_example(location, input_file)?, ..Turn::default() }],
                mocks: Vec::new(),
                criteria: Vec::new(),
                to: None,
                state: State::Completed,
                expectations,
                answer_file: Some(answer_file.clone()),
            });
        }
        Ok(suite)
    }

    /// Splits the cases, in order, into groups that have the same answer file. Each group is run with that
    /// file hidden from the model.
    pub fn by_answer_file(&self) -> impl Iterator<Item = (Option<String>, EvalSuite)> {
        let groups = self.cases.chunk_by(|a, b| a.answer_file == b.answer_file);
        groups.map(|cases| {
            (cases[0].answer_file.clone(), EvalSuite { tools: self.tools.clone(), cases: cases.to_vec() })
        })
    }

    /// Reads a file of test cases. `skill` is set if the file belongs to a skill, which `picked: true` and
    /// `picked: false` then refer to.
    pub fn read(
        location: &SkillFolder,
        path: &str,
        skill: Option<&str>,
    ) -> Result<EvalSuite, DiagnosticReport> {
        let full_path = location.path().join(path);
        let text = location.read(path).map_err(|error| DiagnosticReport::unreadable(&full_path, error))?;
        let mut diagnostics = Diagnostics::new(&full_path, text);
        let file: CasesFile = match diagnostics.parse() {
            Some(tree) => deserialize_tree(&tree, &schema_of::<CasesFile>(), &mut diagnostics),
            None => CasesFile::default(),
        };
        let mut reader = CaseReader { location, skill, diagnostics };
        let cases =
            file.cases.into_iter().enumerate().map(|(index, case)| reader.build_case(case, index)).collect();
        if reader.diagnostics.has_errors() {
            return Err(reader.diagnostics.report(&Secrets::default()));
        }
        Ok(EvalSuite { tools: file.tools, cases })
    }
}

/// Reads an example's input or answer, as JSON if the file is a `.json` one and otherwise as text.
fn read_example(location: &SkillFolder, path: &str) -> Result<Value, DiagnosticReport> {
    let full_path = location.path().join(path);
    let text = location.read(path).map_err(|error| DiagnosticReport::unreadable(&full_path, error))?;
    if path.ends_with(".json") {
        value::parse(&text).map_err(|error| DiagnosticReport::unreadable(&full_path, error))
    } else {
        Ok(text.trim().into())
    }
}

/// If `path` is an example's input, returns the file with its answer. That has the same name, with `output`,
/// `expected` or `expected_output` in place of `input`.
fn find_answer_file<'a>(path: &str, files: &'a [String]) -> Option<&'a String> {
    let stem = |path: &str| path.rsplit_once('.').map_or(path, |(stem, _)| stem).to_lowercase();
    let input = stem(path);
    let (before, after) = input.strip_prefix("examples/")?.rsplit_once("input")?;
    let names =
        ["output", "expected", "expected_output"].map(|word| format!("examples/{before}{word}{after}"));
    files.iter().find(|other| names.contains(&stem(other)))
}

/// Checks the cases of one file.
struct CaseReader<'a> {
    location: &'a SkillFolder,
    skill: Option<&'a str>,
    diagnostics: Diagnostics,
}

impl CaseReader<'_> {
    fn build_case(&mut self, raw: RawCase, index: usize) -> EvalCase {
        let at = KeyPath::default().key("cases").key(index);
        if raw.input.is_none() && raw.turns.is_empty() && self.skill.is_some() {
            self.diagnostics.incomplete(
                &at,
                "this case has no `input`",
                "Give it the request, as text or a map.",
            );
        }
        if raw.to.is_some() && self.skill.is_some() {
            self.diagnostics.error(
                &at.key("to").on_key(),
                "`to` is for `convoke eval`",
                Some("Remove it.".into()),
            );
        }
        let state = match raw.expect.state.as_deref().map(str::parse::<State>).transpose() {
            Ok(state) => state,
            Err(error) => {
                self.diagnostics.error(&at.key("expect").key("state"), error.to_string(), None);
                None
            }
        };
        let expectations = self.build_expectations(raw.expect, &at.key("expect"));
        if expectations.is_empty() && raw.judge.is_empty() && state.is_none() {
            self.diagnostics.incomplete(
                &at.key("expect"),
                "this case expects nothing",
                "Add `expect`, with `contains` or at least `state: completed`.",
            );
        }
        EvalCase {
            name: raw.name.unwrap_or_else(|| format!("case {}", index + 1)),
            turns: self.build_turns(raw.turns, raw.input, raw.attach, &at),
            mocks: self.build_mocks(raw.mocks, &at.key("mocks")),
            criteria: self.build_criteria(raw.judge, &at.key("judge")),
            to: raw.to,
            state: state.unwrap_or(State::Completed),
            expectations,
            answer_file: None,
        }
    }

    fn build_expectations(&mut self, raw: RawExpectations, at: &KeyPath) -> Vec<Expectation> {
        let mut all = Vec::new();
        for (text, is_required) in required_then_forbidden(raw.contains, raw.excludes) {
            all.push(Expectation::Keyword(text, is_required));
        }
        for (call, is_required) in required_then_forbidden(raw.calls, raw.never_calls) {
            let at = at.key(if is_required { "calls" } else { "never_calls" });
            all.push(Expectation::ToolCall(self.build_call(call, &at), is_required));
        }
        all.extend(raw.like.map(Expectation::Like));
        let mut add = |at: KeyPath, result: Result<Expectation, ExpectationError>| match result {
            Ok(expectation) => all.push(expectation),
            Err(error) => self.diagnostics.error(&at, error.to_string(), None),
        };
        for (name, is_required) in required_then_forbidden(raw.picked, raw.not_picked) {
            add(at.key("picked"), skill_expectation(&name, is_required, self.skill));
        }
        for (index, source) in raw.matches.iter().enumerate() {
            add(at.key("matches").key(index), pattern_expectation(source));
        }
        for (index, source) in raw.expr.iter().enumerate() {
            add(at.key("expr").key(index), expression_expectation(source));
        }
        if let Some(schema) = raw.schema {
            add(at.key("schema"), schema_expectation(schema, self.location));
        }
        all
    }
}

/// Pairs each required name with `true`, and then each forbidden one with `false`.
fn required_then_forbidden<T>(required: Vec<T>, forbidden: Vec<T>) -> impl Iterator<Item = (T, bool)> {
    let required = required.into_iter().map(|name| (name, true));
    required.chain(forbidden.into_iter().map(|name| (name, false)))
}

/// `own_skill` is the skill that the file belongs to, if any.
fn skill_expectation(
    name: &str,
    is_required: bool,
    own_skill: Option<&str>,
) -> Result<Expectation, ExpectationError> {
    match (name.trim().to_lowercase().as_str(), own_skill) {
        ("true" | "yes", Some(skill)) => Ok(Expectation::SkillLoaded(skill.into(), is_required)),
        ("false" | "no", Some(skill)) => Ok(Expectation::SkillLoaded(skill.into(), !is_required)),
        ("true" | "false", None) => Err(ExpectationError::NoSkillNamed),
        _ => Ok(Expectation::SkillLoaded(name.trim().into(), is_required)),
    }
}

fn pattern_expectation(source: &str) -> Result<Expectation, ExpectationError> {
    Regex::new(source).map(Expectation::Pattern).map_err(|error| {
        // The last line is the cause. Those above it repeat the pattern.
        ExpectationError::InvalidRegex(error.to_string().lines().last().unwrap_or_default().into())
    })
}

fn expression_expectation(source: &str) -> Result<Expectation, ExpectationError> {
    let expression = Expression::new(source);
    let names = expression.names().map_err(|error| ExpectationError::InvalidJinja(error.to_string()))?;
    for root in names.iter().filter_map(|name| name.split('.').next()) {
        if !EXPRESSION_NAMES.contains(&root) {
            return Err(ExpectationError::UndefinedName(root.into()));
        }
    }
    Ok(Expectation::Expr(expression))
}

fn schema_expectation(
    raw: TextOr<Map<String, Value>>,
    location: &SkillFolder,
) -> Result<Expectation, ExpectationError> {
    fn invalid(reason: impl ToString) -> ExpectationError {
        ExpectationError::InvalidSchema(reason.to_string())
    }
    let json = match raw {
        TextOr::Map(fields) => Value::Object(fields),
        TextOr::Text(path) => {
            let text = location.read(path.trim()).map_err(invalid)?;
            parse_yaml(&text).map_err(invalid)?.to_json()
        }
    };
    let schema = Schema::new(value::check_depth(json).map_err(invalid)?);
    if let Some(reason) = schema.compile_error() {
        return Err(invalid(reason));
    }
    Ok(Expectation::Schema(schema))
}
