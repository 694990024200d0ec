//! `skill new`, which creates a skill from a template or by copying another. It never overwrites a file.

use crate::context::{CommandContext, quoted};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output;
use convoke_core::data::text::listed;
use convoke_spec::{LoadOptions, LoadPurpose};
use std::path::PathBuf;

const SCAFFOLD: [(&str, &str); 5] = [
    ("SKILL.md", include_str!("scaffold/skill.md.in")),
    ("references/rules.md", include_str!("scaffold/rules.md.in")),
    ("tests/test_cases.yaml", include_str!("scaffold/test_cases.yaml.in")),
    ("examples/short.input.md", "Summarise: The release moved to Friday because two tests still fail.\n"),
    ("examples/short.output.md", "Summary: the release moved to Friday.\n"),
];

pub(super) fn new(
    context: &CommandContext,
    name: &str,
    dir: Option<PathBuf>,
    from: Option<String>,
) -> CommandResult<ExitCode> {
    if !convoke_skills::lint::is_skill_name(name) || name.chars().count() > 64 {
        return Err(CommandError::usage(
            "a skill's name is up to 64 lower-case letters and digits, with single hyphens between words",
        ));
    }
    let files: Vec<(String, String)> = match from {
        None => SCAFFOLD.iter().map(|(path, text)| (path.to_string(), text.replace("NAME", name))).collect(),
        Some(from) => copy(context, from.trim(), name)?,
    };
    let skills_folder = || Some(context.file.with_file_name("skills")).filter(|folder| folder.is_dir());
    let folder = dir
        .or_else(skills_folder)
        .unwrap_or_else(|| context.file.with_file_name(".agents/skills"))
        .join(name);
    let files: Vec<_> = files.iter().map(|(path, text)| (folder.join(path), text.as_bytes())).collect();
    let paths = output::write_new_files(&files, "Choose another name")?;
    let cluster =
        || context.load_cluster_with(&LoadOptions { purpose: LoadPurpose::Skills, ..LoadOptions::default() });
    if context.file.exists() && cluster().is_ok_and(|cluster| cluster.skills.get(name).is_none()) {
        let parent = folder.parent().unwrap_or(&folder).display();
        let file = context.file.display();
        output::note(&format!(
            "warning: agents will not find it yet. Add {parent} to `skills` at the top of {file}"
        ));
    }
    if context.json {
        output::json(&serde_json::json!({"name": name, "path": folder.to_string_lossy(), "files": paths}))?;
    } else {
        output::line(&paths.join("\n"))?;
        let folder = quoted(&folder.display().to_string());
        let next = |verb: &str| context.suggest_command(&format!("skill {verb} {folder}"));
        output::note(&format!("\nNext: {}\n      {}", next("check"), next("test")));
    }
    Ok(ExitCode::Success)
}

/// Returns the path and text of each file of the skill `from`, renamed to `name`.
fn copy(context: &CommandContext, from: &str, name: &str) -> CommandResult<Vec<(String, String)>> {
    let own = context
        .load_cluster_with(&LoadOptions { purpose: LoadPurpose::Skills, ..LoadOptions::default() })?
        .skills;
    let library = convoke_skills::starter_skills();
    let skill = own.iter().chain(&library).find(|skill| skill.name == from);
    let skill = skill.ok_or_else(|| {
        CommandError::usage(format!(
            "there is no skill `{from}`. The starter library has {}",
            listed(library.iter().map(|skill| &skill.name))
        ))
    })?;
    let mut files = Vec::new();
    for path in skill.location.list() {
        match skill.location.read(&path) {
            Ok(text) => {
                let text = skill.text_with_name(&path, name).unwrap_or(text);
                files.push((path, text));
            }
            Err(why) => output::note(&format!("warning: {path} is not copied, because {why}")),
        }
    }
    Ok(files)
}
