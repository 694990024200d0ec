//! The agent loop: call the model, run its tool calls concurrently, and repeat until an answer is accepted.

use super::verdict::Objection;
use super::{Decider, Progress, Stop, unless_waiting};
use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::Agent;
use crate::data::id::CallId;
use crate::data::text::{clip, listed};
use crate::journal::event::{Event, RefusalReason};
use crate::journal::failure::FailureKind;
use crate::prompt::{Reply, ToolCall};
use crate::prompting::context::{AgentContext, parse_arguments};
use crate::task::InFlightCall;
use serde_json::Value;
use std::sync::Arc;

/// The same failure this many turns in a row ends the task.
const MAX_SAME_FAILURES: u32 = 3;

impl Decider<'_> {
    pub(super) fn run_agent(&mut self, name: &str) -> Progress<Arc<Value>> {
        let agent = self.decision_context.stored_definitions.agents.get(name);
        let agent = agent.ok_or_else(|| FailureKind::Setup.because(format!("there is no agent `{name}`")))?;
        loop {
            self.notice_messages();
            if self.task.in_flight.contains(&InFlightCall::Model) {
                return Err(Stop::Wait);
            }
            let is_interrupted = self.task.messages.is_interrupted();
            if !is_interrupted {
                self.finish_rerun()?;
                self.await_plans()?;
            }
            let may_hop = self.ledger.may_hop(&self.task.id, self.task.assignment.hops);
            let mut context =
                AgentContext::new(self.task, name, agent, may_hop, self.view(), self.decision_context);
            context.is_holding = self.is_holding();
            if is_interrupted && self.read_messages(&context)? {
                continue;
            }
            let Some(reply) = self.task.agent.transcript.open.as_ref().map(|turn| turn.reply.clone()) else {
                return self.ask_model(name, agent, &context);
            };
            let answer = if reply.calls.is_empty() {
                self.handle_plain_reply(&reply, &context)?
            } else {
                self.run_calls(&reply, agent, &context)?
            };
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }

    fn ask_model<T>(&mut self, name: &str, agent: &Agent, context: &AgentContext) -> Progress<T> {
        let transcript = &self.task.agent.transcript;
        if let Some((failure, MAX_SAME_FAILURES..)) = &transcript.repeated_failure {
            let message = format!(
                "`{name}` met the same failure three times in a row: {}",
                clip(&failure.message, 600)
            );
            return Err(FailureKind::Mistake.because(message).into());
        }
        let turns = self.ledger.turns(&self.task.id);
        if transcript.turns_this_attempt >= turns {
            let message = format!(
                "`{name}` reached its limit of {turns} turns without an answer. Raise `limits.turns`"
            );
            return Err(FailureKind::Turns.because(message).into());
        }
        self.ledger.check_budget(&self.task.id, self.decision_context.now)?;
        self.require_slot()?;
        self.send_prompt(agent, context)
    }

    /// Takes a reply without calls as the answer, or tells the model why it is not one.
    fn handle_plain_reply(&mut self, reply: &Reply, context: &AgentContext) -> Progress<Option<Arc<Value>>> {
        let mistake = match &reply.flaw {
            Some(flaw) => flaw,
            None if context.output.is_some() => {
                "A plain reply does not end this task. Call `finish` with the result."
            }
            None if reply.text.trim().is_empty() => "The reply was empty. Give the answer.",
            None => return self.submit_answer(None, Arc::new(reply.text.trim().into()), context),
        };
        self.record(Event::Noted { text: mistake.to_owned(), fault: true });
        Ok(None)
    }

    /// Runs the open turn's calls. Returns `None` if the loop is to continue.
    fn run_calls(
        &mut self,
        reply: &Reply,
        agent: &Agent,
        context: &AgentContext,
    ) -> Progress<Option<Arc<Value>>> {
        let mut open: Vec<_> =
            self.task.agent.transcript.open_calls().map(|(id, call)| (id, call.clone())).collect();
        // A skill restricts the other calls of its turn, so it is loaded first and the loop rebuilds the context.
        if let Some(position) = open.iter().position(|(_, call)| call.name == BuiltinTool::LoadSkill.name()) {
            let (id, call) = open.swap_remove(position);
            return self.run_call(&id, &call, reply, agent, context);
        }
        for (id, call) in open {
            if self.must_follow_earlier_call(&id, &call, context) {
                continue;
            }
            if let Some(Some(answer)) = unless_waiting(self.run_call(&id, &call, reply, agent, context))? {
                return Ok(Some(answer));
            }
        }
        if self.task.agent.transcript.open.is_some() { Err(Stop::Wait) } else { Ok(None) }
    }

    /// Models write a file and use it in one reply. So calls in the workspace keep their order, unless both only read.
    fn must_follow_earlier_call(&self, id: &CallId, call: &ToolCall, context: &AgentContext) -> bool {
        let only_reads = |call: &ToolCall| match context.tool(&call.name) {
            Some(tool) => tool.in_workspace.then_some(tool.read_only),
            None => match BuiltinTool::named(&call.name) {
                Some(BuiltinTool::Deliver) => Some(true),
                Some(BuiltinTool::Chart) => Some(false),
                _ => None,
            },
        };
        let Some(reads) = only_reads(call) else { return false };
        let earlier = self.task.agent.transcript.open_calls().take_while(|(other, _)| other != id);
        earlier.filter_map(|(_, other)| only_reads(other)).any(|other_reads| !(reads && other_reads))
    }

    /// Runs one of the model's calls. Returns the task's answer if the call gives one that is accepted.
    fn run_call(
        &mut self,
        id: &CallId,
        call: &ToolCall,
        reply: &Reply,
        agent: &Agent,
        context: &AgentContext,
    ) -> Progress<Option<Arc<Value>>> {
        if let Some(flaw) = &reply.flaw {
            return self.refuse_model_call(id, RefusalReason::BadArguments, flaw.clone());
        }
        let args = match parse_arguments(call) {
            Ok(args) => args,
            Err(error) => return self.refuse_model_call(id, RefusalReason::BadArguments, error.to_string()),
        };
        // A call that has been sent is followed to its end, even if the agent has since lost the tool.
        let sent = self.task.calls.get(id).and_then(|call| Some(call.sent.as_ref()?.tool.clone()));
        let offered = context.tool(&call.name);
        if let Some(tool) = sent.as_ref().or(offered.map(|tool| &tool.name)) {
            let args = match offered {
                Some(offered) => offered.parameters.repair(args),
                None => args,
            };
            return self.call_tool(id, tool, args, Some(context)).map(|_| None);
        }
        let is_only_call = reply.calls.len() == 1;
        let builtin = BuiltinTool::named(&call.name);
        match builtin.filter(|builtin| context.has(*builtin) || self.task.agent.plans.contains_key(id)) {
            Some(BuiltinTool::Plan) => self.run_plan(id, args, is_only_call, agent, context),
            Some(BuiltinTool::Finish) if !is_only_call => {
                let message = "call `finish` alone, once you have seen the other calls' results";
                self.refuse_model_call(id, RefusalReason::BadArguments, message.into())
            }
            Some(BuiltinTool::Finish) => match context.output_from_finish(args) {
                Ok(output) => self.submit_answer(Some(id), Arc::new(output), context),
                Err(error) => self.refuse_model_call(id, RefusalReason::BadArguments, error.to_string()),
            },
            Some(builtin) => self.run_builtin(id, builtin, &args, context),
            None if builtin == Some(BuiltinTool::Plan) && !agent.delegates.is_empty() => {
                let message = "the hop limit is reached, so you cannot delegate. Do the task yourself, or say \
                    what is missing";
                self.refuse_model_call(id, RefusalReason::Denied, message.into())
            }
            None => {
                // Only its own worker has seen the servers' latest lists.
                self.require_worker()?;
                let names = listed(context.tool_specs().iter().map(|spec| &spec.name));
                let message = format!("there is no tool `{}`. Your tools: {names}", clip(&call.name, 80));
                self.refuse_model_call(id, RefusalReason::UnknownTool, message)
            }
        }
    }

    /// Refuses a call that the model got wrong, and lets the loop continue.
    pub(super) fn refuse_model_call<T>(
        &mut self,
        id: &CallId,
        why: RefusalReason,
        message: String,
    ) -> Progress<Option<T>> {
        // The arguments are already in the model's reply.
        self.refuse(id, None, Value::Null, why, message, None);
        Ok(None)
    }

    /// Submits an answer to its checks and reviews. If it is not accepted, the model is told why, as the result
    /// of the call that gave it or in a message.
    pub(super) fn submit_answer(
        &mut self,
        call: Option<&CallId>,
        output: Arc<Value>,
        context: &AgentContext,
    ) -> Progress<Option<Arc<Value>>> {
        let objection = match (self.settle_suspended_plan()?, context.next_required) {
            (Some(reminder), _) => Objection::Check(reminder),
            (None, Some(required)) => Objection::Check(format!("you must use {} first", required.label())),
            (None, None) => match self.judge_output(&output)? {
                Ok(()) => {
                    let Some(report) = self.settle_draft(&output)? else { return Ok(Some(output)) };
                    self.send_back(call, RefusalReason::SentBack, report);
                    return Ok(None);
                }
                Err(objection) => objection,
            },
        };
        let (why, text) = match &objection {
            Objection::Check(message) => {
                (RefusalReason::FailedCheck, format!("The answer was not accepted: {message}"))
            }
            Objection::Review { by, feedback, .. } => {
                (RefusalReason::SentBack, format!("{by} sent the answer back: {feedback}"))
            }
        };
        self.send_back(call, why, text);
        match objection {
            Objection::Review { is_last_round: true, .. } => Err(objection.into_failure().into()),
            _ => Ok(None),
        }
    }

    fn send_back(&mut self, call: Option<&CallId>, why: RefusalReason, text: String) {
        match call {
            Some(id) => {
                self.refuse(id, None, Value::Null, why, text, None);
            }
            None => self.record(Event::Noted { text, fault: why == RefusalReason::FailedCheck }),
        }
    }
}
