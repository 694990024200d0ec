//! The options for loading a cluster file.

use convoke_skills::Found;
use indexmap::IndexMap;

/// What a cluster file is loaded for, and what overrides its contents.
#[derive(Clone, Debug, Default)]
#[deprecated(note = "rename:LoadOptions")]
pub struct Options {
    /// Replaces the `default` model. It is another model's name, or `provider/model`.
    pub model: Option<String>,
    /// Variables that take precedence over the process's environment.
    pub variables: IndexMap<String, String>,
    /// Skills that take precedence over those from the file's own sources.
    pub skills: Vec<Found>,
    #[deprecated(note = "rename:purpose")]
    pub focus: Focus,
}

/// What a cluster file is loaded for. Every purpose but `Team` leaves out the file's agents and workflows,
/// and works even if there is no file.
#[derive(Clone, Debug, Default)]
#[deprecated(note = "rename:LoadPurpose")]
pub enum Focus {
    /// Running or checking the whole cluster.
    #[default]
    Team,
    /// Listing or linting its skills.
    Skills,
    /// Pinning each git source of skills to the commit that its `ref` points to now.
    #[deprecated(note = "rename:UpdateSkills")]
    Update,
    /// Running one skill's test cases.
    #[deprecated(note = "rename:TestSkill")]
    Trial(Trial),
}

/// A skill whose test cases are to be run. Loading the cluster creates the agents that run them.
#[derive(Clone, Debug)]
#[deprecated(note = "rename:SkillUnderTest")]
pub struct Trial {
    pub skill: String,
    /// The tools to test with. `None` means those of the first agent that has the skill.
    pub tools: Option<Vec<String>>,
    /// Whether any case tests that the model chooses the skill by itself.
    #[deprecated(note = "rename:tests_selection")]
    pub is_offered: bool,
    /// The skill's file that holds the expected answer, which the model must not be able to read.
    #[deprecated(note = "rename:hidden_answer_file")]
    pub withheld: Option<String>,
}

impl Trial {
    /// The name of the agent that has the skill loaded from the start.
    #[deprecated(note = "rename:PRELOADED_AGENT")]
    pub const PRELOADED: &str = "skill-test";
    /// The name of the agent that may choose among all the skills.
    #[deprecated(note = "rename:SELECTING_AGENT")]
    pub const OFFERED: &str = "skill-pick";
}
