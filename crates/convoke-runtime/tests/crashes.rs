//! Crashes a run after each of its commits in turn, resumes it, and expects the result of an uninterrupted run.

use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{Event, State};
use convoke_runtime::{
    Delivery, DriveOutcome, MessageRequest, Notice, Options, RunRequest, Runtime, SubmittedRun,
};
use convoke_spec::Cluster;
use convoke_store::{Address, Store};
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::{Value, json};
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

const AGENTS: &str = "
agents:
  lead: {instructions: Lead., delegates: [payer, cashier, author]}
  payer: {instructions: Pay., tools: [shop.pay, shop.echo]}
  cashier: {instructions: Refund., tools: [shop.refund], ask_user: true, approve: true}
  author: {instructions: Write., review: {by: critic, rounds: 3}}
  critic: {instructions: Criticise.}
  judge: {instructions: Judge.}
  steered: {instructions: Steer., delegates: [payer, cashier], review: {by: doubter}}
  doubter: {instructions: Doubt., ask_user: true}
  broken: {instructions: Break.}
workflows:
  report:
    steps:
      draft: {agent: author, task: Draft.}
    artifacts: {report.docx: report.j2, chart.png: chart.j2, report.md: report.j2}
  saga:
    steps:
      each: {for_each: [1, 2], tool: shop.pay, args: {amount: '{{ item }}'}, lock: till, undo: {tool: shop.refund, args: {amount: '{{ item }}'}}}
      more: {needs: each, agent: payer, task: '3', undo: {tool: shop.pay, args: {amount: -3}}}
      fail: {needs: more, tool: shop.flaky, args: {until: never}, retries: 1}
  order:
    steps:
      bill: {agent: billing, task: Go.}
      signed: {needs: bill, emit: signed}
      first: {needs: bill, wait_for: signed}
      ship: {needs: first, tool: shop.flaky, args: {until: never}}
  billing:
    steps:
      pay: {tool: shop.pay, args: {amount: 7}, undo: {tool: shop.refund, args: {amount: '{{ output.done }}'}}}
  crossed:
    steps:
      each: {for_each: [[a, b], [b, a]], agent: transfer, args: {to: '{{ item[1] }}'}, lock: '{{ item[0] }}', on_failure: continue}
    result: '{{ steps.each | select | list }}'
  transfer:
    input: {type: object}
    steps:
      move: {tool: shop.pay, args: {amount: 8}, lock: '{{ input.to }}'}
  build:
    steps:
      told: {emit: ready, args: {n: 1}}
      heard: {wait_for: ready}
      draft: {needs: heard, agent: author, task: Draft., review: person, cache: 1h}
      test: {needs: draft, agent: judge, task: Test., redo: {steps: draft}}
      ship: {needs: test, agent: broken, task: '4', fallback: payer}
      lost: {tool: shop.flaky, args: {until: never}, on_failure: ask}
    result: ['{{ steps.draft }}', '{{ steps.ship }}', '{{ steps.lost }}']
";

/// The shop's process ends in a crash. This is the only difference that a model may see afterwards.
const LOST_CONNECTION_NOTE: &str = "[The connection to `shop` was lost, and this call went over a new one. If the \
    server kept state in memory, such as open pages or a cart, that is gone. Anything that it stored elsewhere \
    remains.]\n";

