//! `convoke chat`: through a pipe, with a server, and on a terminal.

use crate::served::{Served, token};
use crate::team::*;
use convoke_testkit::{Gate, Project, ReceivedRequest, Reply, wait_until};
use regex::Regex;
use serde_json::json;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const TEAM: &str = "
    entry: lead
    agents:
      lead: {instructions: Lead., tools: [shop.refund], ask_user: true, delegates: [researcher]}
      researcher: {description: Finds facts about one topic., instructions: Research.}";

/// The lead acts on the latest message. A researcher on `slow`, and the lead when told to think, wait for the gate.
fn team(gate: &Gate) -> Project {
    let gate = gate.clone();
    Project::new(TEAM, move |seen| match role(seen).0 {
        "Lead" => lead(seen, &gate),
        _ if seen.task.contains("Dig slowly") => Reply::text("Slow facts.").held_until(&gate),
        _ => Reply::text("Quick facts."),
    })
}

fn lead(seen: &ReceivedRequest, gate: &Gate) -> Reply {
    let step = |id: &str, task: &str| json!({"id": id, "agent": "researcher", "task": task});
    let said = |words: &str| seen.last_message.contains(words);
    if said("Still there?") {
        Reply::text("Still here.")
    } else if said("Drop the slow one") {
        Reply::call("plan", json!({"steps": [step("extra", "Dig again.")], "cancel": ["slow"]}))
    } else if said("Research it") {
        Reply::call("plan", json!({"steps": [step("quick", "Dig."), step("slow", "Dig slowly.")]}))
    } else if said("Quick facts") {
        Reply::text("The research is in.")
    } else if said("Refund me") {
        Reply::call("shop__refund", json!({"amount": 100}))
    } else if said("Ask me") {
        Reply::call("ask_user", json!({"question": "Which colour?"}))
    } else if said("Think hard") {
        Reply::text("A thought that takes long.").held_until(gate)
    } else if said("Break down") {
        Reply::error(400, "the model is unwell")
    } else if said("北京") {
        Reply::text("# 天气\n\n**晴：**二十度 \u{1b}[2J")
    } else {
        Reply::text(format!("Heard {}", seen.last_message))
    }
}

fn pipe(project: &Project, mut command: Command, lines: &str) -> Done {
    project.write("lines", lines);
    command.stdin(File::open(project.path("lines")).expect("it was just written"));
    Running::start(command).wait()
}

fn chat(project: &Project, args: &[&str], lines: &str) -> Done {
    pipe(project, project.command(&[&["chat"], args].concat()), lines)
}

fn last_prompt(project: &Project) -> String {
    asked(project, "Lead").last().expect("the lead was asked").body.to_string()
}

#[test]
fn piped_lines_are_turns_of_one_thread() {
    let project = team(&Gate::new());
    project.write("my notes.txt", "The gate code is 4711.");
    let done = chat(&project, &["--thread", "t"], "One.\n\nTwo.\n").exits(0);
    assert_eq!(done.stdout, "Heard One.\nHeard Two.\n");
    done.says(&["tokens, cost", "convoke chat --thread t"]);
    assert_eq!(chat(&project, &[], "\u{feff}A.\r\nB.\rC.").exits(0).stdout, "Heard A.\nHeard B.\nHeard C.\n");
    chat(&project, &["--thread", "t"], "/attach my notes.txt\nThree.\n").exits(0);
    contains(&last_prompt(&project), &["Heard One.", "Heard Two.", "4711"]);
    chat(&project, &["--thread", "t"], "/new\nFour.\n/exit\nFive.\n").exits(0);
    assert!(last_prompt(&project).contains("Four.") && !last_prompt(&project).contains("One."));
}

