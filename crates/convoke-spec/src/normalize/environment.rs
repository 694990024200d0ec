//! Expands `${NAME}` and `${NAME:-default}` from the environment and from `.env`, and collects the values
//! that are secrets.

use crate::diagnostic::{Diagnostics, KeyPath};
use crate::file::REMOTE_AGENT_KEYS;
use crate::options::LoadOptions;
use crate::secrets::{Sensitivity, is_placeholder, secrets_in, sounds_secret, url_secrets};
use crate::syntax::dotenv::read_dotenv;
use crate::syntax::yaml::{Node, NodeKind, normalize_key};
use convoke_core::Secrets;
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// The sections in which variables are expanded, as normalized keys. Each process reads these from the file.
/// Runs store the other sections, so those must hold no secrets.
const SECTIONS_WITH_VARIABLES: [&str; 8] =
    ["notify", "channels", "models", "embeddings", "mcpservers", "skills", "limits", "server"];

/// How the API keys of well-known services begin.
const SECRET_PREFIXES: [&str; 8] = ["sk-", "ghp_", "github_pat_", "glpat-", "xoxb-", "xapp-", "AIza", "AKIA"];

/// The variables that a cluster file can use, and what expanding them has found.
pub(crate) struct Environment {
    folder: PathBuf,
    /// Variables from the load options, which take precedence over the process's own.
    overrides: HashMap<String, String>,
    dotenv: HashMap<String, String>,
    pub(crate) secrets: Secrets,
    /// The variables that the file lists under `not_secret`.
    not_secret: Vec<String>,
    /// Each use of a variable that is not set, with the variable's name.
    unset: Vec<(KeyPath, String)>,
}

impl Environment {
    pub(crate) fn read(folder: &Path, options: &LoadOptions, diagnostics: &mut Diagnostics) -> Environment {
        let path = options.dotenv_folder.as_deref().unwrap_or(folder).join(".env");
        let dotenv = read_dotenv(&path).unwrap_or_else(|reason| {
            diagnostics.error(&KeyPath::default(), format!("cannot read {}: {reason}", path.display()), None);
            HashMap::new()
        });
        Environment {
            folder: folder.into(),
            overrides: options.variables.clone().into_iter().collect(),
            dotenv,
            secrets: Secrets::default(),
            not_secret: Vec::new(),
            unset: Vec::new(),
        }
    }

    /// Looks a variable up in the overrides, the process's environment and `.env`, in that order. An empty
    /// value counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let found =
            [self.overrides.get(name).cloned(), std::env::var(name).ok(), self.dotenv.get(name).cloned()];
        found.into_iter().flatten().map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
    }

    /// Returns a message for the user if anything inside `at` uses a variable that is not set.
    pub(crate) fn missing(&self, at: &KeyPath) -> Option<String> {
        self.unset.iter().find(|(path, _)| at.contains(path)).map(|(_, name)| unset_variable_message(name))
    }

    /// Expands the variables in the sections that take them, and in the connection keys of remote agents.
    pub(crate) fn expand(&mut self, tree: &mut Node, diagnostics: &mut Diagnostics) {
        let not_secret = tree.child("not_secret").map(|(node, _)| node.to_json()).unwrap_or_default();
        self.not_secret = convoke_core::data::value::leaves(&not_secret)
            .filter_map(Value::as_str)
            .map(Into::into)
            .collect();
        let NodeKind::Map(sections) = &mut tree.kind else { return };
        for section in sections
            .iter_mut()
            .filter(|section| SECTIONS_WITH_VARIABLES.contains(&&*normalize_key(&section.key)))
        {
            self.expand_node(&mut section.value, &KeyPath::default().key(&section.key), diagnostics);
        }
        for agents in sections.iter_mut().filter(|section| normalize_key(&section.key) == "agents") {
            for agent in agents.value.entries() {
                let at = KeyPath::default().key(&agents.key).key(&agent.key);
                for entry in agent.value.entries().filter(|entry| agent_key_takes_variables(&entry.key)) {
                    self.expand_node(&mut entry.value, &at.key(&entry.key), diagnostics);
                }
            }
        }
    }

    fn expand_node(&mut self, node: &mut Node, at: &KeyPath, diagnostics: &mut Diagnostics) {
        match &mut node.kind {
            NodeKind::Scalar(Value::String(text)) => {
                self.warn_of_literal_secret(text, at, diagnostics);
                *text = self.expand_text(text, at, diagnostics);
            }
            NodeKind::Scalar(_) => {}
            NodeKind::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.expand_node(item, &at.key(index), diagnostics);
                }
            }
            NodeKind::Map(entries) => {
                for entry in entries {
                    self.expand_node(&mut entry.value, &at.key(&entry.key), diagnostics);
                }
            }
        }
    }

    fn expand_text(&mut self, text: &str, at: &KeyPath, diagnostics: &mut Diagnostics) -> String {
        if let Some(name) = foreign_variable(text)
            && is_env_or_header(at)
        {
            let help = format!("For the variable's value, write `${{{name}}}`.");
            diagnostics.warn(at, "this is passed on as it is written", Some(help));
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            // `$${` is the escape for a literal `${`.
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            expanded += before;
            let (inner, after) = after.split_once('}').unwrap_or(("", ""));
            let Reference { name, default } = Reference::parse(inner);
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let help = "Write `${NAME}` or `${NAME:-default}`, or `$${` for the characters themselves.";
                diagnostics.error(at, "this is not a variable", Some(help.into()));
            } else if let Some(value) = self.get(&name) {
                if !self.not_secret.contains(&name) {
                    for secret in secrets_in(&name, &value, sensitivity(at, &expanded, after)) {
                        self.secrets.add(secret);
                    }
                }
                expanded += &value;
            } else if let Some(default) = default {
                expanded += default;
            } else if let Some(value) = self.implicit_value(&name, at) {
                expanded += &value;
            } else {
                diagnostics.warn(at, unset_variable_message(&name), None);
                self.unset.push((at.clone(), name));
            }
            rest = after;
        }
        expanded += rest;
        for secret in &url_secrets(&expanded) {
            self.secrets.add(secret);
        }
        expanded
    }

    /// The value of a variable that is not set and has no default, if it has one all the same.
    fn implicit_value(&self, name: &str, at: &KeyPath) -> Option<String> {
        // These three are predefined in VS Code, so entries that are pasted from it use them.
        let predefined = match name {
            "workspaceFolder" => Some(self.folder.display().to_string()),
            "userHome" => dirs::home_dir().map(|home| home.display().to_string()),
            "pathSeparator" => Some(std::path::MAIN_SEPARATOR.to_string()),
            _ => None,
        };
        // `NAME=` in `.env` leaves one of a server's optional settings empty.
        let is_server_env = at.segments().get(2).is_some_and(|key| normalize_key(key) == "env");
        if predefined.is_none() && is_server_env && self.dotenv.contains_key(name) {
            return Some(String::new());
        }
        predefined
    }

    /// Warns of a secret that is written into the file itself, and masks it.
    fn warn_of_literal_secret(&mut self, text: &str, at: &KeyPath, diagnostics: &mut Diagnostics) {
        // The first two segments are the section and a name that the user chose.
        let keys = at.segments().get(2..).unwrap_or_default();
        let has_secret_key = keys.last().is_some_and(|key| sounds_secret(key));
        // Under `rules` and `descriptions`, a key is a tool's name, such as `get_token`.
        let key_is_tool_name =
            keys.first().is_some_and(|key| matches!(&*normalize_key(key), "rules" | "descriptions"));
        // `tls.key` is a path, and `jwt.key` may be a path or a public key.
        let is_path = text.starts_with(['/', '.', '~']) || text.ends_with(".pem") || text.ends_with(".key");
        let is_secret_by_key =
            has_secret_key && !key_is_tool_name && !is_path && !text.contains("PUBLIC KEY");

        let value = text.rsplit([' ', '=']).next().unwrap_or(text);
        let is_secret = is_secret_by_key
            || SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix))
            || !url_secrets(text).is_empty();
        if !is_secret || value.len() < 8 || is_placeholder(value) || text.contains("${") {
            return;
        }
        // Of a URL only the password and the query values are masked, which `expand_text` does.
        if !text.contains("://") {
            self.secrets.add(value);
        }
        let help =
            "Write `${NAME}` here, and put the value in the environment or in `.env` beside this file.";
        diagnostics.warn(at, "this looks like a secret written into the file", Some(help.into()));
    }
}

