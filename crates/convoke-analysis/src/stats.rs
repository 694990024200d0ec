//! Computes the `stats` report from journals: where tokens, money and time went, and which tools the models call
//! wrongly or never.

use crate::replay::visit_prompts;
use convoke_core::config::definition::Definitions;
use convoke_core::config::tool::{Catalog, Rule};
use convoke_core::data::text::{clip, tokens};
use convoke_core::data::value::variant_name;
use convoke_core::prompt::{Message, Reply};
use convoke_core::{CallId, Event, FailureKind, RefusalReason, RunId, State, TaskId, Time, Usage, Work};
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Record, Result, Store};
use futures::future::BoxFuture;
use serde::Serialize;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// Measuring a prompt means rebuilding it, which is slow. So older runs are skipped once this many of an agent's
/// prompts have been measured.
const MAX_MEASURED_PROMPTS: u64 = 100;
const MAX_EXAMPLES: usize = 3;

/// The report on a set of runs.
#[derive(Debug, Default, Serialize)]
pub struct Stats {
    pub runs: usize,
    pub agents: BTreeMap<String, Totals>,
    pub models: BTreeMap<String, Totals>,
    /// A skill is charged for the whole of each task that had it loaded.
    pub skills: BTreeMap<String, Totals>,
    pub tools: BTreeMap<String, Totals>,
    /// The sizes of each agent's prompts.
    pub prompts: BTreeMap<String, PromptSizes>,
    /// The tools that each agent has and never called.
    pub unused_tools: BTreeMap<String, BTreeSet<String>>,
    /// The most frequent come first.
    pub wrong_calls: Vec<WrongCalls>,
}

/// The totals for one agent, model, skill or tool.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    /// The number of tasks for an agent or a skill, and the number of calls for a model or a tool.
    pub count: u64,
    #[serde(flatten)]
    pub usage: Usage,
    /// The time spent in calls.
    pub ms: u64,
    pub failures: u64,
    pub rejected_reviews: u64,
}

/// What one agent's prompts are made of, in estimated tokens summed over the `measured` prompts.
#[derive(Debug, Default, Serialize)]
pub struct PromptSizes {
    pub measured: u64,
    pub tokens: u64,
    pub tool_descriptions: u64,
    pub skill_descriptions: u64,
}

/// One agent's calls to one tool that were refused for the same reason.
#[derive(Debug, Serialize)]
pub struct WrongCalls {
    pub agent: String,
    pub tool: String,
    /// `unknown_tool`, `denied` or `bad_arguments`.
    pub why: String,
    pub count: u64,
    pub examples: Vec<Example>,
}

/// One refused call, with the error that the model was given.
#[derive(Debug, Serialize)]
pub struct Example {
    pub run: RunId,
    pub args: String,
    pub message: String,
}

/// One task's totals, as far as its events have been read.
#[derive(Default)]
struct TaskTotals<'a> {
    /// `None` for a step that is neither an agent nor a workflow.
    agent: Option<&'a str>,
    tally: Totals,
    skills: BTreeSet<&'a str>,
    /// The latest model reply, which holds the arguments of any call that is refused next.
    reply: Option<&'a Reply>,
    /// The tool of each call.
    calls: HashMap<&'a CallId, String>,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, more: Totals) {
        self.count += more.count;
        self.usage += more.usage;
        self.ms += more.ms;
        self.failures += more.failures;
        self.rejected_reviews += more.rejected_reviews;
    }
}

