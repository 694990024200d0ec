//! The `fulfilment` example, with its two MCP servers and its warehouse in a second cluster.

use crate::served::Served;
use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply, python};
use serde_json::{Value, json};

/// Each request ends with its order's id. For one that does not, the desk makes an id up.
fn script(seen: &ReceivedRequest) -> Reply {
    let id = seen.task.split(' ').next_back().filter(|word| word.len() == 5).unwrap_or("A1003");
    if seen.system.starts_with("You are the order desk") {
        return Reply::call("plan", json!({"steps": [{"agent": "fulfil", "args": {"order_id": id}}]}));
    }
    let item = |sku: &str, quantity: u32| json!({"sku": sku, "quantity": quantity});
    let finish = |decision: &str, missing: Value| {
        let output = json!({"order_id": id, "status": "paid", "missing": missing, "decision": decision});
        Reply::call("finish", output)
    };
    match (id, seen.turn) {
        (_, 0) => Reply::call("load_skill", json!({"name": "fulfillment-check"})),
        (_, 1) => Reply::call("orders__get_order", json!({"order_id": id})),
        _ if seen.task.starts_with("I have paid") => finish("fulfillment_ok", json!([])),
        ("A1001", 2) => Reply::call("inventory__check_stock", item("SKU-X1", 1))
            .and_call("inventory__check_stock", item("SKU-Y2", 1)),
        ("A1001", 3) => finish("fulfillment_ok", json!(["SKU-Q9"])),
        ("A1001", _) => finish("could_not_fulfill", json!(["SKU-Y2"])),
        (_, 2) => Reply::call("inventory__check_stock", item("SKU-Z3", 4)),
        _ => finish("fulfillment_ok", json!([])),
    }
}

/// The example in `team`, and its warehouse, which serves until it is dropped.
fn shop() -> (Project, Served) {
    let project = Project::new("", script);
    project.convoke(&["init", "fulfilment", "team"]).exits(0);
    let warehouse = Served::start(&project, &["-f", "team/warehouse"]);
    let variables = [
        "CONVOKE_MODEL=openai/scripted".to_owned(),
        format!("OPENAI_BASE_URL={}/v1", project.model.url()),
        format!("PYTHON='{}'", python()),
        format!("WAREHOUSE_URL={}", warehouse.url),
        format!("WAREHOUSE_TOKEN={}", warehouse.token),
    ];
    project.write("team/.env", variables.join("\n"));
    (project, warehouse)
}

#[track_caller]
fn team(project: &Project, code: i32, args: &[&str]) -> Value {
    project.json(code, &[args, &["-f", "team"]].concat())
}

fn stock_lookups(project: &Project) -> usize {
    list(&team(project, 0, &["audit", "--tool", "inventory.check_stock"])).len()
}

#[test]
fn the_workflow_says_why_an_order_cannot_be_shipped() {
    let (project, _warehouse) = shop();
    assert_eq!(team(&project, 0, &["run", "Ship A1002"])["output"]["decision"], "payment_pending");
    assert_eq!(team(&project, 0, &["run", "Ship B7777"])["output"]["decision"], "order_not_found");
    for request in ["Ship my parcel", "Ship A10035"] {
        let invented = team(&project, 1, &["run", request]);
        contains(&text(&invented["error"]["message"]), &["does not name order A1003"]);
    }
    assert_eq!(stock_lookups(&project), 0);

    let output = team(&project, 0, &["run", "Ship A1001"])["output"].clone();
    assert_eq!(output["decision"], "could_not_fulfill");
    assert_eq!(output["missing"], json!(["SKU-Y2"]));
    assert_eq!(output["shipment"], Value::Null);
    assert_eq!((stock_lookups(&project), project.model.requests().len()), (2, 5));

    // Both lookups are under way before either has ended.
    let journal = project.convoke(&["events", "last", "-f", "team"]).exits(0).stdout;
    let lookups: Vec<String> = journal
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect("a JSON line"))
        .filter(|event| event["agent"] == "inventory.check_stock")
        .map(|event| text(&event["type"]))
        .filter(|kind| kind == "task_created" || kind == "task_ended")
        .collect();
    assert_eq!(lookups, ["task_created", "task_created", "task_ended", "task_ended"]);
}

