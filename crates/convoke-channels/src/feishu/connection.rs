//! Feishu's long connection: a WebSocket of protobuf frames, which the makers' SDKs define.

use super::{Feishu, incoming, wrong_credentials};
use crate::http::{open_socket, read_json, text};
use crate::platform::report;
use crate::{Error, Event, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{SinkExt, StreamExt};
use prost::Message as _;
use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

const CONTROL: i32 = 0;
const DATA: i32 = 1;
/// The endpoint's codes for a busy server.
const BUSY: [i64; 2] = [1, 1000040343];
/// The server allows two minutes. More pings find a dead connection sooner.
const MAX_PING_SECONDS: u64 = 30;
/// The oldest event in parts is forgotten beyond these limits. Feishu then sends it again.
const MAX_SPLIT_EVENTS: usize = 16;
const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(uint64, required, tag = "1")]
    seq_id: u64,
    #[prost(uint64, required, tag = "2")]
    log_id: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(string, optional, tag = "6")]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = "7")]
    payload_type: Option<String>,
    #[prost(bytes = "vec", optional, tag = "8")]
    payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = "9")]
    log_id_new: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

impl Frame {
    fn header(&self, key: &str) -> &str {
        self.headers.iter().find(|header| header.key == key).map_or("", |header| &header.value)
    }
}

/// The parts that have arrived of each event that comes in several frames.
#[derive(Default)]
struct SplitEvents(VecDeque<(String, BTreeMap<usize, Vec<u8>>)>);

impl SplitEvents {
    /// Returns the event's bytes, once this frame completes them.
    fn add(&mut self, frame: &mut Frame) -> Option<Vec<u8>> {
        let count = frame.header("sum").parse().unwrap_or(1);
        let position = frame.header("seq").parse().ok().filter(|position| *position < count).unwrap_or(0);
        let id = frame.header("message_id").to_owned();
        let known = self.0.iter().position(|(own, _)| *own == id).and_then(|index| self.0.remove(index));
        let mut parts = known.map(|(_, parts)| parts).unwrap_or_default();
        parts.insert(position, frame.payload.take().unwrap_or_default());
        if parts.len() >= count {
            return Some(parts.into_values().flatten().collect());
        }
        if parts.values().map(|part| part.len() + size_of::<Frame>()).sum::<usize>() <= MAX_EVENT_BYTES {
            self.0.push_front((id, parts));
            self.0.truncate(MAX_SPLIT_EVENTS);
        }
        None
    }
}

pub(super) async fn listen(feishu: &Feishu, events: &mpsc::Sender<Event>) -> Result<()> {
    let request =
        feishu.client.post(format!("{}/callback/ws/endpoint", feishu.base_url)).header("locale", "zh");
    let reply = read_json(
        request.json(&json!({"AppID": feishu.app_id, "AppSecret": feishu.app_secret})).send().await?,
    )
    .await?;
    if reply["code"].as_i64().is_some_and(|code| BUSY.contains(&code)) {
        return Err(Error::temporary("Feishu is busy"));
    }
    let endpoint = &super::checked(reply).map_err(wrong_credentials)?["data"];
    let url = text(&endpoint["URL"]);
    let service =
        url.split(['?', '&']).find_map(|pair| pair.strip_prefix("service_id=")?.parse().ok()).unwrap_or(0);
    let headers = vec![Header { key: "type".into(), value: "ping".into() }];
    let ping = Frame { service, method: CONTROL, headers, ..Frame::default() }.encode_to_vec();
    let seconds =
        endpoint["ClientConfig"]["PingInterval"].as_u64().unwrap_or(u64::MAX).clamp(1, MAX_PING_SECONDS);
    let mut pings = tokio::time::interval(Duration::from_secs(seconds));
    pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);

    let mut socket = open_socket(&feishu.client, &url).await?;
    events.send(Event::Connected).await.map_err(Error::temporary)?;
    let mut split = SplitEvents::default();
    let mut last_heard = Instant::now();
    loop {
        let received = tokio::select! {
            biased;
            received = socket.next() => received,
            _ = pings.tick() => {
                if last_heard.elapsed() > 3 * pings.period() {
                    return Err(Error::temporary("the connection has gone silent"));
                }
                socket.send(Message::binary(ping.clone())).await.map_err(Error::temporary)?;
                continue;
            }
        };
        last_heard = Instant::now();
        let bytes = match received.transpose().map_err(Error::temporary)? {
            Some(Message::Binary(bytes)) => bytes,
            Some(Message::Close(_)) | None => return Ok(()),
            Some(_) => continue,
        };
        let Ok(mut frame) = Frame::decode(bytes) else { continue };
        if frame.method != DATA {
            continue;
        }
        let Some(payload) = split.add(&mut frame) else { continue };
        let answer = handle(feishu, events, &serde_json::from_slice(&payload).unwrap_or_default()).await;
        frame
            .headers
            .push(Header { key: "biz_rt".into(), value: last_heard.elapsed().as_millis().to_string() });
        frame.payload = Some(answer.unwrap_or(json!({"code": 500})).to_string().into_bytes());
        socket.send(Message::binary(frame.encode_to_vec())).await.map_err(Error::temporary)?;
    }
}

