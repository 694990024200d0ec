//! Listings, the audit trail and pruning.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::{Value, json};

#[test]
fn the_json_has_the_promised_fields() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}");
    project.run(3);
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    let shown = project.json(0, &["show", "last"]);
    assert_eq!(
        keys(&shown),
        "run state output error usage artifacts inbox definitions to input caller key thread started ended tasks"
    );
    assert_eq!(
        keys(&shown["tasks"][1]),
        "id parent step agent state waiting_for since started attempt output error usage"
    );
    assert_eq!(keys(&shown["inbox"][0]), "id kind run task agent since expires about call tool args schema");
    for (seq, event) in (1..).zip(project.events()) {
        assert!(keys(&event).starts_with("seq time run task agent type") && event["seq"] == seq, "{event}");
    }
    assert_eq!(project.json(1, &["show", "nope"])["error"]["kind"], "refused");
}

#[test]
fn the_audit_trail_filters_by_run_agent_tool_and_time() {
    let cluster = "
        entry: w
        agents: {clerk: {instructions: Clerk., tools: [shop]}}
        workflows: {w: {steps: {a: {tool: shop.pay, args: {amount: 1}}, b: {needs: [a], agent: clerk, task: x}}}}";
    let project = Project::new(cluster, |seen| {
        if seen.turn == 0 { Reply::call("shop__refund", json!({"amount": 5})) } else { Reply::text("ok") }
    });
    let first = text(&project.json(0, &["run", "--yes", "--by", "lead"])["run"]);
    let between = jiff::Timestamp::now().to_string();
    project.run(3);
    project.json(0, &["reject", &project.item("approval")]);
    project.resume(0);
    let trail = |filter: &[&str]| -> Vec<String> {
        let calls = list(&project.json(0, &[&["audit"], filter].concat()));
        let line = |call: &Value| {
            ["agent", "tool", "args", "outcome", "approved_by", "decided_by"]
                .map(|key| call[key].to_string().replace('"', ""))
                .join(" ")
        };
        calls.iter().map(line).collect()
    };
    let [paid, approved, rejected] = [
        "w shop.pay {amount:1} ok null null",
        "clerk shop.refund {amount:5} ok lead (--yes) null",
        "clerk shop.refund {amount:5} rejected null tester",
    ];
    assert_eq!(trail(&[]), [paid, approved, paid, rejected]);
    assert_eq!(trail(&["--run", &first]), [paid, approved]);
    assert_eq!(trail(&["--agent", "clerk"]), [approved, rejected]);
    assert_eq!(trail(&["--tool", "shop.p*"]), [paid, paid]);
    assert_eq!(trail(&["--since", &between, "--tool", "refund"]), [rejected]);
    assert_eq!(trail(&["--since", "1h", "--until", &between]), [paid, approved]);
}

#[test]
fn prune_removes_old_finished_runs_and_nothing_else() {
    let project = unscripted(
        "workflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}, artifacts: {a.txt: a.j2}}}",
    );
    project.write("a.j2", "the same bytes in every run");
    let waiting = text(&project.run(3)["run"]);
    let finished = project.json(0, &["run", "--yes"])["run"].clone();
    let before = project.convoke(&["events", &waiting]).stdout;
    assert_eq!(project.json(0, &["prune"])["runs"], json!([]));
    assert_eq!(project.json(0, &["prune", "--older-than", "0s", "--dry-run"])["runs"], json!([finished]));
    assert_eq!(project.json(0, &["prune", "--older-than", "0s"])["runs"], json!([finished]));
    assert_eq!(
        (list(&project.json(0, &["runs"])).len(), project.convoke(&["events", &waiting]).stdout),
        (1, before)
    );
    project.json(0, &["resume", &waiting, "--yes", "--out", "out"]);
    assert_eq!(project.read("out/a.txt"), "the same bytes in every run");
}
