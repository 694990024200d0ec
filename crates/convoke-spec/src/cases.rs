//! Test cases for a skill or a whole cluster: `tests/test_cases.yaml`, and the pairs in `examples/`.

use crate::diagnostic::{At, Findings, Report};
use crate::file::{Short, keys};
use crate::shape;
use convoke_core::schema::Schema;
use convoke_core::template::Expression;
use convoke_core::{Secrets, State, value};
use convoke_skills::Home;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub const FILE: &str = "tests/test_cases.yaml";

keys! {
    struct File {
        /// For a skill: the tools that it is tested with, each a server or server.pattern.
        tools: Option<Vec<String>>,
        cases: Vec<WrittenCase>,
    }

    struct WrittenCase {
        name: Option<String>,
        input: Option<Value>,
        /// For `eval`: the agent or workflow.
        to: Option<String>,
        expect: WrittenExpectations,
    }

    struct WrittenExpectations {
        state: Option<String>,
        contains: Vec<String>,
        excludes: Vec<String>,
        matches: Vec<String>,
        schema: Option<Short<Map<String, Value>>>,
        expr: Vec<String>,
        like: Option<Value>,
        calls: Vec<String>,
        never_calls: Vec<String>,
        picked: Vec<String>,
        not_picked: Vec<String>,
    }
}

#[derive(Debug, Default)]
pub struct Suite {
    pub tools: Option<Vec<String>>,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub input: Value,
    pub to: Option<String>,
    pub state: State,
    pub expectations: Vec<Expectation>,
    /// For a skill's example, the file that has its answer.
    pub answer_file: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Expectation {
    /// Each `bool` says whether the thing must be there, or must not.
    Keyword(String, bool),
    Call(String, bool),
    Picked(String, bool),
    Pattern(Regex),
    Schema(Schema),
    Expr(Expression),
    Like(Value),
}

impl Case {
    pub fn asks_for_pick(&self) -> bool {
        self.expectations.iter().any(|expectation| matches!(expectation, Expectation::Picked(..)))
    }
}

impl Suite {
    /// A skill's own cases, then its examples.
    pub fn of_skill(skill: &str, home: &Home) -> Result<Suite, Report> {
        let files = home.list();
        let path =
            files.iter().find(|path| path.to_lowercase().replace('-', "_").replace(".yml", ".yaml") == FILE);
        let mut suite = path.map_or(Ok(Suite::default()), |path| Suite::read(home, path, Some(skill)))?;
        for (input, output) in files.iter().filter_map(|path| Some((path, partner(path, &files)?))) {
            let read = |path: &str| {
                let text = home.read(path).and_then(|text| {
                    if path.ends_with(".json") { value::parse(&text) } else { Ok(text.trim().into()) }
                });
                text.map_err(|why| Report::unreadable(&home.path().join(path), why))
            };
            let expectations = vec![Expectation::Like(read(output)?)];
            suite.cases.push(Case {
                name: input.clone(),
                input: read(input)?,
                to: None,
                state: State::Completed,
                expectations,
                answer_file: Some(output.clone()),
            });
        }
        Ok(suite)
    }

    /// Its cases in order, in groups that may see the same files.
    pub fn by_answer_file(&self) -> impl Iterator<Item = (Option<String>, Suite)> {
        let groups = self.cases.chunk_by(|a, b| a.answer_file == b.answer_file);
        groups.map(|cases| {
            (cases[0].answer_file.clone(), Suite { tools: self.tools.clone(), cases: cases.to_vec() })
        })
    }

    /// In a skill's own file, `picked: true` and `picked: false` are about that `skill`.
    pub fn read(home: &Home, path: &str, skill: Option<&str>) -> Result<Suite, Report> {
        let shown = home.path().join(path);
        let mut findings =
            Findings::new(&shown, home.read(path).map_err(|why| Report::unreadable(&shown, why))?);
        let file: File = findings
            .parse()
            .map(|tree| shape::read(&tree, &shape::schema_of::<File>(), &mut findings))
            .unwrap_or_default();
        let mut reader = Reader { home, skill, findings };
        let cases = (0..).zip(file.cases).map(|(index, case)| reader.case(case, index)).collect();
        if reader.findings.has_errors() {
            return Err(reader.findings.report(&Secrets::default()));
        }
        Ok(Suite { tools: file.tools, cases })
    }
}

/// The file that holds the answer to this one, if this is an example's input.
fn partner<'a>(path: &str, files: &'a [String]) -> Option<&'a String> {
    let stem = |path: &str| path.rsplit_once('.').map_or(path, |(stem, _)| stem).to_lowercase();
    let input = stem(path);
    let (before, after) = input.strip_prefix("examples/")?.rsplit_once("input")?;
    let names =
        ["output", "expected", "expected_output"].map(|word| format!("examples/{before}{word}{after}"));
    files.iter().find(|other| names.contains(&stem(other)))
}

