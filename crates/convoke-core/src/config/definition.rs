//! Checked definitions of agents, workflows and skills. A run stores the ones it began with, so these types
//! are part of the store's format: add fields with defaults, and rename nothing.

use crate::config::limits::Limits;
use crate::config::skill_package::PackageRef;
use crate::config::tool::{Rules, ToolName};
use crate::data::schema::Schema;
use crate::data::template::{Expression, Template};
use crate::data::time::Millis;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The agents, workflows and skills of a cluster file, after they have been checked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    /// Text that is added to every agent's system prompt.
    pub constraints: Option<String>,
    pub agents: IndexMap<String, Agent>,
    pub workflows: IndexMap<String, Workflow>,
    pub skills: IndexMap<String, Skill>,
    pub limits: Limits,
    /// The MCP servers that work in the thread's workspace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub workspace_servers: BTreeSet<String>,
    /// The agents and workflows whose answers may cite passages.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub citing: BTreeSet<String>,
}

/// An agent: a model with instructions, tools, skills and delegates, or a remote agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub description: String,
    pub instructions: String,
    pub model: String,
    pub tools: Vec<ToolName>,
    pub rules: Rules,
    pub skills: Vec<String>,
    /// The skills that are loaded from the start.
    pub preload: Vec<String>,
    /// If the agent has more skills than this, it is offered `find_skills` instead of a list.
    pub max_skills: Option<usize>,
    pub delegates: Vec<String>,
    /// Whether it is a router: each of its plans has one step, whose output is the answer.
    pub route: bool,
    pub must_use: Vec<RequiredUse>,
    pub ask_user: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub chart: bool,
    /// Whether it sees only its own task and inputs, and not the run's request.
    pub isolated: bool,
    /// The name of the memory that `remember` and `recall` use.
    pub memory: Option<String>,
    /// If the agent has more tools than this, it is offered `find_tools` instead of all of them.
    pub max_tools: Option<usize>,
    pub summary_model: Option<String>,
    pub remote: Option<RemoteAgent>,
    #[serde(rename = "terms")]
    pub contract: Contract,
    /// If the file's `embedded` section has changed this agent, its definition for any other model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_other_models: Option<Box<Agent>>,
}

/// An agent that is reached over A2A. Its address and token are settings, which a run does not store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteAgent {
    pub retries: u32,
    pub fallback: Option<Work>,
}

/// An entry of `must_use`: something that an agent must use before its answer is accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequiredUse {
    Plan,
    Skill(String),
    /// A tool call that includes these arguments.
    Tool(ToolName, serde_json::Map<String, serde_json::Value>),
    /// The last entry. Once the others are met, a model whose output is constrained to a schema must answer.
    Finish,
}

/// What a task must satisfy: its schemas, checks, review, limits and approval, and the artifacts to render.
/// Agents, workflows and steps share these keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contract {
    pub input: Option<Schema>,
    pub output: Option<Schema>,
    pub checks: Vec<Check>,
    pub review: Option<Review>,
    pub artifacts: Vec<ArtifactTemplate>,
    /// What to deliver from the workspace once the answer is accepted. Each is a path or `{path, as}`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deliver: Vec<Template>,
    pub limits: Limits,
    pub approve: bool,
    /// Whether its writes are held, and approved together.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approves_changes: bool,
}

/// A test that an answer must pass, with an optional message for when it fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub test: CheckKind,
    pub message: Option<Template>,
}

/// How a check tests an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckKind {
    /// The expression must be true.
    Expr(Expression),
    /// Every string and number in the expression's value must occur in something that the task was given or
    /// read.
    Grounded(Expression),
    /// The expression's text must cite retrieved passages that support it.
    Cited(Expression),
    /// The tool call must succeed.
    Tool(ToolUse),
}

/// A tool call that the cluster file spells out, for a check or an `undo`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool: ToolName,
    pub args: Template,
}

