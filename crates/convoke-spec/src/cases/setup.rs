//! The parts of a test case that shape its run: its turns and their files, its mocks, and its criteria for a judge.

use super::CaseReader;
use crate::diagnostic::KeyPath;
use crate::file::{TextOr, optional_keys};
use convoke_core::data::value::even_if_null;
use convoke_core::journal::changes::{CallPattern, Mock};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::path::PathBuf;

optional_keys! {
    /// One message of a case's conversation.
    struct RawTurn {
        /// The message, as text or any other value.
        input: Option<Value>,
        /// Files to attach to it.
        attach: Vec<String>,
        /// The answer that it had. With one, the turn is not run.
        answer: Option<Value>,
    }

    /// A call that is expected or forbidden.
    struct RawCall {
        /// The tool.
        tool: String,
        /// Fields that the call's arguments have. They may have more.
        args: Option<Value>,
    }

    /// Something about the run that a model decides.
    struct RawCriterion {
        /// What must be true, in words.
        criterion: String,
        /// The model that decides. Default: the one that `--judge` names.
        model: Option<String>,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawMock {
    tool: String,
    args: Option<Value>,
    #[serde(default, deserialize_with = "even_if_null")]
    result: Option<Value>,
    error: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub input: Value,
    pub attach: Vec<PathBuf>,
    /// Only the first turns may have one, and never the last.
    pub answer: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct Criterion {
    pub text: String,
    pub model: Option<String>,
}

impl CaseReader<'_> {
    pub(super) fn build_turns(
        &mut self,
        earlier: Vec<TextOr<RawTurn>>,
        input: Option<Value>,
        attach: Vec<String>,
        at: &KeyPath,
    ) -> Vec<Turn> {
        let mut turns: Vec<Turn> = Vec::new();
        for (index, raw) in earlier.into_iter().enumerate() {
            let at = at.key("turns").key(index);
            let turn = match raw {
                TextOr::Text(text) => Turn { input: text.into(), ..Turn::default() },
                TextOr::Map(RawTurn { input, attach, answer }) => {
                    Turn { input: input.unwrap_or_default(), attach: self.find_files(attach, &at), answer }
                }
            };
            if turn.answer.is_some() && turns.last().is_some_and(|earlier| earlier.answer.is_none()) {
                self.diagnostics.error(
                    &at.key("answer"),
                    "a turn with an `answer` cannot follow one that is run",
                    None,
                );
            }
            turns.push(turn);
        }
        if input.is_some() || !attach.is_empty() || turns.is_empty() {
            turns.push(Turn {
                input: input.unwrap_or_default(),
                attach: self.find_files(attach, at),
                answer: None,
            });
        } else if turns.iter().all(|turn| turn.answer.is_some()) {
            self.diagnostics.incomplete(at, "this case has no turn to run", "Give it an `input`.");
        }
        turns
    }

    fn find_files(&mut self, names: Vec<String>, at: &KeyPath) -> Vec<PathBuf> {
        let paths: Vec<_> = names.iter().map(|name| self.location.path().join(name.trim())).collect();
        for (index, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_file()) {
            self.diagnostics.error(
                &at.key("attach").key(index),
                format!("there is no file {}", path.display()),
                None,
            );
        }
        paths
    }

    pub(super) fn build_mocks(&mut self, raw: Option<Value>, at: &KeyPath) -> Vec<Mock> {
        let mock =
            |tool: &str, args, result| Mock { calls: CallPattern { tool: tool.trim().into(), args }, result };
        let entries = match raw.unwrap_or_default() {
            Value::Null => Vec::new(),
            Value::Object(results) => {
                return results.into_iter().map(|(tool, result)| mock(&tool, None, Ok(result))).collect();
            }
            Value::Array(entries) => entries,
            other => vec![other],
        };
        let mut mocks = Vec::new();
        for (index, entry) in entries.into_iter().enumerate() {
            match RawMock::deserialize(entry) {
                Ok(RawMock { tool, args, result: Some(result), error: None }) => {
                    mocks.push(mock(&tool, args, Ok(result)))
                }
                Ok(RawMock { tool, args, result: None, error: Some(error) }) => {
                    mocks.push(mock(&tool, args, Err(error)))
                }
                _ => {
                    let message = "a mock has `tool`, may have `args`, and has either `result` or `error`";
                    self.diagnostics.error(&at.key(index), message, None);
                }
            }
        }
        mocks
    }

    pub(super) fn build_call(&mut self, raw: TextOr<RawCall>, at: &KeyPath) -> CallPattern {
        let (tool, args) = match raw {
            TextOr::Text(tool) => (tool, None),
            TextOr::Map(RawCall { tool, args }) => (tool, args),
        };
        if tool.trim().is_empty() {
            self.diagnostics.error(at, "a call needs its `tool`", None);
        }
        CallPattern { tool: tool.trim().into(), args }
    }

    pub(super) fn build_criteria(&mut self, raw: Vec<TextOr<RawCriterion>>, at: &KeyPath) -> Vec<Criterion> {
        let build = |raw| match raw {
            TextOr::Text(text) => Criterion { text, model: None },
            TextOr::Map(RawCriterion { criterion, model }) => {
                Criterion { text: criterion, model: model.map(|name| name.trim().into()) }
            }
        };
        let criteria: Vec<_> = raw.into_iter().map(build).collect();
        if criteria.iter().any(|criterion| criterion.text.trim().is_empty()) {
            self.diagnostics.error(at, "a `criterion` says in words what must be true", None);
        }
        criteria
    }
}
