//! The console's scripts, styles and icon, which are compiled in. Their address changes with their content, so a
//! browser can keep them.

use super::language::CHINESE_JSON;
use crate::error::{ApiError, Result};
use crate::http::file_names::guess_media_type;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use convoke_core::digest;
use std::sync::LazyLock;

macro_rules! scripts {
    ($($name:literal)*) => { [$((concat!($name, ".js"), include_str!(concat!("assets/scripts/", $name, ".js")))),*] };
}
macro_rules! styles {
    ($($name:literal)*) => { concat!($(include_str!(concat!("assets/styles/", $name, ".css"))),*) };
}

pub(super) const SCRIPTS: &[(&str, &str)] = &scripts!(
    "actions" "api" "attachments" "chat" "composer" "drafts" "fields" "filters" "main" "patch" "pointer" "previews"
    "refresh" "run-events" "targets" "words"
);
const OTHERS: [(&str, &str); 3] = [
    ("console.css", styles!("base" "forms" "prose" "reports" "run" "chat")),
    ("icon.svg", include_str!("assets/icon.svg")),
    ("zh.json", CHINESE_JSON),
];

pub(super) static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let all: String = SCRIPTS.iter().chain(&OTHERS).map(|(_, content)| *content).collect();
    format!("/assets/{}", &digest(all.as_bytes())[..12])
});

pub(super) async fn serve(Path((version, name)): Path<(String, String)>) -> Result<impl IntoResponse> {
    let found = SCRIPTS.iter().chain(&OTHERS).find(|(own, _)| *own == name);
    let (_, content) = found.ok_or_else(|| ApiError::not_found("there is no such asset"))?;
    // During an upgrade, a page from one server may ask another for its assets.
    let caching = if FOLDER.ends_with(&version) { "max-age=31536000, immutable" } else { "no-store" };
    let content_type = format!("{}; charset=utf-8", guess_media_type(&name));
    Ok(([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, caching.into())], *content))
}