/// Returns the acknowledgement, or `None` if Feishu should send the event again.
async fn handle(feishu: &Feishu, events: &mpsc::Sender<Event>, payload: &Value) -> Option<Value> {
    let event = &payload["event"];
    match payload["header"]["event_type"].as_str().unwrap_or_default() {
        "im.message.receive_v1" => {
            if let Some(message) = incoming::message(event, feishu.bot_id().await.ok()?) {
                report(events, |done| Event::Message(message.into(), done)).await?;
            }
        }
        "card.action.trigger" => {
            let said = report(events, |done| Event::Click(incoming::click(event), done)).await?;
            let answer =
                said.map_or(json!({}), |text| json!({"toast": {"type": "warning", "content": text}}));
            return Some(json!({"code": 200, "data": BASE64_STANDARD.encode(answer.to_string())}));
        }
        _ => {}
    }
    Some(json!({"code": 200}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use convoke_testkit::fuzz;

    #[test]
    fn parts_are_joined_in_any_order() {
        let part = |position: usize| {
            let headers = [("message_id", "m".into()), ("sum", "3".into()), ("seq", position.to_string())];
            let headers = headers.map(|(key, value)| Header { key: key.into(), value }).into();
            Frame {
                method: DATA,
                headers,
                payload: Some(vec!["中".as_bytes()[position]]),
                ..Frame::default()
            }
        };
        let mut split = SplitEvents::default();
        assert_eq!(
            [2, 0, 0, 1].map(|position| split.add(&mut part(position))),
            [None, None, None, Some("中".into())]
        );
    }

    /// A message in a group, with a mention, a link and a file.
    fn message_event() -> Value {
        let paragraph = json!([
            {"tag": "at", "user_id": "@_user_1"}, {"tag": "a", "text": "看", "href": "b"}, {"tag": "file", "file_key": "f"},
        ]);
        json!({
            "sender": {"sender_type": "user", "sender_id": {"open_id": "u"}},
            "message": {
                "message_id": "m", "chat_id": "c", "chat_type": "group", "message_type": "post",
                "content": json!({"zh_cn": {"title": "题", "content": [paragraph]}}).to_string(),
                "mentions": [{"key": "@_user_1", "name": "bot", "id": {"open_id": "bot"}}],
            },
        })
    }

    #[test]
    fn fuzz_damaged_frames_do_not_disturb_another_event() {
        let frames_of = |id: &str, payload: &[u8], size: usize| -> Vec<Vec<u8>> {
            let count = payload.len().div_ceil(size).to_string();
            let frame = |(position, part): (usize, &[u8])| {
                let headers = [("message_id", id), ("sum", &count), ("seq", &position.to_string())]
                    .map(|(key, value)| Header { key: key.into(), value: value.into() });
                Frame {
                    method: DATA,
                    headers: headers.into(),
                    payload: Some(part.into()),
                    ..Frame::default()
                }
                .encode_to_vec()
            };
            payload.chunks(size).enumerate().map(frame).collect()
        };
        let whole = message_event().to_string().into_bytes();
        let mut split = SplitEvents::default();
        for mut random in fuzz::cases(1_000) {
            let mut event = message_event();
            fuzz::damage_json(&mut event, &mut random);
            if let Some(message) = incoming::message(&event, "bot") {
                assert!(message.is_addressed || message.group_thread.is_some());
            }
            let mut frames = frames_of("damaged", event.to_string().as_bytes(), random.usize(100..500));
            frames.iter_mut().for_each(|frame| fuzz::damage_bytes(frame, &mut random));
            frames.extend(frames_of("whole", &whole, random.usize(100..500)));
            random.shuffle(&mut frames);
            let mut received = Vec::new();
            for mut frame in frames.iter().flat_map(|bytes| Frame::decode(&bytes[..])) {
                let payload = split.add(&mut frame);
                received.extend(payload.filter(|_| frame.header("message_id") == "whole"));
            }
            assert_eq!(received, [&whole[..]]);
            assert!(split.0.len() <= MAX_SPLIT_EVENTS);
        }
    }
}
