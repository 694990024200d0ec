//! The `plan` tool: accept a model's plan, run it, and either answer with its `result` or report back.

use super::{Decider, Progress, Stop};
use crate::builtin::{Builtin, Toolbox};
use crate::definition::Agent;
use crate::graph::Node;
use crate::plan::Plan;
use crate::schema::Schema;
use crate::{CallId, Event, FailureKind, Refusal, text, value};
use serde_json::{Map, Value, json};
use std::ops::Range;
use std::sync::Arc;

impl Decider<'_> {
    /// `alone` says that the turn has no other call. Only then can the plan's `result` end the task.
    pub(super) fn plan(
        &mut self,
        id: &CallId,
        args: Value,
        alone: bool,
        agent: &Agent,
        toolbox: &Toolbox,
    ) -> Progress<Option<Arc<Value>>> {
        if !self.task.plans.contains_key(id) {
            let args = Schema::new(toolbox.offer(Builtin::Plan).parameters).repair(args);
            let plan = Plan::read(args, agent, self.world.kept, self.task).and_then(|plan| {
                let room = self.ledger.check_room(&self.task.id, plan.steps.len());
                room.map(|()| plan)
                    .map_err(|_| "it has more steps than the limit on tasks leaves room for".to_owned())
            });
            match plan {
                Ok(plan) => self.record(Event::PlanAccepted { call: id.clone(), plan: Arc::new(plan) }),
                Err(faults) => {
                    return self.mistake(
                        id,
                        Refusal::BadArguments,
                        format!("Nothing was run. The plan is wrong: {faults}"),
                    );
                }
            }
        }
        let (plan, nodes) = self.task.plans[id].clone();
        self.run_steps(None)?;
        if self.is_running(nodes.clone()) {
            return Err(Stop::Wait);
        }
        if let Some(answer) =
            plan.result.as_ref().filter(|_| alone).and_then(|result| result.answer(&self.task.graph))
        {
            return self.answer(Some(id), Arc::new(answer), toolbox);
        }
        // A router's one step is its whole work, so that step's failure is its own.
        let failure = |node: &Node| Some(node.ended()?.error.as_ref()?.in_step(&node.id));
        if let Some(failure) =
            self.task.graph.nodes[nodes.clone()].iter().find_map(failure).filter(|_| agent.route)
        {
            return Err(failure.into());
        }
        let report = self.report(nodes)?;
        self.conclude(id, Ok(report));
        Ok(None)
    }

    fn is_running(&self, nodes: Range<usize>) -> bool {
        let unsettled = &self.task.graph.unsettled;
        unsettled.range(nodes).next().is_some()
            || self.task.rerun_nodes.iter().any(|index| unsettled.contains(index))
    }

    /// Waits while all that the open turn has left are plans under way. A planner decides at the end of each of
    /// its steps, so this does none of the work that grows with the plan.
    pub(super) fn await_plans(&mut self) -> Progress<()> {
        let open = self.task.transcript.open_calls().map(|(id, _)| Some(self.task.plans.get(&id)?.1.clone()));
        let Some(plans) = open.collect::<Option<Vec<_>>>().filter(|plans| !plans.is_empty()) else {
            return Ok(());
        };
        self.run_steps(None)?;
        if plans.into_iter().all(|nodes| self.is_running(nodes)) { Err(Stop::Wait) } else { Ok(()) }
    }

    /// After `retry --step` on a step whose result the model has already had, runs it and tells the model.
    pub(super) fn finish_rerun(&mut self) -> Progress<()> {
        if self.task.rerun_nodes.is_empty() || !self.task.open_plan_nodes().is_empty() {
            return Ok(());
        }
        self.run_steps(None)?;
        if !self.task.graph.unsettled.is_empty() {
            return Err(Stop::Wait);
        }
        let report = self.report(self.task.rerun_nodes.clone())?;
        let finishes = self.task.transcript.open_calls().filter(|(_, call)| call.name == "finish");
        for id in finishes.map(|(id, _)| id).collect::<Vec<_>>() {
            self.conclude(&id, Ok("Submitted.".into()));
        }
        self.record(Event::Noted {
            text: format!("These steps were run again. Take their new results into account: {report}"),
            fault: false,
        });
        Ok(())
    }

    /// How these steps ended, for the model. A failure that no plan can get round fails the planner instead,
    /// with its plan still open, so that a retry carries on with the same steps.
    fn report(&self, nodes: impl IntoIterator<Item = usize>) -> Progress<Value> {
        let mut report = Map::new();
        for node in nodes.into_iter().map(|index| &self.task.graph.nodes[index]) {
            let Some(ended) = node.ended() else { continue };
            let mut entry = json!({"state": ended.state});
            if let Some(error) = &ended.error {
                // Planning the step again could repeat a write whose outcome nobody knows.
                let mut endings =
                    node.slots.iter().flatten().filter_map(|id| self.task.children.get(id)?.ending.as_ref());
                if error.kind == FailureKind::Setup || endings.any(|ending| ending.uncertain) {
                    return Err(error.in_step(&node.id).into());
                }
                self.ledger.check_budget(&self.task.id, self.world.now)?;
                entry["error"] = json!(error);
            }
            if let Some(output) = node.output() {
                entry["output"] = text::preview(&value::to_text(output), &node.id)
                    .map_or_else(|| Value::clone(output), Value::from);
            }
            let mut tasks =
                node.slots.iter().flatten().filter_map(|id| self.task.children.get(id)?.ending.as_ref());
            if node.output().is_none() && tasks.any(|ending| ending.wrote) {
                entry["note"] = "It had already made writes. Running it again may repeat them.".into();
            }
            report.insert(node.id.clone(), entry);
        }
        Ok(report.into())
    }
}
