//! Asking the model, once its prompt has been brought to a size that fits.

use super::{Decider, Effect, Progress};
use crate::builtin::Toolbox;
use crate::definition::Agent;
use crate::prompt;
use crate::task::Flight;
use crate::value::to_text;
use crate::window::{Subject, summarising, turns};

/// How often in a row a model may refuse a prompt as too long.
const OVERFLOWS: u32 = 4;

impl Decider<'_> {
    pub(super) fn send_prompt<T>(&mut self, agent: &Agent, toolbox: &Toolbox) -> Progress<T> {
        let (task, window) = (&*self.task, toolbox.window);
        let (transcript, view) = (&task.transcript, &toolbox.view);
        let need = view.needs.outputs.iter().find(|(step, output)| {
            agent.summary_model.is_some()
                && output.preview.is_some()
                && !transcript.summarised_needs.contains_key(*step)
        });
        let prompt = prompt::build(task, agent, toolbox, self.world);
        let (subject, pieces) = match (need, window.cut(transcript, &prompt)) {
            (Some((step, output)), _) => (Subject::Need(step.clone()), vec![output.text.clone()]),
            (None, Some(upto)) => (Subject::Turns(upto), turns(transcript, upto)),
            (None, None) => {
                return match &transcript.overflow.latest {
                    Some((error, tokens))
                        if prompt.tokens() >= *tokens || transcript.overflow.count >= OVERFLOWS =>
                    {
                        Err(error.clone().into())
                    }
                    _ => self.launch(
                        Flight::Model,
                        Effect::Model { model: agent.model.clone(), prompt, summary: None },
                    ),
                };
            }
        };
        let refused = &transcript.summary_overflow;
        if let Some((error, _)) = refused.latest.as_ref().filter(|_| refused.count > OVERFLOWS) {
            return Err(error.clone().into());
        }
        let model = agent.summary_model.as_ref().unwrap_or(&agent.model);
        let own_room = transcript.overflow.room.filter(|_| *model == agent.model);
        let context = [(self.world.context)(model), refused.room, own_room].into_iter().flatten().min();
        let brief = task.assignment.text.clone().unwrap_or_else(|| {
            let request = Some(&view.request.input).filter(|request| !request.is_null());
            request
                .or(task.assignment.args.as_ref())
                .map(|brief| to_text(brief).into_owned())
                .unwrap_or_default()
        });
        let prompt = summarising(&brief, &pieces, window.summary(), context);
        self.launch(Flight::Model, Effect::Model { model: model.clone(), prompt, summary: Some(subject) })
    }
}
