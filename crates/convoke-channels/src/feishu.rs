//! A bot in Feishu or Lark: its calls to the platform's API.

mod card;
mod connection;
mod incoming;

use crate::http::{FILE_TIMEOUT, client, read_file, read_json, text};
use crate::{Error, Event, Outgoing, Person, Place, Platform, RemoteFile, Result};
use async_trait::async_trait;
use convoke_core::data::text::{extension, listed};
use convoke_core::digest;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use tokio::sync::{Mutex, OnceCell, mpsc};

/// Each permission that the bot needs, followed by the others that include it.
const SCOPES: [&[&str]; 6] = [
    &["im:message.p2p_msg:readonly", "im:message.p2p_msg"],
    &["im:message.group_at_msg:readonly", "im:message.group_at_msg", "im:message.group_msg"],
    &["im:message:send_as_bot", "im:message"],
    &["im:message:readonly", "im:message", "im:message.history:readonly"],
    &["im:resource", "im:resource:upload"],
    &["tenant:tenant:readonly"],
];
const STALE_TOKEN: [i64; 5] = [99991663, 99991664, 99991665, 99991666, 99991668];
const BUSY: [i64; 3] = [230020, 230049, 99991400];
const MISSING_PERMISSION: i64 = 99991672;
/// A bot that is not enabled, and a spent monthly quota.
const NOT_SET_UP: [i64; 3] = [230006, 234007, 99991403];
const BAD_CARD: i64 = 230099;
const TOKEN_MARGIN: Duration = Duration::from_secs(600);
const MAX_FILE_BYTES: usize = 30_000_000;
const MAX_PICTURE_BYTES: usize = 10_000_000;

pub struct Feishu {
    client: Client,
    base_url: String,
    app_id: String,
    app_secret: String,
    /// The tenant token, and when to renew it.
    token: Mutex<Option<(String, Instant)>>,
    bot_id: OnceCell<String>,
    tenant: OnceCell<String>,
}

/// Returns a reply whose code is 0, and otherwise its error.
fn checked(reply: Value) -> Result<Value> {
    let why = format!("Feishu answered with the code {}: {}", reply["code"], text(&reply["msg"]));
    match reply["code"].as_i64() {
        Some(0) => Ok(reply),
        Some(code) if BUSY.contains(&code) || STALE_TOKEN.contains(&code) => Err(Error::temporary(why)),
        Some(MISSING_PERMISSION) => Err(Error::Permission(why)),
        Some(code) if NOT_SET_UP.contains(&code) => Err(Error::Setup(why)),
        _ => Err(Error::Refused(why)),
    }
}

impl Feishu {
    pub fn new(base_url: &str, app_id: &str, app_secret: &str) -> Result<Feishu> {
        Ok(Feishu {
            client: client(base_url)?,
            base_url: base_url.into(),
            app_id: app_id.into(),
            app_secret: app_secret.into(),
            token: Mutex::default(),
            bot_id: OnceCell::new(),
            tenant: OnceCell::new(),
        })
    }

    async fn token(&self) -> Result<String> {
        let mut known = self.token.lock().await;
        if let Some((token, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let request =
            self.client.post(format!("{}/open-apis/auth/v3/tenant_access_token/internal", self.base_url));
        let reply = read_json(
            request.json(&json!({"app_id": self.app_id, "app_secret": self.app_secret})).send().await?,
        )
        .await?;
        let reply = checked(reply).map_err(wrong_credentials)?;
        let lifetime = Duration::from_secs(reply["expire"].as_u64().unwrap_or(0).min(86_400));
        let token = text(&reply["tenant_access_token"]);
        *known = Some((token.clone(), Instant::now() + lifetime.saturating_sub(TOKEN_MARGIN)));
        Ok(token)
    }

    async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(self
            .client
            .request(method, format!("{}/open-apis/{path}", self.base_url))
            .bearer_auth(self.token().await?))
    }

    /// Reads a reply, whatever its code. If that says that the token is stale, the next request gets a new one.
    async fn read(&self, response: reqwest::Response) -> Result<Value> {
        let reply = read_json(response).await?;
        if reply["code"].as_i64().is_some_and(|code| STALE_TOKEN.contains(&code)) {
            *self.token.lock().await = None;
        }
        Ok(reply)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        checked(self.read(self.request(Method::GET, path).await?.send().await?).await?)
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.read(self.request(method, path).await?.json(body).send().await?).await
    }

    async fn bot_id(&self) -> Result<&String> {
        self.bot_id
            .get_or_try_init(async || Ok(text(&self.get("bot/v3/info").await?["bot"]["open_id"])))
            .await
    }

    /// For an hour, the same `key` gives the same message. The reply may have any code.
    async fn send_to(&self, place: &Place, key: &str, kind: &str, content: &Value) -> Result<Value> {
        let mut body =
            json!({"msg_type": kind, "content": content.to_string(), "uuid": digest(key.as_bytes())[..40]});
        let (id_type, id) = match place {
            Place::Chat { reply_to: Some(message), .. } => {
                return self.send(Method::POST, &format!("im/v1/messages/{message}/reply"), &body).await;
            }
            Place::Chat { chat, .. } => ("chat_id", chat),
            Place::Person(person) => ("open_id", person),
        };
        body["receive_id"] = id.as_str().into();
        self.send(Method::POST, &format!("im/v1/messages?receive_id_type={id_type}"), &body).await
    }

    async fn upload(&self, path: &str, form: Form) -> Result<Value> {
        let request = self.request(Method::POST, path).await?.multipart(form).timeout(FILE_TIMEOUT);
        Ok(checked(self.read(request.send().await?).await?)?["data"].take())
    }
}

fn wrong_credentials(error: Error) -> Error {
    match error {
        Error::Refused(why) => Error::Setup(format!(
            "{why}. Check `app_id` and `app_secret`, and whether the app is on Feishu or on Lark"
        )),
        other => other,
    }
}

#[async_trait]
impl Platform for Feishu {
    async fn check(&self) -> Result<String> {
        let granted = self.get("application/v6/scopes").await?;
        let is_granted = |name: &&str| {
            let mut scopes = granted["data"]["scopes"].as_array().into_iter().flatten();
            scopes.any(|scope| {
                scope["scope_name"] == *name && scope["grant_status"] == 1 && scope["scope_type"] != "user"
            })
        };
        let missing: Vec<_> =
            SCOPES.iter().filter(|names| !names.iter().any(is_granted)).map(|names| names[0]).collect();
        if !missing.is_empty() {
            let link = format!(
                "{}/app/{}/auth?q={}&token_type=tenant",
                self.base_url,
                self.app_id,
                missing.join(",")
            );
            return Err(Error::Permission(format!(
                "the app lacks the permissions {}. Grant them at {link}, and publish a new version",
                listed(missing)
            )));
        }
        let bot = &self.get("bot/v3/info").await?["bot"];
        if bot["activate_status"] != 2 {
            return Err(Error::Setup(
                "the app's bot is not enabled. Add the bot feature, and publish a version".into(),
            ));
        }
        Ok(format!("the bot {}", text(&bot["app_name"])))
    }

