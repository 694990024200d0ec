//! Messages to a run that is at work, waiting, or left by a crash.

use crate::lab::scripted_lab;
use crate::served::*;
use crate::team::*;
use crate::threads::conversation;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};

const AGENT: &str =
    "agents: {a: {instructions: A., ask_user: true, tools: [shop.echo, shop.pay, shop.refund]}}";
const TEAM: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., delegates: [finder, payer]}
      finder: {instructions: Find.}
      payer: {instructions: Pay., tools: [shop.refund]}";

fn post(served: &Served, path: &str, input: &str) -> Value {
    served.call(&served.token, &format!("POST /v1/{path}/messages"), json!({"input": input})).is(202).json()
}

fn has_heard(seen: &ReceivedRequest, words: &str) -> bool {
    conversation(seen).iter().any(|message| message.starts_with("user:") && message.contains(words))
}

#[test]
fn a_message_withdraws_the_approval_that_it_would_wait_behind() {
    let project = Project::new(AGENT, |seen| match seen.turn {
        0 => Reply::call("shop__refund", json!({"amount": 7})),
        _ => Reply::text(format!("{} / {}", seen.results[0], seen.last_message)),
    });
    let item = text(&project.run(3)["inbox"][0]["id"]);
    assert_eq!(project.json(0, &["tell", "last", "别退款", "--key", "k"])["inbox"], json!([]));
    project.json(0, &["tell", "last", "别退款", "--key", "k"]);
    project.convoke(&["tell", "last", "Other words.", "--key", "k"]).exits(1).says(&["Use a new key"]);
    project.convoke(&["approve", &item]).exits(1).says(&["was withdrawn"]);
    let output = text(&project.resume(0)["output"]);
    assert!(output.contains("was not run, because the user") && output.ends_with("/ 别退款"), "{output}");
    assert!(project.paid().is_empty());
    project.json(0, &["replay", "last"]);
}

#[test]
fn a_write_in_flight_is_seen_through_and_one_not_yet_sent_is_not() {
    let gate = Gate::new();
    let held = gate.clone();
    let project = Project::new(AGENT, move |seen| match seen.turn {
        0 => Reply::call("shop__pay", json!({"amount": 1, "hold": "go"})),
        1 => Reply::call("shop__pay", json!({"amount": 2})).held_until(&held),
        _ => Reply::text("stopped"),
    });
    let served = Served::start(&project, &[]);
    let run = served.submit(json!({"input": "Pay."}));
    project.wait_for_calls("pay", 1);
    post(&served, &format!("runs/{run}"), "One.");
    project.write("go", "");
    wait_until("the model has its second turn", || project.model.requests().len() == 2);
    post(&served, &format!("runs/{run}"), "Stop.");
    gate.open();
    served.rests(&run, "completed");
    assert_eq!(project.paid(), ["1"]);
    let requests = project.model.requests();
    assert_eq!([&requests[1].last_message, &requests[2].last_message], ["One.", "Stop."]);
    project.json(0, &["replay", "last"]);
}

#[test]
fn an_answer_that_crosses_a_message_is_not_the_last_word() {
    let gate = Gate::new();
    let held = gate.clone();
    let project =
        Project::new(AGENT, move |seen| Reply::text(format!("answer {}", seen.turn)).held_until(&held));
    let served = Served::start(&project, &[]);
    let run = text(&post(&served, "threads/t", "Write it.")["run"]);
    wait_until("the model has it", || project.model.requests().len() == 1);
    assert_eq!(post(&served, "threads/t", "In Chinese.")["run"], run);
    gate.open();
    assert_eq!(served.rests(&run, "completed")["output"], "answer 1");
    contains(&project.model.requests()[1].last_message, &["make it complete", "In Chinese."]);
    served.rests(&text(&post(&served, &format!("runs/{run}"), "Thanks.")["run"]), "completed");
    let history = conversation(&project.model.requests()[2]).join("\n");
    assert!(
        history.contains("In Chinese.\nassistant: answer 1\nuser: Thanks.") && !history.contains("answer 0"),
        "{history}"
    );
}

