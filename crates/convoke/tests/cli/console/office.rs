//! A team with a model, as colleagues chat with it and operators look it over.

use super::{MARKUP, browser_script, sign_in};
use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};

const OFFICE: &str = "
    name: office
    entry: lead
    models:
      default: {provider: openai, model: large, base_url: '${MOCK}/v1', retries: 0, price: {input: 1, output: 2}}
      cheap: {provider: openai, model: small, base_url: '${MOCK}/v1', retries: 0, price: {input: 0.01, output: 0.01}}
    mcp_servers:
      shop: {command: '${PYTHON}', args: [-IS, shop.py], rules: {pay: write, refund: ask}}
      docs: {builtin: knowledge, root: docs, embeddings: none}
      files: {builtin: files}
    agents:
      lead:
        description: Answers questions, and hands work to the team.
        instructions: Lead.
        ask_user: true
        chart: true
        delegates: [regional_sales_analyst_north, regional_sales_analyst_south, writer]
        tools: [shop.refund, shop.echo, docs.search, files.write]
      regional_sales_analyst_north: {description: Analyses the north., instructions: Analyst., model: cheap, delegates: [writer]}
      regional_sales_analyst_south: {description: Analyses the south., instructions: Analyst., model: cheap}
      writer: {description: Writes reports., instructions: Writer., model: cheap}
      editor: {description: Reviews reports., instructions: Editor.}
      publisher: {description: Publishes reports., instructions: Publisher., review: editor}";

const REPORT: &str = "## 第三季度\n\n**结论：**北区增长最快，详见 https://example.com/q3 和 [表格](sales.csv)。\n\n\
    | 区域 | 销售额 |\n|---|--:|\n| 北区 | 1,280 |\n| 南区 | 960 |\n\n```sql\nSELECT region FROM sales;\n```";
const HOSTILE_NAME: &str = "<img src=x onerror=document.title='ran'>.md";

fn chunk(text: &str, finish: Option<&str>) -> Value {
    json!({"choices": [{"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": finish}]})
}

/// The first word of a thread's first message picks what the lead does.
fn lead(seen: &ReceivedRequest, gate: &Gate) -> Reply {
    let write =
        |path: &str, content: &str| Reply::call("files__write", json!({"path": path, "content": content}));
    match (seen.task.split_whitespace().next().unwrap_or_default(), seen.turn) {
        ("stream", 0) => {
            Reply::frames(vec![chunk("The **first** half,", None), chunk(" and the second.", Some("stop"))])
                .held_until(gate)
        }
        ("wait", 0) => {
            Reply::text("Let me look.").and_call("shop__echo", json!({"hold": seen.task.replace(' ', "-")}))
        }
        ("refund", 0) => Reply::call("shop__refund", json!({"amount": 100, "why": "包裹破损"})),
        ("ask", 0) => Reply::call("ask_user", json!({"question": "发到哪个城市？"})),
        ("hostile", 0) => write(HOSTILE_NAME, MARKUP),
        ("hostile", 1) => Reply::call("deliver", json!({"path": HOSTILE_NAME})),
        ("hostile", _) => Reply::text(format!("{MARKUP}\n\n![x](http://127.0.0.1:9/x.png) [y](/signout)")),
        ("policy", 0) => Reply::call("docs__search", json!({"query": "住宿"})),
        ("policy", 1) => {
            let id = seen.last_message.split("\"id\":\"").nth(1).and_then(|rest| rest.get(..7));
            Reply::text(format!("上海的住宿标准是每晚 600 元 [{}]。", id.unwrap_or_default()))
        }
        ("report", 0) => Reply::call(
            "plan",
            json!({"steps": [
                {"id": "north", "agent": "regional_sales_analyst_north", "task": "汇总北区的销售额"},
                {"id": "draft", "agent": "writer", "task": "写一段结论", "needs": ["north"]},
            ]}),
        ),
        ("report", 1) => write("sales.csv", "区域,销售额\n北区,1280\n南区,960\n"),
        ("report", 2) => Reply::call(
            "chart",
            json!({"path": "sales.png", "type": "bar", "data": "sales.csv", "title": "各区销售额"}),
        )
        .and_call("deliver", json!({"path": "sales.csv"})),
        ("report", 3) => Reply::text(REPORT),
        _ => Reply::text(format!("Heard: {}", seen.last_message)),
    }
}

fn office(gate: &Gate) -> Project {
    let gate = gate.clone();
    let project = Project::new(OFFICE, move |seen| {
        let reply =
            if seen.system.starts_with("Lead.") { lead(seen, &gate) } else { Reply::text("北区 1,280") };
        reply.usage(1_000, 0)
    });
    project.write("docs/差旅.md", "# 住宿\n\n上海的住宿标准是每晚 600 元。\n");
    project
}

