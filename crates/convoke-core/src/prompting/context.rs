//! What an agent has at hand in one turn: its MCP tools, the built-in tools that it has a use for, its
//! skills, its view of the inputs, and the schema of its answer.

mod facts;
mod plan_schema;
mod skill_schema;

use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::{Agent, RequiredUse, Work};
use crate::config::tool::{Rule, Rules, Tool, ToolName};
use crate::data::error::message_error;
use crate::data::schema::{Schema, compose, nest};
use crate::data::text;
use crate::data::value;
use crate::decision_context::DecisionContext;
use crate::journal::assignment::Role;
use crate::prompt::{ToolCall, ToolSpec};
use crate::prompt_files;
use crate::prompting::loaded_skills::{LoadedSkills, skill_output_schemas};
use crate::prompting::thread::ThreadView;
use crate::prompting::view::InputView;
use crate::prompting::window::ContextWindow;
use crate::task::Task;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Where `finish` carries an output that is not an object, since a tool's parameters must be one.
const OUTPUT_FIELD: &str = "result";
/// The defaults for an agent's `max_tools` and `max_skills`.
const MAX_TOOLS: usize = 20;
const MAX_SKILLS: usize = 20;
/// The longest fact that `remember` takes, in characters.
const MAX_FACT_CHARS: usize = 2_000;

message_error! {
    /// A model's tool call could not be carried out. The message is shown to the model as the call's result.
    pub(crate) struct ToolCallError;
}

/// Parses a call's arguments. Models write nothing or null for a tool that takes none, and some put them in a string.
pub(crate) fn parse_arguments(call: &ToolCall) -> Result<Value, ToolCallError> {
    let parsed = match call.arguments.trim() {
        "" => Value::Null,
        text => value::parse(text)
            .map_err(|error| ToolCallError::new(format!("the arguments are not valid JSON: {error}")))?,
    };
    let unquoted = parsed.as_str().and_then(|text| value::parse(text).ok());
    match unquoted.unwrap_or(parsed) {
        Value::Null => Ok(json!({})),
        args @ Value::Object(_) => Ok(args),
        _ => Err(ToolCallError::new("the arguments must be a JSON object")),
    }
}

impl RequiredUse {
    /// How messages to the model name it.
    pub(crate) fn label(&self) -> String {
        match self {
            RequiredUse::Plan => "`plan`".into(),
            RequiredUse::Finish => "`finish`".into(),
            RequiredUse::Skill(name) => format!("the skill `{name}`"),
            RequiredUse::Tool(tool, args) if args.is_empty() => format!("`{}`", tool.offered()),
            RequiredUse::Tool(tool, args) => format!("`{}` with {}", tool.offered(), json!(args)),
        }
    }
}

/// An agent's tools, skills and view for one turn. It is computed from the task's state for each decision.
pub(crate) struct AgentContext<'a> {
    decision_context: &'a DecisionContext<'a>,
    pub(crate) agent: &'a Agent,
    pub(crate) skills: LoadedSkills<'a>,
    /// The agent's own rules, from the current definitions.
    pub(crate) rules: &'a Rules,
    /// Its MCP tools. Denied ones are included, so that a call to one is recorded as denied and not as
    /// unknown.
    tools: Vec<&'a Tool>,
    /// The MCP tools to offer, if it has too many to be offered them all.
    found: Option<Vec<&'a Tool>>,
    pub(crate) view: InputView,
    pub(crate) thread: ThreadView,
    pub(crate) window: ContextWindow,
    /// Whether `plan` takes `cancel`, which it does once a message has suspended a plan.
    may_cancel: bool,
    may_plan: bool,
    /// Whether it does the work itself, and does not review another's.
    pub(crate) is_worker: bool,
    /// Whether its outside writes are held.
    pub(crate) is_holding: bool,
    /// Whether it is offered `read_result`.
    has_handles: bool,
    /// The schema that its answer must fit. With one, it answers by calling `finish`.
    pub(crate) output: Option<Schema>,
    /// The first `must_use` entry that is still to be met.
    pub(crate) next_required: Option<&'a RequiredUse>,
}

