//! The four dialects of A2A, which are two versions over two bindings, and the name of each method in them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fmt;

/// A version of the A2A protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Version {
    #[serde(rename = "1.0")]
    V1,
    #[serde(rename = "0.3")]
    V03,
}

/// How requests are carried over HTTP: as JSON-RPC, or with a path for each method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Binding {
    #[serde(rename = "JSONRPC")]
    Rpc,
    #[serde(rename = "HTTP+JSON")]
    Rest,
}

/// A version with a binding. Dialects sort with the newest version first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dialect {
    pub version: Version,
    pub binding: Binding,
}

/// An A2A method, whatever a dialect calls it. A "hook" is a push notification configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Send,
    Stream,
    Subscribe,
    Cancel,
    Get,
    List,
    SetHook,
    GetHook,
    ListHooks,
    DeleteHook,
    ExtendedCard,
}

/// How a method is addressed in each dialect.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    method: Method,
    rpc_v1: &'static str,
    rpc_v03: &'static str,
    pub(crate) verb: &'static str,
    /// The path in HTTP+JSON. Version 0.3 puts `/v1` before it.
    pub(crate) path: &'static str,
}

/// The rows are in the order of [`Method`]'s variants, which index them.
const ROUTES: [Route; 11] = [
    Route {
        method: Method::Send,
        rpc_v1: "SendMessage",
        rpc_v03: "message/send",
        verb: "POST",
        path: "message:send",
    },
    Route {
        method: Method::Stream,
        rpc_v1: "SendStreamingMessage",
        rpc_v03: "message/stream",
        verb: "POST",
        path: "message:stream",
    },
    Route {
        method: Method::Subscribe,
        rpc_v1: "SubscribeToTask",
        rpc_v03: "tasks/resubscribe",
        verb: "GET",
        path: "tasks/{id}:subscribe",
    },
    Route {
        method: Method::Cancel,
        rpc_v1: "CancelTask",
        rpc_v03: "tasks/cancel",
        verb: "POST",
        path: "tasks/{id}:cancel",
    },
    Route { method: Method::Get, rpc_v1: "GetTask", rpc_v03: "tasks/get", verb: "GET", path: "tasks/{id}" },
    Route { method: Method::List, rpc_v1: "ListTasks", rpc_v03: "tasks/list", verb: "GET", path: "tasks" },
    Route {
        method: Method::SetHook,
        rpc_v1: "CreateTaskPushNotificationConfig",
        rpc_v03: "tasks/pushNotificationConfig/set",
        verb: "POST",
        path: "tasks/{taskId}/pushNotificationConfigs",
    },
    Route {
        method: Method::GetHook,
        rpc_v1: "GetTaskPushNotificationConfig",
        rpc_v03: "tasks/pushNotificationConfig/get",
        verb: "GET",
        path: "tasks/{taskId}/pushNotificationConfigs/{id}",
    },
    Route {
        method: Method::ListHooks,
        rpc_v1: "ListTaskPushNotificationConfigs",
        rpc_v03: "tasks/pushNotificationConfig/list",
        verb: "GET",
        path: "tasks/{taskId}/pushNotificationConfigs",
    },
    Route {
        method: Method::DeleteHook,
        rpc_v1: "DeleteTaskPushNotificationConfig",
        rpc_v03: "tasks/pushNotificationConfig/delete",
        verb: "DELETE",
        path: "tasks/{taskId}/pushNotificationConfigs/{id}",
    },
    Route {
        method: Method::ExtendedCard,
        rpc_v1: "GetExtendedAgentCard",
        rpc_v03: "agent/getAuthenticatedExtendedCard",
        verb: "GET",
        path: "extendedAgentCard",
    },
];

impl Route {
    pub(crate) fn rpc_name(self, version: Version) -> &'static str {
        match version {
            Version::V1 => self.rpc_v1,
            Version::V03 => self.rpc_v03,
        }
    }
}

impl Version {
    /// Parses a version and ignores its patch number. 0.2 counts as 0.3, because the parts of its JSON-RPC that
    /// Convoke uses are the same.
    pub fn parse(text: &str) -> Option<Version> {
        match text.trim().split('.').take(2).collect::<Vec<_>>()[..] {
            ["1"] | ["1", "0"] => Some(Version::V1),
            ["0", "2" | "3"] => Some(Version::V03),
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        if self == Version::V1 { "1.0" } else { "0.3" }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binding = match self.binding {
            Binding::Rpc => "JSON-RPC",
            Binding::Rest => "HTTP+JSON",
        };
        write!(f, "A2A {} over {binding}", self.version.as_str())
    }
}

impl Method {
    /// Finds the method with this JSON-RPC name, and the version that uses the name.
    pub fn from_rpc_name(name: &str) -> Option<(Method, Version)> {
        let route = ROUTES.iter().find(|route| name == route.rpc_v1 || name == route.rpc_v03)?;
        let version = if name == route.rpc_v1 { Version::V1 } else { Version::V03 };
        Some((route.method, version))
    }

    /// Finds the method at an HTTP+JSON path, and returns it with the parameters in that path.
    pub fn from_http_route(verb: &str, path: &str) -> Option<(Method, Map<String, Value>)> {
        // The specification's text and its proto file disagree on the verb for subscribing, so both are accepted.
        ROUTES
            .iter()
            .filter(|route| route.verb == verb || (route.method == Method::Subscribe && verb == "POST"))
            .find_map(|route| Some((route.method, match_path(route.path, path)?)))
    }

    pub(crate) fn route(self) -> Route {
        ROUTES[self as usize]
    }
}

/// Returns the values of the pattern's `{name}` placeholders, or `None` if the path does not match.
fn match_path(pattern: &str, path: &str) -> Option<Map<String, Value>> {
    if pattern.split('/').count() != path.split('/').count() {
        return None;
    }
    let mut values = Map::new();
    for (expected, actual) in pattern.split('/').zip(path.split('/')) {
        if let Some((name, suffix)) = expected.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            values.insert(name.into(), actual.strip_suffix(suffix)?.into());
        } else if expected != actual {
            return None;
        }
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_method_is_found_by_its_own_route() {
        for Route { method, .. } in ROUTES {
            let route = method.route();
            assert_eq!(Method::from_rpc_name(route.rpc_name(Version::V03)), Some((method, Version::V03)));
            assert_eq!(Method::from_http_route(route.verb, route.path).map(|(found, _)| found), Some(method));
        }
    }
}
