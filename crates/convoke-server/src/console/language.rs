//! The reader's language. Templates and scripts are written in English, and `zh.json` has each of their texts in Chinese.

use crate::http::credentials::cookie;
use crate::http::extract::header_text;
use axum::http::HeaderMap;
use serde::Serialize;
use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) const CHINESE_JSON: &str = include_str!("assets/zh.json");
/// The switch in the page's header sets it.
const COOKIE: &str = "convoke_language";

static CHINESE: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| serde_json::from_str(CHINESE_JSON).expect("the file is covered by tests"));

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) enum Language {
    #[serde(rename = "en")]
    English,
    #[serde(rename = "zh-CN")]
    Chinese,
}

impl Language {
    /// The reader's choice, or else the first of the two that the browser lists.
    pub(super) fn of(headers: &HeaderMap) -> Language {
        let accepted = header_text(headers, "accept-language").unwrap_or_default().split(',');
        let known = |tag: &str| match tag.trim().split(['-', ';']).next()?.to_ascii_lowercase().as_str() {
            "en" => Some(Language::English),
            "zh" => Some(Language::Chinese),
            _ => None,
        };
        cookie(headers, COOKIE).into_iter().chain(accepted).find_map(known).unwrap_or(Language::English)
    }

    pub(super) fn translate(self, english: &str) -> &str {
        match self {
            Language::English => english,
            Language::Chinese => CHINESE.get(english).map_or(english, String::as_str),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::{assets::SCRIPTS, templates::SOURCES};
    use regex::Regex;
    use std::collections::BTreeSet;

    #[test]
    fn every_text_has_a_translation_with_the_same_placeholders() {
        let call = Regex::new(r#"\bt\("([^"]+)""#).unwrap();
        let sources = SOURCES.iter().chain(SCRIPTS).map(|(_, source)| *source);
        let texts: BTreeSet<_> =
            sources.flat_map(|source| call.captures_iter(source)).map(|found| found[1].to_owned()).collect();
        assert!(texts.len() > 200, "only {} texts were found", texts.len());
        assert_eq!(Vec::from_iter(texts.iter().filter(|text| !CHINESE.contains_key(*text))), [""; 0]);

        let placeholder = Regex::new(r"\{\w+\}").unwrap();
        let placeholders = |text: &str| {
            BTreeSet::from_iter(placeholder.find_iter(text).map(|found| found.as_str().to_owned()))
        };
        for (english, chinese) in CHINESE.iter() {
            assert_eq!(placeholders(english), placeholders(chinese), "{english}");
        }
    }
}
