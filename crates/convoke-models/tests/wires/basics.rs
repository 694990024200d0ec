//! Text, calls, retries and fallbacks, on every wire.

use crate::*;
use convoke_core::FailureKind;
use convoke_core::data::schema::Schema;
use convoke_core::prompt::{NextCall, TaskFacts};
use convoke_models::Progress;
use convoke_testkit::Gate;
use std::sync::Mutex;
use std::time::Duration;

#[tokio::test]
async fn text_is_streamed_and_its_cost_counts_the_cache() {
    // Ollama does not say how much of a prompt it had cached.
    for wire in WIRES.into_iter().filter(|wire| *wire != Wire::Ollama) {
        let mock = mock(vec![Reply::text("订单已经发货，明天到。🚚").usage(1_000, 10).cached(600)]);
        let (models, pieces) =
            (Models::new(&[("m".into(), model(wire, &mock))].into()), Mutex::new(Vec::new()));
        let listener = |progress| {
            if let Progress::Text(text) = progress {
                pieces.lock().unwrap().push(text);
            }
        };
        let answer = models.ask("m", &mut models.permit("m").await, &prompt(), &listener).await.unwrap();
        let (pieces, usage) = (pieces.into_inner().unwrap(), answer.usage);
        assert!(
            pieces.len() > 1
                && pieces.concat() == answer.reply.text
                && answer.reply.text == "订单已经发货，明天到。🚚",
            "{wire:?} {pieces:?}"
        );
        assert_eq!(
            (usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cost),
            (1_000, 10, 600, Some(0.0056)),
            "{wire:?}"
        );
        assert_eq!((&*mock.requests()[0].system, &*mock.requests()[0].task), ("Be exact.", "查询订单"));
    }
}

