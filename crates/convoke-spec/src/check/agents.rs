//! Agents.

use super::models::DEFAULT;
use super::templates::Visible;
use super::terms::Written;
use super::{Checker, section, servers};
use crate::diagnostic::At;
use crate::file::{self, Short};
use convoke_core::definition::{Agent, Duty};
use convoke_core::schema::Schema;
use convoke_core::tool::Rules;
use indexmap::IndexSet;
use serde_json::Value;

impl Checker<'_> {
    pub(super) fn read_agents(&mut self) {
        for (name, agent) in &self.file.agents {
            let agent = self.agent(name, agent, &section("agents").key(name));
            self.definitions.agents.insert(name.clone(), agent);
        }
    }

    /// Resolves each entry of a list, and keeps those that make sense.
    pub(super) fn each<T, C: FromIterator<T>>(
        &mut self,
        list: &[String],
        at: &At,
        resolve: impl Fn(&mut Self, &str, &At) -> Option<T>,
    ) -> C {
        (0..).zip(list).filter_map(|(index, text)| resolve(self, text, &at.key(index))).collect()
    }

    pub(super) fn agent(&mut self, name: &str, written: &file::Agent, at: &At) -> Agent {
        let instructions = written.instructions.clone().unwrap_or_default();
        self.check_kind(written, at);
        let is_remote = !written.a2a.is_empty();
        if instructions.trim().is_empty() && !is_remote {
            self.findings.lacks(
                at,
                format!("the agent `{name}` has no `instructions`"),
                "Say what it is to do.",
            );
        }
        let delegates: IndexSet<_> =
            self.each(&written.delegates, &at.key("delegates"), |checker, name, at| {
                Some(checker.work(name, at)?.label())
            });
        if written.route && written.delegates.is_empty() {
            self.findings.error(
                &at.key("route"),
                "there is nobody to route to",
                Some("Add `delegates`.".into()),
            );
        }
        let preload = self.use_skills(&written.preload, &at.key("preload"));
        let mut skills = self.use_skills(&written.skills, &at.key("skills"));
        skills.retain(|skill| !preload.contains(skill));
        let mut rules = Vec::new();
        for (pattern, rule) in &written.rules {
            rules.extend(
                self.pattern(pattern, &at.key("rules").key(pattern).on_key())
                    .map(|pattern| (pattern, servers::rule(*rule))),
            );
        }
        let file::Agent { input, output, checks, review, artifacts, limits, approve, .. } = written;
        let terms = Written { input, output, checks, review, artifacts, limits, approve: *approve };
        let mut agent = Agent {
            description: written.description.as_deref().unwrap_or_default().trim().into(),
            instructions,
            model: if is_remote {
                String::new()
            } else {
                self.model_named(written.model.as_deref().unwrap_or(DEFAULT), &at.key("model"))
            },
            remote: None,
            on_other_models: None,
            tools: self.each(&written.tools, &at.key("tools"), Self::pattern),
            rules: Rules(rules),
            skills,
            preload,
            max_skills: written.max_skills.map(|count| count as usize),
            delegates: delegates.into_iter().collect(),
            route: written.route,
            must_use: Vec::new(),
            ask_user: written.ask_user,
            isolated: written.isolated,
            memory: match &written.memory {
                Some(file::Flagged::Name(name)) => match name.trim().to_lowercase().as_str() {
                    "false" | "no" | "off" => None,
                    "true" | "yes" | "on" => Some("shared".into()),
                    _ => Some(name.trim().into()),
                },
                _ => None,
            },
            max_tools: written.max_tools.map(|count| count as usize),
            summary_model: written
                .summary_model
                .as_ref()
                .map(|name| self.model_named(name, &at.key("summary_model"))),
            terms: self.terms(terms, at, &Visible::to_agent(!written.delegates.is_empty()), &[name]),
        };
        if is_remote {
            self.make_remote(name, written, &mut agent, at);
        }
        // A preloaded skill's input is the agent's own, so callers and planners are told of it.
        let inputs =
            agent.preload.iter().filter_map(|skill| self.definitions.skills.get(skill)?.input.clone());
        agent.terms.input = Schema::all_of(agent.terms.input.take().into_iter().chain(inputs).collect());
        for (index, duty) in written.must_use.iter().enumerate() {
            let (at, is_last) = (at.key("must_use").key(index), index + 1 == written.must_use.len());
            let duty = match duty {
                Short::Text(text) if text.trim() == "finish" && is_last => Some(Duty::Finish),
                Short::Text(text) => self.duty(text.trim(), None, written, &agent, &at),
                Short::Full(call) => self.duty(call.tool.trim(), call.args.as_ref(), written, &agent, &at),
            };
            agent.must_use.extend(duty);
        }
        agent
    }

    fn duty(
        &mut self,
        text: &str,
        args: Option<&Value>,
        written: &file::Agent,
        agent: &Agent,
        at: &At,
    ) -> Option<Duty> {
        if text == "plan" && !written.delegates.is_empty() {
            return Some(Duty::Plan);
        }
        if agent.skills.iter().chain(&written.skills).chain(&agent.preload).any(|skill| skill == text) {
            return Some(Duty::Skill(text.into()));
        }
        let tool = if text.contains('.') { Some(self.tool(text, at)?) } else { None };
        let duty = tool.filter(|tool| agent.tools.iter().any(|pattern| pattern.covers(tool)));
        let duty =
            duty.map(|tool| Duty::Tool(tool, args.and_then(Value::as_object).cloned().unwrap_or_default()));
        if duty.is_none() {
            let help = "Name one of its `skills`, one of its `tools` as server.tool, `plan` if it has \
                `delegates`, or last of all `finish`.";
            self.findings.error(at, format!("this agent cannot use `{text}`"), Some(help.into()));
        }
        duty
    }

    /// A planner sees only a delegate's name and description, so that is where a vague one does harm.
    pub(super) fn check_descriptions(&mut self) {
        let definitions = &self.definitions;
        let delegates: IndexSet<_> = definitions.agents.values().flat_map(|agent| &agent.delegates).collect();
        let agents = definitions.agents.iter().map(|(name, agent)| ("agents", name, &agent.description));
        let workflows =
            definitions.workflows.iter().map(|(name, workflow)| ("workflows", name, &workflow.description));
        for (kind, name, description) in agents.chain(workflows) {
            let message = match description.as_str() {
                "" if delegates.contains(name) && !self.peers.contains_key(name) => {
                    format!("`{name}` has no `description`")
                }
                text if !text.is_empty() && is_vague(text) => format!("the description of `{name}` is vague"),
                _ => continue,
            };
            let help = "Planners choose by it. Say what it takes and what it gives back.";
            self.findings.warn(&section(kind).key(name).key("description"), message, Some(help.into()));
        }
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
    let weight = |word: &str| {
        if word.chars().any(|c| c >= '\u{2E80}') {
            word.chars().count().div_ceil(2)
        } else {
            word.len().min(1)
        }
    };
    words.map(weight).sum::<usize>() < 3
}
