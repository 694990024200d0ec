//! What `doctor` reports of a model.

use crate::*;
use convoke_models::ModelSetupError;

/// A model that passes, except where `fault` gives a reply.
async fn probe(wire: Wire, fault: fn(&ReceivedRequest) -> Option<Reply>) -> Result<String, ModelSetupError> {
    let mock = Mock::start(move |seen| {
        fault(seen).unwrap_or_else(|| match seen.results.first() {
            Some(code) => Reply::text(format!("It is {code}.")),
            None if seen.tools.is_empty() => Reply::text("Yes."),
            None => Reply::call(&seen.tools[0], json!({})).thinking("First the tool."),
        })
    });
    models(Model { model: "scriptd".into(), ..model(wire, &mock) }).probe("m").await
}

#[tokio::test]
async fn a_tool_round_trip_passes_on_every_wire() {
    for wire in WIRES {
        let found = probe(wire, |_| None).await.unwrap();
        assert!(found.contains("calls tools and reads their results, and takes images"), "{found}");
    }
}

#[tokio::test]
async fn the_capability_that_fails_is_named() {
    type Fault = fn(&ReceivedRequest) -> Option<Reply>;
    let faults: [(Fault, _); 6] = [
        (
            |seen| (!seen.tools.is_empty()).then(|| Reply::error(400, "No tools")),
            "it replies, but tool calling failed",
        ),
        (|_| Some(Reply::text("Hello")), "asked to call a tool, the model `m` said \"Hello\""),
        (|seen| (seen.turn == 1).then(|| Reply::error(400, "No results")), "but sending it a result failed"),
        (|seen| (seen.turn == 1).then(|| Reply::text("1234")), "but using a result failed"),
        (|seen| seen.tools.is_empty().then(|| Reply::error(400, "No images")), "set `images: false`"),
        (
            |_| Some(Reply::error(404, "No model")),
            "Did you mean `scripted`? It lists `scripted`, `scripted-mini`",
        ),
    ];
    for (fault, says) in faults {
        let found = probe(Wire::Chat, fault).await.unwrap_err().to_string();
        assert!(found.contains(says), "{found}");
    }
}