#[tokio::test]
async fn parallel_calls_and_signed_thinking_go_back_unchanged_after_being_stored() {
    for wire in WIRES {
        let thinking = |text| Reply::call("a", json!({"x": "一"})).and_call("b", json!({})).thinking(text);
        let mock = mock(vec![thinking("先想一想"), thinking("再想一想"), Reply::text("done")]);
        let first = ask(model(wire, &mock), &prompt()).await;
        assert_eq!(calls(&first), [r#"a {"x":"一"}"#, "b {}"], "{wire:?}");
        let next = answered(prompt(), &first);
        let second = ask(model(wire, &mock), &next).await;
        ask(model(wire, &mock), &answered(next, &second)).await;
        assert_eq!((mock.requests()[2].results.len(), mock.refusals()), (4, vec![]), "{wire:?}");
    }
}

#[tokio::test]
async fn any_wire_can_take_over_from_any_other() {
    for (from, to) in WIRES.into_iter().flat_map(|from| WIRES.map(|to| (from, to))) {
        let (failing, spare) = (
            mock(vec![Reply::call("a", json!({})).thinking("mine"), Reply::error(400, "no")]),
            mock(vec![Reply::text("done")]),
        );
        let next = answered(prompt(), &ask(model(from, &failing), &prompt()).await);
        let answer = ask_first(
            vec![model(from, &failing), Model { model: "other".into(), ..model(to, &spare) }],
            &next,
        )
        .await;
        assert_eq!(answer.map(|answer| answer.model), Ok("1".into()), "{from:?} to {to:?}");
    }
}

#[tokio::test]
async fn a_flawed_reply_reaches_the_model_and_can_be_sent_back() {
    for wire in WIRES {
        for flawed in
            [Reply::raw_call("a", r#"{"x": oops"#), Reply::text("and so on").out_of_tokens(), Reply::text("")]
        {
            let mock = mock(vec![flawed.clone(), Reply::text("done")]);
            let first = ask(model(wire, &mock), &prompt()).await;
            let reply = &first.reply;
            assert!(
                reply.flaw.is_some()
                    || calls(&first) == [r#"a {"x": oops"#]
                    || reply.text.is_empty() && reply.calls.is_empty(),
                "{wire:?} {reply:?}"
            );
            assert_eq!(
                ask(model(wire, &mock), &answered(prompt(), &first)).await.reply.text,
                "done",
                "{wire:?} {flawed:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_asked_for_again_and_no_half_call_comes_out() {
    for wire in WIRES {
        let half = Reply::call("a", json!({"x": "a long argument"}));
        for broken in [half.clone().cut(), half.overloaded(), Reply::text("half an answer").cut()] {
            let mock = mock(vec![broken, Reply::call("b", json!({}))]);
            assert_eq!(calls(&ask(model(wire, &mock), &prompt()).await), ["b {}"], "{wire:?}");
        }
    }
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_for_as_long_as_it_asks() {
    let each = async |wire| {
        let mock = mock(vec![Reply::error(429, "slow down").retry_after(1), Reply::text("done")]);
        ask(model(wire, &mock), &prompt()).await;
        assert!(
            mock.requests()[1].received_at - mock.requests()[0].received_at >= Duration::from_secs(1),
            "{wire:?}"
        );
    };
    futures::future::join_all(WIRES.map(each)).await;
}

#[tokio::test]
async fn a_server_error_is_retried_and_then_falls_back() {
    for wire in WIRES {
        let (down, spare) = (mock(vec![Reply::error(500, "oops")]), mock(vec![Reply::text("spare")]));
        let answer = ask_first(vec![model(wire, &down), model(wire, &spare)], &prompt()).await.unwrap();
        assert_eq!((&*answer.reply.text, down.requests().len()), ("spare", 2), "{wire:?}");
    }
}

#[tokio::test]
async fn failures_that_waiting_cannot_mend_are_named_at_once() {
    for wire in WIRES {
        let mock = mock(vec![Reply::context_too_long(), Reply::error(429, "tomorrow").retry_after(86_400)]);
        let failure = async |model| ask_first(vec![model], &prompt()).await.unwrap_err();
        assert_eq!(failure(model(wire, &mock)).await.kind, FailureKind::Context, "{wire:?}");
        assert!(failure(model(wire, &mock)).await.message.contains("a wait of 1d"), "{wire:?}");
        let refused = failure(Model { api_key: Some("wrong".into()), ..model(wire, &mock) }).await;
        assert!(
            refused.kind == FailureKind::Setup && refused.message.ends_with("Check THE_KEY"),
            "{refused}"
        );
        // A proxy may refuse only Ollama's own route, so the other one is tried too.
        let routes = if wire == Wire::Ollama { 2 } else { 1 };
        assert_eq!((mock.requests().len(), mock.refusals().len()), (2, routes), "{wire:?}");
    }
}

#[tokio::test]
async fn a_silent_server_times_out() {
    for wire in WIRES {
        let mock = mock(vec![Reply::text("never ending").held_until(&Gate::new())]);
        let failure =
            ask_first(vec![Model { timeout: Millis(200), retries: 0, ..model(wire, &mock) }], &prompt())
                .await
                .unwrap_err();
        assert!(failure.message.contains("longer than its `timeout`"), "{wire:?} {failure}");
    }
}

#[tokio::test]
async fn missing_usage_is_estimated() {
    for wire in WIRES {
        let usage =
            ask(model(wire, &mock(vec![Reply::text("a few words").no_usage()])), &prompt()).await.usage;
        assert!(usage.input_tokens > 20 && usage.output_tokens > 0, "{wire:?} {usage:?}");
    }
}

#[tokio::test]
async fn awkward_schemas_are_sent_in_a_form_that_each_provider_takes() {
    let schemas = [
        json!({
            "oneOf": [{"properties": {"k": {"const": "a"}}, "required": ["k"]}, {"$ref": "#/$defs/b"}],
            "$defs": {"b": {"properties": {"k": {"const": "b"}}}},
        }),
        json!({"type": "object"}),
        json!({}),
        json!({"type": "object", "properties": {"items": {"type": ["array", "null"]}}}),
    ];
    let tools =
        schemas.into_iter().enumerate().map(|(at, schema)| offer(&format!("t{at}"), schema)).collect();
    let prompt = Prompt { tools, ..prompt() };
    for wire in WIRES {
        let mock = mock(vec![Reply::text("ok")]);
        ask(model(wire, &mock), &prompt).await;
        assert!(
            mock.requests()[0].body.to_string().contains(r#"{"anyOf":[{"const":"a"},{"const":"b"}]}"#),
            "{wire:?}"
        );
    }
}

#[tokio::test]
async fn providers_that_must_be_told_what_to_cache_are() {
    let mock = mock(vec![Reply::call("a", json!({}))]);
    let next = answered(prompt(), &ask(model(Wire::Responses, &mock), &prompt()).await);
    ask(model(Wire::Responses, &mock), &next).await;
    ask(model(Wire::Anthropic, &mock), &next).await;
    let bodies: Vec<_> = mock.requests().into_iter().map(|seen| seen.body).collect();
    assert!(
        bodies[0]["prompt_cache_key"].is_string()
            && bodies[0]["prompt_cache_key"] == bodies[1]["prompt_cache_key"]
    );
    for marked in [&bodies[2]["system"][0], &bodies[2]["messages"][2]["content"][0]] {
        assert_eq!(marked["cache_control"]["type"], "ephemeral", "{}", bodies[2]);
    }
}

#[tokio::test]
async fn calls_survive_every_way_that_compatible_servers_chunk_them() {
    let function = |name: Option<&str>, arguments: &str| json!({"name": name, "arguments": arguments});
    let (a, b) = (function(Some("a"), r#"{"x":"1"}"#), function(Some("b"), "{}"));
    let (head, tail) = (function(Some("a"), r#"{"x":"#), function(None, r#""1"}"#));
    let chunkings = [
        (
            "name after id",
            json!([
                {"index": 0, "id": "1"},
                {"index": 0, "function": a},
                {"index": 1, "id": "2"},
                {"index": 1, "function": b},
            ]),
        ),
        ("no index", json!([{"id": "1", "function": head}, {"function": tail}, {"id": "2", "function": b}])),
        (
            "no id",
            json!([
                {"index": 0, "function": head},
                {"index": 1, "function": b},
                {"index": 0, "function": tail},
            ]),
        ),
        ("neither", json!([{"function": head}, {"function": tail}, {"function": b}])),
        (
            "one index",
            json!([{"index": 0, "id": "1", "function": a}, {"index": 0, "id": "2", "function": b}]),
        ),
        ("one id", json!([{"index": 0, "id": "1", "function": a}, {"index": 1, "id": "1", "function": b}])),
        (
            "name repeated",
            json!([
                {"index": 0, "id": "1", "function": head},
                {"index": 0, "id": "1", "function": function(Some("a"), r#""1"}"#)},
                {"index": 1, "function": b},
            ]),
        ),
        (
            "arguments as objects",
            json!([{"function": {"name": "a", "arguments": {"x": "1"}}}, {"function": b}]),
        ),
    ];
    for (way, pieces) in chunkings {
        let frames = pieces
            .as_array()
            .unwrap()
            .iter()
            .map(|piece| json!({"choices": [{"delta": {"tool_calls": [piece]}}]}));
        let mock = mock(vec![Reply::frames(frames.collect())]);
        let first = ask(model(Wire::Chat, &mock), &prompt()).await;
        assert_eq!(calls(&first), [r#"a {"x":"1"}"#, "b {}"], "{way}");
        let second = ask(model(Wire::Chat, &mock), &answered(prompt(), &first)).await;
        let ids: std::collections::HashSet<_> =
            first.reply.calls.iter().chain(&second.reply.calls).map(|call| &call.id).collect();
        assert_eq!(ids.len(), 4, "{way}");
    }
}

#[tokio::test]
async fn json_mode_offers_no_native_tools_and_holds_replies_to_a_schema() {
    let replies = [
        r#"{"calls": [{"tool": "a", "args": {"x": "一"}}]}"#,
        "Sure!",
        r#"{"calls": [{"tool": "reply", "args": {"text": "好"}}]}"#,
    ];
    let mock = mock(replies.map(Reply::text).into());
    let model = Model { json_tools: true, ..model(Wire::Chat, &mock) };
    let first = ask(model.clone(), &prompt()).await;
    assert_eq!(calls(&first), [r#"a {"x": "一"}"#]);
    assert!(ask(model.clone(), &answered(prompt(), &first)).await.reply.flaw.unwrap().contains("only JSON"));
    assert_eq!(
        ask(
            model,
            &Prompt {
                facts: TaskFacts {
                    next_call: Some(NextCall::Tool {
                        tool: prompt().tools[1].clone(),
                        arguments: Default::default()
                    }),
                    ..TaskFacts::default()
                }
                .into(),
                ..prompt()
            }
        )
        .await
        .reply
        .text,
        "好"
    );

    let seen = mock.requests();
    assert_eq!(
        (seen[1].tools.len(), &*seen[1].last_message, &seen[1].body["messages"][2]["content"]),
        (0, "Result of a:\n结果 a", &json!(replies[0]))
    );
    let allows = |request: usize, calls: Value| {
        Schema::new(seen[request].body["response_format"]["json_schema"]["schema"].clone())
            .check(&json!({"calls": calls}))
            .is_ok()
    };
    let (a, b, reply) = (
        json!({"tool": "a", "args": {}}),
        json!({"tool": "b", "args": {}}),
        json!({"tool": "reply", "args": {"text": ""}}),
    );
    assert!(allows(0, json!([a, b])) && allows(0, json!([reply])) && allows(2, json!([b])));
    assert!(
        !allows(0, json!([a, reply]))
            && !allows(0, json!([{"tool": "a", "args": {"y": 1}}]))
            && !allows(2, json!([a]))
    );
}

#[tokio::test]
async fn an_image_goes_out_in_each_wires_own_form() {
    let file = convoke_core::FileRef::new("chart.png".into(), "image/png".into(), b"png");
    for (wire, form) in WIRES.into_iter().zip([
        r#""image_url":{"url":"data:image/png;base64,cG5n"#,
        r#""type":"input_image""#,
        r#""media_type":"image/png","data":"cG5n""#,
        r#""data":"cG5n""#,
        r#""images":["cG5n"]"#,
    ]) {
        let mock = mock(vec![Reply::call("a", json!({}))]);
        let mut next = answered(prompt(), &ask(model(wire, &mock), &prompt()).await);
        next.messages.push(Message::Images(vec![file.clone()]));
        next.blobs.insert(file.file.clone(), b"png".into());
        ask(model(wire, &mock), &next).await;
        assert!(mock.requests()[1].body.to_string().contains(form), "{wire:?} {}", mock.requests()[1].body);
    }
}
