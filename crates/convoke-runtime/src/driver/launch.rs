//! Starts the calls of a committed round, and records their outcomes as events.

use super::Driver;
use crate::Error;
use crate::calls::in_flight::{CallKind, FinishedCall};
use crate::calls::outcome::{CallOutcome, ModelCall, TimeLimit};
use crate::calls::remote::RemoteCall;
use crate::calls::tool::PreparedToolCall;
use crate::connections::ReturnedCall;
use convoke_core::config::tool::ToolName;
use convoke_core::data::citations::Passages;
use convoke_core::data::value;
use convoke_core::journal::remote::RemoteAction;
use convoke_core::{Effect, Event, Millis, TaskId, Work};
use convoke_mcp::CallOwner;
use convoke_models::RequestPermit;
use convoke_store::now;
use serde_json::{Value, json};

impl Driver<'_> {
    pub(super) fn launch_pending(&mut self) {
        for (task, effect) in std::mem::take(&mut self.pending_effects) {
            self.launch(&task, effect);
        }
    }

    /// Keeps back the writes that are committed and not yet sent. They were decided on without a message that was
    /// already in the store, and whose sender has been told that it arrived.
    pub(super) fn take_back_pending_writes(&mut self) {
        for (task, effect) in std::mem::take(&mut self.pending_effects) {
            match effect.write_call() {
                Some(call) if self.tasks.get(&task).is_some_and(|task| task.can_take_back(call)) => {
                    self.record(&task, Event::CallTakenBack { call: call.clone() });
                }
                _ => self.pending_effects.push((task, effect)),
            }
        }
    }

    fn launch(&mut self, task: &TaskId, effect: Effect) {
        let runtime = self.runtime.clone();
        match effect {
            Effect::Model { model, prompt, summary } => {
                let numbers_citations = task.is_root() && self.definitions.citing.contains(&self.request.to);
                let call = ModelCall { model, prompt, summary, numbers_citations };
                match runtime.shared.models.try_permit(&call.model) {
                    Some(permit) => self.launch_model_call(task, call, permit),
                    None => self.in_flight.spawn(task, CallKind::Untimed, runtime.await_permit(call)),
                }
            }
            Effect::Tool { call, tool, args, is_write, resume, bounds } => {
                let party = self.call_owner(task);
                let hops = self.tasks.get(task).map_or(0, |task| task.assignment().hops) + 1;
                let traceparent = self.request.traceparent(self.lease.run(), task);
                self.launch_tool_call(
                    task,
                    PreparedToolCall {
                        party,
                        call,
                        tool,
                        args,
                        is_write,
                        resume,
                        bounds,
                        definitions: self.definitions.clone(),
                        hops,
                        traceparent,
                    },
                );
            }
            Effect::Remote { agent, action } => self.launch_remote_call(task, agent, action),
            Effect::Recall { call, memory, query } => {
                let caller = convoke_core::account(&self.request.caller, self.request.user.as_deref());
                self.in_flight.spawn(task, CallKind::Untimed, runtime.recall(call, caller, memory, query));
            }
            Effect::ReadThread { call, handle, page } => {
                let thread = convoke_store::ThreadKey::of(self.lease.run(), &self.request);
                self.in_flight.spawn(
                    task,
                    CallKind::Untimed,
                    runtime.read_thread(call, thread, handle, page),
                );
            }
            Effect::Deliver { call, what } => {
                // Any task of the run, or an earlier turn, may have written the file.
                let passages = self.definitions.citing.contains(&self.request.to).then(|| {
                    let mut passages = Passages::default();
                    passages.add(self.request.past_passages());
                    passages.add(self.tasks.values().flat_map(|task| task.passages().iter()));
                    passages
                });
                let attachments =
                    self.request.attachments.iter().map(|attachment| attachment.value.clone()).collect();
                self.in_flight.spawn(
                    task,
                    CallKind::Untimed,
                    runtime.deliver(self.lease.run().clone(), call, what, attachments, passages),
                );
            }
            Effect::ReadCache { identity, must_miss } => {
                let key = self.cache_key(task, identity);
                let must_miss = must_miss || self.may_read_workspace(task);
                self.in_flight.spawn(task, CallKind::Untimed, runtime.read_cache(key, must_miss));
            }
        }
    }

    fn time_limit(&self, task: &TaskId) -> TimeLimit {
        let (remaining, failure) = self.ledger.time_left(task, now());
        TimeLimit { remaining, failure }
    }

    /// The budget is checked again here, because other tasks may have spent it while this call waited for a permit.
    fn launch_model_call(&mut self, task: &TaskId, call: ModelCall, permit: RequestPermit) {
        if let Err(error) = self.ledger.check_budget(task, now()) {
            self.record(task, Event::AttemptFailed { error });
            return;
        }
        let limit = self.time_limit(task);
        self.ledger.call_began(task, now());
        let run = self.lease.run().clone();
        let reply = self.runtime.clone().call_model(run, task.clone(), call, permit, limit);
        self.in_flight.spawn(task, CallKind::Read, reply);
    }

    fn launch_tool_call(&mut self, task: &TaskId, call: PreparedToolCall) {
        let kind = if call.is_write { CallKind::Write } else { CallKind::Read };
        let limit = self.time_limit(task);
        // The task's time limit never cuts a write short. Nor does it apply to a call that starts when the time is
        // already up, because that can only be an undo.
        let limit = if call.is_write || limit.remaining == Millis(0) { None } else { Some(limit) };
        self.ledger.call_began(task, now());
        self.in_flight.spawn(task, kind, self.runtime.clone().call_tool(call, limit));
    }

    fn launch_remote_call(&mut self, task: &TaskId, agent: String, action: RemoteAction) {
        let kind = if matches!(action, RemoteAction::Follow(_)) { CallKind::Read } else { CallKind::Write };
        let call = RemoteCall {
            run: self.lease.run().clone(),
            task: task.clone(),
            agent,
            traceparent: self.request.traceparent(self.lease.run(), task),
            limit: self.time_limit(task),
        };
        self.ledger.call_began(task, now());
        self.in_flight.spawn(task, kind, self.runtime.clone().call_remote(call, action));
    }

    /// No cache key covers the workspace's files, so such a task's result is never reused.
    fn may_read_workspace(&self, task: &TaskId) -> bool {
        self.tasks.get(task).is_some_and(|task| match &task.assignment().work {
            Work::Tool(tool) => self.definitions.workspace_servers.contains(&tool.server),
            work => self.definitions.uses_workspace(&work.label()),
        })
    }

    /// Hashes everything that a task's result could depend on: the cluster, the caller, the run's definitions, and the
    /// current models, servers and rules. `identity` stands for the task's own input.
    fn cache_key(&self, task: &TaskId, identity: Value) -> String {
        let cluster = self.runtime.cluster();
        let work = self.tasks.get(task).map(|task| &task.assignment().work);
        let name = work.map(Work::label).unwrap_or_default();
        let reach = self.definitions.dependencies([name.as_str()]);
        let models = reach.models.iter().filter_map(|name| cluster.models.get(*name));
        let models = models.map(|model| {
            json!([model.wire.name(), model.base_url, model.model, model.temperature, model.extra])
        });
        let step_tool = if let Some(Work::Tool(tool)) = work { Some(tool) } else { None };
        let tools = reach.tools.iter().map(|(_, tool)| *tool).chain(step_tool);
        let servers = tools.filter_map(|tool| Some(cluster.servers.get(&tool.server)?.identity.as_str()));
        let rules =
            reach.agents.iter().filter_map(|name| Some(json!(cluster.definitions.agents.get(*name)?.rules)));
        value::fingerprint(json!([
            self.runtime.shared.store.cluster(),
            convoke_core::account(&self.request.caller, self.request.user.as_deref()),
            self.definitions_hash,
            Value::from_iter(models),
            Value::from_iter(servers),
            Value::from_iter(rules),
            identity
        ]))
    }

    /// Adds the events of a finished call to the round.
    fn record_outcome(&mut self, FinishedCall { task, kind, outcome }: FinishedCall) -> Result<(), Error> {
        if kind != CallKind::Untimed {
            self.ledger.call_ended(&task, now());
        }
        match outcome {
            CallOutcome::Events(events) => self.record_all(&task, events),
            CallOutcome::ModelReplied { events, permit: _held_until_recorded } => {
                self.record_all(&task, events)
            }
            CallOutcome::ModelAvailable { call, permit } => self.launch_model_call(&task, call, permit),
            CallOutcome::ToolReturned {
                mut event, tool: ToolName { server, .. }, connection, blobs, ..
            } => {
                if let Some(connection) = connection {
                    let call = ReturnedCall {
                        run: self.lease.run(),
                        request: &self.request,
                        task: &task,
                        server: &server,
                        connection: &connection,
                        has_result: matches!(event, Event::CallEnded { .. }),
                    };
                    if let Some(warning) = self.runtime.report_lost_connection(&call, &mut event) {
                        self.record(&task, warning);
                    }
                    if let Some(tools) = connection.tools {
                        self.catalog.servers.insert(server, tools);
                    }
                }
                self.uncommitted.blobs.extend(blobs);
                self.record(&task, event);
            }
            CallOutcome::WithFiles { events, blobs } | CallOutcome::WroteInWorkspace { events, blobs } => {
                self.uncommitted.blobs.extend(blobs);
                self.record_all(&task, events);
            }
            CallOutcome::StoreFailed(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn call_owner(&self, task: &TaskId) -> CallOwner {
        CallOwner {
            caller: self.request.account(),
            run: Some(self.lease.run().clone()),
            task: Some(task.clone()),
        }
    }

    /// Records `first` and every other call that has already finished, so that they share one commit.
    pub(super) async fn record_finished_calls(&mut self, first: Option<FinishedCall>) -> Result<(), Error> {
        let mut calls: Vec<_> =
            first.into_iter().chain(std::iter::from_fn(|| self.in_flight.try_next())).collect();
        self.save_changes_of(&mut calls).await?;
        for finished in calls {
            self.record_outcome(finished)?;
        }
        Ok(())
    }

    /// Aborts all of a task's calls except its writes.
    pub(super) fn abort(&mut self, task: &TaskId) {
        for kind in self.in_flight.abort(task) {
            if kind != CallKind::Untimed {
                self.ledger.call_ended(task, now());
            }
        }
    }

    fn record_all(&mut self, task: &TaskId, events: Vec<Event>) {
        for event in events {
            self.record(task, event);
        }
    }

    pub(super) fn record(&mut self, task: &TaskId, event: Event) {
        self.ledger.record(task, &event);
        self.apply(task, &event);
        self.uncommitted.events.push((task.clone(), event));
    }
}
