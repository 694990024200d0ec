//! The checks of `convoke skill check`: the rules of the Agent Skills specification, and mistakes that make a
//! skill fail silently.

use crate::catalog::SkillCatalog;
use crate::declared;
use crate::frontmatter;
use crate::skill::{DiscoveredSkill, SkillProblem};
use convoke_core::Secrets;
use convoke_core::config::definition::Skill;
use convoke_core::config::skills::names_tool;
use convoke_core::config::tool::Catalog;
use convoke_core::data::text::{clip, listed, nearest};
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The frontmatter keys that the specification defines.
const STANDARD_KEYS: [&str; 6] =
    ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
/// The keys that change what a skill does. A misspelling of one is an error, because it would silently have
/// no effect.
const BEHAVIOR_KEYS: [&str; 5] =
    ["allowed-tools", "dependencies", "allowed-domains", "input-schema", "output-schema"];
/// The specification advises a body of at most 500 lines and 5,000 tokens.
const MAX_BODY_LINES: usize = 500;
const MAX_BODY_BYTES: usize = 20_000;

fn compile_regex(source: &str) -> Regex {
    Regex::new(source).expect("the patterns are covered by tests")
}

/// Matches the English or Chinese words with which a description says when to use the skill.
static SAYS_WHEN_TO_USE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?i)\b(when(ever)?|if|before|after|during|trigger\w*",
        r"|(use[ds]?|useful|invoke|apply)( \w+){0,2} (for|to|on|with))\b",
        "|时|适用|用于|如果|场景|之前|之后",
    ))
});

/// Matches likely credentials. Where a group captures a value, the match counts only if that value looks
/// random.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----",
        r"|(?-u:\b)(?:AKIA[0-9A-Z]{16}|AIza[0-9A-Za-z_-]{35}|gh[pousr]_[0-9A-Za-z]{30,}",
        r"|eyJ[0-9A-Za-z_-]{10,}\.eyJ[0-9A-Za-z_-]{10,}\.[0-9A-Za-z_-]{10,})",
        r"|(?:(?-u:\b)(?:sk-|github_pat_|glpat-|xox[abp]-|Bearer )",
        r#"|(?i:password|passwd|secret|token|api[_-]?key|密码|密钥)["']? *[:=：] *["']?)"#,
        r"([0-9A-Za-z_+/=-]{12,})",
        r"|://[^/:@\s]+:([^/@\s$<{]{8,})@",
    ))
});

/// One problem that `convoke skill check` reports.
#[derive(Debug, Serialize)]
pub struct LintFinding {
    pub file: PathBuf,
    /// The line number, counted from 1.
    pub line: usize,
    pub severity: Severity,
    pub message: String,
}

/// An error fails the check. A warning fails it only with `--strict`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

impl std::fmt::Display for Severity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

impl From<&SkillProblem> for LintFinding {
    fn from(problem: &SkillProblem) -> LintFinding {
        let severity = if problem.is_fatal { Severity::Error } else { Severity::Warning };
        LintFinding { file: problem.path.clone(), line: 1, severity, message: problem.message.clone() }
    }
}

/// Whether the specification allows this name for a skill. The name's length is not checked here.
pub fn is_skill_name(name: &str) -> bool {
    name.split('-')
        .all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase()))
}

/// The cluster's skills, secrets and tools, which a skill is checked against.
pub struct LintContext<'a> {
    pub skills: &'a SkillCatalog,
    pub secrets: &'a Secrets,
    /// `None` if the cluster's tools are not known.
    pub tools: Option<&'a Catalog>,
}

/// Collects the findings for one skill.
struct Linter<'a> {
    skill: &'a DiscoveredSkill,
    findings: Vec<LintFinding>,
}

