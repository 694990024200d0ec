//! OpenAI's embeddings API, which most providers and local servers also have.

use super::{send_authenticated, stream, url};
use crate::error::ProviderError;
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use reqwest::Client;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Reply {
    data: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    /// Gemini leaves out a 0.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// Returns a vector for each text, in their order.
pub(crate) async fn embed(
    client: &Client,
    model: &Model,
    texts: &[String],
) -> Result<Vec<Vec<f32>>, ProviderError> {
    let address = match model.wire {
        Wire::Gemini => url(model, Wire::Gemini, "openai/embeddings")?,
        _ => url(model, Wire::Chat, "embeddings")?,
    };
    let mut body = json!({"model": model.model, "input": texts});
    for (name, value) in &model.extra {
        body[name] = value.clone();
    }
    let response = send_authenticated(client.post(address).json(&body), model, Wire::Chat).await?;
    let text = stream::text(response, stream::MAX_REPLY_BYTES).await?;
    let Reply { mut data } = serde_json::from_str(&text).map_err(|error| {
        ProviderError::BadRequest(format!("did not answer with a list of embeddings ({error})"))
    })?;
    if data.len() != texts.len() || data.iter().any(|entry| entry.embedding.is_empty()) {
        return Err(ProviderError::BadRequest(format!(
            "did not give one vector for each of {} texts",
            texts.len()
        )));
    }
    data.sort_by_key(|entry| entry.index);
    Ok(data.into_iter().map(|entry| entry.embedding).collect())
}
