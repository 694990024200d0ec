//! Random graphs, with calls that end in a random order and restarts at random moments.

use convoke_core::config::definition::{Agent, Definitions, OnFailure, Step, Workflow};
use convoke_core::prompt::{Reply, ToolCall};
use convoke_core::{
    Assignment, DecisionContext, Effect, Event, FailureKind, Ledger, Millis, Request, RunId, State, Task,
    TaskId, Time, Usage, Work, decide,
};
use fastrand::Rng;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One step of a random graph. It depends only on steps with lower numbers.
struct Node {
    needs: Vec<usize>,
    after: Vec<usize>,
    fails: bool,
}

fn name(step: usize) -> String {
    format!("s{step}")
}

fn names(steps: &[usize]) -> Vec<String> {
    steps.iter().copied().map(name).collect()
}

/// The same graph as a model's plan, or as a workflow. Steps are listed in a random order.
fn as_definitions_and_plan(nodes: &[Node], random: &mut Rng) -> (Definitions, Reply) {
    let mut order: Vec<_> = (0..nodes.len()).collect();
    random.shuffle(&mut order);
    let step = |node: &Node| Step {
        work: Work::Agent("worker".into()),
        needs: names(&node.needs),
        after: names(&node.after),
        on_failure: OnFailure::Continue,
        task: None,
        args: None,
        when: None,
        for_each: None,
        contract: Default::default(),
        retries: 0,
        fallback: None,
        undo: None,
        redo: None,
        lock: None,
        cache: None,
    };
    let workflow = Workflow {
        steps: order.iter().map(|&at| (name(at), step(&nodes[at]))).collect(),
        ..Workflow::default()
    };
    let planner = Agent { delegates: vec!["worker".into()], ..Agent::default() };
    let agents = [("planner".into(), planner), ("worker".into(), Agent::default())].into();
    let planned: Vec<_> = order
        .iter()
        .map(|&at| json!({"id": name(at), "agent": "worker", "task": "x", "needs": names(&nodes[at].needs)}))
        .collect();
    let plan =
        ToolCall { id: "1".into(), name: "plan".into(), arguments: json!({"steps": planned}).to_string() };
    (
        Definitions { agents, workflows: [("workflow".into(), workflow)].into(), ..Definitions::default() },
        Reply { calls: vec![plan], ..Reply::default() },
    )
}

fn simulate(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let is_plan = random.bool();
    let mut nodes = Vec::new();
    for step in 0..random.usize(1..14) {
        let (needs, after) = (0..step)
            .filter(|_| random.u8(..4) == 0)
            .collect::<Vec<_>>()
            .into_iter()
            .partition(|_| is_plan || random.bool());
        nodes.push(Node { needs, after, fails: random.u8(..6) == 0 });
    }
    let (definitions, plan) = as_definitions_and_plan(&nodes, &mut random);
    let definitions = Arc::new(definitions);
    let root = Assignment::new(if is_plan {
        Work::Agent("planner".into())
    } else {
        Work::Workflow("workflow".into())
    });
    let mut journal = vec![(TaskId::root(), Event::TaskCreated { assignment: root.into() })];
    let mut tasks = BTreeMap::<TaskId, Task>::new();
    let mut in_flight = Vec::new();
    let mut read = 0;
    let mut ledger = Ledger::from_journal(definitions.clone(), []);
    let run = RunId::new("r");
    let request = Request::default().into();
    let catalog = Default::default();
    let decision_context = DecisionContext {
        only_new_messages: false,
        is_assigned: &|_| true,
        run: &run,
        request: &request,
        stored_definitions: &definitions,
        current_definitions: &definitions,
        catalog: &catalog,
        context_window: &|_| None,
        author: None,
        has_slot: true,
        now: Time(0),
    };
    let fold = |id: &TaskId, journal: &[(TaskId, Event)]| {
        Task::fold(
            id.clone(),
            journal.iter().filter(|(task, _)| task == id).map(|(_, event)| event),
            &definitions,
        )
    };
    // Whether each step should have completed, judging by its calls. `None` while it is still to run.
    let mut completed: Vec<Option<bool>> = vec![None; nodes.len()];
    loop {
        // Deliver the external events and decide, until no task adds an event.
        loop {
            for (id, event) in journal[read..].iter().filter(|(_, event)| event.is_external()) {
                match tasks.get_mut(id) {
                    Some(task) => task.apply(event, &definitions),
                    None => tasks
                        .extend(Task::fold(id.clone(), [event], &definitions).map(|task| (id.clone(), task))),
                }
            }
            read = journal.len();
            for (id, task) in &mut tasks {
                let decision = decide(task, &mut ledger, &decision_context);
                journal.extend(decision.events);
                in_flight.extend(
                    decision
                        .effects
                        .iter()
                        .filter(|effect| matches!(effect, Effect::Model { .. }))
                        .map(|_| id.clone()),
                );
            }
            if journal.len() == read {
                break;
            }
        }
        let mut ready = Vec::new();
        for (step, node) in nodes.iter().enumerate() {
            if completed[step].is_none()
                && node.needs.iter().chain(&node.after).all(|&before| completed[before].is_some())
            {
                if node.needs.iter().all(|&need| completed[need] == Some(true)) {
                    ready.push(TaskId::root().child(&name(step)));
                } else {
                    completed[step] = Some(false);
                }
            }
        }
        if !in_flight.contains(&TaskId::root()) {
            in_flight.sort();
            ready.sort();
            assert_eq!(in_flight, ready, "seed {seed}: exactly the steps whose needs are done are running");
        }
        if in_flight.is_empty() {
            break;
        }
        if random.u8(..8) == 0 {
            in_flight.clear();
            tasks = tasks.keys().filter_map(|id| Some((id.clone(), fold(id, &journal)?))).collect();
            continue;
        }
        let id = in_flight.swap_remove(random.usize(..in_flight.len()));
        let replied = |reply: Reply| Event::ModelReplied {
            model: String::new(),
            reply: reply.into(),
            usage: Usage::default(),
            ms: Millis(0),
        };
        let done = replied(Reply { text: "done".into(), ..Reply::default() });
        let event = match id.as_str().strip_prefix("main/s").and_then(|step| step.parse::<usize>().ok()) {
            Some(step) => {
                completed[step] = Some(!nodes[step].fails);
                if nodes[step].fails {
                    Event::AttemptFailed { error: FailureKind::Model.because("down") }
                } else {
                    done
                }
            }
            None if tasks.len() == 1 => replied(plan.clone()),
            None => done,
        };
        if let Some(task) = tasks.get_mut(&id) {
            task.apply(&event, &definitions);
        }
        journal.push((id, event));
    }
    assert!(
        completed.iter().all(Option::is_some) && tasks[&TaskId::root()].state() == State::Completed,
        "seed {seed}"
    );
    for (id, task) in &tasks {
        let created =
            journal.iter().filter(|(task, event)| task == id && matches!(event, Event::TaskCreated { .. }));
        assert_eq!(created.count(), 1, "seed {seed}: {id}");
        assert!(
            fold(id, &journal).as_ref() == Some(task),
            "seed {seed}: the journal of {id} folds to its live state"
        );
    }
}

#[test]
fn each_step_runs_once_as_soon_as_its_needs_are_done_and_no_sooner() {
    (0..500).for_each(simulate);
}
