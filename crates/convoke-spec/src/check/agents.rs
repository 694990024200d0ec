//! Checks the `agents` section, and builds each agent's definition.

pub(crate) mod embedded;
pub(crate) mod remote;

use crate::check::models::DEFAULT_MODEL;
use crate::check::servers::build_rule;
use crate::check::task_keys::TaskKeys;
use crate::check::templates::TemplateScope;
use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file::{self, TextOr};
use convoke_core::config::definition::{Agent, RequiredUse};
use convoke_core::config::tool::Rules;
use convoke_core::data::schema::Schema;
use indexmap::IndexSet;
use serde_json::Value;

impl Checker<'_> {
    pub(crate) fn read_agents(&mut self) {
        for (name, agent) in &self.file.agents {
            let agent = self.build_agent(name, agent, &section("agents").key(name));
            self.definitions.agents.insert(name.clone(), agent);
        }
    }

    /// Resolves each entry of a list, and leaves out those that fail.
    pub(crate) fn resolve_each<T, C: FromIterator<T>>(
        &mut self,
        list: &[String],
        at: &KeyPath,
        resolve: impl Fn(&mut Self, &str, &KeyPath) -> Option<T>,
    ) -> C {
        list.iter().enumerate().filter_map(|(index, text)| resolve(self, text, &at.key(index))).collect()
    }

    pub(crate) fn build_agent(&mut self, name: &str, raw: &file::Agent, at: &KeyPath) -> Agent {
        let instructions = raw.instructions.clone().unwrap_or_default();
        self.reject_keys_of_other_kind(raw, at);
        let is_remote = !raw.a2a.is_empty();
        if instructions.trim().is_empty() && !is_remote {
            self.diagnostics.incomplete(
                at,
                format!("the agent `{name}` has no `instructions`"),
                "Say what it is to do.",
            );
        }
        let delegates: IndexSet<_> =
            self.resolve_each(&raw.delegates, &at.key("delegates"), |checker, name, at| {
                Some(checker.resolve_work(name, at)?.label())
            });
        if raw.route && raw.delegates.is_empty() {
            self.diagnostics.error(
                &at.key("route"),
                "there is nobody to route to",
                Some("Add `delegates`.".into()),
            );
        }
        let preload = self.use_skills(&raw.preload, &at.key("preload"));
        let mut skills = self.use_skills(&raw.skills, &at.key("skills"));
        skills.retain(|skill| !preload.contains(skill));
        let rules = self.build_agent_rules(raw, at);
        let file::Agent { input, output, checks, review, artifacts, deliver, limits, approve, .. } = raw;
        let task_keys =
            TaskKeys { input, output, checks, review, artifacts, deliver, limits, approve: *approve };
        let mut agent = Agent {
            description: raw.description.as_deref().unwrap_or_default().trim().into(),
            instructions,
            model: if is_remote {
                String::new()
            } else {
                self.resolve_model(raw.model.as_deref().unwrap_or(DEFAULT_MODEL), &at.key("model"))
            },
            remote: None,
            on_other_models: None,
            tools: self.resolve_each(&raw.tools, &at.key("tools"), Self::resolve_tool_pattern),
            rules,
            skills,
            preload,
            max_skills: raw.max_skills.map(|count| count as usize),
            delegates: delegates.into_iter().collect(),
            route: raw.route,
            must_use: Vec::new(),
            ask_user: raw.ask_user,
            chart: raw.chart,
            isolated: raw.isolated,
            memory: memory_name(raw),
            max_tools: raw.max_tools.map(|count| count as usize),
            summary_model: raw
                .summary_model
                .as_ref()
                .map(|name| self.resolve_model(name, &at.key("summary_model"))),
            contract: self.build_task_keys(
                task_keys,
                at,
                &TemplateScope::for_agent(!raw.delegates.is_empty()),
                &[name],
            ),
        };
        if is_remote {
            self.make_remote(name, raw, &mut agent, at);
        }
        // A preloaded skill's input schema becomes part of the agent's, so that callers and planners see it.
        let inputs =
            agent.preload.iter().filter_map(|skill| self.definitions.skills.get(skill)?.input.clone());
        agent.contract.input =
            Schema::all_of(agent.contract.input.take().into_iter().chain(inputs).collect());
        for (index, entry) in raw.must_use.iter().enumerate() {
            let at = at.key("must_use").key(index);
            let is_last = index + 1 == raw.must_use.len();
            let required = match entry {
                TextOr::Text(text) if text.trim() == "finish" && is_last => Some(RequiredUse::Finish),
                TextOr::Text(text) => self.resolve_must_use(text.trim(), None, raw, &agent, &at),
                TextOr::Map(call) => {
                    self.resolve_must_use(call.tool.trim(), call.args.as_ref(), raw, &agent, &at)
                }
            };
            agent.must_use.extend(required);
        }
        agent
    }

    fn build_agent_rules(&mut self, raw: &file::Agent, at: &KeyPath) -> Rules {
        let mut rules = Vec::new();
        for (pattern, rule) in &raw.rules {
            if let Some(pattern) = self.resolve_tool_pattern(pattern, &at.key("rules").key(pattern).on_key())
            {
                rules.push((pattern, build_rule(*rule)));
            }
        }
        Rules(rules)
    }

    /// Resolves one entry of `must_use` to planning, or to a skill or a tool that the agent has.
    fn resolve_must_use(
        &mut self,
        text: &str,
        args: Option<&Value>,
        raw: &file::Agent,
        agent: &Agent,
        at: &KeyPath,
    ) -> Option<RequiredUse> {
        if text == "plan" && !raw.delegates.is_empty() {
            return Some(RequiredUse::Plan);
        }
        if agent.skills.iter().chain(&raw.skills).chain(&agent.preload).any(|skill| skill == text) {
            return Some(RequiredUse::Skill(text.into()));
        }
        if text.contains('.') {
            let tool = self.resolve_tool(text, at)?;
            if agent.tools.iter().any(|pattern| pattern.covers(&tool)) {
                return Some(RequiredUse::Tool(
                    tool,
                    args.and_then(Value::as_object).cloned().unwrap_or_default(),
                ));
            }
        }
        let help = "Name one of its `skills`, one of its `tools` as server.tool, `plan` if it has \
            `delegates`, or last of all `finish`.";
        self.diagnostics.error(at, format!("this agent cannot use `{text}`"), Some(help.into()));
        None
    }

    /// Warns of vague descriptions, and of local delegates that have none. A planner chooses a delegate by
    /// its description.
    pub(crate) fn check_descriptions(&mut self) {
        let definitions = &self.definitions;
        let delegates: IndexSet<_> = definitions.agents.values().flat_map(|agent| &agent.delegates).collect();
        let agents = definitions.agents.iter().map(|(name, agent)| ("agents", name, &agent.description));
        let workflows =
            definitions.workflows.iter().map(|(name, workflow)| ("workflows", name, &workflow.description));
        for (section_name, name, description) in agents.chain(workflows) {
            let message = match description.as_str() {
                "" if delegates.contains(name) && !self.peers.contains_key(name) => {
                    format!("`{name}` has no `description`")
                }
                text if !text.is_empty() && is_vague(text) => format!("the description of `{name}` is vague"),
                _ => continue,
            };
            let help = "Planners choose by it. Say what it takes and what it gives back.";
            self.diagnostics.warn(
                &section(section_name).key(name).key("description"),
                message,
                Some(help.into()),
            );
        }
    }
}

