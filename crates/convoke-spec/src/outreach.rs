//! The checked `notify` and `channels` sections. They hold secrets, so none can be serialized.

pub use crate::file::Language;

use convoke_core::config::notice::{NoticeFormat, NoticeKind};

/// One entry of `notify`.
#[derive(Clone, PartialEq)]
pub struct NotifySettings {
    pub url: String,
    pub format: NoticeFormat,
    pub kinds: Vec<NoticeKind>,
    /// `None` is every agent and workflow.
    pub targets: Option<Vec<String>>,
    /// The bytes that sign each notice.
    pub key: Option<Vec<u8>>,
    pub language: Language,
    /// Set if it uses a variable that has no value.
    pub unusable: Option<String>,
}

/// One entry of `channels`.
#[derive(Clone, PartialEq)]
pub struct ChannelSettings {
    pub credentials: ChannelCredentials,
    /// It has no trailing slash.
    pub base_url: String,
    pub to: String,
    pub approvers: Vec<String>,
    pub allow: Vec<Allowed>,
    pub language: Language,
    /// Set if it uses a variable that has no value.
    pub unusable: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum ChannelCredentials {
    Feishu { app_id: String, app_secret: String },
    Slack { app_token: String, bot_token: String },
}

/// One entry of a channel's `allow`.
#[derive(Clone, PartialEq)]
pub enum Allowed {
    Anyone,
    Organisation,
    /// A person, or everyone who writes in a group.
    Id(String),
}
