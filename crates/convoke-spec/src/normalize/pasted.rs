//! Rewrites MCP server entries that were pasted from another host's settings into Convoke's own keys. This
//! runs before the file is validated, so that no entry is refused for a key that only the other host needs,
//! and none loses a restriction.

use crate::diagnostic::{Diagnostics, KeyPath};
use crate::syntax::yaml::{Entry, Node, NodeKind, normalize_key};
use serde_json::Value;

/// Other hosts' keys, normalized, and the Convoke key that each stands for.
const KEY_ALIASES: [(&str, &str); 6] = [
    ("environment", "env"),
    ("tools", "include_tools"),
    ("enabledtools", "include_tools"),
    ("allowedtools", "include_tools"),
    ("disabledtools", "exclude_tools"),
    ("httpheaders", "headers"),
];
const OAUTH_KEY_ALIASES: [(&str, &str); 2] = [("callbackport", "port"), ("scope", "scopes")];
/// Other hosts' OAuth keys that Convoke does not need, because it discovers these addresses and stores its
/// own tokens.
const IGNORED_OAUTH_KEYS: &str = "enabled authservermetadataurl authorizationurl tokenurl registrationurl redirecturi \
    callbackpath audiences tokenparamname clientname xaa";

/// Other hosts' common keys for a server, which are ignored without a warning.
const IGNORED_KEYS: &str = "transporttype name description icon version source gallery dev trust enabled \
    isactive autoapprove alwaysallow startuptimeoutsec tooltimeoutsec watchpaths";

/// Whether this is one of the keys that other hosts commonly add to a server.
pub(crate) fn is_other_hosts_key(key: &str) -> bool {
    let key = normalize_key(key);
    IGNORED_KEYS.split_whitespace().any(|ignored| ignored == key)
}

pub(crate) fn normalize_servers(tree: &mut Node, diagnostics: &mut Diagnostics) {
    for section in tree.entries().filter(|section| normalize_key(&section.key) == "mcpservers") {
        for server in section.value.entries() {
            if let NodeKind::Map(keys) = &mut server.value.kind {
                normalize_server(keys, &KeyPath::default().key(&section.key).key(&server.key), diagnostics);
            }
        }
    }
}

fn normalize_server(keys: &mut Vec<Entry>, at: &KeyPath, diagnostics: &mut Diagnostics) {
    rename_keys(keys, &KEY_ALIASES);
    let mut added = Vec::new();
    for Entry { key, key_span, value } in keys.iter_mut() {
        let entry = |key: &str, kind| Entry {
            key: key.into(),
            key_span: key_span.clone(),
            value: Node { kind, span: value.span.clone() },
        };
        match (&*normalize_key(key), &value.kind) {
            ("enabled" | "isactive", NodeKind::Scalar(word))
                if ["false", "no", "off"]
                    .contains(&&*convoke_core::data::value::to_text(word).to_lowercase()) =>
            {
                // This must be text: `shape` rereads any other scalar from its span, where the file says
                // `false`.
                added.push(entry("disabled", NodeKind::Scalar("true".into())))
            }
            // The program and its arguments in one list.
            ("command", NodeKind::List(words)) if !words.is_empty() => {
                added.push(entry("args", NodeKind::List(words[1..].to_vec())));
                *value = words[0].clone();
            }
            ("command", NodeKind::Map(inner)) => {
                added.extend(inner.iter().cloned());
                rename_keys(&mut added, &[("path", "command")]);
                value.kind = NodeKind::default();
            }
            ("env", NodeKind::Map(_)) => {
                // Under `env`, a null is an empty variable.
                for variable in value.entries() {
                    if matches!(variable.value.kind, NodeKind::Scalar(Value::Null)) {
                        variable.value.kind = NodeKind::Scalar("".into());
                    }
                }
            }
            ("headers", NodeKind::Map(headers)) => value.kind = NodeKind::Map(non_empty(headers)),
            ("oauth", NodeKind::Map(inner)) => {
                value.kind = normalize_oauth(inner, &at.key(&*key), diagnostics);
            }
            ("oauth", NodeKind::Scalar(Value::Bool(_))) => value.kind = NodeKind::default(),
            _ => {}
        }
    }
    // An empty `root` is kept, because it means the cluster file's folder.
    keys.retain(|entry| !is_empty(entry) || normalize_key(&entry.key) == "root");
    added.retain(|new| keys.iter().all(|entry| normalize_key(&entry.key) != normalize_key(&new.key)));
    keys.extend(added);
}

fn normalize_oauth(entries: &[Entry], at: &KeyPath, diagnostics: &mut Diagnostics) -> NodeKind {
    let mut entries = non_empty(entries);
    rename_keys(&mut entries, &OAUTH_KEY_ALIASES);
    entries.retain(|entry| {
        let key = normalize_key(&entry.key);
        let is_ignored = IGNORED_OAUTH_KEYS.split_whitespace().any(|ignored| ignored == key);
        if is_ignored && key != "enabled" {
            let message = format!("`{}` means nothing to Convoke, and is ignored", entry.key);
            diagnostics.warn(&at.key(&entry.key).on_key(), message, None);
        }
        !is_ignored
    });
    if entries.is_empty() { NodeKind::default() } else { NodeKind::Map(entries) }
}

fn rename_keys(keys: &mut [Entry], aliases: &[(&str, &str)]) {
    for entry in keys {
        if let Some((_, own)) = aliases.iter().find(|(alias, _)| *alias == normalize_key(&entry.key)) {
            entry.key = (*own).into();
        }
    }
}

/// Whether the value is null or empty, as a placeholder that nobody has filled in is.
fn is_empty(entry: &Entry) -> bool {
    matches!(&entry.value.kind, NodeKind::Scalar(value) if value.is_null() || *value == "")
}

fn non_empty(entries: &[Entry]) -> Vec<Entry> {
    entries.iter().filter(|entry| !is_empty(entry)).cloned().collect()
}
