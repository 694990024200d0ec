//! Running the command in a project.

use convoke_testkit::{Project, ReceivedRequest, Reply, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::process::{Child, Command, Stdio};

#[derive(Debug)]
pub(crate) struct Done {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Killed if it is dropped unfinished.
pub(crate) struct Running(Option<Child>);

pub(crate) trait Team {
    fn command(&self, args: &[&str]) -> Command;

    fn is_on_postgres(&self) -> bool;

    fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    fn convoke(&self, args: &[&str]) -> Done {
        self.spawn(args).wait()
    }

    /// Runs a command with `--json`, and insists on its exit code.
    #[track_caller]
    fn json(&self, code: i32, args: &[&str]) -> Value {
        self.convoke(&[args, &["--json"]].concat()).exits(code).json()
    }

    #[track_caller]
    fn run(&self, code: i32) -> Value {
        self.json(code, &["run", "Go."])
    }

    #[track_caller]
    fn resume(&self, code: i32) -> Value {
        self.once_free(&["resume", "last", "--json"]).exits(code).json()
    }

    /// PostgreSQL notices a killed owner only once its connection has closed.
    fn once_free(&self, args: &[&str]) -> Done {
        let mut done = None;
        wait_until("no other process has the run", || {
            let Done { stdout, stderr, .. } = &*done.insert(self.convoke(args));
            let is_taken = [stdout, stderr].iter().any(|said| said.contains("another process is working"));
            !(self.is_on_postgres() && (is_taken || stdout.trim() == "[]"))
        });
        done.expect("it has run")
    }

    fn inbox(&self) -> Vec<Value> {
        list(&self.json(0, &["inbox"]))
    }

    /// The id of the only open item.
    #[track_caller]
    fn item(&self, kind: &str) -> String {
        let inbox = self.inbox();
        assert!(inbox.len() == 1 && inbox[0]["kind"] == kind, "{inbox:?}");
        text(&inbox[0]["id"])
    }

    /// The newest run's tasks, as `id state`.
    fn states(&self) -> Vec<String> {
        list(&self.json(0, &["show", "last"])["tasks"])
            .iter()
            .map(|task| format!("{} {}", text(&task["id"]), text(&task["state"])))
            .collect()
    }

    fn events(&self) -> Vec<Value> {
        self.convoke(&["events", "last"])
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).expect("a JSON line"))
            .collect()
    }

    #[track_caller]
    fn wait_for_event(&self, task: &str, kind: &str) {
        wait_until(&format!("{task} has {kind}"), || {
            self.events().iter().any(|event| event["task"] == task && event["type"] == kind)
        });
    }
}

impl Team for Project {
    fn is_on_postgres(&self) -> bool {
        self.store.is_some()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_convoke"));
        command
            .args(args)
            .current_dir(self.folder())
            .env_clear()
            .env("USER", "tester")
            .env("CONVOKE_CACHE", self.path("cache"));
        command.envs(self.store.iter().map(|url| ("CONVOKE_STORE", url)));
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).stdin(Stdio::null());
        command
    }
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Running {
        Running(Some(
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the command starts"),
        ))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().expect("not yet waited for")), signal)
            .expect("it is our child");
    }

    pub(crate) fn kill(self) {
        drop(self);
    }

    pub(crate) fn wait(mut self) -> Done {
        let output = self.0.take().expect("not yet waited for").wait_with_output().expect("it is our child");
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Done { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|mut child| drop((child.kill(), child.wait())));
    }
}

impl Done {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Done {
        assert_eq!(self.code, Some(code), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, parts: &[&str]) -> Done {
        contains(&format!("{}{}", self.stdout, self.stderr), parts);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("stdout is JSON")
    }
}

#[track_caller]
pub(crate) fn contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub(crate) fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().expect("a list")
}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().expect("text").to_owned()
}

/// For snapshots.
pub(crate) fn without_dates(text: &str) -> String {
    let date =
        regex::Regex::new(r"(\w+day, )?\d{4}-\d\d-\d\d( \([^)]*UTC[^)]*\))?").expect("a valid pattern");
    date.replace_all(text, "[date]").into()
}

/// A project whose model must not be called.
pub(crate) fn unscripted(cluster: &str) -> Project {
    Project::new(cluster, |_| Reply::error(400, "this test calls no model"))
}

/// The requests of the agent whose instructions start so.
pub(crate) fn asked(project: &Project, instructions: &str) -> Vec<ReceivedRequest> {
    project.model.requests().into_iter().filter(|seen| seen.system.starts_with(instructions)).collect()
}

/// The first word of the instructions, by which scripts tell agents apart.
pub(crate) fn role(seen: &ReceivedRequest) -> (&str, usize) {
    (seen.system.split(['.', ' ', '\n']).next().unwrap_or_default(), seen.turn)
}

/// Writes `skills/NAME/SKILL.md`. `more` is further lines of frontmatter.
pub(crate) fn skill(project: &Project, name: &str, more: &str, body: &str) {
    project.write(
        &format!("skills/{name}/SKILL.md"),
        format!("---\nname: {name}\ndescription: Use when it is about {name}.\n{more}\n---\n{body}\n"),
    );
}

/// What a capable model says to the probe of `doctor`, if that is what it was sent.
pub(crate) fn probe_reply(seen: &ReceivedRequest) -> Option<Reply> {
    let reply = if seen.turn == 0 {
        Reply::call("get_code", serde_json::json!({}))
    } else {
        Reply::text(&seen.last_message)
    };
    seen.tools.iter().any(|tool| tool == "get_code").then_some(reply)
}
