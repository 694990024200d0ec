//! Several cluster files on one store.

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

const REFUND: &str = "name: shop\nworkflows: {w: {steps: {a: {tool: shop.refund, args: {amount: 1}}}}}";

/// With `staging.yaml` as an exact copy of the file.
fn with_staging(project: Project) -> Project {
    project.write("staging.yaml", project.read("cluster.yaml"));
    project
}

#[test]
fn no_command_or_server_acts_on_another_files_run() {
    let project = with_staging(unscripted(REFUND));
    let run = project.json(3, &["run", "-f", "staging.yaml", "--key", "k"]);
    let (id, item) = (text(&run["run"]), text(&run["inbox"][0]["id"]));
    project.convoke(&["approve", &item]).exits(1).says(&["belongs to the cluster `staging.yaml"]);
    project.json(0, &["approve", &item, "-f", "staging.yaml"]);
    for command in ["resume", "cancel"] {
        project.convoke(&[command, &id]).exits(1).says(&["belongs to the cluster `staging.yaml"]);
    }
    project.convoke(&["resume"]).exits(0).says(&["has 1 unfinished run", "nothing to resume"]);

    let served = Served::start(&project, &[]);
    served.call(&served.token, &format!("GET /v1/runs/{id}"), json!(null)).is(404);
    served.call(&token(&project, &["theirs", "-f", "staging.yaml"]), "GET /v1/runs", json!(null)).is(401);
    served.rests(&served.submit(json!({})), "input_required");
    assert_eq!((list(&served.get("/v1/runs")).len(), project.paid().len()), (1, 0));
    assert_ne!(project.json(3, &["run", "--key", "k"])["run"], run["run"]);

    project.json(0, &["resume", &id, "-f", "staging.yaml"]);
    assert_eq!(project.paid(), ["refund 1"]);
}

#[test]
fn events_memories_and_cached_results_stay_in_their_cluster() {
    let cluster = "
        agents: {a: {instructions: Work., memory: notes}}
        workflows:
          wait: {steps: {a: {wait_for: go}}}
          cached: {steps: {a: {tool: shop.echo, cache: 1h}}}";
    let project = with_staging(Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("remember", json!({"text": "Prices are made up."})),
        _ => Reply::text("Saved."),
    }));
    project.json(3, &["run", "--to", "wait", "--no-wait"]);
    assert_eq!(project.json(0, &["emit", "go", "-f", "staging.yaml"])["runs"], json!([]));
    project.json(0, &["run", "Go.", "--to", "a", "-f", "staging.yaml"]);
    let facts = |file| list(&project.json(0, &["memory", "list", "-f", file])).len();
    assert_eq!((facts("staging.yaml"), facts("cluster.yaml")), (1, 0));
    for file in ["staging.yaml", "cluster.yaml", "cluster.yaml"] {
        project.json(0, &["run", "--to", "cached", "-f", file]);
    }
    assert_eq!(project.calls("echo"), 2);
}

#[test]
fn a_run_stays_its_clusters_when_the_file_is_edited_or_moved_and_is_adopted_after_a_rename() {
    let project = unscripted(REFUND);
    project.json(3, &["run", "--store", "stores/shared"]);
    let inbox = |file| list(&project.json(0, &["inbox", "--store", "stores/shared", "-f", file])).len();
    project.edit("name: shop", "name: store");
    assert_eq!(inbox("cluster.yaml"), 1);
    project.write("moved/cluster.yml", project.read("cluster.yaml"));
    project.write("other/cluster.yaml", project.read("cluster.yaml").replace("name: store", "name: other"));
    project.write("team.yaml", project.read("cluster.yaml"));
    assert_eq!(["moved/cluster.yml", "other/cluster.yaml", "team.yaml"].map(inbox), [1, 0, 0]);

    let adopt =
        |name| project.convoke(&["store", "adopt", name, "--store", "stores/shared", "-f", "team.yaml"]);
    adopt("typo").exits(1).says(&["`cluster.yaml:shop`"]);
    adopt("cluster.yaml:shop").exits(0).says(&["1 run"]);
    assert_eq!(["team.yaml", "cluster.yaml"].map(inbox), [1, 0]);
}

