//! Each wire against a mock that refuses what its provider refuses.

mod basics;
mod errors;
mod probe;
mod replies;
mod requests;
mod saved_parts;

use convoke_core::config::provider::{PROVIDERS, Wire};
use convoke_core::config::settings::{Model, Price};
use convoke_core::prompt::{Message, Prompt, ToolResult, ToolSpec};
use convoke_core::{Failure, Millis};
use convoke_models::{ModelResponse, Models};
use convoke_testkit::{Mock, ReceivedRequest, Reply};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering};

const WIRES: [Wire; 5] = [Wire::Chat, Wire::Responses, Wire::Anthropic, Wire::Gemini, Wire::Ollama];
const KEY: &str = "the-key";

fn model(wire: Wire, mock: &Mock) -> Model {
    let provider = match wire {
        Wire::Chat | Wire::Local => "vllm",
        Wire::Responses => "openai",
        Wire::Anthropic => "anthropic",
        Wire::Gemini => "gemini",
        Wire::Ollama => "ollama",
    };
    of_provider(provider, mock)
}

fn of_provider(name: &str, mock: &Mock) -> Model {
    let provider = PROVIDERS.iter().find(|provider| provider.name == name).expect("a provider's name");
    let wire = provider.wire;
    Model {
        wire,
        quirks: provider.quirks,
        model: "m".into(),
        base_url: mock.url() + if matches!(wire, Wire::Chat | Wire::Responses) { "/v1" } else { "" },
        api_key: Some(KEY.into()),
        key_source: "THE_KEY".into(),
        headers: Default::default(),
        extra: Default::default(),
        context: None,
        max_tokens: None,
        temperature: None,
        price: Some(Price { input: 10.0, output: 100.0, cached_input: 1.0, cache_write: 10.0 }),
        json_tools: false,
        takes_images: true,
        fallback: None,
        retries: 1,
        parallel: None,
        timeout: Millis(30_000),
        unusable: None,
    }
}

/// Gives these replies in turn, and then the last for ever.
fn mock(replies: Vec<Reply>) -> Mock {
    let next = AtomicUsize::new(0);
    Mock::with_key(KEY, move |_: &ReceivedRequest| {
        replies[next.fetch_add(1, Ordering::SeqCst).min(replies.len() - 1)].clone()
    })
}

fn offer(name: &str, parameters: Value) -> ToolSpec {
    ToolSpec { name: name.into(), description: "Does it.".into(), parameters: parameters.into() }
}

fn prompt() -> Prompt {
    let tools = ["a", "b"]
        .map(|name| offer(name, json!({"type": "object", "properties": {"x": {"type": "string"}}})));
    Prompt {
        system: "Be exact.".into(),
        messages: vec![Message::User("查询订单".into())],
        tools: tools.into(),
        ..Prompt::default()
    }
}

async fn ask_first(chain: Vec<Model>, prompt: &Prompt) -> Result<ModelResponse, Failure> {
    let count = chain.len();
    let named = chain.into_iter().enumerate().map(|(at, model)| {
        (at.to_string(), Model { fallback: (at + 1 < count).then(|| (at + 1).to_string()), ..model })
    });
    let models = Models::new(&named.collect());
    models.ask("0", &mut models.permit("0").await, prompt, &|_| ()).await
}

async fn ask(model: Model, prompt: &Prompt) -> ModelResponse {
    ask_first(vec![model], prompt).await.expect("an answer")
}

/// The next turn, with the reply as it comes back from the journal.
fn answered(mut prompt: Prompt, answer: &ModelResponse) -> Prompt {
    let stored = serde_json::to_string(&answer.reply)
        .and_then(|text| serde_json::from_str(&text))
        .expect("a reply can be stored");
    let results = answer.reply.calls.iter().map(|call| ToolResult {
        id: call.id.clone(),
        name: call.name.clone(),
        text: format!("结果 {}", call.name),
        files: Vec::new(),
        is_error: false,
    });
    let results: Vec<_> = results.collect();
    prompt.messages.extend([
        Message::Assistant(stored),
        if results.is_empty() { Message::User("Again.".into()) } else { Message::Results(results.into()) },
    ]);
    prompt
}

fn calls(answer: &ModelResponse) -> Vec<String> {
    answer.reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect()
}

fn models(model: Model) -> Models {
    Models::new(&[("m".into(), model)].into())
}

/// For tests of what one process remembers between prompts.
async fn ask_again(models: &Models, prompt: &Prompt) -> ModelResponse {
    models.ask("m", &mut models.permit("m").await, prompt, &|_| ()).await.expect("an answer")
}

/// A Chat Completions stream of these deltas.
fn chat_stream(deltas: Value, finish_reason: &str) -> Reply {
    let deltas = deltas.as_array().into_iter().flatten().map(|delta| json!({"choices": [{"delta": delta}]}));
    let last = json!({"choices": [{"delta": {}, "finish_reason": finish_reason}]});
    Reply::frames(deltas.chain([last]).collect())
}

/// An Anthropic stream whose blocks are whole at their start.
fn anthropic_stream(blocks: Value, stop: Value) -> Reply {
    let blocks = blocks.as_array().into_iter().flatten().enumerate();
    let blocks = blocks
        .map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
    let last =
        json!({"type": "message_delta", "delta": stop, "usage": {"input_tokens": 10, "output_tokens": 2}});
    Reply::frames(blocks.chain([last]).collect())
}

fn gemini_stream(parts: Value, finish_reason: &str) -> Reply {
    let parts = parts
        .as_array()
        .into_iter()
        .flatten()
        .map(|part| json!({"candidates": [{"content": {"parts": [part]}}]}));
    Reply::frames(parts.chain([json!({"candidates": [{"finishReason": finish_reason}]})]).collect())
}

fn responses_stream(response: Value) -> Reply {
    let event = format!("response.{}", response["status"].as_str().unwrap_or_default());
    Reply::frames(vec![json!({"type": event, "response": response})])
}
