//! `serve`: runs over HTTP, the queue, restarts, the drain and reloading.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, wait_until};
use futures::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn a_run_is_submitted_followed_approved_and_downloaded() {
    let project = desk(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 100}}}, artifacts: {'报告/a \
         b.html': a.j2}}}",
    );
    project.write("a.j2", "<p>{{ output.done }}</p>");
    let server = Served::start(&project, &[]);
    let keyed = |to: &str| {
        send(
            server
                .request(&server.token, "POST /v1/runs", &json!({"to": to, "input": "x"}))
                .header("idempotency-key", "k"),
        )
        .unwrap()
    };
    let run = text(&keyed("w").is(202).json()["run"]);
    assert_eq!(keyed("w").is(202).json()["run"], run);
    keyed("clerk").is(409);

    let item = text(&server.rests(&run, "input_required")["inbox"][0]["id"]);
    let approve =
        |args| server.call(&server.token, &format!("POST /v1/inbox/{item}/approve"), json!({"args": args}));
    approve(json!({"amount": "ten"})).is(400);
    approve(json!({"amount": 10})).is(200);
    approve(json!({"amount": 10})).is(409);
    server.rests(&run, "completed");
    assert_eq!(project.paid(), ["refund 10"]);
    assert_eq!(project.json(0, &["audit"])[0]["approved_by"], "admin");

    let file = server
        .call(&server.token, &format!("GET /v1/runs/{run}/artifacts/报告/a%20b.html"), Value::Null)
        .is(200);
    assert_eq!(
        (file.text.as_str(), &file.headers["content-disposition"]),
        ("<p>10</p>", &"attachment; filename*=UTF-8''a%20b.html".parse().unwrap())
    );
    let events = |last: &str| {
        send(
            server
                .request(&server.token, &format!("GET /v1/runs/{run}/events"), &Value::Null)
                .header("last-event-id", last),
        )
        .unwrap()
        .events()
    };
    assert_eq!(events("0"), project.events());
    assert_eq!(events("3"), project.events()[3..]);
}

#[test]
fn the_commands_work_through_a_server() {
    let project = desk("");
    let server = Served::start(&project, &[]);
    let elsewhere = unscripted("");
    let remote = |code: i32, args: &[&str]| {
        let mut command = elsewhere.command(&[args, &["--json", "--server", &server.url]].concat());
        command.env("CONVOKE_TOKEN", &server.token);
        Running::start(command).wait().exits(code).json()
    };
    let asked = remote(3, &["run", "--key", "订单", "ask"]);
    assert_eq!(remote(0, &["inbox"]), asked["inbox"]);
    remote(0, &["answer", &text(&asked["inbox"][0]["id"]), "杭州"]);
    contains(&text(&remote(0, &["resume", "last"])["output"]), &["杭州"]);
    assert_eq!(remote(0, &["show", "last"]), project.json(0, &["show", "last"]));
    remote(0, &["run", "--yes", "refund"]);
    remote(3, &["run", "refund"]);
    assert_eq!(remote(0, &["cancel", "last"])["state"], "canceled");
    remote(3, &["retry", "last"]);
    assert_eq!((list(&remote(0, &["runs"])).len(), project.paid().len()), (3, 1));
    remote(2, &["run", "--to", "nobody", "x"]);
    elsewhere.convoke(&["runs", "--server", &server.url]).exits(1).says(&["CONVOKE_TOKEN"]);
    assert!(!elsewhere.path(".convoke").exists());
}

