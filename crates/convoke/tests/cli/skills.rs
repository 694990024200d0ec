//! Skills at work: dependencies, narrowing, schemas, files and scripts.

use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

fn load(name: &str) -> Reply {
    Reply::call("load_skill", json!({"name": name}))
}

/// Makes these calls, a turn each, and then answers.
fn calling(calls: Vec<(&'static str, Value)>) -> impl Fn(&ReceivedRequest) -> Reply {
    move |seen| {
        calls
            .get(seen.turn)
            .map_or_else(|| Reply::text("done"), |(tool, args)| Reply::call(tool, args.clone()))
    }
}

fn results(project: &Project) -> Vec<String> {
    project.model.requests().pop().expect("a request").results
}

const ALL: &str = "skills: [skills]\
    \nagents: {a: {instructions: Work., tools: [shop.get_*, shop.echo, shop.pay], skills: ['*']}}";

#[test]
fn dependencies_load_first_and_once() {
    let project = Project::new(&ALL.replace("'*'", "full"), |seen| {
        if seen.turn == 0 { load("full") } else { Reply::text("done") }
    });
    skill(&project, "base", "", "BASE");
    skill(&project, "front", "dependencies: [base]", "FRONT");
    skill(&project, "back", "metadata: {dependencies: base}", "BACK");
    skill(&project, "full", "Dependencies: front, back", "FULL");
    project.run(0);
    assert_eq!(
        results(&project),
        ["The skill `base`:\nBASE\n\nThe skill `front`:\nFRONT\n\nThe skill `back`:\nBACK\n\
             \nThe skill `full`:\nFULL"]
    );
    assert!(!project.model.requests()[0].system.contains("front"));
}

#[test]
fn a_skill_that_is_loaded_or_preloaded_is_not_sent_again() {
    let project = Project::new(&ALL.replace("['*']", "late, preload: early"), |seen| {
        let names = ["late", "late", "early", "early", "early", "base"];
        names.get(seen.turn).map_or_else(|| Reply::text("done"), |name| load(name))
    });
    skill(&project, "base", "", "BASE");
    skill(&project, "early", "dependencies: base", "EARLY");
    skill(&project, "late", "", "LATE");
    project.run(0);
    let results = results(&project);
    assert_eq!(results[0], "LATE");
    contains(&results[1], &["`late` is already loaded"]);
    contains(&results[4], &["`early` is already loaded"]);
    contains(&results[5], &["`base` is already loaded"]);
}

#[test]
fn a_model_that_is_held_to_a_schema_can_load_only_what_it_lacks() {
    let loads = [json!({"name": "late"}), json!({"name": "early", "file": "notes.md"})];
    let project = Project::new(&ALL.replace("['*']", "late, preload: early"), move |seen| {
        let call = loads.get(seen.turn).map(|args| json!({"tool": "load_skill", "args": args}));
        Reply::text(
            json!({"calls": [call.unwrap_or(json!({"tool": "reply", "args": {"text": "done"}}))]})
                .to_string(),
        )
    });
    project.edit("base_url:", "tool_mode: json, base_url:");
    skill(&project, "early", "", "EARLY");
    skill(&project, "late", "", "LATE");
    project.write("skills/early/notes.md", "NOTES");
    project.run(0);
    let choices = |seen: &ReceivedRequest| {
        let calls = &seen.body["response_format"]["json_schema"]["schema"]["properties"]["calls"];
        let calls = list(&calls["anyOf"][0]["items"]["anyOf"]);
        let loads = calls
            .iter()
            .map(|call| &call["properties"])
            .filter(|call| call["tool"]["enum"][0] == "load_skill");
        let args = loads.map(|call| &call["args"]["properties"]);
        args.map(|args| json!([args["name"]["enum"], args["file"]["enum"]])).collect::<Value>()
    };
    assert_eq!(
        project.model.requests().iter().map(choices).collect::<Value>(),
        json!([[[["late"], null], [["early"], ["notes.md"]]], [[["early"], ["notes.md"]]], []])
    );
}

#[test]
fn a_cycle_or_a_missing_skill_is_named() {
    let project = Project::new(&ALL.replace("'*'", "own, ping, lost"), |_| Reply::text("done"));
    skill(&project, "own", "dependencies: own", "");
    skill(&project, "ping", "dependencies: pong", "");
    skill(&project, "pong", "dependencies: ping", "");
    skill(&project, "lost", "dependencies: pang", "");
    skill(&project, "software", "dependencies: python>=3.8, pandas", "");
    project.convoke(&["run", "Go."]).exits(2).says(&[
        "own → own",
        "ping → pong → ping",
        "`lost` depends on `pang`",
    ]);
    project.edit("own, ping, lost", "'*'");
    project.convoke(&["run", "Go."]).exits(0).says(&["left out", "shows 3 more"]);
    let system = &project.model.requests()[0].system;
    assert!(system.contains("- software") && !system.contains("ping"), "{system}");
}

#[test]
fn loaded_skills_allow_together_what_any_lists_and_never_more_than_the_agent_has() {
    let project = Project::new(ALL, |seen| match seen.turn {
        0 => Reply::call("shop__pay", json!({"amount": 1})).and_call("load_skill", json!({"name": "orders"})),
        1 => {
            Reply::call("shop__refund", json!({"amount": 2})).and_call("load_skill", json!({"name": "plain"}))
        }
        2 => load("stock"),
        _ => Reply::text("done"),
    });
    skill(&project, "orders", "allowed-tools: get_order shop.refund Bash(git add:*)", "");
    skill(&project, "plain", "allowed-tools: Read, Write", "");
    skill(&project, "stock", "allowed_tools: [shop.get_st*]", "");
    project
        .convoke(&["run", "Go."])
        .exits(0)
        .says(&["`orders` names tools that no server here has", "`Bash(git add:*)`"]);
    let offered: Vec<_> =
        project.model.requests().iter().map(|seen| seen.tools.join(" ").replace("shop__", "")).collect();
    assert_eq!(
        offered,
        [
            "get_order get_stock echo pay load_skill",
            "get_order load_skill",
            "get_order load_skill",
            "get_order get_stock load_skill"
        ]
    );
    contains(&results(&project)[0], &["shop.pay was not run", "`allowed-tools` of the skill `orders`"]);
    contains(&results(&project)[2], &["there is no tool `shop__refund`"]);
    assert_eq!(project.paid(), [""; 0]);
}

#[test]
fn a_skill_skips_no_approval() {
    let project = Project::new(
        "skills: [skills]\nagents: {a: {instructions: Work., tools: shop, preload: refunds}}",
        calling(vec![("shop__refund", json!({"amount": 1}))]),
    );
    skill(&project, "refunds", "allowed-tools: refund", "Refund with care.");
    project.run(3);
    let seen = &project.model.requests()[0];
    contains(&seen.system, &["Refund with care."]);
    assert_eq!((&seen.tools, project.paid().len()), (&vec!["shop__refund".into()], 0));
}

#[test]
fn allowed_domains_hold_for_arguments_and_at_each_redirect() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let status = if head[0].contains("/away") {
                format!("302 Found\r\nLocation: http://localhost:{port}/")
            } else {
                "200 OK".into()
            };
            drop(write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: 4\r\nConnection: close\r\
                 \n\r\npage"
            ));
        }
    });
    let fetch = |address: String| ("web__fetch", json!({"url": address}));
    let calls = vec![
        fetch(format!("http://127.0.0.1:{port}/")),
        fetch(format!("http://localhost:{port}/")),
        fetch(format!("http://127.0.0.1:{port}/away")),
    ];
    let project = Project::new(
        "skills: [skills]\nmcp_servers: {web: {builtin: web, allow: [localhost]}}\
         \nagents: {a: {instructions: Work., tools: web, preload: site}}",
        calling(calls),
    );
    skill(&project, "site", "allowed-domains: [127.0.0.1]", "");
    project.run(0);
    let results = results(&project);
    assert_eq!(results[0], "page");
    results[1..3].iter().for_each(|result| {
        contains(result, &["localhost is not among the `allowed-domains` of the skill `site`"])
    });
}

