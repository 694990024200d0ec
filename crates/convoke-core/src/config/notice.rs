//! What people and programs can be sent notices of.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// An item has come to the inbox.
    Waiting,
    Failed,
    Completed,
    /// A trigger has skipped a tick.
    Skipped,
}

/// The kind of webhook that a notice is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeFormat {
    Json,
    Feishu,
    Dingtalk,
    Wecom,
    Slack,
}
