//! One agent: its loop, its tools, its skills and what it is sent.

use crate::team::*;
use convoke_testkit::{Project, Reply};
use serde_json::json;

const CLERK: &str = "agents: {clerk: {instructions: Clerk., tools: [shop]}}";

#[test]
fn the_answer_goes_to_stdout_and_progress_to_stderr() {
    let project =
        Project::new("agents: {a: {instructions: Greet.}}", |_| Reply::text("你好，世界 🌏").usage(100, 10));
    let done = project.convoke(&["run", "打个招呼"]).exits(0);
    assert_eq!(done.stdout, "你好，世界 🌏\n");
    contains(&done.stderr, &["main (a)  completed", "110 tokens"]);
    let seen = &project.model.requests()[0];
    assert_eq!((&*seen.system, &*seen.task, seen.tools.len()), ("Greet.", "打个招呼", 0));
    let run = project.json(0, &["show", "last"]);
    assert_eq!(
        run["usage"],
        json!({"input_tokens": 100, "output_tokens": 10, "cached_tokens": 0, "cost": 0.00012})
    );
}

#[test]
fn calls_in_one_turn_run_side_by_side_and_come_back_in_order() {
    // The first call can end only once the second has been made.
    let project = Project::new(CLERK, |seen| match seen.turn {
        0 => Reply::call("shop__echo", json!({"value": "slow", "hold": "paid"}))
            .and_call("shop__pay", json!({"amount": 1})),
        _ => Reply::text(seen.results.join(" | ")),
    });
    assert_eq!(project.run(0)["output"], r#"slow | {"done":1}"#);
}

#[test]
fn a_mistake_goes_back_to_the_model_and_runs_nothing() {
    let project = Project::new(CLERK, |seen| match seen.turn {
        0 => Reply::raw_call("shop__pay", r#"{"amount": "#),
        1 => Reply::call("shop__pay", json!({"amount": "ten"})),
        2 => Reply::call("pay now!", json!({})),
        _ => Reply::text(seen.results.join("\n")),
    });
    contains(
        &text(&project.run(0)["output"]),
        &[
            "not valid JSON",
            r#"at /amount: "ten" is not of type "integer""#,
            "no tool `pay now!`",
            "`shop__pay`",
        ],
    );
    assert_eq!(project.calls("pay"), 0);
}

#[test]
fn a_typed_answer_must_pass_its_schema_and_checks() {
    let cluster = "
        agents:
          clerk:
            instructions: Clerk.
            tools: [shop.get_order]
            input: {type: object, required: [id]}
            output: {type: object, required: [skus], properties: {skus: {type: array}}}
            checks: [{expr: 'output.skus | length > 0', message: Name an item.}, {grounded: output.skus}]
            artifacts: {'orders/{{ input.id }}.md': order.j2}";
    let project = Project::new(cluster, |seen| match seen.turn {
        0 => Reply::call("shop__get_order", json!({"id": "A1"})),
        1 => Reply::text("It has X1."),
        2 => Reply::call("finish", json!({"skus": "X1"})),
        3 => Reply::call("finish", json!({"skus": []})),
        4 => Reply::call("finish", json!({"skus": ["X1", "Y"]})),
        _ => Reply::call("finish", json!({"skus": ["X1", "Y2"]})),
    });
    project.write("order.j2", "商品：{{ output.skus | join('、') }}\n");
    project.convoke(&["run", "A1"]).exits(2).says(&["must be JSON"]);
    project.convoke(&["run", "{}"]).exits(2).says(&[r#""id" is a required property"#]);
    let run = project.json(0, &["run", "--out", "out", r#"{"id": "A1"}"#]);
    assert_eq!(run["output"], json!({"skus": ["X1", "Y2"]}));
    assert_eq!(project.read("out/orders/A1.md"), "商品：X1、Y2\n");
    let told: Vec<_> = project.model.requests().into_iter().map(|seen| seen.last_message).collect();
    for (told, part) in told[2..].iter().zip([
        "Call `finish`",
        "does not fit its schema",
        "Name an item.",
        "tool result: `Y`",
    ]) {
        contains(told, &[part]);
    }
}

#[test]
fn an_artifact_cannot_be_named_out_of_its_folder() {
    let project = Project::new("agents: {a: {instructions: A., artifacts: {'{{ output }}': t.j2}}}", |_| {
        Reply::text("../evil")
    });
    project.write("t.j2", "x");
    assert_eq!(project.json(1, &["run", "--out", "out", "Go."])["error"]["kind"], "template");
    assert!(!project.path("evil").exists());
}

#[test]
fn a_skill_stays_out_of_the_prompt_until_it_is_loaded() {
    let project =
        Project::new("skills: [skills]\nagents: {a: {instructions: A., skills: [退款]}}", |seen| match seen
            .turn
        {
            0 => Reply::call("load_skill", json!({"name": "退款"})),
            1 => Reply::call("load_skill", json!({"name": "退款", "file": "notes/limits.md"})),
            2 => Reply::call("load_skill", json!({"name": "退款", "file": "../../.env"})),
            _ => Reply::text(seen.results.join("\n")),
        });
    project.write(
        "skills/refunds/SKILL.md",
        "\u{feff}---\r\nname: 退款\r\ndescription: Use when: money goes back\r\n---\r\nCount twice.\r\n",
    );
    project.write("skills/refunds/notes/limits.md", "At most 50.");
    contains(
        &text(&project.run(0)["output"]),
        &["Count twice.\n", "At most 50.", "has no text file `../../.env`"],
    );
    let first = &project.model.requests()[0];
    contains(&first.system, &["- 退款: Use when: money goes back"]);
    assert!(!first.body.to_string().contains("Count twice"));
}

#[test]
fn each_request_extends_the_one_before() {
    let project = Project::new(CLERK, |seen| {
        if seen.turn < 3 { Reply::call("shop__echo", json!({"value": seen.turn})) } else { Reply::text("ok") }
    });
    project.run(0);
    let seen = project.model.requests();
    assert_eq!(seen.len(), 4);
    for pair in seen.windows(2) {
        assert_eq!(pair[0].body["tools"], pair[1].body["tools"]);
        assert!(list(&pair[1].body["messages"]).starts_with(&list(&pair[0].body["messages"])));
    }
}

#[test]
fn input_comes_from_a_file_however_it_was_saved() {
    let project = Project::new("agents: {a: {instructions: A.}}", |seen| Reply::text(&seen.task));
    let utf16: Vec<u8> = "\u{feff}第一行\r\n第二行".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in ["\u{feff}第一行\r\n第二行\r\n".as_bytes(), &utf16] {
        project.write("idea.txt", bytes);
        assert_eq!(project.json(0, &["run", "@idea.txt"])["output"], "第一行\n第二行");
    }
    project.write("idea.txt", b"\xb5\xda\xd2\xbb");
    assert_eq!(project.json(0, &["run", "@idea.txt"])["output"], "第一");
    project.write("idea.txt", b"PK\x03\x04\0\0");
    project.convoke(&["run", "@idea.txt"]).exits(2).says(&["Save it as UTF-8"]);
}

#[test]
fn control_characters_never_reach_a_listing() {
    let project = Project::new("agents: {a: {instructions: A., ask_user: true}}", |_| {
        Reply::call("ask_user", json!({"question": "ok?\u{1b}[2K\r\u{9b}\u{202e}"}))
    });
    let run = project.convoke(&["run", "\u{1b}]0;title\u{7}"]).exits(3);
    for done in [
        run,
        project.convoke(&["inbox"]),
        project.convoke(&["show", "last"]),
        project.convoke(&["runs"]),
        project.convoke(&["events", "last"]),
    ] {
        let shown = done.stdout + &done.stderr;
        assert!(
            shown.contains("\\u001b") && !shown.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}', '\u{7}']),
            "{shown:?}"
        );
    }
    assert_eq!(project.inbox()[0]["question"], "ok?\u{1b}[2K\r\u{9b}\u{202e}");
}
