//! The console, over plain HTTP and in a real browser.

mod office;

use crate::served::*;
use crate::team::*;
use convoke_testkit::{Gate, Project, Reply, wait_until};
use serde_json::{Value, json};
use std::process::Command;

/// It would show in a page as an element, a link or a run script.
const MARKUP: &str = "</pre></textarea>\"'><img src=x \
    onerror=document.title='ran'><script>document.title='ran'</script> [go](javascript:document.title='ran')";

const CLUSTER: &str = "
    entry: settle
    agents:
      clerk: {description: Refunds an order., instructions: Clerk., tools: [shop.refund, shop.echo]}
    workflows:
      settle:
        input: {type: object, required: [note], properties: {note: {type: string}, count: {type: integer}}}
        steps:
          look: {tool: shop.echo, args: {value: '{{ input.note }}'}}
          pay: {needs: look, agent: clerk, task: '{{ input.note }}'}
        artifacts: {receipt.md: receipt.j2, page.html: receipt.j2, picture.svg: picture.j2}";

/// Workflows that ask for approvals and call no model.
const REFUNDS: &str = "
    workflows:
      refunds: {steps: {each: {for_each: '[1, 2, 3]', tool: shop.refund, args: {amount: '{{ item }}'}}}}
      hello: {steps: {say: {tool: shop.echo}}}
      refund:
        steps:
          pay: {tool: shop.refund, args: {amount: '{{ input.amount }}', why: '{{ input.why }}'}}
      twice:
        steps:
          small: {tool: shop.refund, args: {amount: 5}}
          large: {needs: small, tool: shop.refund, args: {amount: 50000}}
      broken: {steps: {get: {tool: shop.flaky, args: {until: never}, on_failure: ask}}}
      order:
        input:
          type: object
          required: [size]
          $defs: {Size: {enum: [S, M]}}
          properties:
            note: {type: string}
            size: {$ref: '#/$defs/Size'}
            weight: {anyOf: [{type: number}, {type: 'null'}]}
            count: {type: integer, minimum: 1}
            gift: {type: boolean, default: false}
            tags: {type: array, items: {type: string}}
            extra: {type: [object, array]}
        steps: {say: {tool: shop.echo, args: {value: '{{ input }}'}}}
      slow: {steps: {pay: {tool: shop.pay, args: {amount: 7, hold: release}}}}
      undone:
        steps:
          keep: {tool: shop.pay, args: {amount: 1}}
          book: {needs: keep, tool: shop.pay, args: {amount: 2}, undo: {tool: shop.put, args: {amount: -2}}}
          ship: {needs: book, tool: shop.flaky, args: {until: mended}}
      many: {steps: {say: {tool: shop.echo, for_each: range(130) | list, args: {value: '订单 A-{{ item }}'}}}}
      lost: {steps: {pay: {tool: shop.pay, args: {amount: 9, die: true}}}}
      later:
        steps:
          hold: {wait_for: go}
          pay: {needs: hold, tool: shop.refund, args: {amount: 50000}}";

fn shop(gate: &Gate) -> Project {
    let gate = gate.clone();
    let project = Project::new(CLUSTER, move |seen| match seen.turn {
        0 => Reply::call("shop__refund", json!({"amount": 100, "why": MARKUP}))
            .and_call("shop__echo", json!({"value": MARKUP}))
            .held_until(&gate),
        _ => Reply::text(format!("已退款 {MARKUP}")),
    });
    project.write("receipt.j2", "# 收据\n\n{{ output | safe }}\n");
    project.write(
        "picture.j2",
        "<svg xmlns='http://www.w3.org/2000/svg' width='9' \
        height='9'><script>document.title='ran'</script></svg>",
    );
    project
}

fn sign_in(server: &Served, token: &str, next: &str) -> Answer {
    send(
        server
            .request("", "POST /signin", &Value::Null)
            .header("origin", &server.url)
            .body(format!("token={token}&next={next}")),
    )
    .expect("the server answers")
}

fn browser_script(name: &str, project: &Project, server: &Served) -> Command {
    let mut command = Command::new("node");
    command.arg(format!("{}/tests/cli/console/{name}", env!("CARGO_MANIFEST_DIR")));
    command.args([&server.url, &server.token]).current_dir(project.folder());
    command
}

#[track_caller]
fn check_in_browser(script: &str) {
    let project = unscripted(REFUNDS);
    let server = Served::start(&project, &[]);
    Running::start(browser_script(script, &project, &server)).wait().exits(0);
}