/// Reports on the run `only` or, without one, on all runs since `since`.
pub fn compute_stats<'a>(
    cluster: &'a Cluster,
    store: &'a Store,
    since: Time,
    only: Option<RunId>,
) -> BoxFuture<'a, Result<Stats>> {
    Box::pin(async move {
        let mut stats = Stats::default();
        // Each entry is an agent and a tool that it called.
        let mut used_tools = BTreeSet::new();
        let models = Models::new(&cluster.models);
        // Runs with the same key started with the same definitions and tools, which are therefore loaded once.
        let mut loaded: HashMap<String, (Arc<Definitions>, Catalog)> = HashMap::new();
        let runs = match only {
            Some(run) => vec![(run, String::new())],
            None => store.runs_since(since).await?,
        };
        for (run, key) in runs {
            let (definitions, catalog) = match loaded.entry(key) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let (definitions, catalog) = store.definitions_of_run(&run).await?;
                    entry.insert((Arc::new(definitions), catalog))
                }
            };
            let journal = store.events(&run, 0).await?;
            let active_agents: BTreeSet<_> = journal
                .iter()
                .filter(|record| matches!(record.event, Event::ModelReplied { .. }))
                .map(|record| &record.agent)
                .collect();
            for name in &active_agents {
                stats.add_available_tools(name, definitions, catalog);
            }
            let needs_more_prompts = active_agents.iter().any(|agent| {
                stats.prompts.entry((*agent).clone()).or_default().measured < MAX_MEASURED_PROMPTS
            });
            if needs_more_prompts {
                stats.measure_prompts(&models, definitions, catalog, &journal);
            }
            stats.add_run(&journal, definitions, &mut used_tools);
        }
        stats.unused_tools.retain(|agent, tools| {
            tools.retain(|tool| !used_tools.contains(&(agent.clone(), tool.clone())));
            !tools.is_empty()
        });
        stats.wrong_calls.sort_by_key(|wrong| std::cmp::Reverse(wrong.count));
        Ok(stats)
    })
}

impl Stats {
    /// Starts an agent's list of unused tools with all that it may call. Runs are read newest first, so the newest
    /// run decides which tools those are.
    fn add_available_tools(&mut self, name: &str, definitions: &Definitions, catalog: &Catalog) {
        let Some(agent) = definitions.agents.get(name) else { return };
        self.unused_tools.entry(name.to_owned()).or_insert_with(|| {
            catalog
                .matching(&agent.tools)
                .into_iter()
                .filter(|tool| tool.effective_rule(&agent.rules) != Rule::Deny)
                .map(|tool| tool.name.to_string())
                .collect()
        });
    }

    fn measure_prompts(
        &mut self,
        models: &Models,
        definitions: &Arc<Definitions>,
        catalog: &Catalog,
        journal: &[Record],
    ) {
        let mut message_tokens: HashMap<TaskId, u64> = HashMap::new();
        visit_prompts(models, definitions.clone(), catalog.clone(), journal, true, |task, record, prompt| {
            // A prompt that starts with a reply holds only the new messages, so the earlier ones must be added.
            let message_total = message_tokens.entry(task.clone()).or_default();
            let earlier = if matches!(prompt.messages.first(), Some(Message::Assistant(_))) {
                *message_total
            } else {
                0
            };
            *message_total = earlier + prompt.messages.iter().map(Message::tokens).sum::<u64>();
            let Some(Record { agent, event: Event::ModelReplied { .. }, .. }) = record else { return };
            let skills = definitions
                .agents
                .get(agent)
                .into_iter()
                .flat_map(|agent| &agent.skills)
                .filter_map(|name| Some((name, &definitions.skills.get(name)?.description)));
            let sizes = self.prompts.entry(agent.clone()).or_default();
            sizes.measured += 1;
            sizes.tokens += earlier + prompt.tokens();
            sizes.tool_descriptions += prompt.tool_tokens();
            sizes.skill_descriptions += skills
                .filter(|(_, description)| prompt.system.contains(*description))
                .map(|(name, description)| tokens(name) + tokens(description))
                .sum::<u64>();
        });
    }

