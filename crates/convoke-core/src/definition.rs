//! Checked definitions of agents, workflows and skills. A run stores the ones it began with, so these types
//! are part of the store's format: add fields with defaults, and rename nothing.

use crate::graph::Graph;
use crate::schema::Schema;
use crate::template::{Expression, Template};
use crate::tool::{Rules, ToolName};
use crate::{Assignment, Limits, Millis, Work};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    pub constraints: Option<String>,
    pub agents: IndexMap<String, Agent>,
    pub workflows: IndexMap<String, Workflow>,
    pub skills: IndexMap<String, Skill>,
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub description: String,
    pub instructions: String,
    pub model: String,
    pub tools: Vec<ToolName>,
    pub rules: Rules,
    pub skills: Vec<String>,
    /// Skills that it has from the start.
    pub preload: Vec<String>,
    /// With more skills than this, it is offered a search for them.
    pub max_skills: Option<usize>,
    pub delegates: Vec<String>,
    /// Its plans have one step, whose output is the answer.
    pub route: bool,
    pub must_use: Vec<Duty>,
    pub ask_user: bool,
    /// It is shown its own task and inputs, and not the run's request.
    pub isolated: bool,
    /// The memory that it shares, by name.
    pub memory: Option<String>,
    /// With more tools than this, it is offered a search for them.
    pub max_tools: Option<usize>,
    pub summary_model: Option<String>,
    pub remote: Option<Remote>,
    pub terms: Terms,
    /// Set where the file's `embedded` section has changed this agent: what it is on any other model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_other_models: Option<Box<Agent>>,
}

/// An agent that is reached over A2A. Its address and its token are read afresh, and are not here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remote {
    pub retries: u32,
    pub fallback: Option<Work>,
}

/// Something that an agent must have used before its answer is taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    Plan,
    Skill(String),
    /// With these among its arguments.
    Tool(ToolName, serde_json::Map<String, serde_json::Value>),
    /// Nothing more: a model whose output is held to a schema must now answer.
    Finish,
}

