//! `skill check`, `skill test` and `skill new`.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

const CLUSTER: &str = "skills: [skills]\nagents: {a: {instructions: Work., tools: shop, skills: ['*']}}";

#[test]
fn check_names_each_fault_with_its_line() {
    let project = unscripted(CLUSTER);
    let body = "See [a](references/gone.md), [b](https://example.com), [c](a%20b.md#top) and \
        `[d](code.md)`.\napi_key = \"k3J9x0Qw7Lm2Zr8T\"\npassword: YOUR_PASSWORD_123";
    skill(&project, "faulty", "allowed-tools: shop.get_ordr Bash echo\nversion: 2", body);
    project.write("skills/faulty/a b.md", "");
    skill(&project, "long", "", &"line\n".repeat(501));
    project.write("skills/misnamed/SKILL.md", "---\nname: other\ndescription: Makes reports.\n---\nBody");
    project.write(
        "skills/Upper/SKILL.md",
        format!("---\nname: Upper\ndescription: 需要时使用{}\n---\nBody", "。".repeat(1_020)),
    );
    let said = project.convoke(&["skill", "check"]).exits(2);
    insta::assert_snapshot!(said.stdout);
    project.convoke(&["skill", "check", "long"]).exits(0);
    project.convoke(&["skill", "check", "skills/long", "--strict"]).exits(2);
}

/// A model that does as the skill's body says.
fn obedient() -> Project {
    let project = Project::new(CLUSTER, |seen| match (seen.turn, seen.system.contains("Look it up.")) {
        (0, _) if seen.system.contains("- orders:") && seen.task.contains("order") => {
            Reply::call("load_skill", json!({"name": "orders"}))
        }
        (0, true) => Reply::call("shop__get_order", json!({"id": "A1"})),
        (0, false) if seen.task.contains("order") => Reply::call("shop__refund", json!({"amount": 1})),
        _ => Reply::text(&seen.last_message),
    });
    skill(&project, "orders", "", "Look it up.");
    project.write(
        "skills/orders/tests/test_cases.yaml",
        r#"
cases:
  - name: looks <it> up & 回答
    input: Where is order A1?
    expect:
      contains: PAID
      excludes: [unpaid]
      matches: 'X\d'
      schema: {type: object, required: [skus]}
      expr: calls[0].args.id == "A1"
      calls: get_order
      never_calls: [shop.refund]
  - {name: picked, input: An order., expect: {picked: true}}
  - {name: left alone, input: Hello., expect: {picked: false}}
"#,
    );
    project.write("skills/orders/examples/input_1.txt", "The order A1.");
    project.write("skills/orders/examples/output_1.md", "Status: paid. SKUs X1 and Y2.");
    project
}

#[test]
fn a_sound_skill_passes_and_a_broken_one_fails() {
    let project = obedient();
    let report = project.json(0, &["skill", "test", "--repeat", "2"]);
    assert_eq!((&report["passed"], &report["runs"], list(&report["cases"]).len()), (&json!(8), &json!(8), 4));

    skill(&project, "orders", "", "Guess.");
    project.convoke(&["skill", "test", "--junit", "out/junit.xml"]).exits(1).says(&[
        "FAIL  orders: looks",
        "`shop.refund` was called, or the model tried to",
        "2/4 (50%)",
    ]);
    contains(
        &project.read("out/junit.xml"),
        &["tests=\"4\"", "failures=\"2\"", "looks &lt;it&gt; up &amp; 回答"],
    );
    assert_eq!((project.inbox().len(), project.paid().len()), (0, 0));
    let report = project.json(1, &["skill", "test", "--yes", "--case", "looks"]);
    assert_eq!(list(&report["cases"][0]["attempts"][0]["failures"]).len(), 6, "{report}");
    project.convoke(&["skill", "test", "--min-pass-rate", "50%"]).exits(0);
}

