//! Describes a task's actions in words. A replay compares these descriptions, and shows them when they differ.

use convoke_core::data::value::{to_pretty_text, to_text};
use convoke_core::{Event, TaskId};

/// Whether two descriptions are of the same action.
///
/// Early releases did not say why a value fits none of a schema's choices. Their journals hold that wording, so such
/// an error is compared only up to there.
pub(super) fn is_same(recorded: &str, current: &str) -> bool {
    recorded == current
        || recorded
            .split_once(" is not valid under any of the schemas listed in the ")
            .and_then(|(start, _)| current.strip_prefix(start))
            .is_some_and(|rest| rest.starts_with(" fits none of the choices"))
}

/// Describes the action that an event records. Returns `None` for bookkeeping, and for input from outside the core.
pub(super) fn describe(task: &TaskId, event: &Event) -> Option<String> {
    Some(match event {
        Event::TaskCreated { assignment } if !task.is_root() => {
            let text = assignment.text.as_deref().unwrap_or_default();
            let args = assignment.args.as_ref().map(to_pretty_text).unwrap_or_default();
            format!("starts as {}\n{text}\n{args}", assignment.work.label()).trim_end().into()
        }
        Event::CallStarted { tool, args, .. } => format!("calls {tool}\n{}", to_pretty_text(args)),
        Event::CallMocked { tool, args, .. } => format!("calls the mock of {tool}\n{}", to_pretty_text(args)),
        Event::CallHeld { write, .. } => {
            format!("holds {}\n{}", write.target.name(), to_pretty_text(&write.args))
        }
        Event::CallRefused { message, .. } | Event::Noted { text: message, fault: true } => {
            format!("is told: {message}")
        }
        Event::SkillLoaded { skill, .. } => format!("loads the skill {skill}"),
        Event::Asked { ask, .. } => format!("waits for {}", ask.subject()),
        Event::StepEnded { step, state, listed_as: Some(_), .. } => {
            format!("ends the step {step} as {state}")
        }
        Event::Emitted { event, payload } => format!("emits {event}\n{}", to_pretty_text(payload)),
        Event::Listening { listener, .. } => format!("waits for the event {}", listener.event),
        Event::LockRequested { lock } => format!("asks for the lock {lock}"),
        Event::AttemptFailed { error } => {
            format!("fails ({}): {error}", to_text(&serde_json::json!(error.kind)))
        }
        Event::TaskEnded { ending, artifacts, .. } => {
            let files = artifacts.iter().map(|artifact| {
                format!("\nartifact {}: {} bytes, {}", artifact.name, artifact.size, &artifact.file[..12])
            });
            format!(
                "ends as {}\n{}{}",
                ending.state,
                to_pretty_text(&ending.output),
                files.collect::<String>()
            )
        }
        _ => return None,
    })
}
