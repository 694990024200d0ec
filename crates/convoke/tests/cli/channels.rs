//! A team in Feishu and in Slack. Each test runs against both mocks.

use crate::platforms::{Platform, script};
use crate::served::*;
use crate::team::*;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};

struct Office {
    platform: Platform,
    project: Project,
    gate: Gate,
}

fn clerk(seen: &ReceivedRequest, gate: &Gate) -> Reply {
    if let Some(reply) = probe_reply(seen) {
        return reply;
    }
    let last = &seen.last_message;
    match seen.turn {
        0 if last.contains("refund") => {
            Reply::call("shop__refund", json!({"amount": 100, "why": "<b>破损</b> & *late*"}))
        }
        0 if last.contains("copy") => Reply::call("files__read", json!({"path": "库存.csv"})),
        1 if seen.task.contains("copy") && last.contains("X1") => {
            Reply::call("deliver", json!({"path": "库存.csv"}))
        }
        0 if last.contains("slowly") => Reply::text("At last.").held_until(gate),
        0 if last.contains("shout") => {
            Reply::text("Shouted <!channel> <!here> @everyone <at id=all></at> <at user_id=\"all\">x</at>")
        }
        0 if last.contains("at length") => Reply::text(format!("Long. {}", "很长的回答。\n".repeat(20_000))),
        _ => Reply::text(format!("Heard: {last}")),
    }
}

impl Office {
    fn new(name: &str) -> Office {
        let platform = Platform::start(name);
        let mut channel = platform.about.clone();
        channel.as_object_mut().expect("an object").remove("url");
        channel["platform"] = name.into();
        channel["base_url"] = platform.url().into();
        channel["approvers"] = json!([platform.state()["users"]["alice"]]);
        channel["language"] = "en".into();
        let gate = Gate::new();
        let held = gate.clone();
        let cluster = format!(
            "entry: clerk
mcp_servers:
  shop: {{command: '${{PYTHON}}', args: [-IS, shop.py], rules: {{refund: ask}}}}
  files: {{builtin: files}}
agents: {{clerk: {{instructions: Clerk., tools: [shop.refund, files.read, files.write]}}}}
channels: {{office: {channel}}}"
        );
        Office { platform, project: Project::new(&cluster, move |seen| clerk(seen, &held)), gate }
    }

    fn serve(&self) -> Served {
        let server = Served::start(&self.project, &[]);
        wait_until("it has connected", || self.platform.state()["connections"] == 1);
        server
    }

    fn write(&self, user: &str, text: &str) -> Value {
        self.platform.control("message", json!({"user": user, "chat": "direct", "text": text}))
    }

    #[track_caller]
    fn shows(&self, part: &str) -> Value {
        self.platform.wait_for("messages", part)
    }

    fn runs(&self) -> Vec<Value> {
        list(&self.project.json(0, &["runs"]))
    }
}

fn a_question_with_a_file_and_a_follow_up(office: &Office) {
    let _server = office.serve();
    let content = BASE64_STANDARD.encode("sku,stock\nX1,25\n");
    let file = json!({"name": "库存.csv", "base64": content});
    office
        .platform
        .control("message", json!({"user": "bob", "chat": "direct", "text": "copy this", "file": file}));
    wait_until("the file is back", || !list(&office.platform.state()["files"]).is_empty());
    let sent = &office.platform.state()["files"][0];
    assert_eq!([&sent["name"], &sent["base64"], &sent["user"]], ["库存.csv", &*content, "bob"]);

    office.write("bob", "and 1 < 2 & then?");
    office.shows("Heard: and 1 < 2 & then?");
    office.write("alice", "something else");
    office.shows("Heard: something else");
    let runs = office.runs();
    assert_eq!(runs.len(), 3);
    assert_eq!(
        [&runs[1]["thread"], &runs[1]["user"]],
        [&runs[2]["thread"], &office.platform.state()["users"]["bob"]]
    );
    assert_ne!(runs[0]["user"], runs[1]["user"]);
    // Each answer is one message, which showed the progress first.
    assert_eq!(list(&office.platform.state()["messages"]).len(), 3);
}

