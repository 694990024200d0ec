//! Front ends and workers on real PostgreSQL and Temporal servers, while parts of that fail.

mod chats;
mod gateway;
mod stack;

use crate::platforms::Platform;
use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, psql, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use stack::Stack;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A model turn, a payment of the amount in the request, and another turn.
fn payer(more: &str) -> Project {
    let cluster = format!("agents: {{payer: {{instructions: Pay., tools: [shop.pay]}}}}\n{more}");
    Project::new(&cluster, |seen| {
        if let Some(reply) = probe_reply(seen) {
            return reply;
        }
        if role(seen).0 == "Keep" {
            return chats::keeper(seen);
        }
        let amount: u64 = seen.task.trim().parse().unwrap_or_default();
        match seen.turn {
            0 => Reply::call("shop__pay", json!({"amount": amount, "seconds": 0.1})),
            _ => Reply::text("paid"),
        }
        .delayed(Duration::from_millis(300))
    })
}

fn ask(project: &Project, sql: &str) -> String {
    psql(project.store.as_ref().expect("it is on PostgreSQL"), &format!("SET search_path = convoke; {sql}"))
}

/// The runs that the process owns, each with its fence.
fn held_by(project: &Project, worker: &Served) -> Vec<String> {
    let sql = format!("SELECT format('(%L, %s)', id, fence) FROM runs WHERE owner LIKE '{}-%'", worker.id());
    ask(project, &sql).lines().map(Into::into).collect()
}

/// Freezes the worker at a moment when it has runs, and gives those.
fn freeze(project: &Project, worker: &Served) -> Vec<String> {
    let mut held = Vec::new();
    wait_until("the worker has runs", || {
        worker.signal(Signal::STOP);
        held = held_by(project, worker);
        if held.is_empty() {
            worker.signal(Signal::CONT);
            std::thread::sleep(Duration::from_millis(100));
        }
        !held.is_empty()
    });
    held
}

fn wait_for_takeover(project: &Project, held: &[String], of: &str) {
    let (began, sql) = (
        Instant::now(),
        format!("SELECT count(*) FROM runs WHERE (id, fence) IN ({}) AND ended_at IS NULL", held.join(", ")),
    );
    wait_until("other workers have its runs", || {
        std::thread::sleep(Duration::from_millis(200));
        ask(project, &sql) == "0"
    });
    println!("The {} runs of a {of} worker moved in {:.1?}", held.len(), began.elapsed());
}

fn failing(server: &Served) -> (u16, Vec<String>) {
    let answer = server.call("", "GET /readyz", Value::Null);
    let checks = list(&answer.json()["checks"]);
    (
        answer.status,
        checks.iter().filter(|check| check["ok"] == false).map(|check| text(&check["name"])).collect(),
    )
}

fn wait_for_readiness(server: &Served, status: u16, down: &[&str]) {
    wait_until(&format!("/readyz names {down:?}"), || {
        let (found, names) = failing(server);
        found == status && names == down
    });
}

