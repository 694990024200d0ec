//! A model is sent only what it takes.

use crate::*;

fn object(value: Value) -> serde_json::Map<String, Value> {
    value.as_object().cloned().expect("an object")
}

#[tokio::test]
async fn the_name_and_the_query_are_sent_whole() {
    for wire in WIRES {
        let mock = mock(vec![Reply::text("ok")]);
        let usual = model(wire, &mock);
        let base_url = format!("{}/?api-version=1", usual.base_url);
        ask(Model { model: "qwen3-max".into(), base_url, ..usual }, &prompt()).await;
        let seen = &mock.requests()[0];
        assert!(seen.model == "qwen3-max" && seen.target.contains("?api-version=1"), "{}", seen.target);
    }
}

#[tokio::test]
async fn extra_is_merged_at_every_depth() {
    let mock = mock(vec![Reply::text("ok")]);
    let body = async |wire, extra| {
        let model = Model { extra: object(extra), max_tokens: Some(500), ..model(wire, &mock) };
        ask(model, &prompt()).await;
        mock.requests().pop().unwrap().body
    };
    let gemini = body(Wire::Gemini, json!({"generationConfig": {"topK": 3}})).await;
    assert_eq!(gemini["generationConfig"], json!({"maxOutputTokens": 500, "topK": 3}));
    let anthropic = body(Wire::Anthropic, json!({"tools": [{"type": "web_search_20250305"}]})).await;
    assert_eq!(anthropic["tools"].as_array().map(Vec::len), Some(3));
    let responses = body(Wire::Responses, json!({"reasoning_effort": "low", "include": null})).await;
    assert_eq!((&responses["reasoning"], responses.get("include")), (&json!({"effort": "low"}), None));
    let ollama = body(Wire::Ollama, json!({"seed": 7, "reasoning_effort": "none"})).await;
    assert_eq!(
        (&ollama["options"], &ollama["think"]),
        (&json!({"num_predict": 500, "seed": 7}), &json!(false))
    );
}

#[tokio::test]
async fn a_refused_field_is_changed_once_and_that_is_remembered() {
    let required = Prompt { required_tool: Some("a".into()), ..prompt() };
    for (wire, field, refusal, after) in [
        (
            Wire::Chat,
            "max_tokens",
            "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
            "\"max_completion_tokens\":500",
        ),
        (Wire::Chat, "stream_options", "Unrecognized request argument: stream_options", "\"stream\":true"),
        (Wire::Chat, "messages", "Function tools are not supported here. Use /v1/responses.", "\"input\":"),
        (
            Wire::Responses,
            "include",
            "Encrypted content is not supported with this model.",
            "\"store\":false",
        ),
        (Wire::Anthropic, "temperature", "`temperature` is deprecated for this model.", "\"max_tokens\":500"),
        (
            Wire::Anthropic,
            "tool_choice",
            "tool_choice: type \"tool\" is not supported for this model.",
            "\"tools\":",
        ),
    ] {
        let mock = Mock::start(move |seen| match seen.body.get(field) {
            Some(_) => Reply::error(400, refusal),
            None => Reply::text("ok"),
        });
        let models =
            models(Model { max_tokens: Some(500), temperature: Some(0.5), retries: 0, ..model(wire, &mock) });
        let first = ask_again(&models, &required).await;
        ask_again(&models, &required).await;
        assert_eq!(mock.requests().len(), 3, "{field}");
        assert!(mock.requests()[2].body.to_string().contains(after), "{}", mock.requests()[2].body);
        assert_eq!(first.warnings.len(), usize::from(field == "temperature"), "{field}");
    }
}

#[tokio::test]
async fn the_default_limit_on_a_reply_comes_down_to_the_models_maximum() {
    let mock = Mock::start(|seen| match seen.body["max_tokens"].as_u64() {
        Some(asked @ 8193..) => {
            Reply::error(400, &format!("max_tokens: {asked} > 8192, the maximum for m-20250514"))
        }
        _ => Reply::text("ok"),
    });
    ask(model(Wire::Anthropic, &mock), &prompt()).await;
    assert_eq!(mock.requests()[1].body["max_tokens"], 8192);
}

#[tokio::test]
async fn a_field_from_extra_is_never_dropped() {
    let mock = mock(vec![Reply::error(400, "Unsupported parameter: 'temperature'")]);
    let model = Model { extra: object(json!({"temperature": 0})), ..model(Wire::Chat, &mock) };
    let failure = ask_first(vec![model], &prompt()).await.unwrap_err();
    assert!(failure.message.contains("'temperature'") && mock.requests().len() == 1, "{failure}");
}

#[tokio::test]
async fn a_required_tool_is_asked_for_in_each_wires_own_form() {
    for (provider, pointer, wanted) in [
        ("vllm", "/tool_choice/function/name", json!("b")),
        ("llama.cpp", "/tool_choice", json!("required")),
        ("openai", "/tool_choice/name", json!("b")),
        ("anthropic", "/tool_choice/name", json!("b")),
        ("gemini", "/toolConfig/functionCallingConfig/allowedFunctionNames", json!(["b"])),
    ] {
        let mock = mock(vec![Reply::text("ok")]);
        ask(of_provider(provider, &mock), &Prompt { required_tool: Some("b".into()), ..prompt() }).await;
        assert_eq!(mock.requests()[0].body.pointer(pointer), Some(&wanted), "{provider}");
    }
}

