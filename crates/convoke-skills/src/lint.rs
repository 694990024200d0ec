//! `skill check`: the specification's rules, and the faults that make a skill fail quietly.

use crate::{Catalogue, Found, Problem, declared, frontmatter};
use convoke_core::Secrets;
use convoke_core::definition::Skill;
use convoke_core::skills::names_tool;
use convoke_core::text::{clip, listed, nearest};
use convoke_core::tool::Catalog;
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const KEYS: [&str; 6] = ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
/// The specification's advice for a body: 500 lines and 5,000 tokens.
const BODY_LINES: usize = 500;
const BODY_BYTES: usize = 20_000;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are covered by tests")
}

static SAYS_WHEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)\b(when(ever)?|if|before|after|during|trigger\w*",
        r"|(use[ds]?|useful|invoke|apply)( \w+){0,2} (for|to|on|with))\b",
        "|时|适用|用于|如果|场景|之前|之后",
    ))
});

/// The capture, where there is one, is a value that counts only if it looks random.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
        r"|(?-u:\b)(?:AKIA[0-9A-Z]{16}|AIza[0-9A-Za-z_-]{35}|gh[pousr]_[0-9A-Za-z]{30,}",
        r"|eyJ[0-9A-Za-z_-]{10,}\.eyJ[0-9A-Za-z_-]{10,}\.[0-9A-Za-z_-]{10,})",
        r"|(?:(?-u:\b)(?:sk-|github_pat_|glpat-|xox[abp]-|Bearer )",
        r#"|(?i:password|passwd|secret|token|api[_-]?key|密码|密钥)["']? *[:=：] *["']?)"#,
        r"([0-9A-Za-z_+/=-]{12,})",
        r"|://[^/:@\s]+:([^/@\s$<{]{8,})@",
    ))
});

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: PathBuf,
    pub line: usize,
    /// `error` or `warning`.
    pub severity: &'static str,
    pub message: String,
}

impl From<&Problem> for Finding {
    fn from(problem: &Problem) -> Finding {
        let severity = if problem.is_fatal { "error" } else { "warning" };
        Finding { file: problem.path.clone(), line: 1, severity, message: problem.message.clone() }
    }
}

/// Whether the specification allows the name, its length apart.
pub fn is_name(name: &str) -> bool {
    name.split('-')
        .all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase()))
}

/// What a skill is checked against.
pub struct Setting<'a> {
    pub skills: &'a Catalogue,
    pub secrets: &'a Secrets,
    /// `None` if the cluster's tools are not known.
    pub tools: Option<&'a Catalog>,
}

struct Lint<'a> {
    skill: &'a Found,
    found: Vec<Finding>,
}

