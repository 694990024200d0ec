//! Other people's servers, for real. Run these with `scripts/with-peers cargo test --workspace peers:: -- --ignored`.

use crate::team::*;
use convoke_testkit::{Project, wait_until};
use serde_json::{Value, json};
use std::net::TcpStream;
use std::process::Command;

fn with_server(entry: &str) -> Project {
    Project::new(&format!("mcp_servers: {{it: {entry}}}\nagents: {{a: {{instructions: A.}}}}"), |seen| {
        probe_reply(seen).unwrap_or(convoke_testkit::Reply::text("ok"))
    })
}

#[track_caller]
fn call(project: &Project, tool: &str, args: Value) -> Value {
    project.json(0, &["mcp", "call", &format!("it.{tool}"), &args.to_string()])
}

/// Starts a server on a free port, which it is told by `PORT`.
fn listening(mut command: Command) -> (u16, Running) {
    let port = crate::served::free_port();
    command.env("PORT", port.to_string());
    let server = Running::start(command);
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    (port, server)
}

fn everything_works(project: &Project, via: &str) {
    project.convoke(&["doctor"]).exits(0).says(&[via]);
    assert_eq!(call(project, "echo", json!({"message": "你好"})), "Echo: 你好");
    assert!(
        call(project, "get-structured-content", json!({"location": "Chicago"}))["temperature"].is_number()
    );
    assert!(
        list(&call(project, "get-tiny-image", json!({})))
            .iter()
            .any(|part| part["media_type"] == "image/png")
    );
    let listed = call(project, "read_resource", json!({}));
    contains(
        &text(&call(
            project,
            "read_resource",
            json!({"uri": text(&listed["templates"][0]["uriTemplate"]).replace("{resourceId}", "3")}),
        )),
        &["Resource 3"],
    );
    contains(
        &text(&call(project, "get_prompt", json!({"name": "args-prompt", "arguments": {"city": "杭州"}}))),
        &["杭州"],
    );
    project
        .convoke(&["mcp", "call", "it.trigger-long-running-operation", r#"{"duration": 0.6, "steps": 3}"#])
        .exits(0)
        .says(&["1/3"]);
    project
        .convoke(&["mcp", "call", "it.trigger-elicitation-request", "--answer", r#"{"name": "测试"}"#])
        .exits(0)
        .says(&["Name: 测试"]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn server_everything_on_every_transport() {
    everything_works(&with_server("{command: mcp-server-everything}"), "stdio, 2025-11-25");
    for (mode, path, via) in [("streamableHttp", "mcp", "Streamable HTTP"), ("sse", "sse", "; SSE")] {
        // It has no setting for its address, and would listen on every interface.
        let hook = with_server("{}");
        hook.write(
            "loopback.cjs",
            "const { Server } = require('net'), { listen } = Server.prototype;\
            \nServer.prototype.listen = function (port, ...rest) { return listen.call(this, port, \
            '127.0.0.1', ...rest); };",
        );
        let mut command = Command::new("mcp-server-everything");
        command.arg(mode).env("NODE_OPTIONS", format!("--require {}", hook.path("loopback.cjs").display()));
        let (port, _server) = listening(command);
        everything_works(&with_server(&format!("{{url: 'http://127.0.0.1:{port}/{path}'}}")), via);
        let wrong = with_server(&format!(
            "{{url: 'http://127.0.0.1:{port}/{path}', type: {}}}",
            if mode == "sse" { "http" } else { "sse" }
        ));
        wrong.convoke(&["doctor"]).exits(1).says(&["legacy SSE transport", "`type"]);
    }
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn server_filesystem() {
    let project = with_server("{command: mcp-server-filesystem, args: [data]}");
    project.write("data/周报.txt", "本周完成");
    assert_eq!(
        call(&project, "read_text_file", json!({"path": project.path("data/周报.txt")}))["content"],
        "本周完成"
    );
    let rule = |name: &str| {
        list(&project.json(0, &["mcp", "tools"]))
            .iter()
            .find(|tool| tool["name"] == name)
            .map(|tool| text(&tool["rule"]))
    };
    assert_eq!([rule("read_text_file"), rule("write_file")], [Some("read".into()), Some("ask".into())]);
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn mcp_server_git() {
    let project = with_server("{command: mcp-server-git}");
    assert!(
        Command::new("git")
            .args(["init", "--quiet"])
            .current_dir(project.folder())
            .status()
            .unwrap()
            .success()
    );
    contains(
        &call(&project, "git_status", json!({"repo_path": project.folder()})).to_string(),
        &["cluster.yaml"],
    );
}

#[test]
#[ignore = "needs scripts/with-peers"]
fn a_fastmcp_server_on_stdio_and_http() {
    let project = with_server("{command: python3, args: [fast.py], env: {FASTMCP_CHECK_FOR_UPDATES: 'off'}}");
    project.write(
        "fast.py",
        "import os\nfrom fastmcp import FastMCP\nserver = FastMCP()\n@server.tool\
         \ndef stock(sku: str) -> dict:\n    return {'sku': sku, 'left': 25}\
         \n@server.resource('rules://{name}')\ndef rules(name: str) -> str:\n    return f'{name} 规则'\
         \nserver.run('http', host='127.0.0.1', port=int(os.environ['PORT'])) if 'PORT' in os.environ else \
         server.run()",
    );
    let mut command = Command::new("python3");
    command.arg(project.path("fast.py")).env("FASTMCP_CHECK_FOR_UPDATES", "off");
    let (port, _server) = listening(command);
    for project in [&project, &with_server(&format!("{{url: 'http://127.0.0.1:{port}/mcp'}}"))] {
        project.convoke(&["doctor"]).exits(0).says(&["2026-07-28"]);
        assert_eq!(call(project, "stock", json!({"sku": "X1"})), json!({"sku": "X1", "left": 25}));
        assert_eq!(call(project, "read_resource", json!({"uri": "rules://refund"})), "refund 规则");
    }
}
