//! Builds the text of a reply from live text and the run's real answer. OpenAI's stream can only append, so
//! this tracks what the client has been sent.

use convoke_core::config::definition::Definitions;
use convoke_runtime::{LiveText, TextChange};
use std::collections::BTreeSet;

const WITHDRAWN_NOTICE: &str = "*[The text above was interrupted and is withdrawn.]*";

/// Whether the first answer that the target's model writes is sure to be accepted as it is.
pub(super) fn can_stream_live(definitions: &Definitions, target: &str) -> bool {
    let Some(agent) = definitions.agents.get(target) else { return false };
    let contract = &agent.contract;
    let is_judged = contract.output.is_some() || contract.review.is_some() || !contract.checks.is_empty();
    if is_judged || agent.route || !agent.must_use.is_empty() {
        return false;
    }
    // A skill that the agent loads may bring an output schema.
    let mut pending: Vec<_> = agent.skills.iter().chain(&agent.preload).collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = pending.pop() {
        let Some(skill) = definitions.skills.get(name) else { continue };
        if skill.output.is_some() {
            return false;
        }
        if seen.insert(name) {
            pending.extend(&skill.dependencies);
        }
    }
    true
}

/// The text of one response.
#[derive(Default)]
pub(super) struct StreamedText {
    text: String,
    /// How many bytes of `text` the client has been sent.
    sent: usize,
    /// The model's reply that `text` ends with.
    latest: Option<ModelReply>,
}

struct ModelReply {
    id: String,
    /// Where it begins in the text.
    start: usize,
    has_ended: bool,
}

impl StreamedText {
    pub(super) fn whole(&self) -> &str {
        &self.text
    }

    /// Returns what has been added since the last call.
    pub(super) fn take_unsent(&mut self) -> String {
        let start = std::mem::replace(&mut self.sent, self.text.len());
        self.text[start..].into()
    }

    pub(super) fn apply(&mut self, live: LiveText) {
        if !live.task.is_root() {
            return;
        }
        let is_latest = self.latest.as_ref().is_some_and(|latest| latest.id == live.reply);
        match live.change {
            TextChange::Grew(piece) if is_latest => self.text.push_str(&piece),
            TextChange::Grew(piece) if !piece.trim().is_empty() => {
                self.withdraw_if_open();
                self.start_paragraph();
                self.latest = Some(ModelReply { id: live.reply, start: self.text.len(), has_ended: false });
                self.text.push_str(piece.trim_start());
            }
            TextChange::Withdrawn if is_latest => self.withdraw(),
            TextChange::Ended if is_latest => {
                if let Some(latest) = &mut self.latest {
                    latest.has_ended = true;
                }
            }
            TextChange::Started | TextChange::Grew(_) | TextChange::Withdrawn | TextChange::Ended => {}
        }
    }

    /// Adds the part of the run's answer that was not streamed.
    pub(super) fn add_answer(&mut self, answer: &str) {
        if let Some(latest) = &self.latest {
            let streamed = &self.text[latest.start..];
            let rest = if streamed.trim_end() == answer { Some("") } else { answer.strip_prefix(streamed) };
            if let Some(rest) = rest {
                self.text.push_str(rest);
                self.latest = None;
                return;
            }
        }
        self.withdraw_if_open();
        self.add_paragraph(answer);
    }

    pub(super) fn add_paragraph(&mut self, paragraph: &str) {
        self.latest = None;
        if !paragraph.is_empty() {
            self.start_paragraph();
            self.text.push_str(paragraph);
        }
    }

    /// A reply that has ended stays, even if it is not the answer. It is what the model said before a tool call.
    fn withdraw_if_open(&mut self) {
        if self.latest.as_ref().is_some_and(|latest| !latest.has_ended) {
            self.withdraw();
        }
    }

    fn withdraw(&mut self) {
        self.add_paragraph(WITHDRAWN_NOTICE);
    }

    /// Ends the last paragraph, and any code block that was left open, which would swallow what follows.
    pub(super) fn start_paragraph(&mut self) {
        if let Some(fence) = open_fence(&self.text) {
            let closing = format!("\n{fence}");
            self.text.push_str(&closing);
        }
        while !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }
}

/// The fence of the code block that the Markdown ends in, if it ends in one.
fn open_fence(markdown: &str) -> Option<&str> {
    let mut open: Option<&str> = None;
    for line in markdown.lines().map(str::trim) {
        let Some(symbol) = ['`', '~'].into_iter().find(|symbol| line.starts_with(*symbol)) else { continue };
        let (fence, info) = line.split_at(line.len() - line.trim_start_matches(symbol).len());
        match open {
            None if fence.len() >= 3 && !info.contains('`') => open = Some(fence),
            Some(opening) if fence.starts_with(opening) && info.is_empty() => open = None,
            _ => {}
        }
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;
    use TextChange::{Ended, Grew, Withdrawn};
    use convoke_core::TaskId;

    #[track_caller]
    fn check(changes: &[(&str, TextChange)], answer: &str, expected: &str) {
        let mut text = StreamedText::default();
        let mut sent = String::new();
        for (reply, change) in changes {
            text.apply(LiveText { task: TaskId::root(), reply: (*reply).into(), change: change.clone() });
            sent.push_str(&text.take_unsent());
        }
        text.add_answer(answer);
        sent.push_str(&text.take_unsent());
        assert_eq!(sent.replace(WITHDRAWN_NOTICE, "WITHDRAWN"), expected);
    }

    #[test]
    fn the_answer_is_sent_once_however_much_of_it_was_streamed() {
        check(&[], "你好", "你好");
        check(&[("a", Grew("\n你".into()))], "你好", "你好");
        check(&[("a", Grew("你".into())), ("a", Grew("好\n".into())), ("a", Ended)], "你好", "你好\n");
    }

    #[test]
    fn text_before_a_tool_call_stays_and_text_that_broke_off_is_marked() {
        check(&[("a", Grew("Looking.".into())), ("a", Ended)], "Found.", "Looking.\n\nFound.");
        check(&[("a", Grew("Fo".into())), ("a", Withdrawn)], "Found.", "Fo\n\nWITHDRAWN\n\nFound.");
        check(&[("a", Grew("No".into())), ("b", Grew("Fo".into()))], "Found.", "No\n\nWITHDRAWN\n\nFound.");
        check(&[("a", Grew("```sh\nrm".into()))], "Found.", "```sh\nrm\n```\n\nWITHDRAWN\n\nFound.");
    }
}
