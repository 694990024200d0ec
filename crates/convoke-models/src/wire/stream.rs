//! Splitting a response into JSON events. It may be server-sent events, lines of JSON, or one JSON document from
//! a gateway that ignores `stream`.

use super::ReplyReader;
use crate::error::{ProviderError, error_in_event};
use crate::reply::LiveText;
use convoke_core::config::provider::Quirks;
use convoke_core::data::value;
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use std::time::Duration;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec};

/// The longest real replies, framed one token at a time, take half of this.
pub(super) const MAX_REPLY_BYTES: usize = 96 << 20;
/// How long to wait for the end of the body after the last event, so that the connection can be used again.
const CLOSE_WAIT: Duration = Duration::from_millis(200);

pub(super) async fn read(
    mut response: Response,
    quirks: &Quirks,
    reader: &mut dyn ReplyReader,
    live_text: &mut LiveText<'_>,
) -> Result<(), ProviderError> {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let media_type = media_type.unwrap_or_default().to_owned();
    if media_type.starts_with("text/html") {
        return Err(ProviderError::NotFound("answered with a web page".into()));
    }
    let mut parser = EventParser { quirks, reader, live_text, data: String::new(), is_done: false };
    let mut codec = LinesCodec::new();
    let mut buffer = BytesMut::new();
    let mut received = 0;
    let unreadable = |error| ProviderError::temporary(format!("sent a stream that cannot be read ({error})"));
    while let Some(chunk) = response.chunk().await.map_err(|error| ProviderError::from_network(&error))? {
        received += chunk.len();
        if received > MAX_REPLY_BYTES {
            return Err(ProviderError::BadRequest("sent a reply without end".into()));
        }
        buffer.extend_from_slice(&chunk);
        while let Some(line) = codec.decode(&mut buffer).map_err(unreadable)? {
            parser.line(&line)?;
            if parser.is_done {
                // The reply is complete, so a timeout or an error here does not matter.
                tokio::time::timeout(CLOSE_WAIT, response.chunk()).await.ok();
                return Ok(());
            }
        }
    }
    if let Some(line) = codec.decode_eof(&mut buffer).map_err(unreadable)? {
        parser.line(&line)?;
    }
    parser.dispatch()
}

/// Collects the lines of a response into JSON events, and passes each event to the wire's reader.
struct EventParser<'a, 'b> {
    quirks: &'a Quirks,
    reader: &'a mut dyn ReplyReader,
    live_text: &'a mut LiveText<'b>,
    /// The lines of an event or a document that is not yet whole.
    data: String,
    is_done: bool,
}

impl EventParser<'_, '_> {
    /// Reads one line in any of the three forms. Servers mislabel them too often for the media type to be
    /// trusted.
    fn line(&mut self, line: &str) -> Result<(), ProviderError> {
        let line = line.trim_start_matches('\u{feff}');
        let is_other_field = [":", "event:", "id:", "retry:"].iter().any(|field| line.starts_with(field));
        if line.is_empty() {
            return self.dispatch();
        }
        if is_other_field {
            return Ok(());
        }
        let data = line.strip_prefix("data:").map_or(line, str::trim_start);
        // Most events are one line, and some servers put no empty line after it.
        if self.data.is_empty()
            && data.starts_with('{')
            && data.trim_end().ends_with('}')
            && let Ok(event) = value::parse(data)
        {
            return self.event(event);
        }
        self.data.extend([data, "\n"]);
        Ok(())
    }

    fn dispatch(&mut self) -> Result<(), ProviderError> {
        let data = std::mem::take(&mut self.data);
        match data.trim() {
            "" => Ok(()),
            "[DONE]" => {
                self.is_done = true;
                self.reader.mark_done();
                Ok(())
            }
            data => match value::parse(data) {
                Ok(Value::Array(events)) => events.into_iter().try_for_each(|event| self.event(event)),
                Ok(event) => self.event(event),
                Err(error) => Err(ProviderError::temporary(format!(
                    "sent something that is not JSON ({error}): {}",
                    convoke_core::data::text::clip(data, 80)
                ))),
            },
        }
    }

    fn event(&mut self, event: Value) -> Result<(), ProviderError> {
        if let Some(error) = error_in_event(&event, self.quirks) {
            return Err(error);
        }
        if event.is_object() {
            self.reader.read(event, self.live_text)?;
        }
        self.is_done |= self.reader.is_done();
        Ok(())
    }
}

/// Returns the body, or about its first `limit` bytes.
pub(super) async fn text(mut response: Response, limit: usize) -> Result<String, ProviderError> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await.map_err(|error| ProviderError::from_network(&error))?
    {
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::Completion;
    use convoke_testkit::fuzz;
    use serde_json::json;

    impl ReplyReader for Vec<Value> {
        fn read(&mut self, event: Value, _: &mut LiveText) -> Result<(), ProviderError> {
            self.push(event);
            Ok(())
        }

        fn finish(self: Box<Self>) -> Completion {
            Completion::default()
        }
    }

    /// The events of a body that arrives in chunks of this size, and whether it was read to its end.
    async fn events_in(body: &[u8], chunk_size: usize) -> (Vec<Value>, bool) {
        let chunks: Vec<std::io::Result<Vec<u8>>> =
            body.chunks(chunk_size).map(|chunk| Ok(chunk.into())).collect();
        let body = reqwest::Body::wrap_stream(futures::stream::iter(chunks));
        let response = axum::http::Response::new(body).into();
        let quirks = convoke_core::config::provider::PROVIDERS[0].quirks;
        let mut events = Vec::new();
        let result = read(response, &quirks, &mut events, &mut LiveText::new(&|_| ())).await;
        (events, result.is_ok())
    }

    #[tokio::test]
    async fn fuzz_events_do_not_depend_on_their_framing_or_on_where_chunks_end() {
        for mut random in fuzz::cases(500) {
            let pieces = ["中", "data:", "\n", "\r", "}", "\u{2028}", "\u{feff}", "[DONE]", " ", ":"];
            let events: Vec<_> =
                (0..3).map(|_| json!({"a": [{"text": fuzz::text(&pieces, 5, &mut random)}]})).collect();
            let frame = |event: &Value, form: u8| match form {
                0 => format!("event: a\ndata: {event}\n\n"),
                1 => format!(": ping\r\nid: 1\r\ndata:{event}\r\n\r\n"),
                2 => format!("{event}\n"),
                _ => format!("data: {}\n\n", format!("{event:#}").replace('\n', "\ndata: ")),
            };
            let form = random.u8(..4);
            let mut body = events.iter().map(|event| frame(event, form)).collect::<String>().into_bytes();
            let chunk_size = random.usize(1..40);
            assert_eq!(events_in(&body, chunk_size).await, (events, true));
            for _ in 0..random.u8(1..4) {
                fuzz::damage_bytes(&mut body, &mut random);
            }
            assert_eq!(events_in(&body, chunk_size).await, events_in(&body, usize::MAX).await, "{body:?}");
        }
    }
}
