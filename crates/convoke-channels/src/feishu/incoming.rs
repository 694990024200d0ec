//! Reads Feishu's events: a message to the bot, and a click on one of its cards.

use crate::http::text;
use crate::{Click, Incoming, Place, RemoteFile};
use serde_json::Value;

pub(super) fn click(event: &Value) -> Click {
    let value = &event["action"]["value"];
    Click {
        person: text(&event["operator"]["open_id"]),
        item: text(&value["item"]),
        is_approval: value["choice"] == "approve",
    }
}

/// Returns `None` for a message that no person sent.
pub(super) fn message(event: &Value, bot_id: &str) -> Option<Incoming> {
    let sender = &event["sender"];
    let message = &event["message"];
    if sender["sender_type"] != "user" {
        return None;
    }
    let id = message["message_id"].as_str()?;
    let content: Value = serde_json::from_str(message["content"].as_str()?).ok()?;
    let mut reader = Reader { id, words: String::new(), files: Vec::new() };
    match message["message_type"].as_str()? {
        "text" => reader.words = text(&content["text"]),
        "post" => reader.post(&content),
        "file" | "media" | "image" => reader.file(&content),
        _ => {}
    }
    let mut mentions = message["mentions"].as_array().cloned().unwrap_or_default();
    // `@_user_10` must be replaced before `@_user_1`.
    mentions.sort_by_key(|mention| std::cmp::Reverse(text(&mention["key"]).len()));
    let is_bot = |mention: &Value| mention["id"]["open_id"] == bot_id;
    let mut words = reader.words;
    for mention in &mentions {
        let name = if is_bot(mention) { String::new() } else { format!("@{}", text(&mention["name"])) };
        words = words.replace(mention["key"].as_str()?, &name);
    }
    let is_direct = message["chat_type"] == "p2p";
    let root = message["root_id"].as_str().filter(|root| !root.is_empty());
    let chat = text(&message["chat_id"]);
    Some(Incoming {
        id: id.into(),
        group_thread: (!is_direct).then(|| root.unwrap_or(id).into()),
        place: Place::Chat {
            chat: chat.clone(),
            reply_to: (!is_direct || root.is_some()).then(|| id.into()),
        },
        chat,
        sender: text(&sender["sender_id"]["open_id"]),
        organisation: sender["tenant_key"].as_str().map(Into::into),
        is_addressed: is_direct || mentions.iter().any(is_bot),
        text: words.trim().into(),
        files: reader.files,
    })
}

struct Reader<'a> {
    /// The message's id.
    id: &'a str,
    words: String,
    files: Vec<RemoteFile>,
}

impl Reader<'_> {
    /// A post is a title and a list of paragraphs, which may stand under a language's name.
    fn post(&mut self, content: &Value) {
        let translated =
            content.as_object().and_then(|all| all.values().find(|own| own["content"].is_array()));
        let post = translated.unwrap_or(content);
        self.words = text(&post["title"]);
        for paragraph in post["content"].as_array().into_iter().flatten() {
            self.words.push('\n');
            for element in paragraph.as_array().into_iter().flatten() {
                let own = text(&element["text"]);
                match element["tag"].as_str().unwrap_or_default() {
                    "a" => self.words += &format!("[{own}]({})", text(&element["href"])),
                    "at" => self.words += &text(&element["user_id"]),
                    "code_block" => self.words += &format!("```\n{own}\n```"),
                    "img" | "media" | "file" => self.file(element),
                    _ => self.words += &own,
                }
            }
        }
    }

    /// A picture comes with no name and no format. The format is added once it has been downloaded.
    fn file(&mut self, element: &Value) {
        let (kind, key, name) = match element["file_key"].as_str() {
            Some(key) => ("file", key.to_owned(), element["file_name"].as_str().unwrap_or("file").into()),
            None => ("image", text(&element["image_key"]), format!("image-{}", self.files.len() + 1)),
        };
        self.files.push(RemoteFile {
            name,
            address: format!("im/v1/messages/{}/resources/{key}?type={kind}", self.id),
        });
    }
}
