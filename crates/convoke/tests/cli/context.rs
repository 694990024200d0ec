//! Keeping a context small: summaries, tool search, files and memory.
//! The mock refuses any request with a call or a result that lacks its partner.

use crate::lab::scripted_lab;
use crate::team::*;
use convoke_testkit::{Project, ReceivedRequest, Reply};
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const READER: &str =
    "skills: skills\nlimits: {turns: 99}\nagents: {a: {instructions: Read., tools: shop, skills: care}}";

fn is_summary(seen: &ReceivedRequest) -> bool {
    seen.system.starts_with("You write notes")
}

/// The agent loads a skill, and then makes the calls that `turn` gives for each of its turns.
fn reader(turn: impl Fn(usize, &ReceivedRequest) -> Reply + Send + Sync + 'static) -> Project {
    let turns = AtomicUsize::new(0);
    let project = Project::new(READER, move |seen| match () {
        _ if is_summary(seen) => Reply::text("长篇笔记。".repeat(2_000)),
        _ => match turns.fetch_add(1, SeqCst) {
            0 => Reply::call("load_skill", json!({"name": "care"})),
            count => turn(count, seen),
        },
    });
    project.write("skills/care/SKILL.md", "---\ndescription: How to take care.\n---\nAlways count twice.");
    project
}

fn page(turn: usize) -> Reply {
    Reply::call(
        "shop__text",
        json!({"text": format!("第{turn}页。"), "times": if turn.is_multiple_of(7) { 1_500 } else { 100 }}),
    )
}

#[test]
fn after_a_crash_inside_a_call_fifty_turns_stay_inside_a_small_window() {
    let project = reader(|turn, seen| match turn {
        1 => Reply::call("shop__pay", json!({"amount": 77})).and_call("shop__echo", json!({"hold": "go"})),
        52 => Reply::call("read_result", json!({"handle": "3.1"})),
        53 => Reply::text(&seen.last_message),
        _ => page(turn),
    });
    project.edit("retries: 0", "context: 4000");
    let running = project.spawn(&["run", "Read the ledger."]);
    project.wait_for_event("main", "call_started");
    convoke_testkit::wait_until("the payment is recorded", || {
        project.convoke(&["audit", "--tool", "pay"]).stdout.contains(" ok ")
    });
    running.kill();
    project.write("go", "");
    assert_eq!(project.resume(0)["output"], "第2页。".repeat(100));
    let seen = project.model.requests();
    assert!(
        seen.iter().all(|seen| seen.bytes / 4 <= 4_000),
        "{:?}",
        seen.iter().map(|seen| seen.bytes / 4).collect::<Vec<_>>()
    );
    assert!((5..30).contains(&seen.iter().filter(|seen| is_summary(seen)).count()));
    let last = seen.last().unwrap();
    assert_eq!((&*last.task, project.model.refusals()), ("Read the ledger.", vec![]));
    contains(&last.body.to_string(), &["Always count twice.", "长篇笔记", "shop__pay {\\\"amount\\\":77}"]);
}

#[test]
fn a_summary_never_parts_a_call_that_awaits_approval_from_its_result() {
    let project = reader(|turn, seen| match turn {
        1..7 => page(turn),
        7 => page(7).and_call("shop__refund", json!({"amount": 5})),
        _ => Reply::text(&seen.last_message),
    });
    project.run(3);
    project.edit("retries: 0", "context: 2000");
    project.resume(3);
    let output = text(&project.json(0, &["resume", "last", "--yes"])["output"]);
    assert_eq!(output.lines().last(), Some(r#"{"done":5}"#));
    let seen = project.model.requests();
    assert!(
        is_summary(&seen[seen.len() - 2])
            && seen[seen.len() - 1].results.len() == 2
            && project.model.refusals().is_empty()
    );
}

#[test]
fn a_context_length_error_is_met_by_a_summary_and_another_try() {
    let project = reader(|turn, seen| match turn {
        _ if seen.bytes > 14_000 => Reply::context_too_long(),
        30.. => Reply::text("done"),
        _ => page(turn * 7 + 1),
    });
    assert_eq!(project.run(0)["output"], "done");
    assert_eq!(project.events().iter().filter(|event| event["type"] == "overflowed").count(), 1);

    let hopeless = Project::new("agents: {a: {instructions: A.}}", |_| Reply::context_too_long());
    assert_eq!((&hopeless.run(1)["error"]["kind"], hopeless.model.requests().len()), (&json!("context"), 1));
}

#[test]
fn a_long_need_is_a_preview_or_a_cheaper_models_summary() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Use it.}}
        workflows: {w: {steps: {long: {tool: shop.text, args: {text: 账目, times: 19000}}, use: {needs: long, agent: a, task: Sum up.}}}}";
    let project = Project::new(cluster, |seen| {
        Reply::text(if is_summary(seen) { format!("notes by {}", seen.model) } else { seen.task.clone() })
            .usage(9_000, 1)
    });
    let shown = text(&project.run(0)["output"]);
    // With no known window, a preview has 10,000 tokens, at four bytes each.
    assert_eq!(shown.matches("账目").count(), 6_666);
    contains(&shown, &["of 38000 characters", "handle \"long\""]);
    project.edit("Use it.", "Use it., summary_model: cheap");
    project.edit("models:", "models:\n  cheap: {model: small, base_url: '${MOCK}/v1'}");
    let run = project.run(0);
    contains(&text(&run["output"]), &["Output of `long`:\nnotes by small\n[A summary of 38000 characters"]);
    assert_eq!(run["usage"]["input_tokens"], 18_000);
}

