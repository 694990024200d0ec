//! Where tokens, money and time went, and which tools models get wrong or never use. All of it is read from journals.

use crate::replay::prompts;
use convoke_core::definition::Definitions;
use convoke_core::prompt::{Message, Reply};
use convoke_core::text::{clip, tokens};
use convoke_core::tool::{Catalog, Rule};
use convoke_core::value::word;
use convoke_core::{CallId, Event, Refusal, RunId, State, TaskId, Time, Usage, Work};
use convoke_models::Models;
use convoke_spec::Cluster;
use convoke_store::{Record, Result, Store};
use futures::future::BoxFuture;
use serde::Serialize;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// Prompts must be built again to be measured, so only each agent's latest are.
const PROMPTS: u64 = 100;
const EXAMPLES: usize = 3;

#[derive(Debug, Default, Serialize)]
pub struct Stats {
    pub runs: usize,
    pub agents: BTreeMap<String, Tally>,
    pub models: BTreeMap<String, Tally>,
    /// A skill is charged with the whole of each task that had it loaded.
    pub skills: BTreeMap<String, Tally>,
    pub tools: BTreeMap<String, Tally>,
    /// By agent.
    pub prompts: BTreeMap<String, Shares>,
    /// By agent: what it has and never called.
    pub unused_tools: BTreeMap<String, BTreeSet<String>>,
    /// The commonest first.
    pub wrong_calls: Vec<WrongCalls>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    /// Tasks for an agent or a skill, and calls for a model or a tool.
    pub count: u64,
    #[serde(flatten)]
    pub usage: Usage,
    /// Spent in calls.
    pub ms: u64,
    pub failures: u64,
    pub rejected_reviews: u64,
}

/// In estimated tokens, summed over the prompts that were measured.
#[derive(Debug, Default, Serialize)]
pub struct Shares {
    pub measured: u64,
    pub tokens: u64,
    pub tool_descriptions: u64,
    pub skill_descriptions: u64,
}

#[derive(Debug, Serialize)]
pub struct WrongCalls {
    pub agent: String,
    pub tool: String,
    /// `unknown_tool`, `denied` or `bad_arguments`.
    pub why: String,
    pub count: u64,
    pub examples: Vec<Example>,
}

#[derive(Debug, Serialize)]
pub struct Example {
    pub run: RunId,
    pub args: String,
    pub message: String,
}

/// One task, as far as its events have been read.
#[derive(Default)]
struct Account<'a> {
    /// `None` for a step that is no agent or workflow.
    agent: Option<&'a str>,
    tally: Tally,
    skills: BTreeSet<&'a str>,
    reply: Option<&'a Reply>,
    calls: HashMap<&'a CallId, String>,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Tally) {
        self.count += more.count;
        self.usage += more.usage;
        self.ms += more.ms;
        self.failures += more.failures;
        self.rejected_reviews += more.rejected_reviews;
    }
}

pub fn gather<'a>(
    cluster: &'a Cluster,
    store: &'a Store,
    since: Time,
    only: Option<RunId>,
) -> BoxFuture<'a, Result<Stats>> {
    Box::pin(async move {
        let (mut stats, mut used, models) = (Stats::default(), BTreeSet::new(), Models::new(&cluster.models));
        let mut beginnings: HashMap<String, (Arc<Definitions>, Catalog)> = HashMap::new();
        let runs = match only {
            Some(run) => vec![(run, String::new())],
            None => store.runs_since(since).await?,
        };
        for (run, key) in runs {
            let (kept, catalog) = match beginnings.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(store.beginnings(&run).await.map(|(kept, catalog)| (kept.into(), catalog))?)
                }
            };
            let journal = store.events(&run, 0).await?;
            let asking: BTreeSet<_> = journal
                .iter()
                .filter(|record| matches!(record.event, Event::ModelReplied { .. }))
                .map(|record| &record.agent)
                .collect();
            // The newest run says which tools an agent has.
            for (name, agent) in asking.iter().filter_map(|name| kept.agents.get_key_value(*name)) {
                let tools = || {
                    catalog
                        .matching(&agent.tools)
                        .into_iter()
                        .filter(|tool| tool.rule_under(&agent.rules) != Rule::Deny)
                        .map(|tool| tool.name.to_string())
                        .collect()
                };
                stats.unused_tools.entry(name.clone()).or_insert_with(tools);
            }
            if asking
                .iter()
                .any(|agent| stats.prompts.entry((*agent).clone()).or_default().measured < PROMPTS)
            {
                stats.measure(&models, kept, catalog, &journal);
            }
            stats.count(&journal, kept, &mut used);
        }
        stats.unused_tools.retain(|agent, tools| {
            tools.retain(|tool| !used.contains(&(agent.clone(), tool.clone())));
            !tools.is_empty()
        });
        stats.wrong_calls.sort_by_key(|wrong| std::cmp::Reverse(wrong.count));
        Ok(stats)
    })
}

