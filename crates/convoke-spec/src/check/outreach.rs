//! Checks the `notify` and `channels` sections.

use crate::check::{Checker, section};
use crate::diagnostic::KeyPath;
use crate::file::{self, Language, NotifyFormat, NotifyOn, Platform};
use crate::outreach::{Allowed, ChannelCredentials, ChannelSettings, NotifySettings};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use convoke_core::config::notice::{NoticeFormat, NoticeKind};
use indexmap::IndexMap;

/// A last segment of a URL's path that is this long is taken to be its token.
const MIN_TOKEN_CHARS: usize = 20;

impl Checker<'_> {
    pub(crate) fn read_notify(&mut self) -> Vec<NotifySettings> {
        let entries = self.file.notify.iter().enumerate();
        entries.filter_map(|(index, raw)| self.build_notify(raw, &section("notify").key(index))).collect()
    }

    fn build_notify(&mut self, raw: &file::Notify, at: &KeyPath) -> Option<NotifySettings> {
        let unusable = self.environment.missing(at);
        let Some(url) = raw.url.as_deref().map(str::trim) else {
            self.diagnostics.incomplete(
                at,
                "this needs `url`",
                "Give the webhook's address, as `${NAME}` if it is a secret.",
            );
            return None;
        };
        let (format, language) = match raw.format.unwrap_or(NotifyFormat::Json) {
            NotifyFormat::Json => (NoticeFormat::Json, Language::En),
            NotifyFormat::Slack => (NoticeFormat::Slack, Language::En),
            NotifyFormat::Feishu => (NoticeFormat::Feishu, Language::Zh),
            NotifyFormat::Dingtalk => (NoticeFormat::Dingtalk, Language::Zh),
            NotifyFormat::Wecom => (NoticeFormat::Wecom, Language::Zh),
        };
        let mut key = None;
        if unusable.is_none() {
            self.check_url(url, &at.key("url"));
            self.check_format_of(url, format, at);
            key = raw
                .secret
                .as_deref()
                .and_then(|secret| self.signing_key(secret.trim(), format, &at.key("secret")));
        }
        // Whoever knows a group's webhook can post to the group.
        let path_end = url.split('?').next().and_then(|path| path.splitn(4, '/').nth(3)?.rsplit('/').next());
        if let Some(token) =
            path_end.filter(|end| end.len() >= MIN_TOKEN_CHARS && format != NoticeFormat::Json)
        {
            self.environment.secrets.add(token);
        }
        let kind = |on: &NotifyOn| match on {
            NotifyOn::Waiting => NoticeKind::Waiting,
            NotifyOn::Failed => NoticeKind::Failed,
            NotifyOn::Completed => NoticeKind::Completed,
            NotifyOn::Skipped => NoticeKind::Skipped,
        };
        let on = raw.on.as_deref().unwrap_or(&[NotifyOn::Waiting, NotifyOn::Failed, NotifyOn::Skipped]);
        let resolve = |(index, name): (usize, &String)| {
            Some(self.resolve_work(name, &at.key("to").key(index))?.label())
        };
        let targets: Vec<_> = raw.to.iter().enumerate().filter_map(resolve).collect();
        Some(NotifySettings {
            url: url.into(),
            format,
            kinds: on.iter().map(kind).collect(),
            targets: Some(targets).filter(|targets| !targets.is_empty()),
            key,
            language: raw.language.unwrap_or(language),
            unusable,
        })
    }

    /// A group's webhook answers a notice of another format with a 200, so the mistake would go unseen.
    fn check_format_of(&mut self, url: &str, format: NoticeFormat, at: &KeyPath) {
        let (expected, name) = match url.split('/').nth(2).unwrap_or_default() {
            "open.feishu.cn" | "open.larksuite.com" => (NoticeFormat::Feishu, "feishu"),
            "oapi.dingtalk.com" => (NoticeFormat::Dingtalk, "dingtalk"),
            "qyapi.weixin.qq.com" => (NoticeFormat::Wecom, "wecom"),
            "hooks.slack.com" => (NoticeFormat::Slack, "slack"),
            _ => return,
        };
        if format != expected {
            self.diagnostics.incomplete(
                at,
                "this webhook takes another format",
                format!("Add `format: {name}`."),
            );
        }
    }

    fn signing_key(&mut self, secret: &str, format: NoticeFormat, at: &KeyPath) -> Option<Vec<u8>> {
        let (problem, help) = match format {
            NoticeFormat::Feishu | NoticeFormat::Dingtalk => return Some(secret.into()),
            NoticeFormat::Json => match BASE64_STANDARD_NO_PAD
                .decode(secret.trim_start_matches("whsec_").trim_end_matches('='))
            {
                Ok(key) if !key.is_empty() => return Some(key),
                _ => ("this secret is not base64", "`echo whsec_$(openssl rand -base64 32)` makes one."),
            },
            NoticeFormat::Wecom | NoticeFormat::Slack => {
                ("this kind of webhook has no signature", "Remove `secret`. Its URL is the secret.")
            }
        };
        self.diagnostics.error(at, problem, Some(help.into()));
        None
    }

    pub(crate) fn read_channels(&mut self, entry: Option<&str>) -> IndexMap<String, ChannelSettings> {
        let channels = self.file.channels.iter();
        channels
            .filter_map(|(name, raw)| Some((name.clone(), self.build_channel(name, raw, entry)?)))
            .collect()
    }

    fn build_channel(
        &mut self,
        name: &str,
        raw: &file::Channel,
        entry: Option<&str>,
    ) -> Option<ChannelSettings> {
        let at = &section("channels").key(name);
        self.check_name(name, &at.on_key());
        let Some(platform) = raw.platform.or_else(|| serde_json::from_value(name.to_lowercase().into()).ok())
        else {
            self.diagnostics.incomplete(
                at,
                "this channel needs `platform`",
                "The choices are `feishu`, `lark` and `slack`.",
            );
            return None;
        };
        let keys = [&raw.app_id, &raw.app_secret, &raw.app_token, &raw.bot_token];
        let credentials = match (platform, keys.map(|key| key.as_deref().map(|text| text.trim().to_owned())))
        {
            (Platform::Feishu | Platform::Lark, [Some(app_id), Some(app_secret), None, None]) => {
                ChannelCredentials::Feishu { app_id, app_secret }
            }
            (Platform::Slack, [None, None, Some(app_token), Some(bot_token)]) => {
                ChannelCredentials::Slack { app_token, bot_token }
            }
            _ => {
                let help = "Feishu and Lark take `app_id` and `app_secret`. Slack takes `app_token` and `bot_token`.";
                self.diagnostics.incomplete(
                    at,
                    "this channel's credentials are not those of its platform",
                    help,
                );
                return None;
            }
        };
        let Some(to) = raw.to.as_deref().or(entry) else {
            self.diagnostics.incomplete(at, "this channel needs `to`", "Name an agent or a workflow.");
            return None;
        };
        let unusable = self.environment.missing(at);
        if let Some(url) = raw.base_url.as_ref().filter(|_| unusable.is_none()) {
            self.check_url(url, &at.key("base_url"));
        }
        let public_url = match platform {
            Platform::Feishu => "https://open.feishu.cn",
            Platform::Lark => "https://open.larksuite.com",
            Platform::Slack => "https://slack.com",
        };
        let allowed = |text: &String| match text.trim().to_lowercase().as_str() {
            "*" => Allowed::Anyone,
            "organisation" | "organization" => Allowed::Organisation,
            _ => Allowed::Id(text.trim().into()),
        };
        Some(ChannelSettings {
            credentials,
            base_url: raw.base_url.as_deref().unwrap_or(public_url).trim().trim_end_matches('/').into(),
            to: self.resolve_work(to, &at.key("to"))?.label(),
            approvers: raw.approvers.iter().map(|id| id.trim().into()).collect(),
            allow: raw
                .allow
                .as_ref()
                .map_or(vec![Allowed::Organisation], |all| all.iter().map(allowed).collect()),
            language: raw.language.unwrap_or(if platform == Platform::Feishu {
                Language::Zh
            } else {
                Language::En
            }),
            unusable,
        })
    }
}
