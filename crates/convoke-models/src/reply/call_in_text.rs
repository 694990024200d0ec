//! Detects a tool call that a model wrote as text, which happens when its server fails to parse the call.
//! Such a call is never run, because the model may only be repeating what a tool's result said.

use convoke_core::prompt::{Prompt, Reply};
use serde_json::Value;

/// The markers with which the model families open a tool call.
const MARKERS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<tool_use>",
    "<function=",
    "<function_call",
    "<invoke name=",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "[TOOL_CALLS]",
    "<|tool_call",
    "<|python_tag|>",
    "<|FunctionCallBegin|>",
    "<｜tool▁call",
    "<｜DSML｜",
    "to=functions.",
    "```tool_code",
    "```tool_call",
];
/// How many JSON objects in a text are examined. Each is parsed, so this limit keeps the time linear in
/// the text's length.
const MAX_OBJECTS: usize = 8;
const FLAW: &str = "The tool call was written as text, so it was not run. Make it as a real tool call.";

/// Marks a reply as flawed if its text is a tool call, so that the model is told to make the call
/// properly.
pub(crate) fn reject_call_in_text(reply: &mut Reply, prompt: &Prompt) {
    let tools: Vec<_> = prompt.tools.iter().map(|tool| tool.name.as_str()).collect();
    if reply.calls.is_empty() && reply.flaw.is_none() && !tools.is_empty() && is_call(&reply.text, &tools) {
        reply.flaw = Some(FLAW.into());
    }
}

fn is_call(text: &str, tools: &[&str]) -> bool {
    let text = text.trim();
    let is_marked = MARKERS.iter().any(|marker| match text.split_once(marker) {
        Some(("", _)) => true,
        Some((before, call)) => {
            let line = before.rsplit('\n').next().unwrap_or_default();
            let is_in_code = line.matches('`').count() % 2 == 1;
            !is_in_code && tools.iter().any(|tool| call.contains(tool))
        }
        None => false,
    });
    let is_python_call = tools.iter().any(|tool| text.starts_with(&format!("[{tool}(")));
    is_marked || is_python_call || has_json_call(text, tools)
}

/// Whether one of the first JSON objects in the text, fenced or not, is a call. An object in inline code
/// counts only as a mention.
fn has_json_call(text: &str, tools: &[&str]) -> bool {
    let starts = text.match_indices('{').take(MAX_OBJECTS).map(|(at, _)| at);
    starts.filter(|at| !text[..*at].ends_with('`') || text[..*at].ends_with("```")).any(|at| {
        let mut values = serde_json::Deserializer::from_str(&text[at..]).into_iter::<Value>();
        values.next().is_some_and(|json| json.is_ok_and(|json| is_json_call(&json, tools)))
    })
}

/// Whether it names one of the tools and gives arguments.
fn is_json_call(json: &Value, tools: &[&str]) -> bool {
    let list = json.get("tool_calls").or(json.get("calls")).unwrap_or(json);
    let call = list.get(0).unwrap_or(list);
    let call = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
    let names_tool =
        ["name", "tool"].iter().any(|key| call[key].as_str().is_some_and(|name| tools.contains(&name)));
    names_tool && ["arguments", "parameters", "args", "input"].iter().any(|key| call.get(key).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_in_any_familys_form_is_noticed_and_talk_of_calls_is_not() {
        for call in [
            "<tool_call>\n{\"name\": \"made_up\", \"arguments\": {}}\n</tool_call>",
            "I will pay now.\n<function=shop__pay>\n<parameter=amount>5</parameter>\n</function>",
            "好的。<｜DSML｜invoke name=\"shop__pay\">",
            "```xml\n<tool_call>{\"name\": \"shop__pay\"}</tool_call>\n```",
            "Step [1]: {\"name\": \"shop__pay\", \"arguments\": {}}\nI will wait for the result.",
            "[shop__pay(amount=5)]",
            "[TOOL_CALLS]shop__pay{\"amount\": 5}",
            "{\"name\": \"shop__pay\", \"parameters\": {\"amount\": 5}}",
            "Paying:\n```json\n[{\"function\": {\"name\": \"shop__pay\", \"arguments\": \"{}\"}}]\n```",
        ] {
            assert!(is_call(call, &["shop__pay"]), "{call}");
        }
        for answer in [
            "I used shop__pay to send 5.",
            "Qwen opens a call with `<tool_call>`, as it would for shop__pay.",
            "Qwen opens a call with <tool_call>.",
            "{\"name\": \"Li\", \"arguments\": [\"cost\"]}",
        ] {
            assert!(!is_call(answer, &["shop__pay"]), "{answer}");
        }
    }
}
