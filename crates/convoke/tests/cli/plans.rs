//! Plans made by a model.

use crate::team::*;
use convoke_testkit::{Gate, Project, Reply};
use serde_json::{Value, json};

const TEAM: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., delegates: [researcher, looper, clerk]}
      researcher: {description: Finds facts about one topic., instructions: Research.}
      looper: {description: Goes round in circles., instructions: Loop., tools: [shop.echo], limits: {turns: 2}}
      clerk:
        description: Looks up one order by its id.
        instructions: Clerk.
        input: {type: object, required: [id], properties: {id: {type: string}}}
        output: {type: object, required: [next]}";

fn step(id: &str, needs: &[&str]) -> Value {
    json!({"id": id, "agent": "researcher", "task": id, "needs": needs})
}

#[test]
fn a_step_starts_as_soon_as_its_own_needs_are_done() {
    let slow = Gate::new();
    let gate = slow.clone();
    let project = Project::new(TEAM, move |seen| match (role(seen).0, &seen.task[..1]) {
        ("Lead", _) => Reply::call(
            "plan",
            json!({
                "steps": [step("A", &[]), step("B", &["A"]), step("C", &[]), step("D", &["B", "C"])],
                "result": "D",
            }),
        ),
        (_, "C") => Reply::text("out-C").held(&gate),
        (_, id) => Reply::text(format!("out-{id}")),
    });
    let running = project.spawn(&["run", "Go."]);
    project.wait_for_event("main/B", "task_ended");
    assert_eq!(
        project.states(),
        ["main waiting_subagent", "main/A completed", "main/C running", "main/B completed"]
    );
    slow.open();
    assert_eq!(running.wait().exits(0).stdout, "out-D\n");
    let last: Vec<_> =
        asked(&project, "Research").into_iter().filter(|seen| seen.task.starts_with('D')).collect();
    assert_eq!((last.len(), asked(&project, "Lead").len()), (1, 1));
    assert_eq!(
        last[0].task,
        "D\n\nThe original request: Go.\n\nOutput of `B`:\nout-B\n\nOutput of `C`:\nout-C"
    );
}

#[test]
fn a_wrong_plan_runs_nothing_and_the_model_is_told_why() {
    let project = Project::new(TEAM, |seen| match seen.turn {
        0 => Reply::call(
            "plan",
            json!({
                "steps": [
                    step("ok", &[]),
                    {"id": "a", "agent": "Researcher ", "task": "x"},
                    {"id": "b", "agent": "nobody", "task": "x"},
                ],
            }),
        ),
        1 => Reply::call(
            "plan",
            json!({"steps": [step("a", &["b"]), step("b", &["a"]), step("c", &["ghost"])]}),
        ),
        2 => Reply::call(
            "plan",
            json!({"steps": [{"id": "a", "agent": "clerk", "task": "x", "args": {"id": [1]}}]}),
        ),
        _ => Reply::text(seen.results.join("\n")),
    });
    let told = text(&project.run(0)["output"]);
    contains(
        &told,
        &[
            "`Researcher `",
            "`nobody`",
            "valid names are `researcher`, `looper`, `clerk`",
            "a → b → a",
            "`ghost`",
            "do not fit the input of `clerk`",
        ],
    );
    assert_eq!(project.states(), ["main completed"]);
}

#[test]
fn one_step_at_its_turn_limit_leaves_the_other_and_the_planner_can_replan() {
    let project = Project::new(TEAM, |seen| match role(seen) {
        ("Lead", 0) => Reply::call(
            "plan",
            json!({
                "steps": [{"id": "a", "agent": "looper", "task": "x"}, step("b", &[]), step("c", &["a"])],
                "result": "c",
            }),
        ),
        ("Lead", _) => Reply::call(
            "plan",
            json!({"steps": [step("d", &["b"])], "result": {"first": "b", "second": "d"}}),
        ),
        ("Loop", turn) => Reply::call("shop__echo", json!({"value": turn})),
        _ => Reply::text(format!("out-{}", &seen.task[..1])),
    });
    assert_eq!(project.run(0)["output"], json!({"first": "out-b", "second": "out-d"}));
    let report: Value = serde_json::from_str(&asked(&project, "Lead")[1].last).unwrap();
    assert_eq!((&report["a"]["state"], &report["a"]["error"]["kind"]), (&json!("failed"), &json!("turns")));
    assert_eq!(
        (&report["b"], &report["c"]),
        (&json!({"state": "completed", "output": "out-b"}), &json!({"state": "skipped"}))
    );
}