/// What a task is held to. Agents, workflows and steps share these keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub input: Option<Schema>,
    pub output: Option<Schema>,
    pub checks: Vec<Check>,
    pub review: Option<Review>,
    pub artifacts: Vec<ArtifactTemplate>,
    pub limits: Limits,
    pub approve: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub test: Test,
    pub message: Option<Template>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Expr(Expression),
    Grounded(Expression),
    Tool(ToolUse),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool: ToolName,
    pub args: Template,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    /// An agent, or a person if `None`.
    pub by: Option<String>,
    pub rounds: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactTemplate {
    pub name: Template,
    pub source: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    pub description: String,
    pub steps: IndexMap<String, Step>,
    /// Without one, the result is the last step's value.
    pub result: Option<Template>,
    pub terms: Terms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub work: Work,
    pub task: Option<Template>,
    /// For `wait_for`, the fields to match.
    pub args: Option<Template>,
    pub needs: Vec<String>,
    pub after: Vec<String>,
    pub when: Option<Expression>,
    pub for_each: Option<Expression>,
    pub terms: Terms,
    pub retries: u32,
    pub fallback: Option<Work>,
    pub on_failure: OnFailure,
    pub undo: Option<ToolUse>,
    pub redo: Option<Redo>,
    pub lock: Option<Template>,
    pub cache: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fail,
    Continue,
    Ask,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redo {
    pub steps: Vec<String>,
    pub rounds: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Skill {
    pub description: String,
    pub body: String,
    /// Its other text files, by path within its folder.
    pub files: IndexMap<String, String>,
    pub dependencies: Vec<String>,
    pub allowed_tools: Option<Vec<String>>,
    /// As hosts are spelled in a parsed URL.
    pub allowed_domains: Option<Vec<String>>,
    pub input: Option<Schema>,
    pub output: Option<Schema>,
}

/// Everything that work on one agent or workflow can come to need.
#[derive(Debug, Default)]
pub struct Reach<'a> {
    pub agents: IndexSet<&'a str>,
    pub workflows: IndexSet<&'a str>,
    pub models: IndexSet<&'a str>,
    pub remotes: IndexSet<&'a str>,
    /// Tools and patterns, each with the agent or workflow that names it.
    pub tools: Vec<(&'a str, &'a ToolName)>,
}

impl Check {
    /// The dotted names that it reads.
    pub(crate) fn names(&self) -> BTreeSet<String> {
        let test = match &self.test {
            Test::Expr(expression) | Test::Grounded(expression) => expression.names(),
            Test::Tool(tool) => tool.args.names(),
        };
        test.into_iter().chain(self.message.iter().flat_map(Template::names)).flatten().collect()
    }
}

impl Workflow {
    /// Whether the step `later` starts only once `earlier` has ended.
    pub fn comes_after(&self, later: &str, earlier: &str) -> bool {
        let graph = Graph::of_workflow(self);
        let nodes = graph.index(later).zip(graph.index(earlier));
        nodes.is_none_or(|(later, earlier)| graph.ancestors(later).contains(&earlier))
    }
}

impl Definitions {
    /// For a run that began on the embedded model and is resumed with another.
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

    pub fn terms(&self, work: &Work) -> Option<&Terms> {
        match work {
            Work::Agent(name) => self.agents.get(name).map(|agent| &agent.terms),
            Work::Workflow(name) => self.workflows.get(name).map(|workflow| &workflow.terms),
            Work::Tool(_) | Work::Emit(_) | Work::WaitFor { .. } => None,
        }
    }

    pub fn input_of(&self, name: &str) -> Option<&Schema> {
        self.terms(&self.work(name)?)?.input.as_ref()
    }

    pub fn description_of(&self, name: &str) -> &str {
        let agent = self.agents.get(name).map(|agent| &agent.description);
        agent.or(self.workflows.get(name).map(|workflow| &workflow.description)).map_or("", String::as_str)
    }

    /// The workflow step that a task was made for.
    pub fn step(&self, assignment: &Assignment) -> Option<&Step> {
        self.workflows.get(assignment.workflow.as_ref()?)?.steps.get(assignment.step.as_ref()?)
    }

    pub fn reach<'a>(&'a self, start: impl IntoIterator<Item = &'a str>) -> Reach<'a> {
        self.reach_for(start, |_| true)
    }

    /// With only the models, remote agents and tools that are called by the agents and workflows that `takes` names.
    pub fn reach_for<'a>(
        &'a self,
        start: impl IntoIterator<Item = &'a str>,
        takes: impl Fn(&str) -> bool,
    ) -> Reach<'a> {
        let mut reach = Reach::default();
        let mut queue: Vec<&str> = start.into_iter().collect();
        while let Some(name) = queue.pop() {
            let (is_taken, mut terms) = (takes(name), Vec::new());
            if let Some(agent) = self.agents.get(name).filter(|_| reach.agents.insert(name)) {
                match &agent.remote {
                    None if is_taken => reach
                        .models
                        .extend([agent.model.as_str()].into_iter().chain(agent.summary_model.as_deref())),
                    None => {}
                    Some(remote) => {
                        reach.remotes.extend(is_taken.then_some(name));
                        queue.extend(remote.fallback.iter().filter_map(Work::name));
                    }
                }
                reach.tools.extend(agent.tools.iter().filter(|_| is_taken).map(|tool| (name, tool)));
                queue.extend(agent.delegates.iter().map(String::as_str));
                terms.push((&agent.terms, is_taken));
            }
            if let Some(workflow) = self.workflows.get(name).filter(|_| reach.workflows.insert(name)) {
                terms.push((&workflow.terms, is_taken));
                for step in workflow.steps.values() {
                    let works = || std::iter::once(&step.work).chain(&step.fallback);
                    queue.extend(works().filter_map(Work::name));
                    let own = works()
                        .filter_map(|work| if let Work::Tool(tool) = work { Some(tool) } else { None });
                    let tools = own.chain(step.undo.iter().map(|undo| &undo.tool));
                    reach.tools.extend(tools.filter(|_| is_taken).map(|tool| (name, tool)));
                    // A step's checks are made by its task.
                    terms.push((&step.terms, works().any(|work| work.name().map_or(is_taken, &takes))));
                }
            }
            for (terms, is_taken) in terms {
                queue.extend(terms.review.iter().filter_map(|review| review.by.as_deref()));
                for check in terms.checks.iter().filter(|_| is_taken) {
                    if let Test::Tool(check) = &check.test {
                        reach.tools.push((name, &check.tool));
                    }
                }
            }
        }
        reach
    }
}
