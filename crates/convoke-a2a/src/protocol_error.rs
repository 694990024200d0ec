//! The errors that an A2A server reports, and how each dialect writes them.

use crate::dialect::{Binding, Dialect, Version};
use serde_json::{Value, json};

/// The errors that JSON-RPC and A2A define, as far as Convoke reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolErrorKind {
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

/// An error to send to an A2A client.
#[derive(Clone, Debug)]
pub struct ProtocolError {
    pub kind: ProtocolErrorKind,
    pub message: String,
}

/// How the bindings identify one kind of error.
struct ErrorCodes {
    rpc: i64,
    http: u16,
    grpc_status: &'static str,
    reason: &'static str,
}

impl ProtocolErrorKind {
    /// Makes an error of this kind with a message.
    pub fn because(self, message: impl ToString) -> ProtocolError {
        ProtocolError { kind: self, message: message.to_string() }
    }

    /// The mapping is that of A2A 1.0.1.
    fn codes(self) -> ErrorCodes {
        let (rpc, http, grpc_status, reason) = match self {
            ProtocolErrorKind::Parse => (-32700, 400, "INVALID_ARGUMENT", "INVALID_REQUEST"),
            ProtocolErrorKind::InvalidRequest => (-32600, 400, "INVALID_ARGUMENT", "INVALID_REQUEST"),
            ProtocolErrorKind::MethodNotFound => (-32601, 404, "NOT_FOUND", "METHOD_NOT_FOUND"),
            ProtocolErrorKind::InvalidParams => (-32602, 400, "INVALID_ARGUMENT", "INVALID_PARAMS"),
            ProtocolErrorKind::Internal => (-32603, 500, "INTERNAL", "INTERNAL_ERROR"),
            ProtocolErrorKind::TaskNotFound => (-32001, 404, "NOT_FOUND", "TASK_NOT_FOUND"),
            ProtocolErrorKind::TaskNotCancelable => {
                (-32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE")
            }
            ProtocolErrorKind::Unsupported => (-32004, 400, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION"),
            ProtocolErrorKind::ContentType => (-32005, 400, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED"),
            ProtocolErrorKind::NoExtendedCard => {
                (-32007, 400, "FAILED_PRECONDITION", "EXTENDED_AGENT_CARD_NOT_CONFIGURED")
            }
            ProtocolErrorKind::Version => (-32009, 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"),
        };
        ErrorCodes { rpc, http, grpc_status, reason }
    }

    pub(crate) fn rpc_code(self) -> i64 {
        self.codes().rpc
    }
}

impl Dialect {
    /// Returns the HTTP status and the body that report an error. `id` is the id of the JSON-RPC request.
    pub fn write_error(self, id: &Value, ProtocolError { kind, message }: &ProtocolError) -> (u16, Value) {
        let ErrorCodes { rpc: code, http, grpc_status: status, reason } = kind.codes();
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
