//! The error for a skill that cannot be loaded.

/// Why a skill cannot be read or used. Callers only show it, as the end of a sentence about the skill.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SkillError {
    message: String,
}

impl SkillError {
    pub fn new(message: impl ToString) -> SkillError {
        SkillError { message: message.to_string() }
    }
}

impl SkillError {
    pub fn holds_secret(path: &str) -> SkillError {
        SkillError::new(format!(
            "its {path} holds one of the cluster's secrets. Take it out or, if it is no secret, list its \
             variable under `not_secret`"
        ))
    }
}
