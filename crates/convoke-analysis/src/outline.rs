//! Lists the steps of a task's plan or workflow with their states, for drawing as a graph. Steps that have not
//! started are included.

use convoke_core::config::definition::Definitions;
use convoke_core::{Event, RunId, State, TaskId};
use convoke_store::{Result, Store, TaskRow};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

/// One step of a plan or workflow, and how far it has got.
#[derive(Debug, Serialize)]
pub struct Step {
    pub id: String,
    pub agent: String,
    /// What a planner has asked of it.
    pub text: Option<String>,
    /// The ids of the steps that must end first.
    pub needs: Vec<String>,
    pub state: State,
    /// The step's task, or one task for each item of a `for_each`.
    pub tasks: Vec<TaskId>,
    /// How many of `tasks` have ended.
    pub ended: usize,
}

/// A step as the workflow or the plan declares it.
struct DeclaredStep {
    id: String,
    agent: String,
    text: Option<String>,
    needs: Vec<String>,
}

/// The state to show for a group of tasks, which is the one that most needs a person's attention.
pub fn combined_state(states: impl Iterator<Item = State>) -> Option<State> {
    use State::*;
    let by_urgency = [
        InputRequired,
        Running,
        Planning,
        Reviewing,
        WaitingSubagent,
        WaitingEvent,
        Pending,
        Failed,
        Canceled,
        Completed,
        Skipped,
    ];
    states.min_by_key(|state| by_urgency.iter().position(|other| other == state))
}

/// Returns the steps of `parent`, or none if it has no plan or workflow. `tasks` are all the tasks of the run.
pub async fn steps(
    store: &Store,
    run: &RunId,
    definitions: &Definitions,
    parent: &TaskRow,
    tasks: &[TaskRow],
) -> Result<Vec<Step>> {
    let declared = declared_steps(store, run, definitions, parent).await?;
    if declared.is_empty() {
        return Ok(Vec::new());
    }
    let mut tasks_by_step: HashMap<_, Vec<&TaskRow>> = HashMap::new();
    for task in tasks.iter().filter(|task| task.parent.as_ref() == Some(&parent.id)) {
        tasks_by_step.entry(task.step.as_deref()).or_default().push(task);
    }
    let state_if_not_started = if parent.state.is_final() { State::Skipped } else { State::Pending };
    let mut steps = Vec::new();
    for DeclaredStep { id, agent, text, needs } in declared {
        let all_tasks = tasks_by_step.get(&Some(id.as_str())).into_iter().flatten();
        // A step or an item that was run more than once has several tasks, and only the last one counts.
        let latest: BTreeMap<_, _> = all_tasks.map(|task| (task.id.step().1, *task)).collect();
        let step_tasks = Vec::from_iter(latest.into_values());
        steps.push(Step {
            state: combined_state(step_tasks.iter().map(|task| task.state)).unwrap_or(state_if_not_started),
            tasks: step_tasks.iter().map(|task| task.id.clone()).collect(),
            ended: step_tasks.iter().filter(|task| task.state.is_final()).count(),
            id,
            agent,
            text,
            needs,
        });
    }
    Ok(steps)
}

/// A workflow's steps come from its definition. An agent's steps come from the plans in its journal.
async fn declared_steps(
    store: &Store,
    run: &RunId,
    definitions: &Definitions,
    parent: &TaskRow,
) -> Result<Vec<DeclaredStep>> {
    let mut declared: Vec<DeclaredStep> = Vec::new();
    if let Some(workflow) = definitions.workflows.get(&parent.agent) {
        declared.extend(workflow.steps.iter().map(|(id, step)| DeclaredStep {
            id: id.clone(),
            agent: step.work.label(),
            text: None,
            needs: [&step.needs[..], &step.after].concat(),
        }));
    } else if definitions.agents.get(&parent.agent).is_some_and(|agent| !agent.delegates.is_empty()) {
        for record in store.task_events(run, &parent.id).await? {
            let Event::PlanAccepted { plan, .. } = record.event else { continue };
            // If a later plan reuses a step's id, its step replaces the earlier one.
            declared.retain(|earlier| plan.steps.iter().all(|step| step.id != earlier.id));
            declared.extend(plan.steps.iter().map(|step| DeclaredStep {
                id: step.id.clone(),
                agent: step.agent.clone(),
                text: Some(step.task.clone()),
                needs: step.needs.clone().unwrap_or_default(),
            }));
        }
    }
    Ok(declared)
}
