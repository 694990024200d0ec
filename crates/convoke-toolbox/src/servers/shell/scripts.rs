//! The `run_script` tool's command. A script runs from a new copy of the skill's files as the run stored them, and
//! never from the skill's folder.

use crate::error::ToolError;
use convoke_core::data::text::{is_inner_path, listed};
use convoke_core::data::value::to_text;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;
use tokio::process::Command;

/// The interpreter for a script with no `#!` line, by the ending of its name.
const INTERPRETERS: [(&str, &str); 5] =
    [(".py", "python3"), (".js", "node"), (".mjs", "node"), (".cjs", "node"), (".sh", "sh")];

#[derive(Deserialize, JsonSchema)]
pub(super) struct ScriptArgs {
    skill: String,
    /// Such as scripts/check.py
    script: String,
    #[serde(default)]
    args: Vec<String>,
    /// Text, or a value to send as JSON
    #[serde(default)]
    stdin: Option<Value>,
}

impl ScriptArgs {
    pub(super) fn stdin(&self) -> String {
        self.stdin.as_ref().map(|value| to_text(value).into_owned()).unwrap_or_default()
    }

    /// Copies the skill's `files` into `scratch`, and returns the command that runs the script there.
    pub(super) fn prepare_command(
        &self,
        files: &IndexMap<String, String>,
        scratch: &Path,
    ) -> Result<Command, ToolError> {
        let path = format!("scripts/{}", self.script.trim_start_matches("./").trim_start_matches("scripts/"));
        let source = files.get(&path).ok_or_else(|| {
            let scripts = files.keys().filter(|path| path.starts_with("scripts/"));
            ToolError::new(format!(
                "the skill `{}` has no {path} in this run. Its scripts: {}",
                self.skill,
                listed(scripts)
            ))
        })?;
        let by_name =
            || INTERPRETERS.iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, program)| *program);
        let interpreter = source.lines().next().and_then(|line| line.strip_prefix("#!")).or_else(by_name);
        let mut words = interpreter.unwrap_or_default().split_whitespace();
        let program = words
            .next()
            .ok_or_else(|| ToolError::new(format!("{path} needs a `#!` line that says what runs it")))?;
        let folder = scratch.join("skill");
        for (name, text) in files.iter().filter(|(name, _)| is_inner_path(name)) {
            write_with_parents(&folder.join(name), text)
                .map_err(|error| ToolError::new(format!("cannot copy {name}: {error}")))?;
        }
        let mut command = Command::new(program);
        command.args(words).arg(folder.join(&path)).args(&self.args);
        Ok(command)
    }
}

fn write_with_parents(file: &Path, text: &str) -> std::io::Result<()> {
    if let Some(parent) = file.parent() {
        std::fs::create_dir_all(parent)?;
    }
    std::fs::write(file, text)
}