impl Stats {
    fn measure(&mut self, models: &Models, kept: &Arc<Definitions>, catalog: &Catalog, journal: &[Record]) {
        let mut message_tokens: HashMap<TaskId, u64> = HashMap::new();
        prompts(models, (kept.clone(), catalog.clone()), journal, true, |task, record, prompt| {
            // A prompt that starts with a reply has only the messages that are new.
            let so_far = message_tokens.entry(task.clone()).or_default();
            let earlier =
                if matches!(prompt.messages.first(), Some(Message::Assistant(_))) { *so_far } else { 0 };
            *so_far = earlier + prompt.messages.iter().map(Message::tokens).sum::<u64>();
            let Some(Record { agent, event: Event::ModelReplied { .. }, .. }) = record else { return };
            let skills = kept
                .agents
                .get(agent)
                .into_iter()
                .flat_map(|agent| &agent.skills)
                .filter_map(|name| Some((name, &kept.skills.get(name)?.description)));
            let shares = self.prompts.entry(agent.clone()).or_default();
            shares.measured += 1;
            shares.tokens += earlier + prompt.tokens();
            shares.tool_descriptions += prompt.tool_tokens();
            shares.skill_descriptions += skills
                .filter(|(_, about)| prompt.system.contains(*about))
                .map(|(name, about)| tokens(name) + tokens(about))
                .sum::<u64>();
        });
    }

    fn count(&mut self, journal: &[Record], kept: &Definitions, used: &mut BTreeSet<(String, String)>) {
        let mut accounts: HashMap<&TaskId, Account> = HashMap::new();
        for record @ Record { task, agent, event, .. } in journal {
            let account = accounts.entry(task).or_default();
            let spent = Tally {
                usage: event.usage().copied().unwrap_or_default(),
                ms: event.took().unwrap_or_default().0,
                ..Tally::default()
            };
            account.tally += spent;
            match event {
                Event::TaskCreated { assignment }
                    if matches!(assignment.work, Work::Agent(_) | Work::Workflow(_)) =>
                {
                    (account.agent, account.tally.count) = (Some(agent.as_str()), 1);
                    account.skills.extend(
                        kept.agents
                            .get(agent)
                            .into_iter()
                            .flat_map(|agent| &agent.preload)
                            .map(String::as_str),
                    );
                }
                Event::ModelReplied { model, reply, .. } => {
                    account.reply = Some(reply);
                    *self.models.entry(model.clone()).or_default() += Tally { count: 1, ..spent };
                }
                Event::Summarised { model, .. } => {
                    *self.models.entry(model.clone()).or_default() += Tally { count: 1, ..spent }
                }
                Event::Wasted { model, .. } => {
                    *self.models.entry(model.clone()).or_default() += Tally { count: 1, failures: 1, ..spent }
                }
                Event::AttemptFailed { error } if error.kind == convoke_core::FailureKind::Model => {
                    if let Some(agent) = kept.agents.get(agent) {
                        *self.models.entry(agent.model.clone()).or_default() +=
                            Tally { count: 1, failures: 1, ..spent };
                    }
                }
                Event::CallStarted { call, tool, resumed, .. } => {
                    self.tools.entry(tool.to_string()).or_default().count += u64::from(!resumed);
                    account.calls.insert(call, tool.to_string());
                    used.insert((agent.clone(), tool.to_string()));
                }
                Event::CallEnded { call, .. }
                | Event::CallLost { call, .. }
                | Event::CallPaused { call, .. } => {
                    let failures =
                        matches!(event, Event::CallLost { .. } | Event::CallEnded { error: Some(_), .. })
                            .into();
                    if let Some(tool) = account.calls.get(call) {
                        *self.tools.entry(tool.clone()).or_default() += Tally { failures, ..spent };
                    }
                }
                Event::CallRefused { .. } => self.refused(record, account.reply),
                Event::SkillLoaded { skill, .. } => drop(account.skills.insert(skill)),
                Event::Reviewed { approved: false, .. } => account.tally.rejected_reviews += 1,
                Event::Reopened { feedback: Some(_), .. } => account.tally.rejected_reviews += 1,
                Event::TaskEnded { ending, .. } => {
                    account.tally.failures += u64::from(ending.state == State::Failed)
                }
                _ => {}
            }
        }
        for Account { agent, tally, skills, .. } in accounts.into_values() {
            agent.into_iter().for_each(|agent| *self.agents.entry(agent.into()).or_default() += tally);
            skills.into_iter().for_each(|skill| *self.skills.entry(skill.into()).or_default() += tally);
        }
        self.runs += 1;
    }

    fn refused(&mut self, Record { run, agent, event, .. }: &Record, reply: Option<&Reply>) {
        let Event::CallRefused {
            call,
            tool,
            why: why @ (Refusal::UnknownTool | Refusal::Denied | Refusal::BadArguments),
            message,
            ..
        } = event
        else {
            return;
        };
        // A model's calls are named TURN.POSITION. Any other is a step's or a check's.
        let position = call.as_str().split_once('.').and_then(|(turn, position)| {
            turn.parse::<u64>().and(position.parse::<usize>()).ok()?.checked_sub(1)
        });
        let Some(asked) = reply.zip(position).and_then(|(reply, position)| reply.calls.get(position)) else {
            return;
        };
        let (tool, why) =
            (tool.as_ref().map_or_else(|| clip(&asked.name, 80).into(), ToString::to_string), word(why));
        let known = self
            .wrong_calls
            .iter()
            .position(|wrong| (&wrong.agent, &wrong.tool, &wrong.why) == (agent, &tool, &why));
        let place = known.unwrap_or_else(|| {
            self.wrong_calls.push(WrongCalls {
                agent: agent.clone(),
                tool,
                why,
                count: 0,
                examples: Vec::new(),
            });
            self.wrong_calls.len() - 1
        });
        let wrong = &mut self.wrong_calls[place];
        wrong.count += 1;
        if wrong.examples.len() < EXAMPLES {
            wrong.examples.push(Example {
                run: run.clone(),
                args: clip(&asked.arguments, 300).into(),
                message: clip(message, 300).into(),
            });
        }
    }
}
