//! Judges a run against the expectations of an eval case. `convoke-runtime` makes the run.

pub mod chance;
mod similarity;

use convoke_core::config::skills::names_tool;
use convoke_core::config::tool::{Catalog, Rule, ToolName};
use convoke_core::data::template::Scope;
use convoke_core::data::text::{listed, nearest};
use convoke_core::data::value::{self, to_text};
use convoke_core::journal::changes::CallPattern;
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::{Event, Millis, RunId, Usage};
use convoke_spec::Cluster;
use convoke_spec::cases::{EvalCase, Expectation};
use convoke_store::{Run, Store};
use serde::Serialize;
use serde_json::{Map, Value, json};
use similarity::check_similar;
use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

/// The result of running an eval case once.
#[derive(Debug, Default, Serialize)]
pub struct CaseAttempt {
    /// `None` if the input was refused before a run began.
    pub run: Option<RunId>,
    /// The reasons that the case failed. It passed if there are none.
    pub failures: Vec<String>,
    pub usage: Usage,
    pub ms: Millis,
    pub output: Arc<Value>,
    /// The writes that were held, mocked or sent.
    pub writes: Vec<AttemptedToolCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judgements: Vec<Judgement>,
    /// Whether a judge gave no verdict. The attempt then fails, and says nothing in a comparison.
    #[serde(skip)]
    pub is_unjudged: bool,
}

/// What a model has decided on one of a case's criteria.
#[derive(Debug, Serialize)]
pub struct Judgement {
    pub criterion: String,
    pub model: String,
    pub is_met: bool,
    pub reason: String,
    /// It is not part of the run's.
    pub usage: Usage,
}

/// What a run did, as far as expectations can ask about it.
pub struct RunFacts {
    pub run: Run,
    /// Every tool call that was attempted, including those that were refused or are waiting for approval.
    pub attempted_calls: Vec<AttemptedToolCall>,
    loaded_skills: BTreeSet<String>,
    /// The text of each artifact, by name.
    artifacts: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize)]
pub struct AttemptedToolCall {
    pub tool: ToolName,
    pub args: Value,
    /// Whether it passed the gate, and so was sent, held or mocked.
    #[serde(skip)]
    pub is_made: bool,
    #[serde(skip)]
    pub is_write: bool,
}

/// Why a run does not meet an expectation.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ExpectationError(String);

impl RunFacts {
    pub async fn read(store: &Store, id: &RunId) -> convoke_store::Result<RunFacts> {
        let run = store.run(id).await?;
        let mut attempted_calls = Vec::new();
        let mut held = HashSet::new();
        let refused = |tool, args| AttemptedToolCall { tool, args, is_made: false, is_write: false };
        let mut loaded_skills = BTreeSet::new();
        for record in store.events(id, 0).await? {
            match record.event {
                Event::CallStarted { call, tool, args, rule, resumed: false, .. }
                | Event::CallMocked { call, tool, args, rule, .. }
                    if !call.is_for_changes() && !held.contains(&(record.task.clone(), call.clone())) =>
                {
                    let args = Value::clone(&args);
                    attempted_calls.push(AttemptedToolCall {
                        tool,
                        args,
                        is_made: true,
                        is_write: rule > Rule::Read,
                    });
                }
                Event::CallHeld { call, write, .. } => {
                    held.insert((record.task, call));
                    let made = |tool| AttemptedToolCall {
                        tool,
                        args: write.args.clone(),
                        is_made: true,
                        is_write: true,
                    };
                    attempted_calls.extend(write.target.tool().map(made));
                }
                Event::CallRefused { tool: Some(tool), args, .. } => {
                    attempted_calls.push(refused(tool, args))
                }
                Event::SkillLoaded { skill, .. } => {
                    loaded_skills.insert(skill);
                }
                _ => {}
            }
        }
        for item in &run.inbox {
            if let InboxRequest::Call { tool, args, .. } = &*item.ask {
                attempted_calls.push(refused(tool.clone(), args.clone()));
            }
        }
        let mut artifacts = Map::new();
        for artifact in &run.artifacts {
            let bytes = store.artifact(id, &artifact.name).await?.unwrap_or_default();
            artifacts.insert(artifact.name.clone(), String::from_utf8_lossy(&bytes).into());
        }
        Ok(RunFacts { run, attempted_calls, loaded_skills, artifacts })
    }

