//! The tools that one task is offered: its MCP tools, and each built-in tool that it has a use for.

mod library;
mod plans;

use crate::definition::{Agent, Duty};
use crate::grounding::{Sources, with_quotes};
use crate::prompt::{Expect, Offer, ToolCall, earlier_texts};
use crate::schema::{Schema, compose, nest};
use crate::skills::{self, Loaded};
use crate::tool::{Rule, Rules, Tool, ToolName};
use crate::view::View;
use crate::window::Window;
use crate::{Role, Task, Work, World, text, value};
use serde_json::{Value, json};
use std::sync::Arc;

/// Where `finish` carries an output that is not an object, since a tool's parameters must be one.
const WRAPPER: &str = "result";
const MAX_TOOLS: usize = 20;
const MAX_SKILLS: usize = 20;
/// The longest fact that `remember` takes, in characters.
const FACT: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Plan,
    FindSkills,
    LoadSkill,
    FindTools,
    Remember,
    Recall,
    AskUser,
    ReadResult,
    Finish,
}

impl Builtin {
    const ALL: [Builtin; 9] = [
        Builtin::Plan,
        Builtin::FindSkills,
        Builtin::LoadSkill,
        Builtin::FindTools,
        Builtin::Remember,
        Builtin::Recall,
        Builtin::AskUser,
        Builtin::ReadResult,
        Builtin::Finish,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Builtin::Plan => "plan",
            Builtin::FindSkills => "find_skills",
            Builtin::LoadSkill => "load_skill",
            Builtin::FindTools => "find_tools",
            Builtin::Remember => "remember",
            Builtin::Recall => "recall",
            Builtin::AskUser => "ask_user",
            Builtin::ReadResult => "read_result",
            Builtin::Finish => "finish",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Builtin> {
        Builtin::ALL.into_iter().find(|builtin| builtin.name() == name)
    }
}

/// A call's arguments. Models write nothing or null for a tool that takes none, and some put them in a string.
pub(crate) fn arguments(call: &ToolCall) -> Result<Value, String> {
    let parsed = match call.arguments.trim() {
        "" => Value::Null,
        text => value::parse(text).map_err(|error| format!("the arguments are not valid JSON: {error}"))?,
    };
    let unquoted = parsed.as_str().and_then(|text| value::parse(text).ok());
    match unquoted.unwrap_or(parsed) {
        Value::Null => Ok(json!({})),
        args @ Value::Object(_) => Ok(args),
        _ => Err("the arguments must be a JSON object".into()),
    }
}

impl Duty {
    /// As the model knows it.
    pub(crate) fn label(&self) -> String {
        match self {
            Duty::Plan => "`plan`".into(),
            Duty::Finish => "`finish`".into(),
            Duty::Skill(name) => format!("the skill `{name}`"),
            Duty::Tool(tool, args) if args.is_empty() => format!("`{}`", tool.offered()),
            Duty::Tool(tool, args) => format!("`{}` with {}", tool.offered(), json!(args)),
        }
    }
}

pub(crate) struct Toolbox<'a> {
    world: &'a World<'a>,
    pub(crate) agent: &'a Agent,
    pub(crate) skills: Loaded<'a>,
    /// The agent's own rules, as they are today.
    pub(crate) rules: &'a Rules,
    /// Denied tools included, so that a call to one is recorded as what it is.
    tools: Vec<&'a Tool>,
    /// The latest tools that the task has found, if it has too many to be offered them all.
    found: Option<Vec<&'a Tool>>,
    pub(crate) view: View,
    pub(crate) window: Window,
    may_plan: bool,
    has_handles: bool,
    pub(crate) output: Option<Schema>,
    /// The first `must_use` entry that is still to be met.
    pub(crate) next_duty: Option<&'a Duty>,
}

