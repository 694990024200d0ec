//! The options for loading a cluster file.

use convoke_skills::DiscoveredSkill;
use indexmap::IndexMap;

/// What a cluster file is loaded for, and what overrides its contents.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Replaces the `default` model. It is another model's name, or `provider/model`.
    pub model: Option<String>,
    /// Replaces the top-level `embeddings`.
    pub embeddings: Option<String>,
    /// More models to set up, each as for `model`.
    pub more_models: Vec<String>,
    /// The folder whose `.env` is read, if that is not the cluster file's.
    pub dotenv_folder: Option<std::path::PathBuf>,
    /// Variables that take precedence over the process's environment.
    pub variables: IndexMap<String, String>,
    /// Skills that take precedence over those from the file's own sources.
    pub skills: Vec<DiscoveredSkill>,
    pub purpose: LoadPurpose,
}

/// What a cluster file is loaded for. Every purpose but `Team` leaves out the file's agents and workflows,
/// and works even if there is no file.
#[derive(Clone, Debug, Default)]
pub enum LoadPurpose {
    /// Running or checking the whole cluster.
    #[default]
    Team,
    /// Listing or linting its skills, or using only its settings.
    Skills,
    /// Pinning each git source of skills to the commit that its `ref` points to now.
    UpdateSkills,
    /// Running one skill's test cases.
    TestSkill(SkillUnderTest),
}

/// A skill whose test cases are to be run. Loading the cluster creates the agents that run them.
#[derive(Clone, Debug)]
pub struct SkillUnderTest {
    pub skill: String,
    /// The tools to test with. `None` means those of the first agent that has the skill.
    pub tools: Option<Vec<String>>,
    /// Whether any case tests that the model chooses the skill by itself.
    pub tests_selection: bool,
    /// The skill's file that holds the expected answer, which the model must not be able to read.
    pub hidden_answer_file: Option<String>,
}

impl SkillUnderTest {
    /// The name of the agent that has the skill loaded from the start.
    pub const PRELOADED_AGENT: &str = "skill-test";
    /// The name of the agent that may choose among all the skills.
    pub const SELECTING_AGENT: &str = "skill-pick";
}