impl<'a> AgentContext<'a> {
    pub(crate) fn new(
        task: &Task,
        name: &str,
        agent: &'a Agent,
        may_hop: bool,
        view: InputView,
        decision_context: &'a DecisionContext<'a>,
    ) -> Self {
        let window = ContextWindow::of(task, &agent.model, decision_context);
        // Like a stricter rule, the removal of a tool also applies to runs that are under way.
        let current = decision_context.current_definitions.agents.get(name).unwrap_or(agent);
        let mut tools = decision_context.catalog.matching(&agent.tools);
        if current.tools != agent.tools {
            let current_tools = decision_context.catalog.matching(&current.tools);
            tools.retain(|tool| current_tools.iter().any(|other| other.name == tool.name));
        }
        let thread = ThreadView::of(task, &view.request);
        let mut context = AgentContext {
            decision_context,
            agent,
            skills: LoadedSkills::of(
                task,
                agent,
                decision_context.stored_definitions,
                decision_context.catalog,
            ),
            rules: &current.rules,
            tools,
            may_plan: may_hop && !agent.delegates.is_empty(),
            is_worker: task.assignment.role == Role::Worker,
            found: None,
            is_holding: false,
            window,
            has_handles: thread.has_handles(window)
                || has_results_to_read(task, &view, window, decision_context),
            may_cancel: task.messages.taken > 0 && !task.agent.plans.is_empty(),
            thread,
            view,
            output: output_schema(task, decision_context),
            next_required: None,
        };
        let next_required = context.required_uses().find(|required| !context.has_met(task, required));
        context.next_required = next_required;
        context.found = context.shortlist(task);
        context
    }

    fn has_met(&self, task: &Task, required: &RequiredUse) -> bool {
        match required {
            RequiredUse::Plan => !task.agent.plans.is_empty(),
            RequiredUse::Finish => true,
            RequiredUse::Skill(name) => self.skills.has(name),
            RequiredUse::Tool(tool, args) => {
                let sent = task.tool_results().map(|(_, sent, _)| (sent.tool.clone(), &*sent.args));
                let mut calls = sent.chain(task.held_calls());
                calls.any(|(own, given)| {
                    own == *tool && args.iter().all(|(name, value)| given[name] == *value)
                })
            }
        }
    }