impl<'a> Toolbox<'a> {
    pub(crate) fn new(
        task: &Task,
        name: &str,
        agent: &'a Agent,
        may_hop: bool,
        view: View,
        world: &'a World<'a>,
    ) -> Self {
        let long = |value: &Value| text::is_long(&value::to_text(value));
        let window = Window::of(task, &agent.model, world);
        // Like rules, the taking away of a tool holds for runs that are under way.
        let today = world.fresh.agents.get(name).unwrap_or(agent);
        let mut tools = world.catalog.matching(&agent.tools);
        if today.tools != agent.tools {
            let still = world.catalog.matching(&today.tools);
            tools.retain(|tool| still.iter().any(|other| other.name == tool.name));
        }
        let mut toolbox = Toolbox {
            world,
            agent,
            skills: Loaded::of(task, agent, world.kept, world.catalog),
            rules: &today.rules,
            tools,
            may_plan: may_hop && !agent.delegates.is_empty(),
            found: None,
            window,
            has_handles: task.transcript.has_previews
                || window.hides_results(&task.transcript)
                || view.has_previews()
                || earlier_texts(&task.assignment, &view.request).any(|(_, text)| text::is_long(&text))
                || world.author.is_some_and(|author| author.tool_results().next().is_some())
                || task.graph.nodes.iter().filter_map(|node| node.output()).any(|output| long(output)),
            view,
            output: output_schema(task, world),
            next_duty: None,
        };
        let met = |duty: &Duty| match duty {
            Duty::Plan => !task.plans.is_empty(),
            Duty::Finish => true,
            Duty::Skill(name) => toolbox.skills.has(name),
            Duty::Tool(tool, args) => task.tool_results().any(|(_, sent, _)| {
                sent.tool == *tool && args.iter().all(|(name, value)| sent.args[name] == *value)
            }),
        };
        let next_duty = toolbox.duties().find(|duty| !met(duty));
        toolbox.next_duty = next_duty;
        let most = agent.max_tools.unwrap_or(MAX_TOOLS);
        if toolbox.allowed().count() > most {
            let latest = task.found_tools.iter().skip(task.found_tools.len().saturating_sub(most.max(5)));
            let is_duty = |tool: &&Tool| {
                agent.must_use.iter().any(|duty| matches!(duty, Duty::Tool(name, _) if *name == tool.name))
                    && !task.found_tools.contains(&tool.offered)
            };
            let found = latest.filter_map(|name| toolbox.allowed().find(|tool| tool.offered == *name));
            toolbox.found = Some(toolbox.allowed().filter(is_duty).chain(found).collect());
        }
        toolbox
    }