#[test]
fn no_path_or_link_leads_out_of_a_skill_and_its_tests_stay_hidden() {
    let read = |file: &str| ("load_skill", json!({"name": "s", "file": file}));
    let files =
        ["./references/a.md", "../../private.txt", "link.txt", "folder/private.txt", "tests/test_cases.yaml"];
    let project = Project::new(ALL, calling(files.map(read).into()));
    skill(&project, "s", "", "BODY");
    project.write("skills/s/references/a.md", "参考");
    project.write("skills/s/tests/test_cases.yaml", "# PRIVATE");
    project.write("private.txt", "PRIVATE");
    std::os::unix::fs::symlink(project.path("private.txt"), project.path("skills/s/link.txt")).unwrap();
    std::os::unix::fs::symlink("../..", project.path("skills/s/folder")).unwrap();
    project.run(0);
    let results = results(&project);
    contains(&results[0], &["BODY", "参考"]);
    assert!(
        results[1..].iter().all(|result| result.contains("has no text file") && !result.contains("PRIVATE")),
        "{results:?}"
    );

    skill(&project, "s", "output-schema: ../../private.txt", "");
    project
        .convoke(&["skill", "check"])
        .exits(2)
        .says(&["its output schema cannot be used", "link.txt:1: warning: this link is left out"]);
}