    fn add_run(
        &mut self,
        journal: &[Record],
        definitions: &Definitions,
        used_tools: &mut BTreeSet<(String, String)>,
    ) {
        let mut tasks: HashMap<&TaskId, TaskTotals> = HashMap::new();
        for record @ Record { task, agent, event, .. } in journal {
            let totals = tasks.entry(task).or_default();
            let delta = Totals {
                usage: event.usage().copied().unwrap_or_default(),
                ms: event.duration().unwrap_or_default().0,
                ..Totals::default()
            };
            totals.tally += delta;
            match event {
                Event::TaskCreated { assignment }
                    if matches!(assignment.work, Work::Agent(_) | Work::Workflow(_)) =>
                {
                    totals.agent = Some(agent.as_str());
                    totals.tally.count = 1;
                    if let Some(agent) = definitions.agents.get(agent) {
                        totals.skills.extend(agent.preload.iter().map(String::as_str));
                    }
                }
                Event::ModelReplied { model, reply, .. } => {
                    totals.reply = Some(reply);
                    *self.models.entry(model.clone()).or_default() += Totals { count: 1, ..delta };
                }
                Event::Summarised { model, .. } => {
                    *self.models.entry(model.clone()).or_default() += Totals { count: 1, ..delta }
                }
                Event::Wasted { model, .. } => {
                    *self.models.entry(model.clone()).or_default() +=
                        Totals { count: 1, failures: 1, ..delta }
                }
                Event::AttemptFailed { error } if error.kind == FailureKind::Model => {
                    if let Some(agent) = definitions.agents.get(agent) {
                        *self.models.entry(agent.model.clone()).or_default() +=
                            Totals { count: 1, failures: 1, ..delta };
                    }
                }
                Event::CallStarted { call, tool, resumed, .. } => {
                    self.tools.entry(tool.to_string()).or_default().count += u64::from(!resumed);
                    totals.calls.insert(call, tool.to_string());
                    used_tools.insert((agent.clone(), tool.to_string()));
                }
                Event::CallEnded { call, .. }
                | Event::CallLost { call, .. }
                | Event::CallPaused { call, .. } => {
                    let failures =
                        matches!(event, Event::CallLost { .. } | Event::CallEnded { error: Some(_), .. })
                            .into();
                    if let Some(tool) = totals.calls.get(call) {
                        *self.tools.entry(tool.clone()).or_default() += Totals { failures, ..delta };
                    }
                }
                Event::CallRefused { .. } => self.add_refused_call(record, totals.reply),
                Event::SkillLoaded { skill, .. } => {
                    totals.skills.insert(skill);
                }
                Event::Reviewed { approved: false, .. } => totals.tally.rejected_reviews += 1,
                Event::Reopened { feedback: Some(_), .. } => totals.tally.rejected_reviews += 1,
                Event::TaskEnded { ending, .. } => {
                    totals.tally.failures += u64::from(ending.state == State::Failed)
                }
                _ => {}
            }
        }
        for TaskTotals { agent, tally, skills, .. } in tasks.into_values() {
            if let Some(agent) = agent {
                *self.agents.entry(agent.into()).or_default() += tally;
            }
            for skill in skills {
                *self.skills.entry(skill.into()).or_default() += tally;
            }
        }
        self.runs += 1;
    }

    fn add_refused_call(&mut self, Record { run, agent, event, .. }: &Record, reply: Option<&Reply>) {
        let Event::CallRefused {
            call,
            tool,
            why: why @ (RefusalReason::UnknownTool | RefusalReason::Denied | RefusalReason::BadArguments),
            message,
            ..
        } = event
        else {
            return;
        };
        let Some(reply) = reply else { return };
        let Some(requested) = index_in_reply(call).and_then(|index| reply.calls.get(index)) else { return };
        let tool: String = match tool {
            Some(tool) => tool.to_string(),
            None => clip(&requested.name, 80).into(),
        };
        let why = variant_name(why);
        let existing = self
            .wrong_calls
            .iter()
            .position(|wrong| wrong.agent == *agent && wrong.tool == tool && wrong.why == why);
        let index = existing.unwrap_or_else(|| {
            self.wrong_calls.push(WrongCalls {
                agent: agent.clone(),
                tool,
                why,
                count: 0,
                examples: Vec::new(),
            });
            self.wrong_calls.len() - 1
        });
        let wrong = &mut self.wrong_calls[index];
        wrong.count += 1;
        if wrong.examples.len() < MAX_EXAMPLES {
            wrong.examples.push(Example {
                run: run.clone(),
                args: clip(&requested.arguments, 300).into(),
                message: clip(message, 300).into(),
            });
        }
    }
}

/// The index of a call among those in its model reply. A model's calls have ids of the form `TURN.POSITION`, where
/// positions start at 1. Returns `None` for any other id, which belongs to a step or a check.
fn index_in_reply(call: &CallId) -> Option<usize> {
    let (turn, position) = call.as_str().split_once('.')?;
    turn.parse::<u64>().ok()?;
    position.parse::<usize>().ok()?.checked_sub(1)
}
