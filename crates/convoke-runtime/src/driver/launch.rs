//! Starting the calls of a committed round, and taking in what they come to.

use super::Driver;
use crate::Error;
use crate::effects::{Landing, ModelCall, ToolCall};
use crate::flights::Kind;
use crate::remote::RemoteCall;
use convoke_core::Work;
use convoke_core::remote::Action;
use convoke_core::{Effect, Event, Millis, TaskId, value};
use convoke_mcp::Party;
use convoke_models::Permit;
use convoke_store::now;
use serde_json::{Value, json};

impl Driver<'_> {
    pub(super) fn launch_all(&mut self) {
        for (task, effect) in std::mem::take(&mut self.unlaunched) {
            let runtime = self.runtime.clone();
            match effect {
                Effect::Model { model, prompt, summary } => match runtime.0.models.try_permit(&model) {
                    Some(permit) => self.ask_model(&task, ModelCall { model, prompt, summary }, permit),
                    None => self.flights.launch(
                        &task,
                        Kind::Untimed,
                        runtime.await_permit(ModelCall { model, prompt, summary }),
                    ),
                },
                Effect::Tool { call, tool, args, is_write, resume, bounds } => {
                    // Only an undo is sent once the time is up, and nothing should cut that short.
                    let limit = Some(self.ledger.time_left(&task, now()))
                        .filter(|(left, _)| !is_write && *left > Millis(0));
                    let party = Party {
                        caller: self.request.account().into(),
                        run: Some(self.lease.run().clone()),
                        task: Some(task.clone()),
                    };
                    self.ledger.call_began(&task, now());
                    let hops = self.tasks.get(&task).map_or(0, |task| task.assignment().hops) + 1;
                    let traceparent = self.request.traceparent(self.lease.run(), &task);
                    let sent = runtime.call_tool(
                        ToolCall { party, call, tool, args, is_write, resume, bounds, hops, traceparent },
                        limit,
                    );
                    self.flights.launch(&task, if is_write { Kind::Write } else { Kind::Read }, sent);
                }
                Effect::Remote { agent, action } => {
                    let (run, kind) = (
                        self.lease.run().clone(),
                        if matches!(action, Action::Follow(_)) { Kind::Read } else { Kind::Write },
                    );
                    let (traceparent, left) =
                        (self.request.traceparent(&run, &task), self.ledger.time_left(&task, now()));
                    self.ledger.call_began(&task, now());
                    self.flights.launch(
                        &task,
                        kind,
                        runtime.call_remote(
                            RemoteCall { run, task: task.clone(), agent, traceparent, left },
                            action,
                        ),
                    );
                }
                Effect::Recall { call, memory, query } => {
                    self.flights.launch(
                        &task,
                        Kind::Untimed,
                        runtime.recall(call, self.request.caller.clone(), memory, query),
                    );
                }
                Effect::ReadCache { identity, must_miss } => {
                    let key = self.cache_key(&task, identity);
                    self.flights.launch(&task, Kind::Untimed, runtime.read_cache(key, must_miss));
                }
            }
        }
    }

    /// The budget is checked again, because others may have spent it while this call queued.
    fn ask_model(&mut self, task: &TaskId, call: ModelCall, permit: Permit) {
        if let Err(error) = self.ledger.check_budget(task, now()) {
            return self.record(task, Event::AttemptFailed { error });
        }
        let left = self.ledger.time_left(task, now());
        self.ledger.call_began(task, now());
        let place = (self.lease.run().clone(), task.clone());
        self.flights.launch(task, Kind::Read, self.runtime.clone().ask_model(place, call, permit, left));
    }

    /// Everything that the result could depend on: the cluster, the caller, the definitions, and today's models, servers
    /// and rules.
    fn cache_key(&self, task: &TaskId, identity: Value) -> String {
        let (cluster, work) =
            (&self.runtime.0.cluster, self.tasks.get(task).map(|task| &task.assignment().work));
        let name = work.map(Work::label).unwrap_or_default();
        let reach = self.kept.reach([name.as_str()]);
        let models = reach.models.iter().filter_map(|name| cluster.models.get(*name));
        let models = models.map(|model| {
            json!([model.wire.name(), model.base_url, model.model, model.temperature, model.extra])
        });
        let tools = reach.tools.iter().map(|(_, tool)| *tool).chain(if let Some(Work::Tool(tool)) = work {
            Some(tool)
        } else {
            None
        });
        let servers = tools.filter_map(|tool| Some(cluster.servers.get(&tool.server)?.identity.as_str()));
        let rules =
            reach.agents.iter().filter_map(|name| Some(json!(cluster.definitions.agents.get(*name)?.rules)));
        value::fingerprint(json!([
            self.runtime.0.store.cluster(),
            self.request.caller,
            self.kept_hash,
            Value::from_iter(models),
            Value::from_iter(servers),
            Value::from_iter(rules),
            identity
        ]))
    }

    pub(super) fn land(&mut self, (task, kind, landing): (TaskId, Kind, Landing)) -> Result<(), Error> {
        if kind != Kind::Untimed {
            self.ledger.call_ended(&task, now());
        }
        match landing {
            Landing::Events(events) => events.into_iter().for_each(|event| self.record(&task, event)),
            Landing::Replied(events, _permit) => {
                events.into_iter().for_each(|event| self.record(&task, event))
            }
            Landing::Called { mut event, server, blobs } => {
                if let Some(warning) = self.runtime.report_loss(self.lease.run(), &task, &server, &mut event)
                {
                    self.record(&task, warning);
                }
                // The call may have changed the server's tools.
                self.catalog
                    .servers
                    .extend(self.runtime.0.servers.known_tools(&server).map(|tools| (server, tools)));
                self.uncommitted.blobs.extend(blobs);
                self.record(&task, event);
            }
            Landing::Fetched(events, blobs) => {
                self.uncommitted.blobs.extend(blobs);
                events.into_iter().for_each(|event| self.record(&task, event));
            }
            Landing::Permitted(call, permit) => self.ask_model(&task, call, permit),
            Landing::Broken(error) => return Err(error.into()),
        }
        Ok(())
    }

    pub(super) fn land_ready(&mut self) -> Result<(), Error> {
        while let Some(landed) = self.flights.ready() {
            self.land(landed)?;
        }
        Ok(())
    }

    pub(super) fn abort(&mut self, task: &TaskId) {
        for _ in self.flights.abort(task).into_iter().filter(|kind| *kind != Kind::Untimed) {
            self.ledger.call_ended(task, now());
        }
    }

    fn record(&mut self, task: &TaskId, event: Event) {
        self.ledger.note(task, &event);
        self.apply(task, &event);
        self.uncommitted.events.push((task.clone(), event));
    }
}
