//! Turns a message's image and file parts into attachments.

use crate::error::{ApiError, Result};
use crate::http::file_names::guess_media_type;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use convoke_core::data::text::prefix;
use convoke_runtime::Upload;
use convoke_toolbox::UrlPolicy;
use serde_json::Value;
use url::Url;

/// The most files that one request may have us fetch.
const MAX_DOWNLOADS: usize = 8;
const MAX_NAME_CHARS: usize = 200;

/// A file in a message. It is decoded or fetched only if a run needs it, since each request repeats the
/// files of all the earlier messages.
pub(super) struct FilePart {
    name: String,
    /// Whether the client gave no name, so that ours still lacks an extension.
    is_unnamed: bool,
    /// A data URL, an HTTP URL, or bare base64.
    source: String,
}

impl FilePart {
    pub(super) fn image(image: &Value, taken_names: &mut Vec<String>) -> Result<FilePart> {
        // Some apps send the URL in place of the object that holds it.
        let Some(url) = image["url"].as_str().or(image.as_str()) else {
            return Err(ApiError::usage("an `image_url` part needs a `url`"));
        };
        Ok(FilePart::new("image", None, url, taken_names))
    }

    pub(super) fn file(file: &Value, taken_names: &mut Vec<String>) -> Result<FilePart> {
        let Some(data) = file["file_data"].as_str() else {
            return Err(ApiError::usage("a `file` part needs `file_data`. This server has no `file_id`s"));
        };
        Ok(FilePart::new("file", file["filename"].as_str(), data, taken_names))
    }

    /// A file keeps its name from one request to the next, since it depends only on the files before it.
    fn new(kind: &str, name: Option<&str>, source: &str, taken_names: &mut Vec<String>) -> FilePart {
        let number = taken_names.len() + 1;
        let base_name = name.and_then(|name| name.rsplit(['/', '\\']).next()).unwrap_or_default();
        let given = prefix(base_name.trim(), MAX_NAME_CHARS);
        let name = if given.is_empty() {
            format!("{kind}-{number}")
        } else if taken_names.iter().any(|taken| taken == given) {
            format!("{number}-{given}")
        } else {
            given.to_owned()
        };
        taken_names.push(name.clone());
        FilePart { name, is_unnamed: given.is_empty(), source: source.into() }
    }

    fn error(&self, reason: impl std::fmt::Display) -> ApiError {
        ApiError::usage(format!("`{}` {reason}", self.name))
    }

    fn decode(&self, base64: &str) -> Result<Vec<u8>> {
        let digits: String = base64.split_ascii_whitespace().collect();
        BASE64_STANDARD_NO_PAD
            .decode(digits.trim_end_matches('='))
            .map_err(|error| self.error(format!("is neither base64 nor an http URL: {error}")))
    }
}

/// Loads the files of one request.
pub(super) struct FileLoader<'a> {
    url_policy: &'a UrlPolicy,
    downloads: usize,
}

impl<'a> FileLoader<'a> {
    pub(super) fn new(url_policy: &'a UrlPolicy) -> FileLoader<'a> {
        FileLoader { url_policy, downloads: 0 }
    }

    pub(super) async fn load(&mut self, file: &FilePart) -> Result<Upload> {
        let (declared_type, bytes) = if let Some(rest) = file.source.strip_prefix("data:") {
            let Some((header, data)) = rest.split_once(";base64,") else {
                return Err(file.error("has a data URL that is not base64"));
            };
            let media_type = header.split(';').next().filter(|media_type| !media_type.is_empty());
            (media_type.map(str::to_lowercase), file.decode(data)?)
        } else if let Ok(url) = Url::parse(&file.source) {
            let media_type = mime_guess::from_path(url.path()).first_raw().map(String::from);
            let bytes = self.download(file, url).await?;
            // A URL's extension is a weaker hint than the content.
            (sniff_media_type(&bytes).or(media_type), bytes)
        } else {
            (None, file.decode(&file.source)?)
        };
        let media_type = declared_type
            .or_else(|| sniff_media_type(&bytes))
            .unwrap_or_else(|| guess_media_type(&file.name));
        let name = match extension_of(&media_type) {
            Some(extension) if file.is_unnamed => format!("{}.{extension}", file.name),
            _ => file.name.clone(),
        };
        Ok(Upload { name, media_type, bytes })
    }

    async fn download(&mut self, file: &FilePart, url: Url) -> Result<Vec<u8>> {
        self.downloads += 1;
        if self.downloads > MAX_DOWNLOADS {
            return Err(file.error(format!("was not fetched, since a request may name {MAX_DOWNLOADS} URLs")));
        }
        self.url_policy.download(url).await.map_err(|error| file.error(format!("cannot be fetched: {error}")))
    }
}

/// Recognises the formats that are sent to a model as they are.
fn sniff_media_type(bytes: &[u8]) -> Option<String> {
    let media_type = match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => "application/pdf",
        _ => return None,
    };
    Some(media_type.into())
}

fn extension_of(media_type: &str) -> Option<&str> {
    match media_type {
        "image/png" | "image/jpeg" | "image/webp" | "image/gif" | "application/pdf" => {
            media_type.split('/').nth(1)
        }
        "text/plain" => Some("txt"),
        _ => None,
    }
}