/// Stops the load even when an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn under_load_no_failure_loses_a_run_or_repeats_a_write() {
    let platform = Platform::start("feishu");
    let mut project = payer(&format!(
        "entry: payer\nserver: {{workers: 4}}\nchannels: {{feishu: {}}}",
        chats::channel(&platform)
    ));
    project.edit("agents: {", &format!("agents: {{{}, ", chats::AGENT));
    project.edit("mcp_servers:", "mcp_servers:\n  files: {builtin: files}");
    let mut stack = Stack::under(&mut project);
    let fronts = [stack.front(&project), stack.front(&project)];
    let [killed, frozen, _steady] = ["a", "b", "c"].map(|name| stack.worker(&project, name, &[]));
    let is_over = AtomicBool::new(false);
    // Each amount is submitted until it is accepted, as a caller with an idempotency key would.
    let load = || {
        let mut accepted = BTreeMap::new();
        for amount in (0..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
            wait_until("the run is accepted", || {
                std::thread::sleep(Duration::from_millis(200));
                let front: &Served = &fronts[amount % 2];
                let request =
                    front.request(&front.token, "POST /v1/runs", &json!({"input": amount.to_string()}));
                let answer = send(request.header("Idempotency-Key", amount)).unwrap();
                assert!([202, 503].contains(&answer.status), "{answer:?}");
                accepted.extend((answer.status == 202).then(|| (amount, text(&answer.json()["run"]))));
                answer.status == 202
            });
        }
        accepted
    };
    let (accepted, turns, _replacement) = std::thread::scope(|threads| {
        let (load, stop) = (threads.spawn(load), Stop(&is_over));
        let (platform, is_over) = (&platform, &is_over);
        let talks = chats::PEOPLE.map(|person| threads.spawn(move || chats::talk(platform, person, is_over)));
        let flows = || {
            let paid = project.paid().len();
            let answered = platform.with_text("messages", "Kept").len();
            wait_until("payments go on", || project.paid().len() >= paid + 10);
            wait_until("chats go on", || platform.with_text("messages", "Kept").len() > answered);
        };
        flows();
        let held = freeze(&project, &killed);
        drop(killed);
        wait_for_takeover(&project, &held, "killed");
        let replacement = stack.worker(&project, "d", &[]);

        wait_for_takeover(&project, &freeze(&project, &frozen), "frozen");
        frozen.signal(Signal::CONT);
        wait_until("its append is refused", || frozen.log().contains("a run was lost to another process"));
        flows();

        stack.stop_temporal();
        wait_for_readiness(&fronts[0], 503, &["temporal"]);
        stack.start_temporal("temporal.db");
        flows();

        let uncertain = ask(&project, "SELECT count(*) FROM inbox");
        freeze(&project, &frozen);
        stack.stop_postgres();
        frozen.signal(Signal::CONT);
        wait_for_readiness(&fronts[1], 503, &["postgres"]);
        stack.start_postgres();
        flows();
        assert_eq!(ask(&project, "SELECT count(*) FROM inbox"), uncertain, "a restart left a write in doubt");
        drop(stop);
        let turns: usize = talks.map(|talk| talk.join().unwrap()).iter().sum();
        (load.join().unwrap(), turns, replacement)
    });

    // A write that was in flight on a lost worker is a person's to settle.
    let mut settled = 0;
    for (amount, run) in &accepted {
        let front = &fronts[(amount + 1) % 2];
        for item in list(&front.get(&format!("/v1/runs/{run}?wait=60"))["inbox"]) {
            let (verb, body) = match project.paid().contains(&amount.to_string()) {
                true => ("answer", json!({"answer": "it happened"})),
                false => ("approve", json!({})),
            };
            front.call(&front.token, &format!("POST /v1/inbox/{}/{verb}", text(&item["id"])), body).is(200);
            settled += 1;
        }
        front.rests(run, "completed");
    }
    let mut paid: Vec<usize> = project.paid().iter().map(|line| line.parse().unwrap()).collect();
    paid.sort();
    assert_eq!(paid, Vec::from_iter(accepted.keys().copied()));
    let replies = r#"SELECT count(*) FROM events WHERE body LIKE '{"type":"model_replied"%'"#;
    assert_eq!(ask(&project, replies), (2 * accepted.len() + 3 * turns).to_string());
    assert_eq!(list(&platform.state()["messages"]).len(), turns, "each message has one answer");
    platform.assert_nothing_was_refused();
    println!("{turns} chat turns, and {} runs, of whose writes {settled} went to the inbox", accepted.len());
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn an_outage_is_named_and_work_resumes_after_it_even_if_temporal_has_forgotten() {
    let mut project = payer("");
    let mut stack = Stack::under(&mut project);
    let front = stack.front(&project);
    let forgotten = front.submit(json!({"input": "1"}));
    contains(&project.convoke(&["show", &forgotten]).stdout, &["a worker, and none is running"]);
    let worker = stack.worker(&project, "a", &[]);
    front.rests(&forgotten, "completed");

    // The front end tells Temporal, which then loses everything.
    worker.signal(Signal::STOP);
    let forgotten = front.submit(json!({"input": "2"}));
    wait_until("it is sent", || ask(&project, "SELECT count(sent) FROM runs") == "2");
    stack.stop_temporal();
    worker.signal(Signal::CONT);
    wait_for_readiness(&front, 503, &["temporal"]);
    // This one is stored, and its front end dies before it can tell anybody.
    let untold = front.submit(json!({"input": "3"}));
    drop(front);

    let front = stack.front(&project);
    stack.stop_postgres();
    for server in [&front, &worker] {
        wait_for_readiness(server, 503, &["postgres", "temporal"]);
    }
    let refused = front.call(&front.token, "POST /v1/runs", json!({"input": "4"})).is(503);
    assert!(refused.headers.contains_key("retry-after") && !refused.text.contains("127.0.0.1"));
    stack.start_postgres();
    stack.start_temporal("another.db");
    wait_for_readiness(&front, 200, &[]);
    [forgotten, untold].iter().for_each(|run| drop(front.rests(run, "completed")));
    assert_eq!(project.paid().len(), 3);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_broken_profile_file_is_located_without_its_api_key() {
    let mut project = payer("");
    project.store = Some(convoke_testkit::new_database());
    project.write("temporal.toml", "[profile.default]\napi_key = hunter2\n");
    let mut worker = project.command(&["worker", "--temporal", "127.0.0.1:1"]);
    worker.env("TEMPORAL_CONFIG_FILE", project.path("temporal.toml"));
    let done = Running::start(worker).wait().exits(2).says(&["settings for Temporal are wrong", "line 2"]);
    assert!(!format!("{done:?}").contains("hunter2"));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn temporal_is_reached_with_tls_and_an_api_key_and_each_wrong_setting_is_named() {
    let mut project = payer("");
    let stack = Stack::under(&mut project);
    let address = gateway::before(stack.address(), &project);
    let (key, ca) = (format!("--api-key {}", gateway::API_KEY), "--tls-ca-path ca.pem");
    let (name, own) =
        (format!("--tls-server-name {}", gateway::NAME), "--tls-cert-path cert.pem --tls-key-path key.pem");
    for (flags, cause) in [
        (format!("{ca} {name} {own}"), "(Request unauthorized.). Check the API key"),
        (format!("--api-key wrong {ca} {name} {own}"), "Check the API key"),
        (format!("{key} {name} {own}"), "UnknownIssuer"),
        (format!("{key} {ca} {own}"), "not valid for name"),
        (format!("{key} {ca} {name}"), "the `--tls` flags"),
        (format!("{key} {name} {own} --tls-ca-path lost.pem"), "cannot read lost.pem"),
        (format!("{key} {name} {ca} --tls-cert-path cert.pem"), "must be provided together"),
        ("--namespace default".into(), "the `--tls` flags"),
    ] {
        let line = format!("doctor --temporal {address} {flags}");
        let done = project.convoke(&Vec::from_iter(line.split(' ')));
        let said = done.stdout + &done.stderr;
        assert!(done.code != Some(0) && said.contains(cause), "{flags}\n{said}");
        assert!(!said.contains("Status {") && !said.contains(gateway::API_KEY), "{said}");
    }

    // The front end has flags, and the worker has variables.
    let line = format!("--workers 0 --temporal {address} {key} {ca} {name} {own}");
    let front = Served::start(&project, &Vec::from_iter(line.split(' ')));
    let variables = [
        ("CONVOKE_TEMPORAL", address.as_str()),
        ("TEMPORAL_API_KEY", gateway::API_KEY),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "ca.pem"),
        ("TEMPORAL_TLS_SERVER_NAME", gateway::NAME),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", "cert.pem"),
        ("TEMPORAL_TLS_CLIENT_KEY_PATH", "key.pem"),
    ];
    let worker = Served::of("worker", &project, &[], &variables);
    front.rests(&front.submit(json!({"input": "1"})), "completed");
    assert_eq!(project.paid(), ["1"]);
    assert!(![front.log(), worker.log(), project.dump_store()].concat().contains(gateway::API_KEY));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_worker_that_starts_before_its_namespace_exists_takes_runs_once_it_does() {
    let mut project = payer("");
    let stack = Stack::under(&mut project);
    let (address, later) = (stack.address(), ["--namespace", "later"]);
    let doctor = || project.convoke(&["doctor", "--temporal", &address, "--namespace", "later"]);
    contains(&doctor().exits(1).stdout, &["Namespace later is not found"]);
    let front = Served::start(&project, &["--workers", "0", "--temporal", &address, "--namespace", "later"]);
    let worker = stack.worker(&project, "a", &later);
    let run = front.submit(json!({"input": "1"}));
    wait_until("the worker fails", || worker.log().contains("Temporal's worker has failed"));
    contains(&project.convoke(&["show", &run]).stdout, &["It is left to the workers"]);

    stack.ask(&["operator", "namespace", "create", "-n", "later"]);
    front.rests(&run, "completed");
    contains(&doctor().exits(0).stdout, &["namespace later"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn each_task_runs_on_a_worker_that_takes_its_agent() {
    let cluster = r#"
        not_secret: [MACHINE]
        mcp_servers:
          db: {command: "${PYTHON}", args: [-IS, shop.py], env: {MACHINE: "${MACHINE}"}, scope: task}
          browser: {command: "${PYTHON}", args: [-IS, shop.py], env: {MACHINE: "${MACHINE}"}}
        entry: both
        agents:
          analyst: {instructions: db., tools: [db.env, db.refund]}
          tester: {instructions: browser., tools: [browser.env]}
        workflows:
          both:
            steps:
              data: {agent: analyst, task: 机密}
              test: {agent: tester, task: Test.}
              look: {needs: [data], tool: browser.env}
            result: ["{{ steps.data }}", "{{ steps.test }}", "{{ steps.look.MACHINE }}"]"#;
    let mut project = Project::new(cluster, |seen| match role(seen) {
        (server, 0) => Reply::call(&format!("{server}__env"), json!({})),
        ("db", 1) => Reply::call("db__refund", json!({"amount": 1})),
        _ => Reply::text(text(&serde_json::from_str::<Value>(&seen.results[0]).unwrap()["MACHINE"])),
    });
    let stack = Stack::under(&mut project);
    let (front, data) = (stack.front(&project), stack.worker(&project, "data", &["--agents", "analyst"]));
    let run = front.submit(json!({"input": "机密"}));
    // The workflow has a step on `browser`, which no worker has yet.
    let shows = |what: &str| wait_until(what, || project.convoke(&["show", &run]).stdout.contains(what));
    shows("a worker for `tester`, and none that takes it is running");
    wait_until("the analyst asks", || project.inbox().len() == 1);
    assert_eq!(project.calls("env"), 1);

    let _browser = stack.worker(&project, "browser", &["--agents", "test*"]);
    let item = text(&front.rests(&run, "input_required")["inbox"][0]["id"]);
    drop(data);
    front.call(&front.token, &format!("POST /v1/inbox/{item}/approve"), json!({})).is(200);
    // A worker that takes anything keeps off an agent whose own worker may only be restarting.
    let any = stack.worker(&project, "any", &[]);
    shows("a worker for `analyst`, and none that takes it is running");
    drop(any);
    project.write(".env", project.read(".env") + "\nMACHINE=command");
    project.once_free(&["resume", &run, "--no-wait"]).exits(3);
    assert_eq!(project.paid(), [""; 0], "nor does a command take it");
    let _data = stack.worker(&project, "data again", &["--agents", "analyst"]);
    assert_eq!(front.rests(&run, "completed")["output"], json!(["data", "browser", "browser"]));
    contains(&asked(&project, "db").pop().unwrap().results[1], &["The connection to `db` was lost"]);

    let workflows = list(&stack.ask(&["workflow", "list"]).unwrap());
    assert!(workflows.len() >= 2);
    for workflow in workflows {
        let history =
            stack.ask(&["workflow", "show", "-w", &text(&workflow["execution"]["workflowId"])]).unwrap();
        for payload in history.to_string().split(r#""data":""#).skip(1) {
            let bytes =
                base64::Engine::decode(&base64::prelude::BASE64_STANDARD, payload.split('"').next().unwrap());
            let value: Value = serde_json::from_slice(&bytes.unwrap()).unwrap();
            assert!(value == run.as_str() || value.is_null(), "Temporal was sent {value}");
        }
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_run_goes_back_to_the_worker_that_holds_its_connection() {
    let steps =
        "a: {tool: shop.env}, wait: {needs: a, wait_for: {event: never, timeout: 1s}, on_failure: continue},
        ask: {after: wait, tool: shop.refund, args: {amount: 1}}, b: {needs: ask, tool: shop.env}";
    let mut project = unscripted(&format!(
        "not_secret: [MACHINE]\
         \nworkflows: {{w: {{steps: {{{steps}}}, result: '{{{{ [steps.a.MACHINE, steps.b.MACHINE] }}}}'}}}}"
    ));
    project.edit("rules:", "scope: run, env: {MACHINE: '${MACHINE}'}, rules:");
    let stack = Stack::under(&mut project);
    let (front, _workers) =
        (stack.front(&project), ["a", "b", "c"].map(|name| stack.worker(&project, name, &[])));
    for run in (0..6).map(|_| front.submit(json!({}))).collect::<Vec<_>>() {
        let item = text(&front.rests(&run, "input_required")["inbox"][0]["id"]);
        front.call(&front.token, &format!("POST /v1/inbox/{item}/approve"), json!({})).is(200);
        let machines = front.rests(&run, "completed")["output"].clone();
        assert!(machines[0].is_string() && machines[0] == machines[1], "{machines}");
        assert!(!project.convoke(&["events", &run]).stdout.contains("was lost"));
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_rolling_restart_loses_nothing() {
    let gate = Gate::new();
    let (cluster, held) =
        ("agents: {a: {instructions: Pay., tools: [shop.pay]}}\nserver: {drain: 200ms}", gate.clone());
    let mut project = Project::new(cluster, move |seen| match (seen.task.trim(), seen.turn) {
        ("pay", 0) => Reply::call("shop__pay", json!({"amount": 1, "hold": "go"})),
        _ => Reply::text("done").held_until(&held),
    });
    let stack = Stack::under(&mut project);
    let (front, old) = (stack.front(&project), stack.worker(&project, "old", &[]));
    let runs = ["pay", "think"].map(|input| front.submit(json!({"input": input})));
    project.wait_for_calls("pay", 1);
    wait_until("both are at work", || project.model.requests().len() == 2);
    old.signal(Signal::TERM);
    let _new = stack.worker(&project, "new", &[]);
    // The model's call moves, and the write is waited for.
    wait_until("the new worker asks the model", || project.model.requests().len() == 3);
    assert_eq!(failing(&old).0, 503);
    project.write("go", "");
    assert_eq!(old.wait(), Some(0));
    gate.open();
    runs.iter().for_each(|run| drop(front.rests(run, "completed")));
    assert_eq!(project.paid(), ["1"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn any_front_end_streams_any_run_and_triggers_fire_once() {
    let mut project = desk(
        "triggers:\n  tick: {cron: '*/2 * * * * *', timezone: UTC, overlap: run, input: tick}\
         \n  paid: {event: paid, input: paid}",
    );
    let stack = Stack::under(&mut project);
    let ([one, other], _worker) =
        ([stack.front(&project), stack.front(&project)], stack.worker(&project, "a", &[]));
    let task = one.rpc("clerk", "SendMessage", json!({"message": message("ask")}))["result"]["task"].clone();
    let mut answer = message("杭州");
    answer["taskId"] = task["id"].clone();
    let stream = other.call(&other.token, "POST /a2a/clerk/message:stream", json!({"message": answer}));
    contains(&stream.text, &["好的 杭州", "TASK_STATE_COMPLETED"]);
    let run = one.submit(json!({"input": "hello"}));
    let events = other.call(&other.token, &format!("GET /v1/runs/{run}/events"), Value::Null).events();
    assert!(events.iter().any(|event| event["type"] == "task_ended"));

    one.call(&one.token, "POST /v1/events/paid", json!({})).is(202);
    let fired = |name| {
        ask(
            &project,
            &format!("SELECT count(*) FROM runs WHERE key LIKE 'trigger {name} %' AND state = 'completed'"),
        )
    };
    wait_until("there are ticks", || fired("tick").parse::<u32>().unwrap() >= 3 && fired("paid") != "0");
    assert_eq!(fired("paid"), "1");
    // No more runs than there have been even seconds.
    let spare = "SELECT count(*) <= max(created_at) / 2000 - min(created_at) / 2000 + 2 FROM runs WHERE key \
        LIKE 'trigger tick %'";
    assert_eq!(ask(&project, spare), "t");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_dry_runs_reads_and_writes_are_made_by_their_own_agents_worker() {
    let cluster = "entry: lead
mcp_servers:
  shop: {command: '${PYTHON}', args: [-IS, shop.py]}
  disk: {builtin: files, root: disk}
agents:
  lead: {instructions: Lead., delegates: [payer]}
  payer: {instructions: Pay., tools: [shop.pay, disk.read]}";
    let mut project = Project::new(cluster, |seen| match role(seen) {
        ("Lead", 0) => Reply::call("plan", json!({"steps": [{"id": "a", "agent": "payer", "task": "Pay."}]})),
        ("Pay", 0) => Reply::call("disk__read", json!({"path": "stock.txt"})),
        ("Pay", 1) => Reply::call("shop__pay", json!({"amount": 1})),
        _ => Reply::text("Paid."),
    });
    project.write("disk/stock.txt", "25");
    let stack = Stack::under(&mut project);
    let front = stack.front(&project);
    let _workers = [stack.worker(&project, "b", &["--agents", "payer"]), stack.worker(&project, "a", &[])];
    let run = front.submit(json!({"input": "Go.", "dry_run": true}));
    let approve = || {
        let item = front.rests(&run, "input_required")["inbox"][0].clone();
        assert_eq!(
            (item["writes"][0]["schema"]["required"][0].as_str(), project.paid().len()),
            (Some("amount"), 0)
        );
        project.write("disk/stock.txt", "none left");
        front.call(&front.token, &format!("POST /v1/inbox/{}/approve", text(&item["id"])), json!({})).is(200);
        item
    };
    approve();
    assert_eq!(approve()["changed"][0]["after"], "none left");
    front.rests(&run, "completed");
    assert_eq!(project.paid(), ["1"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_run_needs_no_heartbeats_to_move_when_its_worker_dies() {
    let gate = Gate::new();
    let held = gate.clone();
    let mut project =
        Project::new("agents: {a: {instructions: Think.}}", move |_| Reply::text("done").held_until(&held));
    let stack = Stack::under(&mut project);
    let (front, first) = (stack.front(&project), stack.worker(&project, "first", &[]));
    let run = front.submit(json!({"input": "Go."}));
    wait_until("the model is asked", || project.model.requests().len() == 1);
    let mut workflows = Vec::new();
    wait_until("the workflow is listed", || {
        workflows = list(&stack.ask(&["workflow", "list"]).unwrap_or_default());
        !workflows.is_empty()
    });
    let id = text(&workflows[0]["execution"]["workflowId"]);
    let history = list(&stack.ask(&["workflow", "show", "-w", &id]).unwrap()["events"]);
    let scheduled = history.iter().find_map(|event| event.get("activityTaskScheduledEventAttributes"));
    assert_eq!(scheduled.unwrap()["heartbeatTimeout"], "0s");

    drop(first);
    let _second = stack.worker(&project, "second", &[]);
    wait_until("the other worker asks the model", || project.model.requests().len() == 2);
    gate.open();
    front.rests(&run, "completed");
}