/// `RUNS=2000` gives the published figure.
#[test]
fn every_accepted_run_finishes_once_through_three_kills() {
    let runs: usize = std::env::var("RUNS").map_or(200, |count| count.parse().unwrap());
    let project = Project::new("server: {workers: 8}\nagents: {a: {instructions: A.}}", |seen| {
        Reply::text(seen.task.clone()).delayed(std::time::Duration::from_millis(20))
    });
    let (mut server, mut accepted, mut unfinished) = (Served::start(&project, &[]), Vec::new(), 0);
    for batch in (0..runs).collect::<Vec<_>>().chunks(runs / 4) {
        let requests = batch.iter().map(|number| {
            server.request(&server.token, "POST /v1/runs", &json!({"input": number.to_string()}))
        });
        let replies = futures::stream::iter(requests).map(async |request| {
            request.send().await.unwrap().error_for_status().unwrap().json::<Value>().await.unwrap()
        });
        accepted.extend(EXECUTOR.block_on(replies.buffered(50).collect::<Vec<_>>()));
        if accepted.len() < runs {
            server.signal(Signal::KILL);
            unfinished += list(&project.json(0, &["runs", "--limit", "9999"]))
                .iter()
                .filter(|run| run["ended"].is_null())
                .count();
            server = server.restart(&project);
        }
    }
    for run in &accepted {
        let id = text(&run["run"]);
        assert_eq!(server.rests(&id, "completed")["output"], run["input"]);
        let events = server.call(&server.token, &format!("GET /v1/runs/{id}/events"), Value::Null).events();
        assert_eq!(
            ["model_replied", "task_ended"]
                .map(|kind| events.iter().filter(|event| event["type"] == kind).count()),
            [1, 1]
        );
    }
    assert!(unfinished > 0 && list(&project.json(0, &["runs", "--limit", "9999"])).len() == runs);
    println!(
        "{runs} runs; {unfinished} unfinished at the kills; {} model calls in flight were asked again",
        project.model.requests().len() - runs
    );
}

fn held(settings: &str) -> (Project, Gate) {
    let (gate, cluster) =
        (Gate::new(), format!("server: {{{settings}}}\nagents: {{a: {{instructions: A.}}}}"));
    let holder = gate.clone();
    (Project::new(&cluster, move |seen| Reply::text(seen.task.clone()).held_until(&holder)), gate)
}

#[test]
fn a_burst_is_refused_past_the_queue_and_another_caller_still_goes_first() {
    let (project, gate) = held("workers: 1, queue_size: 20");
    let (server, other) = (Served::start(&project, &[]), token(&project, &["other"]));
    let requests =
        (0..200).map(|_| server.request(&server.token, "POST /v1/runs", &json!({"input": "burst"})).send());
    let began = std::time::Instant::now();
    let replies = EXECUTOR.block_on(futures::future::try_join_all(requests)).unwrap();
    println!("200 submissions were answered in {:?}", began.elapsed());
    let (accepted, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status() == 202);
    assert!(
        accepted.len() == 21
            && refused
                .iter()
                .all(|reply| reply.status() == 429 && reply.headers().contains_key("retry-after")),
        "{}",
        accepted.len()
    );
    server.call(&other, "POST /v1/runs", json!({"input": "other"})).is(202);
    gate.open();
    wait_until("all have completed", || list(&server.get("/v1/runs?state=completed")).len() == 22);
    assert!(project.model.requests().iter().position(|seen| seen.task == "other") <= Some(2));
    assert_eq!(project.model.peak_in_flight(), 1);
}

#[test]
fn a_caller_over_its_rate_is_told_to_wait_and_others_are_not() {
    let project = desk("server: {rate: 3/h}");
    let (server, other) = (Served::start(&project, &[]), token(&project, &["other"]));
    let statuses = [&other, &other, &other, &other, &server.token]
        .map(|token| server.call(token, "GET /v1/runs", Value::Null).status);
    assert_eq!(statuses, [200, 200, 200, 429, 200]);
}

