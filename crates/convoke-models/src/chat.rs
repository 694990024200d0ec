//! The Chat Completions wire. Convoke speaks it itself, because "compatible" servers differ in ways that
//! lose tool calls.

mod request;
mod stream;

use crate::fault::Fault;
use crate::http::STREAM_BYTES;

use crate::{Call, Heard};

use convoke_core::settings::Model;

use eventsource_stream::{EventStreamError, Eventsource};
use futures::StreamExt;
use reqwest::{Client, Response, Url, header::CONTENT_TYPE};

use stream::Assembly;

pub(crate) async fn send(client: &Client, model: &Model, call: &Call<'_>) -> Result<Heard, Fault> {
    let mut url = Url::parse(&model.base_url).map_err(|error| Fault::Setup(error.to_string()))?;
    url.set_path(&format!(
        "{}/chat/completions",
        url.path().trim_end_matches('/').trim_end_matches("/chat/completions")
    ));
    let mut request =
        client.post(url.clone()).json(&request::body(model, call, url.host_str() == Some("api.openai.com")));
    if let Some(key) = &model.api_key {
        request = request.bearer_auth(key);
    }
    let response = request.send().await.map_err(|error| Fault::of_network(&error))?;
    if !response.status().is_success() {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        return Err(Fault::of_status(status, &headers, &text(response, 1 << 16).await.unwrap_or_default()));
    }
    let mut assembly = Assembly::default();
    match response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default() {
        kind if kind.starts_with("text/html") => {
            return Err(Fault::NotFound("answered with a web page".into()));
        }
        // Some gateways ignore `stream`.
        kind if kind.starts_with("application/json") => {
            assembly.take(&text(response, STREAM_BYTES).await?, call.listener)?
        }
        _ => read_stream(response, &mut assembly, call).await?,
    }
    assembly.finish(model)
}

async fn read_stream(response: Response, assembly: &mut Assembly, call: &Call<'_>) -> Result<(), Fault> {
    let mut bytes = 0;
    let chunks = response.bytes_stream().map(|chunk| {
        let chunk = chunk.map_err(|error| Fault::of_network(&error))?;
        bytes += chunk.len();
        if bytes > STREAM_BYTES { Err(Fault::Refused("sent a reply without end".into())) } else { Ok(chunk) }
    });
    let mut events = chunks.eventsource();
    // The stream is read to its end, so that its connection can be used again.
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => assembly.take(&event.data, call.listener)?,
            Err(_) if assembly.is_done() => break,
            Err(EventStreamError::Transport(fault)) => return Err(fault),
            Err(_) => return Err(Fault::passing("sent a stream that cannot be read")),
        }
        if assembly.is_done() {
            drop(tokio::time::timeout(std::time::Duration::from_millis(200), events.next()).await);
            break;
        }
    }
    Ok(())
}

/// The body, or about its first `most` bytes.
async fn text(mut response: Response, most: usize) -> Result<String, Fault> {
    let mut body = Vec::new();
    while body.len() < most
        && let Some(chunk) = response.chunk().await.map_err(|error| Fault::of_network(&error))?
    {
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}