#[test]
fn an_agent_with_many_tools_searches_for_them() {
    let project = Project::new("agents: {a: {instructions: A., tools: shop}}", |seen| match seen.turn {
        0 => Reply::call("find_tools", json!({"query": "查询库存"})),
        1 => Reply::call(&seen.tools[0], json!({"sku": "X1"})),
        _ => Reply::text(&seen.last_message),
    });
    let more: Vec<_> = (0..12).map(|n| format!("t{n}")).collect();
    project.edit(
        "rules: {",
        &format!(
            "env: {{MORE_TOOLS: {}}}, descriptions: {{get_stock: 商品的库存, pay: \
        扣减库存}}, rules: {{'*': read, ",
            more.join(" ")
        ),
    );
    project.edit("tools: shop", "tools: shop, max_tools: 19, rules: {shop.pay: deny}");
    contains(&text(&project.run(0)["output"]), &["25"]);
    let offered: Vec<_> = project.model.requests().into_iter().map(|seen| seen.tools.join(" ")).collect();
    assert_eq!(offered[..2], ["find_tools", "shop__get_stock find_tools"]);
}

#[test]
fn attachments_and_tools_images_reach_only_models_that_take_them() {
    let cluster = "entry: w\nagents: {a: {instructions: Look., tools: lab.image}}\n\
                   workflows: {w: {steps: {shot: {tool: lab.image}, look: {needs: shot, agent: a}}, result: \
                   ['{{ steps.shot[1] }}', '{{ attachments[0].name }}']}}";
    let project = scripted_lab("", cluster, |seen| {
        if seen.turn == 0 { Reply::call("lab__image", json!({})) } else { Reply::text("seen") }
    });
    project.write("photo.dat", b"\xff\xd8\xff\xe0 a JPEG");
    project.write("需求.txt", "\u{feff}要快。\r\n");
    let run = |project: &Project| {
        project
            .convoke(&[
                "run",
                "--json",
                "--attach",
                "photo.dat",
                "--attach",
                "需求.txt",
                "--out",
                "out",
                "Go.",
            ])
            .exits(0)
    };
    let blind = run(&project).says(&["told only the name of", "photo.dat"]).json();
    assert!(
        std::fs::read(project.path("out").join(text(&blind["output"][0]["name"])))
            .unwrap()
            .starts_with(b"\x89PNG")
    );
    project.edit("retries: 0", "images: true");
    run(&project);
    let seen = project.model.requests();
    contains(
        &seen[0].task,
        &["Attached, `需求.txt`:\n要快。\n", r#""name":"photo.dat","media_type":"image/jpeg""#],
    );
    let images = |seen: &ReceivedRequest| {
        ["data:image/jpeg;base64,/9j/", "data:image/png;base64,iVBOR"]
            .map(|image| seen.body.to_string().matches(image).count())
    };
    assert_eq!(seen.iter().map(images).collect::<Vec<_>>(), [[0, 0], [0, 0], [1, 1], [1, 2]]);
}

#[test]
fn memory_is_searched_across_runs_and_never_broadcast() {
    let cluster = "entry: a\
        \nagents: {a: {instructions: Save., memory: true}, b: {instructions: Find., memory: Yes}, c: \
        {instructions: Find., memory: own}}";
    let project = Project::new(cluster, |seen| match role(seen) {
        ("Save", 0) => Reply::call("remember", json!({"text": seen.task})),
        ("Find", 0) => Reply::call("recall", json!({"query": seen.task})),
        _ => Reply::text(&seen.last_message),
    });
    for fact in [
        "上海仓库周一不发货",
        "Refunds over 500 need the manager",
        "北京客户偏好顺丰快递",
        "上海仓库周一不发货",
    ] {
        project.json(0, &["run", fact]);
    }
    project.json(0, &["prune", "--older-than", "0s"]);
    let recalled = |to: &str, query: &str| -> Vec<String> {
        let facts =
            serde_json::from_str(&text(&project.json(0, &["run", "--to", to, query])["output"])).unwrap();
        list(&facts).iter().map(|fact| text(&fact["text"])).collect()
    };
    assert_eq!(recalled("b", "哪天不能发货？"), ["上海仓库周一不发货"]);
    assert!(!project.model.requests()[8].body.to_string().contains("上海"));
    assert_eq!(recalled("b", "a refund\" NEAR( OR *"), ["Refunds over 500 need the manager"]);
    assert_eq!(recalled("c", "发货"), [""; 0]);
    project.json(0, &["memory", "forget", &project.json(0, &["memory", "list", "京"])[0]["id"].to_string()]);
    assert_eq!((recalled("b", "快递").len(), list(&project.json(0, &["memory", "list"])).len()), (0, 2));
}

#[test]
fn a_summarising_model_with_a_small_window_or_nothing_to_say_does_no_harm() {
    let cluster = "
        entry: w
        agents: {a: {instructions: Use it., summary_model: default}}
        workflows: {w: {steps: {long: {tool: shop.text, args: {text: 账目, times: 25000}}, use: {needs: long, agent: a, task: Sum up.}}}}";
    let project = Project::new(cluster, |seen| match is_summary(seen) {
        true if seen.bytes > 6_000 => Reply::context_too_long(),
        true => Reply::text(""),
        false => Reply::text(&seen.task),
    });
    assert_eq!(text(&project.run(0)["output"]).matches("账目").count(), 6_666);
}