#[test]
fn the_next_line_answers_a_question_and_only_a_command_approves() {
    let project = team(&Gate::new());
    chat(&project, &[], "Ask me.\n蓝色\n").exits(0).says(&["Which colour?", "Heard 蓝色"]);
    chat(&project, &[], "Refund me.\nyes\n").exits(0).says(&[r#"Call shop.refund with {"amount":100}?"#]);
    chat(&project, &[], "Refund me.\n/reject Too much.\n").exits(0).says(&["Too much."]);
    assert!(project.paid().is_empty());
    chat(&project, &["--thread", "t"], "Refund me.\n").exits(3).says(&["waits for a person"]);
    chat(&project, &["--thread", "t"], "/approve {\"amount\": 7}\n").exits(0);
    chat(&project, &["--yes"], "Refund me.\n").exits(0);
    assert_eq!(project.paid(), ["refund 7", "refund 100"]);
}

#[test]
fn a_withdrawn_approval_is_explained_and_nothing_meant_for_the_model_is_shown() {
    let project = team(&Gate::new());
    let done = chat(&project, &[], "Refund me.\nRefund me anyway.\n").exits(3).says(&[
        "lead had its approval withdrawn by a new message",
        "lead does not call shop.refund, because of a new message",
        "is now asked again",
    ]);
    assert!(!done.stderr.contains("This call was not run"), "{}", done.stderr);

    let project = Project::new(TEAM, |seen| {
        if seen.last_message.contains("Go.") {
            Reply::text("Half").out_of_tokens()
        } else {
            Reply::text("Done.")
        }
    });
    chat(&project, &[], "Go.\n").exits(0).says(&["lead must revise its answer"]);
}

#[test]
fn a_pipe_stops_at_its_first_error() {
    let project = team(&Gate::new());
    chat(&project, &["--to", "laed"], "").exits(2).says(&["Did you mean `lead`?"]);
    chat(&project, &[], "/attach missing.txt\nOne.\n").exits(2).says(&["cannot attach"]);
    chat(&project, &[], "/aprove\nOne.\n").exits(2).says(&["Did you mean `/approve`?"]);
    chat(&project, &[], "/approve\nOne.\n").exits(1).says(&["nothing waits"]);
    chat(&project, &[], "Break down.\nOne.\n").exits(1).says(&["the model is unwell"]);
    assert!(!last_prompt(&project).contains("One."));
}

#[test]
fn artifacts_are_saved_and_overwrite_nothing() {
    let project = unscripted("workflows: {w: {steps: {s: {emit: e}}, artifacts: {report.md: report.j2}}}");
    project.write("report.j2", "# Findings");
    chat(&project, &["--to", "w"], "Go.\n/save out\n/save out\n").exits(1).says(&["already exists"]);
    assert_eq!(project.read("out/report.md").trim(), "# Findings");
}

#[test]
fn a_server_holds_the_same_conversation() {
    let project = team(&Gate::new());
    let server = Served::start(&project, &[]);
    let elsewhere = unscripted("");
    let remote = |args: &[&str], lines: &str| {
        let mut command = elsewhere.command(&[&["chat", "--server", &server.url], args].concat());
        command.env("CONVOKE_TOKEN", &server.token);
        pipe(&elsewhere, command, lines)
    };
    let done = remote(&["--thread", "订单/7"], "One.\nAsk me.\nBlue.\nRefund me.\n").exits(3);
    assert_eq!(done.stdout, "Heard One.\nHeard Blue.\n");
    remote(&["--thread", "订单/7"], "/approve\n").exits(0);
    contains(&last_prompt(&project), &["Heard One."]);
    remote(&["--yes"], "Refund me.\n").exits(0);
    assert_eq!(project.paid(), ["refund 100", "refund 100"]);
    remote(&["--model", "other"], "").exits(2);
    chat(&elsewhere, &["--server", &server.url], "").exits(1).says(&["CONVOKE_TOKEN"]);
    assert!(!elsewhere.path(".convoke").exists());
}

#[test]
fn a_token_that_may_not_approve_is_told_who_can() {
    let project = team(&Gate::new());
    let server = Served::start(&project, &[]);
    let mut command = project.command(&["chat", "--server", &server.url]);
    command.env("CONVOKE_TOKEN", token(&project, &["clerk", "--scope", "run,read"]));
    pipe(&project, command, "Refund me.\n/approve\n").exits(1).says(&["stays open", "`convoke approve "]);
    assert!(project.paid().is_empty());
}

/// A chat on a pseudo-terminal.
struct Terminal<'a> {
    project: &'a Project,
    running: Running,
    /// How much of the screen's text the test has passed.
    position: usize,
}

impl<'a> Terminal<'a> {
    fn open(project: &'a Project, args: &[&str], variables: &[(&str, &str)]) -> Terminal<'a> {
        project.write("chat_terminal.py", include_str!("chat_terminal.py"));
        project.write("keys", "");
        project.write("screen", "");
        let chat = project.command(&[]);
        let mut command = Command::new(convoke_testkit::python());
        command
            .current_dir(project.folder())
            .arg("chat_terminal.py")
            .arg(chat.get_program())
            .arg("chat")
            .args(args);
        command.env_clear().envs(chat.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("HOME", project.path("home")).envs(variables.iter().copied());
        let mut terminal = Terminal { project, running: Running::start(command), position: 0 };
        terminal.shows("/help lists the commands");
        terminal
    }

    fn raw_screen(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.project.path("screen")).unwrap_or_default()).into()
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        let mut file = OpenOptions::new().append(true).open(self.project.path("keys")).expect("it exists");
        file.write_all(keys.as_bytes()).expect("a writable folder");
        self
    }

    /// Waits until the text appears after whatever was waited for last.
    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        let escapes = Regex::new(r"\x1b(\[[0-9;?]*[a-zA-Z]|[78])").expect("a valid pattern");
        let mut end = None;
        wait_until(&format!("the screen shows {text:?}"), || {
            let screen = escapes.replace_all(&self.raw_screen(), "").into_owned();
            end =
                screen.get(self.position..).and_then(|rest| rest.find(text)).map(|start| start + text.len());
            end.is_some()
        });
        self.position += end.unwrap_or_default();
        self
    }

    #[track_caller]
    fn leave(mut self) {
        self.types("\x04").shows("To continue the thread: convoke chat --thread");
        self.running.wait().exits(0);
    }
}