#[test]
fn a_copy_that_changes_its_name_leaves_the_originals_runs() {
    let project = unscripted(REFUND);
    project.json(3, &["run", "--store", "stores/shared"]);
    let inbox = |file| list(&project.json(0, &["inbox", "--store", "stores/shared", "-f", file])).len();
    for (name, items) in [("name: shop", 1), ("name: other", 0), ("name: third", 0), ("", 0)] {
        project.write("copy/cluster.yaml", project.read("cluster.yaml").replace("name: shop", name));
        assert_eq!(["cluster.yaml", "copy/cluster.yaml"].map(inbox), [1, items], "{name}");
    }
    project.write("copy/cluster.yaml", "name: [");
    let unreadable = project.convoke(&["inbox", "--store", "stores/shared", "-f", "copy/cluster.yaml"]);
    unreadable.exits(1).says(&["does not say which of the store's clusters"]);

    project.edit("name: shop", "name: store");
    assert_eq!(inbox("cluster.yaml"), 0);
    project.convoke(&["store", "adopt", "cluster.yaml:shop", "--store", "stores/shared"]).exits(0);
    assert_eq!(inbox("cluster.yaml"), 1);
}

#[test]
fn a_tool_that_is_taken_from_an_agent_does_not_run_on_resume() {
    let project = desk("");
    project.json(3, &["run", "refund"]);
    project.json(0, &["approve", &project.item("approval")]);
    project.edit("tools: [shop.refund]", "tools: [shop.echo]");
    contains(&text(&project.resume(0)["output"]), &["there is no tool `shop__refund`"]);
    assert!(project.paid().is_empty());
}

#[test]
fn a_file_with_no_name_joins_a_shared_stores_cluster_only_if_it_is_a_copy() {
    let project = unscripted(&REFUND.replace("name: shop\n", ""));
    project.json(3, &["run", "--store", "stores/shared"]);
    let inbox = |file| project.convoke(&["inbox", "--store", "stores/shared", "-f", file]);
    project.edit("amount: 1", "amount: 2");
    inbox("cluster.yaml").exits(0).says(&["shop.refund"]);
    project.write("copy/cluster.yaml", project.read("cluster.yaml"));
    inbox("copy/cluster.yaml").exits(0).says(&["shop.refund"]);
    project.write("other/cluster.yaml", "workflows: {v: {steps: {a: {wait_for: go}}}}");
    inbox("other/cluster.yaml")
        .exits(1)
        .says(&["no `name` to tell them apart", "every copy the same `name`"]);
    project.write("broken/cluster.yaml", "name: [");
    inbox("broken/cluster.yaml").exits(1).says(&["does not say which of the store's clusters"]);
}

#[test]
fn a_token_made_without_a_cluster_file_does_not_reach_a_cluster_added_later() {
    let project = with_staging(unscripted(REFUND));
    project.json(3, &["run", "--store", "shared"]);
    project.write("empty/notes.txt", "");
    project.json(0, &["token", "create", "early", "--store", "shared", "-f", "empty"]);
    let tokens = |file| list(&project.json(0, &["token", "list", "--store", "shared", "-f", file])).len();
    assert_eq!(["cluster.yaml", "staging.yaml"].map(tokens), [1, 0]);
}

#[test]
fn a_reused_key_does_not_show_the_id_of_another_agents_run() {
    let project =
        unscripted("workflows: {a: {steps: {s: {tool: shop.echo}}}, b: {steps: {s: {tool: shop.echo}}}}");
    let first = text(&project.json(0, &["run", "--to", "a", "--key", "k"])["run"]);
    let refused = project.convoke(&["run", "--to", "b", "--key", "k"]);
    assert!(
        refused.stderr.contains("Use a new key") && !refused.stderr.contains(&first),
        "{}",
        refused.stderr
    );
}
