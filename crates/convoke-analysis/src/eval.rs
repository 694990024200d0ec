//! Judges a run against the expectations of an eval case. `convoke-runtime` makes the run.

mod similarity;

use convoke_core::config::skills::names_tool;
use convoke_core::config::tool::{Catalog, ToolName};
use convoke_core::data::template::Scope;
use convoke_core::data::text::listed;
use convoke_core::data::value::{self, to_text};
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::{Event, Millis, RunId, Usage};
use convoke_spec::Cluster;
use convoke_spec::cases::{EvalCase, Expectation};
use convoke_store::{Run, Store};
use serde::Serialize;
use serde_json::{Map, Value, json};
use similarity::check_similar;
use std::borrow::Cow;
use std::collections::BTreeSet;

/// The result of running an eval case once.
#[derive(Debug, Serialize)]
pub struct CaseAttempt {
    /// `None` if the input was refused before a run began.
    pub run: Option<RunId>,
    /// The reasons that the case failed. It passed if there are none.
    pub failures: Vec<String>,
    pub usage: Usage,
    pub ms: Millis,
}

/// What a run did, as far as expectations can ask about it.
pub struct RunFacts {
    pub run: Run,
    /// Every tool call that was attempted, including those that were refused or are waiting for approval.
    attempted_calls: Vec<AttemptedToolCall>,
    /// The tools whose calls were really sent.
    called_tools: Vec<ToolName>,
    loaded_skills: BTreeSet<String>,
    /// The text of each artifact, by name.
    artifacts: Map<String, Value>,
}

struct AttemptedToolCall {
    tool: ToolName,
    args: Value,
}

/// Why a run does not meet an expectation.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ExpectationError(String);

impl RunFacts {
    pub async fn read(store: &Store, id: &RunId) -> convoke_store::Result<RunFacts> {
        let run = store.run(id).await?;
        let mut attempted_calls = Vec::new();
        let mut called_tools = Vec::new();
        let mut loaded_skills = BTreeSet::new();
        for record in store.events(id, 0).await? {
            match record.event {
                Event::CallStarted { tool, args, resumed: false, .. } => {
                    called_tools.push(tool.clone());
                    attempted_calls.push(AttemptedToolCall { tool, args: Value::clone(&args) });
                }
                Event::CallRefused { tool: Some(tool), args, .. } => {
                    attempted_calls.push(AttemptedToolCall { tool, args });
                }
                Event::SkillLoaded { skill, .. } => {
                    loaded_skills.insert(skill);
                }
                _ => {}
            }
        }
        for item in &run.inbox {
            if let InboxRequest::Call { tool, args, .. } = &*item.ask {
                attempted_calls.push(AttemptedToolCall { tool: tool.clone(), args: args.clone() });
            }
        }
        let mut artifacts = Map::new();
        for artifact in &run.artifacts {
            let bytes = store.artifact(id, &artifact.name).await?.unwrap_or_default();
            artifacts.insert(artifact.name.clone(), String::from_utf8_lossy(&bytes).into());
        }
        Ok(RunFacts { run, attempted_calls, called_tools, loaded_skills, artifacts })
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
            failures.push(self.describe_wrong_state(case));
        }
        for expectation in &case.expectations {
            if let Err(ExpectationError(why)) = check_can_fail(expectation, cluster, catalog) {
                failures.push(why);
            }
        }
        failures
    }

    fn describe_wrong_state(&self, case: &EvalCase) -> String {
        let Run { state, error, inbox, .. } = &self.run;
        let summary = format!("the run is {state}, not {}", case.state);
        if let Some(error) = error {
            format!("{summary}: {error}")
        } else if let Some(item) = inbox.first() {
            let advice = if item.ask.is_routine() { ". `--yes` approves that" } else { "" };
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
            Expectation::ToolCall(tool, true) => {
                let was_called = self.called_tools.iter().any(|called| names_tool(tool, called));
                require(was_called, format!("`{tool}` was not called"))
            }
            Expectation::ToolCall(tool, false) => {
                let was_attempted = self.attempted_calls.iter().any(|call| names_tool(tool, &call.tool));
                require(!was_attempted, format!("`{tool}` was called, or the model tried to"))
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
        Expectation::ToolCall(name, false) => {
            // Only the servers that the run could reach have listed their tools. Any other may have this one.
            let may_exist = cluster
                .servers
                .keys()
                .chain(cluster.peers.keys())
                .filter(|server| !catalog.servers.contains_key(*server))
                .any(|server| name.split_once('.').is_none_or(|(named, _)| named == server));
            require(
                may_exist || catalog.tools().any(|tool| names_tool(name, &tool.name)),
                format!("`never_calls` names `{name}`, and there is no such tool"),
            )
        }
        Expectation::SkillLoaded(name, false) => {
            let skill = cluster.skills.get(name);
            require(skill.is_some(), format!("`not_picked` names `{name}`, and there is no such skill"))
        }
        _ => Ok(()),
    }
}

/// The whole output as text, and then each value inside it. The values are searched separately because JSON escapes
/// their quotes and line breaks.
fn searchable_texts(output: &Value) -> impl Iterator<Item = Cow<'_, str>> {
    let inner_values = if output.is_string() { None } else { Some(value::leaves(output)) };
    std::iter::once(to_text(output)).chain(inner_values.into_iter().flatten().map(to_text))
}
