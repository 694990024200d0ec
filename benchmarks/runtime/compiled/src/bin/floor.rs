//! The least that a durable turn can cost: a model call, a synced write, a tool call and another synced write, on one
//! blocking thread. It has no TLS, time-outs, validation or indexes, and nothing reads its journal.

use clap::Parser;
use compiled_peers::{Arguments, INSTRUCTIONS, Result, measure};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

struct Agent {
    model: BufReader<TcpStream>,
    to_tools: ChildStdin,
    from_tools: BufReader<ChildStdout>,
    journal: File,
}

impl Agent {
    fn ask_model(&mut self, messages: &[Value], tools: &Value) -> Result<Value> {
        let body = json!({"model": "mock", "messages": messages, "tools": tools}).to_string();
        let request =
            format!("POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        self.model.get_mut().write_all(request.as_bytes())?;
        let mut length = 0;
        for line in self.model.by_ref().lines() {
            let line = line?;
            if line.is_empty() {
                break;
            }
            if let Some(number) = line.strip_prefix("content-length: ") {
                length = number.parse()?;
            }
        }
        let mut body = vec![0; length];
        self.model.read_exact(&mut body)?;
        Ok(serde_json::from_slice::<Value>(&body)?["choices"][0]["message"].take())
    }

    fn ask_tools(&mut self, method: &str, params: Value) -> Result<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.to_tools.write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.from_tools.read_line(&mut line)?;
        Ok(serde_json::from_str::<Value>(&line)?["result"].take())
    }

    fn record(&mut self, messages: &mut Vec<Value>, message: Value) -> Result<()> {
        self.journal.write_all(format!("{message}\n").as_bytes())?;
        self.journal.sync_data()?;
        messages.push(message);
        Ok(())
    }

    fn run(&mut self, prompt: &str, tools: &Value) -> Result<String> {
        let mut messages = vec![json!({"role": "system", "content": INSTRUCTIONS})];
        self.record(&mut messages, json!({"role": "user", "content": prompt}))?;
        loop {
            let reply = self.ask_model(&messages, tools)?;
            self.record(&mut messages, reply.clone())?;
            let call = &reply["tool_calls"][0];
            let Some(arguments) = call["function"]["arguments"].as_str() else {
                return Ok(reply["content"].as_str().unwrap_or_default().into());
            };
            let arguments: Value = serde_json::from_str(arguments)?;
            let result = self
                .ask_tools("tools/call", json!({"name": call["function"]["name"], "arguments": arguments}))?;
            let text = &result["content"][0]["text"];
            self.record(&mut messages, json!({"role": "tool", "tool_call_id": call["id"], "content": text}))?;
        }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let socket =
        TcpStream::connect(arguments.base_url.trim_start_matches("http://").trim_end_matches("/v1"))?;
    socket.set_nodelay(true)?;
    let mut server =
        Command::new("node").args(&arguments.tools).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut agent = Agent {
        model: BufReader::new(socket),
        to_tools: server.stdin.take().ok_or("the server has no input")?,
        from_tools: BufReader::new(server.stdout.take().ok_or("the server has no output")?),
        journal: File::create(&arguments.db)?,
    };
    agent.ask_tools("initialize", json!({}))?;
    let echo = agent.ask_tools("tools/list", json!({}))?["tools"][0].take();
    let function =
        json!({"name": echo["name"], "description": echo["description"], "parameters": echo["inputSchema"]});
    let tools = json!([{"type": "function", "function": function}]);
    futures::executor::block_on(measure(&arguments, async |_, prompt| agent.run(prompt, &tools)))?;
    // The server exits when its input closes.
    drop(agent);
    server.wait()?;
    Ok(())
}
