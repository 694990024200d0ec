//! A prompt prepared for one model, with the helpers that all wires use to write their requests.

use super::history::{self, Turn};
use super::{anthropic, chat, extra, gemini, ollama, responses};
use crate::error::ProviderError;
use crate::reply::{Completion, without_thinking};
use crate::schema::{self, PropertyAliases};
use convoke_core::config::provider::{Quirks, ToolChoice, Wire};
use convoke_core::config::settings::Model;
use convoke_core::data::value;
use convoke_core::digest;
use convoke_core::prompt::{Prompt, Reply, ToolCall};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::borrow::Cow;

/// The wire and the quirks with which a model's requests are written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct RequestFormat {
    pub(crate) wire: Wire,
    pub(crate) quirks: Quirks,
    /// Whether earlier replies' saved data is sent back. This is false for one request, after the provider
    /// has rejected that data.
    pub(crate) sends_saved_parts: bool,
}

impl RequestFormat {
    pub(crate) fn of(model: &Model) -> RequestFormat {
        RequestFormat { wire: model.wire, quirks: model.quirks, sends_saved_parts: true }
    }
}

/// A prompt together with the model and the format that it is to be sent in.
pub(crate) struct WireRequest<'a> {
    pub(crate) model: &'a Model,
    pub(crate) format: RequestFormat,
    pub(crate) prompt: &'a Prompt,
    /// The JSON Schema that the reply's text must match.
    pub(crate) reply_schema: Option<&'a Value>,
    tools: Vec<WireTool<'a>>,
}

/// A tool, with its schema rewritten for the provider.
pub(super) struct WireTool<'a> {
    pub(super) name: &'a str,
    pub(super) description: &'a str,
    pub(super) parameters: Value,
    aliases: PropertyAliases,
}

impl<'a> WireRequest<'a> {
    pub(crate) fn new(
        model: &'a Model,
        format: RequestFormat,
        prompt: &'a Prompt,
        reply_schema: Option<&'a Value>,
    ) -> Self {
        let tools = prompt.tools.iter().map(|tool| {
            let mut parameters = schema::portable(&tool.parameters);
            let aliases = if format.quirks.ascii_property_names {
                PropertyAliases::apply(&mut parameters)
            } else {
                PropertyAliases::default()
            };
            WireTool { name: &tool.name, description: &tool.description, parameters, aliases }
        });
        WireRequest { model, format, prompt, reply_schema, tools: tools.collect() }
    }

    pub(crate) fn with_format(&self, format: RequestFormat) -> Self {
        WireRequest::new(self.model, format, self.prompt, self.reply_schema)
    }

    /// `paused` holds the blocks of an Anthropic reply that is to be continued.
    pub(crate) fn body(&self, paused: &[Value]) -> Vec<u8> {
        match self.format.wire {
            Wire::Chat | Wire::Local => chat::body(self),
            Wire::Responses => responses::body(self),
            Wire::Anthropic => anthropic::body(self, paused),
            Wire::Gemini => gemini::body(self),
            Wire::Ollama => ollama::body(self),
        }
    }

