//! Parses a typed line, which is a message or a command that starts with a slash.

use crate::display::items;
use crate::exit::{CommandError, CommandResult};
use crate::output::columns;
use convoke_core::data::text::nearest;
use convoke_core::data::value;
use convoke_core::journal::inbox::InboxRequest;
use convoke_store::InboxItem;
use serde_json::Value;
use std::path::PathBuf;

/// Each command's name, operand and meaning.
pub(super) const COMMANDS: [[&str; 3]; 10] = [
    ["/approve", "[JSON]", "Approve the item that is shown. JSON replaces all its arguments"],
    ["/reject", "[REASON]", "Reject the item that is shown"],
    ["/answer", "TEXT", "Answer the item that is shown"],
    ["/attach", "FILE", "Send a file with your next message"],
    ["/detach", "", "Drop the files that are attached"],
    ["/save", "[DIR]", "Write the latest artifacts into a folder"],
    ["/cancel", "", "Cancel the turn, as Ctrl-C does"],
    ["/new", "", "Start a new thread"],
    ["/help", "", "Show this list"],
    ["/exit", "", "Leave, as Ctrl-D does"],
];

const KEYS: &str = "\
Type while the team works to steer it. Plain text never approves anything.
Alt-Enter or Ctrl-J starts a new line. Up and Ctrl-R search your history, and Tab completes commands and files.
To send a message that starts like a command, double its slash.";

/// What a line asks for.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Nothing,
    Say(String),
    Approve(Option<Value>),
    Reject(Option<String>),
    Answer(String),
    Attach(PathBuf),
    Detach,
    Save(PathBuf),
    Cancel,
    New,
    Help,
    Exit,
}

pub(super) fn parse(line: &str) -> CommandResult<Action> {
    let trimmed = line.trim();
    if trimmed.is_empty() {
        return Ok(Action::Nothing);
    }
    let (name, operand) = trimmed.split_once(char::is_whitespace).unwrap_or((trimmed, ""));
    if name.strip_prefix('/').is_some_and(is_command) {
        return Ok(Action::Say(trimmed[1..].into()));
    }
    if !is_command(name) {
        return Ok(Action::Say(line.trim_end().into()));
    }
    Ok(match (name, operand.trim()) {
        ("/approve", "") => Action::Approve(None),
        ("/approve", args) => Action::Approve(Some(value::parse_user_input(args).map_err(|why| {
            CommandError::usage(format!(
                "nothing was approved, because the new arguments are not JSON: {why}"
            ))
        })?)),
        ("/reject", "") => Action::Reject(None),
        ("/reject", reason) => Action::Reject(Some(reason.into())),
        ("/answer", text) if !text.is_empty() => Action::Answer(text.into()),
        ("/attach", path) if !path.is_empty() => Action::Attach(parse_path(path)),
        ("/detach", "") => Action::Detach,
        ("/save", "") => Action::Save(".".into()),
        ("/save", folder) => Action::Save(parse_path(folder)),
        ("/cancel", "") => Action::Cancel,
        ("/new", "") => Action::New,
        ("/help", _) => Action::Help,
        ("/exit" | "/quit", "") => Action::Exit,
        _ => return Err(misuse(name)),
    })
}

/// A path such as `/var/log` starts a message, and not a command.
fn is_command(word: &str) -> bool {
    word.strip_prefix('/')
        .is_some_and(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic()))
}

fn misuse(name: &str) -> CommandError {
    if let Some([_, operand, _]) = COMMANDS.iter().find(|command| command[0] == name) {
        return CommandError::usage(format!("the command is `{}`", format!("{name} {operand}").trim_end()));
    }
    let hint = match nearest(name, COMMANDS.iter().map(|command| command[0])) {
        Some(near) => format!("Did you mean `{near}`?"),
        None => "`/help` lists the commands".into(),
    };
    CommandError::usage(format!("there is no command `{name}`. {hint}"))
}

/// Expands `~`, and undoes the quoting that a terminal adds when a file is dropped on it.
pub(super) fn parse_path(text: &str) -> PathBuf {
    let unquoted = ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let path = unquoted.map_or_else(|| text.replace("\\ ", " "), str::to_owned);
    if let (Some(rest), Some(home)) = (path.strip_prefix("~/"), dirs::home_dir()) {
        return home.join(rest);
    }
    path.into()
}

pub(super) fn help() -> String {
    let rows = COMMANDS.map(|[name, operand, meaning]| [format!("{name} {operand}"), meaning.to_owned()]);
    format!("{}\n\n{KEYS}", columns(&rows).join("\n"))
}

/// Lists what the user can type to decide an item.
pub(super) fn describe_choices(item: &InboxItem) -> String {
    let choices: &[_] = match *item.ask {
        InboxRequest::Question { .. } => return "  Type your answer, or /reject to decline.".into(),
        InboxRequest::Call { .. } | InboxRequest::Start { .. } => &[
            ("approve", "", "yes"),
            ("approve", " JSON", "yes, with these arguments instead"),
            ("reject", " [REASON]", "no"),
        ],
        InboxRequest::Changes(_) => &[
            ("approve", "", "send them all"),
            ("approve", r#" {"drop": [2], "edit": {"3": JSON}}"#, "leave some out, or change some"),
            ("reject", " [REASON]", "send none"),
        ],
        InboxRequest::Review { .. } => &[("approve", "", "accept it"), ("reject", " REASON", "send it back")],
        _ => items::choices(item),
    };
    let rows =
        choices.iter().map(|(verb, operand, meaning)| [format!("  /{verb}{operand}"), (*meaning).into()]);
    columns(&rows.collect::<Vec<[String; 2]>>()).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_command_is_one() {
        let cases = [
            ("yes", Some(Action::Say("yes".into()))),
            ("/var/log is full", Some(Action::Say("/var/log is full".into()))),
            ("//new is a command", Some(Action::Say("/new is a command".into()))),
            ("// a comment", Some(Action::Say("// a comment".into()))),
            (" /approve ", Some(Action::Approve(None))),
            ("/approve only half", None),
            ("/aprove", None),
            ("/reject 太多了", Some(Action::Reject(Some("太多了".into())))),
            ("/attach 'my notes.txt'", Some(Action::Attach("my notes.txt".into()))),
            ("/attach", None),
        ];
        for (line, expected) in cases {
            assert_eq!(parse(line).ok(), expected, "{line}");
        }
    }
}
