//! Reads Slack's events: a message to the bot, and a click on one of its buttons.

use super::message_id;
use crate::http::text;
use crate::{Click, Incoming, Place, RemoteFile};
use serde_json::Value;

pub(super) fn click(payload: &Value) -> Click {
    let action = &payload["actions"][0];
    Click {
        person: text(&payload["user"]["id"]),
        item: text(&action["value"]),
        is_approval: action["action_id"] == "approve",
    }
}

/// Returns `None` for anything but a new message from a person to the bot. A mention can arrive as two events.
pub(super) fn message(event: &Value, bot_id: &str) -> Option<Incoming> {
    let is_new_message = matches!(event["type"].as_str()?, "message" | "app_mention")
        && matches!(event["subtype"].as_str(), None | Some("file_share" | "thread_broadcast"));
    let chat = text(&event["channel"]);
    let is_direct = event["channel_type"] == "im";
    let written = text(&event["text"]);
    let is_addressed =
        is_direct || event["type"] == "app_mention" || written.contains(&format!("<@{bot_id}>"));
    if !is_new_message || !is_addressed || !event["bot_id"].is_null() {
        return None;
    }
    let thread = event["thread_ts"].as_str().map(String::from);
    let group_thread = (!is_direct).then(|| thread.clone().unwrap_or_else(|| text(&event["ts"])));
    let file = |file: &Value| RemoteFile {
        name: file["name"].as_str().unwrap_or("file").into(),
        address: text(&file["id"]),
    };
    Some(Incoming {
        id: message_id(&event["channel"], &event["ts"]),
        place: Place::Chat { chat: chat.clone(), reply_to: group_thread.clone().or(thread) },
        chat,
        group_thread,
        sender: event["user"].as_str()?.into(),
        organisation: None,
        is_addressed,
        text: as_typed(&written, bot_id),
        files: event["files"].as_array().into_iter().flatten().map(file).collect(),
    })
}

/// Slack puts mentions and links in angle brackets, and escapes the brackets that a person typed.
fn as_typed(written: &str, bot_id: &str) -> String {
    let mut parts = written.split('<');
    let mut typed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (token, after) = part.split_once('>').unwrap_or(("", part));
        let (target, label) = token.split_once('|').unwrap_or((token, ""));
        match target.split_at_checked(1) {
            Some(("@", person)) if person == bot_id => {}
            Some((mark @ ("@" | "#"), _)) if !label.is_empty() => typed += &format!("{mark}{label}"),
            Some(("!", name)) if label.is_empty() => typed += &format!("@{name}"),
            _ if label.is_empty() => typed += target,
            _ if target.ends_with(label) || target.starts_with('!') => typed += label,
            _ => typed += &format!("[{label}]({target})"),
        }
        typed += after;
    }
    typed.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").trim().into()
}

#[cfg(test)]
mod tests {
    use convoke_testkit::fuzz;

    #[test]
    fn a_message_reads_as_it_was_typed() {
        let written = "<@B1> is a &lt; b &amp;amp; <#C1|sales>? <mailto:a@b.cn|a@b.cn> <https://a.cn/?x=1&amp;y|here> <@U2>";
        assert_eq!(
            super::as_typed(written, "B1"),
            "is a < b &amp; #sales? a@b.cn [here](https://a.cn/?x=1&y) @U2"
        );
    }

    #[test]
    fn fuzz_any_typed_text_comes_back_and_a_damaged_event_keeps_its_sender() {
        let pieces = ["<", ">", "&", "&amp;", "&lt;", "|", "@", "#", "!", "B1", "中", " ", "a"];
        for mut random in fuzz::cases(1_000) {
            let typed = fuzz::text(&pieces, 12, &mut random);
            let written = typed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            assert_eq!(super::as_typed(&format!("<@B1> {written}"), "B1"), typed.trim());

            let mut event = serde_json::json!({
                "type": "app_mention", "channel": "C1", "user": "U1", "ts": "1.2", "text": typed, "files": [{"id": "F1"}],
            });
            fuzz::damage_json(&mut event, &mut random);
            if let Some(message) = super::message(&event, "B1") {
                assert_eq!(event["user"], message.sender);
            }
        }
    }
}