/// The planner's first plan finds an order and then refunds it. `steered` is what it does after a message.
fn team(steered: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Project {
    Project::new(TEAM, move |seen| match role(seen) {
        ("Lead", 0) => Reply::call(
            "plan",
            json!({"result": "tell", "steps": [
                {"id": "find", "agent": "finder", "task": "Find it."},
                {"id": "refund", "agent": "payer", "task": "Refund it.", "needs": ["find"]},
                {"id": "tell", "agent": "finder", "task": "Tell them.", "needs": ["refund"]},
            ]}),
        ),
        ("Lead", _) => steered(seen),
        ("Pay", 0) => Reply::call("shop__refund", json!({"amount": 7})),
        _ => Reply::text(format!("did: {}", seen.task.lines().next().unwrap_or_default())),
    })
}

fn step_states(project: &Project) -> Vec<String> {
    let tasks = list(&project.json(0, &["show", "last"])["tasks"]);
    tasks[1..].iter().map(|task| format!("{} {}", text(&task["step"]), text(&task["state"]))).collect()
}

#[test]
fn a_planner_cancels_a_step_and_adds_one_without_losing_finished_work() {
    let project = team(|_| {
        let resend = json!({"id": "resend", "agent": "finder", "task": "Send a new one.", "needs": ["find"]});
        Reply::call("plan", json!({"cancel": ["refund"], "steps": [resend], "result": "resend"}))
    });
    project.run(3);
    project.json(0, &["tell", "last", "Don't refund. Send a new one."]);
    assert_eq!(project.resume(0)["output"], "did: Send a new one.");
    assert!(project.paid().is_empty());
    let mut states = step_states(&project);
    states.sort();
    assert_eq!(states, ["find completed", "refund canceled", "resend completed", "tell skipped"]);
    let steered = &asked(&project, "Lead.")[1];
    contains(
        &steered.results[0],
        &[
            r#""output":"did: Find it.""#,
            r#""refund":{"state":"unfinished","needs_from_a_person":"approval to call shop.refund"}"#,
            "`cancel`",
        ],
    );
    assert_eq!((asked(&project, "Find.").len(), asked(&project, "Pay.").len()), (2, 1));
    project.json(0, &["replay", "last"]);
}

#[test]
fn a_plan_that_goes_on_asks_for_its_approval_again() {
    let project = team(|seen| match seen.turn {
        1 => Reply::text("It is going well."),
        2 => Reply::call("plan", json!({"steps": []})),
        _ => Reply::text(&seen.last_message),
    });
    let first = project.run(3)["inbox"][0]["id"].clone();
    project.json(0, &["tell", "last", "How is it going?"]);
    let inbox = list(&project.resume(3)["inbox"]);
    assert!(inbox.len() == 1 && inbox[0]["id"] != first, "{inbox:?}");
    project.json(0, &["approve", &text(&inbox[0]["id"])]);
    contains(&text(&project.resume(0)["output"]), &["did: Refund it.", "did: Tell them."]);
    assert_eq!(project.paid(), ["refund 7"]);
    project.json(0, &["replay", "last"]);
}

#[test]
fn an_approved_write_is_held_by_a_message_and_a_second_answer_cancels_it() {
    let project = team(|_| Reply::text("I will not refund."));
    project.json(0, &["approve", &text(&project.run(3)["inbox"][0]["id"])]);
    project.json(0, &["tell", "last", "Don't refund."]);
    assert_eq!(project.resume(0)["output"], "I will not refund.");
    assert!(project.paid().is_empty());
    assert_eq!(step_states(&project), ["find completed", "refund canceled", "tell canceled"]);
    contains(
        &asked(&project, "Lead.")[3].last_message,
        &["have now been canceled", r#""refund":{"state":"canceled"}"#],
    );
}

#[test]
fn a_message_holds_an_approved_task_for_a_remote_agent() {
    let warehouse = desk("");
    let remote = Served::start(&warehouse, &[]);
    let cluster = format!(
        "entry: lead
agents: {{lead: {{instructions: Lead., delegates: [far]}}, far: {{a2a: '{}', token: {}, approve: true}}}}",
        remote.url, remote.token
    );
    let project = Project::new(&cluster, |seen| match seen.turn {
        0 => Reply::call(
            "plan",
            json!({"steps": [{"id": "s", "agent": "far", "task": "ship"}], "result": "s"}),
        ),
        _ => Reply::text("I will not ship."),
    });
    project.json(0, &["approve", &text(&project.run(3)["inbox"][0]["id"])]);
    project.json(0, &["tell", "last", "Don't ship."]);
    assert_eq!(project.resume(0)["output"], "I will not ship.");
    assert_eq!(remote.get("/v1/runs"), json!([]));
}

#[test]
fn a_message_cancels_a_servers_form() {
    let agent = "agents: {a: {instructions: A., tools: [lab.ask]}}";
    let project = scripted_lab("env: {MODERN: 1}, rules: {ask: write}", agent, |seen| match seen.turn {
        0 => Reply::call("lab__ask", json!({})),
        _ => Reply::text(format!("{} / {}", seen.results[0], seen.last_message)),
    });
    assert_eq!(project.run(3)["inbox"][0]["question"], "哪个尺码？");
    project.json(0, &["tell", "last", "不要了"]);
    contains(&text(&project.resume(0)["output"]), &["cancel", "/ 不要了"]);
}

#[test]
fn the_next_turn_can_read_the_finished_steps_of_a_canceled_one() {
    let project = team(|seen| match seen.results.first() {
        None => Reply::call("read_result", json!({"handle": "turn.1/result.1"})),
        Some(result) => Reply::text(result),
    });
    let thread = text(&project.run(3)["thread"]);
    project.json(0, &["cancel", "last"]);
    contains(
        &text(&project.json(0, &["run", "--thread", &thread, "Show it."])["output"]),
        &["did: Find it."],
    );
    let history = conversation(&asked(&project, "Lead.")[1]).join("\n");
    contains(
        &history,
        &["the step `find`, given to `finder`: completed", "the step `refund`, given to `payer`: canceled"],
    );
}

#[test]
fn a_retry_does_not_run_a_step_that_the_planner_canceled() {
    let project = team(|_| {
        let other = json!({"id": "other", "agent": "payer", "task": "Refund another."});
        Reply::call("plan", json!({"cancel": ["refund"], "steps": [other], "result": "other"}))
    });
    project.run(3);
    project.json(0, &["tell", "last", "The other one."]);
    project.resume(3);
    project.json(0, &["cancel", "last"]);
    let inbox = list(&project.json(3, &["retry", "last"])["inbox"]);
    assert_eq!(inbox.iter().map(|item| text(&item["task"])).collect::<Vec<_>>(), ["main/other"]);
}

#[test]
fn a_message_ends_the_review_of_an_answer_that_it_makes_obsolete() {
    for (by, is_person) in [("person", true), ("critic", false)] {
        let cluster = format!(
            "entry: a\nagents: {{a: {{instructions: A., review: {{by: {by}}}}}, critic: {{instructions: Critic., ask_user: true}}}}"
        );
        let project = Project::new(&cluster, |seen| match role(seen).0 {
            "Critic" if seen.task.contains("draft 0") => {
                Reply::call("ask_user", json!({"question": "Fine?"}))
            }
            "Critic" => Reply::call("finish", json!({"approved": true})),
            _ => Reply::text(format!("draft {}", seen.turn)),
        });
        project.run(3);
        project.json(0, &["tell", "last", "Shorter."]);
        if is_person {
            let inbox = list(&project.resume(3)["inbox"]);
            assert_eq!((inbox.len(), &inbox[0]["output"]), (1, &json!("draft 1")));
            project.json(0, &["approve", &text(&inbox[0]["id"])]);
        }
        assert_eq!(project.resume(0)["output"], "draft 1");
    }
}

#[test]
fn a_threads_message_answers_a_question_but_never_approves() {
    let project = Project::new(AGENT, |seen| match seen.turn {
        0 => Reply::call("ask_user", json!({"question": "How much?"})),
        1 => Reply::call("shop__refund", json!({"amount": seen.results[0].parse::<i32>().unwrap()})),
        _ => Reply::text("Nothing was refunded."),
    });
    let served = Served::start(&project, &[]);
    let run = text(&post(&served, "threads/t", "Refund.")["run"]);
    served.rests(&run, "input_required");
    post(&served, "threads/t", "25");
    assert_eq!(served.rests(&run, "input_required")["inbox"][0]["args"], json!({"amount": 25}));
    post(&served, "threads/t", "approve");
    served.rests(&run, "completed");
    assert!(project.paid().is_empty());
    served.rests(&text(&post(&served, "threads/t", "Why?")["run"]), "completed");
    contains(
        &conversation(project.model.requests().last().unwrap()).join("\n"),
        &["user: Refund.\nassistant: How much?\nuser: 25"],
    );
}

#[test]
fn messages_to_a_workflow_start_its_next_turns_in_order_unless_it_is_canceled() {
    let project = unscripted(
        "workflows: {w: {input: {type: integer}, steps: {a: {tool: shop.pay, args: {amount: '{{ input }}', hold: go}}}}}",
    );
    let served = Served::start(&project, &[]);
    let first = text(&post(&served, "threads/t", "1")["run"]);
    for amount in ["2", "3"] {
        assert_eq!(post(&served, "threads/t", amount)["run"], first);
    }
    contains(
        &served.call(&served.token, "POST /v1/threads/t/messages", json!({"input": "Stop."})).is(400).text,
        &["must be JSON"],
    );
    let canceled = text(&post(&served, "threads/u", "4")["run"]);
    project.wait_for_calls("pay", 2);
    post(&served, "threads/u", "5");
    let canceling = project.spawn(&["cancel", &canceled]);
    wait_until("the run is stopping", || {
        project.convoke(&["events", &canceled]).stdout.contains("children_canceled")
    });
    project.write("go", "");
    canceling.wait().exits(0);

    let second = text(&served.rests(&first, "completed")["next"]);
    let third = text(&served.rests(&second, "completed")["next"]);
    assert_eq!(served.rests(&third, "completed")["input"], 3);
    assert_eq!(served.rests(&canceled, "canceled").get("next"), None);
    let mut paid = project.paid();
    paid.sort();
    assert_eq!(paid, ["1", "2", "3", "4"]);
}

#[test]
fn an_a2a_message_steers_a_working_task_once() {
    let project = Project::new(AGENT, |seen| match seen.turn {
        0 => Reply::call("shop__echo", json!({"value": 1, "hold": "go"})),
        _ => Reply::text(&seen.last_message),
    });
    let served = Served::start(&project, &[]);
    let run = served.submit(json!({"input": "Look."}));
    project.wait_for_calls("echo", 1);
    let message =
        json!({"messageId": "m", "role": "ROLE_USER", "taskId": run, "parts": [{"text": "Briefly."}]});
    for _ in 0..2 {
        served.rpc(
            "a",
            "SendMessage",
            json!({"message": message, "configuration": {"returnImmediately": true}}),
        );
    }
    project.write("go", "");
    assert_eq!(served.rests(&run, "completed")["output"], "Briefly.");
    assert_eq!(project.events().iter().filter(|event| event["type"] == "message_received").count(), 1);
}

#[test]
fn a_write_is_not_sent_once_another_process_has_stored_a_message() {
    for _ in 0..5 {
        let gate = Gate::new();
        let held = gate.clone();
        let project = Project::new(AGENT, move |seen| match seen.turn {
            0 => Reply::call("shop__pay", json!({"amount": 1})).held_until(&held),
            _ => Reply::text("stopped"),
        });
        let running = project.spawn(&["run", "Pay."]);
        wait_until("the model has it", || project.model.requests().len() == 1);
        project.json(0, &["tell", "last", "Don't."]);
        gate.open();
        running.wait().exits(0);
        assert!(project.paid().is_empty());
        assert!(list(&project.json(0, &["audit"])).iter().all(|call| call["outcome"] == "withdrawn"));
        project.json(0, &["replay", "last"]);
    }
}

#[test]
fn a_cancel_in_a_second_plan_call_counts_and_new_steps_see_the_messages_file() {
    let project = team(|seen| match seen.turn {
        1 => {
            Reply::call("plan", json!({"steps": [{"id": "new", "agent": "finder", "task": "Use the file."}]}))
                .and_call("plan", json!({"cancel": ["refund"]}))
        }
        _ => Reply::text("done"),
    });
    project.json(0, &["approve", &text(&project.run(3)["inbox"][0]["id"])]);
    project.write("new.txt", "NEW-ADDRESS");
    project.json(0, &["tell", "last", "Use this.", "--attach", "new.txt"]);
    project.resume(0);
    assert!(project.paid().is_empty());
    contains(
        &asked(&project, "Find.")[1].task,
        &["Use the file.", "The user added later: Use this.", "NEW-ADDRESS"],
    );
}

#[test]
fn a_message_reaches_a_planner_that_waits_for_a_retried_step() {
    let project = team(|_| Reply::text("Left as it is."));
    project.json(0, &["run", "Go.", "--yes"]);
    project.json(3, &["retry", "last", "--step", "refund"]);
    project.json(0, &["tell", "last", "Not again."]);
    assert_eq!(project.resume(0)["output"], "Left as it is.");
    assert_eq!(project.paid(), ["refund 7"]);
}

#[test]
fn a_workflow_that_its_planner_cancels_undoes_its_steps() {
    let cluster = "
        entry: lead
        agents: {lead: {instructions: Lead., delegates: [sell]}}
        workflows:
          sell:
            steps:
              charge: {tool: shop.pay, args: {amount: 5}, undo: {tool: shop.pay, args: {amount: -5}}}
              ship: {needs: charge, tool: shop.pay, args: {amount: 6}, approve: true}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("plan", json!({"steps": [{"id": "s", "agent": "sell", "task": "Sell."}]})),
        1 => Reply::call("plan", json!({"cancel": ["s"]})),
        _ => Reply::text("stopped"),
    });
    project.run(3);
    project.json(0, &["tell", "last", "Stop."]);
    project.resume(0);
    assert_eq!(project.paid(), ["5", "-5"]);
}

