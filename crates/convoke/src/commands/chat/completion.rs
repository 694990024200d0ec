//! Completes a command's name, or the path that follows it, when the user presses Tab.

use super::slash::{COMMANDS, parse_path};
use reedline::{Completer, CompletionResult, Span, Suggestion};
use std::path::Path;

pub(super) struct CommandCompleter;

impl Completer for CommandCompleter {
    fn complete(&mut self, line: &str, pos: usize) -> CompletionResult {
        let typed = line.get(..pos).unwrap_or_default();
        let (start, values) = match typed.split_once(' ') {
            Some((name @ ("/attach" | "/save"), path)) => (name.len() + 1, complete_path(path)),
            None if typed.starts_with('/') => {
                let names = COMMANDS.iter().map(|command| command[0]).filter(|name| name.starts_with(typed));
                (0, names.map(|name| format!("{name} ")).collect())
            }
            _ => (0, Vec::new()),
        };
        let suggest = |value| Suggestion { value, span: Span::new(start, pos), ..Suggestion::default() };
        CompletionResult::fresh(values.into_iter().map(suggest).collect::<Vec<_>>())
    }
}

fn complete_path(typed: &str) -> Vec<String> {
    let (folder, prefix) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let Ok(entries) = Path::new(".").join(parse_path(folder)).read_dir() else { return Vec::new() };
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        let is_hidden = name.starts_with('.') && prefix.is_empty();
        if name.starts_with(prefix) && !is_hidden && !name.contains(char::is_control) {
            paths.push(format!("{folder}{name}{}", if entry.path().is_dir() { "/" } else { "" }));
        }
    }
    paths.sort();
    paths
}