#[test]
fn large_deep_and_slow_requests_meet_their_limits() {
    let project = desk(
        "server: {client_timeout: 300ms}\
         \nworkflows: {big: {steps: {a: {tool: shop.text, args: {text: x, times: 12000000}}}}}",
    );
    let server = Served::start(&project, &[]);
    let raw = |rest: &str| {
        let mut socket = TcpStream::connect(server.address()).unwrap();
        write!(
            socket,
            "{}\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n{}",
            rest.lines().next().unwrap(),
            server.token,
            rest.split_once('\n').unwrap().1
        )
        .unwrap();
        socket
    };
    let reply = |mut socket: TcpStream| {
        let mut bytes = Vec::new();
        drop(socket.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    };
    server.call(&server.token, "POST /v1/runs", json!({"input": {"url": "x".repeat(17_000_000)}})).is(413);
    for (route, too_long) in [("/v1/runs", 380_000_000), ("/a2a/clerk", 380_000_000), ("/mcp", 17_000_000)] {
        contains(
            &reply(raw(&format!("POST {route} HTTP/1.1\nContent-Length: {too_long}\r\n\r\n"))),
            &["413", "16 MiB"],
        );
        contains(&reply(raw(&format!("POST {route} HTTP/1.1\nContent-Length: 9\r\n\r\n{{"))), &["408"]);
        for depth in [70, 100_000] {
            let body = format!("{{\"input\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
            let refusal =
                send(server.request(&server.token, &format!("POST {route}"), &Value::Null).body(body))
                    .unwrap()
                    .text;
            assert!(refusal.contains("64 levels") || refusal.contains("recursion limit"), "{refusal}");
        }
    }
    contains(
        &server.call(&server.token, "POST /v1/runs", json!({"input": vec![0; 500_001]})).is(400).text,
        &["500000 values"],
    );
    assert!(!reply(raw("GET /v1/runs HTTP/1.1\nX-Never-Ends: ")).contains("200"));
    assert_eq!(server.get("/v1/runs"), json!([]));

    let run = server.submit(json!({"to": "big"}));
    let mut stalled = raw(&format!("GET /v1/runs/{run}/events HTTP/1.1\n\r\n"));
    server.rests(&run, "completed");
    wait_until("the reader that stalls is cut off", || stalled.write_all(b"\r\n").is_err());
}

#[test]
fn sigterm_lets_work_finish_and_leaves_the_queue_for_the_next_start() {
    let (project, gate) = held("workers: 1");
    let server = Served::start(&project, &[]);
    let first = server.submit(json!({"input": "1"}));
    // Of two runs that are sent together, Temporal may start either.
    wait_until("the first is at work", || project.model.requests().len() == 1);
    let second = server.submit(json!({"input": "2"}));
    server.signal(Signal::TERM);
    wait_until("it drains", || server.call("", "GET /readyz", Value::Null).status == 503);
    server.call(&server.token, "POST /v1/runs", json!({"input": "3"})).is(503);
    gate.open();
    assert_eq!(server.wait(), Some(0));
    assert_eq!(
        [&first, &second].map(|run| text(&project.json(0, &["show", run])["state"])),
        ["completed", "pending"]
    );
    Served::start(&project, &[]).rests(&second, "completed");
}

#[test]
fn a_changed_file_is_taken_up_and_a_bad_one_is_refused() {
    let project = Project::new("agents: {a: {instructions: Old.}}", |seen| Reply::text(seen.system.clone()));
    let server = Served::start(&project, &[]);
    let answer = || text(&server.rests(&server.submit(json!({"input": "x"})), "completed")["output"]);
    project.edit("Old.", "Newer.");
    wait_until("the new file serves", || answer() == "Newer.");
    project.edit("instructions", "instrucions");
    wait_until("the bad file is noticed", || server.get("/readyz")["status"] == "degraded");
    contains(&server.log(), &["Did you mean `instructions`"]);
    assert!(!server.log().contains('\x1b'), "a log has no colours");
    assert_eq!(answer(), "Newer.");
}

#[test]
fn a_tick_gives_one_run_across_restarts() {
    let project = desk(
        "triggers: {each: {cron: '* * * * * *', timezone: Asia/Shanghai, input: '{{ time }}', overlap: run}}",
    );
    let mut server = Served::start(&project, &[]);
    for count in 1..=3 {
        wait_until("another tick has run", || list(&server.get("/v1/runs")).len() >= count);
        server = server.restart(&project);
    }
    let ticks: Vec<_> = list(&server.get("/v1/runs")).iter().map(|run| text(&run["input"])).collect();
    assert!(
        HashSet::<&String>::from_iter(&ticks).len() == ticks.len()
            && ticks.iter().all(|tick| tick.ends_with("+08:00")),
        "{ticks:?}"
    );
}

#[test]
fn a_tick_is_skipped_while_the_last_run_waits() {
    let project = desk("triggers: {each: {cron: '* * * * * *', input: ask}}");
    let server = Served::start(&project, &[]);
    wait_until("a tick is skipped", || server.log().contains("this run was unfinished"));
    assert_eq!(list(&server.get("/v1/runs")).len(), 1);
}

#[test]
fn an_event_starts_its_trigger_once_and_wakes_what_waits() {
    let project = desk(
        "workflows: {w: {steps: {a: {wait_for: paid}}}}\
         \ntriggers: {paid: {event: paid, input: 'order {{ event.id }}'}}",
    );
    let server = Served::start(&project, &[]);
    let waiting = server.submit(json!({"to": "w"}));
    let emit = |key: &str, id: u32| {
        send(
            server
                .request(&server.token, "POST /v1/events/paid", &json!({"id": id}))
                .header("idempotency-key", key),
        )
        .unwrap()
        .status
    };
    assert_eq!([emit("a", 1), emit("a", 1), emit("a", 9), emit("b", 2)], [202, 202, 409, 202]);
    assert_eq!(server.rests(&waiting, "completed")["output"], json!({"id": 1}));
    let inputs = || {
        list(&server.get("/v1/runs?to=clerk"))
            .iter()
            .map(|run| text(&run["input"]))
            .collect::<std::collections::BTreeSet<_>>()
    };
    wait_until("both have started", || inputs().len() == 2);
    assert_eq!(
        (Vec::from_iter(inputs()), list(&server.get("/v1/runs")).len()),
        (vec!["order 1".into(), "order 2".into()], 3)
    );
}

#[test]
fn a_triggered_run_waits_out_a_missing_setting_and_hears_what_came_meanwhile() {
    let cluster =
        "mcp_servers: {shop: {command: '${LATER}', args: [-IS, shop.py]}}\ntriggers: {t: {event: made}}";
    let project = unscripted(&format!(
        "{cluster}\nworkflows: {{w: {{steps: {{a: {{wait_for: paid}}, b: {{needs: a, tool: shop.echo}}}}}}}}"
    ));
    let server = Served::start(&project, &[]);
    server.call(&server.token, "POST /v1/runs", json!({})).is(503);
    ["made", "paid"].into_iter().for_each(|event| {
        drop(server.call(&server.token, &format!("POST /v1/events/{event}"), json!({})).is(202))
    });
    let before = project.read(".env");
    project.write(".env", format!("{before}LATER='{}'", convoke_testkit::python()));
    wait_until("the run has completed", || server.get("/v1/runs")[0]["state"] == "completed");
    project.write(".env", before);
    wait_until("the file that would break it is refused", || {
        server.log().contains("`shop` could not be used")
    });
}

#[test]
fn events_that_start_runs_keep_to_the_queue() {
    let (project, _gate) = held("workers: 1, queue_size: 4}\ntriggers: {t: {event: go, input: x}");
    let (server, other) = (Served::start(&project, &[]), token(&project, &["other"]));
    let taken =
        (0..20).filter(|_| server.call(&server.token, "POST /v1/events/go", json!({})).status == 202).count();
    server.call(&other, "POST /v1/events/go", json!({})).is(202);
    wait_until("each has its run", || list(&server.get("/v1/runs")).len() == taken + 1);
    assert!(taken <= 6, "{taken}");
}

#[test]
fn a_command_waits_through_the_servers_restart() {
    let (project, gate) = held("");
    let server = Served::start(&project, &["--no-auth"]);
    let (running, address) =
        (project.spawn(&["run", "x", "--server", &server.url]), server.address().to_owned());
    wait_until("it is at work", || project.model.requests().len() == 1);
    server.signal(Signal::TERM);
    gate.open();
    server.wait();
    let _server = Served::start(&project, &["--no-auth", "--listen", &address]);
    assert_eq!(running.wait().exits(0).stdout, "x\n");
}

#[test]
fn a_front_end_starts_no_server_and_leaves_its_runs_to_a_worker() {
    let project = desk("server: {queue_size: 1}");
    let front = Served::start(&project, &["--workers", "0"]);
    let run = front.submit(json!({"input": "refund"}));
    front.call(&front.token, "POST /v1/runs", json!({"input": "more"})).is(429);
    assert_eq!(
        (project.read("pids"), &front.get(&format!("/v1/runs/{run}"))["state"]),
        (String::new(), &json!("pending"))
    );

    let worker = Served::of("worker", &project, &[], &[]);
    let item = text(&front.rests(&run, "input_required")["inbox"][0]["id"]);
    front.call(&front.token, &format!("POST /v1/inbox/{item}/approve"), json!({})).is(200);
    front.rests(&run, "completed");
    assert_eq!(project.paid(), ["refund 100"]);
    project.convoke(&["replay", &run]).exits(0);
    worker.call(&front.token, "GET /v1/runs", Value::Null).is(404);
    worker.signal(Signal::TERM);
    assert_eq!(worker.wait(), Some(0));
}
