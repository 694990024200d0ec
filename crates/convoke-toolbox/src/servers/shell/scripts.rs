//! The `run_script` tool's command. A script runs from the run's own copy of the skill, and never from the skill's
//! folder.

use crate::environment::RunEnvironment;
use crate::error::ToolError;
use crate::paths::resolve_links;
use convoke_core::data::text::{is_inner_path, listed};
use convoke_core::data::value::to_text;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::io::{BufRead, BufReader, Read};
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

    /// Returns the command that runs the script. Its skill moves to the end of `skills`, so that its modules come first
    /// on Python's path.
    pub(super) fn prepare_command(
        &self,
        environment: &RunEnvironment,
        skills: &mut [String],
    ) -> Result<Command, ToolError> {
        if !skills.contains(&self.skill) {
            return Err(ToolError::new(format!("this run has no skill `{}`", self.skill)));
        }
        skills.sort_by_key(|skill| *skill == self.skill);
        let scripts = environment.skill_folder(&self.skill).map_err(ToolError::new)?.join("scripts");
        let name = self.script.trim_start_matches("./").trim_start_matches("scripts/");
        let path = resolve_links(&scripts.join(name));
        let is_inside = is_inner_path(name) && path.starts_with(resolve_links(&scripts.with_file_name("")));
        if !is_inside || !path.is_file() {
            let entries = scripts.read_dir().into_iter().flatten().flatten();
            let mut names: Vec<_> =
                entries.map(|entry| format!("scripts/{}", entry.file_name().display())).collect();
            names.sort();
            return Err(ToolError::new(format!(
                "the skill `{}` has no scripts/{name} in this run. Its scripts: {}",
                self.skill,
                listed(names)
            )));
        }
        let first_line = first_line(&path).map_err(ToolError::new)?;
        let by_name =
            || INTERPRETERS.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, program)| *program);
        let interpreter = first_line.trim_start_matches('\u{feff}').strip_prefix("#!").or_else(by_name);
        let mut words = interpreter.unwrap_or_default().split_whitespace();
        let program = words.next().ok_or_else(|| {
            ToolError::new(format!("scripts/{name} needs a `#!` line that says what runs it"))
        })?;
        let mut command = Command::new(program);
        command.args(words).arg(path).args(&self.args);
        Ok(command)
    }
}

fn first_line(path: &Path) -> std::io::Result<String> {
    let mut line = Vec::new();
    BufReader::new(std::fs::File::open(path)?.take(1_024)).read_until(b'\n', &mut line)?;
    Ok(String::from_utf8_lossy(&line).into())
}
