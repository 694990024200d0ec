//! Writes a message as one of Feishu's cards, in their JSON 2.0. Only a card can be edited any number of times.

use crate::markdown::{break_mentions, for_platform};
use crate::{Buttons, Outgoing};
use serde_json::{Value, json};

/// A request may have 30 KB, and Feishu counts some styles that it adds itself.
const MAX_BYTES: usize = 26_000;
const MAX_TABLES: usize = 3;

/// The card is sent as a string inside JSON, so it is escaped twice.
pub(super) fn fits(message: &Outgoing) -> bool {
    Value::from(of(message).to_string()).to_string().len() <= MAX_BYTES
}

fn plain(text: &str) -> Value {
    json!({"tag": "plain_text", "content": text})
}

pub(super) fn of(message: &Outgoing) -> Value {
    let Outgoing { heading, literal, markdown, footer, buttons } = message;
    let line = |text: &String| (!text.is_empty()).then(|| json!({"tag": "div", "text": plain(text)}));
    let mut elements = Vec::from_iter([heading, literal].into_iter().filter_map(line));
    if !markdown.is_empty() {
        elements.push(json!({"tag": "markdown", "content": for_platform(markdown, "&#60;", MAX_TABLES)}));
    }
    elements.extend(line(footer));
    if let Some(Buttons { item, approve, reject }) = buttons {
        let column = |(label, style, choice): (&str, &str, &str)| {
            let callback = json!({"type": "callback", "value": {"item": item, "choice": choice}});
            let button =
                json!({"tag": "button", "type": style, "text": plain(label), "behaviors": [callback]});
            json!({"tag": "column", "width": "auto", "elements": [button]})
        };
        let columns = [(&**approve, "primary", "approve"), (reject, "danger", "reject")].map(column);
        elements.push(json!({"tag": "column_set", "columns": columns}));
    }
    let config = json!({"update_multi": true, "summary": {"content": break_mentions(&message.preview())}});
    json!({"schema": "2.0", "config": config, "body": {"elements": elements}})
}