fn only_an_approver_decides(office: &Office) {
    let server = office.serve();
    office
        .platform
        .control("message", json!({"user": "bob", "chat": "group", "text": "refund it", "mention": true}));
    let cards = || office.platform.with_text("messages", "asks to call shop.refund");
    wait_until("alice and the group have their cards", || cards().len() == 2);
    contains(&text(&cards()[1]["text"]), &[") wrote: refund it"]);
    let card = cards().remove(0);
    contains(&text(&card["text"]), &["\"amount\": 100", "<b>破损</b> & *late*"]);
    let click = |user: &str| {
        office.platform.control("click", json!({"user": user, "message": card["id"], "button": "approve"}))
    };
    assert_eq!(click("bob")["acknowledged"], true);
    assert_eq!(office.platform.wait_for("private", "Only an approver")["user"], "bob");
    assert_eq!((office.project.inbox().len(), office.project.paid().len()), (1, 0));

    click("alice");
    assert_eq!(office.shows("Approved by")["has_buttons"], false);
    office.shows("Heard:");
    assert_eq!(office.project.paid(), ["refund 100"]);
    let users = &office.platform.state()["users"];
    contains(&text(&office.project.json(0, &["audit"])[0]["approved_by"]), &[&text(&users["alice"])]);
    let run = &office.runs()[0];
    contains(&text(&run["author"]), &[&text(&users["bob"])]);
    contains(&text(&run["user"]), &["group:"]);

    // An approver gets the card of someone else's direct chat, and it changes when the item is decided elsewhere.
    office.write("bob", "refund another");
    wait_until("alice is asked", || {
        office
            .platform
            .with_text("messages", "refund another")
            .iter()
            .any(|card| card["user"] == "alice" && card["has_buttons"] == true)
    });
    server
        .call(&server.token, &format!("POST /v1/inbox/{}/reject", office.project.item("approval")), json!({}))
        .is(200);
    wait_until("both cards have changed", || office.platform.with_text("messages", "Rejected by").len() == 2);
    assert_eq!(office.project.paid().len(), 1);
}

