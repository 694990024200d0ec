//! The built-in tools that end in a result: all but `plan` and `finish`.

use super::{Decider, Effect, Progress, Stop};
use crate::builtin::{Builtin, Toolbox};
use crate::inbox::{Ask, Ruling};
use crate::schema::Schema;
use crate::task::{Call, Flight};

use crate::text::{self, clip, listed};
use crate::value::to_text;
use crate::view::{REQUEST, View};
use crate::{CallId, Event, Refusal, prompt, search};
use serde_json::Value;

/// How many matches a search gives.
pub(super) const FOUND: usize = 5;

impl Decider<'_> {
    pub(super) fn simple_call<T>(
        &mut self,
        id: &CallId,
        builtin: Builtin,
        args: &Value,
        toolbox: &Toolbox,
    ) -> Progress<Option<T>> {
        if self.task.flying.contains(&Flight::Call(id.clone())) {
            return Err(Stop::Wait);
        }
        // Many models write null for a parameter that they mean to leave out.
        let given = args.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let args: Value = given.map(|(name, value)| (name.clone(), value.clone())).collect();
        let schema = Schema::new(toolbox.offer(builtin).parameters);
        let args = schema.repair(args);
        if let Err(fault) = schema.check_arguments(&args) {
            return self.mistake(
                id,
                Refusal::BadArguments,
                format!("the arguments for {} are wrong: {fault}", builtin.name()),
            );
        }
        let text = |name: &str| args[name].as_str().filter(|text| !text.is_empty());
        let required = |name: &str| text(name).unwrap_or_default();
        let offset = args["offset"].as_u64().map_or(0, |offset| offset.try_into().unwrap_or(usize::MAX));
        let result = match builtin {
            Builtin::FindSkills => Ok(self.find_skills(required("query"), toolbox)),
            Builtin::LoadSkill => {
                self.load_skill(required("name"), text("file"), offset, args.get("input"), toolbox)
            }
            Builtin::AskUser => self.ask_user(id, required("question"))?,
            Builtin::FindTools => self.find_tools(required("query"), toolbox),
            Builtin::Remember => {
                self.record(Event::Remembered {
                    memory: toolbox.memory().into(),
                    text: required("text").trim().into(),
                });
                Ok("Saved.".into())
            }
            Builtin::Recall => {
                let recall = Effect::Recall {
                    call: id.clone(),
                    memory: toolbox.memory().into(),
                    query: required("query").into(),
                };
                return self.launch(Flight::Call(id.clone()), recall);
            }
            Builtin::ReadResult | Builtin::Plan | Builtin::Finish => {
                self.read_result(required("handle"), offset, text("search"), toolbox)
            }
        };
        self.conclude(id, result);
        Ok(None)
    }

    fn find_tools(&mut self, query: &str, toolbox: &Toolbox) -> Result<Value, String> {
        let tools: Vec<_> = toolbox.allowed().collect();
        let best = search::rank(
            query,
            tools.iter().map(|tool| (tool.offered.as_str(), tool.description.as_str())),
            FOUND,
        );
        if best.is_empty() {
            return Ok(format!(
                "No tool matches. Try other words. Some that there are: {}",
                listed(tools.iter().take(40).map(|tool| &tool.offered))
            )
            .into());
        }
        let tools: Vec<_> = best.into_iter().map(|at| tools[at].offered.clone()).collect();
        let told = format!("You can now call {}.", listed(&tools));
        self.record(Event::ToolsFound { tools });
        Ok(told.into())
    }

    fn ask_user(&mut self, id: &CallId, question: &str) -> Progress<Result<Value, String>> {
        let key = format!("question {id} {}", self.task.attempt.number);
        Ok(match self.ask(&key, || Ask::Question { question: question.to_owned() })?.0 {
            Ruling::Answered { answer } => Ok(answer),
            Ruling::Rejected { reason: Some(reason) } => {
                Err(format!("the user declined to answer: {reason}"))
            }
            Ruling::Expired | Ruling::Withdrawn => Err("nobody answered in time".into()),
            _ => Err("the user declined to answer".into()),
        })
    }

    fn read_result(
        &self,
        handle: &str,
        offset: usize,
        search: Option<&str>,
        toolbox: &Toolbox,
    ) -> Result<Value, String> {
        let View { request, needs, .. } = toolbox.view.readable();
        let whole =
            || (handle == REQUEST && !request.input.is_null()).then(|| to_text(&request.input).into_owned());
        let step = || {
            let own = self.task.graph.output_of(handle).map(|output| to_text(output).into_owned());
            own.or_else(|| Some(needs.outputs.get(handle)?.text.clone()))
        };
        let attached =
            || request.attachments.iter().find(|it| prompt::attachment_handle(it) == handle)?.text.clone();
        let earlier = || {
            let mut texts = prompt::earlier_texts(&self.task.assignment, request);
            texts.find(|(own, _)| own == handle).map(|(_, text)| text.into_owned())
        };
        let stored = match handle.strip_prefix(prompt::AUTHOR) {
            Some(call) => self.world.author.and_then(|author| {
                author
                    .tool_results()
                    .find(|(id, ..)| id.as_str() == call)
                    .map(|(.., value)| to_text(value).into_owned())
            }),
            None => self
                .task
                .calls
                .get(handle)
                .and_then(Call::text)
                .or_else(step)
                .or_else(attached)
                .or_else(earlier)
                .or_else(whole),
        };
        let stored =
            stored.ok_or_else(|| format!("there is no result with the handle \"{}\"", clip(handle, 80)))?;
        Ok(search
            .map_or_else(
                || text::page(&stored, offset, toolbox.window.page()),
                |needle| text::search(&stored, needle, offset),
            )
            .into())
    }
}