#[test]
fn runs_are_found_by_their_words_and_by_their_delegates() {
    let project = office(&Gate::new());
    let server = Served::start(&project, &[]);
    let [report, other] =
        ["report Ｑ３ 100%", "hello a_b"].map(|input| server.submit(json!({"input": input})));
    for run in [&report, &other] {
        server.rests(run, "completed");
    }
    let ids = |runs: Value| Vec::from_iter(list(&runs).iter().map(|run| text(&run["run"])));
    for (query, expected) in [
        ("q=增长", vec![&*report]),
        ("q=%20REPORT%20q3%20", vec![&*report]),
        ("q=结论：北区", vec![&*report]),
        ("q=%25", vec![&*report]),
        ("q=_", vec![&*other]),
        ("q=hello%20增长", vec![]),
        ("q=%20", vec![&*other, &*report]),
        ("agent=%20Writer", vec![&*report]),
        ("agent=editor", vec![]),
    ] {
        assert_eq!(ids(server.get(&format!("/v1/runs?{query}"))), expected, "{query}");
    }
    assert_eq!(ids(server.get("/v1/threads?q=南区")), [&*report]);
    assert_eq!(ids(project.json(0, &["runs", "--search", "南区"])), [&*report]);
    let mut remote = project.command(&["runs", "--json", "--search", "南区", "--server", &server.url]);
    remote.env("CONVOKE_TOKEN", &server.token);
    assert_eq!(
        ids(serde_json::from_str(&Running::start(remote).wait().exits(0).stdout).unwrap()),
        [&*report]
    );
    assert_eq!(
        server.call(&token(&project, &["other"]), "GET /v1/runs?q=增长", Value::Null).json(),
        json!([])
    );
}

#[test]
fn a_note_with_an_approval_reaches_the_model_and_the_audit() {
    let project = office(&Gate::new());
    let item = text(&project.json(3, &["run", "refund"])["inbox"][0]["id"]);
    project.json(0, &["approve", &item, "--args", r#"{"amount": 60}"#, "--note", "只退六成"]);
    project.json(0, &["resume"]);
    contains(&project.model.requests()[1].last_message, &["approved this, and wrote: 只退六成]"]);
    let call = &project.json(0, &["audit", "--search", "破损", "--tool", " REFUND "])[0];
    assert_eq!(
        [&call["note"], &call["proposed_args"]["amount"], &call["args"]["amount"]],
        [&json!("只退六成"), &json!(100), &json!(60)]
    );
    assert_eq!(project.json(0, &["audit", "--approver", "nobody-at-all"]), json!([]));
}

#[test]
fn the_printed_link_signs_in_once_and_a_long_token_fits_in_a_session() {
    let project = unscripted(
        "server: {jwt: {key: '${SIGNING_SECRET}', issuer: us, audience: convoke}}\nagents: {a: {instructions: A.}}",
    );
    project.write(".env", project.read(".env") + "SIGNING_SECRET=0123456789abcdef0123456789abcdef\n");
    let server = Served::start(&project, &[]);
    let page_with = |answer: Answer| {
        let cookie = answer.is(303).headers["set-cookie"].to_str().unwrap().to_owned();
        assert!(cookie.len() < 200, "{cookie}");
        let request =
            server.request("", "GET /runs", &Value::Null).header("cookie", cookie.split(';').next().unwrap());
        send(request).unwrap().is(200).text
    };
    let follow = || server.call("", &format!("GET {}", &server.sign_in[server.url.len()..]), Value::Null);
    server.call("", "GET /signin?code=guess", Value::Null).is(401);
    contains(&page_with(follow()), &["Everyone’s runs"]);
    contains(&follow().is(401).text, &["this link has been used"]);

    let claims = json!({"iss": "us", "aud": "convoke", "sub": "mei", "scope": "read", "exp": 4_000_000_000_u64, "groups": "g".repeat(4_096)});
    let key = jsonwebtoken::EncodingKey::from_secret(b"0123456789abcdef0123456789abcdef");
    let jwt = jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key.unwrap()).unwrap();
    contains(&page_with(sign_in(&server, &jwt, "/")), &["mei"]);
    assert!(!project.dump_store().contains(&jwt[100..200]));
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_a_colleague_chats_with_the_team() {
    let gate = Gate::new();
    let project = office(&gate);
    let server = Served::start(&project, &[]);
    let browser = Running::start(browser_script("chat.mjs", &project, &server));
    wait_until("the browser has seen half a reply, or has given up", || project.path("watching").exists());
    gate.open();
    browser.wait().exits(0);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_every_page_is_true_accessible_and_in_both_languages() {
    let project = office(&Gate::new());
    let server = Served::start(&project, &[]);
    let mut browser = browser_script("pages.mjs", &project, &server);
    browser.args([
        token(&project, &["reader", "--scope", "read", "--caller", "*"]),
        token(&project, &["approver", "--scope", "approve", "--caller", "local"]),
    ]);
    Running::start(browser).wait().exits(0);
}