    async fn listen(&self, events: &mpsc::Sender<Event>) -> Result<()> {
        connection::listen(self, events).await
    }

    async fn person(&self, id: &str, organisation: Option<&str>) -> Result<Person> {
        let query = async || {
            Ok::<_, Error>(text(&self.get("tenant/v2/tenant/query").await?["data"]["tenant"]["tenant_key"]))
        };
        let is_colleague = organisation == Some(self.tenant.get_or_try_init(query).await?);
        // Names need a permission that the bot can do without.
        let found = self
            .send(
                Method::POST,
                "contact/v3/users/basic_batch?user_id_type=open_id",
                &json!({"user_ids": [id]}),
            )
            .await?;
        Ok(Person { name: found["data"]["users"][0]["name"].as_str().unwrap_or(id).into(), is_colleague })
    }

    async fn download(&self, file: &RemoteFile) -> Result<Vec<u8>> {
        let response = self.request(Method::GET, &file.address).await?.timeout(FILE_TIMEOUT).send().await?;
        if !response.status().is_success() {
            checked(self.read(response).await?)?;
            return Err(Error::Refused("Feishu did not give the file".into()));
        }
        read_file(response).await
    }

    fn fits(&self, message: &Outgoing) -> bool {
        card::fits(message)
    }

    /// A group takes five requests a second, for all its bots together.
    fn edit_interval(&self) -> Duration {
        Duration::from_millis(400)
    }

    async fn post(&self, place: &Place, key: &str, message: &Outgoing, may_exist: bool) -> Result<String> {
        let mut reply = self.send_to(place, key, "interactive", &card::of(message)).await?;
        if reply["code"] == BAD_CARD {
            reply = self.send_to(place, key, "interactive", &card::of(&message.without_markdown())).await?;
        }
        let id = text(&checked(reply)?["data"]["message_id"]);
        if may_exist {
            self.edit(&id, key, message).await?;
        }
        Ok(id)
    }

    async fn edit(&self, id: &str, _key: &str, message: &Outgoing) -> Result<()> {
        let path = format!("im/v1/messages/{id}");
        let body = |message: &Outgoing| json!({"content": card::of(message).to_string()});
        let mut reply = self.send(Method::PATCH, &path, &body(message)).await?;
        if reply["code"] == BAD_CARD {
            reply = self.send(Method::PATCH, &path, &body(&message.without_markdown())).await?;
        }
        checked(reply).map(drop)
    }

    async fn send_file(&self, place: &Place, key: &str, name: &str, bytes: Vec<u8>) -> Result<()> {
        if bytes.is_empty() || bytes.len() > MAX_FILE_BYTES {
            return Err(Error::Refused("Feishu takes files of 1 byte to 30 MB".into()));
        }
        let is_picture = matches!(&*extension(name), "png" | "jpg" | "jpeg" | "gif" | "webp")
            && bytes.len() <= MAX_PICTURE_BYTES;
        let part = Part::bytes(bytes).file_name(name.to_owned());
        let (kind, uploaded) = if is_picture {
            (
                "image",
                self.upload("im/v1/images", Form::new().text("image_type", "message").part("image", part))
                    .await?,
            )
        } else {
            let form =
                Form::new().text("file_type", "stream").text("file_name", name.to_owned()).part("file", part);
            ("file", self.upload("im/v1/files", form).await?)
        };
        let field = format!("{kind}_key");
        checked(self.send_to(place, key, kind, &json!({&field: uploaded[&field]})).await?).map(drop)
    }
}
