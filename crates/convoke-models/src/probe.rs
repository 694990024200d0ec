//! The test that `doctor` runs on a model: a tool call, the use of its result, and an image if it accepts images.

use crate::endpoint::Endpoint;
use crate::error::{ModelSetupError, ProviderError};
use crate::wire;
use convoke_core::config::settings::Model;
use convoke_core::data::text::{clip, listed, nearest};
use convoke_core::prompt::{Message, Prompt, Reply, ToolResult, ToolSpec};
use convoke_core::{FileRef, Millis};
use serde_json::json;
use std::time::Instant;

const TOOL: &str = "get_code";
const CODE: &str = "4721";
const MAX_TIMEOUT: Millis = Millis(60_000);
const MODELS_SHOWN: usize = 30;
/// A grey square of 32 by 32. Some providers refuse a smaller image.
const IMAGE: &[u8] = include_bytes!("probe.png");

/// Returns a description of what works, or an error for the first capability that does not.
pub(crate) async fn probe(name: &str, model: &Model) -> Result<String, ModelSetupError> {
    let settings = Model { retries: 0, timeout: model.timeout.min(MAX_TIMEOUT), ..model.clone() };
    let endpoint = Endpoint::new(name, settings);
    let started = Instant::now();
    let ask = async |prompt: &Prompt| endpoint.ask(prompt, &|_| ()).await.map(|answer| answer.reply);
    let failed = |capability: &str, error: ProviderError| {
        ModelSetupError::new(format!("{capability} failed: {}", error.into_failure(name, &endpoint.settings)))
    };

    let mut prompt = Prompt {
        system: format!("Call {TOOL} once. Then reply with the code that it returns."),
        messages: vec![Message::User("What is the code?".into())],
        tools: vec![ToolSpec {
            name: TOOL.into(),
            description: "Returns the code.".into(),
            parameters: json!({"type": "object", "properties": {}}).into(),
        }],
        ..Prompt::default()
    };
    let reply = match ask(&prompt).await {
        Ok(reply) => reply,
        Err(error @ ProviderError::NotFound(_)) => return Err(explain_unknown_model(&endpoint, error).await),
        Err(error @ ProviderError::BadRequest(_)) if ask(&plain_prompt()).await.is_ok() => {
            return Err(failed("it replies, but tool calling", error));
        }
        Err(error) => return Err(error.into_setup_error(name, model)),
    };
    if reply.flaw.is_some() || reply.calls.iter().all(|call| call.name != TOOL) {
        let next_step = if model.json_tools { "Use a stronger model" } else { "Try `tool_mode: json`" };
        return Err(ModelSetupError::new(format!(
            "it replies, but tool calling failed: asked to call a tool, the model `{name}` {}. {next_step}",
            describe_reply(&reply)
        )));
    }

    let results = reply.calls.iter().map(|call| ToolResult {
        id: call.id.clone(),
        name: call.name.clone(),
        text: CODE.into(),
        files: Vec::new(),
        is_error: false,
    });
    let results = Message::Results(results.collect());
    prompt.messages.extend([Message::Assistant(reply.into()), results]);
    let reply =
        ask(&prompt).await.map_err(|error| failed("it calls tools, but sending it a result", error))?;
    if !reply.text.contains(CODE) {
        return Err(ModelSetupError::new(format!(
            "it calls tools, but using a result failed: asked for what the tool returned, the model `{name}` {}",
            describe_reply(&reply)
        )));
    }

    let mut works = "replies, calls tools and reads their results".to_owned();
    if model.takes_images {
        ask(&image_prompt()).await.map_err(|error| {
            let error = failed("it uses tools, but sending it an image", error);
            ModelSetupError::new(format!("{error}. If it takes none, set `images: false`"))
        })?;
        works += ", and takes images";
    }
    Ok(format!("{} {works} ({})", model.model, Millis::from(started.elapsed())))
}

fn describe_reply(reply: &Reply) -> String {
    match (&reply.flaw, reply.calls.first()) {
        (Some(flaw), _) => format!("gave a reply that cannot be used ({})", flaw.trim_end_matches('.')),
        (None, Some(call)) => format!("called `{}`", clip(&call.name, 80)),
        (None, None) => format!("said {:?}", clip(reply.text.trim(), 80)),
    }
}

fn plain_prompt() -> Prompt {
    let messages = vec![Message::User("Ready?".into())];
    Prompt { system: "Reply with one word.".into(), messages, ..Prompt::default() }
}

fn image_prompt() -> Prompt {
    let image = FileRef::new("square.png".into(), "image/png".into(), IMAGE);
    let mut prompt = plain_prompt();
    prompt.blobs.insert(image.file.clone(), IMAGE.into());
    prompt.messages.push(Message::Images(vec![image]));
    prompt
}

/// Adds the names of the provider's models to the error, if the provider lists them.
async fn explain_unknown_model(endpoint: &Endpoint, error: ProviderError) -> ModelSetupError {
    let model = &endpoint.settings;
    let names = match endpoint.client() {
        Ok(client) => wire::list_models(client, model).await.unwrap_or_default(),
        Err(_) => Vec::new(),
    };
    if names.is_empty() || names.contains(&model.model) {
        return error.into_setup_error(&endpoint.name, model);
    }
    let suggestion = nearest(&model.model, names.iter().map(String::as_str))
        .map(|name| format!(" Did you mean `{name}`?"))
        .unwrap_or_default();
    let more = match names.len().saturating_sub(MODELS_SHOWN) {
        0 => String::new(),
        count => format!(", and {count} more"),
    };
    ModelSetupError::new(format!(
        "the model `{}` {}. Its provider lists no `{}`.{suggestion} It lists {}{more}",
        endpoint.name,
        error.describe(model),
        model.model,
        listed(names.iter().take(MODELS_SHOWN))
    ))
}
