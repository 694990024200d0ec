//! Posts a notice to a webhook. Each format has its own body, signature, limits and errors.

use crate::http::{client, read_json, text, unless_busy};
use crate::markdown::break_mentions;
use crate::{Error, Result};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::Time;
use convoke_core::config::notice::NoticeFormat;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use std::time::Duration;
use url::Url;

/// The codes inside a 200 that mean a rate limit or a busy server.
const FEISHU_BUSY: [i64; 1] = [11232];
const DINGTALK_BUSY: [i64; 3] = [-1, 130101, 410100];
const WECOM_BUSY: [i64; 3] = [-1, 45009, 45033];
/// WeCom takes 2,048 bytes, and the others would take more than anyone reads in a notice.
const MAX_TEXT_BYTES: usize = 2_000;

pub struct Webhook {
    client: Client,
    url: Url,
    format: NoticeFormat,
    key: Option<Vec<u8>>,
}

fn sign(key: &[u8], message: &[u8]) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message))
}

impl Webhook {
    pub fn new(url: &str, format: NoticeFormat, key: Option<Vec<u8>>) -> Result<Webhook> {
        let client = client(url)?;
        Ok(Webhook {
            client,
            url: url.parse().map_err(|error| Error::Setup(format!("{error}")))?,
            format,
            key,
        })
    }

    /// The time to leave between two notices. DingTalk blocks a bot for ten minutes once it exceeds its rate.
    pub fn interval(&self) -> Duration {
        Duration::from_millis(match self.format {
            NoticeFormat::Json => 0,
            NoticeFormat::Feishu => 650,
            NoticeFormat::Slack => 1_050,
            NoticeFormat::Dingtalk | NoticeFormat::Wecom => 3_200,
        })
    }

    /// `json` is sent `data`, and the others `words` and then `link`. The words are cut to fit, and the link is not.
    pub async fn post(&self, id: &str, now: Time, data: &Value, words: &str, link: &str) -> Result<()> {
        let mut words = break_mentions(words);
        let room = MAX_TEXT_BYTES.saturating_sub(link.len());
        if words.len() > room {
            words.truncate(words.floor_char_boundary(room));
            words.push('…');
        }
        let content = format!("{words}\n{link}");
        let seconds = (now.0 / 1_000).to_string();
        let mut url = self.url.clone();
        match self.format {
            NoticeFormat::Json => {
                let body = data.to_string();
                let mut request =
                    self.client.post(url).header("webhook-id", id).header("webhook-timestamp", &seconds);
                if let Some(key) = &self.key {
                    let signature = sign(key, format!("{id}.{seconds}.{body}").as_bytes());
                    request = request.header("webhook-signature", format!("v1,{signature}"));
                }
                check_status(request.header(CONTENT_TYPE, "application/json").body(body)).await
            }
            NoticeFormat::Slack => {
                let body = json!({"text": crate::slack::escape(&content), "unfurl_links": false, "unfurl_media": false});
                check_status(self.client.post(url).json(&body)).await
            }
            NoticeFormat::Feishu => {
                let mut body = json!({"msg_type": "text", "content": {"text": content}});
                if let Some(key) = &self.key {
                    // Feishu signs an empty message, with the time as part of the key.
                    body["sign"] = sign(&[seconds.as_bytes(), b"\n", key].concat(), b"").into();
                    body["timestamp"] = seconds.into();
                }
                check_code(self.client.post(url).json(&body), ["code", "msg"], &FEISHU_BUSY).await
            }
            NoticeFormat::Dingtalk | NoticeFormat::Wecom => {
                if let Some(key) = &self.key {
                    let time = now.0.to_string();
                    let signature = sign(key, &[time.as_bytes(), b"\n", key].concat());
                    url.query_pairs_mut().append_pair("timestamp", &time).append_pair("sign", &signature);
                }
                let busy = if self.format == NoticeFormat::Wecom { &WECOM_BUSY } else { &DINGTALK_BUSY };
                let body = json!({"msgtype": "text", "text": {"content": content}});
                check_code(self.client.post(url).json(&body), ["errcode", "errmsg"], busy).await
            }
        }
    }
}

async fn check_status(request: RequestBuilder) -> Result<()> {
    let status = unless_busy(request.send().await?)?.status();
    if status.is_success() { Ok(()) } else { Err(Error::Refused(format!("it answered {status}"))) }
}

/// These webhooks report an error inside a 200, in the two fields of these names.
async fn check_code(request: RequestBuilder, [code, message]: [&str; 2], busy: &[i64]) -> Result<()> {
    let reply = read_json(request.send().await?).await?;
    let why = format!("it answered with the code {}: {}", reply[code], text(&reply[message]));
    match reply[code].as_i64() {
        Some(0) => Ok(()),
        Some(code) if busy.contains(&code) || why.contains("too many") => Err(Error::temporary(why)),
        _ => Err(Error::Refused(why)),
    }
}