    /// If the agent has too many tools, those to offer: the ones that it must use, and the latest that it found.
    fn shortlist(&self, task: &Task) -> Option<Vec<&'a Tool>> {
        let max_tools = self.agent.max_tools.unwrap_or(MAX_TOOLS);
        if self.allowed().count() <= max_tools {
            return None;
        }
        let found_tools = &task.agent.found_tools;
        let is_required = |tool: &Tool| {
            self.agent
                .must_use
                .iter()
                .any(|required| matches!(required, RequiredUse::Tool(name, _) if *name == tool.name))
        };
        let required =
            self.allowed().filter(|tool| is_required(tool) && !found_tools.contains(&tool.offered));
        let latest = found_tools.iter().skip(found_tools.len().saturating_sub(max_tools.max(5)));
        let found = latest.filter_map(|name| self.allowed().find(|tool| tool.offered == *name));
        Some(required.chain(found).collect())
    }

    /// The MCP tools that neither a rule nor a loaded skill forbids.
    pub(crate) fn allowed(&self) -> impl Iterator<Item = &'a Tool> {
        self.tools
            .iter()
            .copied()
            .filter(|tool| tool.effective_rule(self.rules) != Rule::Deny && self.skills.offers(tool))
    }

    pub(crate) fn may_run_scripts(&self) -> bool {
        self.tools.iter().any(|tool| tool.runs_scripts() && tool.effective_rule(self.rules) != Rule::Deny)
    }

    pub(crate) fn has_shell(&self) -> bool {
        self.tools.iter().any(|tool| tool.is_shell && tool.effective_rule(self.rules) != Rule::Deny)
    }

    /// Whether it can make files in the workspace, itself or through its delegates.
    fn makes_files(&self) -> bool {
        let writes = |tool: &&Tool| {
            let may_write = !tool.read_only || !tool.built_in;
            tool.in_workspace && may_write && tool.effective_rule(self.rules) != Rule::Deny
        };
        self.decision_context.request.workspace.is_some()
            && (self.may_plan && !self.agent.route || self.tools.iter().any(writes))
    }

    pub(crate) fn memory(&self) -> &'a str {
        self.agent.memory.as_deref().unwrap_or_default()
    }

    /// The entries of `must_use` that apply. An agent at the hop limit need not plan.
    pub(crate) fn required_uses(&self) -> impl Iterator<Item = &'a RequiredUse> {
        self.agent.must_use.iter().filter(|required| {
            **required != RequiredUse::Finish && (self.may_plan || **required != RequiredUse::Plan)
        })
    }

    /// The MCP tool that the model knows by this name.
    pub(crate) fn tool(&self, offered: &str) -> Option<&'a Tool> {
        self.tools.iter().copied().find(|tool| tool.offered == offered)
    }

    pub(crate) fn has_tool(&self, name: &ToolName) -> bool {
        self.tools.iter().any(|tool| tool.name == *name)
    }

    /// Whether the agent is offered this built-in tool.
    pub(crate) fn has(&self, builtin: BuiltinTool) -> bool {
        match builtin {
            BuiltinTool::Plan => self.may_plan,
            BuiltinTool::FindSkills => self.agent.skills.len() > self.agent.max_skills.unwrap_or(MAX_SKILLS),
            BuiltinTool::LoadSkill => {
                let preloaded = self
                    .decision_context
                    .stored_definitions
                    .with_dependencies(self.agent.preload.iter().map(String::as_str));
                !self.agent.skills.is_empty() || preloaded.values().any(|skill| !skill.files.is_empty())
            }
            BuiltinTool::FindTools => self.found.is_some(),
            BuiltinTool::Remember | BuiltinTool::Recall => self.agent.memory.is_some(),
            BuiltinTool::AskUser => self.agent.ask_user,
            BuiltinTool::Chart => self.agent.chart && self.is_worker,
            BuiltinTool::ReadResult => self.has_handles,
            BuiltinTool::Deliver => {
                self.is_worker && self.agent.contract.deliver.is_empty() && self.makes_files()
            }
            BuiltinTool::AwaitChanges => {
                let may_write =
                    || self.allowed().any(|tool| tool.writes_outside(tool.effective_rule(self.rules)));
                self.is_holding
                    && (self.may_plan && !self.agent.route || self.agent.memory.is_some() || may_write())
            }
            BuiltinTool::Finish => self.output.is_some(),
        }
    }

    /// Every tool to describe to the model.
    pub(crate) fn tool_specs(&self) -> Vec<ToolSpec> {
        let tools = self.found.clone().unwrap_or_else(|| self.allowed().collect());
        let builtins = BuiltinTool::ALL.into_iter().filter(|builtin| self.has(*builtin));
        tools
            .into_iter()
            .map(mcp_tool_spec)
            .chain(builtins.map(|builtin| self.builtin_spec(builtin)))
            .collect()
    }

    /// Whether the model has just given a plain answer where only `finish` is left to do.
    pub(crate) fn must_finish(&self, task: &Task) -> bool {
        self.has(BuiltinTool::Finish)
            && self.next_required.is_none()
            && task.agent.transcript.last_reply_was_plain()
    }

    pub(crate) fn builtin_spec(&self, builtin: BuiltinTool) -> ToolSpec {
        let text = json!({"type": "string"});
        let (description, parameters): (_, Arc<Value>) = match builtin {
            BuiltinTool::Plan if self.agent.route => (prompt_files::ROUTE_TOOL, self.route_schema().into()),
            BuiltinTool::Plan => (prompt_files::PLAN_TOOL, self.plan_schema().into()),
            BuiltinTool::FindSkills => {
                (prompt_files::FIND_SKILLS_TOOL, object(json!({"query": text}), &["query"]).into())
            }
            BuiltinTool::LoadSkill => (prompt_files::LOAD_SKILL_TOOL, self.skill_schema().into()),
            BuiltinTool::FindTools => {
                let servers: BTreeSet<_> = self.allowed().map(|tool| &tool.name.server).collect();
                let about = format!(
                    "Keywords. There are {} tools, from {}",
                    self.allowed().count(),
                    text::listed(servers)
                );
                (
                    prompt_files::FIND_TOOLS_TOOL,
                    object(json!({"query": {"type": "string", "description": about}}), &["query"]).into(),
                )
            }
            BuiltinTool::Remember => (
                prompt_files::REMEMBER_TOOL,
                object(
                    json!({"text": {"type": "string", "minLength": 1, "maxLength": MAX_FACT_CHARS}}),
                    &["text"],
                )
                .into(),
            ),
            BuiltinTool::Recall => {
                (prompt_files::RECALL_TOOL, object(json!({"query": text}), &["query"]).into())
            }
            BuiltinTool::AskUser => {
                (prompt_files::ASK_USER_TOOL, object(json!({"question": text}), &["question"]).into())
            }
            BuiltinTool::Deliver => {
                (prompt_files::DELIVER_TOOL, object(json!({"path": text, "as": text}), &["path"]).into())
            }
            BuiltinTool::AwaitChanges => (prompt_files::AWAIT_CHANGES_TOOL, object(json!({}), &[]).into()),
            BuiltinTool::Chart => {
                let parameters =
                    value::parse(prompt_files::CHART_PARAMETERS).expect("the schema is covered by tests");
                (prompt_files::CHART_TOOL, parameters.into())
            }
            BuiltinTool::ReadResult => {
                let fields =
                    json!({"handle": text, "offset": {"type": "integer", "minimum": 0}, "search": text});
                (prompt_files::READ_RESULT_TOOL, object(fields, &["handle"]).into())
            }
            BuiltinTool::Finish => {
                let parameters = match &self.output {
                    Some(schema) if schema.is_object() => schema.json().clone(),
                    Some(schema) => compose(|defs| {
                        object(json!({OUTPUT_FIELD: nest(schema.json(), defs)}), &[OUTPUT_FIELD])
                    })
                    .into(),
                    None => Arc::default(),
                };
                (prompt_files::FINISH_TOOL, parameters)
            }
        };
        ToolSpec { name: builtin.name().into(), description: description.trim_end().into(), parameters }
    }

    /// The output that `finish` was called with.
    pub(crate) fn output_from_finish(&self, mut args: Value) -> Result<Value, ToolCallError> {
        let Some(schema) = &self.output else { return Ok(args) };
        if schema.is_object() {
            return Ok(schema.repair(args));
        }
        let output = args
            .get_mut(OUTPUT_FIELD)
            .ok_or_else(|| ToolCallError::new(format!("\"{OUTPUT_FIELD}\" is a required property")))?;
        Ok(schema.repair(output.take()))
    }
}

