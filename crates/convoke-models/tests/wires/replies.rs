//! Reading replies: only a whole one is an answer.

use crate::*;
use convoke_core::FailureKind;

const HALF: &str = "The total is 1";

/// Half an answer, ended for this reason.
fn half(wire: Wire, reason: &str) -> Reply {
    match wire {
        Wire::Responses => responses_stream(json!({
            "status": "incomplete",
            "incomplete_details": {"reason": reason},
            "output": [{"type": "message", "content": [{"type": "output_text", "text": HALF}]}],
        })),
        Wire::Anthropic => {
            anthropic_stream(json!([{"type": "text", "text": HALF}]), json!({"stop_reason": reason}))
        }
        Wire::Gemini => gemini_stream(json!([{"text": HALF}]), &reason.to_uppercase()),
        Wire::Ollama => {
            Reply::frames(vec![json!({"message": {"content": HALF}, "done": true, "done_reason": reason})])
        }
        _ => chat_stream(json!([{"content": HALF}]), reason),
    }
}

#[tokio::test]
async fn a_reason_that_is_not_known_to_mean_finished_gives_no_answer() {
    for wire in WIRES {
        let mock = mock(vec![half(wire, "next_years_reason")]);
        let failure = ask_first(vec![model(wire, &mock)], &prompt()).await.unwrap_err();
        assert!(
            failure.message.to_lowercase().contains("did not finish its reply (next_years_reason)"),
            "{failure}"
        );
        assert_eq!(mock.requests().len(), 2, "{wire:?}");
    }
}

#[tokio::test]
async fn a_full_context_asks_for_a_shorter_prompt() {
    for wire in WIRES {
        let mock = mock(vec![half(wire, "model_context_window_exceeded")]);
        let failure = ask_first(vec![model(wire, &mock)], &prompt()).await.unwrap_err();
        assert_eq!((failure.kind, mock.requests().len()), (FailureKind::Context, 1), "{wire:?}");
    }
}

#[tokio::test]
async fn text_with_no_finish_reason_is_whole_only_from_a_server_that_has_no_such_field() {
    let text = json!({"choices": [{"delta": {"content": HALF}}]});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}});
    let with_field = json!({"choices": [{"delta": {"content": HALF}, "finish_reason": null}]});
    for frames in [vec![text.clone()], vec![with_field, usage.clone()]] {
        let broken = mock(vec![Reply::frames(frames)]);
        let failure = ask_first(vec![model(Wire::Chat, &broken)], &prompt()).await.unwrap_err();
        assert!(failure.message.contains("no `finish_reason`"), "{failure}");
    }
    let whole = mock(vec![Reply::frames(vec![text, usage])]);
    assert_eq!(ask(model(Wire::Chat, &whole), &prompt()).await.reply.text, HALF);
}

#[tokio::test]
async fn a_refusal_fails_once_with_the_providers_reason() {
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "Not that."}]});
    let explained = json!({"stop_reason": "refusal", "stop_details": {"explanation": "Not that."}});
    let blocked = json!({"promptFeedback": {"blockReason": "OTHER", "blockReasonMessage": "Not that."}});
    let filtered = json!({"error": {"code": "data_inspection_failed", "message": "Not that."}});
    for (wire, reply) in [
        (Wire::Chat, chat_stream(json!([{"refusal": "Not "}, {"refusal": "that."}]), "stop")),
        (Wire::Chat, Reply::frames(vec![filtered])),
        (Wire::Responses, responses_stream(json!({"status": "completed", "output": [refusal]}))),
        (Wire::Anthropic, anthropic_stream(json!([]), explained)),
        (Wire::Gemini, Reply::frames(vec![blocked])),
    ] {
        let mock = mock(vec![reply]);
        let failure = ask_first(vec![model(wire, &mock)], &prompt()).await.unwrap_err();
        assert!(failure.message.contains("Not that") && !failure.message.contains("again"), "{failure}");
        assert_eq!(mock.requests().len(), 1, "{wire:?}");
    }
}

#[tokio::test]
async fn thinking_and_a_call_in_the_text_are_not_the_answer() {
    for wire in WIRES {
        let call = "<tool_call>{\"name\": \"a\", \"arguments\": {}}</tool_call>";
        let mock = mock(vec![Reply::text("也许是里昂。\n</think>\n\n巴黎"), Reply::text(call)]);
        assert_eq!(ask(model(wire, &mock), &prompt()).await.reply.text, "巴黎", "{wire:?}");
        let reply = ask(model(wire, &mock), &prompt()).await.reply;
        assert!(
            reply.calls.is_empty() && reply.flaw.is_some_and(|flaw| flaw.contains("as text")),
            "{wire:?}"
        );
    }
}

#[tokio::test]
async fn remarks_made_while_working_are_not_the_answer() {
    let message = |phase, text| json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]});
    let output = [message("commentary", "Let me see."), message("final_answer", "Paris")];
    let mock = mock(vec![responses_stream(json!({"status": "completed", "output": output}))]);
    assert_eq!(ask(model(Wire::Responses, &mock), &prompt()).await.reply.text, "Paris");
}

#[tokio::test]
async fn a_call_that_the_provider_rejects_goes_back_to_the_model() {
    let error = json!({"error": {"code": "tool_use_failed", "message": "x must be a string"}});
    for reply in [Reply::frames(vec![error.clone()]), Reply::error_body(400, error)] {
        let reply = ask(model(Wire::Chat, &mock(vec![reply])), &prompt()).await.reply;
        assert!(reply.flaw.is_some_and(|flaw| flaw.contains("x must be a string")));
    }
}

