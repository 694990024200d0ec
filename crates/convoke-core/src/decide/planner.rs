//! The `plan` tool: accepts a model's plan, runs its steps, and either answers with its `result` or reports
//! back to the model.

use super::plan_validation::parse_plan;
use super::{Decider, Progress, Stop};
use crate::config::builtin_tool::BuiltinTool;
use crate::config::definition::Agent;
use crate::data::id::CallId;
use crate::data::schema::Schema;
use crate::data::value;
use crate::journal::event::{Event, RefusalReason};
use crate::journal::failure::FailureKind;
use crate::journal::plan::PlanError;
use crate::prompting::context::AgentContext;
use crate::prompting::window::ContextWindow;
use crate::task::AcceptedPlan;
use serde_json::{Map, Value, json};
use std::sync::Arc;

impl Decider<'_> {
    /// The plan's `result` can end the task only if `is_only_call`, which says that the turn has no other call.
    pub(super) fn run_plan(
        &mut self,
        id: &CallId,
        args: Value,
        is_only_call: bool,
        agent: &Agent,
        context: &AgentContext,
    ) -> Progress<Option<Arc<Value>>> {
        if !self.task.agent.plans.contains_key(id)
            && let Err(error) = self.accept_plan(id, args, agent, context)
        {
            return self.refuse_model_call(
                id,
                RefusalReason::BadArguments,
                format!("Nothing was run. The plan is wrong: {error}"),
            );
        }
        let accepted = self.task.agent.plans[id].clone();
        let AcceptedPlan { plan, nodes, .. } = &accepted;
        self.run_steps(None)?;
        if self.is_running(&accepted) {
            return Err(Stop::Wait);
        }
        let graph = &self.task.graph;
        if is_only_call
            && let Some(result) = &plan.result
            && let Some(answer) =
                result.answer(|step| graph.output_of(step).map(|output| Value::clone(output)))
        {
            return self.submit_answer(Some(id), Arc::new(answer), context);
        }
        // A router's one step is its whole work, so that step's failure is its own.
        if agent.route {
            for node in &graph.nodes[nodes.clone()] {
                if let Some(error) = node.ended().and_then(|ended| ended.error.as_ref()) {
                    return Err(error.in_step(&node.id).into());
                }
            }
        }
        let report = self.report(accepted.all_nodes())?;
        self.end_call(id, Ok(report));
        Ok(None)
    }

    fn accept_plan(
        &mut self,
        id: &CallId,
        args: Value,
        agent: &Agent,
        context: &AgentContext,
    ) -> Result<(), PlanError> {
        let args = Schema::new(context.builtin_spec(BuiltinTool::Plan).parameters).repair(args);
        let plan = parse_plan(
            args,
            agent,
            self.decision_context.stored_definitions,
            &self.task.graph,
            &self.task.agent.suspended_nodes,
        )?;
        if self.ledger.check_task_limit(&self.task.id, plan.steps.len()).is_err() {
            return Err(PlanError::new("it has more steps than the limit on tasks leaves room for"));
        }
        let canceled = plan.cancel.iter().filter_map(|step| self.task.graph.index(step)).collect();
        self.record(Event::PlanAccepted { call: id.clone(), plan: Arc::new(plan) });
        self.cancel_steps(canceled);
        self.release_writes();
        Ok(())
    }

    fn is_running(&self, plan: &AcceptedPlan) -> bool {
        let unsettled = &self.task.graph.unsettled;
        unsettled.range(plan.nodes.clone()).next().is_some()
            || plan.resumed.iter().any(|index| unsettled.contains(index))
            || self.task.agent.rerun_nodes.iter().any(|index| unsettled.contains(index))
    }

    /// Waits if the open turn's only unfinished calls are running plans. A planner is decided again whenever
    /// one of its steps ends, so this early exit skips the work that grows with the size of the plan.
    pub(super) fn await_plans(&mut self) -> Progress<()> {
        let agent = &self.task.agent;
        let open = agent.transcript.open_calls().map(|(id, _)| agent.plans.get(&id).cloned());
        let Some(plans) = open.collect::<Option<Vec<_>>>().filter(|plans| !plans.is_empty()) else {
            return Ok(());
        };
        self.run_steps(None)?;
        if plans.iter().all(|plan| self.is_running(plan)) { Err(Stop::Wait) } else { Ok(()) }
    }

    /// After `retry --step` on a step whose result the model has already had, runs it and tells the model.
    pub(super) fn finish_rerun(&mut self) -> Progress<()> {
        if self.task.agent.rerun_nodes.is_empty() || !self.task.agent.open_plan_nodes().is_empty() {
            return Ok(());
        }
        self.run_steps(None)?;
        if !self.task.graph.unsettled.is_empty() {
            return Err(Stop::Wait);
        }
        let report = self.report(self.task.agent.rerun_nodes.clone())?;
        let open_calls = self.task.agent.transcript.open_calls();
        let finishes = open_calls.filter(|(_, call)| call.name == BuiltinTool::Finish.name());
        for id in finishes.map(|(id, _)| id).collect::<Vec<_>>() {
            self.end_call(&id, Ok("Submitted.".into()));
        }
        self.record(Event::Noted {
            text: format!("These steps were run again. Take their new results into account: {report}"),
            fault: false,
        });
        Ok(())
    }

    /// Tells the model how these steps ended. A failure that no plan can work around fails the planner
    /// instead. Its plan then stays open, so that a retry resumes the same steps.
    pub(super) fn report(&self, nodes: impl IntoIterator<Item = usize>) -> Progress<Value> {
        let mut report = Map::new();
        let nodes: Vec<_> = nodes.into_iter().map(|index| &self.task.graph.nodes[index]).collect();
        let outputs: Vec<_> = nodes.iter().filter_map(|node| Some(value::to_text(node.output()?))).collect();
        let model = self.own_agent().map_or("", |agent| &agent.model);
        let window = ContextWindow::of(self.task, model, self.decision_context);
        let room = window.room_for(outputs.iter().map(AsRef::as_ref));
        for node in nodes {
            let Some(ended) = node.ended() else {
                let state = if node.open > 0 { "unfinished" } else { "not started" };
                let mut entry = json!({"state": state});
                let asked = self
                    .ledger
                    .open_requests
                    .iter()
                    .find(|(task, _)| node.slots.iter().flatten().any(|own| task.is_within(own)));
                if let Some((_, subject)) = asked {
                    entry["needs_from_a_person"] = subject.as_str().into();
                }
                report.insert(node.id.clone(), entry);
                continue;
            };
            let endings = || {
                node.slots.iter().flatten().filter_map(|id| self.task.children.by_id.get(id)?.ending.as_ref())
            };
            let mut entry = json!({"state": ended.state});
            if let Some(error) = &ended.error {
                // Planning the step again could repeat a write whose outcome nobody knows.
                if error.kind == FailureKind::Setup || endings().any(|ending| ending.uncertain) {
                    return Err(error.in_step(&node.id).into());
                }
                self.ledger.check_budget(&self.task.id, self.decision_context.now)?;
                entry["error"] = json!(error);
            }
            if let Some(output) = node.output() {
                entry["output"] = room
                    .preview(&value::to_text(output), &node.id)
                    .map_or_else(|| Value::clone(output), Value::from);
            }
            if endings().any(|ending| ending.state == crate::journal::state::State::Skipped) {
                entry["note"] = "A person dropped it. Do not plan it again.".into();
            }
            if node.output().is_none() && endings().any(|ending| ending.wrote) {
                entry["note"] = "It had already made writes. Running it again may repeat them.".into();
            }
            report.insert(node.id.clone(), entry);
        }
        Ok(report.into())
    }
}