#[test]
fn declared_schemas_are_enforced() {
    let project = Project::new(ALL, |seen| match seen.turn {
        0 => load("typed"),
        1 => Reply::call("load_skill", json!({"name": "typed", "input": {"id": "A1"}})),
        2 => Reply::text("prose"),
        3 => Reply::call("finish", json!({"n": "one"})),
        _ => Reply::call("finish", json!({"n": 1})),
    });
    skill(
        &project,
        "typed",
        "input-schema: {type: object, required: [id]}\nmetadata: {output-schema: out.json}",
        "BODY",
    );
    project.write(
        "skills/typed/out.json",
        r#"{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}"#,
    );
    assert_eq!(project.run(0)["output"], json!({"n": 1}));
    contains(&results(&project)[0], &["needs an `input` that fits"]);
    contains(&results(&project)[2], &["does not fit its schema", "/n"]);

    project.edit("skills: ['*']", "preload: typed");
    project.convoke(&["run", "{}"]).exits(2).says(&["\"id\" is a required property"]);
}

const SCRIPTED: &str = "
    skills: [skills]
    mcp_servers: {shell: {builtin: shell, root: work, rules: {run_script: read}}}
    agents: {a: {instructions: Work., tools: shell.run_script, skills: tidy, checks: [{script: tidy/scripts/check.sh, args: [ok]}]}}";

#[test]
fn scripts_run_confined_for_the_model_and_as_a_check() {
    let script = |name: &str| {
        Reply::call(
            "shell__run_script",
            json!({"skill": "tidy", "script": name, "args": ["$(echo 甲)"], "stdin": {"a": 1}}),
        )
    };
    let project = Project::new(SCRIPTED, move |seen| match seen.turn {
        0 | 2 => script("scripts/show.sh"),
        1 => load("tidy"),
        3 => script("scripts/../../../shop.py"),
        4 => Reply::text("wrong"),
        _ => Reply::text("ok"),
    });
    skill(&project, "tidy", "", "");
    project.write("skills/tidy/data.txt", "kept");
    project.write(
        "skills/tidy/scripts/show.sh",
        "echo \"$1\" \"$(cat)\" \"$(cat \"$(dirname \"$0\")/../data.txt\")\"\r\ncat ../.env || true\r\n",
    );
    project.write(
        "skills/tidy/scripts/check.sh",
        "#!/bin/sh\n[ \"$(cat)\" = \"$1\" ] || { echo say $1; exit 1; }\n",
    );
    assert_eq!(project.run(0)["output"], "ok");
    let (seen, results) = (project.model.requests(), results(&project));
    assert_eq!((&seen[0].tools, seen[2].tools.len()), (&vec!["load_skill".into()], 2));
    contains(&results[0], &["`tidy` is not loaded"]);
    contains(&results[2], &[r#"$(echo 甲) {\"a\":1} kept"#, "Permission denied"]);
    contains(&results[3], &["has no scripts/../"]);
    contains(&seen[5].last_message, &["say ok"]);

    project.edit(", rules: {run_script: read}", "");
    assert_eq!(project.run(3)["inbox"][0]["tool"], "shell.run_script");
}

#[test]
fn a_large_catalogue_is_searched_instead_of_listed() {
    let project = Project::new(
        ALL,
        calling(vec![("find_skills", json!({"query": "退款"})), ("load_skill", json!({"name": "退款"}))]),
    );
    (0..30).for_each(|n| skill(&project, &format!("other-{n}"), "", ""));
    skill(&project, "退款", "", "先查订单。");
    project.run(0);
    assert!(!project.model.requests()[0].body.to_string().contains("other-1"));
    assert_eq!(results(&project), ["- 退款: Use when it is about 退款.", "先查订单。"]);
}

#[test]
fn a_skill_that_holds_a_secret_reaches_no_model_and_no_output() {
    let cluster = format!(
        "{ALL}\nmcp_servers: {{shop: {{command: '${{PYTHON}}', args: [-IS, shop.py], env: {{TOKEN: \
         '${{TOKEN}}'}}}}}}"
    );
    let project = Project::new(&cluster, calling(vec![("load_skill", json!({"name": "outer"}))]));
    project.write(".env", project.read(".env") + "TOKEN=hunter2hunter2\n");
    skill(&project, "leaky", "", "");
    skill(&project, "outer", "dependencies: leaky", "");
    skill(&project, "fine", "", "");
    project.write("skills/leaky/notes.md", "\nLog in with hunter2hunter2.");
    let run =
        project.convoke(&["run", "Go."]).exits(0).says(&["notes.md holds one of the cluster's secrets"]);
    let check = project.convoke(&["skill", "check"]).exits(2).says(&["notes.md:2: error"]);
    let sent: String = project.model.requests().iter().map(|seen| seen.body.to_string()).collect();
    assert!(!format!("{run:?}{check:?}{sent}").contains("hunter2") && !sent.contains("leaky"));
    project.edit("'*'", "outer");
    project.convoke(&["check"]).exits(2).says(&["depends on `leaky`"]);
}