/// A use of a variable: the text between `${` and `}`.
struct Reference<'a> {
    name: String,
    default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    fn parse(text: &'a str) -> Reference<'a> {
        let (name, default) = match text.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (text, None),
        };
        let name = name.trim().trim_start_matches("env:");
        // VS Code prompts its user for an `input:`. Here it is a variable, so `input:api-key` is API_KEY.
        let name = match name.strip_prefix("input:") {
            Some(id) => id.to_uppercase().replace(['-', '.'], "_"),
            None => name.to_owned(),
        };
        Reference { name, default }
    }
}

/// A remote agent's own keys take variables. `fallback` does not, because it names an agent or workflow.
fn agent_key_takes_variables(key: &str) -> bool {
    let key = normalize_key(key);
    key != "fallback" && REMOTE_AGENT_KEYS.iter().any(|known| normalize_key(known) == key)
}

pub(crate) fn unset_variable_message(name: &str) -> String {
    format!("{name} is not set. Set it in the environment, or in `.env` beside the cluster file")
}

/// Returns the name if the text ends in `$NAME` or `{env:NAME}`. Other MCP hosts expand these, and Convoke
/// does not.
fn foreign_variable(text: &str) -> Option<&str> {
    let last = text.rsplit(' ').next()?;
    let name = last.strip_prefix('$').or_else(|| last.strip_prefix("{env:")?.strip_suffix('}'))?;
    let is_name = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    is_name.then_some(name)
}

/// How sensitive the position of a variable is. It stands at `at`, between the texts `before` and `after`.
fn sensitivity(at: &KeyPath, before: &str, after: &str) -> Sensitivity {
    let in_url = before.contains("://");
    if is_under_secret_key(at) || (in_url && after.starts_with('@')) {
        Sensitivity::Secret
    } else if is_env_or_header(at) || (in_url && before.contains('?')) {
        Sensitivity::Mixed
    } else {
        Sensitivity::Plain
    }
}

/// Whether `at` is under `env` or `headers`, where a value is a secret unless it is made of ordinary words.
fn is_env_or_header(at: &KeyPath) -> bool {
    at.segments().iter().skip(2).any(|key| matches!(&*normalize_key(key), "env" | "headers"))
}

fn is_under_secret_key(at: &KeyPath) -> bool {
    at.segments().iter().skip(2).any(|key| sounds_secret(key) && normalize_key(key) != "oauth")
}
