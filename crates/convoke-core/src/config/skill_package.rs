//! A skill's whole folder, byte for byte. It is stored apart from a run's definitions, and read only when the shell
//! needs it.

use crate::config::definition::Skill;
use crate::data::id::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The files of a skill, by their paths inside its folder.
pub type SkillPackage = BTreeMap<String, PackagedFile>;

/// One file of a [`SkillPackage`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PackagedFile {
    File { base64: String, is_executable: bool },
    Link { target: String },
}

/// How a skill's definition refers to its package.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PackageRef {
    pub hash: String,
    /// The package as JSON, if it has just been read from the skill's folder. Otherwise it is in the store.
    #[serde(skip)]
    pub json: Option<Arc<str>>,
}

impl PackagedFile {
    pub fn new(bytes: &[u8], is_executable: bool) -> PackagedFile {
        PackagedFile::File { base64: BASE64_STANDARD.encode(bytes), is_executable }
    }
}

impl PackageRef {
    pub fn new(package: &SkillPackage) -> PackageRef {
        let json = serde_json::json!(package).to_string();
        PackageRef { hash: digest(json.as_bytes()), json: Some(json.into()) }
    }
}

impl Skill {
    /// The text files as a package. They are all that a run from before store format 4 has of its skills.
    pub fn text_package(&self) -> SkillPackage {
        self.files
            .iter()
            .map(|(path, text)| (path.clone(), PackagedFile::new(text.as_bytes(), false)))
            .collect()
    }
}

/// The name of the skill's folder under `$SKILLS`.
pub fn folder_name(skill: &str) -> String {
    skill.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
}