struct Reader<'a> {
    home: &'a Home,
    skill: Option<&'a str>,
    findings: Findings,
}

impl Reader<'_> {
    fn case(&mut self, written: WrittenCase, index: usize) -> Case {
        let at = At::default().key("cases").key(index);
        if written.input.is_none() && self.skill.is_some() {
            self.findings.lacks(&at, "this case has no `input`", "Give it the request, as text or a map.");
        }
        if written.to.is_some() && self.skill.is_some() {
            self.findings.error(
                &at.key("to").on_key(),
                "`to` is for `convoke eval`",
                Some("Remove it.".into()),
            );
        }
        let state = written.expect.state.as_deref().map(str::parse).transpose();
        let state = state
            .map_err(|why: String| self.findings.error(&at.key("expect").key("state"), why, None))
            .ok()
            .flatten();
        let expectations = self.expectations(written.expect, &at.key("expect"));
        if expectations.is_empty() && state.is_none() {
            self.findings.lacks(
                &at.key("expect"),
                "this case expects nothing",
                "Add `expect`, with `contains` or at least `state: completed`.",
            );
        }
        Case {
            name: written.name.unwrap_or_else(|| format!("case {}", index + 1)),
            input: written.input.unwrap_or_default(),
            to: written.to,
            state: state.unwrap_or(State::Completed),
            expectations,
            answer_file: None,
        }
    }

    fn expectations(&mut self, written: WrittenExpectations, at: &At) -> Vec<Expectation> {
        let both = |there: Vec<String>, absent: Vec<String>| {
            there.into_iter().map(|it| (it, true)).chain(absent.into_iter().map(|it| (it, false)))
        };
        let mut all: Vec<_> = both(written.contains, written.excludes)
            .map(|(word, there)| Expectation::Keyword(word, there))
            .collect();
        all.extend(
            both(written.calls, written.never_calls)
                .map(|(tool, there)| Expectation::Call(tool.trim().into(), there)),
        );
        all.extend(written.like.map(Expectation::Like));
        let mut add = |at: At, read: Result<Expectation, String>| {
            all.extend(read.map_err(|why| self.findings.error(&at, why, None)))
        };
        for (name, there) in both(written.picked, written.not_picked) {
            let picked = match (name.trim().to_lowercase().as_str(), self.skill) {
                ("true" | "yes", Some(skill)) => Ok(Expectation::Picked(skill.into(), there)),
                ("false" | "no", Some(skill)) => Ok(Expectation::Picked(skill.into(), !there)),
                ("true" | "false", None) => Err("name the skills here".into()),
                _ => Ok(Expectation::Picked(name.trim().into(), there)),
            };
            add(at.key("picked"), picked);
        }
        for (index, source) in written.matches.iter().enumerate() {
            let fault = |error: regex::Error| {
                format!(
                    "this is not a regular expression: {}",
                    error.to_string().lines().last().unwrap_or_default()
                )
            };
            add(at.key("matches").key(index), Regex::new(source).map(Expectation::Pattern).map_err(fault));
        }
        for (index, expression) in written.expr.iter().map(|source| Expression::new(source)).enumerate() {
            let names = expression.names().map_err(|why| format!("this is not valid Jinja: {why}"));
            let checked =
                names.and_then(|names| {
                    match names.iter().filter_map(|name| name.split('.').next()).find(|top| {
                        !["input", "output", "error", "calls", "usage", "artifacts"].contains(top)
                    }) {
                        Some(top) => Err(format!(
                            "`{top}` is not defined here. There are `input`, `output`, \
                    `error`, `calls`, `usage` and `artifacts`"
                        )),
                        None => Ok(Expectation::Expr(expression)),
                    }
                });
            add(at.key("expr").key(index), checked);
        }
        if let Some(schema) = written.schema {
            let json = match schema {
                Short::Full(fields) => Ok(fields.into()),
                Short::Text(path) => self
                    .home
                    .read(path.trim())
                    .and_then(|text| crate::yaml::parse(&text).map_err(|(why, _)| why))
                    .map(|tree| tree.to_json()),
            };
            let checked = json.and_then(value::bounded).map(Schema::new).and_then(|schema| {
                schema.fault().map(String::from).map_or(Ok(Expectation::Schema(schema)), Err)
            });
            add(at.key("schema"), checked.map_err(|why| format!("this schema cannot be used: {why}")));
        }
        all
    }
}