/// The name of the memory that the agent uses, if it has one.
fn memory_name(raw: &file::Agent) -> Option<String> {
    let Some(file::NameOrBool::Name(name)) = &raw.memory else { return None };
    match name.trim().to_lowercase().as_str() {
        "false" | "no" | "off" => None,
        "true" | "yes" | "on" => Some("shared".into()),
        _ => Some(name.trim().into()),
    }
}

/// Whether fewer than three words are left once those that could describe any agent are taken out.
fn is_vague(description: &str) -> bool {
    const FILLER: &str = "a an the and or of to for with that is it you your can all any various general \
        purpose helpful useful smart ai agent assistant helper bot worker help helps handle handles do does \
        thing things stuff anything everything task tasks work user users request requests";
    const CHINESE_FILLER: &str =
        "一个 各种 所有 通用 智能体 智能 有用 助手 代理 帮助 处理 负责 任务 事情 工作 用户 的";
    let text =
        CHINESE_FILLER.split(' ').fold(description.to_lowercase(), |text, filler| text.replace(filler, " "));
    let words = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !FILLER.split(' ').any(|filler| filler == *word));
    // Scripts without spaces have about two characters to a word.
    let word_count = |word: &str| {
        if word.chars().any(|c| c >= '\u{2E80}') {
            word.chars().count().div_ceil(2)
        } else {
            word.len().min(1)
        }
    };
    words.map(word_count).sum::<usize>() < 3
}
