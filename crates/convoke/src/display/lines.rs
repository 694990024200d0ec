//! Formats progress as plain lines, for pipes and logs.

use crate::output::one_line;
use convoke_core::journal::inbox::InboxDecision;
use convoke_core::{Event, RefusalReason, State};
use convoke_store::Record;

/// Returns `None` for an event that is too minor to show.
pub(super) fn format_record(record: &Record, with_run: bool) -> Option<String> {
    let mut task = &record.task;
    let mut agent = record.agent.as_str();
    let what = match &record.event {
        Event::RunStarted { .. } => return Some(format!("Run {}", record.run)),
        Event::StepEnded { state, listed_as: Some((id, label)), .. } => {
            task = id;
            agent = label;
            state.to_string()
        }
        event => activity(event)?,
    };
    let run = if with_run { format!("{}  ", record.run) } else { String::new() };
    Some(format!(
        "{}  {run}{task} ({})  {}",
        &super::local_time(record.time)[11..],
        one_line(agent, 80),
        one_line(&what, 400)
    ))
}

/// Describes in a few words what an event means for its task.
pub(crate) fn activity(event: &Event) -> Option<String> {
    Some(match event {
        Event::TaskCreated { .. } => "created".into(),
        Event::StateChanged {
            state: State::InputRequired | State::WaitingEvent,
            waiting_for: Some(what),
        } => format!("waits for {what}"),
        Event::ModelReplied { usage, ms, .. } => {
            format!("model replied in {ms}, {}", super::format_usage(usage))
        }
        Event::Summarised { .. } => "summarises, to save room".into(),
        Event::CallStarted { tool, args, resumed: false, .. } => format!("calls {tool} {args}"),
        Event::CallEnded { error: Some(error), .. } => format!("call failed: {error}"),
        Event::CallLost { reason, .. } => format!("call lost: {reason}"),
        Event::CallRefused { why: RefusalReason::Withdrawn, tool, .. } => match tool {
            Some(tool) => format!("does not call {tool}, because of a new message"),
            None => "drops a call, because of a new message".into(),
        },
        Event::CallRefused { message, .. } | Event::Noted { text: message, fault: true } => message.clone(),
        Event::SkillLoaded { skill, .. } => format!("loads the skill {skill}"),
        Event::PlanAccepted { plan, .. } => {
            format!("plans {}", plan.steps.iter().map(|step| step.id.as_str()).collect::<Vec<_>>().join(", "))
        }
        Event::MessageReceived { message } => format!("is sent a message by {}", message.by),
        Event::MessagesRead { .. } => "reads the message".into(),
        Event::MessagesMoved { to, .. } => format!("leaves a message to the thread's next turn, run {to}"),
        Event::Decided { item, decision: InboxDecision::Withdrawn, by, .. } => {
            format!("had its request {item} withdrawn by {by}")
        }
        Event::Decided { item, by, .. } => format!("{item} decided by {by}"),
        Event::Reviewed { approved, by, .. } => {
            format!("{} by {by}", if *approved { "approved" } else { "rejected" })
        }
        Event::Redone { feedback, .. } => {
            format!("sends back {}", convoke_core::data::text::listed(feedback.keys()))
        }
        Event::Delivered { artifacts } => {
            format!("delivers {}", convoke_core::data::text::listed(artifacts.iter().map(|file| &file.name)))
        }
        Event::UndoBegan => "undoes its completed steps".into(),
        Event::CacheRead { hit: true, .. } => "found in the cache".into(),
        Event::AttemptStarted { .. } | Event::Reopened { .. } => "starts a new attempt".into(),
        Event::TaskEnded { ending, .. } => ending.state.to_string(),
        Event::AttemptFailed { error } => {
            format!("attempt failed ({})", convoke_core::data::value::variant_name(&error.kind))
        }
        _ => return None,
    })
}
