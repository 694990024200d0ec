//! The names of the tools that the engine itself provides to a model.

/// A tool that the engine handles itself, with no MCP server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltinTool {
    Plan,
    FindSkills,
    LoadSkill,
    FindTools,
    Remember,
    Recall,
    AskUser,
    ReadResult,
    Chart,
    Deliver,
    AwaitChanges,
    Finish,
}

impl BuiltinTool {
    pub(crate) const ALL: [BuiltinTool; 12] = [
        BuiltinTool::Plan,
        BuiltinTool::FindSkills,
        BuiltinTool::LoadSkill,
        BuiltinTool::FindTools,
        BuiltinTool::Remember,
        BuiltinTool::Recall,
        BuiltinTool::AskUser,
        BuiltinTool::ReadResult,
        BuiltinTool::Chart,
        BuiltinTool::Deliver,
        BuiltinTool::AwaitChanges,
        BuiltinTool::Finish,
    ];

    pub fn name(self) -> &'static str {
        match self {
            BuiltinTool::Plan => "plan",
            BuiltinTool::FindSkills => "find_skills",
            BuiltinTool::LoadSkill => "load_skill",
            BuiltinTool::FindTools => "find_tools",
            BuiltinTool::Remember => "remember",
            BuiltinTool::Recall => "recall",
            BuiltinTool::AskUser => "ask_user",
            BuiltinTool::ReadResult => "read_result",
            BuiltinTool::Chart => "chart",
            BuiltinTool::Deliver => "deliver",
            BuiltinTool::AwaitChanges => "await_changes",
            BuiltinTool::Finish => "finish",
        }
    }

    pub fn named(name: &str) -> Option<BuiltinTool> {
        BuiltinTool::ALL.into_iter().find(|builtin| builtin.name() == name)
    }
}
