//! The keys of the `notify` and `channels` sections.

use super::optional_keys;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

optional_keys! {
    /// A webhook that `convoke serve` sends notices to.
    struct Notify {
        /// The webhook's URL. Required.
        url: Option<String>,
        /// The kind of webhook. Default: `json`.
        format: Option<NotifyFormat>,
        /// What to send notices of. Default: `waiting`, `failed` and `skipped`.
        on: Option<Vec<NotifyOn>>,
        /// Only the notices about these agents and workflows. Default: all.
        to: Vec<String>,
        /// The key that signs each notice: `whsec_` and base64 for `json`, or the bot's secret for `feishu` and `dingtalk`.
        /// Default: they are not signed.
        secret: Option<String>,
        /// The language of the notices' text. Default: `zh` for `feishu`, `dingtalk` and `wecom`, and otherwise `en`.
        language: Option<Language>,
    }

    /// A bot in Feishu, Lark or Slack, which `convoke serve` connects to an agent.
    struct Channel {
        /// The chat platform. Default: the channel's name, if that is a platform.
        platform: Option<Platform>,
        /// The agent or workflow that gets the messages. Default: the `entry`.
        to: Option<String>,
        /// For Feishu and Lark, the app's id. Required there.
        app_id: Option<String>,
        /// For Feishu and Lark, the app's secret. Required there.
        app_secret: Option<String>,
        /// For Slack, the app-level token, which starts with `xapp-`. Required there.
        app_token: Option<String>,
        /// For Slack, the bot's token, which starts with `xoxb-`. Required there.
        bot_token: Option<String>,
        /// The platform's ids of the people who may approve and reject in the chat. Default: nobody.
        approvers: Vec<String>,
        /// Who may talk to the bot: ids of people or of groups, `organisation` for the app's own, or `*` for anyone. Default:
        /// `organisation`.
        allow: Option<Vec<String>>,
        /// The language of the bot's own words. Default: `zh` for Feishu, and otherwise `en`.
        language: Option<Language>,
        /// The address of the platform's API, such as `https://slack-gov.com`. Default: the public one.
        base_url: Option<String>,
    }
}

/// The kind of webhook that a notice is written for.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NotifyFormat {
    /// The run and the item as JSON, signed as Standard Webhooks specifies.
    Json,
    /// A custom bot in a Feishu or Lark group.
    Feishu,
    /// A custom bot in a DingTalk group.
    Dingtalk,
    /// A bot in a WeCom group.
    Wecom,
    /// An incoming webhook of Slack.
    Slack,
}

/// What a notice tells of.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NotifyOn {
    /// An item has come to the inbox.
    Waiting,
    /// A run has failed.
    Failed,
    /// A run has completed.
    Completed,
    /// A trigger has skipped a scheduled time.
    Skipped,
}

/// A chat platform.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Platform {
    /// Feishu, at open.feishu.cn.
    Feishu,
    /// Lark, at open.larksuite.com.
    Lark,
    /// Slack, in Socket Mode.
    Slack,
}

/// The language of what Convoke itself writes to a chat.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// English.
    En,
    /// Simplified Chinese.
    Zh,
}
