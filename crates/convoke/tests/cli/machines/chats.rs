//! People who keep talking to a bot in Feishu during the test under load. Each turn adds a file to its thread's workspace.

use crate::platforms::Platform;
use crate::team::*;
use convoke_testkit::{ReceivedRequest, Reply, wait_until};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) const PEOPLE: [&str; 2] = ["alice", "bob"];
pub(super) const AGENT: &str = "keeper: {instructions: Keep., tools: [files.write, files.list]}";

/// The entry of `channels` for this mock.
pub(super) fn channel(platform: &Platform) -> Value {
    let Value::Object(about) = &platform.about else { panic!("the mock describes itself with an object") };
    json!({"base_url": about["url"], "app_id": about["app_id"], "app_secret": about["app_secret"], "to": "keeper"})
}

/// Writes the file that the latest message names, lists the workspace, and says what it found there and in the history.
pub(super) fn keeper(seen: &ReceivedRequest) -> Reply {
    let messages = list(&seen.body["messages"]);
    let said =
        messages.iter().filter(|message| message["role"] == "user").map(|message| text(&message["content"]));
    let names: Vec<String> =
        said.filter_map(|said| Some(said.split_once("Keep ")?.1.trim().to_owned())).collect();
    let name = names.last().expect("a message names a file");
    match &seen.results[..] {
        [] => Reply::call("files__write", json!({"path": name, "content": name})),
        [_] => Reply::call("files__list", json!({})),
        [.., listing] => {
            let found = names.iter().filter(|name| listing.contains(*name)).count();
            let files = listing.matches(".txt").count();
            Reply::text(format!(
                "Kept {name}: {} turns, {found} of their files, {files} in all. {listing}",
                names.len()
            ))
        }
    }
    .delayed(Duration::from_millis(200))
}

/// Sends a message after each answer until the test is over, and returns how many were sent.
pub(super) fn talk(platform: &Platform, person: &str, is_over: &AtomicBool) -> usize {
    let mut turns = 0;
    while !is_over.load(Ordering::SeqCst) {
        turns += 1;
        let name = format!("{person}{turns}.txt");
        platform
            .control("message", json!({"user": person, "chat": "direct", "text": format!("Keep {name}")}));
        let answers = || platform.with_text("messages", &format!("Kept {name}"));
        wait_until(&format!("{name} is kept"), || {
            std::thread::sleep(Duration::from_millis(300));
            !answers().is_empty()
        });
        contains(
            &text(&answers()[0]["text"]),
            &[&format!(": {turns} turns, {turns} of their files, {turns} in all")],
        );
    }
    turns
}
