//! What an agent may see of its run's request and of the steps that it needs.
//!
//! An `isolated` agent sees none of the request. A `for_each` item, and every task below it, does not see the
//! list that the item comes from. Prompts, summaries, quotes, grounding and handles all read this view, and
//! never the request itself. All the items of a step share one cached view, so its cost does not grow with
//! their number.

use crate::data::file::Attachment;
use crate::journal::assignment::{Assignment, Request};
use crate::journal::needs::{ShownNeeds, leave_out};
use crate::prompting::window::ContextWindow;
use std::sync::Arc;

/// The handle by which `read_result` reads the whole request.
pub(crate) const REQUEST_HANDLE: &str = "request";

/// The request and the needed outputs, less the parts that are hidden from one task.
pub(crate) struct InputView {
    pub(crate) request: Arc<Request>,
    /// What the user had added to the request, in later messages, when the task began.
    pub(crate) additions: Vec<serde_json::Value>,
    pub(crate) needs: Arc<ShownNeeds>,
    /// The same view with nothing left out, if the task may read that by handle.
    whole: Option<Box<InputView>>,
}

impl InputView {
    pub(crate) fn of(assignment: &Assignment, is_isolated: bool, whole: &Arc<Request>) -> InputView {
        let hidden = &assignment.hidden;
        let nothing = Vec::new();
        let messages = if is_isolated || hidden.isolated { &[][..] } else { &assignment.messages[..] };
        let additions: Vec<_> = messages.iter().map(|message| message.input.clone()).collect();
        let without = |in_request: &Vec<String>, in_needs| {
            let request = if is_isolated || hidden.isolated {
                Arc::new(Request { today: whole.today.clone(), ..Request::default() })
            } else {
                let shorten = || {
                    let mut request = Request::clone(whole);
                    leave_out(&mut request.input, in_request);
                    request
                };
                let mut shown =
                    if in_request.is_empty() { whole.clone() } else { whole.shown.get(in_request, shorten) };
                for attachment in assignment.messages.iter().flat_map(|message| &message.attachments) {
                    Arc::make_mut(&mut shown).attachments.push(attachment.clone());
                }
                shown
            };
            InputView {
                request,
                additions: additions.clone(),
                needs: assignment.needs.shown(in_needs),
                whole: None,
            }
        };
        // An `isolated` agent may read the whole of its needs by handle, but never the request.
        let is_readable = hidden.is_readable && !(is_isolated && hidden.in_needs.is_empty());
        let all = if is_readable { Some(Box::new(without(&nothing, &nothing))) } else { None };
        InputView { whole: all, ..without(&hidden.in_request, &hidden.in_needs) }
    }

    /// All that the task is shown or can read by handle.
    pub(crate) fn readable(&self) -> &InputView {
        self.whole.as_deref().unwrap_or(self)
    }

    pub(crate) fn can_read_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Whether something in it is shown only as a preview.
    pub(crate) fn has_previews(&self, window: ContextWindow) -> bool {
        let room = window.room_for(input_texts(&self.request.attachments, &self.needs));
        self.can_read_whole()
            || !input_texts(&self.request.attachments, &self.needs).all(|text| room.fits(text))
    }
}

/// The texts that share the room in a task's opening message.
pub(crate) fn input_texts<'t>(
    attachments: &'t [Attachment],
    needs: &'t ShownNeeds,
) -> impl Iterator<Item = &'t str> {
    attached_texts(attachments).chain(needs.outputs.values().map(|output| output.text.as_str()))
}

pub(crate) fn attached_texts(attachments: &[Attachment]) -> impl Iterator<Item = &str> {
    attachments.iter().filter_map(|attachment| attachment.text.as_deref())
}