    pub(crate) fn allowed(&self) -> impl Iterator<Item = &'a Tool> {
        self.tools
            .iter()
            .copied()
            .filter(|tool| tool.rule_under(self.rules) != Rule::Deny && self.skills.offers(tool))
    }

    pub(crate) fn may_run_scripts(&self) -> bool {
        self.tools.iter().any(|tool| tool.runs_scripts() && tool.rule_under(self.rules) != Rule::Deny)
    }

    pub(crate) fn memory(&self) -> &'a str {
        self.agent.memory.as_deref().unwrap_or_default()
    }

    pub(crate) fn may_plan(&self) -> bool {
        self.may_plan
    }

    /// An agent at the hop limit is let off planning.
    pub(crate) fn duties(&self) -> impl Iterator<Item = &'a Duty> {
        self.agent
            .must_use
            .iter()
            .filter(|duty| **duty != Duty::Finish && (self.may_plan || **duty != Duty::Plan))
    }

    pub(crate) fn tool(&self, offered: &str) -> Option<&'a Tool> {
        self.tools.iter().copied().find(|tool| tool.offered == offered)
    }

    pub(crate) fn has_tool(&self, name: &ToolName) -> bool {
        self.tools.iter().any(|tool| tool.name == *name)
    }

    pub(crate) fn has(&self, builtin: Builtin) -> bool {
        match builtin {
            Builtin::Plan => self.may_plan,
            Builtin::FindSkills => self.agent.skills.len() > self.agent.max_skills.unwrap_or(MAX_SKILLS),
            Builtin::LoadSkill => {
                let preloaded =
                    self.world.kept.with_dependencies(self.agent.preload.iter().map(String::as_str));
                !self.agent.skills.is_empty() || preloaded.values().any(|skill| !skill.files.is_empty())
            }
            Builtin::FindTools => self.found.is_some(),
            Builtin::Remember | Builtin::Recall => self.agent.memory.is_some(),
            Builtin::AskUser => self.agent.ask_user,
            Builtin::ReadResult => self.has_handles,
            Builtin::Finish => self.output.is_some(),
        }
    }

    pub(crate) fn offers(&self) -> Vec<Offer> {
        let tools = self.found.clone().unwrap_or_else(|| self.allowed().collect());
        let builtins = Builtin::ALL.into_iter().filter(|builtin| self.has(*builtin));
        tools.into_iter().map(offer).chain(builtins.map(|builtin| self.offer(builtin))).collect()
    }

    /// Whether the model has just given a plain answer where only `finish` is left to do.
    pub(crate) fn must_finish(&self, task: &Task) -> bool {
        self.has(Builtin::Finish) && self.next_duty.is_none() && task.transcript.last_reply_was_plain()
    }

    pub(crate) fn expect(&self, task: &Task) -> Expect {
        let finish = self.agent.must_use.last().filter(|duty| **duty == Duty::Finish);
        let quoting = self.has(Builtin::Finish).then(|| self.offer(Builtin::Finish)).and_then(|finish| {
            let parameters = with_quotes(&finish.parameters, || Sources::of(task, self.view.readable()))?;
            Some(Offer { parameters: parameters.into(), ..finish })
        });
        let only = self.next_duty.or(finish).and_then(|duty| match duty {
            Duty::Plan => Some(self.narrow_plan(task, self.offer(Builtin::Plan))),
            Duty::Finish => {
                quoting.clone().or_else(|| self.has(Builtin::Finish).then(|| self.offer(Builtin::Finish)))
            }
            Duty::Skill(name) => {
                let mut fields = json!({"name": {"type": "string", "enum": [name]}});
                if self.world.kept.skills.get(name).is_some_and(|skill| skill.input.is_some()) {
                    fields["input"] = json!({"type": "object"});
                }
                Some(Offer { parameters: object(fields, &["name"]).into(), ..self.offer(Builtin::LoadSkill) })
            }
            Duty::Tool(name, args) => self.tool(&name.offered()).map(|tool| {
                let mut parameters = Value::clone(tool.parameters.json());
                let required =
                    parameters["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                parameters["required"] =
                    json!(required.chain(args.keys().map(String::as_str)).collect::<indexmap::IndexSet<_>>());
                if let Some(fields) = parameters.get_mut("properties").and_then(Value::as_object_mut) {
                    fields.extend(args.iter().map(|(name, value)| (name.clone(), json!({"enum": [value]}))));
                }
                Offer { parameters: parameters.into(), ..offer(tool) }
            }),
        });
        let lists_skills = self.has(Builtin::LoadSkill) && !self.has(Builtin::FindSkills);
        match (only, &self.output) {
            (Some(offer), _) => Expect::Only(offer),
            _ if lists_skills || quoting.is_some() || self.may_plan => {
                let useful = |offer: Offer| match Builtin::named(&offer.name) {
                    Some(Builtin::Plan) => vec![self.narrow_plan(task, offer)],
                    Some(Builtin::Finish) => vec![quoting.clone().unwrap_or(offer)],
                    Some(Builtin::LoadSkill) if lists_skills => {
                        let choice =
                            |parameters: Value| Offer { parameters: parameters.into(), ..offer.clone() };
                        self.unread(task).into_iter().map(choice).collect()
                    }
                    _ => vec![offer],
                };
                Expect::Among(self.offers().into_iter().flat_map(useful).collect())
            }
            (None, Some(_)) => Expect::Calls,
            (None, None) => Expect::CallsOrText,
        }
    }

    pub(crate) fn offer(&self, builtin: Builtin) -> Offer {
        let text = json!({"type": "string"});
        let (description, parameters): (_, Arc<Value>) = match builtin {
            Builtin::Plan if self.agent.route => {
                (include_str!("prompts/route.txt"), self.route_schema().into())
            }
            Builtin::Plan => (include_str!("prompts/plan.txt"), self.plan_schema().into()),
            Builtin::FindSkills => {
                (include_str!("prompts/find_skills.txt"), object(json!({"query": text}), &["query"]).into())
            }
            Builtin::LoadSkill => (include_str!("prompts/load_skill.txt"), self.skill_schema().into()),
            Builtin::FindTools => {
                let servers: std::collections::BTreeSet<_> =
                    self.allowed().map(|tool| &tool.name.server).collect();
                let about = format!(
                    "Keywords. There are {} tools, from {}",
                    self.allowed().count(),
                    text::listed(servers)
                );
                (
                    include_str!("prompts/find_tools.txt"),
                    object(json!({"query": {"type": "string", "description": about}}), &["query"]).into(),
                )
            }
            Builtin::Remember => (
                include_str!("prompts/remember.txt"),
                object(json!({"text": {"type": "string", "minLength": 1, "maxLength": FACT}}), &["text"])
                    .into(),
            ),
            Builtin::Recall => {
                (include_str!("prompts/recall.txt"), object(json!({"query": text}), &["query"]).into())
            }
            Builtin::AskUser => (
                include_str!("prompts/ask_user.txt"),
                object(json!({"question": text}), &["question"]).into(),
            ),
            Builtin::ReadResult => {
                let fields =
                    json!({"handle": text, "offset": {"type": "integer", "minimum": 0}, "search": text});
                (include_str!("prompts/read_result.txt"), object(fields, &["handle"]).into())
            }
            Builtin::Finish => {
                let parameters = match &self.output {
                    Some(schema) if schema.is_object() => schema.json().clone(),
                    Some(schema) => {
                        compose(|defs| object(json!({WRAPPER: nest(schema.json(), defs)}), &[WRAPPER])).into()
                    }
                    None => Arc::default(),
                };
                (include_str!("prompts/finish.txt"), parameters)
            }
        };
        Offer { name: builtin.name().into(), description: description.trim_end().into(), parameters }
    }

    /// The output that `finish` was called with.
    pub(crate) fn finished_with(&self, mut args: Value) -> Result<Value, String> {
        let Some(schema) = &self.output else { return Ok(args) };
        if schema.is_object() {
            return Ok(schema.repair(args));
        }
        let output = args.get_mut(WRAPPER).ok_or_else(|| format!("\"{WRAPPER}\" is a required property"))?;
        Ok(schema.repair(output.take()))
    }
}

fn offer(tool: &Tool) -> Offer {
    Offer {
        name: tool.offered.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters.json().clone(),
    }
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

/// What a task's answer must fit. A reviewer or a judge gives a verdict in place of its own kind of output.
pub(crate) fn output_schema(task: &Task, world: &World) -> Option<Schema> {
    let verdict = |feedback: Value| {
        Some(Schema::new(object(
            json!({"approved": {"type": "boolean"}, "feedback": feedback}),
            &["approved"],
        )))
    };
    match task.assignment.role {
        Role::Worker => {
            let own = world.kept.terms(&task.assignment.work)?.output.clone();
            let of_skills = match &task.assignment.work {
                Work::Agent(name) => skills::outputs(task, world.kept.agents.get(name)?, world.kept),
                _ => Vec::new(),
            };
            Schema::all_of(own.into_iter().chain(of_skills).collect())
        }
        Role::Reviewer => verdict(json!({"type": "string"})),
        Role::Judge => {
            let steps = &world.kept.step(&task.assignment)?.redo.as_ref()?.steps;
            let note = json!({"step": {"type": "string", "enum": steps}, "message": {"type": "string"}});
            verdict(json!({"type": "array", "items": object(note, &["step", "message"])}))
        }
    }
}
