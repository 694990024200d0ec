//! Plans made by a model.

use crate::team::*;
use convoke_testkit::{Project, Reply};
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
fn waiting_parents_do_not_use_up_the_parallel_limit() {
    let project = Project::new(&format!("{TEAM}\n    limits: {{parallel: 1}}"), |seen| match role(seen) {
        ("Lead", 0) => Reply::call(
            "plan",
            json!({"steps": (0..6).map(|n| step(&format!("s{n}"), &[])).collect::<Vec<_>>()}),
        ),
        _ => Reply::text("ok").delayed(std::time::Duration::from_millis(10)),
    });
    project.run(0);
    assert_eq!((project.model.requests().len(), project.model.peak_in_flight()), (8, 1));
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
    let bodies: Vec<_> = project.model.requests().into_iter().map(|seen| seen.body).collect();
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
        &project.model.requests()[0].body["response_format"]["json_schema"]["schema"]["properties"]["calls"];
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
        .map(|schema| {
            convoke_core::data::schema::Schema::new(schema).check(&json!({"calls": [call]})).is_ok()
        })
        .collect()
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
