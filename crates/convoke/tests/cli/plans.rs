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
            json!({"steps": [step("A", &[]), step("B", &["A"]), step("C", &[]), step("D", &["B", "C"])], "result": "D"}),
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
            json!({"steps": [step("ok", &[]), {"id": "a", "agent": "Researcher ", "task": "x"}, {"id": "b", "agent": "nobody", "task": "x"}]}),
        ),
        1 => Reply::call(
            "plan",
            json!({"steps": [step("a", &["b"]), step("b", &["a"]), step("c", &["ghost"])]}),
        ),
        2 => Reply::call(
            "plan",
            json!({"steps": [{"id": "a", "agent": "clerk", "task": "x", "args": {"id": 1}}]}),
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
            json!({"steps": [{"id": "a", "agent": "looper", "task": "x"}, step("b", &[]), step("c", &["a"])], "result": "c"}),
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
    let cluster = "limits: {hops: 2}\nagents: {a: {description: Passes every job further down., instructions: Pass., delegates: [a]}}";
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
            json!({"steps": [{"id": "a", "agent": "clerk", "task": "Look it up.", "args": {"id": "A1"}}], "result": "a"}),
        ),
        _ => Reply::call("finish", json!({"next": 1})),
    });
    project.run(0);
    insta::assert_json_snapshot!(project.model.seen().into_iter().map(|seen| seen.body).collect::<Vec<_>>());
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

#[test]
fn a_held_model_whose_plan_was_refused_plans_chains_that_the_runtime_wires() {
    let cluster = "
        entry: lead
        agents:
          lead: {instructions: Lead., delegates: [free], must_use: [plan]}
          free: {instructions: Free.}";
    let plan = |steps: &[Value], result: Option<&str>| json!({"calls": [{"tool": "plan", "args": {"steps": steps, "result": result}}]});
    let step = |task: &str| json!({"agent": "free", "task": task});
    let graph = plan(&[json!({"id": "a", "agent": "free", "task": "A", "needs": ["order_id"]})], None);
    let (first, second) = (plan(&[step("A"), step("B")], None), plan(&[step("C"), step("D")], Some("last")));
    let (unknown_result, too_long) = (plan(&[step("A")], Some("4")), plan(&vec![step("A"); 13], None));
    let replies = [&graph, &first, &second].map(ToString::to_string);
    let project = Project::new(cluster, move |seen| match role(seen) {
        ("Lead", turn) => Reply::text(&replies[turn]),
        _ => Reply::text(format!("did-{}", &seen.task[..1])),
    });
    project.edit("base_url:", "tool_mode: json, base_url:");
    assert_eq!(project.run(0)["output"], "did-D");

    let (lead, steps): (Vec<_>, Vec<_>) =
        project.model.seen().into_iter().partition(|seen| role(seen).0 == "Lead");
    let given = steps.iter().map(|seen| {
        String::from_iter(
            "ABCD".chars().filter(|step| seen.body.to_string().contains(&format!("did-{step}"))),
        )
    });
    assert_eq!(Vec::from_iter(given), ["", "A", "AB", "ABC"]);
    let admitted = lead.iter().map(|seen| {
        let schema =
            convoke_core::schema::Schema::new(seen.body["response_format"]["json_schema"]["schema"].clone());
        [&graph, &first, &second, &unknown_result, &too_long].map(|plan| schema.check(plan).is_ok())
    });
    let chains = [false, true, true, false, false];
    assert_eq!(Vec::from_iter(admitted), [[true, false, false, false, false], chains, chains]);
}