#[test]
fn from_carries_a_value_that_no_model_retypes() {
    let project = Project::new(TEAM, |seen| match role(seen).0 {
        "Lead" => Reply::call(
            "plan",
            json!({"result": "b", "steps": [
                {"id": "a", "agent": "clerk", "task": "first", "args": {"id": "A1"}},
                {"id": "b", "agent": "clerk", "task": "second", "args": {"id": {"from": "a.next"}}},
            ]}),
        ),
        _ => Reply::call("finish", json!({"next": "{{ 7 * 7 }} 订单"})),
    });
    project.run(0);
    contains(&asked(&project, "Clerk")[1].task, &[r#"Arguments: {"id":"{{ 7 * 7 }} 订单"}"#]);
}

#[test]
fn delegation_stops_at_the_hop_limit() {
    let cluster = "limits: {hops: 2}\
        \nagents: {a: {description: Passes every job further down., instructions: Pass., delegates: [a]}}";
    let project = Project::new(cluster, |seen| match seen.tools.len() {
        0 => Reply::text("did it myself"),
        _ => Reply::call("plan", json!({"steps": [{"id": "s", "agent": "a", "task": "x"}], "result": "s"})),
    });
    assert_eq!(project.run(0)["output"], "did it myself");
    assert_eq!(project.states(), ["main completed", "main/s completed", "main/s/s completed"]);
}

#[test]
fn waiting_parents_do_not_use_up_the_parallel_limit() {
    let project = Project::new(&format!("{TEAM}\n    limits: {{parallel: 1}}"), |seen| match role(seen) {
        ("Lead", 0) => Reply::call(
            "plan",
            json!({"steps": (0..6).map(|n| step(&format!("s{n}"), &[])).collect::<Vec<_>>()}),
        ),
        _ => Reply::text("ok").after(std::time::Duration::from_millis(10)),
    });
    project.run(0);
    assert_eq!((project.model.seen().len(), project.model.peak()), (8, 1));
}

#[test]
fn what_a_planner_and_its_specialist_are_sent() {
    let project = Project::new(&format!("{TEAM}\n    constraints: Be brief."), |seen| match role(seen).0 {
        "Lead" => Reply::call(
            "plan",
            json!({
                "steps": [{"id": "a", "agent": "clerk", "task": "Look it up.", "args": {"id": "A1"}}],
                "result": "a",
            }),
        ),
        _ => Reply::call("finish", json!({"next": 1})),
    });
    project.run(0);
    let bodies: Vec<_> = project.model.seen().into_iter().map(|seen| seen.body).collect();
    insta::assert_snapshot!(without_dates(&format!("{:#}", json!(bodies))));
}

#[test]
fn a_model_that_is_held_to_a_schema_must_state_needs_and_result_and_gives_args_only_where_they_are_declared()
{
    let cluster = "
        entry: lead
        agents:
          lead: {instructions: Lead., delegates: [free, typed], must_use: [plan]}
          free: {instructions: Free.}
          typed: {instructions: Typed., input: {type: object}}";
    let project = Project::new(cluster, |seen| {
        let step = json!({"id": "a", "agent": "free", "task": "Go.", "needs": []});
        let call = match role(seen) {
            ("Lead", 0) => json!({"tool": "plan", "args": {"steps": [step], "result": null}}),
            (name, _) => json!({"tool": "reply", "args": {"text": name}}),
        };
        Reply::text(json!({"calls": [call]}).to_string())
    });
    project.edit("base_url:", "tool_mode: json, base_url:");
    assert_eq!((project.run(0)["output"].clone(), project.states().len()), (json!("Lead"), 2));
    let calls =
        &project.model.seen()[0].body["response_format"]["json_schema"]["schema"]["properties"]["calls"];
    let plan = &calls["anyOf"][0]["items"]["anyOf"][0]["properties"]["args"];
    assert_eq!(plan["required"], json!(["steps", "result"]));
    let steps = list(&plan["properties"]["steps"]["items"]["anyOf"]);
    let shape = |step: &serde_json::Value| {
        json!([step["properties"]["agent"]["enum"], step["properties"]["args"], step["required"][3]])
    };
    assert_eq!(
        json!(steps.iter().map(shape).collect::<Vec<_>>()),
        json!([[["free"], null, "needs"], [["typed"], {"type": "object"}, "needs"]])
    );
}

fn chain(tasks: &[&str], result: Option<&str>) -> Value {
    let steps: Vec<_> = tasks.iter().map(|task| json!({"agent": "free", "task": task})).collect();
    json!({"tool": "plan", "args": {"steps": steps, "result": result, "in_order": true}})
}

fn graph(needs: &[&str]) -> Value {
    let step = json!({"id": "a", "agent": "free", "task": "Z", "needs": needs});
    json!({"tool": "plan", "args": {"steps": [step], "result": "a"}})
}

/// A lead in JSON mode that makes these calls, turn by turn.
fn held_lead(keys: &str, turns: Vec<Vec<Value>>) -> Project {
    let cluster = format!(
        "entry: lead\nagents:\n  lead: {{instructions: Lead., {keys}}}\n  free: {{instructions: Free.}}\
         \n  typed: {{instructions: Typed., input: {{type: object}}}}"
    );
    let project = Project::new(&cluster, move |seen| match role(seen) {
        ("Lead", turn) => Reply::text(json!({"calls": turns[turn]}).to_string()),
        _ => Reply::text(format!("did-{}", &seen.task[..1])),
    });
    project.edit("base_url:", "tool_mode: json, base_url:");
    project
}

/// Whether each of the lead's turns could have been this call.
fn admitted(project: &Project, call: &Value) -> Vec<bool> {
    let schemas = asked(project, "Lead")
        .into_iter()
        .map(|seen| seen.body["response_format"]["json_schema"]["schema"].clone());
    schemas
        .map(|schema| convoke_core::schema::Schema::new(schema).check(&json!({"calls": [call]})).is_ok())
        .collect()
}

#[test]
fn a_held_model_whose_plan_was_refused_plans_chains_that_the_runtime_wires() {
    let last = chain(&["D", "E"], Some("last"));
    let turns = vec![
        vec![graph(&["order_id"])],
        vec![chain(&["A", "B"], None), chain(&["C"], None)],
        vec![last.clone()],
    ];
    let project = held_lead("delegates: [free]", turns);
    assert_eq!(project.run(0)["output"], "did-E");
    let given = asked(&project, "Free").into_iter().map(|seen| {
        String::from_iter("ABCDE".chars().filter(|step| seen.task.contains(&format!("did-{step}"))))
    });
    assert_eq!(Vec::from_iter(given), ["", "A", "AB", "ABC", "ABCD"]);
    assert_eq!(admitted(&project, &graph(&[])), [true, false, false]);
    assert_eq!(admitted(&project, &last), [false, true, true]);
    for wrong in [chain(&["A"], Some("4")), chain(&[], Some("last")), chain(&["A"; 13], None)] {
        assert_eq!(admitted(&project, &wrong), [false; 3]);
    }
    assert_eq!(project.json(0, &["replay", "last"])["difference"], json!(null));
}

/// The accepted plans' steps, as `id: needs`.
fn wiring(project: &Project) -> Vec<String> {
    let events = project.events();
    let steps = events.iter().filter(|event| event["type"] == "plan_accepted");
    let steps = steps.flat_map(|event| list(&event["plan"]["steps"]));
    steps
        .map(|step| {
            format!(
                "{}: {}",
                text(&step["id"]),
                Vec::from_iter(list(&step["needs"]).iter().map(text)).join(" ")
            )
        })
        .collect()
}

#[test]
fn a_chain_is_bounded_and_so_is_what_its_steps_need() {
    let mut named = chain(&["A"], None);
    named["args"]["steps"][0]["id"] = "mine".into();
    let turns = [chain(&["A"; 13], None), named, chain(&["A"; 12], None), chain(&["B", "C"], Some("last"))];
    let project = held_lead("delegates: [free]", turns.map(|call| vec![call]).into());
    assert_eq!(project.run(0)["output"], "did-C");
    project.convoke(&["events", "last"]).says(&["give 1 to 12 steps", "steps have no `id` or `needs`"]);
    assert_eq!(wiring(&project)[13..], ["14: 2 3 4 5 6 7 8 9 10 11 12 13"]);
}

#[test]
fn a_chain_stops_at_a_failure_and_the_next_one_goes_round_it() {
    let turns = vec![vec![chain(&["A", "X", "B"], Some("last"))], vec![chain(&["C"], Some("last"))]];
    let project = held_lead("delegates: [free]", turns);
    project.edit("Free.}", "Free., checks: [{expr: output != 'did-X', message: No.}]}");
    assert_eq!(project.run(0)["output"], "did-C");
    assert_eq!(
        project.states()[1..],
        ["main/1 completed", "main/2 failed", "main/3 skipped", "main/4 completed"]
    );
    assert_eq!(wiring(&project)[3], "4: 1");
}

#[test]
fn a_chain_inside_a_chain_leaves_the_handles_of_what_its_planner_needs() {
    let mut outer = chain(&["A", "B"], Some("last"));
    outer["args"]["steps"][1]["agent"] = "middle".into();
    let cluster = "
        entry: lead
        agents:
          lead: {instructions: Lead., delegates: [free, middle]}
          middle: {instructions: Middle., delegates: [free]}
          free: {instructions: Free.}";
    let project = Project::new(cluster, move |seen| match role(seen).0 {
        "Lead" => Reply::call("plan", outer["args"].clone()),
        "Middle" => Reply::call("plan", chain(&["C"], Some("last"))["args"].clone()),
        _ => Reply::text("done"),
    });
    project.run(0);
    assert_eq!(wiring(&project), ["1: ", "2: 1", "2: "]);
}

#[test]
fn a_held_model_keeps_its_graphs_after_a_failed_check_or_where_a_delegate_takes_args() {
    let checked = "delegates: [free], checks: [{expr: output == 'never', message: Again.}]";
    for (keys, needs) in [(checked, &[][..]), ("delegates: [free, typed]", &["order_id"])] {
        let project = held_lead(keys, vec![vec![graph(needs)]; 3]);
        assert_eq!(project.run(1)["error"]["kind"], "mistake");
        assert_eq!(admitted(&project, &graph(&[])), [true; 3]);
    }
}