#[tokio::test]
async fn a_tool_gets_its_own_property_names_and_the_model_sees_the_ones_it_used() {
    let schema =
        json!({"properties": {"结论": {"type": "string"}, "field_1": {}, "$top": {}}, "required": ["结论"]});
    let prompt = Prompt { tools: vec![offer("a", schema)], ..prompt() };
    for (wire, pointer) in [
        (Wire::Anthropic, "/tools/0/input_schema"),
        (Wire::Gemini, "/tools/0/functionDeclarations/0/parametersJsonSchema"),
    ] {
        let mock = mock(vec![Reply::call("a", json!({"field_1_": "好", "field_1": 1, "top_3": 2}))]);
        let answer = ask(model(wire, &mock), &prompt).await;
        assert_eq!(calls(&answer), [r#"a {"结论":"好","field_1":1,"$top":2}"#]);
        ask(model(wire, &mock), &answered(prompt.clone(), &answer)).await;
        let body = &mock.requests()[1].body;
        let sent = body.pointer(pointer).unwrap();
        assert_eq!(sent["required"], json!(["field_1_"]));
        assert_eq!(sent["properties"]["field_1_"]["description"], "This is `结论`.");
        assert!(body.to_string().contains(r#"{"field_1_":"好","#), "{body}");
    }
}

#[tokio::test]
async fn another_models_turn_is_sent_in_the_form_that_the_provider_needs() {
    let mock = mock(vec![Reply::call("a", json!({})), Reply::text("ok")]);
    let mut next = answered(prompt(), &ask(model(Wire::Anthropic, &mock), &prompt()).await);
    next.messages.extend([Message::Assistant(Default::default()), Message::User("Go on.".into())]);
    let messages = async |provider| {
        ask(of_provider(provider, &mock), &next).await;
        mock.requests().pop().unwrap().body["messages"].take()
    };
    let deepseek = messages("deepseek").await;
    assert!(deepseek[2]["reasoning_content"].is_string());
    assert_eq!(deepseek[4]["content"], "Go on.", "the empty reply is left out");
    let mistral = messages("mistral").await;
    assert_eq!(mistral[3]["tool_call_id"].as_str().map(str::len), Some(9));
    assert_eq!(mistral[4], json!({"role": "assistant", "content": "OK."}));
}

#[tokio::test]
async fn json_mode_asks_only_for_an_object_where_there_is_no_schema() {
    let mock = mock(vec![Reply::text("```json\n{\"calls\": [{\"tool\": \"b\"}]}\n```")]);
    let answer = ask(Model { json_tools: true, ..of_provider("deepseek", &mock) }, &prompt()).await;
    assert_eq!(calls(&answer), ["b {}"]);
    assert_eq!(mock.requests()[0].body["response_format"], json!({"type": "json_object"}));
}

#[tokio::test]
async fn ollama_behind_its_compatible_address_is_asked_again_not_to_cut_the_prompt() {
    let mock = Mock::start(|seen| match seen.wire {
        convoke_testkit::Wire::Ollama => Reply::text("from the whole prompt"),
        _ => Reply::frames(vec![json!({
            "system_fingerprint": "fp_ollama",
            "choices": [{"delta": {"content": "from a cut prompt"}, "finish_reason": "stop"}],
        })]),
    });
    let answer = ask(Model { context: Some(16_000), ..model(Wire::Chat, &mock) }, &prompt()).await;
    assert_eq!(answer.reply.text, "from the whole prompt");
    assert_eq!(mock.requests()[1].body["options"]["num_ctx"], 16_000);
}

#[tokio::test]
async fn an_older_ollama_that_cuts_the_prompt_anyway_gives_no_answer() {
    let mock = mock(vec![Reply::text("a guess").usage(2_048, 2)]);
    let long = Prompt { messages: vec![Message::User("word ".repeat(5_000))], ..prompt() };
    let failure = ask_first(vec![model(Wire::Ollama, &mock)], &long).await.unwrap_err();
    assert!(failure.message.contains("cutting the prompt. Set a larger `context`"), "{failure}");
}

#[tokio::test]
async fn a_refused_default_limit_is_lowered_to_the_models_own() {
    let refusal = json!({"error": {"type": "invalid_request_error", "message": "max_tokens: 50000 > 32000"}});
    let mock = mock(vec![Reply::error_body(400, refusal), Reply::text("done")]);
    ask(Model { context: Some(200_000), ..model(Wire::Anthropic, &mock) }, &prompt()).await;
    assert_eq!(mock.requests()[1].body["max_tokens"], 32_000);
}

#[tokio::test]
async fn signed_thinking_that_store_format_1_kept_goes_back() {
    use convoke_testkit::Wire as MockWire;
    for (wire, mock_wire) in [
        (Wire::Anthropic, MockWire::Anthropic),
        (Wire::Responses, MockWire::Responses),
        (Wire::Gemini, MockWire::Gemini),
    ] {
        let mock = mock(vec![Reply::text("done")]);
        let model = model(wire, &mock);
        let (id, name, text) = ("c".into(), "t".into(), "ok".into());
        let result = convoke_core::prompt::ToolResult { id, name, text, files: Vec::new(), is_error: false };
        let signature = convoke_testkit::sign(mock_wire, "Hm.");
        let thoughts = json!([{"signature": signature}, {"reasoning": "Hm."}]);
        let reply = convoke_core::prompt::Reply {
            calls: vec![convoke_core::prompt::ToolCall {
                id: "c".into(),
                name: "t".into(),
                arguments: "{}".into(),
            }],
            opaque: Some(json!({"issuer": format!("{wire:?} {}", model.model), "thoughts": thoughts})),
            ..Default::default()
        };
        let messages = vec![
            Message::User("Go.".into()),
            Message::Assistant(reply.into()),
            Message::Results([result].into()),
        ];
        ask(model, &Prompt { messages, ..prompt() }).await;
        assert!(mock.requests()[0].body.to_string().contains(&signature), "{wire:?}");
    }
}
