//! Running one test case, and holding the run to what the case expects.

mod likeness;

use crate::{Error, Order, Rest, Runtime};
use convoke_core::skills::names_tool;
use convoke_core::template::Scope;
use convoke_core::text::listed;
use convoke_core::tool::{Catalog, ToolName};
use convoke_core::value::{self, to_text};
use convoke_core::{Event, Millis, RunId, State, Usage};
use convoke_spec::cases::{Case, Expectation};
use convoke_store::{Run, now};
use futures::future::BoxFuture;
use likeness::likeness;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::time::Instant;

/// How the name of a test case's caller starts.
pub const TEST_CALLER: &str = "test case ";
/// A wait for an event is sat out only if it times out within this.
const LONGEST_WAIT: Millis = Millis(60_000);

#[derive(Debug, Serialize)]
pub struct Attempt {
    /// `None` if the input was refused before a run began.
    pub run: Option<RunId>,
    /// Empty if it passed.
    pub failures: Vec<String>,
    pub usage: Usage,
    pub ms: Millis,
}

/// What a run did, as expectations see it.
struct Observed {
    run: Run,
    /// Whether or not a rule or a person let them through.
    tried: Vec<(ToolName, Value)>,
    sent: Vec<ToolName>,
    skills: BTreeSet<String>,
    artifacts: Map<String, Value>,
}

impl Runtime {
    /// A run that comes to wait is judged as it stands, and then canceled.
    pub fn try_case<'a>(
        &'a self,
        case: &'a Case,
        to: Option<&'a str>,
        caller: &'a str,
    ) -> BoxFuture<'a, Result<Attempt, Error>> {
        Box::pin(async move {
            let to = self.target(case.to.as_deref().or(to))?.label();
            if let Some(Err(fault)) =
                self.0.cluster.definitions.input_of(&to).map(|schema| schema.check(&case.input))
            {
                let failures = (case.state != State::Failed)
                    .then(|| format!("the input does not fit its schema: {fault}"));
                return Ok(Attempt {
                    run: None,
                    failures: failures.into_iter().collect(),
                    usage: Usage::default(),
                    ms: Millis(0),
                });
            }
            let order = Order {
                to: Some(to),
                input: case.input.clone(),
                // Events and memories are each caller's own, so a case touches no real run and no other case.
                caller: format!("{TEST_CALLER}{:016x}", u64::from_le_bytes(convoke_store::random())),
                tested_by: Some(caller.into()),
                afresh: true,
                ..Order::default()
            };
            let ticket = self.start(order).await?;
            let (run, began) = (ticket.run.clone(), Instant::now());
            let rest = self
                .see_through(ticket, |rest| match rest {
                    Rest::Waiting { for_person: false, until: Some(time) } => time <= now() + LONGEST_WAIT,
                    _ => false,
                })
                .await?;
            let (ms, observed) = (began.elapsed().into(), self.observe(&run).await?);
            if !observed.run.state.is_final() {
                self.0.store.cancel(&run, "the test").await?;
                self.carry_on(run.clone().into()).await?;
            }
            if rest == Rest::Stopped {
                return Err(Error::Stopped);
            }
            let (catalog, mut failures) = (self.0.store.beginnings(&run).await?.1, observed.failures(case));
            failures.extend(
                case.expectations.iter().filter_map(|expectation| self.vacuous(expectation, &catalog)),
            );
            Ok(Attempt { run: Some(run), failures, usage: observed.run.usage, ms })
        })
    }

    /// Why an expectation could never fail: it forbids something that does not exist.
    fn vacuous(&self, expectation: &Expectation, catalog: &Catalog) -> Option<String> {
        let cluster = &self.0.cluster;
        match expectation {
            Expectation::Call(name, false) => {
                // Only the servers that the run could reach have listed their tools.
                let mut unlisted = cluster
                    .servers
                    .keys()
                    .chain(cluster.peers.keys())
                    .filter(|server| !catalog.servers.contains_key(*server));
                let may_exist =
                    unlisted.any(|server| name.split_once('.').is_none_or(|(named, _)| named == server));
                (!may_exist && !catalog.tools().any(|tool| names_tool(name, &tool.name)))
                    .then(|| format!("`never_calls` names `{name}`, and there is no such tool"))
            }
            Expectation::Picked(name, false) => cluster
                .skills
                .get(name)
                .is_none()
                .then(|| format!("`not_picked` names `{name}`, and there is no such skill")),
            _ => None,
        }
    }

    async fn observe(&self, id: &RunId) -> Result<Observed, Error> {
        let store = &self.0.store;
        let (tried, sent, skills, artifacts) = Default::default();
        let mut seen = Observed { run: store.run(id).await?, tried, sent, skills, artifacts };
        for record in store.events(id, 0).await? {
            match record.event {
                Event::CallStarted { tool, args, resumed: false, .. } => {
                    seen.sent.push(tool.clone());
                    seen.tried.push((tool, Value::clone(&args)));
                }
                Event::CallRefused { tool: Some(tool), args, .. } => seen.tried.push((tool, args)),
                Event::SkillLoaded { skill, .. } => drop(seen.skills.insert(skill)),
                _ => {}
            }
        }
        for item in &seen.run.inbox {
            if let convoke_core::inbox::Ask::Call { tool, args, .. } = &*item.ask {
                seen.tried.push((tool.clone(), args.clone()));
            }
        }
        for artifact in &seen.run.artifacts {
            let bytes = store.artifact(id, &artifact.name).await?.unwrap_or_default();
            seen.artifacts.insert(artifact.name.clone(), String::from_utf8_lossy(&bytes).into());
        }
        Ok(seen)
    }
}

