//! The texts that models are sent. Each is a file in `prompts/`, and those that end in `.j2` are templates.

// Messages to agents.
pub(crate) const SYSTEM_MESSAGE: &str = include_str!("prompts/system.j2");
pub(crate) const ASSIGNMENT_MESSAGE: &str = include_str!("prompts/brief.j2");
pub(crate) const SKILL_INSTRUCTIONS: &str = include_str!("prompts/skill.j2");
pub(crate) const REVIEW_TASK: &str = include_str!("prompts/review.j2");
pub(crate) const REMOTE_MESSAGE: &str = include_str!("prompts/letter.j2");
pub(crate) const USER_MESSAGE: &str = include_str!("prompts/message.j2");
pub(crate) const THREAD_NOTE: &str = include_str!("prompts/thread.j2");
pub(crate) const ATTACHMENT: &str = include_str!("prompts/attachment.j2");
pub(crate) const PROCESSES_LOST: &str = include_str!("prompts/processes_lost.j2");

// What an agent is told when a message interrupts it.
pub(crate) const CALL_WITHDRAWN: &str = include_str!("prompts/call_withdrawn.txt");
pub(crate) const PLAN_SUSPENDED: &str = include_str!("prompts/plan_suspended.txt");
pub(crate) const PLAN_RESULT_SUSPENDED: &str = include_str!("prompts/plan_result_suspended.txt");
pub(crate) const PLAN_CANCELED: &str = include_str!("prompts/plan_canceled.txt");
pub(crate) const PLAN_UNFINISHED: &str = include_str!("prompts/plan_unfinished.txt");

// What an agent is told of writes that are held.
pub(crate) const CALL_HELD: &str = include_str!("prompts/call_held.txt");
pub(crate) const CHANGES_DIFFER: &str = include_str!("prompts/changes_differ.txt");
pub(crate) const CHANGES_INTERRUPTED: &str = include_str!("prompts/changes_interrupted.txt");

// Asking for a summary, and showing it to the agent.
pub(crate) const SUMMARISER_SYSTEM: &str = include_str!("prompts/summarise.txt");
pub(crate) const SUMMARISER_REQUEST: &str = include_str!("prompts/material.j2");
pub(crate) const THREAD_TASK: &str = include_str!("prompts/thread_task.txt");
pub(crate) const SUMMARY_MESSAGE: &str = include_str!("prompts/earlier.j2");

// The descriptions of the built-in tools.
pub(crate) const PLAN_TOOL: &str = include_str!("prompts/plan.txt");
pub(crate) const ROUTE_TOOL: &str = include_str!("prompts/route.txt");
pub(crate) const FIND_SKILLS_TOOL: &str = include_str!("prompts/find_skills.txt");
pub(crate) const LOAD_SKILL_TOOL: &str = include_str!("prompts/load_skill.txt");
pub(crate) const FIND_TOOLS_TOOL: &str = include_str!("prompts/find_tools.txt");
pub(crate) const REMEMBER_TOOL: &str = include_str!("prompts/remember.txt");
pub(crate) const RECALL_TOOL: &str = include_str!("prompts/recall.txt");
pub(crate) const ASK_USER_TOOL: &str = include_str!("prompts/ask_user.txt");
pub(crate) const READ_RESULT_TOOL: &str = include_str!("prompts/read_result.txt");
pub(crate) const FINISH_TOOL: &str = include_str!("prompts/finish.txt");
pub(crate) const DELIVER_TOOL: &str = include_str!("prompts/deliver.txt");
pub(crate) const CHART_TOOL: &str = include_str!("prompts/chart.txt");
pub(crate) const CHART_PARAMETERS: &str = include_str!("prompts/chart_parameters.json");
pub(crate) const AWAIT_CHANGES_TOOL: &str = include_str!("prompts/await_changes.txt");
