//! `${NAME}` and `${NAME:-default}`, from the process or the `.env` beside the file; and which values are secret.

use crate::Options;
use crate::check::PEER_KEYS;
use crate::diagnostic::{At, Findings};
use crate::secrecy::{Sensitivity, is_placeholder, secrets_in, sounds_secret, url_secrets};
use crate::yaml::{Kind, Node, plain_key};
use convoke_core::Secrets;
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Only what each process reads afresh takes variables. Runs store the rest, so it must hold no secret.
const SECTIONS: [&str; 5] = ["models", "mcpservers", "skills", "limits", "server"];

pub(crate) struct Environment {
    folder: PathBuf,
    given: HashMap<String, String>,
    dotenv: HashMap<String, String>,
    pub(crate) secrets: Secrets,
    not_secret: Vec<String>,
    unset: Vec<(At, String)>,
}

impl Environment {
    pub(crate) fn read(folder: &Path, options: &Options, findings: &mut Findings) -> Environment {
        let path = folder.join(".env");
        // A `.env` folder is a Python environment.
        let text = if path.is_file() { crate::read_text(&path) } else { Ok(String::new()) };
        let dotenv = text.and_then(|text| crate::dotenv::parse(&text));
        let dotenv = dotenv.unwrap_or_else(|why| {
            findings.error(&At::default(), format!("cannot read {}: {why}", path.display()), None);
            HashMap::new()
        });
        Environment {
            folder: folder.into(),
            given: options.variables.clone().into_iter().collect(),
            dotenv,
            secrets: Secrets::default(),
            not_secret: Vec::new(),
            unset: Vec::new(),
        }
    }

    /// An empty variable counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let found = [self.given.get(name).cloned(), std::env::var(name).ok(), self.dotenv.get(name).cloned()];
        found.into_iter().flatten().map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
    }

    /// What to tell a person, if something inside `at` needs a variable that is not set.
    pub(crate) fn missing(&self, at: &At) -> Option<String> {
        self.unset.iter().find(|(place, _)| at.holds(place)).map(|(_, name)| not_set(name))
    }

    pub(crate) fn expand(&mut self, tree: &mut Node, findings: &mut Findings) {
        let not_secret = tree.child("not_secret").map(|(node, _)| node.to_json()).unwrap_or_default();
        self.not_secret =
            convoke_core::value::leaves(&not_secret).filter_map(Value::as_str).map(Into::into).collect();
        let Kind::Map(sections) = &mut tree.kind else { return };
        for section in sections.iter_mut().filter(|section| SECTIONS.contains(&&*plain_key(&section.key))) {
            self.walk(&mut section.value, &At::default().key(&section.key), findings);
        }
        for agents in sections.iter_mut().filter(|section| plain_key(&section.key) == "agents") {
            for agent in agents.value.entries() {
                let at = At::default().key(&agents.key).key(&agent.key);
                for entry in agent.value.entries().filter(|entry| {
                    PEER_KEYS
                        .split(' ')
                        .any(|key| key != "fallback" && plain_key(key) == plain_key(&entry.key))
                }) {
                    self.walk(&mut entry.value, &at.key(&entry.key), findings);
                }
            }
        }
    }

    fn walk(&mut self, node: &mut Node, at: &At, findings: &mut Findings) {
        match &mut node.kind {
            Kind::Scalar(Value::String(text)) => {
                self.note_literal(text, at, findings);
                *text = self.fill(text, at, findings);
            }
            Kind::Scalar(_) => {}
            Kind::List(items) => {
                (0..).zip(items).for_each(|(index, item)| self.walk(item, &at.key(index), findings))
            }
            Kind::Map(entries) => entries
                .iter_mut()
                .for_each(|entry| self.walk(&mut entry.value, &at.key(&entry.key), findings)),
        }
    }

    fn fill(&mut self, text: &str, at: &At, findings: &mut Findings) -> String {
        if let Some(name) = foreign_variable(text).filter(|_| is_secret_place(at)) {
            let help = format!("For the variable's value, write `${{{name}}}`.");
            findings.warn(at, "this is passed on as it is written", Some(help));
        }
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            filled += before;
            let (inner, after) = after.split_once('}').unwrap_or(("", ""));
            let (name, default) =
                inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
            let name = name.trim().trim_start_matches("env:");
            // VS Code asks its user for an `input:`. Here it is a variable, so `api-key` is API_KEY.
            let input = name.strip_prefix("input:").map(|id| id.to_uppercase().replace(['-', '.'], "_"));
            let name = input.as_deref().unwrap_or(name);
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let help = "Write `${NAME}` or `${NAME:-default}`, or `$${` for the characters themselves.";
                findings.error(at, "this is not a variable", Some(help.into()));
            } else if let Some(value) = self.get(name) {
                if !self.not_secret.iter().any(|public| public == name) {
                    for secret in secrets_in(name, &value, sensitivity(at, &filled, after)) {
                        self.secrets.add(secret);
                    }
                }
                filled += &value;
            } else if let Some(default) = default {
                filled += default;
            } else if name == "workspaceFolder" {
                filled += &self.folder.display().to_string();
            } else if let ("userHome", Some(home)) = (name, dirs::home_dir()) {
                filled += &home.display().to_string();
            } else if name == "pathSeparator" {
                filled.push(std::path::MAIN_SEPARATOR);
            } else if self.dotenv.contains_key(name)
                && at.path().get(2).is_some_and(|key| plain_key(key) == "env")
            {
                // `NAME=` in `.env` leaves one of a server's optional settings empty.
            } else {
                findings.warn(at, not_set(name), None);
                self.unset.push((at.clone(), name.to_owned()));
            }
            rest = after;
        }
        filled += rest;
        url_secrets(&filled).iter().for_each(|secret| self.secrets.add(secret));
        filled
    }

    fn note_literal(&mut self, text: &str, at: &At, findings: &mut Findings) {
        let named_secret = at.path().len() > 2 && at.path().last().is_some_and(|key| sounds_secret(key));
        // `tls.key` is a path, and `jwt.key` may be a path or a public key.
        let named_secret = named_secret
            && !text.contains("PUBLIC KEY")
            && ![".pem", ".key"].iter().any(|ending| text.ends_with(ending));
        let in_rules =
            at.path().get(2).is_some_and(|key| matches!(&*plain_key(key), "rules" | "descriptions"));
        let value = text.rsplit([' ', '=']).next().unwrap_or(text);
        let is_secret = named_secret && !in_rules && !text.starts_with(['/', '.', '~'])
            || ["sk-", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza", "AKIA"]
                .iter()
                .any(|start| value.starts_with(start))
            || !url_secrets(text).is_empty();
        if is_secret && value.len() >= 8 && !is_placeholder(value) && !text.contains("${") {
            if !text.contains("://") {
                self.secrets.add(value);
            }
            let help =
                "Write `${NAME}` here, and put the value in the environment or in `.env` beside this file.";
            findings.warn(at, "this looks like a secret written into the file", Some(help.into()));
        }
    }
}