impl Observed {
    fn failures(&self, case: &Case) -> Vec<String> {
        let Run { state, error, inbox, .. } = &self.run;
        if *state != case.state {
            let why = error
                .as_ref()
                .map(ToString::to_string)
                .or(inbox.first().map(|item| format!("it waits for {}", item.ask.subject())));
            return vec![format!(
                "the run is {state}, not {}{}",
                case.state,
                why.map(|why| format!(": {why}")).unwrap_or_default()
            )];
        }
        case.expectations.iter().filter_map(|expectation| self.check(expectation).err()).collect()
    }

    fn check(&self, expectation: &Expectation) -> Result<(), String> {
        let output = &*self.run.output;
        // An agent with no schema can still answer in JSON.
        let data = || {
            output
                .as_str()
                .and_then(|text| value::parse(text).ok())
                .filter(|data| data.is_object() || data.is_array())
                .unwrap_or_else(|| output.clone())
        };
        let (holds, fault) = match expectation {
            Expectation::Keyword(word, wanted) => {
                let is_there = texts(output).any(|text| text.to_lowercase().contains(&word.to_lowercase()));
                (
                    is_there == *wanted,
                    format!("the answer {} \"{word}\"", if *wanted { "lacks" } else { "holds" }),
                )
            }
            Expectation::Pattern(pattern) => (
                texts(output).any(|text| pattern.is_match(&text)),
                format!("the answer does not match /{pattern}/"),
            ),
            Expectation::Call(tool, true) => {
                (self.sent.iter().any(|sent| names_tool(tool, sent)), format!("`{tool}` was not called"))
            }
            Expectation::Call(tool, false) => (
                !self.tried.iter().any(|(tried, _)| names_tool(tool, tried)),
                format!("`{tool}` was called, or the model tried to"),
            ),
            Expectation::Picked(skill, wanted) => (
                self.skills.contains(skill) == *wanted,
                format!(
                    "`{skill}` was {}picked. Loaded: {}",
                    if *wanted { "not " } else { "" },
                    listed(&self.skills)
                ),
            ),
            Expectation::Schema(schema) => {
                return schema
                    .check(&data())
                    .map_err(|fault| format!("the answer does not fit the schema: {fault}"));
            }
            Expectation::Like(example) => return likeness(example, &data(), "the answer"),
            Expectation::Expr(expression) => {
                let calls: Value = self
                    .tried
                    .iter()
                    .map(|(tool, args)| json!({"tool": tool.to_string(), "args": args}))
                    .collect();
                let scope = Scope::default()
                    .with("input", &self.run.input)
                    .with("output", output)
                    .with("error", &self.run.error);
                let scope = scope
                    .with("calls", &calls)
                    .with("usage", &self.run.usage)
                    .with("artifacts", &self.artifacts);
                (expression.holds(&scope)?, format!("`{}` is false", expression.0))
            }
        };
        if holds { Ok(()) } else { Err(fault) }
    }
}

/// The answer as text and then each string in it, since JSON spells quotes and line breaks its own way.
fn texts(output: &Value) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    std::iter::once(to_text(output)).chain(value::leaves(output).filter(|_| !output.is_string()).map(to_text))
}
