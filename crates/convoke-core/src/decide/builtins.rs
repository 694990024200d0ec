//! The built-in tools that only return a result, which is all of them but `plan` and `finish`.

use super::{ChartData, CitationCheck, Decider, Deliverable, Effect, Progress, Stop};
use crate::config::builtin_tool::BuiltinTool;
use crate::data::id::CallId;
use crate::data::schema::Schema;
use crate::data::search;
use crate::data::text;
use crate::data::text::{clip, listed};
use crate::data::value::to_text;
use crate::journal::changes::WriteTarget;
use crate::journal::event::{Event, RefusalReason};
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::thread::ThreadHandle;
use crate::journal::turn_record::TurnRecord;
use crate::prompting::context::{AgentContext, ToolCallError};
use crate::prompting::prompt_builder::{AUTHOR_PREFIX, attachment_handle};
use crate::prompting::thread::sees_thread;
use crate::prompting::view::{InputView, REQUEST_HANDLE};
use crate::task::{CallRecord, InFlightCall};
use serde_json::Value;

/// How many matches a search gives.
pub(super) const MAX_SEARCH_RESULTS: usize = 5;

/// The part of a stored text that `read_result` is asked for.
#[derive(Debug)]
pub struct PageRequest {
    offset: usize,
    search: Option<String>,
    chars: usize,
}

impl PageRequest {
    pub fn of(&self, stored: &str) -> String {
        match &self.search {
            Some(needle) => text::search(stored, needle, self.offset),
            None => text::page(stored, self.offset, self.chars),
        }
    }

    /// What the model is told if nothing is stored under the handle.
    pub fn unknown_handle(handle: &str) -> String {
        format!("there is no result with the handle \"{}\"", clip(handle, 80))
    }
}