pub fn check(skill: &Found, setting: &Setting) -> Vec<Finding> {
    let mut lint = Lint { skill, found: Vec::new() };
    lint.specification();
    lint.prose();
    if let Err(why) = setting.skills.closure(skill, |_| false) {
        lint.error("dependencies", why);
    }
    match (skill.snapshot(), setting.tools) {
        (Err(why), _) => lint.error("", why),
        (Ok(kept), Some(tools)) => lint.tools(&kept, tools),
        (Ok(_), None) => {}
    }
    for path in skill.home.list() {
        match skill.home.read(&path) {
            Ok(text) => {
                lint.credentials(&path, &text, setting.secrets);
                // A template's or an example's links are for wherever its text ends up.
                if path == skill.file || path.ends_with(".md") && path.starts_with("reference") {
                    lint.links(&path, &text);
                }
            }
            Err(why) if !skill.home.has(&path) => {
                lint.add("warning", &path, 1, format!("this link is left out: {why}"))
            }
            Err(_) => {}
        }
    }
    lint.found
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

impl Lint<'_> {
    fn add(&mut self, severity: &'static str, file: &str, line: usize, message: String) {
        self.found.push(Finding { file: self.skill.home.path().join(file), line, severity, message });
    }

    fn at_key(&mut self, severity: &'static str, key: &str, message: String) {
        let mut lines = self.skill.text[..self.skill.body].lines();
        let line = lines
            .position(|line| line.split_once(':').is_some_and(|(written, _)| declared::is_key(written, key)));
        self.add(severity, &self.skill.file, line.unwrap_or(0) + 1, message);
    }

    fn error(&mut self, key: &str, message: impl Into<String>) {
        self.at_key("error", key, message.into());
    }

    fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.at_key("warning", key, message.into());
    }

    fn specification(&mut self) {
        let Found { name, fields, home, .. } = self.skill;
        if frontmatter::text(fields, "name").is_none() {
            self.error("name", "it has no `name`");
        } else if !is_name(name) {
            self.error("name", "a name is lower-case letters and digits, with single hyphens between words");
        } else if let Some(folder) =
            home.name().filter(|folder| folder != name && !crate::git::is_commit(folder))
        {
            self.error("name", format!("the name `{name}` is not its folder's, `{folder}`"));
        }
        for (key, most) in [("name", 64), ("description", 1_024), ("compatibility", 500)] {
            if let Some(count) =
                frontmatter::text(fields, key).map(|text| text.chars().count()).filter(|count| *count > most)
            {
                self.error(key, format!("`{key}` has {count} characters, and may have {most}"));
            }
        }
        if fields.get("metadata").is_some_and(|metadata| {
            metadata.as_object().is_none_or(|map| !map.values().all(|value| value.is_string()))
        }) {
            self.warn("metadata", "`metadata` should be a map whose values are text");
        }
        for key in fields.keys().filter(|key| !KEYS.contains(&key.as_str())) {
            let is_own = declared::OWN_KEYS.iter().any(|own| declared::is_key(key, own));
            let advice = if is_own {
                "Convoke also reads it under `metadata`, which every host accepts"
            } else {
                "Move it under `metadata`"
            };
            self.warn(key, format!("`{}` is not in the specification. {advice}", clip(key, 80)));
        }
        let binding = || ["allowed-tools"].into_iter().chain(declared::OWN_KEYS.into_iter().take(4));
        let metadata = fields.get("metadata").and_then(|metadata| metadata.as_object()).into_iter().flatten();
        for (key, _) in
            fields.iter().chain(metadata).filter(|(key, _)| !binding().any(|own| declared::is_key(key, own)))
        {
            if let Some(meant) = nearest(key, binding()).filter(|meant| meant.len().abs_diff(key.len()) <= 2)
            {
                self.error(key, format!("`{key}` has no effect. Did you mean `{meant}`?"));
            }
        }
        if declared::lists_packages(fields) {
            self.warn(
                "dependencies",
                "`dependencies` names software and not skills, so it is ignored. Move it to `compatibility`",
            );
        }
    }

    fn prose(&mut self) {
        let Found { description, text, body, file, .. } = self.skill;
        if !SAYS_WHEN.is_match(description) {
            self.warn(
                "description",
                "the description never says when to use the skill, and models choose \
                by it. Add \"Use when …\"",
            );
        }
        let (lines, bytes) = (text[*body..].trim().lines().count(), text[*body..].trim().len());
        if lines > BODY_LINES || bytes > BODY_BYTES {
            let message = format!(
                "the body has {lines} lines and about {} tokens, and all of it is sent. Keep it under 500 \
                 and 5,000: move detail into references/",
                bytes / 4
            );
            self.add("warning", file, line_at(text, *body) + 1, message);
        } else if bytes == 0 {
            self.warn("", "the body is empty");
        }
    }

    fn tools(&mut self, kept: &Skill, catalog: &Catalog) {
        let foreign = kept.foreign_tools(catalog);
        if !foreign.is_empty() {
            self.warn(
                "allowed-tools",
                format!("no server here has these tools, so they are ignored: {}", listed(&foreign)),
            );
        }
        for entry in kept.allowed_tools.iter().flatten().filter(|entry| !foreign.contains(&entry.as_str())) {
            if !catalog.tools().any(|tool| names_tool(entry, &tool.name)) {
                self.error(
                    "allowed-tools",
                    format!("there is no tool `{entry}`. `convoke mcp tools` lists them"),
                );
            }
        }
    }

    fn links(&mut self, file: &str, text: &str) {
        let start = if file == self.skill.file { self.skill.body } else { 0 };
        for (event, span) in Parser::new(&text[start..]).into_offset_iter() {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
                continue;
            };
            let target = dest_url.split(['#', '?']).next().unwrap_or_default().replace("%20", " ");
            let path = Path::new(file).with_file_name(&target);
            if !target.is_empty()
                && !target.contains([':', '@', '{', '<', '$'])
                && !self.skill.home.has(&path.to_string_lossy())
            {
                let message =
                    format!("the link to {} is broken: the skill has no such file", clip(&target, 200));
                self.add("error", file, line_at(text, start + span.start), message);
            }
        }
    }

    /// The value itself is never shown.
    fn credentials(&mut self, file: &str, text: &str, secrets: &Secrets) {
        let is_real = |found: regex::Captures| {
            let is_random = |value: &str| {
                value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic)
            };
            let whole = found[0].to_lowercase();
            found.get(1).or(found.get(2)).is_none_or(|value| is_random(value.as_str()))
                && !["example", "your", "xxxx", "placeholder"].iter().any(|word| whole.contains(word))
        };
        for (number, line) in (1..).zip(text.lines()) {
            if secrets.occurs_in(line) {
                self.add(
                    "error",
                    file,
                    number,
                    "this holds one of the cluster's secrets, so no agent may use the skill".into(),
                );
            } else if CREDENTIAL.captures_iter(line).any(is_real) {
                self.add(
                    "error",
                    file,
                    number,
                    "this looks like a credential. A skill is sent to models, so keep it in the environment"
                        .into(),
                );
            }
        }
    }
}