/// Whether anything is shown to the model only in part, so that it has a use for `read_result`.
fn has_results_to_read(
    task: &Task,
    view: &InputView,
    window: ContextWindow,
    decision_context: &DecisionContext,
) -> bool {
    let mut step_outputs = task.graph.nodes.iter().filter_map(|node| node.output());
    window.hides_results(&task.agent.transcript)
        || view.has_previews(window)
        || task.later_attachments().filter_map(|file| file.text.as_deref()).any(text::is_long)
        || decision_context.author.is_some_and(|author| author.tool_results().next().is_some())
        || step_outputs.any(|output| text::is_long(&value::to_text(output)))
}

fn mcp_tool_spec(tool: &Tool) -> ToolSpec {
    ToolSpec {
        name: tool.offered.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters.json().clone(),
    }
}

/// The schema of an object.
fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

/// What a task's answer must fit. A reviewer or a judge gives a verdict in place of its own kind of output.
pub(crate) fn output_schema(task: &Task, decision_context: &DecisionContext) -> Option<Schema> {
    let verdict = |feedback: Value| {
        Some(Schema::new(object(
            json!({"approved": {"type": "boolean"}, "feedback": feedback}),
            &["approved"],
        )))
    };
    match task.assignment.role {
        Role::Worker => {
            let own = decision_context.stored_definitions.contract(&task.assignment.work)?.output.clone();
            let of_skills = match &task.assignment.work {
                Work::Agent(name) => skill_output_schemas(
                    task,
                    decision_context.stored_definitions.agents.get(name)?,
                    decision_context.stored_definitions,
                ),
                _ => Vec::new(),
            };
            Schema::all_of(own.into_iter().chain(of_skills).collect())
        }
        Role::Reviewer => verdict(json!({"type": "string"})),
        Role::Judge => {
            let steps = &decision_context.stored_definitions.step(&task.assignment)?.redo.as_ref()?.steps;
            let note = json!({"step": {"type": "string", "enum": steps}, "message": {"type": "string"}});
            verdict(json!({"type": "array", "items": object(note, &["step", "message"])}))
        }
    }
}