#[tokio::test]
async fn arguments_that_come_as_values_at_paths_are_put_together() {
    let piece = |path: &str, key: &str, value: Value| json!({"functionCall": {"partialArgs": [{"jsonPath": path, key: value}], "willContinue": true}});
    let parts = json!([
        {"functionCall": {"name": "a", "willContinue": true}},
        piece("$.x", "stringValue", "北".into()),
        piece("$.x", "stringValue", "京".into()),
        piece("$.rows[0].n", "numberValue", 2.into()),
        {"functionCall": {}},
    ]);
    let answer = ask(model(Wire::Gemini, &mock(vec![gemini_stream(parts, "STOP")])), &prompt()).await;
    assert_eq!(calls(&answer), [r#"a {"x":"北京","rows":[{"n":2}]}"#]);
}

#[tokio::test]
async fn usage_has_reasoning_and_the_cache_however_a_provider_counts_them() {
    let chat = |usage: Value| {
        Reply::frames(vec![
            json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "usage": usage}),
        ])
    };
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
    let reasoning = json!({"reasoning_tokens": 8});
    let anthropic = json!({
        "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30,
        "output_tokens": 10, "output_tokens_details": {"thinking_tokens": 8},
    });
    for (wire, reply) in [
        (
            Wire::Chat,
            chat(json!({
                "prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110,
                "prompt_tokens_details": details, "completion_tokens_details": reasoning,
            })),
        ),
        (
            Wire::Chat,
            chat(json!({
                "prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 110, "prompt_cache_hit_tokens": 60,
                "prompt_tokens_details": {"cache_creation_input_tokens": 30},
            })),
        ),
        (
            Wire::Responses,
            responses_stream(json!({"status": "completed", "usage": {
                "input_tokens": 100, "output_tokens": 10, "input_tokens_details": details, "output_tokens_details": reasoning,
            }})),
        ),
        (
            Wire::Anthropic,
            Reply::frames(vec![json!({"type": "message", "stop_reason": "end_turn", "usage": anthropic})]),
        ),
    ] {
        let price = Price { input: 1e6, cached_input: 1e5, cache_write: 2e6, output: 1e7 };
        let mock = mock(vec![reply]);
        let usage = ask(Model { price: Some(price), ..model(wire, &mock) }, &prompt()).await.usage;
        assert_eq!(
            [
                usage.input_tokens,
                usage.cached_tokens,
                usage.cache_write_tokens,
                usage.output_tokens,
                usage.reasoning_tokens
            ],
            [100, 60, 30, 10, 8],
            "{wire:?}"
        );
        assert_eq!(usage.cost, Some(10.0 + 6.0 + 60.0 + 100.0), "{wire:?}");
    }
}

#[tokio::test]
async fn a_remark_alone_is_no_answer() {
    let text = json!([{"type": "output_text", "text": "I will look first."}]);
    let remark = json!({"type": "message", "phase": "commentary", "content": text});
    let mock = mock(vec![responses_stream(json!({"status": "completed", "output": [remark]}))]);
    assert!(ask(model(Wire::Responses, &mock), &prompt()).await.reply.flaw.unwrap().contains("Go on"));
}

#[tokio::test]
async fn a_call_that_never_comes_again_whole_is_taken_from_the_last_event() {
    let call =
        |arguments| json!({"type": "function_call", "call_id": "c", "name": "t", "arguments": arguments});
    let mock = mock(vec![Reply::frames(vec![
        json!({"type": "response.output_item.added", "output_index": 0, "item": call("")}),
        json!({"type": "response.completed", "response": {"status": "completed", "output": [call("{\"n\":5}")]}}),
    ])]);
    assert_eq!(ask(model(Wire::Responses, &mock), &prompt()).await.reply.calls[0].arguments, "{\"n\":5}");
}

#[tokio::test]
async fn fuzz_a_damaged_stream_gives_a_failure_or_a_reply_that_can_be_stored_and_sent_back() {
    let next = std::sync::Arc::new(std::sync::Mutex::new(Reply::text("")));
    let script = next.clone();
    let mock = Mock::with_key(KEY, move |_: &ReceivedRequest| script.lock().unwrap().clone());
    let clients = WIRES.map(|wire| models(Model { retries: 0, ..model(wire, &mock) }));
    let mut outcomes = [0, 0];
    for mut random in convoke_testkit::fuzz::cases(150) {
        let mut reply = Reply::text("共 3 件。").usage(90, 10).cached(40);
        if random.bool() {
            reply = reply.and_call("a", json!({"x": "一"})).and_call("b", json!({})).thinking("First a.");
        }
        *next.lock().unwrap() = reply.damaged(random.u64(..));
        let client = &clients[random.usize(..clients.len())];
        let ask =
            async |prompt: Prompt| client.ask("m", &mut client.permit("m").await, &prompt, &|_| ()).await;
        let outcome = ask(prompt()).await;
        outcomes[usize::from(outcome.is_ok())] += 1;
        match outcome {
            Ok(answer) => {
                assert!(
                    answer.usage.cost.is_none_or(|cost| cost.is_finite() && cost >= 0.0),
                    "{:?}",
                    answer.usage
                );
                // The mock may refuse the damaged reply, as its provider would.
                drop(ask(answered(prompt(), &answer)).await);
            }
            Err(failure) => assert!(!failure.message.is_empty()),
        }
    }
    assert!(outcomes.iter().all(|count| *count > 10), "{outcomes:?}");
}
