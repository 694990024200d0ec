//! A bot in Slack: its calls to the Web API.

mod blocks;
mod connection;
mod incoming;

pub(crate) use blocks::escape;

use crate::http::{FILE_TIMEOUT, client, read_file, read_json, text, unless_busy};
use crate::{Error, Event, Outgoing, Person, Place, Platform, RemoteFile, Result};
use async_trait::async_trait;
use convoke_core::data::text::listed;
use convoke_core::data::value::to_text;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::{OnceCell, mpsc};
use url::Url;

/// The `history` scopes find a message that was posted just before a crash.
const SCOPES: [&str; 8] = [
    "app_mentions:read",
    "chat:write",
    "im:history",
    "channels:history",
    "groups:history",
    "files:read",
    "files:write",
    "users:read",
];
const BUSY: [&str; 6] = [
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
];
const WRONG_TOKEN: [&str; 6] = [
    "not_authed",
    "invalid_auth",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "not_allowed_token_type",
];
const BAD_BLOCKS: [&str; 3] = ["invalid_blocks", "msg_too_long", "msg_blocks_too_long"];

pub struct Slack {
    client: Client,
    base_url: String,
    app_token: String,
    bot_token: String,
    /// The reply of `auth.test`.
    identity: OnceCell<Value>,
}

/// Returns a reply that is `ok`, and otherwise its error.
fn checked(reply: Value) -> Result<Value> {
    let error = text(&reply["error"]);
    let why = format!("Slack answered `{error}`");
    match error.as_str() {
        _ if reply["ok"] == true => Ok(reply),
        "missing_scope" => Err(Error::Permission(format!(
            "the app lacks the scope {}. Add it, and install the app again",
            text(&reply["needed"])
        ))),
        error if WRONG_TOKEN.contains(&error) => {
            Err(Error::Setup(format!("{why}. Check `app_token` and `bot_token`")))
        }
        error if BUSY.contains(&error) => Err(Error::temporary(why)),
        _ => Err(Error::Refused(why)),
    }
}

/// Slack knows a message by its channel and its time.
fn message_id(channel: &Value, time: &Value) -> String {
    format!("{} {}", text(channel), text(time))
}

impl Slack {
    pub fn new(base_url: &str, app_token: &str, bot_token: &str) -> Result<Slack> {
        Ok(Slack {
            client: client(base_url)?,
            base_url: base_url.into(),
            app_token: app_token.into(),
            bot_token: bot_token.into(),
            identity: OnceCell::new(),
        })
    }

    /// Sends the arguments that are not null as a form, which is the only body that every method takes.
    async fn request(&self, token: &str, method: &str, arguments: &Value) -> Result<reqwest::Response> {
        let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given.map(|(name, value)| (name, to_text(value))))
            .finish();
        let request = self.client.post(format!("{}/api/{method}", self.base_url)).bearer_auth(token);
        Ok(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form).send().await?)
    }

    async fn call(&self, method: &str, arguments: Value) -> Result<Value> {
        checked(read_json(self.request(&self.bot_token, method, &arguments).await?).await?)
    }

    async fn identity(&self) -> Result<&Value> {
        self.identity.get_or_try_init(|| self.call("auth.test", Value::Null)).await
    }

    async fn connection_url(&self) -> Result<String> {
        let response = self.request(&self.app_token, "apps.connections.open", &Value::Null).await?;
        Ok(text(&checked(read_json(response).await?)?["url"]))
    }

    /// Posts or edits a message. If Slack cannot render its Markdown, that is sent as plain text.
    async fn write(
        &self,
        method: &str,
        mut arguments: Value,
        key: &str,
        message: &Outgoing,
    ) -> Result<Value> {
        arguments["text"] = escape(&message.preview()).into();
        arguments["blocks"] = blocks::of(message, key);
        let reply = read_json(self.request(&self.bot_token, method, &arguments).await?).await?;
        if !BAD_BLOCKS.contains(&&*text(&reply["error"])) {
            return checked(reply);
        }
        arguments["blocks"] = blocks::of(&message.without_markdown(), key);
        self.call(method, arguments).await
    }

    /// Slack has no idempotency key, so a message carries its key in a block's id.
    async fn find(&self, place: &Place, key: &str) -> Result<Option<String>> {
        let Place::Chat { chat, reply_to } = place else { return Ok(None) };
        let method = if reply_to.is_some() { "conversations.replies" } else { "conversations.history" };
        let bot = &self.identity().await?["bot_id"];
        let marker = blocks::marker(key);
        let is_wanted = |message: &&Value| {
            message["bot_id"] == *bot
                && message["blocks"].as_array().into_iter().flatten().any(|block| block["block_id"] == marker)
        };
        let mut cursor = None;
        loop {
            let page = self
                .call(method, json!({"channel": chat, "ts": reply_to, "limit": 200, "cursor": cursor}))
                .await?;
            if let Some(found) = page["messages"].as_array().into_iter().flatten().find(is_wanted) {
                return Ok(Some(message_id(&json!(chat), &found["ts"])));
            }
            // A chat's newest messages come first, and a thread's come last.
            cursor = Some(text(&page["response_metadata"]["next_cursor"]))
                .filter(|cursor| !cursor.is_empty() && reply_to.is_some());
            if cursor.is_none() {
                return Ok(None);
            }
        }
    }

    /// Whether the bot's token may be sent to this address.
    fn is_own_host(&self, address: &str) -> bool {
        let (Ok(url), Ok(base)) = (Url::parse(address), Url::parse(&self.base_url)) else { return false };
        let is_below =
            url.host_str().zip(base.domain()).is_some_and(|(host, own)| host.ends_with(&format!(".{own}")));
        url.origin() == base.origin() || url.scheme() == "https" && is_below
    }
}

