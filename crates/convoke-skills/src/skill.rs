//! One skill, as it was found in a folder, a git checkout or the starter library.

use crate::declared;
use crate::error::SkillError;
use crate::frontmatter::{self, Fields};
use crate::git::GitSource;
use crate::location::SkillFolder;
use convoke_core::config::definition::Skill;
use convoke_core::data::value::to_text;
use std::path::PathBuf;

/// The file that makes a folder a skill.
pub(crate) const SKILL_FILE: &str = "SKILL.md";
/// The most text that one skill may hold. It is limited because runs store a copy.
const MAX_SKILL_BYTES: usize = 16 << 20;

/// A skill whose `SKILL.md` has been read. Its other files are read only by [`Self::snapshot`].
#[derive(Clone, Debug)]
pub struct DiscoveredSkill {
    pub name: String,
    pub description: String,
    /// The names of the skills that load before this one.
    pub dependencies: Vec<String>,
    pub location: SkillFolder,
    /// The git repository that the skill came from, if any.
    pub origin: Option<GitSource>,
    /// The name of its `SKILL.md`, in the letter case that it has on disk.
    pub(crate) file_name: String,
    pub(crate) fields: Fields,
    /// The whole text of its `SKILL.md`.
    pub(crate) text: String,
    /// The byte offset in `text` at which the frontmatter has ended.
    pub(crate) body_start: usize,
}

/// A skill that was not loaded, or something in a folder of skills that was ignored.
#[derive(Clone, Debug)]
pub struct SkillProblem {
    pub path: PathBuf,
    pub message: String,
    /// Whether a skill was left out because of this problem.
    pub is_fatal: bool,
}

impl DiscoveredSkill {
    pub(crate) fn read(location: SkillFolder, file_name: String) -> Result<DiscoveredSkill, SkillError> {
        let text = location.read(&file_name).map_err(SkillError::new)?;
        let (fields, body) = frontmatter::split(&text)?;
        let body_start = text.len() - body.len();
        let name = frontmatter::text(&fields, "name")
            .or_else(|| location.folder_name())
            .ok_or_else(|| SkillError::new("it has no `name`"))?;
        let description = frontmatter::text(&fields, "description")
            .ok_or_else(|| SkillError::new("its frontmatter has no `description`"))?;
        let dependencies = declared::dependencies(&fields);
        Ok(DiscoveredSkill {
            name,
            description,
            dependencies,
            location,
            origin: None,
            file_name,
            fields,
            text,
            body_start,
        })
    }

    /// Whether the skill declares `allowed-tools`.
    pub fn limits_tools(&self) -> bool {
        declared::allowed_tools(&self.fields).is_some()
    }

    /// A `dependencies` list that names software packages is ignored as a whole. This returns a warning if
    /// such a list also names a skill, which therefore does not load.
    pub fn ignored_dependency(&self, is_skill: impl Fn(&str) -> bool) -> Option<SkillProblem> {
        if !declared::lists_packages(&self.fields) {
            return None;
        }
        let entries = declared::list_entries(declared::field(&self.fields, "dependencies")?);
        let name = entries.into_iter().find(|name| *name != self.name && is_skill(name))?;
        let message = format!(
            "the skill `{name}` does not load with it, because its `dependencies` lists software too. Move \
             that to `compatibility`"
        );
        Some(SkillProblem { path: self.location.path().join(&self.file_name), message, is_fatal: false })
    }

    /// If `path` is the skill's `SKILL.md`, returns that file's text with its `name` field set to `name`.
    pub fn text_with_name(&self, path: &str, name: &str) -> Option<String> {
        if path != self.file_name {
            return None;
        }
        let (head, body) = self.text.split_at(self.body_start);
        let lines = head.split_inclusive('\n').map(|line| match line.split_once(':') {
            Some((key, _)) if key.trim_end().eq_ignore_ascii_case("name") => format!("name: \"{name}\"\n"),
            _ => line.into(),
        });
        Some(lines.collect::<String>() + body)
    }

    pub fn version(&self) -> Option<String> {
        declared::field(&self.fields, "version").map(|value| to_text(value).into_owned())
    }

    /// The instructions that follow the frontmatter.
    pub(crate) fn body(&self) -> &str {
        self.text[self.body_start..].trim()
    }

    /// Reads what a model can be shown of the skill. It leaves out binary files, which are of no use to a
    /// model, and the `tests` folder, which would give the answers away.
    pub fn snapshot(&self) -> Result<Skill, SkillError> {
        let mut skill = Skill {
            description: self.description.clone(),
            body: self.body().into(),
            dependencies: self.dependencies.clone(),
            allowed_tools: declared::allowed_tools(&self.fields),
            allowed_domains: declared::allowed_domains(&self.fields)?,
            input: declared::schema(&self.fields, "input", &self.location)?,
            output: declared::schema(&self.fields, "output", &self.location)?,
            files: Default::default(),
            package: None,
        };
        let mut total_bytes = 0;
        for path in self.location.list() {
            if path == self.file_name || path.starts_with("tests/") {
                continue;
            }
            let Ok(text) = self.location.read(&path) else { continue };
            total_bytes += text.len();
            if total_bytes > MAX_SKILL_BYTES {
                return Err(SkillError::new("its folder holds more than 16 MiB of text"));
            }
            skill.files.insert(path, text);
        }
        Ok(skill)
    }
}