pub(crate) fn not_set(name: &str) -> String {
    format!("{name} is not set. Set it in the environment, or in `.env` beside the cluster file")
}

/// The variable in `$NAME` or `{env:NAME}`, as other MCP hosts write it.
fn foreign_variable(text: &str) -> Option<&str> {
    let last = text.rsplit(' ').next()?;
    let name = last.strip_prefix('$').or_else(|| last.strip_prefix("{env:")?.strip_suffix('}'))?;
    let is_name = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    is_name.then_some(name)
}

/// For a variable that stands at `at`, between the texts `before` and `after`.
fn sensitivity(at: &At, before: &str, after: &str) -> Sensitivity {
    let in_url = before.contains("://");
    if is_named_secret(at) || in_url && after.starts_with('@') {
        Sensitivity::Secret
    } else if is_secret_place(at) || in_url && before.contains('?') {
        Sensitivity::Mixed
    } else {
        Sensitivity::Plain
    }
}

/// A value here is a secret unless it is ordinary words.
fn is_secret_place(at: &At) -> bool {
    at.path().iter().skip(2).any(|key| matches!(&*plain_key(key), "env" | "headers"))
}

fn is_named_secret(at: &At) -> bool {
    at.path().iter().skip(2).any(|key| sounds_secret(key) && plain_key(key) != "oauth")
}

/// Stars out what follows a secret-sounding key, keeping every offset. It works on text that did not parse.
pub(crate) fn hide_literal_secrets(source: &str) -> String {
    let mut shown = String::with_capacity(source.len());
    let mut hiding = false;
    for piece in source.split_inclusive([':', '：', '=', ',', '}', '\n']) {
        let word = piece.trim_end_matches([':', '：', '=', ',', '}', '\n']);
        let value = word.trim_start();
        if hiding && value.len() >= 8 && !value.contains("${") && !value.starts_with(['{', '[']) {
            shown.extend([&word[..word.len() - value.len()], &"*".repeat(value.len()), &piece[word.len()..]]);
        } else {
            shown += piece;
        }
        hiding = piece.ends_with([':', '：', '=']) && sounds_secret(word.trim_end_matches(['"', '\'']));
    }
    shown
}
