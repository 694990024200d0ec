//! Sends an agent's prompt to its model, after summarising whatever keeps the prompt from fitting.

use super::{Decider, Effect, Progress};
use crate::config::definition::Agent;
use crate::data::text;
use crate::data::value::to_text;
use crate::journal::event::SummarySubject;
use crate::prompting::context::AgentContext;
use crate::prompting::prompt_builder::build_prompt;
use crate::prompting::window::summary_prompt;
use crate::task::InFlightCall;

/// How often in a row a model may reject a prompt as too long.
const MAX_OVERFLOWS: u32 = 4;

impl Decider<'_> {
    /// Calls the model for the next turn, or for a summary if one is needed first.
    pub(super) fn send_prompt<T>(&mut self, agent: &Agent, context: &AgentContext) -> Progress<T> {
        let transcript = &self.task.agent.transcript;
        if agent.summary_model.is_some() {
            let long_need = context.view.needs.outputs.iter().find(|(step, output)| {
                text::is_long(&output.text) && !transcript.summarised_needs.contains_key(*step)
            });
            if let Some((step, output)) = long_need {
                let pieces = std::slice::from_ref(&output.text);
                return self.request_summary(SummarySubject::Need(step.clone()), pieces, agent, context);
            }
        }
        let prompt = build_prompt(self.task, agent, context, self.decision_context);
        if let Some(through) = context.thread.summary_boundary(&prompt, context.window) {
            let pieces = context.thread.summary_material(through);
            return self.request_summary(SummarySubject::Thread(through), &pieces, agent, context);
        }
        if let Some(end) = context.window.summary_boundary(transcript, &prompt) {
            let pieces = transcript.summary_material(end);
            return self.request_summary(SummarySubject::Turns(end), &pieces, agent, context);
        }
        // A prompt that is no smaller than the rejected one would only be rejected again.
        if let Some(rejected) = &transcript.overflow.latest
            && (prompt.tokens() >= rejected.tokens || transcript.overflow.count >= MAX_OVERFLOWS)
        {
            return Err(rejected.error.clone().into());
        }
        self.launch(InFlightCall::Model, Effect::Model { model: agent.model.clone(), prompt, summary: None })
    }

    fn request_summary<T>(
        &mut self,
        subject: SummarySubject,
        pieces: &[String],
        agent: &Agent,
        context: &AgentContext,
    ) -> Progress<T> {
        let transcript = &self.task.agent.transcript;
        let overflow = &transcript.summary_overflow;
        if overflow.count > MAX_OVERFLOWS
            && let Some(rejected) = &overflow.latest
        {
            return Err(rejected.error.clone().into());
        }
        let model = agent.summary_model.as_ref().unwrap_or(&agent.model);
        let agents_room = if *model == agent.model { transcript.overflow.room } else { None };
        let room = [(self.decision_context.context_window)(model), overflow.room, agents_room]
            .into_iter()
            .flatten()
            .min();
        let assignment = &self.task.assignment;
        let request = &context.view.request.input;
        let task_text = match (&assignment.text, &assignment.args) {
            // These notes serve every later turn, so they must not be written for this one's request.
            _ if matches!(subject, SummarySubject::Thread(_)) => {
                crate::prompt_files::THREAD_TASK.trim_end().into()
            }
            (Some(text), _) => text.clone(),
            _ if !request.is_null() => to_text(request).into_owned(),
            (None, Some(args)) => to_text(args).into_owned(),
            (None, None) => String::new(),
        };
        let prompt = summary_prompt(&task_text, pieces, context.window.summary_tokens(), room);
        self.launch(
            InFlightCall::Model,
            Effect::Model { model: model.clone(), prompt, summary: Some(subject) },
        )
    }
}
