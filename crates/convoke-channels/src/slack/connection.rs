//! Slack's Socket Mode: a WebSocket of JSON envelopes, each of which must be acknowledged.

use super::{Slack, escape, incoming};
use crate::http::{open_socket, text};
use crate::platform::report;
use crate::{Error, Event, Result};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

/// After this much silence the server is pinged, and after as much again the connection counts as lost.
const SILENCE: Duration = Duration::from_secs(20);

pub(super) async fn listen(slack: &Slack, events: &mpsc::Sender<Event>) -> Result<()> {
    let bot_id = text(&slack.identity().await?["user_id"]);
    let mut socket = open_socket(&slack.client, &slack.connection_url().await?).await?;
    let mut has_pinged = false;
    loop {
        let Ok(received) = tokio::time::timeout(SILENCE, socket.next()).await else {
            if std::mem::replace(&mut has_pinged, true) {
                return Err(Error::temporary("the connection has gone silent"));
            }
            socket.send(Message::Ping(Default::default())).await.map_err(Error::temporary)?;
            continue;
        };
        has_pinged = false;
        let envelope: Value = match received.transpose().map_err(Error::temporary)? {
            Some(Message::Text(json)) => serde_json::from_str(&json).unwrap_or_default(),
            Some(Message::Close(_)) | None => return Ok(()),
            Some(_) => continue,
        };
        let payload = &envelope["payload"];
        let mut for_clicker = None;
        match (envelope["type"].as_str().unwrap_or_default(), envelope["reason"].as_str()) {
            ("hello", _) => events.send(Event::Connected).await.map_err(Error::temporary)?,
            ("disconnect", Some("link_disabled")) => {
                return Err(Error::Setup("Socket Mode is turned off for the app".into()));
            }
            ("disconnect", _) => return Ok(()),
            ("events_api", _) => {
                if let Some(message) = incoming::message(&payload["event"], &bot_id)
                    && report(events, |done| Event::Message(message.into(), done)).await.is_none()
                {
                    // With no acknowledgement, Slack sends it again.
                    continue;
                }
            }
            ("interactive", _) if payload["type"] == "block_actions" => {
                for_clicker =
                    report(events, |done| Event::Click(incoming::click(payload), done)).await.flatten();
            }
            _ => {}
        }
        if let Some(id) = envelope["envelope_id"].as_str() {
            socket
                .send(Message::text(json!({"envelope_id": id}).to_string()))
                .await
                .map_err(Error::temporary)?;
        }
        if let Some(said) = for_clicker {
            let arguments = json!({
                "channel": payload["channel"]["id"],
                "user": payload["user"]["id"],
                "thread_ts": payload["message"]["thread_ts"],
                "text": escape(&said),
            });
            // The next event must be acknowledged within three seconds.
            let posted = tokio::time::timeout(
                std::time::Duration::from_secs(2),
                slack.call("chat.postEphemeral", arguments),
            );
            if let Err(error) = posted.await.map_err(Error::temporary).flatten() {
                tracing::warn!(%error, "the person who clicked could not be answered");
            }
        }
    }
}
