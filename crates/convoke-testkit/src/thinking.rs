//! Signs the reasoning that the mock sends, and remembers its tool calls so that later requests must send it back.
//!
//! The mock requires this for the whole history, as DeepSeek does. Other providers accept some omissions, such as in
//! earlier turns, but then answer without the lost reasoning, which a test could not notice.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::request::{ReceivedRequest, Wire};

/// The thinking issued so far, by wire, model and the turn's first call.
#[derive(Default)]
pub(crate) struct IssuedThinking {
    by_call: HashMap<CallKey, Vec<String>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    wire: Wire,
    model: String,
    call: String,
}

impl IssuedThinking {
    pub(crate) fn record(&mut self, request: &ReceivedRequest, call: &str, thinking: &str) {
        self.by_call.entry(key(request, call)).or_default().push(thinking.to_owned());
    }

    /// Whether thinking was issued with this call and `is_present` does not find it in the request.
    pub(crate) fn is_missing(
        &self,
        request: &ReceivedRequest,
        call: &str,
        is_present: impl Fn(&str) -> bool,
    ) -> bool {
        self.by_call
            .get(&key(request, call))
            .is_some_and(|issued| !issued.iter().any(|text| is_present(text.as_str())))
    }
}

fn key(request: &ReceivedRequest, call: &str) -> CallKey {
    CallKey { wire: request.wire, model: request.model.clone(), call: call.to_owned() }
}

/// An opaque base64 token that depends on the wire and the text.
pub fn sign(wire: Wire, thinking: &str) -> String {
    let mut hasher = DefaultHasher::new();
    thinking.hash(&mut hasher);
    format!("{}{:016x}+/A=", issuer(wire), hasher.finish())
}

/// Whether another provider made this signature.
pub(crate) fn is_foreign(wire: Wire, signature: &str) -> bool {
    !signature.starts_with(issuer(wire))
}

fn issuer(wire: Wire) -> &'static str {
    match wire {
        Wire::Chat => "Chat",
        Wire::Responses => "Resp",
        Wire::Anthropic => "Anth",
        Wire::Gemini => "Gemi",
        Wire::Ollama => "Olla",
    }
}
