//! An in-memory stand-in for the `shop` MCP server of the end-to-end tests, with the same tools and results.

use convoke_core::config::settings::Server;
use convoke_core::config::tool::{Rule, Tool, ToolName};
use convoke_core::data::schema::Schema;
use convoke_core::{CallId, Event, Millis};
use serde_json::{Value, json};
use std::sync::Arc;

const READS: [&str; 6] = ["echo", "get_order", "get_stock", "flaky", "text", "env"];
const WRITES: [&str; 3] = ["pay", "refund", "put"];

/// Records the calls that it is sent.
#[derive(Default)]
pub(crate) struct Shop {
    /// The tool of each call, in order.
    pub(crate) calls: Vec<String>,
    /// One line for each write: `5` for a payment of 5, and `refund 5` for a refund.
    pub(crate) paid: Vec<String>,
    /// `flaky` fails until this is set. A failing call with `mend: true` sets it.
    pub(crate) is_repaired: bool,
}

/// The shop's tools under the rules of the cluster file.
pub(crate) fn tools(server: &Server) -> Arc<[Tool]> {
    let tool = |name: &str| {
        let read_only = READS.contains(&name);
        let parameters = if read_only {
            json!({"type": "object"})
        } else {
            json!({"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]})
        };
        let full_name = ToolName { server: "shop".into(), name: name.into() };
        let listed = Tool {
            offered: full_name.offered(),
            name: full_name,
            description: String::new(),
            parameters: Schema::new(parameters),
            rule: Rule::Ask,
            idempotent: name == "put",
            repeats: 0,
            read_only,
            built_in: false,
            in_workspace: false,
            is_shell: false,
            is_confined: false,
            is_files: false,
        };
        listed.with_settings(server)
    };
    READS.into_iter().chain(WRITES).map(tool).collect()
}

impl Shop {
    pub(crate) fn call_count(&self, tool: &str) -> usize {
        self.calls.iter().filter(|called| *called == tool).count()
    }

    /// Carries out a call, and returns the event that ends it.
    pub(crate) fn serve(&mut self, call: CallId, tool: &str, args: &Value) -> Event {
        self.calls.push(tool.to_owned());
        let mut error = None;
        let value = match tool {
            "pay" | "refund" | "put" => {
                let amount = &args["amount"];
                self.paid.push(if tool == "pay" { amount.to_string() } else { format!("{tool} {amount}") });
                json!({"done": amount})
            }
            "get_order" => match args["id"].as_str().unwrap_or_default() {
                "A1" => json!({"status": "paid", "skus": ["X1", "Y2"]}),
                "A2" => json!({"status": "unpaid", "skus": []}),
                id => {
                    error = Some(format!("no: '{id}'"));
                    Value::Null
                }
            },
            "get_stock" => {
                let available = if args["sku"] == "X1" { 25 } else { 0 };
                json!({"sku": args["sku"], "available": available})
            }
            "flaky" if self.is_repaired => json!("mended"),
            "flaky" => {
                self.is_repaired = args["mend"] == true;
                error = Some("no: out of order".to_owned());
                Value::Null
            }
            "text" => {
                let times = args["times"].as_u64().unwrap_or(1) as usize;
                json!(args["text"].as_str().unwrap_or_default().repeat(times))
            }
            _ => args["value"].clone(),
        };
        Event::CallEnded { call, value: Arc::new(value), verbatim: None, version: None, error, ms: Millis(0) }
    }
}