/// Who reviews an answer, and after how many rejections the task fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    /// The reviewing agent, or `None` for a person.
    pub by: Option<String>,
    pub rounds: u32,
}

/// The templates for the name and the content of a file that is rendered from a task's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactTemplate {
    pub name: Template,
    pub source: String,
}

/// A graph of steps that the cluster file spells out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    pub description: String,
    pub steps: IndexMap<String, Step>,
    /// Without one, the result is the last step's value.
    pub result: Option<Template>,
    #[serde(rename = "terms")]
    pub contract: Contract,
}

/// One step of a workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub work: Work,
    pub task: Option<Template>,
    /// For `wait_for`, the fields to match.
    pub args: Option<Template>,
    /// The steps that must complete first. If one does not, this step is skipped.
    pub needs: Vec<String>,
    /// The steps that must end first, in whatever state.
    pub after: Vec<String>,
    pub when: Option<Expression>,
    pub for_each: Option<Expression>,
    #[serde(rename = "terms")]
    pub contract: Contract,
    pub retries: u32,
    pub fallback: Option<Work>,
    pub on_failure: OnFailure,
    pub undo: Option<ToolUse>,
    pub redo: Option<Redo>,
    pub lock: Option<Template>,
    pub cache: Option<Millis>,
}

impl Workflow {
    /// Whether a template, or an agent that needs the step, may read its result. Any doubt counts as yes.
    pub(crate) fn may_read_result_of(&self, id: &str) -> bool {
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
        let may_read = |text: &str| {
            text.split("steps").skip(1).any(|rest| match rest.strip_prefix('.') {
                Some(path) => path
                    .split(|c| !is_in_name(c))
                    .next()
                    .is_none_or(|name| name == id || !self.steps.contains_key(name)),
                None => !rest.starts_with(is_in_name),
            })
        };
        let is_given_it = |step: &Step| {
            step.needs.iter().any(|need| need == id)
                && step.works().any(|work| matches!(work, Work::Agent(_)))
        };
        let all = serde_json::json!([self.steps, self.result, self.contract]);
        self.steps.values().any(is_given_it)
            || crate::data::value::leaves(&all).filter_map(|leaf| leaf.as_str()).any(may_read)
    }
}

/// What happens when a step has failed and has no retry or fallback left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fail,
    Continue,
    Ask,
}

/// Makes a step a judge, which may send the listed steps back to be done again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redo {
    pub steps: Vec<String>,
    pub rounds: u32,
}

/// Instructions and files that an agent can load, and the restrictions that come with them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Skill {
    pub description: String,
    pub body: String,
    /// Its other text files, by path within its folder.
    pub files: IndexMap<String, String>,
    /// Its whole folder, if the cluster has a shell to read that from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<PackageRef>,
    pub dependencies: Vec<String>,
    pub allowed_tools: Option<Vec<String>>,
    /// Spelled as hosts are in a parsed URL.
    pub allowed_domains: Option<Vec<String>>,
    pub input: Option<Schema>,
    pub output: Option<Schema>,
}

/// Everything that a run of some agents or workflows may come to use.
#[derive(Debug, Default)]
pub struct Dependencies<'a> {
    pub agents: IndexSet<&'a str>,
    pub workflows: IndexSet<&'a str>,
    pub models: IndexSet<&'a str>,
    pub remotes: IndexSet<&'a str>,
    /// Tools and patterns, each with the agent or workflow that names it.
    pub tools: Vec<(&'a str, &'a ToolName)>,
}

impl<'a> Dependencies<'a> {
    fn add_calls_of_agent(&mut self, name: &'a str, agent: &'a Agent) {
        if agent.remote.is_some() {
            self.remotes.insert(name);
        } else {
            self.models.insert(agent.model.as_str());
            self.models.extend(agent.summary_model.as_deref());
        }
        self.tools.extend(agent.tools.iter().map(|tool| (name, tool)));
    }

