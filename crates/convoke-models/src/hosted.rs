//! OpenAI Responses, Anthropic and Gemini, through genai.

use crate::fault::Fault;
use crate::schemas::portable;
use crate::usage::Tokens;
use crate::{Call, Heard, Progress, RAN_OUT, issuer, own_opaque, sendable};
use convoke_core::prompt::{self, Message, Prompt, Reply};
use convoke_core::settings::{Model, Wire};
use convoke_core::{digest, value};
use futures::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, ChatStreamEvent, ContentPart, CustomPart,
    MessageContent, StopReason, StreamEnd, Tool, ToolCall, ToolResponse,
};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget};
use serde_json::{Value, json};

pub(crate) async fn send(http: &reqwest::Client, model: &Model, call: &Call<'_>) -> Result<Heard, Fault> {
    let client = genai::Client::builder().with_reqwest(http.clone()).build().map_err(fault)?;
    let options = ChatOptions {
        temperature: model.temperature,
        max_tokens: model.max_tokens,
        // Signatures are lost unless everything is captured.
        capture_usage: Some(true),
        capture_content: Some(true),
        capture_reasoning_content: Some(true),
        capture_tool_calls: Some(true),
        prompt_cache_key: (model.wire == Wire::Responses)
            .then(|| digest(call.prompt.system.as_bytes())[..32].into()),
        extra_body: (!model.extra.is_empty()).then(|| model.extra.clone().into()),
        ..ChatOptions::default()
    };
    let mut stream = client
        .exec_chat_stream(target(model), request(call.prompt, model), Some(&options))
        .await
        .map_err(fault)?
        .stream;
    while let Some(event) = stream.next().await {
        match event.map_err(fault)? {
            ChatStreamEvent::Chunk(chunk) => (call.listener)(Progress::Text(chunk.content)),
            ChatStreamEvent::End(end) => return heard(end, model),
            _ => {}
        }
    }
    Err(Fault::cut())
}

fn identity(model: &Model) -> ModelIden {
    let adapter = match model.wire {
        Wire::Anthropic => AdapterKind::Anthropic,
        Wire::Gemini => AdapterKind::Gemini,
        _ => AdapterKind::OpenAIResp,
    };
    ModelIden::new(adapter, model.model.clone())
}

fn target(model: &Model) -> ServiceTarget {
    // These two providers' own clients take an address without the version, and genai one with it.
    let base = model.base_url.trim_end_matches('/');
    let version = match model.wire {
        Wire::Anthropic if !base.ends_with("/v1") => "/v1",
        Wire::Gemini if !base.ends_with("/v1beta") && !base.ends_with("/v1") => "/v1beta",
        _ => "",
    };
    ServiceTarget {
        endpoint: Endpoint::from_owned(format!("{base}{version}/")),
        auth: AuthData::Key(model.api_key.clone().unwrap_or_default()),
        model: identity(model),
    }
}

fn request(prompt: &Prompt, model: &Model) -> ChatRequest {
    let id = |id: &str| {
        if model.wire == Wire::Anthropic {
            id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
        } else {
            id.into()
        }
    };
    let mut messages = vec![ChatMessage::system(prompt.system.as_str())];
    for message in &prompt.messages {
        let (role, parts) = match message {
            Message::User(text) => (ChatRole::User, vec![ContentPart::Text(text.clone())]),
            Message::Assistant(reply) => (ChatRole::Assistant, assistant(reply, model, id)),
            Message::Images(files) => {
                let parts = crate::images(files, prompt, model).flat_map(|(name, kind, data)| {
                    [ContentPart::Text(name.into()), ContentPart::from_binary_base64(kind, data, None)]
                });
                (ChatRole::User, parts.collect())
            }
            Message::Results(results) => {
                let results = results.iter().map(|result| ToolResponse {
                    call_id: id(&result.id),
                    fn_name: Some(sendable(&result.name).into()),
                    content: result.shown().into(),
                });
                (ChatRole::Tool, results.map(ContentPart::ToolResponse).collect())
            }
        };
        if !parts.is_empty() {
            messages.push(ChatMessage { role, content: MessageContent::from_parts(parts), options: None });
        }
    }
    // Anthropic caches only up to a mark: one after what the agent's tasks share, and one after this task's turns.
    if model.wire == Wire::Anthropic {
        for at in [0, messages.len() - 1] {
            messages[at].options = Some(CacheControl::Ephemeral.into());
        }
    }
    let tools = prompt.tools.iter().map(|offer| Tool {
        strict: (model.wire == Wire::Responses).then_some(false),
        ..Tool::new(offer.name.as_str())
            .with_description(&offer.description)
            .with_schema(portable(&offer.parameters))
    });
    ChatRequest { tools: (!prompt.tools.is_empty()).then(|| tools.collect()), ..ChatRequest::new(messages) }
}

