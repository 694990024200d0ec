//! OpenAI's Chat Completions, which most other providers and servers speak too.

mod calls;
mod reply;
mod request;

pub(super) use reply::Reader;
pub(super) use request::body;

/// The key under which a reply saves the fields that go back on its message.
const MESSAGE: &str = "message";
/// The key under which a reply saves each call's `extra_content`, where Gemini puts a signature.
const CALLS: &str = "calls";