/// Runs every check on one skill.
pub fn check(skill: &DiscoveredSkill, context: &LintContext) -> Vec<LintFinding> {
    let mut linter = Linter { skill, findings: Vec::new() };
    linter.check_name();
    linter.check_lengths();
    linter.check_keys();
    linter.check_description_and_body();
    if let Err(error) = context.skills.with_dependencies(skill, |_| false) {
        linter.error("dependencies", error.to_string());
    }
    match (skill.snapshot(), context.tools) {
        (Err(error), _) => linter.error("", error.to_string()),
        (Ok(snapshot), Some(tools)) => linter.check_tools(&snapshot, tools),
        (Ok(_), None) => {}
    }
    for path in skill.location.list() {
        match skill.location.read(&path) {
            Ok(text) => {
                linter.check_credentials(&path, &text, context.secrets);
                // Links in templates and examples are not checked: they refer to wherever the text ends up.
                if path == skill.file_name || path.ends_with(".md") && path.starts_with("reference") {
                    linter.check_links(&path, &text);
                }
            }
            Err(error) if !skill.location.has(&path) => {
                linter.add(Severity::Warning, &path, 1, format!("this link is left out: {error}"))
            }
            // The file is binary or too large, so it is not sent to a model.
            Err(_) => {}
        }
    }
    linter.findings
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

impl Linter<'_> {
    fn add(&mut self, severity: Severity, file: &str, line: usize, message: String) {
        self.findings.push(LintFinding {
            file: self.skill.location.path().join(file),
            line,
            severity,
            message,
        });
    }

    /// Adds a finding at the frontmatter line that has `key`, or at line 1 if there is none.
    fn add_at_key(&mut self, severity: Severity, key: &str, message: String) {
        let mut lines = self.skill.text[..self.skill.body_start].lines();
        let line =
            lines.position(|line| line.split_once(':').is_some_and(|(raw, _)| declared::is_key(raw, key)));
        self.add(severity, &self.skill.file_name, line.unwrap_or(0) + 1, message);
    }

    fn error(&mut self, key: &str, message: impl Into<String>) {
        self.add_at_key(Severity::Error, key, message.into());
    }

    fn warn(&mut self, key: &str, message: impl Into<String>) {
        self.add_at_key(Severity::Warning, key, message.into());
    }

    fn check_name(&mut self) {
        let skill = self.skill;
        let DiscoveredSkill { name, fields, .. } = skill;
        if frontmatter::text(fields, "name").is_none() {
            self.error("name", "it has no `name`");
        } else if !is_skill_name(name) {
            self.error("name", "a name is lower-case letters and digits, with single hyphens between words");
        } else if let Some(folder) =
            skill.location.folder_name().filter(|folder| folder != name && !crate::git::is_commit(folder))
        {
            self.error("name", format!("the name `{name}` is not its folder's, `{folder}`"));
        }
    }

    fn check_lengths(&mut self) {
        for (key, max) in [("name", 64), ("description", 1_024), ("compatibility", 500)] {
            let count = frontmatter::text(&self.skill.fields, key).map_or(0, |text| text.chars().count());
            if count > max {
                self.error(key, format!("`{key}` has {count} characters, and may have {max}"));
            }
        }
    }

    fn check_keys(&mut self) {
        let DiscoveredSkill { fields, .. } = self.skill;
        if fields.get("metadata").is_some_and(|metadata| {
            metadata.as_object().is_none_or(|map| !map.values().all(|value| value.is_string()))
        }) {
            self.warn("metadata", "`metadata` should be a map whose values are text");
        }
        for key in fields.keys().filter(|key| !STANDARD_KEYS.contains(&key.as_str())) {
            let is_convoke_key = declared::CONVOKE_KEYS.iter().any(|known| declared::is_key(key, known));
            let advice = if is_convoke_key {
                "Convoke also reads it under `metadata`, which every host accepts"
            } else {
                "Move it under `metadata`"
            };
            self.warn(key, format!("`{}` is not in the specification. {advice}", clip(key, 80)));
        }
        let metadata = fields.get("metadata").and_then(|metadata| metadata.as_object()).into_iter().flatten();
        for (key, _) in fields.iter().chain(metadata) {
            if BEHAVIOR_KEYS.iter().any(|known| declared::is_key(key, known)) {
                continue;
            }
            if let Some(intended) = nearest(key, BEHAVIOR_KEYS)
                && intended.len().abs_diff(key.len()) <= 2
            {
                self.error(key, format!("`{key}` has no effect. Did you mean `{intended}`?"));
            }
        }
        if declared::lists_packages(fields) {
            self.warn(
                "dependencies",
                "`dependencies` names software and not skills, so it is ignored. Move it to `compatibility`",
            );
        }
    }

    fn check_description_and_body(&mut self) {
        let skill = self.skill;
        if !SAYS_WHEN_TO_USE.is_match(&skill.description) {
            self.warn(
                "description",
                "the description never says when to use the skill, and models choose \
                by it. Add \"Use when …\"",
            );
        }
        let lines = skill.body().lines().count();
        let bytes = skill.body().len();
        if lines > MAX_BODY_LINES || bytes > MAX_BODY_BYTES {
            let message = format!(
                "the body has {lines} lines and about {} tokens, and all of it is sent. Keep it under 500 \
                 and 5,000: move detail into references/",
                bytes / 4
            );
            self.add(
                Severity::Warning,
                &skill.file_name,
                line_at(&skill.text, skill.body_start) + 1,
                message,
            );
        } else if bytes == 0 {
            self.warn("", "the body is empty");
        }
    }

    /// Checks `allowed-tools` against the cluster's tools. An entry that is meant for another host is only a
    /// warning.
    fn check_tools(&mut self, snapshot: &Skill, catalog: &Catalog) {
        let foreign = snapshot.foreign_tools(catalog);
        if !foreign.is_empty() {
            self.warn(
                "allowed-tools",
                format!("no server here has these tools, so they are ignored: {}", listed(&foreign)),
            );
        }
        for entry in
            snapshot.allowed_tools.iter().flatten().filter(|entry| !foreign.contains(&entry.as_str()))
        {
            if !catalog.tools().any(|tool| names_tool(entry, &tool.name)) {
                self.error(
                    "allowed-tools",
                    format!("there is no tool `{entry}`. `convoke mcp tools` lists them"),
                );
            }
        }
    }

    /// Reports Markdown links to files that the skill does not have.
    fn check_links(&mut self, file: &str, text: &str) {
        let start = if file == self.skill.file_name { self.skill.body_start } else { 0 };
        for (event, span) in Parser::new(&text[start..]).into_offset_iter() {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
                continue;
            };
            let target = dest_url.split(['#', '?']).next().unwrap_or_default().replace("%20", " ");
            let path = Path::new(file).with_file_name(&target);
            if !target.is_empty()
                && !target.contains([':', '@', '{', '<', '$'])
                && !self.skill.location.has(&path.to_string_lossy())
            {
                let message =
                    format!("the link to {} is broken: the skill has no such file", clip(&target, 200));
                self.add(Severity::Error, file, line_at(text, start + span.start), message);
            }
        }
    }

    /// Reports the lines that hold a secret. A finding never shows the value.
    fn check_credentials(&mut self, file: &str, text: &str, secrets: &Secrets) {
        for (number, line) in (1..).zip(text.lines()) {
            if secrets.occurs_in(line) {
                self.add(
                    Severity::Error,
                    file,
                    number,
                    "this holds one of the cluster's secrets, so no agent may use the skill".into(),
                );
            } else if CREDENTIAL.captures_iter(line).any(|captures| is_real_credential(&captures)) {
                self.add(
                    Severity::Error,
                    file,
                    number,
                    "this looks like a credential. A skill is sent to models, so keep it in the environment"
                        .into(),
                );
            }
        }
    }
}

/// Whether a match of [`CREDENTIAL`] is more than a placeholder such as `your-api-key`.
fn is_real_credential(captures: &regex::Captures) -> bool {
    let looks_random =
        |value: &str| value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    let whole = captures[0].to_lowercase();
    let is_placeholder = ["example", "your", "xxxx", "placeholder"].iter().any(|word| whole.contains(word));
    let value = captures.get(1).or(captures.get(2));
    !is_placeholder && value.is_none_or(|value| looks_random(value.as_str()))
}
