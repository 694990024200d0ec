//! Starts and controls the mocks of Feishu, Slack and group webhooks. `chat_mocks/mock.py` describes them.

use crate::served::send;
use crate::team::list;
use convoke_testkit::wait_until;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// Killed when it is dropped.
pub(crate) struct Platform {
    /// Its address and credentials.
    pub(crate) about: Value,
    child: Child,
}

pub(crate) fn script(name: &str) -> Command {
    let mut command = Command::new(std::env::var("PEER_CHAT").expect("scripts/with-peers sets it"));
    command.arg("-B").arg(format!("{}/tests/cli/chat_mocks/{name}", env!("CARGO_MANIFEST_DIR")));
    command
}

impl Platform {
    pub(crate) fn start(name: &str) -> Platform {
        let mut child = script("mock.py")
            .arg(name)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("Python starts");
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("a line");
        Platform { about: serde_json::from_str(&line).expect("the mock prints JSON"), child }
    }

    pub(crate) fn url(&self) -> &str {
        self.about["url"].as_str().expect("an address")
    }

    fn client() -> reqwest::Client {
        reqwest::Client::builder().no_proxy().build().expect("a plain client")
    }

    #[track_caller]
    pub(crate) fn control(&self, action: &str, body: Value) -> Value {
        let request = Self::client().post(format!("{}/control/{action}", self.url())).json(&body);
        send(request).expect("the mock answers").is(200).json()
    }

    pub(crate) fn state(&self) -> Value {
        send(Self::client().get(format!("{}/control/state", self.url()))).expect("the mock answers").json()
    }

    /// The entries of a list in its state whose text has `part`.
    pub(crate) fn with_text(&self, kind: &str, part: &str) -> Vec<Value> {
        let mut entries = list(&self.state()[kind]);
        entries.retain(|entry| entry["text"].as_str().is_some_and(|text| text.contains(part)));
        entries
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, kind: &str, part: &str) -> Value {
        wait_until(&format!("the {kind} have {part:?}"), || !self.with_text(kind, part).is_empty());
        self.with_text(kind, part).remove(0)
    }

    #[track_caller]
    pub(crate) fn assert_nothing_was_refused(&self) {
        assert_eq!(list(&self.state()["refusals"]), [Value::Null; 0]);
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The mock's state: {}", self.state());
        }
        drop((self.child.kill(), self.child.wait()));
    }
}