    /// Returns the reasons that the run fails the case. `catalog` holds the tools that the run had.
    pub fn failures(&self, case: &EvalCase, cluster: &Cluster, catalog: &Catalog) -> Vec<String> {
        let mut failures = Vec::new();
        if self.run.state == case.state {
            for expectation in &case.expectations {
                if let Err(ExpectationError(why)) = self.check(expectation) {
                    failures.push(why);
                }
            }
        } else {
            failures.push(self.describe_wrong_state(case.state));
        }
        for expectation in &case.expectations {
            if let Err(ExpectationError(why)) = check_can_fail(expectation, cluster, catalog) {
                failures.push(why);
            }
        }
        let unknown =
            case.mocks.iter().map(|mock| &mock.calls.tool).filter(|name| !may_exist(name, cluster, catalog));
        failures.extend(unknown.map(|name| format!("`mocks` names `{name}`, and there is no such tool")));
        let forbidden = case.expectations.iter().filter_map(|expectation| match expectation {
            Expectation::ToolCall(pattern, false) => Some(pattern),
            _ => None,
        });
        let patterns = forbidden.chain(case.mocks.iter().map(|mock| &mock.calls));
        failures.extend(patterns.filter_map(|pattern| mistake_in_arguments(pattern, catalog)));
        failures
    }

    pub fn describe_wrong_state(&self, wanted: convoke_core::State) -> String {
        let Run { state, error, inbox, .. } = &self.run;
        let summary = format!("the run is {state}, not {wanted}");
        if let Some(error) = error {
            format!("{summary}: {error}")
        } else if let Some(item) = inbox.first() {
            let advice = match &*item.ask {
                ask if ask.is_routine() => ". `--yes` approves that".into(),
                InboxRequest::Changes(changes) => {
                    let tools =
                        listed(changes.writes.iter().map(|write| &write.tool).collect::<BTreeSet<_>>());
                    format!(
                        ", since it cannot go on without a result. Give {tools} one under `mocks`, or use `--live`"
                    )
                }
                _ => String::new(),
            };
            format!("{summary}: it waits for {}{advice}", item.ask.subject())
        } else {
            summary
        }
    }

    fn check(&self, expectation: &Expectation) -> Result<(), ExpectationError> {
        let output = &*self.run.output;
        match expectation {
            Expectation::Keyword(word, is_wanted) => {
                let is_present =
                    searchable_texts(output).any(|text| text.to_lowercase().contains(&word.to_lowercase()));
                let verb = if *is_wanted { "lacks" } else { "holds" };
                require(is_present == *is_wanted, format!("the answer {verb} \"{word}\""))
            }
            Expectation::Pattern(pattern) => {
                let matches = searchable_texts(output).any(|text| pattern.is_match(&text));
                require(matches, format!("the answer does not match /{pattern}/"))
            }
            Expectation::ToolCall(wanted, true) => {
                let CallPattern { tool, args } = wanted;
                let made: Vec<_> = self
                    .attempted_calls
                    .iter()
                    .filter(|call| call.is_made && names_tool(tool, &call.tool))
                    .collect();
                let otherwise = match args {
                    Some(args) if !made.is_empty() => {
                        format!(
                            "`{tool}` was not called with {args}, but with {}",
                            listed(made.iter().map(|call| call.args.to_string()))
                        )
                    }
                    _ => format!("`{tool}` was not called"),
                };
                require(made.iter().any(|call| wanted.matches(&call.tool, &call.args)), otherwise)
            }
            Expectation::ToolCall(forbidden, false) => {
                let was_attempted =
                    self.attempted_calls.iter().any(|call| forbidden.matches(&call.tool, &call.args));
                let with = forbidden.args.as_ref().map(|args| format!(" with {args}")).unwrap_or_default();
                require(
                    !was_attempted,
                    format!("`{}` was called{with}, or the model tried to", forbidden.tool),
                )
            }
            Expectation::SkillLoaded(skill, is_wanted) => {
                let not = if *is_wanted { "not " } else { "" };
                require(
                    self.loaded_skills.contains(skill) == *is_wanted,
                    format!("`{skill}` was {not}picked. Loaded: {}", listed(&self.loaded_skills)),
                )
            }
            Expectation::Schema(schema) => schema
                .check(&self.output_as_data())
                .map_err(|error| ExpectationError(format!("the answer does not fit the schema: {error}"))),
            Expectation::Like(example) => check_similar(example, &self.output_as_data(), "the answer"),
            Expectation::Expr(expression) => {
                let calls: Value = self
                    .attempted_calls
                    .iter()
                    .map(|call| json!({"tool": call.tool.to_string(), "args": call.args}))
                    .collect();
                let scope = Scope::default()
                    .with("input", &self.run.input)
                    .with("output", output)
                    .with("error", &self.run.error)
                    .with("calls", &calls)
                    .with("usage", &self.run.usage)
                    .with("artifacts", &self.artifacts);
                let is_true =
                    expression.is_true(&scope).map_err(|error| ExpectationError(error.to_string()))?;
                require(is_true, format!("`{}` is false", expression.0))
            }
        }
    }

