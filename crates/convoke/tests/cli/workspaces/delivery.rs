//! `deliver`: which files become artifacts, and under which names.

use super::*;

fn artifacts(project: &Project) -> Vec<String> {
    list(&project.json(0, &["show", "last"])["artifacts"]).iter().map(|file| text(&file["name"])).collect()
}

#[test]
fn a_reports_pictures_come_with_it_and_a_missing_one_is_named() {
    let project = team("");
    let make = "mkdir out 图; printf '\\211PNG' > 图/a.png; echo draft > notes; \
        echo '![a](../图/a.png) ![b](gone.png)' > out/报告.md";
    let shown = turn(
        &project,
        &["--out", "got"],
        &[sh(make), deliver("./out/报告.md"), deliver("nope"), deliver("../owner")],
    );
    assert_eq!(artifacts(&project), ["out/报告.md", "图/a.png"]);
    assert_eq!(std::fs::read(project.path("got/图/a.png")).unwrap(), b"\x89PNG");
    contains(&shown[1], &[r#""left_out":{"gone.png""#]);
    contains(&shown[2], &["there is no `nope`", "`notes`"]);
    contains(&shown[3], &["outside the workspace"]);
    project.convoke(&["replay", "last"]).exits(0);
}

#[test]
fn a_folder_comes_without_what_tools_make_and_a_second_delivery_replaces_the_first() {
    let project = team("");
    let make = "mkdir -p app/node_modules/x; touch app/node_modules/x/i.js; echo 1 > app/.config; echo old > app/main.py; \
        ln -s /etc/hostname app/link";
    let shown = turn(
        &project,
        &["--out", "got"],
        &[sh(make), deliver("app/"), sh("echo new > app/main.py"), deliver("app/main.py")],
    );
    assert_eq!(artifacts(&project), ["app/.config", "app/main.py"]);
    assert_eq!(project.read("got/app/main.py"), "new\n");
    contains(&shown[1], &["app/link", "app/node_modules"]);
}

#[test]
fn an_image_keeps_its_name_for_the_model_and_over_a2a_and_mcp() {
    let project = team("");
    let server = Served::start(&project, &[]);
    let input = request(&[
        sh("printf '\\211PNG' > chart.png"),
        json!(["files__read", {"path": "chart.png"}]),
        deliver("chart.png"),
    ]);
    let task = server.rpc("a", "SendMessage", json!({"message": message(&input)}));
    contains(&task["result"]["task"]["artifacts"][1].to_string(), &["chart.png", "iVBORw=="]);
    contains(&project.model.requests().pop().unwrap().results[1], &[r#""name":"chart.png""#]);

    let client = unscripted(&format!(
        "mcp_servers: {{team: {{url: '{}/mcp', headers: {{Authorization: 'Bearer {}'}}}}}}\nagents: {{a: {{instructions: A.}}}}",
        server.url, server.token
    ));
    client
        .convoke(&["mcp", "call", "team.a", &json!({"request": input}).to_string(), "--out", "out"])
        .exits(0);
    assert_eq!(std::fs::read(client.path("out/chart.png")).unwrap(), b"\x89PNG");
}

#[test]
fn only_an_agent_that_can_make_files_is_offered_it() {
    let project = team("");
    project.edit("[files, shell, db], ask_user: true", "[files.read]");
    turn(&project, &[], &[]);
    let request = &project.model.requests()[0];
    assert_eq!(request.tools, ["files__read"]);
    assert!(request.bytes < 600, "{}", request.body);
}
