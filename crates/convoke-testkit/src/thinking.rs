//! Signs thinking, and remembers which tool calls it led to so that a wire can demand it back.
//!
//! The demand covers the whole history, as DeepSeek's does. The other providers let some omissions pass
//! (earlier turns, for one) but then answer without the lost reasoning, which a test could not notice.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Seen, Wire};

/// The thinking issued so far, by wire, model and the turn's first call.
#[derive(Default)]
pub(crate) struct Thoughts(HashMap<String, Vec<String>>);

impl Thoughts {
    pub(crate) fn record(&mut self, seen: &Seen, call: &str, thinking: &str) {
        self.0.entry(key(seen, call)).or_default().push(thinking.to_owned());
    }

    /// Whether thinking was issued with this call and `present` does not find it in the request.
    pub(crate) fn lost(&self, seen: &Seen, call: &str, present: impl Fn(&str) -> bool) -> bool {
        self.0.get(&key(seen, call)).is_some_and(|issued| !issued.iter().any(|text| present(text.as_str())))
    }
}

fn key(seen: &Seen, call: &str) -> String {
    format!("{:?} {} {call}", seen.wire, seen.model)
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
