//! A prompt made ready for one model, in the terms that all wires share.

use super::history::{self, Turn};
use super::{anthropic, chat, extra, gemini, ollama, responses};
use crate::schema::{self, Aliases};
use convoke_core::prompt::{Prompt, ToolCall};
use convoke_core::provider::{Quirks, ToolChoice, Wire};
use convoke_core::settings::Model;
use convoke_core::{digest, value};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::borrow::Cow;

/// The form in which a model takes its requests.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Format {
    pub(crate) wire: Wire,
    pub(crate) quirks: Quirks,
    /// False for one request, after the provider has refused what it gave for safekeeping.
    pub(crate) sends_saved_parts: bool,
}

impl Format {
    pub(crate) fn of(model: &Model) -> Format {
        Format { wire: model.wire, quirks: model.quirks, sends_saved_parts: true }
    }
}

pub(crate) struct WireRequest<'a> {
    pub(crate) model: &'a Model,
    pub(crate) format: Format,
    pub(crate) prompt: &'a Prompt,
    /// The JSON Schema that the reply's text is held to.
    pub(crate) reply_schema: Option<&'a Value>,
    tools: Vec<WireTool<'a>>,
}

pub(super) struct WireTool<'a> {
    pub(super) name: &'a str,
    pub(super) description: &'a str,
    pub(super) parameters: Value,
    aliases: Aliases,
}

impl<'a> WireRequest<'a> {
    pub(crate) fn new(
        model: &'a Model,
        format: Format,
        prompt: &'a Prompt,
        reply_schema: Option<&'a Value>,
    ) -> Self {
        let tools = prompt.tools.iter().map(|tool| {
            let mut parameters = schema::portable(&tool.parameters);
            let aliases = if format.quirks.ascii_property_names {
                Aliases::apply(&mut parameters)
            } else {
                Aliases::default()
            };
            WireTool { name: &tool.name, description: &tool.description, parameters, aliases }
        });
        WireRequest { model, format, prompt, reply_schema, tools: tools.collect() }
    }

    pub(crate) fn in_format(&self, format: Format) -> Self {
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
            conversation: indexmap::IndexMap<&'a str, &'a T>,
        }
        let settings = extra::merge(settings, &self.model.extra, self.format.wire);
        let conversation = settings.get(key).is_none().then_some((key, conversation)).into_iter().collect();
        serde_json::to_vec(&Body { settings, conversation }).expect("a request has only string keys")
    }

    pub(super) fn turns(&self) -> Vec<Turn<'a>> {
        history::turns(self)
    }

    /// What a reply keeps of the provider's own data, marked with who may be sent it.
    pub(crate) fn save(&self, saved: Map<String, Value>, is_bound_to_prompt: bool) -> Option<Value> {
        history::save(self, saved, is_bound_to_prompt)
    }

    /// The tools as Chat Completions and Ollama take them. Null if there are none.
    pub(super) fn function_tools(&self) -> Value {
        self.tool_list(|tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
            Value::from_iter([("type", "function".into()), ("function", function)])
        })
    }

    /// Null if there are no tools, because providers refuse an empty list.
    pub(super) fn tool_list(&self, form: impl Fn(&WireTool) -> Value) -> Value {
        if self.tools.is_empty() { Value::Null } else { self.tools.iter().map(form).collect() }
    }

    pub(super) fn temperature(&self) -> Option<f64> {
        self.model.temperature.filter(|_| self.format.quirks.temperature)
    }

    /// The same for all of an agent's tasks, so that they reach the same cache.
    pub(super) fn cache_key(&self) -> Option<String> {
        self.format.quirks.cache_hints.then(|| digest(self.prompt.system.as_bytes())[..32].to_owned())
    }

    /// The tool that the model must call, where the provider can make it.
    pub(super) fn required_tool(&self) -> Option<&'a str> {
        let is_possible = self.format.quirks.tool_choice != ToolChoice::Unsupported;
        self.prompt.required_tool.as_deref().filter(|_| is_possible)
    }

    /// A past call's id in a form that this provider takes. Another provider may have made it.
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

    pub(crate) fn restore_property_names(&self, call: &mut ToolCall) {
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

/// A past call's name as providers will take it back, whatever the model made up.
pub(super) fn call_name(name: &str) -> Cow<'_, str> {
    match convoke_core::text::prefix(name, 64) {
        "" => "_".into(),
        name if name.chars().all(is_name_character) => name.into(),
        name => name.replace(|c| !is_name_character(c), "_").into(),
    }
}

/// A past call's arguments. Servers refuse the whole request unless they are an object.
pub(super) fn call_arguments(call: &ToolCall) -> Value {
    value::parse(&call.arguments).ok().filter(Value::is_object).unwrap_or_else(|| Map::new().into())
}

/// The same as text, which stays as the model wrote it where that is an object.
pub(super) fn call_arguments_text(call: &ToolCall) -> &str {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
    if is_json && call.arguments.trim_start().starts_with('{') { &call.arguments } else { "{}" }
}