    /// The run's output, parsed if it is the text of a JSON object or array. An agent with no output schema can
    /// still answer in JSON.
    fn output_as_data(&self) -> Value {
        let output = &*self.run.output;
        match output.as_str().map(value::parse) {
            Some(Ok(data)) if data.is_object() || data.is_array() => data,
            _ => output.clone(),
        }
    }
}

fn require(condition: bool, otherwise: String) -> Result<(), ExpectationError> {
    if condition { Ok(()) } else { Err(ExpectationError(otherwise)) }
}

/// Rejects an expectation that forbids a tool or a skill that does not exist. It would always pass, so it is
/// probably misspelled.
fn check_can_fail(
    expectation: &Expectation,
    cluster: &Cluster,
    catalog: &Catalog,
) -> Result<(), ExpectationError> {
    match expectation {
        Expectation::ToolCall(CallPattern { tool, .. }, false) => require(
            may_exist(tool, cluster, catalog),
            format!("`never_calls` names `{tool}`, and there is no such tool"),
        ),
        Expectation::SkillLoaded(name, false) => {
            let skill = cluster.skills.get(name);
            require(skill.is_some(), format!("`not_picked` names `{name}`, and there is no such skill"))
        }
        _ => Ok(()),
    }
}

/// Arguments that no call can have would let a case pass without testing anything.
fn mistake_in_arguments(CallPattern { tool: name, args }: &CallPattern, catalog: &Catalog) -> Option<String> {
    let args = args.as_ref()?;
    let mut tools = catalog.tools().filter(|tool| names_tool(name, &tool.name));
    let (Some(tool), None) = (tools.next(), tools.next()) else { return None };
    let known = tool.parameters.json()["properties"].as_object()?;
    let repaired = tool.parameters.repair(args.clone());
    args.as_object()?.iter().find_map(|(key, given)| {
        if !known.contains_key(key) {
            let meant = nearest(key, known.keys().map(String::as_str))?;
            return Some(format!("`{name}` has no argument `{key}`. Did you mean `{meant}`?"));
        }
        let sent =
            repaired.get(key).filter(|sent| *sent != given && !(sent.is_number() && given.is_number()))?;
        Some(format!("the `{key}` of `{name}` is sent as {sent}, and never as {given}"))
    })
}

/// Only the servers that the run could reach have listed their tools. Any other may have this one.
fn may_exist(name: &str, cluster: &Cluster, catalog: &Catalog) -> bool {
    let mut unlisted = cluster
        .servers
        .keys()
        .chain(cluster.peers.keys())
        .filter(|server| !catalog.servers.contains_key(*server));
    unlisted.any(|server| name.split_once('.').is_none_or(|(named, _)| named == server))
        || catalog.tools().any(|tool| names_tool(name, &tool.name))
}

/// The whole output as text, and then each value inside it. The values are searched separately because JSON escapes
/// their quotes and line breaks.
fn searchable_texts(output: &Value) -> impl Iterator<Item = Cow<'_, str>> {
    let inner_values = if output.is_string() { None } else { Some(value::leaves(output)) };
    std::iter::once(to_text(output)).chain(inner_values.into_iter().flatten().map(to_text))
}