    fn add_calls_of_step(&mut self, workflow: &'a str, step: &'a Step) {
        for work in step.works() {
            if let Work::Tool(tool) = work {
                self.tools.push((workflow, tool));
            }
        }
        self.tools.extend(step.undo.iter().map(|undo| (workflow, &undo.tool)));
    }
}

impl Step {
    /// Its work, and then its fallback if it has one.
    pub(crate) fn works(&self) -> impl Iterator<Item = &Work> {
        std::iter::once(&self.work).chain(&self.fallback)
    }
}

impl Contract {
    pub(crate) fn checks_citations(&self) -> bool {
        self.checks.iter().any(|check| matches!(check.test, CheckKind::Cited(_)))
    }
}

impl Check {
    /// The dotted names that it reads.
    pub(crate) fn names(&self) -> BTreeSet<String> {
        let test = match &self.test {
            CheckKind::Expr(expression) | CheckKind::Grounded(expression) | CheckKind::Cited(expression) => {
                expression.names()
            }
            CheckKind::Tool(tool) => tool.args.names(),
        };
        test.into_iter().chain(self.message.iter().flat_map(Template::names)).flatten().collect()
    }
}

impl Workflow {
    /// Whether the step `later` starts only once `earlier` has ended. It is also true if either is not a step.
    pub fn comes_after(&self, later: &str, earlier: &str) -> bool {
        if !self.steps.contains_key(later) || !self.steps.contains_key(earlier) {
            return true;
        }
        let mut ancestors = BTreeSet::new();
        let mut queue = vec![later];
        while let Some(id) = queue.pop() {
            let Some(step) = self.steps.get(id) else { continue };
            for before in step.needs.iter().chain(&step.after) {
                if ancestors.insert(before.as_str()) {
                    queue.push(before.as_str());
                }
            }
        }
        ancestors.contains(earlier)
    }
}

impl Definitions {
    /// Whether a run of this agent or workflow has a model that can read a message while it works.
    pub fn reads_messages(&self, name: &str) -> bool {
        self.agents.get(name).is_some_and(|agent| agent.remote.is_none() && !agent.route)
    }

    /// Whether a run of this agent or workflow may come to use its thread's workspace.
    pub fn uses_workspace(&self, name: &str) -> bool {
        if self.workspace_servers.is_empty() {
            return false;
        }
        let reach = self.dependencies([name]);
        let agents = reach.agents.iter().map(|name| &self.agents[*name].contract);
        let workflows = reach.workflows.iter().map(|name| &self.workflows[*name].contract);
        reach.tools.iter().any(|(_, tool)| self.workspace_servers.contains(&tool.server))
            || agents.chain(workflows).any(|contract| !contract.deliver.is_empty())
    }

    /// The names that can reach a `knowledge` server or a `cited` check.
    pub fn find_citing(&self, is_knowledge: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let has_check = Contract::checks_citations;
        let cites = |name: &&str| {
            let reach = self.dependencies([*name]);
            let mut workflows = reach.workflows.iter().map(|name| &self.workflows[*name]);
            reach.tools.iter().any(|(_, tool)| is_knowledge(&tool.server))
                || reach.agents.iter().any(|name| has_check(&self.agents[*name].contract))
                || workflows.any(|own| {
                    has_check(&own.contract) || own.steps.values().any(|step| has_check(&step.contract))
                })
        };
        self.names().filter(cites).map(Into::into).collect()
    }

    /// Restores the usual definitions for a run that began on the embedded model and resumes on another.
    pub fn drop_embedded_changes(&mut self, is_embedded: impl Fn(&str) -> bool) {
        for agent in self.agents.values_mut().filter(|agent| !is_embedded(&agent.model)) {
            if let Some(usual) = agent.on_other_models.take() {
                *agent = *usual;
            }
        }
    }

