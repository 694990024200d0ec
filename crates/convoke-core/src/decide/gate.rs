//! The gate that every call to an MCP tool passes, whether a model, a step, a check or an undo makes it.
//!
//! The gate checks that the call is allowed and valid, waits for approval if its rule asks for one, and sends
//! it. If no reply comes, it repeats the call only where that is safe.

use super::holding::Release;
use super::{Decider, Effect, Progress, Stop};
use crate::config::skills::BuiltinCallContext;
use crate::config::tool::{Rule, Tool, ToolName};
use crate::data::id::CallId;
use crate::data::secrets::{MASK, Secrets};
use crate::data::time::Millis;
use crate::journal::changes::WriteTarget;
use crate::journal::event::{Event, RefusalReason};
use crate::journal::failure::FailureKind;
use crate::journal::inbox::{InboxDecision, InboxRequest};
use crate::journal::pause::PauseKind;
use crate::prompting::context::{AgentContext, ToolCallError};
use crate::task::{CallResult, InFlightCall, Resolution, SentToolRequest};
use serde_json::Value;
use std::sync::Arc;

impl Decider<'_> {
    /// Returns the result of the call `id`, once it has one. `args` matter only until the call is first sent or
    /// shown to a person. `context` is given if an agent's model made the call.
    pub(super) fn call_tool(
        &mut self,
        id: &CallId,
        name: &ToolName,
        args: Value,
        context: Option<&AgentContext>,
    ) -> Progress<CallResult> {
        let call = self.task.calls.get(id);
        if let Some(result) = call.and_then(|call| call.result.clone()) {
            return Ok(result);
        }
        if self.task.in_flight.contains(&InFlightCall::Tool(id.clone())) {
            return Err(Stop::Wait);
        }
        let sent = call.and_then(|call| call.sent.clone());
        let paused = call.and_then(|call| call.paused.clone());
        // The rules are read in each decision, so a tool that was denied while its approval waited does not run.
        let tool = self.decision_context.catalog.get(name);
        let is_denied = tool.is_some_and(|tool| rule_for(tool, context) == Rule::Deny)
            || context.is_some_and(|context| !context.has_tool(name));
        let (args, approved_by) = match (sent, paused) {
            // Resuming this call would send it again, so it goes on to be refused.
            (Some(_), Some(pause)) if is_denied && pause.held == PauseKind::Nowhere => (args, None),
            (Some(sent), Some(pause)) => return self.resume_call(id, sent, &pause),
            (None, _) if *id == self.task.step_call() => (args, self.start_approver()),
            (None, _) => (args, self.changes_approver(id)),
            (Some(sent), None) => match self.recover_call(id, sent)? {
                Recovery::Send { args, approved_by } => (args, approved_by),
                Recovery::Settled(result) => return Ok(result),
            },
        };
        let Some(tool) = tool else {
            // Only the task's own worker has seen the server's list.
            self.require_worker()?;
            let message = format!("the server `{}` has no tool `{}`", name.server, name.name);
            return Ok(self.refuse(id, Some(name.clone()), args, RefusalReason::UnknownTool, message, None));
        };
        // A write that was held stays one, although it may have been one only by its agent's own rules.
        let was_held = self.ledger.holds.write_of_call(&self.task.id, id).is_some();
        let rule = rule_for(tool, context).max(if was_held { Rule::Write } else { Rule::Read });
        if let Some(Denial { why, message }) = find_denial(tool, rule, &args, context) {
            return Ok(self.refuse(id, Some(name.clone()), args, why, message, None));
        }
        let key = self.approval_key(format!("call {id} {}", self.task.attempt.number));
        if rule > Rule::Read {
            self.wait_while_deferred(Some(&key))?;
        }
        let may_be_repeat = rule > Rule::Read
            && !tool.affects_only_its_run()
            && self.decision_context.request.confirms_write(&name.to_string());
        // An approval that has been requested is waited for, even if the rule has since been loosened.
        let is_reviewed_later =
            self.must_hold(id, tool, rule) && self.ledger.holds.replaces_approvals(&self.task.id);
        let needs_approval = approved_by.is_none()
            && !is_reviewed_later
            && (rule == Rule::Ask || may_be_repeat || self.item(&key).is_some());
        if !needs_approval {
            return self.send_call(id, tool, rule, args, approved_by, context);
        }
        let resolution = self.ask_person(&key, || InboxRequest::Call {
            call: id.clone(),
            tool: name.clone(),
            args: args.clone(),
            schema: tool.parameters.clone(),
        })?;
        if let InboxDecision::Approved { args: edited, .. } = &resolution.decision {
            // Send what the person saw. A server's new schema could repair the model's arguments differently.
            let request = self.item(&key).and_then(|item| item.request.as_deref());
            let approved =
                edited.as_ref().or(request.and_then(InboxRequest::arguments)).cloned().unwrap_or(args);
            return self.send_call(id, tool, rule, approved, Some(resolution.by), context);
        }
        let why = if resolution.decision == InboxDecision::Expired {
            RefusalReason::Expired
        } else {
            RefusalReason::Rejected
        };
        let message = resolution.refusal_message(&format!("the call to {name}"));
        Ok(self.refuse(id, Some(name.clone()), args, why, message, Some(resolution.by)))
    }

    /// Waits for a slot, and fails if the task's time is up. An undo is sent even then.
    pub(super) fn ready_to_send(&mut self) -> Progress<()> {
        if !self.task.attempt.undoing {
            self.ledger.check_time(&self.task.id, self.decision_context.now)?;
        }
        self.require_slot()
    }

    fn send_call(
        &mut self,
        id: &CallId,
        tool: &Tool,
        rule: Rule,
        mut args: Value,
        mut approved_by: Option<String>,
        context: Option<&AgentContext>,
    ) -> Progress<CallResult> {
        if let Some(result) = self.mock_call(id, &tool.name, rule, &args) {
            return Ok(result);
        }
        let bounds = tool.built_in.then(|| self.builtin_call_context(id, tool, &args, context));
        if self.must_hold(id, tool, rule) {
            let target = WriteTarget::Tool(tool.name.clone());
            if context.is_some() {
                let note = self.hold_for_model(id, target, args, bounds);
                return Ok(self.end_call(id, Ok(note)));
            }
            if self.hold_if_unread(id, &target, &args) {
                return Ok(self.end_call(id, Ok(Value::Null)));
            }
            (args, approved_by) = match self.await_release(id, target, args.clone())? {
                Release::Send { args, approved_by } => (args, approved_by),
                Release::Refused(message) => {
                    return Ok(self.refuse(
                        id,
                        Some(tool.name.clone()),
                        args,
                        RefusalReason::Rejected,
                        message,
                        None,
                    ));
                }
            };
        }
        self.ready_to_send()?;
        let bounds = bounds.map(Box::new);
        let args = Arc::new(args);
        let is_write = rule > Rule::Read;
        self.record(Event::CallStarted {
            call: id.clone(),
            tool: tool.name.clone(),
            args: args.clone(),
            rule,
            repeatable: !is_write || tool.idempotent,
            approved_by,
            resumed: false,
        });
        let effect =
            Effect::Tool { call: id.clone(), tool: tool.name.clone(), args, is_write, resume: None, bounds };
        self.launch(InFlightCall::Tool(id.clone()), effect)
    }

    fn builtin_call_context(
        &self,
        id: &CallId,
        tool: &Tool,
        args: &Value,
        context: Option<&AgentContext>,
    ) -> BuiltinCallContext {
        if let Some(bounds) = &self.bounds {
            return bounds.clone();
        }
        let mut bounds = BuiltinCallContext {
            domains: context.and_then(|context| context.skills.domains()),
            is_step: context.is_none(),
            ..BuiltinCallContext::default()
        };
        if tool.is_shell {
            let definitions = self.decision_context.stored_definitions;
            let loaded = context.into_iter().flat_map(|context| context.skills.names());
            let of_script = if tool.runs_scripts() { args["skill"].as_str() } else { None };
            bounds.skills =
                definitions.with_dependencies(loaded.chain(of_script)).into_keys().map(Into::into).collect();
        }
        if matches!(tool.name.name.as_str(), "write" | "edit") {
            bounds.versions = self.ledger.file_versions(&self.task.id, id);
        }
        bounds
    }

    /// Decides what to do about a call that was sent and got no reply. A repeatable call is sent again, a read that
    /// has no repeats left fails, and for a write a person must say whether it happened.
    pub(super) fn recover_call(&mut self, id: &CallId, sent: SentToolRequest) -> Progress<Recovery> {
        let call = &self.task.calls[id];
        let repeats = self.decision_context.catalog.get(&sent.tool).map_or(0, |tool| tool.repeats);
        // If Convoke itself stopped, the server is not to blame, so that uses up no repeat.
        if sent.repeatable && (call.losses <= repeats || call.loss_reason.is_none()) {
            return Ok(Recovery::Send { args: Value::clone(&sent.args), approved_by: sent.approved_by });
        }
        if !call.is_write() {
            let error = ToolCallError::new(call.loss_reason.as_deref().unwrap_or_default());
            return Ok(Recovery::Settled(self.end_call(id, Err(error))));
        }
        let Resolution { decision, by } = self.ask_if_it_happened(id, &sent)?;
        match decision {
            InboxDecision::Approved { args, .. } => Ok(Recovery::Send {
                args: args.unwrap_or_else(|| Value::clone(&sent.args)),
                approved_by: Some(by),
            }),
            InboxDecision::Answered { answer } => Ok(Recovery::Settled(self.end_call(id, Ok(answer)))),
            InboxDecision::Rejected { reason } => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let error =
                    ToolCallError::new(format!("no reply came, and {by} counted it as failed{reason}"));
                Ok(Recovery::Settled(self.end_call(id, Err(error))))
            }
            InboxDecision::Expired | InboxDecision::Withdrawn => {
                let message = format!("nobody said in time whether the call to {} happened", sent.tool);
                Err(FailureKind::Uncertain.because(message).into())
            }
        }
    }

    fn ask_if_it_happened(&mut self, id: &CallId, sent: &SentToolRequest) -> Progress<Resolution> {
        let call = &self.task.calls[id];
        let tool = self.decision_context.catalog.get(&sent.tool);
        let reason = call.loss_reason.clone().unwrap_or_else(|| {
            let in_workspace = tool.is_some_and(|tool| tool.in_workspace);
            let detail = if in_workspace { ", and the workspace is back as it was last saved" } else { "" };
            format!("Convoke stopped before the reply came{detail}")
        });
        let schema = tool.map(|tool| tool.parameters.clone());
        // The item outlives the attempt. Only one that expired in an earlier attempt is opened again.
        let mut keys = (0..).map(|round| format!("uncertain {id} {} {round}", call.sends));
        let has_expired =
            |key: &String| self.item(key).is_some_and(|item| item.expired_before(self.task.attempt.number));
        let key = keys.find(|key| !has_expired(key)).unwrap_or_default();

        self.ask_person(&key, || InboxRequest::Uncertain {
            call: id.clone(),
            tool: sent.tool.clone(),
            args: Value::clone(&sent.args),
            schema,
            reason,
        })
    }

    /// A task that is stopping will not come back to its unanswered writes, so a person is told of them now.
    pub(super) fn report_lost_writes(&mut self) {
        let lost = self.task.calls.iter().filter(|(id, call)| {
            call.is_open_write() && !self.task.in_flight.contains(&InFlightCall::Tool((*id).clone()))
        });
        let lost: Vec<_> = lost.filter_map(|(id, call)| Some((id.clone(), call.sent.clone()?))).collect();
        let waits = self.waits.len();
        for (id, sent) in lost {
            // Only opening the item matters here. The decision is acted on when the task is retried.
            self.ask_if_it_happened(&id, &sent).ok();
        }
        self.waits.truncate(waits);
    }

    /// Ends a call with a result that does not come from a server.
    pub(super) fn end_call(&mut self, id: &CallId, result: Result<Value, ToolCallError>) -> CallResult {
        let (value, error) = match result {
            Ok(value) => (Arc::new(value), None),
            Err(error) => (Arc::default(), Some(error.to_string())),
        };
        let result = match &error {
            Some(message) => CallResult::Error(message.clone()),
            None => CallResult::Value(Arc::clone(&value)),
        };
        self.record(Event::CallEnded {
            call: id.clone(),
            value,
            verbatim: None,
            version: None,
            error,
            ms: Millis(0),
        });
        result
    }

    /// Ends a call without carrying it out. `by` is the person who rejected it, if one did.
    pub(super) fn refuse(
        &mut self,
        id: &CallId,
        tool: Option<ToolName>,
        args: Value,
        why: RefusalReason,
        message: String,
        by: Option<String>,
    ) -> CallResult {
        self.record(Event::CallRefused { call: id.clone(), tool, args, why, message: message.clone(), by });
        CallResult::Refused(why, message)
    }
}