/// The scripted model. Its replies depend only on the request, so they are the same after a crash. Every write has a
/// distinct amount, so a repeated one can be detected.
fn script(seed: u64, may_crash: bool) -> impl Fn(&ReceivedRequest) -> Reply {
    move |seen| {
        let amount = || seen.task.lines().next().and_then(|line| line.parse::<i64>().ok());
        match (seen.system.split('.').next().unwrap_or_default(), seen.turn) {
            ("Lead", 0) => {
                let mut random = fastrand::Rng::with_seed(seed);
                let steps = (0..4).map(|step: usize| {
                    let needs: Vec<_> =
                        (0..step).filter(|_| random.bool()).map(|need| format!("s{need}")).collect();
                    let agent = ["payer", "cashier", "author"][(step + seed as usize) % 3];
                    json!({
                        "id": format!("s{step}"),
                        "agent": agent,
                        "task": step.to_string(),
                        "needs": needs,
                    })
                });
                Reply::call("plan", json!({"steps": steps.collect::<Vec<_>>()}))
            }
            ("Pay", 0) => Reply::call("shop__pay", json!({"amount": amount()}))
                .and_call("shop__echo", json!({"value": "read"})),
            ("Refund", 0) => Reply::call("ask_user", json!({"question": "Sure?"})),
            ("Refund", 1) => Reply::call("shop__refund", json!({"amount": amount()})),
            ("Write", turn) => Reply::text(format!("draft {turn}")),
            ("Criticise", _) => Reply::call(
                "finish",
                json!({"approved": !seen.task.contains("Its output:\ndraft 0"), "feedback": "More."}),
            ),
            ("Judge", _) => Reply::call(
                "finish",
                json!({
                    "approved": seen.task.contains("draft 2"),
                    "feedback": [{"step": "draft", "message": "Again."}],
                }),
            ),
            ("Steer", 0) => Reply::call(
                "plan",
                json!({"result": "after", "steps": [
                    {"id": "kept", "agent": "cashier", "task": "5"},
                    {"id": "dropped", "agent": "cashier", "task": "6"},
                    {"id": "after", "agent": "payer", "task": "9", "needs": ["dropped"]},
                ]}),
            ),
            ("Steer", 2) => Reply::call(
                "plan",
                json!({"cancel": ["dropped"], "steps": [{"id": "added", "agent": "payer", "task": "8"}]}),
            ),
            ("Steer", turn) => Reply::text(format!("answer {turn}")),
            ("Doubt", _) if seen.task.contains("answer 3") => {
                Reply::call("ask_user", json!({"question": "Fine?"}))
            }
            ("Doubt", _) => Reply::call("finish", json!({"approved": true})),
            ("Break", _) => Reply::error(400, "broken"),
            _ if may_crash => Reply::text(seen.results.join(" ").replace(LOST_CONNECTION_NOTE, "")),
            _ => Reply::text(seen.results.join(" ")),
        }
    }
}

type TestResult<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Simulates one process, with a person who answers every inbox item truthfully. It panics when `commits` reaches zero.
async fn run_process(project: Arc<Project>, to: &'static str, commits: Arc<AtomicI64>) -> TestResult<()> {
    let observer = move |notice: Notice| {
        if matches!(notice, Notice::Recorded(..)) && commits.fetch_sub(1, Ordering::SeqCst) == 1 {
            std::panic::resume_unwind(Box::new("crash"));
        }
    };
    let store = Store::open(Address { folder: project.path("store"), ..Address::default() }).await?;
    let cluster = Cluster::load(project.folder(), &Default::default())?;
    let runtime = Runtime::new(
        cluster,
        store.clone(),
        Options { observer: Some(Box::new(observer)), ..Options::default() },
    );
    let request = RunRequest {
        to: Some(to.into()),
        input: "Go.".into(),
        caller: "test".into(),
        key: Some("k".into()),
        ..RunRequest::default()
    };
    let mut submitted = runtime.submit(request).await?;
    let run = submitted.run.clone();
    while runtime.drive_while(submitted, |outcome| outcome == DriveOutcome::Busy).await?
        != DriveOutcome::Ended
    {
        let open = store.inbox(Some(&run)).await?;
        let item = open.first().ok_or("the run waits for nothing")?;
        // The person writes to the steered agent once for each of these that it waits on.
        if to == "steered" && (item.agent == "doubter" || matches!(*item.ask, InboxRequest::Start { .. })) {
            let request =
                RunRequest { input: "Wait.".into(), key: Some(item.agent.clone()), ..RunRequest::default() };
            let message = MessageRequest { run: Some(run.clone()), request, ..MessageRequest::default() };
            let sent = runtime.send_message(message).await?;
            if sent.delivery == Delivery::Appended {
                submitted = sent.run;
                continue;
            }
        }
        let decision = match &*item.ask {
            InboxRequest::Question { .. } | InboxRequest::Failure { .. } => {
                InboxDecision::Answered { answer: "yes".into() }
            }
            InboxRequest::Uncertain { tool, args, .. }
                if project
                    .paid()
                    .contains(&format!("{} {}", tool.name, args["amount"]).replace("pay ", "")) =>
            {
                InboxDecision::Answered { answer: json!({"done": args["amount"]}) }
            }
            _ => InboxDecision::approved(None),
        };
        store.decide(&item.id, decision, "person").await?;
        submitted = SubmittedRun::from(run.clone());
    }
    runtime.close().await;
    Ok(())
}

/// What must be the same with and without a crash.
#[derive(Debug, PartialEq)]
struct Outcome {
    state: State,
    output: Value,
    tasks: Vec<String>,
    paid: Vec<String>,
    replies: usize,
    /// Each artifact's name and size.
    artifacts: Vec<String>,
}

const NO_CRASH: i64 = i64::MAX;

