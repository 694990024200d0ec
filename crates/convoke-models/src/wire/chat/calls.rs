//! Assembles tool calls from their streamed pieces, in each of the ways that OpenAI-compatible servers
//! split them.

use crate::wire::string;
use convoke_core::data::value::to_text;
use convoke_core::prompt::ToolCall;
use serde_json::Value;

/// The tool calls of one reply, as far as they have arrived.
#[derive(Default)]
pub(super) struct ToolCallAssembler {
    calls: Vec<PartialToolCall>,
}

#[derive(Default)]
struct PartialToolCall {
    index: Option<u64>,
    call: ToolCall,
    extra_content: Value,
}

fn is_whole(call: &ToolCall) -> bool {
    !call.name.is_empty() && serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok()
}

impl ToolCallAssembler {
    pub(super) fn add(&mut self, piece: &Value) {
        let index = piece["index"].as_u64();
        let id = string(&piece["id"]);
        let name = string(&piece["function"]["name"]);
        let arguments = &piece["function"]["arguments"];
        let arguments = if arguments.is_null() { "".into() } else { to_text(arguments) };
        let same_id =
            self.calls.iter().rposition(|partial| index.is_none() && !id.is_empty() && partial.call.id == id);
        let latest = same_id
            .or_else(|| self.calls.iter().rposition(|partial| index.is_none() || partial.index == index));
        // Servers leave out the index, or give every call the same one, or the same id. So a piece also
        // starts a new call if it brings a name after the latest call is whole.
        let continued = latest.filter(|&at| {
            let call = &self.calls[at].call;
            let other_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
            let other_name = index.is_none() && !call.name.is_empty() && call.name != name;
            let repeats_itself = !id.is_empty() && call.id == id && arguments.is_empty();
            match name {
                "" => !(other_id && is_whole(call)),
                _ => repeats_itself || !(other_id || other_name || is_whole(call)),
            }
        });
        let at = continued.unwrap_or_else(|| {
            self.calls.push(PartialToolCall { index, ..PartialToolCall::default() });
            self.calls.len() - 1
        });
        let partial = &mut self.calls[at];
        if partial.call.id.is_empty() {
            partial.call.id = id.into();
        }
        if partial.call.name != name {
            partial.call.name += name;
        }
        partial.call.arguments += &arguments;
        if let Some(extra) = piece.get("extra_content").filter(|extra| !extra.is_null()) {
            partial.extra_content = extra.clone();
        }
    }

    /// Whether there are calls, and each has all of its arguments.
    pub(super) fn are_whole(&self) -> bool {
        !self.calls.is_empty() && self.calls.iter().all(|partial| is_whole(&partial.call))
    }

    /// Returns the calls, and the `extra_content` of each.
    pub(super) fn finish(self) -> (Vec<ToolCall>, Vec<Value>) {
        self.calls.into_iter().map(|partial| (partial.call, partial.extra_content)).unzip()
    }
}