fn one_card_approves_the_changes(office: &Office) {
    office.project.edit("Clerk.,", "Clerk., approve: changes,");
    let _server = office.serve();
    office.write("alice", "refund it");
    let card = office.shows("asks to send these changes (1)");
    contains(&text(&card["text"]), &[r#"1. shop.refund {"amount":100"#]);
    office.shows("This is a draft.");
    assert_eq!(office.project.paid().len(), 0);
    office.platform.control("click", json!({"user": "alice", "message": card["id"], "button": "approve"}));
    office.shows("Approved by");
    wait_until("the run has ended", || office.runs()[0]["state"] == "completed");
    assert_eq!(office.project.paid(), ["refund 100"]);
}

fn a_repeat_a_dropped_connection_and_a_lost_reply_give_one_answer_each(office: &Office) {
    let _servers = [office.serve(), office.serve()];
    let first = office.write("bob", "first");
    office.platform.control("redeliver", first.clone());
    office.shows("Heard: first");
    office.platform.control("redeliver", first);
    office.platform.control("drop", json!({}));
    office.platform.control("configure", json!({"lose_next_reply": 1, "expire_token": true}));
    office.write("bob", "second");
    office.shows("Heard: second");
    assert_eq!((office.runs().len(), list(&office.platform.state()["messages"]).len()), (2, 2));
}

fn a_reply_that_was_owed_at_a_kill_is_sent(office: &Office) {
    let server = office.serve();
    office.write("bob", "slowly");
    office.shows("Working");
    wait_until("the model is asked", || !office.project.model.requests().is_empty());
    drop(server);
    office.gate.open();
    let _server = Served::start(&office.project, &[]);
    office.shows("At last.");
    assert_eq!((office.runs().len(), list(&office.platform.state()["messages"]).len()), (1, 1));
}

fn a_retried_run_answers_again(office: &Office) {
    let server = office.serve();
    office.write("bob", "slowly");
    wait_until("the model is asked", || !office.project.model.requests().is_empty());
    office.write("bob", "Stop.");
    office.shows("Stopped.");
    office.gate.open();
    // A later turn's reply shows that the channel has dealt with the end of this one.
    let stopped = text(&office.runs()[0]["run"]);
    office.write("alice", "hello");
    office.shows("Heard: hello");
    server.call(&server.token, &format!("POST /v1/runs/{stopped}/retry"), json!({})).is(202);
    assert_eq!(office.shows("At last.")["user"], "bob");
}

fn a_further_message_steers(office: &Office) {
    let server = office.serve();
    office.write("bob", "slowly");
    wait_until("the model is asked", || !office.project.model.requests().is_empty());
    office.write("bob", "in Chinese");
    office.project.wait_for_event("main", "message_received");
    office.gate.open();
    contains(&text(&office.shows("Heard:")["text"]), &["in Chinese"]);
    assert_eq!(list(&server.get("/v1/runs")).len(), 1);
}

fn strangers_mentions_and_long_answers_are_kept_in_bounds(office: &Office) {
    let _server = office.serve();
    office.write("stranger", "hello");
    office.shows("You may not use this bot");
    office.platform.control("message", json!({"user": "bob", "chat": "group", "text": "not for the bot"}));
    office
        .platform
        .control("message", json!({"user": "bob", "chat": "group", "text": "shout", "mention": true}));
    assert_eq!(office.shows("Shouted")["mentions_everyone"], false);
    office.write("bob", "at length");
    office.shows("The whole answer is in answer.md");
    wait_until("the whole answer is sent", || office.platform.state()["files"][0]["name"] == "answer.md");
    assert_eq!(office.runs().len(), 2);
    assert!(!office.project.dump_store().contains("not for the bot"));
}

fn doctor_names_a_missing_permission(office: &Office) {
    office.project.convoke(&["doctor"]).exits(0).says(&["office"]);
    let is_slack = office.platform.about.get("bot_token").is_some();
    let scope = if is_slack { "files:write" } else { "im:resource" };
    office.platform.control("configure", json!({"missing_scopes": [scope]}));
    office.project.convoke(&["doctor"]).exits(1).says(&[scope]);
}

macro_rules! on_each_platform {
    ($($test:ident),* $(,)?) => {
        on_each_platform!(@ feishu $($test)*);
        on_each_platform!(@ slack $($test)*);
    };
    (@ $platform:ident $($test:ident)*) => {
        mod $platform {
            $(
                #[test]
                #[ignore = "needs scripts/with-peers"]
                fn $test() {
                    let office = super::Office::new(stringify!($platform));
                    super::$test(&office);
                    office.platform.assert_nothing_was_refused();
                }
            )*
        }
    };
}

on_each_platform!(
    a_question_with_a_file_and_a_follow_up,
    only_an_approver_decides,
    one_card_approves_the_changes,
    a_repeat_a_dropped_connection_and_a_lost_reply_give_one_answer_each,
    a_reply_that_was_owed_at_a_kill_is_sent,
    a_retried_run_answers_again,
    a_further_message_steers,
    strangers_mentions_and_long_answers_are_kept_in_bounds,
    doctor_names_a_missing_permission,
);

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_requester_is_told_when_no_approver_can_be_reached() {
    for name in ["feishu", "slack"] {
        let office = Office::new(name);
        let approver = text(&office.platform.state()["users"]["alice"]);
        let unknown = format!("{approver}X");
        office.project.edit(&approver, &unknown);
        let server = office.serve();
        office.write("bob", "refund it");
        contains(&text(&office.shows("No approver could be reached")["text"]), &["in the console"]);
        contains(&server.log(), &[&format!("did not reach the approver {unknown}")]);
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_sender_is_told_of_a_missing_permission_and_their_next_message_is_read() {
    let office = Office::new("slack");
    let server = office.serve();
    office.platform.control("configure", json!({"missing_scopes": ["files:read"]}));
    let file = json!({"name": "a.csv", "base64": BASE64_STANDARD.encode("sku\nX1\n")});
    office
        .platform
        .control("message", json!({"user": "bob", "chat": "direct", "text": "copy", "file": file}));
    office.shows("the bot lacks a permission");
    contains(&server.log(), &["lacks the scope files:read"]);
    office.write("bob", "hello");
    office.shows("Heard: hello");
    assert_eq!(office.runs().len(), 1);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn doctor_tells_swapped_slack_tokens_from_missing_scopes() {
    let office = Office::new("slack");
    for (from, to) in [("app_token", "swapped"), ("bot_token", "app_token"), ("swapped", "bot_token")] {
        office.project.edit(from, to);
    }
    office.project.convoke(&["doctor"]).exits(1).says(&["not_allowed_token_type"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn the_makers_own_sdks_accept_the_mocks() {
    for name in ["feishu", "slack"] {
        let mut command = script("prove.py");
        command.arg(name);
        Running::start(command).wait().exits(0);
    }
}