    /// The agent or workflow of this name.
    pub fn work(&self, name: &str) -> Option<Work> {
        if self.agents.contains_key(name) {
            Some(Work::Agent(name.into()))
        } else {
            self.workflows.contains_key(name).then(|| Work::Workflow(name.into()))
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.agents.keys().chain(self.workflows.keys()).map(String::as_str)
    }

    pub fn contract(&self, work: &Work) -> Option<&Contract> {
        match work {
            Work::Agent(name) => self.agents.get(name).map(|agent| &agent.contract),
            Work::Workflow(name) => self.workflows.get(name).map(|workflow| &workflow.contract),
            Work::Tool(_) | Work::Emit(_) | Work::WaitFor { .. } => None,
        }
    }

    pub fn input_of(&self, name: &str) -> Option<&Schema> {
        self.contract(&self.work(name)?)?.input.as_ref()
    }

    pub fn description_of(&self, name: &str) -> &str {
        let agent = self.agents.get(name).map(|agent| &agent.description);
        agent.or(self.workflows.get(name).map(|workflow| &workflow.description)).map_or("", String::as_str)
    }

    /// Everything that the agents and workflows in `start` may use, directly or through others.
    pub fn dependencies<'a>(&'a self, start: impl IntoIterator<Item = &'a str>) -> Dependencies<'a> {
        self.assigned_dependencies(start, |_| true)
    }

    /// Like [`Definitions::dependencies`], but lists a model, remote agent or tool only if the agent or workflow
    /// that calls it is assigned to this process.
    pub fn assigned_dependencies<'a>(
        &'a self,
        start: impl IntoIterator<Item = &'a str>,
        is_assigned: impl Fn(&str) -> bool,
    ) -> Dependencies<'a> {
        let mut found = Dependencies::default();
        let mut queue: Vec<&str> = start.into_iter().collect();
        while let Some(name) = queue.pop() {
            let runs_here = is_assigned(name);
            // Each contract, and whether its checks run in this process.
            let mut contracts = Vec::new();
            if let Some(agent) = self.agents.get(name)
                && found.agents.insert(name)
            {
                if runs_here {
                    found.add_calls_of_agent(name, agent);
                }
                queue.extend(agent.remote.iter().flat_map(|remote| &remote.fallback).filter_map(Work::name));
                queue.extend(agent.delegates.iter().map(String::as_str));
                contracts.push((&agent.contract, runs_here));
            }
            if let Some(workflow) = self.workflows.get(name)
                && found.workflows.insert(name)
            {
                contracts.push((&workflow.contract, runs_here));
                for step in workflow.steps.values() {
                    queue.extend(step.works().filter_map(Work::name));
                    if runs_here {
                        found.add_calls_of_step(name, step);
                    }
                    // A step's checks are run by the step's own task.
                    let checks_here = step.works().any(|work| work.name().map_or(runs_here, &is_assigned));
                    contracts.push((&step.contract, checks_here));
                }
            }
            for (contract, checks_here) in contracts {
                queue.extend(contract.review.iter().filter_map(|review| review.by.as_deref()));
                for check in &contract.checks {
                    if checks_here && let CheckKind::Tool(call) = &check.test {
                        found.tools.push((name, &call.tool));
                    }
                }
            }
        }
        found
    }
}

/// What a task runs: an agent, a workflow, one tool call, the emitting of an event, or a wait for one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Agent(String),
    Workflow(String),
    Tool(ToolName),
    Emit(String),
    WaitFor { event: String, timeout: Option<Millis> },
}

impl Work {
    /// The name of the agent or workflow. Other kinds of work have none.
    pub fn name(&self) -> Option<&str> {
        if let Work::Agent(name) | Work::Workflow(name) = self { Some(name) } else { None }
    }

    /// What listings show as the task's agent.
    pub fn label(&self) -> String {
        match self {
            Work::Agent(name) | Work::Workflow(name) => name.clone(),
            Work::Tool(tool) => tool.to_string(),
            Work::Emit(event) => format!("emit {event}"),
            Work::WaitFor { event, .. } => format!("wait_for {event}"),
        }
    }
}
