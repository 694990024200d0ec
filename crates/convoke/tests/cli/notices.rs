//! Notices to webhooks, which check each format's signature and limits.

use crate::platforms::Platform;
use crate::served::*;
use crate::team::*;
use convoke_testkit::{Project, wait_until};
use serde_json::json;

/// Each entry is a format, and more keys for it.
fn notifying(receiver: &Platform, entries: &[(&str, &str)], more: &str) -> Project {
    let entry = |(format, keys): &(&str, &str)| {
        let secret = receiver.about["secrets"].get(format).map(|secret| format!("secret: {secret}, "));
        format!(
            "  - {{url: '{}/{format}', format: {format}, {}{keys}}}\n",
            receiver.url(),
            secret.unwrap_or_default()
        )
    };
    desk(&format!("{more}\nnotify:\n{}", entries.iter().map(entry).collect::<String>()))
}

fn is_healthy(server: &Served) -> bool {
    server.health_checks().iter().any(|check| check["kind"] == "notify" && check["ok"] == true)
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn every_format_says_what_waits_and_mentions_nobody() {
    let receiver = Platform::start("webhooks");
    let formats = ["json", "feishu", "dingtalk", "wecom", "slack"];
    let project = notifying(&receiver, &formats.map(|format| (format, "")), "");
    let server = Served::start(&project, &[]);
    // An error inside a 200 is no delivery.
    receiver.control("configure", json!({"limited_next": 5}));
    server.rests(&server.submit(json!({"input": "hello"})), "completed");
    let run = server.submit(json!({"input": "refund\n<!channel> @all <at user_id=\"all\"></at> <@all>"}));
    wait_until("each address has it", || list(&receiver.state()["received"]).len() == formats.len());
    for notice in list(&receiver.state()["received"]) {
        contains(&text(&notice["text"]), &["shop.refund", "100", &format!("{}/runs/{run}", server.url)]);
        assert_eq!(notice["mentions_everyone"], false, "{notice}");
        if notice["format"] == "json" {
            let data = &notice["body"]["data"];
            assert_eq!([&notice["body"]["type"], &data["run"]["run"]], ["waiting", &*run]);
            assert_eq!(data["item"], project.inbox()[0]);
        }
    }
    receiver.assert_nothing_was_refused();
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_notice_arrives_after_an_outage_and_a_kill() {
    let receiver = Platform::start("webhooks");
    let project = notifying(&receiver, &[("json", "")], "");
    receiver.control("configure", json!({"down": true}));
    let server = Served::start(&project, &[]);
    let run = server.submit(json!({"input": "refund"}));
    server.rests(&run, "input_required");
    wait_until("health shows the dead address", || server.get("/readyz")["status"] == "degraded");
    server.rests(&server.submit(json!({"input": "hello"})), "completed");
    let server = server.restart(&project);
    receiver.control("configure", json!({"down": false}));
    assert_eq!(receiver.wait_for("received", "shop.refund")["body"]["data"]["run"]["run"], run);
    wait_until("health is good again", || is_healthy(&server));
    assert_eq!(list(&receiver.state()["received"]).len(), 1);
    assert!(!project.dump_store().contains(&text(&receiver.about["secrets"]["json"])));
    receiver.assert_nothing_was_refused();
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn two_servers_send_each_chosen_notice_once() {
    let receiver = Platform::start("webhooks");
    let other = "  other: {instructions: Other., expose: true}";
    let project = notifying(&receiver, &[("json", "on: [completed], to: [clerk]")], other);
    let servers = [Served::start(&project, &[]), Served::start(&project, &[])];
    servers[0].rests(&servers[0].submit(json!({"input": "refund"})), "input_required");
    servers[0].rests(&servers[0].submit(json!({"input": "hello", "to": "other"})), "completed");
    for (number, server) in servers.iter().cycle().take(6).enumerate() {
        server.rests(&server.submit(json!({"input": format!("order {number}")})), "completed");
    }
    // A run that the command line starts is told of too.
    project.json(0, &["run", "the last"]);
    receiver.wait_for("received", "the last");
    assert_eq!(list(&receiver.state()["received"]).len(), 7);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_group_does_not_read_a_persons_own_conversation() {
    let receiver = Platform::start("webhooks");
    let project = notifying(&receiver, &[("slack", "")], "");
    let server = Served::start(&project, &[]);
    server.submit(json!({"input": "refund\nmy salary", "user": "ann"}));
    let said = text(&receiver.wait_for("received", "shop.refund")["text"]);
    assert!(!said.contains("salary") && !said.contains("amount"), "{said}");
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_skipped_tick_is_told() {
    let receiver = Platform::start("webhooks");
    let trigger = "triggers: {often: {to: clerk, input: refund, cron: '* * * * * *'}}";
    let project = notifying(&receiver, &[("feishu", "on: [skipped], language: zh")], trigger);
    let _server = Served::start(&project, &[]);
    receiver.wait_for("received", "clerk 的定时运行已跳过");
}
