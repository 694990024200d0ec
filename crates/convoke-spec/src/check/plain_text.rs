//! Warns of a template or a variable in a position where it is not expanded.

use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use convoke_core::Work;
use convoke_core::data::template::Template;
use convoke_core::data::value::leaves;
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

static TEMPLATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{-?\s*[\w(][^{}]*\}\}|\{%[^{}]+%\}").expect("the pattern is valid"));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(:-[^}]*)?\}").expect("the pattern is valid"));

impl Checker<'_> {
    pub(crate) fn check_plain_text(&mut self) {
        // Texts in `plain` take neither templates nor variables. Those in `templates` take no variables.
        let mut plain = Vec::new();
        let mut templates = Vec::new();
        let definitions = &self.definitions;
        plain.extend(definitions.constraints.clone().map(|text| (section("constraints"), text)));
        for (name, agent) in &definitions.agents {
            let at = section("agents").key(name);
            plain.push((at.key("instructions"), agent.instructions.clone()));
            plain.push((at.key("description"), agent.description.clone()));
        }
        for (name, workflow) in &definitions.workflows {
            let at = section("workflows").key(name);
            plain.push((at.key("description"), workflow.description.clone()));
            for (id, step) in &workflow.steps {
                let at = at.key("steps").key(id);
                match &step.work {
                    Work::Emit(event) => plain.push((at.key("emit"), event.clone())),
                    Work::WaitFor { event, .. } => plain.push((at.key("wait_for"), event.clone())),
                    _ => {}
                }
                for (key, template) in [("task", &step.task), ("args", &step.args), ("lock", &step.lock)] {
                    templates.extend(template.iter().flat_map(strings_in).map(|text| (at.key(key), text)));
                }
            }
        }
        for (name, server) in &self.file.mcp_servers {
            let raw = serde_json::json!(server);
            for key in ["args", "env", "headers", "url", "root", "cwd"] {
                let at = section("mcp_servers").key(name).key(key);
                for text in leaves(&raw[key]).filter_map(Value::as_str) {
                    self.warn_of_template(&at, text);
                }
            }
        }
        for (at, text) in &plain {
            self.warn_of_template(at, text);
        }
        for (at, text) in plain.iter().chain(&templates) {
            self.warn_of_variable(at, text);
        }
    }

    fn warn_of_template(&mut self, at: &KeyPath, text: &str) {
        // The first test spares most files from compiling the pattern, which takes half a millisecond.
        if (text.contains("{{") || text.contains("{%"))
            && let Some(found) = TEMPLATE.find(text)
        {
            let message = format!("`{}` is not filled in here, and stays as it is written", found.as_str());
            let help = "Templates work in a step's `task`, `args`, `match` and `lock`, and in results, checks and artifacts.";
            self.diagnostics.warn(at, message, Some(help.into()));
        }
    }

    /// Warns only of a variable that is set. Any other is more likely to be meant for a shell, or as an
    /// example.
    fn warn_of_variable(&mut self, at: &KeyPath, text: &str) {
        if text.contains("${")
            && let Some(found) =
                VARIABLE.captures_iter(text).find(|found| self.environment.get(&found[1]).is_some())
        {
            let message = format!("`{}` is not filled in here, and stays as it is written", &found[0]);
            let help =
                "Runs store this text, so it takes no variables. Write the value, or pass it in the input.";
            self.diagnostics.warn(at, message, Some(help.into()));
        }
    }
}

fn strings_in(template: &Template) -> impl Iterator<Item = String> {
    leaves(&template.0).filter_map(Value::as_str).map(Into::into)
}
