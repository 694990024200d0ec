//! Server entries that are pasted from another MCP host's settings. They are put into Convoke's own keys before the
//! file is checked, so that none is refused for a key that only that host needs, and none loses a restriction.

use crate::diagnostic::{At, Findings};
use crate::yaml::{Entry, Kind, Node, plain_key};
use serde_json::Value;

const RENAMED: [(&str, &str); 6] = [
    ("environment", "env"),
    ("tools", "include_tools"),
    ("enabledtools", "include_tools"),
    ("allowedtools", "include_tools"),
    ("disabledtools", "exclude_tools"),
    ("httpheaders", "headers"),
];
const RENAMED_IN_OAUTH: [(&str, &str); 2] = [("callbackport", "port"), ("scope", "scopes")];
/// Convoke finds these addresses by itself, and keeps its own tokens.
const IGNORED_IN_OAUTH: &str = "enabled authservermetadataurl authorizationurl tokenurl registrationurl redirecturi \
    callbackpath audiences tokenparamname clientname xaa";

pub(crate) fn tidy_servers(tree: &mut Node, findings: &mut Findings) {
    for section in tree.entries().filter(|section| plain_key(&section.key) == "mcpservers") {
        for server in section.value.entries() {
            if let Kind::Map(keys) = &mut server.value.kind {
                tidy(keys, &At::default().key(&section.key).key(&server.key), findings);
            }
        }
    }
}

fn tidy(keys: &mut Vec<Entry>, at: &At, findings: &mut Findings) {
    rename(keys, &RENAMED);
    let mut added = Vec::new();
    for Entry { key, key_span, value } in keys.iter_mut() {
        let entry = |key: &str, kind| Entry {
            key: key.into(),
            key_span: key_span.clone(),
            value: Node { kind, span: value.span.clone() },
        };
        match (&*plain_key(key), &value.kind) {
            ("enabled" | "isactive", Kind::Scalar(word))
                if ["false", "no", "off"].contains(&&*convoke_core::value::to_text(word).to_lowercase()) =>
            {
                // Any other kind of value is read again from its place in the file.
                added.push(entry("disabled", Kind::Scalar("true".into())))
            }
            // The program and its arguments in one list.
            ("command", Kind::List(words)) if !words.is_empty() => {
                added.push(entry("args", Kind::List(words[1..].to_vec())));
                *value = words[0].clone();
            }
            ("command", Kind::Map(inner)) => {
                added.extend(inner.iter().cloned());
                rename(&mut added, &[("path", "command")]);
                value.kind = Kind::default();
            }
            ("env", Kind::Map(_)) => {
                let unfilled = value
                    .entries()
                    .filter(|variable| matches!(variable.value.kind, Kind::Scalar(Value::Null)));
                unfilled.for_each(|variable| variable.value.kind = Kind::Scalar("".into()));
            }
            ("headers", Kind::Map(headers)) => value.kind = Kind::Map(filled(headers)),
            ("oauth", Kind::Map(inner)) => {
                let mut inner = filled(inner);
                rename(&mut inner, &RENAMED_IN_OAUTH);
                let is_ignored = |entry: &mut Entry| {
                    IGNORED_IN_OAUTH.split_whitespace().any(|it| it == plain_key(&entry.key))
                };
                for ignored in
                    inner.extract_if(.., is_ignored).filter(|entry| plain_key(&entry.key) != "enabled")
                {
                    let message = format!("`{}` means nothing to Convoke, and is ignored", ignored.key);
                    findings.warn(&at.key(&*key).key(&ignored.key).on_key(), message, None);
                }
                value.kind = if inner.is_empty() { Kind::default() } else { Kind::Map(inner) };
            }
            ("oauth", Kind::Scalar(Value::Bool(_))) => value.kind = Kind::default(),
            _ => {}
        }
    }
    // An empty `root` is this folder, and it is no other host's key.
    keys.retain(|entry| !is_empty(entry) || plain_key(&entry.key) == "root");
    added.retain(|new| keys.iter().all(|entry| plain_key(&entry.key) != plain_key(&new.key)));
    keys.extend(added);
}

fn rename(keys: &mut [Entry], names: &[(&str, &str)]) {
    for entry in keys {
        if let Some((_, own)) = names.iter().find(|(theirs, _)| *theirs == plain_key(&entry.key)) {
            entry.key = (*own).into();
        }
    }
}

/// A placeholder that nobody has filled in.
fn is_empty(entry: &Entry) -> bool {
    matches!(&entry.value.kind, Kind::Scalar(value) if value.is_null() || *value == "")
}

fn filled(entries: &[Entry]) -> Vec<Entry> {
    entries.iter().filter(|entry| !is_empty(entry)).cloned().collect()
}
