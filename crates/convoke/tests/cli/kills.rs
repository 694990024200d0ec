//! Real `kill -9` at random moments. `scripts/kill-test` runs this with many more kills.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::json;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const CLUSTER: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., delegates: [payer]}
      payer: {instructions: Pay., tools: [shop.pay, shop.refund, shop.echo]}";
const RUN: [&str; 6] = ["run", "--json", "--yes", "--key", "k", "Go."];

fn script(seen: &ReceivedRequest) -> Reply {
    let amount: u32 = seen.task[..1].parse().unwrap_or(0);
    let step = |id: u32, needs: &[&str]| {
        json!({
            "id": id.to_string(),
            "agent": "payer",
            "task": id.to_string(),
            "needs": needs,
        })
    };
    let reply = match role(seen) {
        ("Lead", _) => Reply::call(
            "plan",
            json!({"steps": [step(1, &[]), step(2, &[]), step(3, &["1", "2"])], "result": "3"}),
        ),
        (_, 0) => Reply::call("shop__pay", json!({"amount": amount, "seconds": 0.02}))
            .and_call("shop__echo", json!({})),
        (_, 1) => Reply::call("shop__refund", json!({"amount": amount, "seconds": 0.02})),
        _ => Reply::text(format!("settled {amount}")),
    };
    reply.delayed(Duration::from_millis(15))
}

/// Settles each uncertain call as a person would, by looking at what the shop has written down.
pub(crate) fn settle(project: &Project) -> usize {
    let uncertain: Vec<_> = project.inbox().into_iter().filter(|item| item["kind"] == "uncertain").collect();
    for item in &uncertain {
        let line = format!("{} {}", &text(&item["tool"])["shop.".len()..], item["args"]["amount"])
            .replace("pay ", "");
        match project.paid().contains(&line) {
            true => project.json(0, &["answer", &text(&item["id"]), "{}"]),
            false => project.json(0, &["approve", &text(&item["id"])]),
        };
    }
    uncertain.len()
}

#[test]
fn no_run_is_lost_no_write_duplicated_and_no_recorded_call_repeated() {
    let wanted = std::env::var("KILLS").map_or(6, |count| count.parse().unwrap());
    let (mut random, began) = (fastrand::Rng::with_seed(7), Instant::now());
    Project::new(CLUSTER, script).convoke(&RUN).exits(0);
    let whole = began.elapsed();
    let (mut kills, mut runs, mut uncertain, mut in_flight) = (0, 0, 0, 0);
    while kills < wanted {
        let project = Project::new(CLUSTER, script);
        let mut acknowledged = None;
        let run = loop {
            let recorded = project
                .events()
                .into_iter()
                .filter(|event| event["type"] == "model_replied")
                .fold(HashMap::new(), |mut turns, event| {
                    *turns.entry(text(&event["task"])).or_insert(0) += 1;
                    turns
                });
            let (before, running) = (project.model.requests().len(), project.spawn(&RUN));
            if kills < wanted {
                std::thread::sleep(whole.mul_f64(random.f64()));
                running.signal(rustix::process::Signal::KILL);
            }
            let done = running.wait();
            project.wait_for_shops_to_end();
            for seen in &project.model.requests()[before..] {
                let task =
                    if role(seen).0 == "Lead" { "main".into() } else { format!("main/{}", &seen.task[..1]) };
                assert!(
                    seen.turn >= recorded.get(&task).copied().unwrap_or(0),
                    "{task} repeated its turn {}",
                    seen.turn
                );
            }
            acknowledged = acknowledged.or(done
                .stderr
                .lines()
                .find_map(|line| Some(line.strip_prefix("Run ")?.get(..16)?.to_owned())));
            match done.code {
                None => kills += 1,
                Some(3) => uncertain += settle(&project),
                _ => break done.exits(0).json(),
            }
        };
        let mut paid = project.paid();
        paid.sort();
        assert_eq!(paid, ["1", "2", "3", "refund 1", "refund 2", "refund 3"]);
        assert_eq!(
            (&run["output"], &run["run"], list(&project.json(0, &["runs"])).len()),
            (&json!("settled 3"), &json!(acknowledged), 1)
        );
        in_flight += project.model.requests().len() - 10;
        runs += 1;
    }
    println!(
        "{kills} kills over {runs} runs; {uncertain} writes went to the inbox; {in_flight} model calls in \
         flight were asked again"
    );
}