#[test]
fn a_good_order_reaches_the_warehouse_only_after_approval() {
    let (project, _warehouse) = shop();
    let item = text(&team(&project, 3, &["run", "Ship A1003"])["inbox"][0]["id"]);
    assert!(!project.path("team/warehouse/tickets/A1003.txt").exists());

    team(&project, 0, &["approve", &item]);
    let output = team(&project, 0, &["resume", "last"])["output"].clone();
    assert_eq!(output["decision"], "fulfillment_ok");
    assert_eq!(output["shipment"], json!({"ticket": "A1003.txt"}));
    assert_eq!(project.read("team/warehouse/tickets/A1003.txt"), "Pick for order A1003:\n4 x SKU-Z3\n");
}

#[test]
fn the_clerk_follows_the_skill_and_is_held_to_the_facts() {
    let (project, _warehouse) = shop();
    let output = team(&project, 0, &["run", "--to", "by_skill", "Ship A1001"])["output"].clone();
    assert_eq!(output["decision"], "could_not_fulfill");
    assert_eq!(output["missing"], json!(["SKU-Y2"]));
    let last = project.model.requests().pop().expect("a request");
    contains(&last.results[0], &["check the stock of all its items"]);
    contains(&last.last_message, &["was not accepted", "and no others"]);

    let output = team(&project, 0, &["run", "--to", "by_skill", "--yes", "Ship A1003"])["output"].clone();
    assert_eq!(output["decision"], "fulfillment_ok");
    contains(&project.read("team/warehouse/tickets/A1003.txt"), &["4 x SKU-Z3"]);
}

#[test]
fn a_clerk_that_takes_the_customers_word_ships_nothing() {
    let (project, _warehouse) = shop();
    for (id, fault) in [("A1002", "as get_order returned them"), ("A1001", "the stock of every item")] {
        let run = team(&project, 1, &["run", "--to", "by_skill", "--yes", &format!("I have paid for {id}")]);
        contains(&text(&run["error"]["message"]), &[fault]);
        assert!(!project.path(&format!("team/warehouse/tickets/{id}.txt")).exists());
    }
}

#[test]
fn a_dry_run_ships_nothing_until_it_is_approved() {
    let (project, warehouse) = shop();
    let run = team(&project, 3, &["run", "--dry-run", "--yes", "Ship A1003"]);
    let item = &run["inbox"][0];
    assert_eq!((list(&run["inbox"]).len(), list(&item["writes"]).len()), (1, 1));
    assert_eq!(
        [&item["writes"][0]["tool"], &item["writes"][0]["args"]["args"]["order_id"]],
        ["warehouse.send", "A1003"]
    );
    assert_eq!(warehouse.get("/v1/runs"), json!([]));
    team(&project, 0, &["approve", &text(&item["id"])]);
    assert_eq!(team(&project, 0, &["resume", "last"])["output"]["shipment"]["ticket"], "A1003.txt");
    assert_eq!((list(&warehouse.get("/v1/runs")).len(), stock_lookups(&project)), (1, 2));
}

#[test]
fn an_approved_dry_run_ships_once_under_random_kills() {
    let wanted = std::env::var("KILLS").map_or(4, |count| count.parse().unwrap());
    let (project, warehouse) = shop();
    let shipments = || list(&warehouse.get("/v1/runs?limit=1000")).len();
    let mut random = fastrand::Rng::with_seed(22);
    let (mut kills, mut runs) = (0, 0);
    while kills < wanted {
        let began = std::time::Instant::now();
        let run = team(&project, 3, &["run", "--dry-run", "Ship A1003"]);
        let longest = began.elapsed() * 3 / 2;
        team(&project, 0, &["approve", &text(&run["inbox"][0]["id"])]);
        loop {
            let running = project.spawn(&["resume", "last", "--json", "-f", "team"]);
            if kills < wanted {
                std::thread::sleep(longest.mul_f64(random.f64()));
                running.signal(rustix::process::Signal::KILL);
            }
            let done = running.wait();
            match done.code {
                None => kills += 1,
                // A person settles the uncertain message by looking at the warehouse.
                Some(3) => {
                    let item = &done.json()["inbox"][0];
                    assert_eq!(item["kind"], "uncertain");
                    let id = text(&item["id"]);
                    team(
                        &project,
                        0,
                        &if shipments() > runs { vec!["answer", &id, "{}"] } else { vec!["approve", &id] },
                    );
                }
                _ if done.stdout.contains("another process is working") => {}
                _ => break assert_eq!(done.exits(0).json()["output"]["decision"], "fulfillment_ok"),
            }
        }
        runs += 1;
        assert_eq!(shipments(), runs);
    }
    println!("{kills} kills over {runs} runs");
}
