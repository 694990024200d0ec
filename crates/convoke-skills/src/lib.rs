//! Finding, resolving and linting Agent Skills. Internal to Convoke: nothing here is a stable API.

mod catalogue;
mod declared;
mod frontmatter;
pub mod git;
mod home;
pub mod lint;
pub mod lock;
mod search;

pub use catalogue::Catalogue;
pub use home::Home;
pub use search::{Links, find, library};

use convoke_core::definition::Skill;
use frontmatter::Fields;
use std::path::PathBuf;

const FILE: &str = "SKILL.md";
/// The most text that one skill may carry, since runs keep a copy.
const SKILL_BYTES: usize = 16 << 20;

/// A skill whose `SKILL.md` has been read.
#[derive(Clone, Debug)]
pub struct Found {
    pub name: String,
    pub description: String,
    pub dependencies: Vec<String>,
    pub home: Home,
    /// The repository that it came from.
    pub origin: Option<git::Source>,
    /// `SKILL.md`, in the letter case that it has.
    file: String,
    fields: Fields,
    text: String,
    /// Where the body starts in `text`.
    body: usize,
}

/// Something in a skill folder that was not loaded as it stands.
#[derive(Clone, Debug)]
pub struct Problem {
    pub path: PathBuf,
    pub message: String,
    /// A skill was left out for it.
    pub is_fatal: bool,
}

impl Found {
    fn read(home: Home, file: String) -> Result<Found, String> {
        let text = home.read(&file)?;
        let (fields, body) = frontmatter::split(&text)?;
        Ok(Found {
            name: frontmatter::text(&fields, "name").or_else(|| home.name()).ok_or("it has no `name`")?,
            description: frontmatter::text(&fields, "description")
                .ok_or("its frontmatter has no `description`")?,
            dependencies: declared::dependencies(&fields),
            origin: None,
            body: text.len() - body.len(),
            home,
            file,
            fields,
            text,
        })
    }

    pub fn limits_tools(&self) -> bool {
        declared::tools(&self.fields).is_some()
    }

    /// A list of software is ignored whole, which is worth a warning where it names a skill too.
    pub fn ignored_dependency(&self, skills: &Catalogue) -> Option<Problem> {
        let written = declared::field(&self.fields, "dependencies")
            .filter(|_| declared::lists_packages(&self.fields))?;
        let name = declared::entries(written)
            .into_iter()
            .find(|name| *name != self.name && skills.get(name).is_some())?;
        let message = format!(
            "the skill `{name}` does not load with it, because its `dependencies` lists software too. Move \
             that to `compatibility`"
        );
        Some(Problem { path: self.home.path().join(&self.file), message, is_fatal: false })
    }

    /// If `path` is its `SKILL.md`, that file's text under another name.
    pub fn renamed(&self, path: &str, name: &str) -> Option<String> {
        let (head, body) = self.text.split_at(self.body);
        let lines = head.split_inclusive('\n').map(|line| match line.split_once(':') {
            Some((key, _)) if key.trim_end().eq_ignore_ascii_case("name") => format!("name: \"{name}\"\n"),
            _ => line.into(),
        });
        (path == self.file).then(|| lines.collect::<String>() + body)
    }

    pub fn version(&self) -> Option<String> {
        declared::field(&self.fields, "version").map(|value| convoke_core::value::to_text(value).into_owned())
    }

    /// The skill as a run keeps it. Binary files are no use to a model, and its tests would give the answers away.
    pub fn snapshot(&self) -> Result<Skill, String> {
        let mut skill = Skill {
            description: self.description.clone(),
            body: self.text[self.body..].trim().into(),
            dependencies: self.dependencies.clone(),
            allowed_tools: declared::tools(&self.fields),
            allowed_domains: declared::domains(&self.fields)?,
            input: declared::schema(&self.fields, "input", &self.home)?,
            output: declared::schema(&self.fields, "output", &self.home)?,
            files: Default::default(),
        };
        let mut bytes = 0;
        for path in
            self.home.list().into_iter().filter(|path| *path != self.file && !path.starts_with("tests/"))
        {
            let Ok(text) = self.home.read(&path) else { continue };
            bytes += text.len();
            if bytes > SKILL_BYTES {
                return Err("its folder holds more than 16 MiB of text".into());
            }
            skill.files.insert(path, text);
        }
        Ok(skill)
    }
}
