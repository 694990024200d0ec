//! Writes a message as Slack's blocks.

use crate::markdown::{break_mentions, for_platform};
use crate::{Buttons, Outgoing};
use convoke_core::digest;
use serde_json::{Value, json};

/// Slack takes 12,000 characters of Markdown, and little more in a whole message.
const MAX_CHARS: usize = 11_500;

/// Keeps a text outside blocks from mentioning anyone.
pub(crate) fn escape(text: &str) -> String {
    break_mentions(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

fn markdown_of(message: &Outgoing) -> String {
    for_platform(&message.markdown, "&lt;", usize::MAX)
}

pub(super) fn fits(message: &Outgoing) -> bool {
    let parts = [&message.heading, &message.literal, &markdown_of(message), &message.footer];
    parts.iter().map(|part| part.chars().count()).sum::<usize>() <= MAX_CHARS
}

/// The id of the block that marks a message as the one with this key.
pub(super) fn marker(key: &str) -> String {
    format!("convoke-{}", &digest(key.as_bytes())[..24])
}

pub(super) fn of(message: &Outgoing, key: &str) -> Value {
    // Rich text is shown as it is, with no escapes, links or mentions.
    let rich = |kind: &str, text: &str| json!({"type": "rich_text", "elements": [{"type": kind, "elements": [{"type": "text", "text": text}]}]});
    let mut blocks = Vec::new();
    if !message.heading.is_empty() {
        blocks.push(rich("rich_text_section", &message.heading));
    }
    if !message.literal.is_empty() {
        blocks.push(rich("rich_text_preformatted", &message.literal));
    }
    if !message.markdown.is_empty() {
        blocks.push(json!({"type": "markdown", "text": markdown_of(message)}));
    }
    // Slack drops a Markdown block's id, so there is always a footer to hold the marker.
    let mut footer = rich("rich_text_section", if message.footer.is_empty() { " " } else { &message.footer });
    footer["block_id"] = marker(key).into();
    blocks.push(footer);
    if let Some(Buttons { item, approve, reject }) = &message.buttons {
        let button = |(label, style, choice): (&str, &str, &str)| json!({"type": "button", "text": {"type": "plain_text", "text": label}, "style": style, "action_id": choice, "value": item});
        let buttons = [(&**approve, "primary", "approve"), (reject, "danger", "reject")].map(button);
        blocks.push(json!({"type": "actions", "elements": buttons}));
    }
    blocks.into()
}