/// What to do about a call that was sent and got no reply.
pub(super) enum Recovery {
    Send { args: Value, approved_by: Option<String> },
    Settled(CallResult),
}

/// Why the gate will not send a call.
struct Denial {
    why: RefusalReason,
    message: String,
}

/// Checks a call against its rule, the agent's tools and skills, and the tool's schema.
fn find_denial(tool: &Tool, rule: Rule, args: &Value, context: Option<&AgentContext>) -> Option<Denial> {
    let name = &tool.name;
    if rule == Rule::Deny {
        let message = format!("{name} is denied by a rule, and was not run");
        return Some(Denial { why: RefusalReason::Denied, message });
    }
    if context.is_some_and(|context| !context.has_tool(name)) {
        let message = format!("{name} has been taken from this agent, and was not run");
        return Some(Denial { why: RefusalReason::Denied, message });
    }
    if rule > Rule::Read && Secrets::has_mask(args) {
        let message = format!(
            "{name} was not run, because its arguments hold `{MASK}`. That stands for one of the cluster's \
             secrets, and would be written in its place. Leave that part as it is, as by editing around it. If \
             the value is no secret, a person can list its variable under `not_secret`"
        );
        return Some(Denial { why: RefusalReason::BadArguments, message });
    }
    if let Some(context) = context
        && let Err(error) = context.skills.check(tool, args)
    {
        return Some(Denial {
            why: RefusalReason::Denied,
            message: format!("{name} was not run, because {error}"),
        });
    }
    if let Err(error) = tool.parameters.check_arguments(args) {
        let message = format!("the arguments for {name} are wrong: {error}");
        return Some(Denial { why: RefusalReason::BadArguments, message });
    }
    None
}

/// An agent's own rules can tighten the server's.
fn rule_for(tool: &Tool, context: Option<&AgentContext>) -> Rule {
    context.map_or(tool.rule, |context| tool.effective_rule(context.rules))
}
