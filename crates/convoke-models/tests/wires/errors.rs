//! Errors are sorted by what fixes them, whether they come as a status or inside a stream.

use crate::*;
use convoke_core::FailureKind;

fn error(code: &str, message: &str) -> Value {
    json!({"error": {"code": code, "message": message}})
}

async fn failure(provider: &str, reply: Reply) -> Failure {
    let mock = mock(vec![reply]);
    ask_first(vec![Model { retries: 0, ..of_provider(provider, &mock) }], &prompt())
        .await
        .expect_err("the mock refuses")
}

#[tokio::test]
async fn each_kind_of_error_says_what_to_do() {
    let wrapped = |raw: Value| json!({"error": {"message": "Provider returned error", "metadata": {"raw": raw.to_string()}}});
    for (status, body, kind, says) in [
        (400, error("1261", "Prompt exceeds max length"), FailureKind::Context, "larger context"),
        (400, wrapped(error("", "prompt is too long")), FailureKind::Context, "prompt is too long"),
        (
            429,
            error("rate_limit_exceeded", "Request too large for m"),
            FailureKind::Context,
            "larger context",
        ),
        (429, error("insufficient_quota", "See your plan"), FailureKind::Setup, "balance"),
        (429, error("1113", "余额不足"), FailureKind::Setup, "余额不足"),
        (400, error("Arrearage", "Access denied"), FailureKind::Setup, "balance"),
        (400, error("model_not_found", "No such model"), FailureKind::Setup, "serves `m`"),
        (
            429,
            error("rate_limit_exceeded", "Please try again in 1m2.5s."),
            FailureKind::Model,
            "a wait of 1m 2s",
        ),
        (429, error("429", "Please retry after 8 seconds. Or upgrade"), FailureKind::Model, "a wait of 8s"),
        (503, error("server_error", "Overloaded"), FailureKind::Model, "Try again later"),
    ] {
        for reply in [Reply::error_body(status, body.clone()), Reply::frames(vec![body.clone()])] {
            for provider in ["vllm", "openai", "anthropic", "gemini"] {
                let failure = failure(provider, reply.clone()).await;
                assert!(
                    failure.kind == kind && failure.message.contains(says),
                    "{provider} {body}: {failure}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_providers_own_way_of_reporting_an_error_is_read() {
    let throttled =
        failure("qwen", Reply::error_body(429, error("insufficient_quota", "See your plan"))).await;
    assert!(throttled.message.contains("Try again later"), "{throttled}");
    let status = json!({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}});
    let empty = failure("minimax", Reply::frames(vec![status])).await;
    assert!(empty.message.ends_with("insufficient balance. Check the account's balance"), "{empty}");
    let detail = json!({"message": {"detail": [{"loc": ["body", "seed"], "msg": "Not permitted", "input": "查询订单"}]}});
    let refused = failure("mistral", Reply::error_body(422, detail)).await;
    assert!(refused.message.ends_with(r#"["body","seed"]: Not permitted"#), "{refused}");
}