fn assistant(reply: &Reply, model: &Model, id: impl Fn(&str) -> String) -> Vec<ContentPart> {
    let has_text = !reply.text.trim().is_empty();
    let thoughts = own_opaque(reply, model)
        .filter(|_| has_text || !reply.calls.is_empty())
        .and_then(|opaque| opaque["thoughts"].as_array());
    let thoughts = thoughts.into_iter().flatten().map(|thought| {
        match (thought["signature"].as_str(), thought["reasoning"].as_str()) {
            (Some(signature), _) => ContentPart::ThoughtSignature(signature.into()),
            (_, Some(reasoning)) => ContentPart::ReasoningContent(reasoning.into()),
            _ => ContentPart::Custom(CustomPart {
                model_iden: Some(identity(model)),
                data: thought["block"].clone(),
            }),
        }
    });
    let calls = reply.calls.iter().map(|call| {
        let fn_arguments = value::parse(&call.arguments).ok().filter(Value::is_object).unwrap_or(json!({}));
        ContentPart::ToolCall(ToolCall {
            call_id: id(&call.id),
            fn_name: sendable(&call.name).into(),
            fn_arguments,
            thought_signatures: None,
        })
    });
    thoughts.chain(has_text.then(|| ContentPart::Text(reply.text.clone()))).chain(calls).collect()
}

fn heard(end: StreamEnd, model: &Model) -> Result<Heard, Fault> {
    let flaw = match end.captured_stop_reason {
        // genai makes up an end for a stream that merely stopped.
        None => return Err(Fault::cut()),
        Some(StopReason::MaxTokens(_)) => Some(RAN_OUT.into()),
        Some(StopReason::ContentFilter(why)) => {
            return Err(Fault::Withheld(format!("withheld its reply ({why})")));
        }
        Some(StopReason::Other(why)) if why == "MALFORMED_FUNCTION_CALL" => {
            Some("The call was not valid JSON, and was not run. Make it again.".into())
        }
        Some(_) => None,
    };
    let (mut reply, mut thoughts) = (Reply { flaw, ..Reply::default() }, Vec::new());
    for part in end.captured_content.map(MessageContent::into_parts).unwrap_or_default() {
        match part {
            ContentPart::Text(text) => reply.text += &text,
            ContentPart::ToolCall(call) => {
                // genai hands over arguments that are not valid JSON as a string.
                let arguments = if call.fn_arguments.is_null() {
                    String::new()
                } else {
                    value::to_text(&call.fn_arguments).into()
                };
                reply.calls.push(prompt::ToolCall { id: call.call_id, name: call.fn_name, arguments });
            }
            ContentPart::ThoughtSignature(signature) => thoughts.push(json!({"signature": signature})),
            ContentPart::ReasoningContent(reasoning) => thoughts.push(json!({"reasoning": reasoning})),
            ContentPart::Custom(part) => thoughts.extend(value::bounded(json!({"block": part.data}))),
            ContentPart::Binary(_) | ContentPart::ToolResponse(_) => {}
        }
    }
    reply.opaque = (!thoughts.is_empty()).then(|| json!({"issuer": issuer(model), "thoughts": thoughts}));
    let count = |tokens: Option<i32>| tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(0);
    let tokens = end.captured_usage.map(|usage| {
        let details = usage.prompt_tokens_details.unwrap_or_default();
        Tokens {
            input: count(usage.prompt_tokens),
            output: count(usage.completion_tokens),
            cache_read: count(details.cached_tokens),
            cache_write: count(details.cache_creation_tokens),
        }
    });
    Ok(Heard { reply, tokens })
}

fn fault(error: genai::Error) -> Fault {
    match error {
        genai::Error::HttpError { status, body, headers, .. } => {
            Fault::of_status(status.as_u16(), &headers, &body)
        }
        genai::Error::WebStream { error, cause, .. } => match error.downcast::<genai::Error>() {
            Ok(inner) => fault(*inner),
            Err(error) => {
                let mut causes =
                    std::iter::successors(Some(&*error as &(dyn std::error::Error + 'static)), |error| {
                        error.source()
                    });
                causes.find_map(|error| error.downcast_ref()).map_or_else(
                    || Fault::passing(format!("sent a stream that cannot be read ({cause})")),
                    Fault::of_network,
                )
            }
        },
        genai::Error::ChatResponse { body, .. } => Fault::in_stream(&body),
        genai::Error::StreamParse { serde_error, .. } => Fault::in_stream(&serde_error.to_string().into()),
        other => Fault::Refused(format!("could not be asked: {other}")),
    }
}