impl Decider<'_> {
    pub(super) fn run_builtin<T>(
        &mut self,
        id: &CallId,
        builtin: BuiltinTool,
        args: &Value,
        context: &AgentContext,
    ) -> Progress<Option<T>> {
        if self.task.in_flight.contains(&InFlightCall::Tool(id.clone())) {
            return Err(Stop::Wait);
        }
        // Many models write null for a parameter that they mean to leave out.
        let given = args.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let args: Value = given.map(|(name, value)| (name.clone(), value.clone())).collect();
        let schema = Schema::new(context.builtin_spec(builtin).parameters);
        let args = schema.repair(args);
        if let Err(error) = schema.check_arguments(&args) {
            return self.refuse_model_call(
                id,
                RefusalReason::BadArguments,
                format!("the arguments for {} are wrong: {error}", builtin.name()),
            );
        }
        let text = |name: &str| args[name].as_str().filter(|text| !text.is_empty());
        let required = |name: &str| text(name).unwrap_or_default();
        let offset = args["offset"].as_u64().map_or(0, |offset| offset.try_into().unwrap_or(usize::MAX));
        let result = match builtin {
            BuiltinTool::FindSkills => Ok(self.find_skills(required("query"), context)),
            BuiltinTool::LoadSkill => {
                self.load_skill(required("name"), text("file"), offset, args.get("input"), context)
            }
            BuiltinTool::AskUser => self.ask_user(id, required("question"))?,
            BuiltinTool::FindTools => Ok(self.find_tools(required("query"), context)),
            BuiltinTool::AwaitChanges => self.await_changes()?,
            BuiltinTool::Remember if self.holds_events_and_memories() => {
                let fact = serde_json::json!({"text": required("text").trim()});
                Ok(self.hold_for_model(id, WriteTarget::Memory(context.memory().into()), fact, None))
            }
            BuiltinTool::Remember => {
                self.record(Event::Remembered {
                    memory: context.memory().into(),
                    text: required("text").trim().into(),
                });
                Ok("Saved.".into())
            }
            BuiltinTool::Recall => {
                let recall = Effect::Recall {
                    call: id.clone(),
                    memory: context.memory().into(),
                    query: required("query").into(),
                };
                return self.launch(InFlightCall::Tool(id.clone()), recall);
            }
            BuiltinTool::Deliver => {
                return self.deliver(id, self.path_to_deliver(&args, CitationCheck::Refuse)).map(|_| None);
            }
            BuiltinTool::Chart => match self.chart_data(required("data").trim(), context) {
                Ok(data) => {
                    let fields = args
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(name, _)| !["data", "path"].contains(&name.as_str()));
                    let settings = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
                    let chart = Deliverable::Chart { name: required("path").trim().into(), settings, data };
                    return self.deliver(id, chart).map(|_| None);
                }
                Err(error) => Err(error),
            },
            BuiltinTool::ReadResult | BuiltinTool::Plan | BuiltinTool::Finish => {
                let handle = required("handle");
                let page = PageRequest {
                    offset,
                    search: text("search").map(Into::into),
                    chars: context.window.page_chars(),
                };
                match (self.text_by_handle(handle, context.view.readable()), ThreadHandle::parse(handle)) {
                    (Some(stored), _) => Ok(page.of(&stored).into()),
                    (None, Some(handle)) if context.thread.reaches(handle.turn) => {
                        let read = Effect::ReadThread { call: id.clone(), handle, page };
                        return self.launch(InFlightCall::Tool(id.clone()), read);
                    }
                    (None, _) => Err(ToolCallError::new(PageRequest::unknown_handle(handle))),
                }
            }
        };
        self.end_call(id, result);
        Ok(None)
    }

    fn chart_data(&self, name: &str, context: &AgentContext) -> Result<ChartData, ToolCallError> {
        let view = context.view.readable();
        let attachments: Vec<_> =
            view.request.attachments.iter().chain(self.task.later_attachments()).collect();
        let attachment = attachments
            .iter()
            .rfind(|attachment| attachment.value.name == name || attachment_handle(attachment) == name);
        // The journal may have only the start of a file that is in the workspace.
        if let Some(path) = attachment.and_then(|attachment| attachment.value.path.clone()) {
            return Ok(ChartData::Path(path));
        }
        let result =
            self.task.calls.get(name).and_then(CallRecord::value).map(|value| to_text(value).into_owned());
        let text = result.or_else(|| attachment?.text.clone()).or_else(|| self.text_by_handle(name, view));
        match text {
            Some(text) => Ok(ChartData::Text(text)),
            None if view.request.workspace.is_some() => Ok(ChartData::Path(name.into())),
            None => Err(ToolCallError::new(format!(
                "{}, and no such file is attached",
                PageRequest::unknown_handle(name)
            ))),
        }
    }

    fn find_tools(&mut self, query: &str, context: &AgentContext) -> Value {
        let tools: Vec<_> = context.allowed().collect();
        let best = search::rank(
            query,
            tools.iter().map(|tool| (tool.offered.as_str(), tool.description.as_str())),
            MAX_SEARCH_RESULTS,
        );
        if best.is_empty() {
            return format!(
                "No tool matches. Try other words. Some that there are: {}",
                listed(tools.iter().take(40).map(|tool| &tool.offered))
            )
            .into();
        }
        let tools: Vec<_> = best.into_iter().map(|at| tools[at].offered.clone()).collect();
        let message = format!("You can now call {}.", listed(&tools));
        self.record(Event::ToolsFound { tools });
        message.into()
    }

    pub(super) fn question_key(&self, id: &CallId) -> String {
        format!("question {id} {}", self.task.attempt.number)
    }

    fn ask_user(&mut self, id: &CallId, question: &str) -> Progress<Result<Value, ToolCallError>> {
        let key = self.question_key(id);
        let resolution =
            self.ask_person(&key, || InboxRequest::Question { question: question.to_owned() })?;
        Ok(match resolution.decision {
            InboxDecision::Answered { answer } => Ok(answer),
            InboxDecision::Rejected { reason: Some(reason) } => {
                Err(ToolCallError::new(format!("the user declined to answer: {reason}")))
            }
            InboxDecision::Expired | InboxDecision::Withdrawn => {
                Err(ToolCallError::new("nobody answered in time"))
            }
            _ => Err(ToolCallError::new("the user declined to answer")),
        })
    }

    /// A handle names a tool call, a step, an attachment, a turn that the request brought with it, or the request.
    /// The other turns of the thread are in the store.
    fn text_by_handle(&self, handle: &str, view: &InputView) -> Option<String> {
        if let Some(call) = handle.strip_prefix(AUTHOR_PREFIX) {
            let (.., value) =
                self.decision_context.author?.tool_results().find(|(id, ..)| id.as_str() == call)?;
            return Some(to_text(value).into_owned());
        }
        if let Some(text) = self.task.calls.get(handle).and_then(CallRecord::text) {
            return Some(text);
        }
        if let Some(output) = self.task.graph.output_of(handle) {
            return Some(to_text(output).into_owned());
        }
        if let Some(output) = view.needs.outputs.get(handle) {
            return Some(output.text.clone());
        }
        let request = &*view.request;
        let attachment = request
            .attachments
            .iter()
            .chain(self.task.later_attachments())
            .find(|attachment| attachment_handle(attachment) == handle);
        if let Some(text) = attachment.and_then(|attachment| attachment.text.clone()) {
            return Some(text);
        }
        if let Some(ThreadHandle { turn, part }) = ThreadHandle::parse(handle)
            && sees_thread(&self.task.assignment, request)
            && let Some(brought) =
                TurnRecord::of_imported(&request.earlier).iter().find(|own| own.number() == turn)
        {
            return brought.read(&part);
        }
        if handle == REQUEST_HANDLE && !request.input.is_null() {
            return Some(to_text(&request.input).into_owned());
        }
        None
    }
}