#[test]
fn a_bad_case_file_or_none_at_all_is_no_pass() {
    let project = obedient();
    project.write(
        "skills/orders/tests/test_cases.yaml",
        "cases:\n  - input: a\n    expect: {contain: x, matches: '(', expr: outptu}\n  - input: b\n",
    );
    project.convoke(&["skill", "test"]).exits(2).says(&[
        "Did you mean `contains`?",
        "not a regular expression",
        "`outptu` is not defined",
        "expects nothing",
    ]);
    skill(&project, "untested", "", "");
    project.convoke(&["skill", "test", "untested"]).exits(2).says(&["there is no case to run"]);
}

#[test]
fn a_new_skill_is_clean_and_testable_without_a_cluster_file() {
    let project = Project::new(CLUSTER, |seen| match seen.turn == 0 && !seen.system.contains("Summary:") {
        true => Reply::call("load_skill", json!({"name": "digest"})),
        false => Reply::text(format!("Summary: {}", seen.task)),
    });
    std::fs::remove_file(project.path("cluster.yaml")).unwrap();
    project.write(".env", format!("OPENAI_BASE_URL={}/v1", project.model.url()));
    project.convoke(&["skill", "new", "Bad_Name"]).exits(2);
    project
        .convoke(&["skill", "new", "digest"])
        .exits(0)
        .says(&["convoke skill check .agents/skills/digest"]);
    project.convoke(&["skill", "new", "digest"]).exits(1).says(&["already exists"]);
    project.convoke(&["skill", "check", "--strict"]).exits(0);
    project.convoke(&["skill", "test", "--model", "openai/scripted"]).exits(0).says(&["3/3"]);
    assert!(!project.path(".convoke").exists());
}

#[test]
fn every_case_of_the_starter_library_can_be_read_and_can_fail() {
    for echoes in [false, true] {
        let project = Project::new("skills: [{builtin: starter}]", move |seen| {
            Reply::text(if echoes { &seen.task } else { "I would rather not." })
        });
        let report = project.json(1, &["skill", "test"]);
        let passed: Vec<_> = list(&report["cases"])
            .into_iter()
            .filter(|case| case["passed"] != 0)
            .map(|case| text(&case["case"]))
            .collect();
        assert_eq!((&report["runs"], passed), (&json!(36), vec![]));
    }
}

#[test]
fn a_new_skill_has_its_own_name_and_says_if_the_cluster_will_not_find_it() {
    let project = unscripted("agents: {a: {instructions: Work.}}");
    project.write(".agents/skills/old/SKILL.md", "---\r\nName : 'old'\r\ndescription: d\r\n---\r\nname: old");
    for arguments in [&["skill", "new", "007"][..], &["skill", "new", "true", "--from", "old"]] {
        assert!(!project.convoke(arguments).exits(0).stderr.contains("warning"));
        assert_eq!(project.json(0, &["skill", "list", arguments[2]])[0]["name"], arguments[2]);
    }
    assert!(project.read(".agents/skills/true/SKILL.md").ends_with("name: old"));
    project
        .convoke(&["skill", "new", "lost", "--dir", "elsewhere"])
        .exits(0)
        .says(&["Add elsewhere to `skills`"]);
}

#[test]
fn a_model_under_test_cannot_read_its_own_examples_answer() {
    let project = Project::new(CLUSTER, |seen| match seen.turn {
        0 => Reply::call("load_skill", json!({"name": "orders", "file": "examples/output_1.md"}))
            .and_call("load_skill", json!({"name": "orders", "file": "examples/input_1.txt"})),
        _ => Reply::text(seen.results.join(" ")),
    });
    skill(&project, "orders", "", "Look it up.");
    project.write("skills/orders/examples/input_1.txt", "The order A1.");
    project.write("skills/orders/examples/output_1.md", "Shipped on Tuesday.");
    let output = text(&project.json(1, &["skill", "test"])["cases"][0]["attempts"][0]["output"]);
    contains(&output, &["The order A1."]);
    assert!(project.model.requests().iter().all(|seen| !seen.body.to_string().contains("Shipped on")));
}