    /// Joins the wire's settings, the model's `extra`, and the conversation under the wire's key for it.
    pub(super) fn encode(&self, settings: Value, key: &str, conversation: &impl Serialize) -> Vec<u8> {
        #[derive(Serialize)]
        struct Body<'a, T> {
            #[serde(flatten)]
            settings: Value,
            #[serde(flatten)]
            conversation: IndexMap<&'a str, &'a T>,
        }
        let settings = extra::merge(settings, &self.model.extra, self.format.wire);
        // A model's `extra` may replace even the conversation.
        let conversation =
            if settings.get(key).is_none() { IndexMap::from([(key, conversation)]) } else { IndexMap::new() };
        serde_json::to_vec(&Body { settings, conversation }).expect("a request has only string keys")
    }

    pub(super) fn turns(&self) -> Vec<Turn<'a>> {
        history::turns(self)
    }

    /// Turns the response to this request into the reply that the journal stores.
    pub(crate) fn build_reply(&self, mut completion: Completion) -> Result<Reply, ProviderError> {
        let flaw = completion.check_finished()?;
        for call in &mut completion.calls {
            self.restore_property_names(call);
        }
        let text = without_thinking(&completion.text, completion.has_separate_thinking).to_owned();
        let opaque = history::save(self, completion.saved, completion.is_bound_to_prompt);
        Ok(Reply { text, calls: completion.calls, flaw, opaque })
    }

    /// Returns the tools as Chat Completions and Ollama take them, or null if there are none.
    pub(super) fn function_tools(&self) -> Value {
        self.tool_list(|tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
            Value::from_iter([("type", "function".into()), ("function", function)])
        })
    }

    /// Returns the tools in a wire's own form, or null if there are none, because providers reject an empty
    /// list.
    pub(super) fn tool_list(&self, form: impl Fn(&WireTool) -> Value) -> Value {
        if self.tools.is_empty() { Value::Null } else { self.tools.iter().map(form).collect() }
    }

    pub(super) fn temperature(&self) -> Option<f64> {
        if self.format.quirks.temperature { self.model.temperature } else { None }
    }

    /// Returns a key that is the same for all of an agent's tasks, so that they use the same prompt cache.
    pub(super) fn cache_key(&self) -> Option<String> {
        self.format.quirks.cache_hints.then(|| digest(self.prompt.system.as_bytes())[..32].to_owned())
    }

    /// Returns the tool that the model must call, if the provider can enforce that.
    pub(super) fn required_tool(&self) -> Option<&'a str> {
        if self.format.quirks.tool_choice == ToolChoice::Unsupported {
            return None;
        }
        self.prompt.required_tool.as_deref()
    }

    /// Returns an earlier call's id in a form that this provider accepts. Another provider may have made it.
    pub(super) fn call_id<'i>(&self, id: &'i str) -> Cow<'i, str> {
        let is_accepted = match self.format.wire {
            _ if self.format.quirks.short_call_ids => {
                id.len() == 9 && id.bytes().all(|c| c.is_ascii_alphanumeric())
            }
            Wire::Anthropic => id.chars().all(is_name_character),
            Wire::Responses => id.len() <= 64,
            _ => true,
        };
        if is_accepted { id.into() } else { digest(id.as_bytes())[..9].to_owned().into() }
    }

    pub(super) fn has_aliases(&self) -> bool {
        self.tools.iter().any(|tool| !tool.aliases.is_empty())
    }

    fn restore_property_names(&self, call: &mut ToolCall) {
        if let Some(tool) = self.tools.iter().find(|tool| tool.name == call.name && !tool.aliases.is_empty())
            && let Ok(Value::Object(arguments)) = value::parse(&call.arguments)
        {
            call.arguments = Value::Object(tool.aliases.restore(arguments)).to_string();
        }
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

/// Returns an earlier call's name in a form that providers accept, whatever name the model made up.
pub(super) fn call_name(name: &str) -> Cow<'_, str> {
    match convoke_core::data::text::prefix(name, 64) {
        "" => "_".into(),
        name if name.chars().all(is_name_character) => name.into(),
        name => name.replace(|c| !is_name_character(c), "_").into(),
    }
}

/// Returns an earlier call's arguments as an object. Servers reject the whole request if they are
/// anything else.
pub(super) fn call_arguments(call: &ToolCall) -> Value {
    value::parse(&call.arguments).ok().filter(Value::is_object).unwrap_or_else(|| Map::new().into())
}

/// Like [`call_arguments`], but returns text, which stays exactly as the model wrote it if it is an
/// object.
pub(super) fn call_arguments_text(call: &ToolCall) -> &str {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
    if is_json && call.arguments.trim_start().starts_with('{') { &call.arguments } else { "{}" }
}
