//! Formats inbox items for a person. Arguments are never shortened, because they are what gets approved.

use super::local_time;
use crate::context::CommandContext;
use convoke_core::journal::inbox::InboxRequest;
use convoke_store::{InboxItem, Run, now};

pub(crate) fn describe(item: &InboxItem) -> String {
    let body = item.ask.wording();
    let expiry = item
        .expires
        .map(|time| format!(", {} {}", if time > now() { "expires" } else { "expired" }, local_time(time)))
        .unwrap_or_default();
    let InboxItem { id, kind, run, task, agent, since, .. } = item;
    // The `|` margin marks the text that a model wrote, so that it cannot be mistaken for another item.
    format!(
        "{id}  {}  from {agent} ({task} of run {run}), since {}{expiry}\n  | {}",
        kind.as_str(),
        local_time(*since),
        body.replace('\n', "\n  | ")
    )
}

/// The ways to decide an item: each command's verb, its operands, and what it means.
pub(crate) fn choices(item: &InboxItem) -> &'static [(&'static str, &'static str, &'static str)] {
    match *item.ask {
        InboxRequest::Call { .. } | InboxRequest::Start { .. } => &[
            ("approve", "", "yes; --args JSON edits the arguments"),
            ("reject", "", "no; --reason says why"),
        ],
        InboxRequest::Changes(_) => &[
            ("approve", "", "send them; --drop 2,5 leaves some out, and --edit 3=JSON changes one"),
            ("reject", "", "send none; --reason says why"),
        ],
        InboxRequest::Review { .. } => {
            &[("approve", "", "accept it"), ("reject", " --reason TEXT", "send it back")]
        }
        InboxRequest::Failure { .. } => &[
            ("approve", "", "try again"),
            ("answer", " VALUE", "use this as its result"),
            ("reject", "", "let it fail"),
        ],
        InboxRequest::Undo { .. } => &[
            ("approve", "", "try again"),
            ("answer", " done", "you have undone it yourself"),
            ("reject", "", "leave it as it is"),
        ],
        InboxRequest::Form { schema: Some(_), .. } => &[
            ("answer", " JSON", "fill in the form; one field's value may stand alone"),
            ("approve", "", "take its defaults"),
            ("reject", "", "decline"),
        ],
        InboxRequest::Form { .. } => &[("approve", "", "it is done"), ("reject", "", "decline")],
        InboxRequest::Remote { .. } => &[("approve", "", "yes"), ("reject", "", "no")],
        InboxRequest::Question { .. } => &[("answer", " TEXT", "answer"), ("reject", "", "decline")],
        InboxRequest::Uncertain { .. } if item.run_has_ended => {
            &[("answer", " RESULT", "it happened"), ("reject", "", "it did not")]
        }
        InboxRequest::Uncertain { .. } => &[
            ("answer", " RESULT", "it happened"),
            ("approve", "", "it did not: send it again"),
            ("reject", "", "count it as failed"),
        ],
    }
}

/// Describes each item, followed by the commands that decide it.
pub(crate) fn describe_with_commands(items: &[InboxItem], context: &CommandContext) -> String {
    let describe_one = |item: &InboxItem| {
        let rows = choices(item).iter().map(|(verb, operands, meaning)| {
            [
                format!("  {}", context.suggest_command(&format!("{verb} {}{operands}", item.id))),
                format!("# {meaning}"),
            ]
        });
        format!("{}\n{}", describe(item), crate::output::columns(&rows.collect::<Vec<_>>()).join("\n"))
    };
    items.iter().map(describe_one).collect::<Vec<_>>().join("\n\n")
}

/// The held writes that did not take place, unless the run's answer is a text, which ends with them.
pub(crate) fn describe_unsent(run: &Run) -> Option<String> {
    let lines = run.not_sent.iter().map(|write| {
        format!(
            "Not done: {} {}, because {}",
            write.tool,
            crate::output::one_line(&write.args.to_string(), 200),
            write.why
        )
    });
    let is_in_answer = run.output.is_string() && !run.test;
    (!run.not_sent.is_empty() && !is_in_answer).then(|| lines.collect::<Vec<_>>().join("\n"))
}