/// A follow-up in Chinese, a steer in the middle of a plan, an approval, and Ctrl-C.
fn talk_on_a_terminal(project: &Project, args: &[&str], variables: &[(&str, &str)]) {
    let mut terminal = Terminal::open(project, args, variables);
    terminal.types("Hello.\r").shows("Heard Hello.").shows("completed.").shows("tokens, cost");
    terminal.types("那南\x7f北京呢？\r").shows(r"晴：二十度 \u001b[2J").shows("completed.");
    contains(&last_prompt(project), &["Heard Hello.", "那北京呢？"]);
    assert!(!terminal.raw_screen().contains("度 \x1b[2J"));

    terminal.types("Research it.\r").shows("researcher (quick) completed");
    terminal.types("Drop the slow one.\r").shows("The research is in.").shows("completed.");
    let mut states = project.states();
    states.sort();
    assert_eq!(
        states,
        ["main completed", "main/extra completed", "main/quick completed", "main/slow canceled"]
    );

    terminal.types("Refund me.\r").shows(r#"Call shop.refund with {"amount":100}?"#);
    assert!(project.paid().is_empty());
    terminal.types("/approve\r").shows("completed.");
    assert_eq!(project.paid(), ["refund 100"]);

    terminal.types("Think hard.\r");
    wait_until("the lead thinks", || last_prompt(project).contains("Think hard."));
    terminal.types("\x03").shows("canceled.");
    terminal.types("Still there?\r").shows("Still here.").shows("completed.");
    terminal.leave();
}

#[test]
fn on_a_terminal_a_person_follows_up_steers_approves_and_cancels() {
    talk_on_a_terminal(&team(&Gate::new()), &[], &[]);
}

#[test]
fn a_terminal_does_the_same_with_a_server() {
    let project = team(&Gate::new());
    let server = Served::start(&project, &[]);
    talk_on_a_terminal(&project, &["--server", &server.url], &[("CONVOKE_TOKEN", &server.token)]);
}

#[test]
fn a_command_that_was_begun_before_an_item_appeared_does_not_approve_it() {
    let gate = Gate::new();
    let held = gate.clone();
    let project = Project::new(TEAM, move |seen| match seen.turn {
        0 => Reply::call("shop__refund", json!({"amount": 100})).held_until(&held),
        _ => Reply::text("Done."),
    });
    let mut terminal = Terminal::open(&project, &[], &[]);
    terminal.types("Go.\r").shows("Type to steer").types("/approve").shows("> /approve");
    gate.open();
    terminal.shows("Call shop.refund").types("\r").shows("nothing was decided");
    assert!(project.paid().is_empty());
    terminal.types("/approve\r").shows("completed.");
    assert_eq!(project.paid(), ["refund 100"]);
    terminal.leave();
}

#[test]
fn a_paste_is_one_message_and_the_history_is_private() {
    let project = team(&Gate::new());
    let secret = "cvk-0123456789abcdef";
    let mut terminal = Terminal::open(&project, &["--thread", "t"], &[("CONVOKE_TOKEN", secret)]);
    terminal.types(&format!("/help {secret}\r")).shows("/attach FILE");
    terminal.types("\x1b[200~第一行\r/exit\x1b[201~\r").shows("completed.");
    terminal.leave();
    assert_eq!(project.json(0, &["runs"])[0]["input"], "第一行\n/exit");
    let history = ".convoke/chat-history.jsonl";
    assert!(project.lines(history).len() == 2 && !project.read(history).contains(secret));
    assert_eq!(project.path(history).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut terminal = Terminal::open(&project, &["--thread", "t"], &[]);
    terminal.shows("Heard 第一行").types("\x1b[A\r").shows("completed.");
    terminal.leave();
    let runs = list(&project.json(0, &["runs"]));
    assert!(runs.len() == 2 && runs[0]["input"] == runs[1]["input"], "{runs:?}");
}

#[test]
fn a_reply_that_a_message_supersedes_is_marked() {
    let gate = Gate::new();
    let project = team(&gate);
    let mut terminal = Terminal::open(&project, &[], &[]);
    terminal.types("Think hard.\r");
    wait_until("the lead thinks", || !asked(&project, "Lead").is_empty());
    terminal.types("Still there?\r").shows("Your message is passed on.");
    gate.open();
    terminal.shows("A thought that takes long.").shows("superseded by your message").shows("Still here.");
    terminal.shows("completed.");
    terminal.leave();
}

#[test]
fn a_thread_is_shown_with_its_steering_messages_and_answers() {
    let project = team(&Gate::new());
    let lines = "Ask me.\nBlue.\nRefund me.\nNever mind.\n";
    let check = |args: &[&str], variables: &[(&str, &str)]| {
        let command = |words: &[&str]| {
            let mut command = project.command(&[words, args].concat());
            command.envs(variables.iter().copied());
            command
        };
        pipe(&project, command(&["chat", "--thread", "t"]), lines).exits(0);
        pipe(&project, command(&["threads", "t"]), "").exits(0).says(&["> Blue.", "> Never mind."]);
        let mut terminal = Terminal::open(&project, &[args, &["--thread", "t"][..]].concat(), variables);
        terminal.shows("> Ask me.").shows("> Blue.").shows("> Refund me.").shows("> Never mind.");
        terminal.leave();
    };
    check(&[], &[]);
    let server = Served::start(&project, &[]);
    check(&["--server", &server.url], &[("CONVOKE_TOKEN", &server.token)]);
}

#[test]
fn a_turn_that_is_canceled_before_its_first_reply_ends_has_no_token_count() {
    let project = team(&Gate::new());
    let mut terminal = Terminal::open(&project, &[], &[]);
    terminal.types("Think hard.\r");
    wait_until("the lead thinks", || !asked(&project, "Lead").is_empty());
    terminal.types("\x03").shows("canceled.");
    terminal.leave();
    assert!(!project.read("screen").contains("tokens"));
}