#[test]
fn every_page_keeps_markup_as_text_and_keeps_to_the_scopes() {
    let gate = Gate::new();
    gate.open();
    let project = shop(&gate);
    let (server, stranger) = (Served::start(&project, &[]), token(&project, &["stranger"]));
    let [done, waiting] = [0, 1].map(|_| server.submit(json!({"input": {"note": MARKUP}, "thread": MARKUP})));
    let item = text(&server.rests(&done, "input_required")["inbox"][0]["id"]);
    server.call(&server.token, &format!("POST /v1/inbox/{item}/approve"), Value::Null).is(200);
    server.rests(&done, "completed");
    server.rests(&waiting, "input_required");
    let (run, task) = (format!("/runs/{waiting}"), format!("/runs/{done}?task=main/pay"));
    let chat = format!("/chat/{done}");
    let first_reply = server
        .call(&server.token, &format!("GET /v1/runs/{done}/events"), Value::Null)
        .events()
        .into_iter()
        .find(|event| event["type"] == "model_replied")
        .unwrap();
    let prompt = format!("{task}&prompt={}", first_reply["seq"]);
    for (path, has_markup) in [
        ("/", true),
        ("/runs", true),
        (&chat, true),
        ("/inbox", true),
        ("/audit", true),
        (&run, true),
        (&task, true),
        (&prompt, true),
        ("/new", false),
        ("/cluster", false),
        ("/usage", false),
    ] {
        let get = |token: &str| server.call(token, &format!("GET {path}"), Value::Null);
        let page = get(&server.token).is(200).text;
        assert!(
            !page.contains("<img src=x") && !page.contains("<script>") && !page.contains("href=\"javascript"),
            "{path}"
        );
        assert_eq!(page.contains("&lt;img src=x"), has_markup, "{path}");
        contains(&get("").is(401).text, &["Sign in"]);
        assert!(!get(&stranger).text.contains("onerror"), "{path}");
    }
    contains(
        &server.call(&server.token, &format!("GET {prompt}"), Value::Null).text,
        &["<h4>System</h4><pre tabindex=\"0\">Clerk.\n\nToday is "],
    );
}

#[test]
fn a_cookie_changes_nothing_from_another_site_and_ends_with_its_token() {
    let project = desk("");
    let (server, secret) = (Served::start(&project, &[]), token(&project, &["own"]));
    sign_in(&server, "cvk_wrong", "/").is(401);
    assert_eq!(
        ["/inbox", "//other.example", "/%5Cother.example"]
            .map(|next| sign_in(&server, &secret, next).is(303).headers["location"].clone()),
        ["/inbox", "/", "/"]
    );
    let cookie = sign_in(&server, &secret, "/").headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && !cookie.contains(&secret));
    let with_cookie = |route| {
        server.request("", route, &json!({"input": "x"})).header("cookie", cookie.split(';').next().unwrap())
    };
    let posts = [
        with_cookie("POST /v1/runs"),
        with_cookie("POST /v1/runs").header("origin", "http://127.0.0.1:1"),
        with_cookie("POST /v1/runs").header("origin", &server.url),
    ];
    assert_eq!(posts.map(|request| send(request).unwrap().status), [401, 403, 202]);
    project.json(0, &["token", "revoke", "own"]);
    send(with_cookie("GET /")).unwrap().is(401);
}

#[test]
fn a_run_of_500_tasks_folds_into_a_few_rows() {
    let project = unscripted("workflows: {w: {steps: {a: {tool: shop.echo, for_each: range(499) | list}}}}");
    let server = Served::start(&project, &[]);
    let run = server.submit(json!({}));
    server.rests(&run, "completed");
    let page = server.call(&server.token, &format!("GET /runs/{run}"), Value::Null).is(200).text;
    contains(&page, &["500 tasks", "499 of 499 completed"]);
    assert_eq!(
        [page.matches("<summary class=\"row\"").count(), page.matches("class=\"node ").count()],
        [1, 1]
    );
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_a_run_is_started_watched_approved_with_an_edit_and_downloaded() {
    let gate = Gate::new();
    let project = shop(&gate);
    let server = Served::start(&project, &[]);
    let mut browser = browser_script("walkthrough.mjs", &project, &server);
    browser.arg(MARKUP);
    let browser = Running::start(browser);
    wait_until("the browser has seen the run at work, or has given up", || project.path("watching").exists());
    gate.open();
    browser.wait().exits(0);
    assert_eq!(
        (project.paid(), project.read("downloaded.md")),
        (vec!["refund 10".into()], format!("# 收据\n\n已退款 {MARKUP}\n"))
    );
    assert_eq!(
        server.get("/v1/runs")[0]["input"],
        json!({"note": MARKUP, "count": 9_007_199_254_740_993_u64})
    );
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_a_click_decides_only_the_item_that_it_was_aimed_at() {
    check_in_browser("inbox.mjs");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_a_run_that_changes_does_not_change_what_a_press_does() {
    check_in_browser("run.mjs");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_the_new_form_starts_one_run_of_the_agent_that_it_shows() {
    check_in_browser("new-run.mjs");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_forms_take_what_people_type() {
    check_in_browser("forms.mjs");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_a_runs_page_and_the_audit_say_what_happened() {
    check_in_browser("history.mjs");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn in_a_browser_signing_out_ends_the_session_on_the_server() {
    check_in_browser("sign-out.mjs");
}