/// The arguments that name a place.
fn address(place: &Place) -> (&String, Option<&String>) {
    match place {
        Place::Chat { chat, reply_to } => (chat, reply_to.as_ref()),
        Place::Person(person) => (person, None),
    }
}

#[async_trait]
impl Platform for Slack {
    async fn check(&self) -> Result<String> {
        // This comes first, because tokens that are swapped would otherwise seem to lack every scope.
        self.connection_url().await?;
        let response = self.request(&self.bot_token, "auth.test", &Value::Null).await?;
        let granted = response
            .headers()
            .get("x-oauth-scopes")
            .and_then(|scopes| scopes.to_str().ok())
            .unwrap_or_default();
        let missing: Vec<_> =
            SCOPES.iter().filter(|scope| !granted.split(',').any(|own| own.trim() == **scope)).collect();
        let identity = checked(read_json(response).await?)?;
        if !missing.is_empty() {
            return Err(Error::Permission(format!(
                "the app lacks the scopes {}. Add them, and install the app again",
                listed(missing)
            )));
        }
        Ok(format!("the bot {} in {}", text(&identity["user"]), text(&identity["team"])))
    }

    async fn listen(&self, events: &mpsc::Sender<Event>) -> Result<()> {
        connection::listen(self, events).await
    }

    /// A message with a file does not name its sender's organisation, so Slack is always asked. A guest is no colleague.
    async fn person(&self, id: &str, _organisation: Option<&str>) -> Result<Person> {
        let own = self.identity().await?;
        let user = &self.call("users.info", json!({"user": id})).await?["user"];
        let enterprise = &user["enterprise_user"]["enterprise_id"];
        let is_inside = user["team_id"] == own["team_id"]
            || enterprise.is_string() && *enterprise == own["enterprise_id"];
        let is_guest = user["is_restricted"] == true || user["is_ultra_restricted"] == true;
        let names = [&user["profile"]["display_name"], &user["real_name"], &user["name"]].map(text);
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or(id.into());
        Ok(Person { name, is_colleague: is_inside && !is_guest })
    }

    async fn download(&self, file: &RemoteFile) -> Result<Vec<u8>> {
        let about = &self.call("files.info", json!({"file": file.address})).await?["file"];
        let address = text(&about["url_private_download"]);
        if !self.is_own_host(&address) {
            return Err(Error::Refused("it is not stored in Slack".into()));
        }
        let response = unless_busy(
            self.client.get(address).bearer_auth(&self.bot_token).timeout(FILE_TIMEOUT).send().await?,
        )?;
        // Without the right to a file, Slack redirects to its sign-in page.
        if !response.status().is_success() {
            return Err(Error::Refused(format!("Slack answered {}", response.status())));
        }
        read_file(response).await
    }

    fn fits(&self, message: &Outgoing) -> bool {
        blocks::fits(message)
    }

    /// An app may make 50 edits a minute in a workspace. This leaves some for those that cannot be left out.
    fn edit_interval(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn post(&self, place: &Place, key: &str, message: &Outgoing, may_exist: bool) -> Result<String> {
        let earlier = if may_exist { self.find(place, key).await } else { Ok(None) };
        match earlier {
            Ok(Some(id)) => return self.edit(&id, key, message).await.map(|()| id),
            Err(error @ Error::Temporary { .. }) => return Err(error),
            // If the bot may not read the chat, a second message is better than none.
            Ok(None) | Err(_) => {}
        }
        let (channel, thread) = address(place);
        // Otherwise Slack would fetch each address that a model has written.
        let arguments =
            json!({"channel": channel, "thread_ts": thread, "unfurl_links": false, "unfurl_media": false});
        let posted = self.write("chat.postMessage", arguments, key, message).await?;
        Ok(message_id(&posted["channel"], &posted["ts"]))
    }

    async fn edit(&self, id: &str, key: &str, message: &Outgoing) -> Result<()> {
        let (channel, time) = id.split_once(' ').unwrap_or_default();
        self.write("chat.update", json!({"channel": channel, "ts": time}), key, message).await.map(drop)
    }

    async fn send_file(&self, place: &Place, _key: &str, name: &str, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Err(Error::Refused("Slack takes no empty file".into()));
        }
        let upload =
            self.call("files.getUploadURLExternal", json!({"filename": name, "length": bytes.len()})).await?;
        self.client
            .post(text(&upload["upload_url"]))
            .body(bytes)
            .timeout(FILE_TIMEOUT)
            .send()
            .await?
            .error_for_status()?;
        let (channel, thread) = address(place);
        let arguments =
            json!({"files": [{"id": upload["file_id"]}], "channel_id": channel, "thread_ts": thread});
        self.call("files.completeUploadExternal", arguments).await.map(drop)
    }
}
