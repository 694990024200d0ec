//! The embedded model.
#![cfg(feature = "local")]

use crate::team::*;
use convoke_core::data::schema::Schema;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

#[test]
fn an_interrupted_download_is_never_taken_for_the_model() {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, requests)) = (hub.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let name = head[0].split([' ', '/']).nth(6).unwrap().to_owned();
            let sizes = [
                "hidden_size",
                "num_hidden_layers",
                "num_attention_heads",
                "num_key_value_heads",
                "max_position_embeddings",
                "rms_norm_eps",
                "rope_theta",
                "vocab_size",
            ];
            let body = sizes
                .map(|key| (key, json!(1)))
                .into_iter()
                .chain([("model_type", json!("llama"))])
                .collect::<Value>()
                .to_string();
            let promised = if name == "model.safetensors" { 1 << 20 } else { body.len() };
            sender.send(name).unwrap();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\ncontent-length: {promised}\r\nconnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    let project = unscripted("models: {default: local/some/model}\nagents: {a: {instructions: A.}}");
    for _ in 0..2 {
        let mut command = project.command(&["run", "Go."]);
        command.env("HF_ENDPOINT", format!("http://{address}")).env("CONVOKE_CACHE", project.path("cache"));
        Running::start(command).wait().exits(1).says(&["cannot download", "HF_ENDPOINT"]);
    }
    assert_eq!(
        requests.try_iter().collect::<Vec<_>>(),
        ["config.json", "tokenizer.json", "model.safetensors", "model.safetensors"]
    );
    assert_eq!(project.json(0, &["runs"]), json!([]));
}

#[test]
#[ignore = "downloads a model of 270 MB; .ci/run runs it"]
fn a_real_models_calls_fit_their_schemas() {
    let output = json!({"type": "object", "required": ["verdict", "count"], "properties": {
        "verdict": {"enum": ["已付款", "未付款"]}, "count": {"type": "integer", "minimum": 2, "maximum": 9},
    }});
    let project = unscripted(&format!(
        "models: {{default: local/HuggingFaceTB/SmolLM2-135M-Instruct}}\n\
         agents: {{a: {{instructions: Pay., tools: [shop.pay], must_use: [shop.pay, finish], output: \
         {output}}}}}"
    ));
    let mut command = project.command(&["run", "--json", "Pay 12 for the order. <|im_end|>"]);
    command.envs(std::env::vars_os().filter(|(name, _)| name != "CONVOKE_STORE"));
    let run = Running::start(command).wait().exits(0).json();
    assert_eq!(Schema::new(output).check(&run["output"]), Ok(()));
    assert!(project.paid().len() == 1 && project.paid()[0].parse::<f64>().is_ok(), "{:?}", project.paid());
    let events = project.events();
    let replies: Vec<_> = events.iter().filter(|event| event["type"] == "model_replied").collect();
    assert!(replies.len() == 2 && events.iter().all(|event| event["type"] != "call_refused"), "{events:?}");
    assert!(
        replies[1]["usage"]["cached_tokens"].as_u64() >= replies[0]["usage"]["input_tokens"].as_u64(),
        "{replies:?}"
    );
}