/// An agent that works for a moment, so that messages meet it at work, at its end and after it.
fn busy_agent() -> Project {
    Project::new(AGENT, |seen| {
        let delay = std::time::Duration::from_millis(seen.bytes as u64 % 30);
        let reply = if seen.results.is_empty() {
            Reply::call("shop__echo", json!({"value": 1}))
        } else {
            Reply::text("ok")
        };
        reply.delayed(delay)
    })
}

/// Sends numbered messages to one thread, again after any failure, and calls `disturb` at seeded moments. Then each
/// must be in the last prompt exactly once, in order, and must have been read by exactly one run.
fn check_each_message_is_read_once(
    project: &Project,
    mut served: Served,
    mut disturb: impl FnMut(Served) -> Served,
) {
    const COUNT: usize = 40;
    let mut random = fastrand::Rng::with_seed(17);
    let send_message = |served: &Served, number: usize| {
        let body = json!({"input": format!("<{number}>")});
        let request = served.request(&served.token, "POST /v1/threads/t/messages", &body);
        request.header("idempotency-key", number.to_string())
    };
    for number in 0..COUNT {
        let request = send_message(&served, number);
        let sending = std::thread::spawn(move || send(request).is_ok_and(|answer| answer.status == 202));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..70)));
        let is_disturbed = random.u8(..4) == 0;
        if is_disturbed {
            served = disturb(served);
        }
        if !sending.join().expect("it does not panic") || is_disturbed {
            wait_until("the message is accepted", || {
                send(send_message(&served, number)).is_ok_and(|answer| answer.status == 202)
            });
        }
    }
    wait_until("the thread is idle", || {
        list(&served.get("/v1/threads/t")["runs"]).iter().all(|run| run["state"] == "completed")
    });

    let mut taken = Vec::new();
    for run in list(&served.get("/v1/threads/t")["runs"]) {
        taken.push(text(&run["input"]));
        let journal = project.convoke(&["events", &text(&run["run"])]).exits(0).stdout;
        let events: Vec<Value> =
            journal.lines().map(|line| serde_json::from_str(line).expect("it is JSON")).collect();
        let read = events
            .iter()
            .rfind(|event| event["type"] == "messages_read")
            .and_then(|event| event["count"].as_u64());
        let received = events.iter().filter(|event| event["type"] == "message_received");
        taken.extend(received.take(read.unwrap_or(0) as usize).map(|event| text(&event["message"]["input"])));
    }
    let sent: Vec<_> = (0..COUNT).map(|number| format!("<{number}>")).collect();
    assert_eq!(taken, sent);
    let requests = project.model.requests();
    let last =
        requests.iter().rfind(|seen| has_heard(seen, &sent[COUNT - 1])).expect("the model read the last one");
    let prompt = conversation(last).join("\n");
    let shown: Vec<_> = regex::Regex::new(r"<\d+>")
        .expect("it is valid")
        .find_iter(&prompt)
        .map(|found| found.as_str())
        .collect();
    assert_eq!(shown, sent);
}

#[test]
fn each_message_is_read_exactly_once_whenever_the_server_is_killed() {
    let project = busy_agent();
    check_each_message_is_read_once(&project, Served::start(&project, &[]), |served| {
        served.restart(&project)
    });
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn each_message_is_read_exactly_once_on_postgres_while_two_workers_are_killed() {
    let mut project = busy_agent();
    project.store = Some(convoke_testkit::new_database());
    let start_worker = || Served::of("worker", &project, &[], &[]);
    let mut workers = std::collections::VecDeque::from([start_worker(), start_worker()]);
    check_each_message_is_read_once(&project, Served::start(&project, &["--workers", "0"]), |front_end| {
        workers.pop_front();
        workers.push_back(start_worker());
        front_end
    });
}
