//! What a provider sends for safekeeping goes back as it came, while it is still valid.

use crate::*;

/// The body of the request that follows `reply`.
async fn sent_after(wire: Wire, reply: Reply) -> Value {
    let mock = mock(vec![reply, Reply::text("done")]);
    let first = ask(model(wire, &mock), &prompt()).await;
    ask(model(wire, &mock), &answered(prompt(), &first)).await;
    mock.requests().remove(1).body
}

fn thinking_blocks(seen: &ReceivedRequest) -> Vec<&str> {
    let messages = seen.body["messages"].as_array().into_iter().flatten();
    let blocks = messages.flat_map(|message| message["content"].as_array().into_iter().flatten());
    blocks.filter_map(|block| block["thinking"].as_str()).collect()
}

#[tokio::test]
async fn anthropics_blocks_keep_their_order() {
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "a", "input": {"x": id}});
    let sealed = |data: &str| json!({"type": "redacted_thinking", "data": data});
    let blocks =
        json!([sealed("1"), call("one"), sealed("2"), {"type": "text", "text": "And:"}, call("two")]);
    let body =
        sent_after(Wire::Anthropic, anthropic_stream(blocks.clone(), json!({"stop_reason": "tool_use"})))
            .await;
    assert_eq!(body["messages"][1]["content"], blocks);
}

#[tokio::test]
async fn geminis_signatures_stay_on_their_parts() {
    let call = json!({"functionCall": {"name": "a", "args": {}}, "thoughtSignature": "Gemi1"});
    let last = json!({"text": "", "thoughtSignature": "Gemi2"});
    let parts = json!([{"text": "I will "}, {"text": "look."}, call, {"text": ""}, last]);
    let body = sent_after(Wire::Gemini, gemini_stream(parts, "STOP")).await;
    assert_eq!(body["contents"][1]["parts"], json!([{"text": "I will look."}, call, last]));
}

#[tokio::test]
async fn the_items_of_a_response_go_back_whole() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "Resp1"});
    let remark = json!({
        "type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary",
        "content": [{"type": "output_text", "text": "Looking."}],
    });
    let call =
        json!({"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "a", "arguments": "{ }"});
    let output = [reasoning, remark, call];
    let body =
        sent_after(Wire::Responses, responses_stream(json!({"status": "completed", "output": output}))).await;
    assert_eq!(body["input"].as_array().unwrap()[2..5], output);
}

#[tokio::test]
async fn reasoning_that_chat_streams_in_pieces_goes_back_as_one() {
    let call = json!({"tool_calls": [{"id": "c1", "function": {"name": "a", "arguments": "{}"}}]});
    let detail = |key: &str, text: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, key: text}]});
    let thinking = |text: &str| json!([{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]);
    for (deltas, key, whole) in [
        (
            json!([detail("text", "先"), detail("text", "想"), detail("signature", "s"), call]),
            "reasoning_details",
            json!([{"type": "reasoning.text", "index": 0, "text": "先想", "signature": "s"}]),
        ),
        (
            json!([{"content": thinking("先")}, {"content": thinking("想")}, call]),
            "content",
            thinking("先想"),
        ),
        (
            json!([{"content": "<think>先想"}, {"content": "</think>好"}, call]),
            "content",
            json!("<think>先想</think>好"),
        ),
    ] {
        assert_eq!(
            sent_after(Wire::Chat, chat_stream(deltas, "tool_calls")).await["messages"][2][key],
            whole
        );
    }
}

#[tokio::test]
async fn thinking_is_left_out_from_the_front_once_the_prompt_before_it_has_changed() {
    let mock = Mock::start(|seen| Reply::text("Not yet.").thinking(&format!("turn {}", seen.turn)));
    let model = model(Wire::Anthropic, &mock);
    let mut prompt = prompt();
    for turn in 0..6 {
        match turn {
            2 => prompt.tools.push(offer("c", json!({}))),
            // The first two turns' prompt is as it was, but the turns after them were made without them.
            5 => _ = prompt.tools.pop(),
            _ => {}
        }
        let answer = ask(model.clone(), &prompt).await;
        prompt = answered(prompt, &answer);
    }
    let seen = mock.requests();
    let sent: Vec<_> = seen.iter().map(thinking_blocks).collect();
    assert_eq!(sent, [vec![], vec!["turn 0"], vec![], vec!["turn 2"], vec!["turn 2", "turn 3"], vec![]]);
}

#[tokio::test]
async fn parts_that_the_provider_refuses_are_left_out_for_good() {
    let mock = Mock::start(|seen| match thinking_blocks(seen).first() {
        Some(&"turn 0") => Reply::error(400, "Invalid `signature` in `thinking` block"),
        _ => Reply::text("Not yet.").thinking(&format!("turn {}", seen.turn)),
    });
    let mut prompt = prompt();
    for _ in 0..3 {
        let answer = ask(model(Wire::Anthropic, &mock), &prompt).await;
        prompt = answered(prompt, &answer);
    }
    let seen = mock.requests();
    let sent: Vec<_> = seen.iter().map(thinking_blocks).collect();
    assert_eq!(sent, [vec![], vec!["turn 0"], vec![], vec!["turn 1"]]);
}

#[tokio::test]
async fn a_paused_reply_is_continued_and_both_parts_are_counted() {
    let mock = mock(vec![
        anthropic_stream(json!([{"type": "text", "text": "It is "}]), json!({"stop_reason": "pause_turn"})),
        anthropic_stream(json!([{"type": "text", "text": "Paris."}]), json!({"stop_reason": "end_turn"})),
    ]);
    let answer = ask(model(Wire::Anthropic, &mock), &prompt()).await;
    assert_eq!((&*answer.reply.text, answer.usage.input_tokens), ("It is Paris.", 20));
    assert_eq!(mock.requests()[1].body["messages"][1]["content"][0]["text"], "It is ");
}

#[tokio::test]
async fn a_providers_own_tool_is_not_ours_to_run() {
    let frames = [
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "name": "a"}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "{}"}}),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "Paris"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
    ];
    let mock = mock(vec![Reply::frames(frames.into())]);
    let reply = ask(model(Wire::Anthropic, &mock), &prompt()).await.reply;
    assert_eq!((&*reply.text, reply.calls.len()), ("Paris", 0));
}

#[tokio::test]
async fn a_reply_stored_by_the_first_release_can_be_sent_on_every_wire() {
    let stored = |issuer: &str| {
        let opaque = json!({"issuer": issuer, "thoughts": [{"signature": "s"}], "message": {"reasoning_content": "想"}});
        json!({"calls": [{"id": "c1", "name": "a", "arguments": "{}"}], "opaque": opaque})
    };
    for wire in WIRES {
        let mock = mock(vec![Reply::text("done")]);
        let reply = serde_json::from_value(stored(&format!("{wire:?} m"))).unwrap();
        let answer =
            ModelResponse { model: "m".into(), reply, usage: Default::default(), warnings: Vec::new() };
        ask(model(wire, &mock), &answered(prompt(), &answer)).await;
        assert_eq!(mock.requests()[0].body.to_string().contains("想"), wire == Wire::Chat);
    }
}
