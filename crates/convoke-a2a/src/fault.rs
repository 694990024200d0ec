//! A2A's errors, and how each binding writes them.

use crate::{Binding, Dialect, Version};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Parse,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    Internal,
    TaskNotFound,
    TaskNotCancelable,
    Unsupported,
    ContentType,
    NoExtendedCard,
    Version,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

impl Kind {
    pub fn because(self, message: impl ToString) -> Fault {
        Fault { kind: self, message: message.to_string() }
    }

    /// The JSON-RPC code, the HTTP status, the gRPC status and the reason, as A2A 1.0.1 maps them.
    fn codes(self) -> (i64, u16, &'static str, &'static str) {
        match self {
            Kind::Parse => (-32700, 400, "INVALID_ARGUMENT", "INVALID_REQUEST"),
            Kind::InvalidRequest => (-32600, 400, "INVALID_ARGUMENT", "INVALID_REQUEST"),
            Kind::MethodNotFound => (-32601, 404, "NOT_FOUND", "METHOD_NOT_FOUND"),
            Kind::InvalidParams => (-32602, 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
            Kind::Internal => (-32603, 500, "INTERNAL", "INTERNAL_ERROR"),
            Kind::TaskNotFound => (-32001, 404, "NOT_FOUND", "TASK_NOT_FOUND"),
            Kind::TaskNotCancelable => (-32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE"),
            Kind::Unsupported => (-32004, 400, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION"),
            Kind::ContentType => (-32005, 400, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED"),
            Kind::NoExtendedCard => {
                (-32007, 400, "FAILED_PRECONDITION", "EXTENDED_AGENT_CARD_NOT_CONFIGURED")
            }
            Kind::Version => (-32009, 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"),
        }
    }

    pub(crate) fn code(self) -> i64 {
        self.codes().0
    }
}

impl Dialect {
    /// The HTTP status and the body. `id` is the JSON-RPC request's.
    pub fn write_fault(self, id: &Value, Fault { kind, message }: &Fault) -> (u16, Value) {
        let (code, http, status, reason) = kind.codes();
        let details = json!([
            {
                "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                "reason": reason,
                "domain": "a2a-protocol.org",
            },
        ]);
        match (self.binding, self.version) {
            (Binding::Rpc, _) => (
                200,
                json!({
                    "jsonrpc": "2.0",
                    "id": id,
                    "error": {"code": code, "message": message, "data": details},
                }),
            ),
            (Binding::Rest, Version::V1) => (
                http,
                json!({"error": {"code": http, "status": status, "message": message, "details": details}}),
            ),
            (Binding::Rest, Version::V03) => (http, json!({"code": code, "message": message})),
        }
    }
}
