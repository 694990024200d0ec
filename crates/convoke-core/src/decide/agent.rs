//! The agent loop: ask the model, carry out its calls side by side, and go round until an answer passes.

use super::verdict::Objection;
use super::{Decider, Progress, Stop, unless_waiting};
use crate::builtin::{Builtin, Toolbox, arguments};
use crate::definition::Agent;
use crate::prompt::{Reply, ToolCall};
use crate::task::Flight;
use crate::text::{clip, listed};
use crate::{CallId, Event, FailureKind, Refusal};
use serde_json::Value;
use std::sync::Arc;

/// The same failure this many turns in a row ends the task.
const STRIKES: u32 = 3;

impl Decider<'_> {
    pub(super) fn agent(&mut self, name: &str) -> Progress<Arc<Value>> {
        let agent = self.world.kept.agents.get(name);
        let agent = agent.ok_or_else(|| FailureKind::Setup.because(format!("there is no agent `{name}`")))?;
        loop {
            if self.task.flying.contains(&Flight::Model) {
                return Err(Stop::Wait);
            }
            self.finish_rerun()?;
            self.await_plans()?;
            let may_hop = self.ledger.may_hop(&self.task.id, self.task.assignment.hops);
            let toolbox = Toolbox::new(self.task, name, agent, may_hop, self.view(), self.world);
            let Some(reply) = self.task.transcript.open.as_ref().map(|turn| turn.reply.clone()) else {
                return self.ask_model(name, agent, &toolbox);
            };
            let answer = match reply.calls.is_empty() {
                true => self.plain_reply(&reply, &toolbox)?,
                false => self.calls(&reply, agent, &toolbox)?,
            };
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }

    fn ask_model<T>(&mut self, name: &str, agent: &Agent, toolbox: &Toolbox) -> Progress<T> {
        let transcript = &self.task.transcript;
        if let Some((fault, STRIKES..)) = &transcript.strikes {
            let message =
                format!("`{name}` met the same failure three times in a row: {}", clip(&fault.message, 600));
            return Err(FailureKind::Mistake.because(message).into());
        }
        let turns = self.ledger.turns(&self.task.id);
        if transcript.turns_this_attempt >= turns {
            let message = format!(
                "`{name}` reached its limit of {turns} turns without an answer. Raise `limits.turns`"
            );
            return Err(FailureKind::Turns.because(message).into());
        }
        self.ledger.check_budget(&self.task.id, self.world.now)?;
        self.take_slot()?;
        self.send_prompt(agent, toolbox)
    }

    fn plain_reply(&mut self, reply: &Reply, toolbox: &Toolbox) -> Progress<Option<Arc<Value>>> {
        let mistake = match &reply.flaw {
            Some(flaw) => flaw,
            None if toolbox.output.is_some() => {
                "A plain reply does not end this task. Call `finish` with the result."
            }
            None if reply.text.trim().is_empty() => "The reply was empty. Give the answer.",
            None => return self.answer(None, Arc::new(reply.text.trim().into()), toolbox),
        };
        self.record(Event::Noted { text: mistake.to_owned(), fault: true });
        Ok(None)
    }

    /// Returns `None` if the agent loop is to go round again.
    fn calls(&mut self, reply: &Reply, agent: &Agent, toolbox: &Toolbox) -> Progress<Option<Arc<Value>>> {
        let mut open: Vec<_> =
            self.task.transcript.open_calls().map(|(id, call)| (id, call.clone())).collect();
        // A skill binds the calls that are made beside it, so it is loaded first and the toolbox made afresh.
        if let Some(position) = open.iter().position(|(_, call)| call.name == Builtin::LoadSkill.name()) {
            let (id, call) = open.swap_remove(position);
            return self.call(&id, &call, reply, agent, toolbox);
        }
        for (id, call) in open {
            if let Some(Some(answer)) = unless_waiting(self.call(&id, &call, reply, agent, toolbox))? {
                return Ok(Some(answer));
            }
        }
        if self.task.transcript.open.is_some() { Err(Stop::Wait) } else { Ok(None) }
    }

    fn call(
        &mut self,
        id: &CallId,
        call: &ToolCall,
        reply: &Reply,
        agent: &Agent,
        toolbox: &Toolbox,
    ) -> Progress<Option<Arc<Value>>> {
        let args = match reply.flaw.clone().map_or_else(|| arguments(call), Err) {
            Ok(args) => args,
            Err(fault) => return self.mistake(id, Refusal::BadArguments, fault),
        };
        // A call that is already out is seen through, even if the agent has since lost the tool.
        let sent = self.task.calls.get(id).and_then(|call| Some(call.sent.as_ref()?.tool.clone()));
        let offered = toolbox.tool(&call.name);
        if let Some(tool) = sent.as_ref().or(offered.map(|tool| &tool.name)) {
            let args = match offered {
                Some(offered) => offered.parameters.repair(args),
                None => args,
            };
            return self.gate(id, tool, args, Some(toolbox)).map(|_| None);
        }
        let alone = reply.calls.len() == 1;
        let builtin = Builtin::named(&call.name);
        match builtin.filter(|builtin| toolbox.has(*builtin) || self.task.plans.contains_key(id)) {
            Some(Builtin::Plan) => self.plan(id, args, alone, agent, toolbox),
            Some(Builtin::Finish) if !alone => {
                let fault = "call `finish` alone, once you have seen the other calls' results";
                self.mistake(id, Refusal::BadArguments, fault.into())
            }
            Some(Builtin::Finish) => match toolbox.finished_with(args) {
                Ok(output) => self.answer(Some(id), Arc::new(output), toolbox),
                Err(fault) => self.mistake(id, Refusal::BadArguments, fault),
            },
            Some(builtin) => self.simple_call(id, builtin, &args, toolbox),
            None if builtin == Some(Builtin::Plan) && !agent.delegates.is_empty() => {
                let fault = "the hop limit is reached, so you cannot delegate. Do the task yourself, or say \
                    what is missing";
                self.mistake(id, Refusal::Denied, fault.into())
            }
            None => {
                // Only its own worker has seen the servers' latest lists.
                self.take_worker()?;
                let names = listed(toolbox.offers().iter().map(|offer| &offer.name));
                let fault = format!("there is no tool `{}`. Your tools: {names}", clip(&call.name, 80));
                self.mistake(id, Refusal::UnknownTool, fault)
            }
        }
    }

    pub(super) fn mistake<T>(&mut self, id: &CallId, why: Refusal, message: String) -> Progress<Option<T>> {
        // The arguments are already in the model's reply.
        self.refuse(id, None, Value::Null, why, message, None);
        Ok(None)
    }

    /// Puts an answer to the verdict. If it does not pass, the model is told why, as the result of the call
    /// that gave it or in a message.
    pub(super) fn answer(
        &mut self,
        call: Option<&CallId>,
        output: Arc<Value>,
        toolbox: &Toolbox,
    ) -> Progress<Option<Arc<Value>>> {
        let objection = match toolbox.next_duty {
            Some(duty) => Objection::Check(format!("you must use {} first", duty.label())),
            None => match self.verdict(&output)? {
                Ok(()) => return Ok(Some(output)),
                Err(objection) => objection,
            },
        };
        let (why, text) = match &objection {
            Objection::Check(fault) => {
                (Refusal::FailedCheck, format!("The answer was not accepted: {fault}"))
            }
            Objection::Review { by, feedback, .. } => {
                (Refusal::SentBack, format!("{by} sent the answer back: {feedback}"))
            }
        };
        match call {
            Some(id) => drop(self.mistake::<()>(id, why, text)),
            None => self.record(Event::Noted { text, fault: why == Refusal::FailedCheck }),
        }
        match objection {
            Objection::Review { last: true, .. } => Err(objection.into_failure().into()),
            _ => Ok(None),
        }
    }
}
