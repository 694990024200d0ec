//! `skill new`: a scaffold, or a copy of another skill. It overwrites nothing.

use crate::commands::init::write_new;
use crate::exit::{Exit, Outcome, Trouble};
use crate::output;
use crate::place::Place;
use convoke_core::text::listed;
use convoke_spec::{Focus, Options};
use std::path::PathBuf;

const SCAFFOLD: [(&str, &str); 5] = [
    ("SKILL.md", include_str!("scaffold/skill.md.in")),
    ("references/rules.md", include_str!("scaffold/rules.md.in")),
    ("tests/test_cases.yaml", include_str!("scaffold/test_cases.yaml.in")),
    ("examples/short.input.md", "Summarise: The release moved to Friday because two tests still fail.\n"),
    ("examples/short.output.md", "Summary: the release moved to Friday.\n"),
];

pub(super) fn new(place: &Place, name: &str, dir: Option<PathBuf>, from: Option<String>) -> Outcome<Exit> {
    if !convoke_skills::lint::is_name(name) || name.chars().count() > 64 {
        return Err(Trouble::usage(
            "a skill's name is up to 64 lower-case letters and digits, with single hyphens between words",
        ));
    }
    let files: Vec<(String, String)> = match from {
        None => SCAFFOLD.iter().map(|(path, text)| (path.to_string(), text.replace("NAME", name))).collect(),
        Some(from) => copy(place, from.trim(), name)?,
    };
    let usual = || Some(place.file.with_file_name("skills")).filter(|folder| folder.is_dir());
    let folder = dir.or_else(usual).unwrap_or_else(|| place.file.with_file_name(".agents/skills")).join(name);
    let files: Vec<_> = files.iter().map(|(path, text)| (folder.join(path), text.as_bytes())).collect();
    let paths = write_new(&files, "Choose another name")?;
    let cluster = || place.cluster_with(&Options { focus: Focus::Skills, ..Options::default() });
    if place.file.exists() && cluster().is_ok_and(|cluster| cluster.skills.get(name).is_none()) {
        let (parent, file) = (folder.parent().unwrap_or(&folder).display(), place.file.display());
        output::note(&format!(
            "warning: agents will not find it yet. Add {parent} to `skills` at the top of {file}"
        ));
    }
    if place.json {
        output::json(&serde_json::json!({"name": name, "path": folder.to_string_lossy(), "files": paths}))?;
    } else {
        output::line(&paths.join("\n"))?;
        let next = |verb| {
            place.suggest(&format!(
                "skill {verb}{}",
                crate::place::flag("", Some(&folder)).replacen(' ', "", 1)
            ))
        };
        output::note(&format!("\nNext: {}\n      {}", next("check"), next("test")));
    }
    Ok(Exit::Done)
}

fn copy(place: &Place, from: &str, name: &str) -> Outcome<Vec<(String, String)>> {
    let (own, library) = (
        place.cluster_with(&Options { focus: Focus::Skills, ..Options::default() })?.skills,
        convoke_skills::library(),
    );
    let skill = own.iter().chain(&library).find(|skill| skill.name == from);
    let skill = skill.ok_or_else(|| {
        Trouble::usage(format!(
            "there is no skill `{from}`. The starter library has {}",
            listed(library.iter().map(|skill| &skill.name))
        ))
    })?;
    let read = |path: String| {
        let text = skill
            .home
            .read(&path)
            .map_err(|why| output::note(&format!("warning: {path} is not copied, because {why}")))
            .ok()?;
        let text = skill.renamed(&path, name).unwrap_or(text);
        Some((path, text))
    };
    Ok(skill.home.list().into_iter().filter_map(read).collect())
}
