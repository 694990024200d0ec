//! Words a run's outcome for a person, as Markdown, or for a program, as JSON.

use super::outcome::Outcome;
use crate::http::middleware::BaseUrl;
use convoke_core::data::value;
use convoke_core::journal::inbox::InboxRequest;
use convoke_core::journal::remote::send_tool;
use convoke_core::{FileRef, Request, State};
use convoke_store::{InboxItem, Run};
use serde::Deserialize;
use serde_json::{Value, json};

/// Opens the reply to a message that was not passed on.
pub(super) const WITHHELD_NOTICE: &str =
    "**Your message was not passed on**, because the run could not read it. This is where that run stands:";
/// Closes such a reply, if the run has ended.
pub(super) const NEXT_RUN_NOTICE: &str = "That run has ended. Your next message starts a new one.";

/// An ended run's result, or what any other run is waiting for.
pub(super) fn markdown(outcome: &Outcome, request: &Request, base_url: &BaseUrl) -> String {
    if outcome.run.state.is_final() {
        result(&outcome.run)
    } else {
        describe_waits(outcome, request, base_url)
    }
}

/// An ended run's output, or why it has none. It is empty if the output is null or only a file.
pub(super) fn result(run: &Run) -> String {
    match run.state {
        State::Completed => match &*run.output {
            Value::Null => String::new(),
            Value::String(text) => text.trim().into(),
            output if FileRef::deserialize(output).is_ok() => String::new(),
            output => fenced("json", &format!("{output:#}")),
        },
        State::Failed => format!("The run failed:\n\n{}", fenced("text", failure_reason(run))),
        state => format!("The run was {state}."),
    }
}

pub(super) fn failure_reason(run: &Run) -> &str {
    run.error.as_ref().map_or("no reason was recorded", |error| error.message.as_str())
}

/// The JSON reply to a message that was not passed on. Bare output would look like an answer to it.
pub(super) fn withheld_json(outcome: &Outcome, request: &Request, base_url: &BaseUrl) -> String {
    let message = format!("{WITHHELD_NOTICE}\n\n{}", markdown(outcome, request, base_url));
    json!({"run": outcome.run.run, "state": outcome.run.state, "message": message}).to_string()
}

/// A completed run's output as JSON. For any other run, an object that says why there is no output.
pub(super) fn json(outcome: &Outcome, request: &Request, base_url: &BaseUrl) -> String {
    let run = &outcome.run;
    if run.state != State::Completed {
        let message = markdown(outcome, request, base_url);
        return json!({"run": run.run, "state": run.state, "message": message}).to_string();
    }
    if let Value::String(text) = &*run.output {
        // A model often puts its JSON in a fenced block.
        let text = text.trim();
        let inner = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```")?.split_once('\n'));
        let bare = inner.map_or(text, |(_, code)| code.trim());
        if value::parse(bare).is_ok() {
            return bare.into();
        }
    }
    run.output.to_string()
}

fn describe_waits(outcome: &Outcome, request: &Request, base_url: &BaseUrl) -> String {
    let run = &outcome.run;
    let (questions, decisions): (Vec<_>, Vec<_>) =
        run.inbox.iter().partition(|item| matches!(*item.ask, InboxRequest::Question { .. }));
    let mut paragraphs: Vec<_> =
        decisions.iter().map(|item| describe_decision(item, request, base_url)).collect();
    if !decisions.is_empty() {
        paragraphs.push("A message in this chat cannot approve anything.".into());
    }
    for event in &outcome.awaited_events {
        paragraphs.push(format!("The run is waiting for the event `{event}`."));
    }
    // The next message answers the first question, so the others are asked later.
    paragraphs.push(match questions.first() {
        Some(question) => question.ask.wording(),
        None => format!(
            "Write here afterwards to get the result, or follow or cancel the run on [its page]({base_url}/runs/{}).",
            run.run
        ),
    });
    paragraphs.join("\n\n")
}

fn describe_decision(item: &InboxItem, request: &Request, base_url: &BaseUrl) -> String {
    // The wording holds a model's arguments, which must not be rendered as links or as our own words.
    let details = fenced("text", &item.ask.wording());
    let mut text = format!("`{}` is waiting for {}:\n\n{details}\n\n", item.agent, item.ask.subject());
    let may_be_repeat = match &*item.ask {
        InboxRequest::Call { tool, .. } => request.confirms_write(&tool.to_string()),
        InboxRequest::Start { name, .. } => {
            request.confirms_write(name) || request.confirms_write(&send_tool(name).to_string())
        }
        _ => false,
    };
    if may_be_repeat {
        text.push_str(
            "This needs approval because a message was edited or sent again. An earlier attempt has already \
             done this or may still do so, and approving could do the same thing twice.\n\n",
        );
    }
    text.push_str(&format!("[Decide in the console]({base_url}/inbox#item-{})", item.id));
    text
}

/// The fence is longer than any run of backticks in the code.
fn fenced(language: &str, code: &str) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{code}\n{fence}")
}

/// A list item that links to a file.
pub(super) fn file_link(name: &str, url: &str) -> String {
    let mut label = String::new();
    for c in name.chars().filter(|c| !c.is_control()) {
        if "\\[]<>`*_".contains(c) {
            label.push('\\');
        }
        label.push(c);
    }
    format!("- [{label}]({url})")
}