/// Runs `to` with a crash after this many commits. It also returns whether the crash came before the run's end.
fn crashed_after(to: &'static str, seed: u64, commits: i64) -> TestResult<(Outcome, bool)> {
    let project = Arc::new(Project::new(AGENTS, script(seed, commits != NO_CRASH)));
    project.write("report.j2", "{{ output }} ![](chart.png)");
    project.write("chart.j2", r#"{"type": "bar", "rows": {"a": 1}}"#);
    let commits_left = Arc::new(AtomicI64::new(commits));
    // Each process has an executor of its own, so that nothing of it outlives its crash.
    let executor = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let run_to_exit = || {
        executor().map(|executor| {
            executor.block_on(executor.spawn(run_process(project.clone(), to, commits_left.clone())))
        })
    };
    let first = run_to_exit()?;
    let crashed = first.is_err();
    if crashed {
        // A person looks into an uncertain call only once the old server is done with it.
        project.wait_for_shops_to_end();
    }
    if crashed { run_to_exit()? } else { first }??;
    executor()?.block_on(async {
        let store = Store::open(Address { folder: project.path("store"), ..Address::default() }).await?;
        let run = store.run(&store.find("last").await?).await?;
        let mut tasks: Vec<_> = store
            .tasks(&run.run)
            .await?
            .iter()
            .map(|task| format!("{} {} {}", task.id, task.state, task.output))
            .collect();
        let replies = store
            .events(&run.run, 0)
            .await?
            .iter()
            .filter(|record| matches!(record.event, Event::ModelReplied { .. }))
            .count();
        // Whatever the crash did to the order of events, the same definitions must replay without a difference.
        let cluster = Cluster::load(project.folder(), &Default::default())?;
        let replay = convoke_analysis::replay::replay(&cluster, &store, &run.run, true).await?;
        assert!(
            replay.difference.is_none() && replay.replies >= replies,
            "after commit {commits}: {replay:?}"
        );
        let artifacts = run.artifacts.iter().map(|file| format!("{} {}", file.name, file.size)).collect();
        let mut paid = project.paid();
        tasks.sort();
        paid.sort();
        Ok((
            Outcome { state: run.state, output: Value::clone(&run.output), tasks, paid, replies, artifacts },
            crashed,
        ))
    })
}

fn survives_every_crash(to: &'static str, seed: u64, state: State, paid: &[&str]) -> TestResult<()> {
    let (uninterrupted, _) = crashed_after(to, seed, NO_CRASH)?;
    assert_eq!(
        (uninterrupted.state, uninterrupted.paid.iter().map(String::as_str).collect::<Vec<_>>()),
        (state, paid.to_vec()),
        "{uninterrupted:?}"
    );
    for commits in 1.. {
        let (result, crashed) = crashed_after(to, seed, commits)?;
        assert_eq!(result, uninterrupted, "{to} with seed {seed}, crashed after commit {commits}");
        if !crashed {
            assert!(commits > 5, "only {commits} commits");
            println!("{to} with seed {seed}: {} crashes", commits - 1);
            break;
        }
    }
    Ok(())
}

#[test]
fn a_random_plan_with_two_payments() -> TestResult<()> {
    survives_every_crash("lead", 0, State::Completed, &["0", "3", "refund 1"])
}

#[test]
fn a_random_plan_with_two_questions_and_approvals() -> TestResult<()> {
    survives_every_crash("lead", 1, State::Completed, &["2", "refund 0", "refund 3"])
}

#[test]
fn a_random_plan_with_two_reviews() -> TestResult<()> {
    survives_every_crash("lead", 2, State::Completed, &["1", "refund 2"])
}

#[test]
fn a_planner_that_is_steered_during_its_plan_and_during_its_review() -> TestResult<()> {
    survives_every_crash("steered", 0, State::Completed, &["8", "refund 5"])
}

#[test]
fn a_workflow_with_locks_that_fails_and_is_undone() -> TestResult<()> {
    survives_every_crash("saga", 0, State::Failed, &["-3", "1", "2", "3", "refund 1", "refund 2"])
}

#[test]
fn a_workflow_with_events_a_judge_and_a_fallback() -> TestResult<()> {
    survives_every_crash("build", 0, State::Completed, &["4"])
}

#[test]
fn a_workflow_that_undoes_the_steps_of_one_inside_it() -> TestResult<()> {
    survives_every_crash("order", 0, State::Failed, &["7", "refund 7"])
}

#[test]
fn a_deadlock_that_fails_one_side() -> TestResult<()> {
    survives_every_crash("crossed", 0, State::Completed, &["8"])
}

#[test]
fn a_workflow_that_writes_a_document_with_a_chart() -> TestResult<()> {
    survives_every_crash("report", 0, State::Completed, &[])
}
