//! The one gate for every call to an MCP tool, whoever asks: allowed? valid? approved? Then send it, and
//! if no reply comes, repeat it only where that is safe.

use super::lifecycle::refused;
use super::{Decider, Effect, Progress, Stop};
use crate::builtin::Toolbox;
use crate::inbox::{Ask, Ruling};
use crate::pause::Held;
use crate::secrets::MASK;
use crate::skills::Bounds;
use crate::task::{Flight, Outcome, Sent};
use crate::tool::{Rule, Tool, ToolName};
use crate::{CallId, Event, FailureKind, Millis, Refusal, Secrets};
use serde_json::Value;
use std::sync::Arc;

impl Decider<'_> {
    /// Gives the outcome of the call `id`. `args` count only until it is first sent or put to a person.
    pub(super) fn gate(
        &mut self,
        id: &CallId,
        name: &ToolName,
        args: Value,
        own: Option<&Toolbox>,
    ) -> Progress<Outcome> {
        let call = self.task.calls.get(id);
        if let Some(outcome) = call.and_then(|call| call.outcome.clone()) {
            return Ok(outcome);
        }
        if self.task.flying.contains(&Flight::Call(id.clone())) {
            return Err(Stop::Wait);
        }
        let sent = call.and_then(|call| call.sent.clone());
        let paused = call.and_then(|call| call.paused.clone());
        let is_denied = self
            .world
            .catalog
            .get(name)
            .is_some_and(|tool| own.map_or(tool.rule, |own| tool.rule_under(own.rules)) == Rule::Deny)
            || own.is_some_and(|own| !own.has_tool(name));
        let (args, approved_by) = match (sent, paused) {
            (Some(_), Some(pause)) if is_denied && pause.held == Held::Nowhere => (args, None),
            (Some(sent), Some(pause)) => return self.resume_call(id, sent, &pause),
            (None, _) => (args, self.start_approver().filter(|_| *id == self.task.step_call())),
            (Some(sent), None) => match self.recover_call(id, sent)? {
                Recovery::Send { args, by } => (args, by),
                Recovery::Settled(outcome) => return Ok(outcome),
            },
        };
        // The rules are read at each pass, so a tool denied while its approval waited does not run.
        let Some(tool) = self.world.catalog.get(name) else {
            // Only its own worker has seen the server's list.
            self.take_worker()?;
            let message = format!("the server `{}` has no tool `{}`", name.server, name.name);
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::UnknownTool, message, None));
        };
        let rule = own.map_or(tool.rule, |own| tool.rule_under(own.rules));
        if rule == Rule::Deny {
            let message = format!("{name} is denied by a rule, and was not run");
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::Denied, message, None));
        }
        if own.is_some_and(|own| !own.has_tool(name)) {
            let message = format!("{name} has been taken from this agent, and was not run");
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::Denied, message, None));
        }
        if rule > Rule::Read && Secrets::has_mask(&args) {
            let message = format!(
                "{name} was not run, because its arguments hold `{MASK}`. That stands for one of the cluster's \
                 secrets, and would be written in its place. Leave that part as it is, as by editing around it. If \
                 the value is no secret, a person can list its variable under `not_secret`"
            );
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::BadArguments, message, None));
        }
        if let Some(Err(why)) = own.map(|own| own.skills.check(tool, &args)) {
            let message = format!("{name} was not run, because {why}");
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::Denied, message, None));
        }
        if let Err(fault) = tool.parameters.check_arguments(&args) {
            let message = format!("the arguments for {name} are wrong: {fault}");
            return Ok(self.refuse(id, Some(name.clone()), args, Refusal::BadArguments, message, None));
        }
        let key = format!("call {id} {}", self.task.attempt.number);
        // A question once put is waited for, even if the rule has since been loosened.
        if approved_by.is_some() || rule != Rule::Ask && !self.task.items.contains_key(&self.item_id(&key)) {
            return self.send_call(id, tool, rule, args, approved_by, own);
        }
        let ask = || Ask::Call {
            call: id.clone(),
            tool: name.clone(),
            args: args.clone(),
            schema: tool.parameters.clone(),
        };
        match self.ask(&key, ask)? {
            (Ruling::Approved { args: edited }, by) => {
                // The person saw the item's arguments. A server's new schema could repair the model's otherwise.
                let shown =
                    self.task.items[&self.item_id(&key)].ask.as_deref().and_then(Ask::arguments).cloned();
                self.send_call(id, tool, rule, edited.or(shown).unwrap_or(args), Some(by), own)
            }
            (ruling, by) => {
                let why = if ruling == Ruling::Expired { Refusal::Expired } else { Refusal::Rejected };
                let message = refused(&format!("the call to {name}"), &ruling, &by);
                Ok(self.refuse(id, Some(name.clone()), args, why, message, Some(by)))
            }
        }
    }

    pub(super) fn ready_to_send(&mut self) -> Progress<()> {
        if !self.task.attempt.undoing {
            self.ledger.check_time(&self.task.id, self.world.now)?;
        }
        self.take_slot()
    }

    fn send_call(
        &mut self,
        id: &CallId,
        tool: &Tool,
        rule: Rule,
        args: Value,
        approved_by: Option<String>,
        own: Option<&Toolbox>,
    ) -> Progress<Outcome> {
        self.ready_to_send()?;
        let bounds = tool.built_in.then(|| {
            let skill = args["skill"]
                .as_str()
                .filter(|_| tool.runs_scripts())
                .and_then(|name| self.world.kept.skills.get(name));
            Box::new(Bounds {
                domains: own.and_then(|own| own.skills.domains()),
                files: skill.map(|skill| skill.files.clone()).unwrap_or_default(),
                is_step: own.is_none(),
                versions: if matches!(tool.name.name.as_str(), "write" | "edit") {
                    self.ledger.versions(&self.task.id, id)
                } else {
                    Default::default()
                },
            })
        });
        let (call, args, is_write) = (id.clone(), Arc::new(args), rule > Rule::Read);
        self.record(Event::CallStarted {
            call: call.clone(),
            tool: tool.name.clone(),
            args: args.clone(),
            rule,
            repeatable: !is_write || tool.idempotent,
            approved_by,
            resumed: false,
        });
        self.launch(
            Flight::Call(call.clone()),
            Effect::Tool { call, tool: tool.name.clone(), args, is_write, resume: None, bounds },
        )
    }

    /// A call was sent and no reply came.
    pub(super) fn recover_call(&mut self, id: &CallId, sent: Sent) -> Progress<Recovery> {
        let call = &self.task.calls[id];
        let repeats = self.world.catalog.get(&sent.tool).map_or(0, |tool| tool.repeats);
        // Our own stopping is no fault of the server's, so it uses up no repeat.
        if sent.repeatable && (call.losses <= repeats || call.lost.is_none()) {
            return Ok(Recovery::Send { args: Value::clone(&sent.args), by: sent.approved_by });
        }
        if !call.is_write() {
            let reason = call.lost.clone().unwrap_or_default();
            return Ok(Recovery::Settled(self.conclude(id, Err(reason))));
        }
        Ok(match self.ask_if_it_happened(id, &sent)? {
            (Ruling::Approved { args }, by) => {
                Recovery::Send { args: args.unwrap_or_else(|| Value::clone(&sent.args)), by: Some(by) }
            }
            (Ruling::Answered { answer }, _) => Recovery::Settled(self.conclude(id, Ok(answer))),
            (Ruling::Rejected { reason }, by) => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                Recovery::Settled(
                    self.conclude(id, Err(format!("no reply came, and {by} counted it as failed{reason}"))),
                )
            }
            (Ruling::Expired | Ruling::Withdrawn, _) => {
                let message = format!("nobody said in time whether the call to {} happened", sent.tool);
                return Err(FailureKind::Uncertain.because(message).into());
            }
        })
    }

    fn ask_if_it_happened(&mut self, id: &CallId, sent: &Sent) -> Progress<(Ruling, String)> {
        let call = &self.task.calls[id];
        let reason = call.lost.clone().unwrap_or_else(|| "Convoke stopped before the reply came".into());
        let schema = self.world.catalog.get(&sent.tool).map(|tool| tool.parameters.clone());
        // The item outlives the attempt. Only one that expired in an earlier attempt is put again.
        let mut keys = (0..).map(|asking| format!("uncertain {id} {} {asking}", call.sends));
        let spent = |key: &String| {
            self.task
                .items
                .get(&self.item_id(key))
                .is_some_and(|item| item.expired_before(self.task.attempt.number))
        };
        let key = keys.find(|key| !spent(key)).unwrap_or_default();
        let (tool, args) = (sent.tool.clone(), Value::clone(&sent.args));
        self.ask(&key, || Ask::Uncertain { call: id.clone(), tool, args, schema, reason })
    }

    /// A task that is stopping will not come back to its unanswered writes, so a person is told of them now.
    pub(super) fn report_lost_writes(&mut self) {
        let lost = self.task.calls.iter().filter(|(id, call)| {
            call.is_open_write() && !self.task.flying.contains(&Flight::Call((*id).clone()))
        });
        let lost: Vec<_> = lost.filter_map(|(id, call)| Some((id.clone(), call.sent.clone()?))).collect();
        let waits = self.waits.len();
        for (id, sent) in lost {
            // The ruling, if there is one, is acted on when the task is retried.
            let _ = self.ask_if_it_happened(&id, &sent);
        }
        self.waits.truncate(waits);
    }

    /// Ends a call without a reply from a server.
    pub(super) fn conclude(&mut self, id: &CallId, result: Result<Value, String>) -> Outcome {
        let (value, error) = match result {
            Ok(value) => (Arc::new(value), None),
            Err(error) => (Arc::default(), Some(error)),
        };
        let outcome = error.clone().map_or_else(|| Outcome::Value(value.clone()), Outcome::Error);
        self.record(Event::CallEnded {
            call: id.clone(),
            value,
            verbatim: None,
            version: None,
            error,
            ms: Millis(0),
        });
        outcome
    }

    pub(super) fn refuse(
        &mut self,
        id: &CallId,
        tool: Option<ToolName>,
        args: Value,
        why: Refusal,
        message: String,
        by: Option<String>,
    ) -> Outcome {
        self.record(Event::CallRefused { call: id.clone(), tool, args, why, message: message.clone(), by });
        Outcome::Refused(why, message)
    }
}

pub(super) enum Recovery {
    Send { args: Value, by: Option<String> },
    Settled(Outcome),
}
